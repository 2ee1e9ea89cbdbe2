//! Turns the dumps of a rank's flight recorders, with the shim's journal, into its history.

use super::entries::Entry;
use super::pickle::{Item, Pickle};
use crate::digest;
use hangdog_model::{CallKind, CallSite, Frame, Group, History, PastCall};
use hangdog_runtimes::{Role, Roled};
use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::SystemTime;

/// Of each recorder, the latest are kept.
const MOST_CALLS: usize = 10_000;
const DEEPEST: usize = 256;
const MOST_INPUTS: usize = 16;
const MOST_GROUPS: usize = 4096;
const MOST_RANKS: i64 = 1 << 20;

/// The call sites that have been described, which the ranks of a job share.
#[derive(Default)]
pub struct Sites(HashMap<u64, CallSite>);

/// Marks which frames of a stack are the user's, and gives those that are worth keeping.
pub type Describe<'a> = &'a mut dyn FnMut(Vec<Frame>) -> Vec<Frame>;

/// One entry of a dump, before anything is copied out of it.
#[derive(Default)]
struct Row<'a> {
    group: &'a [Item<'a>],
    name: &'a str,
    sizes: &'a [Item<'a>],
    types: &'a [Item<'a>],
    frames: &'a [Item<'a>],
    id: i64,
    number: i64,
    time: i64,
    timeout_ms: i64,
    finished: bool,
    /// For the making of a group, the name and the members of that group.
    makes: &'a str,
    members: &'a [Item<'a>],
}

fn first<T>(items: &[T], most: usize) -> &[T] {
    &items[..items.len().min(most)]
}

impl<'a> Row<'a> {
    fn read(dump: &'a Pickle<'a>, entry: Item) -> Row<'a> {
        const MOST_FIELDS: usize = 64;
        let mut row = Row::default();
        for (key, value) in dump.pairs(entry).take(MOST_FIELDS) {
            match key {
                "process_group" => row.group = first(dump.items(value), 2),
                "profiling_name" => row.name = value.text(),
                "input_sizes" => row.sizes = first(dump.items(value), MOST_INPUTS),
                "input_dtypes" => row.types = first(dump.items(value), MOST_INPUTS),
                "frames" => row.frames = first(dump.items(value), DEEPEST),
                "record_id" => row.id = value.integer(),
                "collective_seq_id" | "seq_id" => row.number = value.integer(),
                "time_created_ns" => row.time = value.integer(),
                "timeout_ms" => row.timeout_ms = value.integer(),
                "retired" => row.finished |= value.integer() != 0,
                "state" => row.finished |= value.text() == "completed",
                "makes" => row.makes = value.text(),
                "members" => row.members = dump.items(value),
                _ => {}
            }
        }
        row
    }

    fn group_field(&self, index: usize) -> &str {
        self.group.get(index).map_or("", |field| field.text())
    }

    fn shapes(&self, dump: &Pickle) -> impl Iterator<Item = impl Iterator<Item = i64>> {
        self.sizes.iter().map(|&shape| first(dump.items(shape), MOST_INPUTS).iter().map(|side| side.integer()))
    }

    fn entry(&self, dump: &Pickle) -> Entry {
        Entry::outline(
            self.group.iter().map(|field| field.text().to_owned()).collect(),
            self.name.to_owned(),
            self.shapes(dump).map(Iterator::collect).collect(),
            self.types.iter().map(|name| name.text().to_owned()).collect(),
        )
    }
}

fn ranks_in(items: &[Item]) -> Vec<u32> {
    items.iter().map(|rank| rank.integer().clamp(0, MOST_RANKS) as u32).collect()
}

/// The global ranks of each group, in the order of their ranks within it, as the shim or the recorder gives them.
fn members(dumps: &[Pickle]) -> BTreeMap<String, Vec<u32>> {
    let (mut members, mut budget) = (BTreeMap::new(), 8 << 20);
    for dump in dumps.iter().rev() {
        for (name, config) in dump.pairs(dump.get(dump.root, "pg_config")).take(MOST_GROUPS) {
            members.insert(name.to_owned(), ranks_of_config(dump, dump.get(config, "ranks"), &mut budget));
        }
        for (name, ranks) in dump.pairs(dump.get(dump.root, "groups")).take(MOST_GROUPS) {
            members.insert(name.to_owned(), ranks_of_config(dump, ranks, &mut budget));
        }
    }
    // gloo's recorder files one list under no name. It is empty once there are subgroups, and until then is of all ranks.
    members.retain(|_, ranks| !ranks.is_empty());
    if let Some(all) = members.remove("").filter(|ranks| ranks.iter().copied().eq(0..ranks.len() as u32)) {
        members.entry(Group::DEFAULT.to_owned()).or_insert(all);
    }
    members
}

