//! Everything that some Python code can get at, found in the interpreter's memory and folded into one digest.
//!
//! The code's names are looked up among the live objects, and each function that is found adds its own. So an alias, a
//! callback or an object changed in place is seen like any other. If the digest comes back, so has all that the code can read.

mod names;
mod objects;

pub use names::Place;

use super::memory::{Heap, Object};
use crate::sources::Sources;
use hangdog_runtimes::python_objects::{
    CLOCK_METHODS, Nature, PROTOCOL_METHODS, TIMES_OF_A_LOG_RECORD, WAKING_METHODS,
};
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

const MOST_OBJECTS: usize = 50_000;
const MOST_OBJECTS_AROUND: usize = 5_000;
const MOST_FUNCTIONS: usize = 200;

/// Why watching some code would show nothing sure.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Clock(String),
    /// Native code or `eval`, whose state and effects are hidden.
    Opaque(String),
    Outside(String),
    Files,
    Wakes(&'static str),
    TooLarge,
    /// The memory changed while it was read.
    Unreadable,
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Obstacle::Clock(name) => write!(f, "it uses {name}, which changes by itself"),
            Obstacle::Opaque(name) => write!(f, "it uses {name}, which cannot be seen into"),
            Obstacle::Outside(name) => write!(f, "it uses {name}, which can act on other processes"),
            Obstacle::Files => f.write_str("it uses a file, which can act on other processes"),
            Obstacle::Wakes(name) => write!(f, "it uses {name}, which can wake a task"),
            Obstacle::TooLarge => f.write_str("it uses too much to compare"),
            Obstacle::Unreadable => f.write_str("its objects could not be read"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To compare the laps of a loop. Clocks and hidden state are obstacles.
    Laps,
    /// To find all that a side thread could change. Hidden effects and those on other processes are obstacles.
    Effects,
    /// To take in what can be had cheaply. Nothing is an obstacle, and only the user's own functions are read.
    Glimpse,
}

/// An object that has yet to be read, and whether a logger led to it.
type Pending = (Object, bool);

pub struct Reach<'a> {
    heap: &'a Heap<'a>,
    sources: &'a mut Sources,
    purpose: Purpose,
    digest: DefaultHasher,
    /// Objects are digested by the order in which they were found, since equal ones come back at other addresses.
    numbers: HashMap<Object, usize>,
    most_objects: usize,
    pending: VecDeque<Pending>,
    /// These wait until no other object does, since reading one may mean parsing a file.
    pending_functions: VecDeque<Object>,
    functions_read: usize,
    is_under_logger: bool,
    /// The names of the attributes that the code takes, from whichever object.
    wanted: HashSet<Rc<str>>,
    wants_all: bool,
    /// The attributes of the objects found so far that nothing has wanted yet.
    unwanted: BTreeMap<Rc<str>, Vec<Object>>,
    /// The classes and modules whose members are among those.
    opened: HashSet<Object>,
    has_dates: bool,
    /// The code is a task's. No system call of it is watched, so it must have no way to act on others unseen.
    is_task: bool,
    has_futures: bool,
    /// The variables of the module `sys`.
    system: Option<Object>,
    obstacle: Option<Obstacle>,
    pub footprint: Footprint,
}

/// What some code could share with another thread.
#[derive(Default)]
pub struct Footprint {
    /// The containers, locks and the like that it can get at.
    objects: HashSet<Object>,
    /// Variables and attributes, by name alone.
    read: HashSet<Rc<str>>,
    stored: HashSet<Rc<str>>,
    pub has_files: bool,
    pub prints: bool,
}

impl Footprint {
    pub fn may_change(&self, other: &Footprint) -> bool {
        !self.objects.is_disjoint(&other.objects) || !self.stored.is_disjoint(&other.read)
    }

    pub fn assigns(&self, path: &[Rc<str>]) -> bool {
        path.iter().any(|name| self.stored.contains(name))
    }

    pub fn add(&mut self, other: Footprint) {
        self.objects.extend(other.objects);
        self.read.extend(other.read);
    }
}

impl<'a> Reach<'a> {
    pub fn new(heap: &'a Heap<'a>, sources: &'a mut Sources, purpose: Purpose) -> Reach<'a> {
        Reach {
            heap,
            sources,
            purpose,
            digest: DefaultHasher::new(),
            numbers: HashMap::new(),
            most_objects: if purpose == Purpose::Glimpse { MOST_OBJECTS_AROUND } else { MOST_OBJECTS },
            pending: VecDeque::new(),
            pending_functions: VecDeque::new(),
            functions_read: 0,
            is_under_logger: false,
            wanted: PROTOCOL_METHODS.into_iter().map(Rc::from).collect(),
            wants_all: false,
            unwanted: BTreeMap::new(),
            opened: HashSet::new(),
            has_dates: false,
            is_task: false,
            has_futures: false,
            system: None,
            obstacle: None,
            footprint: Footprint::default(),
        }
    }

    pub fn of_task(self, is_task: bool) -> Reach<'a> {
        Reach { is_task, ..self }
    }

