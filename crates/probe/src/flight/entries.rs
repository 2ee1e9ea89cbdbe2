//! Turns the entries of torch's flight recorders into the calls that a rank has yet to finish.

use hangdog_model::{Collective, Exchange};
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap, HashSet};

/// A host can be a thousand calls ahead of its device. Only the oldest, and each group's latest, can say who is missing.
const MOST_UNFINISHED_BATCHES: usize = 16;
const MOST_CALLS: usize = 1024;
/// The operations in which every member must give as many elements of one type.
const ALIKE_ON_ALL: [&str; 5] = ["all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base"];

/// As `python/hangdog/_flight.py` writes it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RecorderDump {
    now_ns: i64,
    /// The global ranks of each group, in the order of their ranks within it.
    groups: BTreeMap<String, Vec<u32>>,
    recorders: Vec<Recorder>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Recorder {
    dump: Dump,
    /// The unfinished sends and receives that were made in a batch, which not every recorder shows by itself.
    batched: HashSet<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dump {
    entries: Vec<Entry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    record_id: u64,
    /// Its name, and its description.
    process_group: Vec<String>,
    collective_seq_id: u64,
    p2p_seq_id: u64,
    /// Such as `nccl:all_reduce` or `gloo:recv 1<-0`.
    profiling_name: String,
    is_p2p: bool,
    /// Older versions of gloo leave `state` at "scheduled" for ever, and set only this.
    retired: bool,
    state: String,
    input_sizes: Vec<Vec<i64>>,
    input_dtypes: Vec<String>,
    time_created_ns: i64,
    timeout_ms: i64,
    /// Only the shim's journal counts the sends and receives with each peer.
    turn: u64,
    #[serde(skip)]
    joins_previous: bool,
}

impl Entry {
    /// An entry that says only what kind of call it is.
    pub fn outline(group: Vec<String>, name: String, sizes: Vec<Vec<i64>>, types: Vec<String>) -> Entry {
        Entry {
            process_group: group,
            profiling_name: name,
            input_sizes: sizes,
            input_dtypes: types,
            ..Entry::default()
        }
    }

    fn group(&self) -> &str {
        self.process_group.first().map_or("", String::as_str)
    }

    fn op(&self) -> &str {
        let name = self.profiling_name.rsplit(':').next().unwrap_or_default();
        name.split(' ').next().unwrap_or_default()
    }

    /// The operation as the user's code spells it.
    fn public_op(&self) -> &str {
        match self.op() {
            "all_reduce_barrier" => "barrier",
            "_all_gather_base" => "all_gather_into_tensor",
            "_reduce_scatter_base" => "reduce_scatter_tensor",
            op => op,
        }
    }

    pub fn is_on_device(&self) -> bool {
        !["gloo:", "mpi:"].iter().any(|backend| self.profiling_name.starts_with(backend))
    }

    fn is_finished(&self) -> bool {
        self.retired || self.state == "completed"
    }

    /// The older NCCL back end ends a batch with an entry of no inputs. Only that one ever finishes.
    pub fn closes_batch(&self) -> bool {
        self.op().ends_with("coalesced") && self.input_sizes.is_empty()
    }

    fn exchange(&self, members: &[u32]) -> Option<Exchange> {
        let peer = |arrow| members.get(self.profiling_name.split_once(arrow)?.1.parse::<usize>().ok()?).copied();
        let from_any = self.profiling_name.ends_with(" ?").then_some(Exchange::ReceiveFromAny);
        peer("->").map(Exchange::SendTo).or_else(|| peer("<-").map(Exchange::ReceiveFrom)).or(from_any)
    }

    fn size(&self) -> String {
        let must_match = ALIKE_ON_ALL.contains(&self.op()) || self.op() == "all_gather" && !self.is_on_device();
        let elements = self.input_sizes.iter().map(|shape| shape.iter().fold(1, |all, side| side.wrapping_mul(all)));
        let sizes = self.input_dtypes.iter().zip(elements).map(|(kind, count)| format!("{count} {kind}"));
        if must_match { sizes.collect::<Vec<_>>().join(", ") } else { String::new() }
    }

    pub fn call(&self, members: &[u32], now_ns: i64) -> Collective {
        let inputs = self.input_dtypes.iter().zip(&self.input_sizes).map(|(kind, size)| format!("{kind}{size:?}"));
        let age_seconds = now_ns.saturating_sub(self.time_created_ns) as f64 / 1e9;
        let label =
            self.process_group.get(1).filter(|label| !["", "undefined", "default_pg"].contains(&label.as_str()));
        Collective {
            group: self.group().to_owned(),
            // A device mesh puts a word of its own before the name of each dimension.
            group_label: label.map(|label| label.strip_prefix("mesh_").unwrap_or(label).to_owned()),
            is_on_device: self.is_on_device(),
            sequence: self.collective_seq_id,
            op: self.public_op().to_owned(),
            inputs: inputs.collect::<Vec<_>>().join(", "),
            size: self.size(),
            exchange: self.exchange(members),
            turn: self.turn,
            joins_previous: self.joins_previous,
            has_started: self.state == "started",
            finished: self.is_finished(),
            seconds_left: (self.timeout_ms > 0 && !self.is_finished())
                .then(|| self.timeout_ms as f64 / 1e3 - age_seconds),
            ..Collective::default()
        }
    }
}

/// Gives the parts of each batch the state of the entry that closes it. A batch of collectives becomes one.
fn close_batches(recorder: Recorder) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut follows_batched = false;
    for mut entry in recorder.dump.entries {
        let is_batched = recorder.batched.contains(&entry.record_id);
        entry.joins_previous = std::mem::replace(&mut follows_batched, is_batched) && is_batched;
        if !entry.closes_batch() {
            entries.push(entry);
            continue;
        }
        follows_batched = false;
        let of_exchanges = entries.last().is_some_and(|last| last.is_p2p);
        let is_part = |part: &&Entry| {
            let numbers = |one: &Entry| (one.collective_seq_id, one.p2p_seq_id);
            part.group() == entry.group() && part.is_p2p == of_exchanges && numbers(part) == numbers(&entry)
        };
        let start = entries.len() - entries.iter().rev().take_while(is_part).count();
        if !of_exchanges {
            entries.truncate(start + 1);
        }
        for (index, part) in entries[start..].iter_mut().enumerate() {
            (part.retired, part.joins_previous) = (part.is_finished() || entry.is_finished(), index > 0);
            if !of_exchanges && entry.op() != "coalesced" {
                part.profiling_name.clone_from(&entry.profiling_name);
            }
        }
    }
    entries
}