/// The recorder writes a list as its text. `budget` bounds how much is read of all lists, which may share one text.
fn ranks_of_config(dump: &Pickle, ranks: Item, budget: &mut usize) -> Vec<u32> {
    let (text, items) = (if let Item::Text(text) = ranks { text } else { "" }, dump.items(ranks));
    let Some(left) = budget.checked_sub(text.len() + items.len()) else { return Vec::new() };
    *budget = left;
    let parsed = serde_json::from_str::<Vec<u32>>(text).unwrap_or_else(|_| ranks_in(items));
    parsed.into_iter().filter(|&rank| i64::from(rank) < MOST_RANKS).collect()
}

struct Builder<'a> {
    history: History,
    members: BTreeMap<String, Vec<u32>>,
    sites: &'a mut Sites,
    describe: Describe<'a>,
    /// The place of each in the history. A kind that closes a batch has none.
    kinds: HashMap<u64, Option<u32>>,
    own_sites: HashMap<u64, usize>,
    groups: HashMap<String, usize>,
}

impl Builder<'_> {
    fn site(&mut self, dump: &Pickle, frames: &[Item]) -> usize {
        let parts = |&frame: &Item| ["name", "filename", "line"].map(|key| dump.get(frame, key));
        let place = |frame| {
            let [name, file, line] = parts(frame);
            (name.text(), file.text(), line.integer() as u32)
        };
        let places = Vec::from_iter(frames.iter().map(place));
        let describe = || {
            let frame = |&(name, file, line): &(&str, &str, u32)| Frame {
                function: name.to_owned(),
                file: Some(file.to_owned()),
                line: Some(line).filter(|&line| line > 0),
                python: true,
                ..Frame::default()
            };
            let stack = Vec::from_iter(places.iter().map(frame).filter(|frame| !frame.has(Role::Shim)));
            // The root of a broadcast takes another way through the library than the rest.
            let telling = stack.iter().filter(|frame| !frame.has(Role::RecordedCall));
            let id = digest(Vec::from_iter(telling.map(|frame| (&frame.function, frame.line))));
            CallSite { id, frames: (self.describe)(stack) }
        };
        let site = self.sites.0.entry(digest(&places)).or_insert_with(describe);
        *self.own_sites.entry(site.id).or_insert_with(|| {
            self.history.sites.push(site.clone());
            self.history.sites.len() - 1
        })
    }

    fn group(&mut self, name: &str) -> usize {
        *self.groups.entry(name.to_owned()).or_insert_with(|| {
            let listed = self.members.get(if name == Group::OF_MAKING_GROUPS { Group::DEFAULT } else { name });
            let members = Group::runs(listed.into_iter().flatten().copied());
            self.history.groups.push(Group { name: name.to_owned(), members, ..Group::default() });
            self.history.groups.len() - 1
        })
    }

    fn new_kind(&mut self, dump: &Pickle, row: &Row) -> Option<u32> {
        let entry = Some(row.entry(dump)).filter(|entry| !entry.closes_batch())?;
        let (group, site) = (self.group(row.group_field(0)), self.site(dump, row.frames));
        let call = entry.call(self.members.get(row.group_field(0)).map_or(&[], Vec::as_slice), 0);
        let mut kind = CallKind {
            group,
            site,
            op: call.op,
            size: call.size,
            exchange: call.exchange,
            is_on_device: call.is_on_device,
            ..CallKind::default()
        };
        if call.group_label.is_some() {
            self.history.groups[group].label = call.group_label;
        }
        if !row.makes.is_empty() {
            let made = self.group(row.makes);
            self.history.groups[made].made_at = self.history.sites[site].id;
            kind.size = hangdog_model::words::ranks(ranks_in(row.members));
        }
        // A send to a peer who cannot be named must not pass for a collective.
        if kind.exchange.is_none() && row.name.contains(' ') {
            kind.exchange = Some(hangdog_model::Exchange::ReceiveFromAny);
        }
        self.history.kinds.push(kind);
        Some(self.history.kinds.len() as u32 - 1)
    }

    fn kind(&mut self, (index, dump): (usize, &Pickle), row: &Row) -> Option<u32> {
        // A dump names each frame once, and points to it from then on, so where it stands is enough to tell it by.
        let mut key = DefaultHasher::new();
        (index, row.group_field(0), row.name, row.makes).hash(&mut key);
        row.types.iter().for_each(|name| name.text().hash(&mut key));
        row.shapes(dump).flatten().for_each(|side| side.hash(&mut key));
        let place = |frame: &Item| if let Item::Dictionary(at) = *frame { at as u64 } else { 0 };
        row.frames.iter().fold(0u64, |all, frame| all.wrapping_mul(0x100_0000_01b3) ^ place(frame)).hash(&mut key);
        let key = key.finish();
        if let Some(&known) = self.kinds.get(&key) {
            return known;
        }
        let kind = self.new_kind(dump, row);
        *self.kinds.entry(key).or_insert(kind)
    }

    /// The calls of one dump, each after the time at which it was made.
    fn calls(&mut self, (index, dump): (usize, &Pickle)) -> Vec<(i64, PastCall)> {
        let entries = dump.items(dump.get(dump.root, "entries"));
        let is_recorder = dump.get(dump.root, "groups") == Item::None;
        let mut calls: Vec<(i64, PastCall)> = Vec::new();
        let mut batch_start = 0;
        for (position, &entry) in entries[entries.len().saturating_sub(MOST_CALLS)..].iter().enumerate() {
            let row = Row::read(dump, entry);
            self.history.is_whole &= position > 0 || row.id == 0 || !is_recorder;
            let number = row.number.max(0) as u64;
            if calls.last().is_some_and(|(_, last)| last.number != number) {
                batch_start = calls.len();
            }
            match self.kind((index, dump), &row) {
                Some(kind) => calls.push((row.time, PastCall { kind, number, finished: row.finished })),
                // Of a batch, only the entry that closes it ever finishes.
                None => {
                    calls[batch_start..].iter_mut().for_each(|(_, part)| part.finished |= row.finished);
                    batch_start = calls.len();
                }
            }
        }
        calls
    }
}