    /// Goes on with the same digest, for code of which a glimpse will do.
    pub fn widen(&mut self) {
        (self.purpose, self.most_objects) = (Purpose::Glimpse, self.numbers.len() + MOST_OBJECTS_AROUND);
    }

    pub fn note(&mut self, value: impl Hash) {
        value.hash(&mut self.digest);
    }

    pub fn add(&mut self, object: Object) {
        let count = self.numbers.len();
        let number = *self.numbers.entry(object).or_insert(count);
        self.note(number);
        if number == count && object != 0 {
            self.pending.push_back((object, self.is_under_logger));
        }
    }

    fn meet(&mut self, obstacle: Obstacle) {
        let matters = match obstacle {
            _ if self.purpose == Purpose::Glimpse => false,
            Obstacle::Clock(_) => self.purpose == Purpose::Laps,
            Obstacle::Outside(_) => self.purpose == Purpose::Effects || self.is_task,
            _ => true,
        };
        if matters {
            self.obstacle.get_or_insert(obstacle);
        }
    }

    /// Takes in a function or class that is not to be read. One of no known nature is native.
    fn heed(&mut self, name: &str, nature: Option<Nature>) {
        match nature {
            Some(Nature::Private) => self.has_dates |= name.starts_with("datetime."),
            Some(Nature::Prints) => self.add_output(),
            Some(Nature::Files) => self.footprint.has_files = true,
            Some(Nature::Outside) => self.meet(Obstacle::Outside(name.to_owned())),
            Some(Nature::Clock) => self.meet(Obstacle::Clock(name.to_owned())),
            Some(Nature::Reflects) => {
                // It may assign any attribute, too.
                if name.ends_with("setattr") || name.ends_with("delattr") {
                    self.meet(Obstacle::Outside(name.to_owned()));
                }
                self.want_all();
            }
            Some(Nature::Unbounded) | None => self.meet(Obstacle::Opaque(name.to_owned())),
        }
    }

    fn want(&mut self, attribute: &Rc<str>) {
        self.footprint.read.insert(attribute.clone());
        if &**attribute == "__dict__" {
            self.meet(Obstacle::Outside(attribute.to_string()));
            self.want_all();
        } else if self.wanted.insert(attribute.clone()) {
            for value in self.unwanted.remove(attribute).unwrap_or_default() {
                self.add(value);
            }
        }
    }

    fn want_all(&mut self) {
        self.wants_all = self.purpose != Purpose::Glimpse;
        if self.wants_all {
            for (name, values) in std::mem::take(&mut self.unwanted) {
                self.footprint.read.insert(name);
                values.into_iter().for_each(|value| self.add(value));
            }
        }
    }

    /// Follows an attribute now if the code takes one of that name, and else if it ever turns out to.
    fn offer(&mut self, name: &Rc<str>, value: Object) {
        // In the class `Job`, `self.__size` is stored as `_Job__size`.
        let private = name.find("__").filter(|&at| at > 0 && name.starts_with('_') && !name.ends_with("__"));
        let name = private.map_or_else(|| name.clone(), |at| name[at..].into());
        if self.wants_all || self.wanted.contains(&name) {
            self.note(&name);
            self.footprint.read.insert(name);
            self.add(value);
        } else {
            self.unwanted.entry(name).or_default().push(value);
        }
    }

    /// Reads all that has been added, and all that it leads to. Gives the digest so far.
    pub fn finish(&mut self) -> Result<u64, Obstacle> {
        while self.obstacle.is_none() {
            if self.numbers.len() > self.most_objects || self.functions_read > MOST_FUNCTIONS {
                self.meet(Obstacle::TooLarge);
                break;
            }
            let was_read = match (self.pending.pop_front(), self.pending_functions.front().copied()) {
                (Some((object, is_under_logger)), _) => {
                    self.is_under_logger = is_under_logger;
                    self.read_object(object)
                }
                (None, Some(function)) => {
                    self.pending_functions.pop_front();
                    self.read_function(function)
                }
                (None, None) => break,
            };
            self.is_under_logger = false;
            if was_read.is_none() {
                self.meet(Obstacle::Unreadable);
            }
        }
        if let Some(method) = CLOCK_METHODS.into_iter().find(|method| self.has_dates && self.wanted.contains(*method)) {
            self.meet(Obstacle::Clock(format!("datetime.{method}")));
        }
        if let Some(time) =
            TIMES_OF_A_LOG_RECORD.into_iter().find(|it| self.footprint.prints && self.wanted.contains(*it))
        {
            self.meet(Obstacle::Clock(format!("a log record's {time}")));
        }
        let may_wake = self.is_task || self.has_futures;
        if let Some(method) =
            WAKING_METHODS.into_iter().find(|it| may_wake && (self.wants_all || self.wanted.contains(*it)))
        {
            self.meet(Obstacle::Wakes(method));
        }
        if self.is_task && self.purpose == Purpose::Laps && self.footprint.has_files {
            self.meet(Obstacle::Files);
        }
        self.obstacle.clone().map_or(Ok(self.digest.finish()), Err)
    }
}