/// A device runs a group's collectives in order, so one has finished if a later one has, whatever its entry says.
fn finish_overtaken(entries: &mut [Entry]) {
    let mut overtaken: HashSet<String> = HashSet::new();
    for entry in entries.iter_mut().rev().filter(|entry| entry.is_on_device() && !entry.is_p2p) {
        entry.retired |= overtaken.contains(entry.group());
        if entry.is_finished() && !overtaken.contains(entry.group()) {
            overtaken.insert(entry.group().to_owned());
        }
    }
}

/// The oldest unfinished calls, of each group the last collective and the last finished one, and the journal's counts.
fn telling(entries: &[Entry]) -> Vec<&Entry> {
    let mut last = HashMap::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.is_p2p) {
        last.insert((entry.group(), entry.is_on_device(), entry.is_finished()), index);
    }
    let last: HashSet<usize> = last.into_values().collect();
    let (mut kept, mut batches) = (Vec::new(), 0);
    for (index, entry) in entries.iter().enumerate() {
        batches += usize::from(!entry.is_finished() && !entry.joins_previous);
        let is_oldest = !entry.is_finished() && batches <= MOST_UNFINISHED_BATCHES && kept.len() < MOST_CALLS;
        if is_oldest || last.contains(&index) || entry.turn > 0 && kept.len() < 2 * MOST_CALLS {
            kept.push(entry);
        }
    }
    kept
}

