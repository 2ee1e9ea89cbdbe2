//! A chaos recipe, as `--chaos=RECIPE` takes it and as people read it.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::time::Duration;

pub const LONGEST_STALL: Duration = Duration::from_secs(60);
/// A shorter one is lost in what the scheduler does anyway: a job that cannot bear it has a race of its own.
pub const LONG_STALL: Duration = Duration::from_millis(50);
const MOST_MOVES: usize = 8;
const NO_CHAOS: &str = "none";

/// For each instruction that a recipe names, its function and line.
pub type Sites = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// At any moment, with all its threads.
    Stall,
    /// As a wait ends.
    Wake,
    /// On the way into or out of a system call.
    Call,
    /// In its own code, a moment after a system call.
    Preempt,
    /// In its own code, a few instructions after a system call.
    Step,
    /// At or just after a system call, the likelier the less often that place has been passed.
    Rare,
    /// At a few of the user's own lines of Python, or instructions whose effects others could see.
    Spot,
    /// At a few lines of the Python libraries that the user's code calls.
    Deep,
    /// Threads take turns at a few of the user's places, in an order drawn by lot.
    Order,
    /// At one place, until the others have gone as far as they can.
    Hold,
    /// Before its first instruction.
    Late,
    Squeeze,
    Nice,
    /// MPI's standard sends wait for their receives.
    Sync,
}

const KINDS: [(Kind, &str); 14] = [
    (Kind::Stall, "stall"),
    (Kind::Wake, "wake"),
    (Kind::Call, "call"),
    (Kind::Preempt, "preempt"),
    (Kind::Step, "step"),
    (Kind::Rare, "rare"),
    (Kind::Spot, "spot"),
    (Kind::Deep, "deep"),
    (Kind::Order, "order"),
    (Kind::Hold, "hold"),
    (Kind::Late, "late"),
    (Kind::Squeeze, "squeeze"),
    (Kind::Nice, "nice"),
    (Kind::Sync, "sync"),
];

impl Kind {
    pub fn has_length(self) -> bool {
        !self.restricts() && self != Kind::Sync
    }

    /// It changes how the kernel schedules its victim.
    pub fn restricts(self) -> bool {
        matches!(self, Kind::Squeeze | Kind::Nice)
    }

    pub fn can_repeat(self) -> bool {
        self.has_length() && !self.is_there_from_birth()
    }

    /// It traces every thread of the job, which leaves none for another move to stall.
    pub fn conducts(self) -> bool {
        matches!(self, Kind::Order | Kind::Hold)
    }

    pub fn is_there_from_birth(self) -> bool {
        self == Kind::Late || self.conducts()
    }

    /// It stops its victim at instructions, or at lines that the shim shows.
    pub fn stops_in_code(self) -> bool {
        matches!(self, Kind::Spot | Kind::Deep) || self.conducts()
    }
}

/// A program's name with nothing in it that a recipe or a shell would act on.
pub fn plain_name(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter), "_")
}

/// The one place at which a move stalls its victim.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    /// An instruction, by its file's name and its offset there. Another build has other code at that offset.
    Code(String, u64),
    /// A line of Python, in a file of this name. For `hold`, a line of compiled code too.
    Line(String, u32),
    /// A system call, by its name.
    Before(String),
    After(String),
}

impl Place {
    /// The kind of move that can be tied to it.
    pub fn kind(&self) -> Kind {
        if matches!(self, Place::Code(..) | Place::Line(..)) { Kind::Spot } else { Kind::Call }
    }
}