/// Whether a dump was written just after its last call had run out of time. Nothing else shows that, since gloo marks
/// a call that has failed as finished.
pub fn ends_in_a_timeout(dump: &Pickle, written: SystemTime) -> bool {
    const LONGEST_DELAY_SECONDS: f64 = 30.0;
    /// A file's time is coarser than the recorder's.
    const SLACK_SECONDS: f64 = 0.05;
    let Some(&last) = dump.items(dump.get(dump.root, "entries")).last() else { return false };
    let (row, written) = (Row::read(dump, last), written.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let delay = written.as_secs_f64() - row.time as f64 / 1e9 - row.timeout_ms as f64 / 1e3;
    !row.entry(dump).is_on_device() && row.timeout_ms > 0 && (-SLACK_SECONDS..LONGEST_DELAY_SECONDS).contains(&delay)
}

/// The history in these dumps of one rank.
pub fn build(dumps: &[Pickle], sites: &mut Sites, describe: Describe) -> History {
    let (kinds, own_sites, groups) = Default::default();
    let history = History { is_whole: true, ..History::default() };
    let mut builder = Builder { history, members: members(dumps), sites, describe, kinds, own_sites, groups };
    let mut per_dump = Vec::from_iter(dumps.iter().enumerate().map(|dump| builder.calls(dump)));
    builder.group(Group::DEFAULT);
    let mut history = builder.history;

    // From torch 2.15 on, gloo's recorder may have the sends and receives that the journal, which comes first, has too.
    let is_exchange_on_host =
        |(_, call): &(i64, PastCall)| history.kind(call).exchange.is_some() && !history.kind(call).is_on_device;
    if per_dump.iter().skip(1).flatten().any(is_exchange_on_host) {
        per_dump[0].retain(|call| !is_exchange_on_host(call));
    }
    // A recorder that has dropped calls would leave the journal's earlier ones without their neighbours.
    let start = per_dump.iter().skip(1).filter_map(|calls| Some(calls.first()?.0)).min().filter(|_| !history.is_whole);
    let mut calls = per_dump.concat();
    calls.retain(|&(time, _)| start.is_none_or(|start| time >= start));
    if dumps.len() > 1 {
        calls.sort_by_key(|&(time, _)| time);
    }
    // The parts of a batch of collectives have one number, and are one call.
    calls.dedup_by(|(_, later), (_, earlier)| {
        let (a, b) = (history.kind(earlier), history.kind(later));
        let are_collectives = a.exchange.is_none() && b.exchange.is_none();
        are_collectives && (a.group, a.is_on_device, earlier.number) == (b.group, b.is_on_device, later.number)
    });
    history.calls = calls.into_iter().map(|(_, call)| call).collect();
    history
}