/// Reads the shim's dump of a flight recorder. One that is cut off or malformed gives `None`.
pub fn parse(text: &[u8]) -> Option<Vec<Collective>> {
    let answer: RecorderDump = serde_json::from_slice(text).ok()?;
    let mut entries: Vec<Entry> = answer.recorders.into_iter().flat_map(close_batches).collect();
    // From torch 2.15 on, gloo's recorder may have the sends and receives itself.
    if entries.iter().any(|entry| entry.is_p2p && !entry.is_on_device() && entry.turn == 0) {
        entries.retain(|entry| entry.turn == 0);
    }
    entries.sort_by_key(|entry| entry.time_created_ns);
    finish_overtaken(&mut entries);

    let mut calls = Vec::new();
    for entry in telling(&entries) {
        let Some(members) = answer.groups.get(entry.group()) else { continue };
        let call = entry.call(members, answer.now_ns);
        // A receive from any rank names no peer, and must not pass for a collective.
        if call.exchange.is_some() || !entry.is_p2p {
            calls.push(call);
        }
    }
    for (group, mut members) in answer.groups {
        members.sort_unstable();
        match calls.iter_mut().find(|call| call.group == group) {
            Some(first) => first.members = members.into(),
            None => calls.push(Collective { group, members: members.into(), finished: true, ..Collective::default() }),
        }
    }
    Some(calls)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Each row is a name, the numbers among collectives and among exchanges, and whether it has finished.
    fn unfinished(rows: &[(&str, u64, u64, bool)], batched: &[u64]) -> Vec<String> {
        let entry = |(id, &(name, sequence, exchanges, retired)): (usize, &(&str, u64, u64, bool))| {
            let sizes =
                if name.ends_with(":coalesced") || name.contains("GATHER") { json!([]) } else { json!([[4, 2]]) };
            json!({"record_id": id, "process_group": ["0", "default_pg"], "collective_seq_id": sequence,
                "p2p_seq_id": exchanges, "retired": retired, "profiling_name": name, "is_p2p": name.contains(' '),
                "state": "scheduled", "input_sizes": sizes, "input_dtypes": ["Float"]})
        };
        let entries = Vec::from_iter(rows.iter().enumerate().map(entry));
        let answer =
            json!({"groups": {"0": [7, 3]}, "recorders": [{"dump": {"entries": entries}, "batched": batched}]});
        let words = |call: &Collective| {
            let join = if call.joins_previous { "+" } else { "" };
            call.exchange.map_or(format!("{} #{} {}", call.op, call.sequence, call.size), |it| format!("{join}{it:?}"))
        };
        parse(answer.to_string().as_bytes()).unwrap().iter().filter(|call| !call.finished).map(words).collect()
    }

    #[test]
    fn the_parts_of_a_batch_finish_with_the_entry_that_closes_it() {
        let rows = |is_over| {
            [
                ("nccl:send 1->0", 2, 2, false),
                ("nccl:recv 1<-0", 2, 2, false),
                ("nccl:coalesced", 2, 2, is_over),
                ("nccl:_broadcast_oop", 3, 2, false),
                ("nccl:_broadcast_oop", 3, 2, false),
                ("nccl:ALLGATHER_coalesced", 3, 2, is_over),
                ("nccl:all_reduce", 4, 2, false),
            ]
        };
        assert_eq!(unfinished(&rows(true), &[]), ["all_reduce #4 8 Float"]);
        assert_eq!(
            unfinished(&rows(false), &[]),
            ["SendTo(7)", "+ReceiveFrom(7)", "ALLGATHER_coalesced #3 ", "all_reduce #4 8 Float"]
        );
    }

    #[test]
    fn the_newer_back_end_has_its_batches_marked_by_the_shim() {
        let rows =
            [("nccl2:send 0->1", 1, 1, false), ("nccl2:recv 0<-1", 1, 2, false), ("nccl2:recv 0<-1", 1, 3, false)];
        assert_eq!(unfinished(&rows, &[0, 1]), ["SendTo(3)", "+ReceiveFrom(3)", "ReceiveFrom(3)"]);
    }

    #[test]
    fn only_on_a_device_does_a_later_collective_show_an_earlier_one_finished() {
        assert_eq!(unfinished(&[("nccl:all_gather", 1, 0, false), ("nccl:barrier", 2, 0, true)], &[]), [""; 0]);
        assert_eq!(unfinished(&[("gloo:barrier", 1, 0, false), ("gloo:barrier", 2, 0, true)], &[]), ["barrier #1 "]);
    }

    #[test]
    fn a_host_far_ahead_keeps_its_oldest_calls_and_its_latest() {
        let kept = unfinished(&Vec::from_iter((1..=900).map(|number| ("nccl:barrier", number, 0, false))), &[]);
        assert_eq!((kept.len(), &*kept[0], &*kept[16]), (17, "barrier #1 ", "barrier #900 "));
    }

    proptest::proptest! {
        #[test]
        fn any_entries_give_the_members_of_each_group_once(
            entries in concat!(
                r#"(\{("process_group":\[("[01é]")?\],)?("retired":(true|null),)?("input_sizes":\[(\[-?[1-9]{1,20}\])?\],)?"#,
                r#"("profiling_name":"(a|:|é|coalesced| 0->[0-9]){0,4}",)?("is_p2p":true,)?"collective_seq_id":-?[1-9]{1,20}\},){0,5}"#,
            ),
            cut in 0..2000usize,
        ) {
            let answer = format!(r#"{{"groups":{{"0":[0,4294967295],"1":[2]}},"recorders":[{{"dump":{{"entries":[{entries}{{}}]}}}}]}}"#);
            let kept = parse(&answer.as_bytes()[..cut.min(answer.len())]);
            let with_members = |calls: Vec<Collective>| calls.iter().filter(|call| !call.members.is_empty()).count();
            proptest::prop_assert!(kept.is_none_or(|calls| with_members(calls) == 2 && cut >= answer.len()));
        }
    }
}