impl Display for Place {
    fn fmt(&self, to: &mut Formatter) -> fmt::Result {
        match self {
            Place::Code(file, offset) => write!(to, "{file}@{offset:#x}"),
            Place::Line(file, line) => write!(to, "{file}:{line}"),
            Place::Before(call) => write!(to, "before-{call}"),
            Place::After(call) => write!(to, "after-{call}"),
        }
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Place, String> {
        let code =
            |(file, offset): (&str, &str)| Some(Place::Code(plain_name(file), u64::from_str_radix(offset, 16).ok()?));
        let call = |prefix| text.strip_prefix(prefix).filter(|name| !name.is_empty()).map(plain_name);
        match (text.rsplit_once(':'), text.split_once("@0x")) {
            (Some((file, line)), _) => line.parse().ok().map(|line| Place::Line(plain_name(file), line)),
            (_, Some(parts)) => code(parts),
            _ => call("before-").map(Place::Before).or(call("after-").map(Place::After)),
        }
        .ok_or_else(|| format!("`{text}` is no place: write FILE:LINE, FILE@0xOFFSET, before-CALL or after-CALL"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Victim {
    Rank(u32),
    /// One of the living processes of that name, counted from 0, parents first.
    Process(String, u32),
    /// In each process that has several, counted from the main thread.
    Thread(u32),
    /// Every rank, or process, on its own.
    Each,
    /// Every thread on its own.
    Threads,
}

impl Victim {
    pub fn is_group(&self) -> bool {
        matches!(self, Victim::Each | Victim::Threads)
    }

    pub fn describe(&self) -> String {
        match self {
            Victim::Rank(rank) => format!("rank {rank}"),
            Victim::Process(name, 0) => format!("process {name}"),
            Victim::Process(name, ordinal) => format!("process {name} #{ordinal}"),
            Victim::Thread(0) => "the main thread".to_owned(),
            Victim::Thread(ordinal) => format!("thread {ordinal}"),
            Victim::Each => "every rank".to_owned(),
            Victim::Threads => "every thread".to_owned(),
        }
    }
}

impl Display for Victim {
    fn fmt(&self, to: &mut Formatter) -> fmt::Result {
        match self {
            Victim::Rank(rank) => write!(to, "rank{rank}"),
            Victim::Process(name, ordinal) => write!(to, "{name}@{ordinal}"),
            Victim::Thread(ordinal) => write!(to, "thread{ordinal}"),
            Victim::Each => to.write_str("each"),
            Victim::Threads => to.write_str("threads"),
        }
    }
}

impl FromStr for Victim {
    type Err = String;

    fn from_str(text: &str) -> Result<Victim, String> {
        let numbered = |prefix| text.strip_prefix(prefix)?.parse().ok();
        let process = || {
            let (name, ordinal) = text.split_once('@').filter(|(name, _)| !name.is_empty())?;
            Some(Victim::Process(plain_name(name), ordinal.parse().ok()?))
        };
        match text {
            "each" => Some(Victim::Each),
            "threads" => Some(Victim::Threads),
            _ => numbered("rank").map(Victim::Rank).or(numbered("thread").map(Victim::Thread)).or_else(process),
        }
        .ok_or_else(|| format!("`{text}` is no victim: write rankN, NAME@N, threadN, each or threads"))
    }
}

/// When the victim of a `hold` goes on, once another thread has come to a place of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Turn {
    Before(Place),
    After(Place),
}

impl Turn {
    pub fn place(&self) -> &Place {
        let (Turn::Before(place) | Turn::After(place)) = self;
        place
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Move {
    pub kind: Kind,
    pub victim: Victim,
    pub at: Option<Place>,
    pub turn: Option<Turn>,
    pub length: Duration,
    /// The mean time between stalls. Without it there is one.
    pub every: Option<Duration>,
    /// Since the start of the trial.
    pub from: Duration,
    pub until: Option<Duration>,
}

impl Move {
    pub fn new(kind: Kind, victim: Victim) -> Move {
        let (length, from) = (Duration::ZERO, Duration::ZERO);
        Move { kind, victim, at: None, turn: None, length, every: None, from, until: None }
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.at.iter().chain(self.turn.as_ref().map(Turn::place))
    }

    /// The same move at other places.
    pub fn with_places(&self, moved: impl Fn(&Place) -> Place) -> Move {
        let turn = self.turn.as_ref().map(|turn| match turn {
            Turn::Before(place) => Turn::Before(moved(place)),
            Turn::After(place) => Turn::After(moved(place)),
        });
        Move { at: self.at.as_ref().map(&moved), turn, ..self.clone() }
    }

    fn describe(&self, sites: &Sites) -> String {
        let (who, length) = (self.victim.describe(), span(self.length, " "));
        let stalls = if self.every.is_some() { format!("{length} stalls") } else { format!("one {length} stall") };
        let site = |place: &Place| sites.get(&place.to_string()).cloned().unwrap_or(place.to_string());
        let place = self.at.as_ref().map(|place| match place {
            Place::Code(..) => format!("at {}", site(place)),
            Place::Line(..) => format!("before {place}"),
            Place::Before(call) => format!("before {call}"),
            Place::After(call) => format!("after {call}"),
        });
        let what = match self.kind {
            Kind::Hold => {
                let until = match &self.turn {
                    None => "the others have run".to_owned(),
                    Some(Turn::Before(other)) => format!("another is about to run {}", site(other)),
                    Some(Turn::After(other)) => format!("another has run {}", site(other)),
                };
                format!("{who} held {} until {until}", place.unwrap_or_default())
            }
            _ if let Some(place) = place => format!("{stalls} of {who} {place}"),
            Kind::Stall => format!("{stalls} of {who}"),
            Kind::Wake => format!("{stalls} of {who} as it wakes"),
            Kind::Call => format!("{stalls} of {who} at system calls"),
            Kind::Preempt => format!("{stalls} of {who} between system calls"),
            Kind::Step => format!("{stalls} of {who} just after system calls"),
            Kind::Rare => format!("{stalls} of {who} at places it seldom passes"),
            Kind::Spot => format!("{stalls} of {who} at a few places in its own code"),
            Kind::Deep => format!("{stalls} of {who} at a few lines of the libraries that it calls"),
            Kind::Order => format!("{who} taking turns in a random order, each waiting up to {length}"),
            Kind::Late => format!("{who} starting {length} late"),
            Kind::Squeeze => format!("{who} on one core"),
            Kind::Nice => format!("{who} at the lowest priority"),
            Kind::Sync => "MPI's standard sends made synchronous".to_owned(),
        };
        let from = (!self.from.is_zero()).then(|| format!(" from {}", span(self.from, " ")));
        let until = self.until.map(|until| format!(" until {}", span(until, " ")));
        [Some(what), from, until].into_iter().flatten().collect()
    }
}

/// In the largest unit that keeps it whole.
fn span(length: Duration, gap: &str) -> String {
    match length.as_micros() {
        micros if micros % 1_000_000 == 0 => format!("{}{gap}s", micros / 1_000_000),
        micros if micros % 1000 == 0 => format!("{}{gap}ms", micros / 1000),
        micros => format!("{micros}{gap}us"),
    }
}

fn read_span(text: &str) -> Result<Duration, String> {
    let in_micros = |(unit, micros): (&str, f64)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * micros);
    let micros = [("us", 1.0), ("ms", 1e3), ("s", 1e6), ("m", 6e7), ("h", 3.6e9)].into_iter().find_map(in_micros);
    let micros = micros.filter(|micros| (0.0..1e13).contains(micros));
    micros
        .map(|micros| Duration::from_micros(micros.round() as u64))
        .ok_or_else(|| format!("`{text}` is not a duration, like 300us, 10ms or 2s"))
}

impl Display for Move {
    fn fmt(&self, to: &mut Formatter) -> fmt::Result {
        let name = KINDS.iter().find(|(kind, _)| *kind == self.kind).map_or("", |(_, name)| name);
        write!(to, "{name}:{}", self.victim)?;
        self.at.iter().try_for_each(|place| write!(to, ",at={place}"))?;
        self.turn.iter().try_for_each(|turn| match turn {
            Turn::Before(place) => write!(to, ",before={place}"),
            Turn::After(place) => write!(to, ",after={place}"),
        })?;
        let given = |length: Duration| Some(length).filter(|length| !length.is_zero());
        let settings =
            [("for", given(self.length)), ("every", self.every), ("from", given(self.from)), ("until", self.until)];
        settings
            .into_iter()
            .try_for_each(|(key, value)| value.map_or(Ok(()), |value| write!(to, ",{key}={}", span(value, ""))))
    }
}

impl FromStr for Move {
    type Err = String;

    fn from_str(text: &str) -> Result<Move, String> {
        let mut parts = text.split(',').map(str::trim);
        let head = parts.next().unwrap_or_default();
        let (name, victim) = head.split_once(':').unwrap_or((head, "each"));
        let unknown = || format!("`{name}` is no kind of chaos: there are {}", KINDS.map(|(_, name)| name).join(", "));
        let kind = KINDS.iter().find(|(_, known)| *known == name).ok_or_else(unknown)?.0;
        let mut read = Move::new(kind, victim.parse()?);
        let holds_at = |value: &str| value.parse().map(|place: Place| kind == Kind::Hold && place.kind() == Kind::Spot);
        for part in parts {
            match part.split_once('=') {
                Some(("at", value)) if holds_at(value)? => read.at = value.parse().ok(),
                Some(("before" | "after", _)) if read.turn.is_some() => {
                    return Err("`hold` takes one of `before` and `after`, once".to_owned());
                }
                Some(("before", value)) if holds_at(value)? => read.turn = value.parse().ok().map(Turn::Before),
                Some(("after", value)) if holds_at(value)? => read.turn = value.parse().ok().map(Turn::After),
                Some(("at", value)) if value.parse::<Place>()?.kind() == kind => read.at = value.parse().ok(),
                Some(("for", value)) if kind.has_length() => read.length = read_span(value)?,
                Some(("every", value)) if kind.can_repeat() => read.every = Some(read_span(value)?),
                Some(("from", value)) if !kind.is_there_from_birth() => read.from = read_span(value)?,
                Some(("until", value)) if !kind.is_there_from_birth() => read.until = Some(read_span(value)?),
                _ => return Err(format!("`{name}` takes no `{part}`")),
            }
        }
        match read {
            _ if kind == Kind::Sync && read != Move::new(kind, Victim::Each) => {
                Err("`sync` acts on every rank for the whole trial, and takes nothing after it".to_owned())
            }
            Move { length, .. } if kind.has_length() && length.is_zero() => {
                Err(format!("`{name}` needs a length, like for=10ms"))
            }
            Move { kind: Kind::Hold, at: None, .. } => Err("`hold` needs a place, like at=ring.c:18".to_owned()),
            Move { length, .. } if length > LONGEST_STALL => {
                Err(format!("a stall lasts at most {}", span(LONGEST_STALL, "")))
            }
            Move { every: Some(Duration::ZERO), .. } => Err("with every=0 the victim would never run".to_owned()),
            Move { from, until: Some(until), .. } if until <= from => Err("`until` must come after `from`".to_owned()),
            read => Ok(read),
        }
    }
}

/// Moves that are made side by side. With none, the job is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Recipe(pub Vec<Move>);

impl Recipe {
    pub fn is_plain(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the job can read off what was done to it: its cores, or its priority.
    pub fn can_be_seen(&self) -> bool {
        self.0.iter().any(|step| step.kind.restricts())
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.0.iter().any(|step| step.kind == kind)
    }

    /// Whether it names an instruction or a line, and so means nothing to another build.
    pub fn is_for_one_build(&self) -> bool {
        self.0.iter().any(|step| step.kind.stops_in_code() && step.at.is_some())
    }

    /// Whether two of its moves would have to trace the same threads.
    pub fn has_rival_tracers(&self) -> bool {
        self.0.iter().any(|step| step.kind.conducts())
            && self.0.iter().filter(|step| step.kind.has_length()).count() > 1
    }

    pub fn longest_stall(&self) -> Duration {
        self.0.iter().map(|step| step.length).max().unwrap_or_default()
    }

    /// `10 ms stalls of rank 1`
    pub fn describe(&self) -> String {
        self.describe_with(&Sites::new())
    }

    pub fn describe_with(&self, sites: &Sites) -> String {
        self.0
            .iter()
            .map(|step| step.describe(sites))
            .reduce(|all, next| format!("{all}, with {next}"))
            .unwrap_or("no chaos".to_owned())
    }
}

impl Display for Recipe {
    fn fmt(&self, to: &mut Formatter) -> fmt::Result {
        let moves: Vec<String> = self.0.iter().map(Move::to_string).collect();
        if moves.is_empty() { to.write_str(NO_CHAOS) } else { to.write_str(&moves.join("+")) }
    }
}

impl FromStr for Recipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Recipe, String> {
        match text.split('+').count() {
            _ if text == NO_CHAOS => Ok(Recipe::default()),
            ..=MOST_MOVES => match Recipe(text.split('+').map(str::parse).collect::<Result<_, _>>()?) {
                recipe if recipe.has_rival_tracers() => {
                    Err("`order` and `hold` trace every thread, so no other stall can be added to them".to_owned())
                }
                recipe => Ok(recipe),
            },
            _ => Err(format!("a recipe has at most {MOST_MOVES} moves")),
        }
    }
}
