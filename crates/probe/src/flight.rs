//! Asks the shim inside a torch process for its flight recorder.

use hangdog_model::{Collective, Pid};
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

/// The shim needs the GIL to answer. A rank that will not give it up is in no collective.
const DEADLINE: Duration = Duration::from_secs(1);
const LARGEST_ANSWER: u64 = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    groups: HashMap<String, Vec<u32>>,
    entries: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    process_group: Vec<String>,
    collective_seq_id: u64,
    profiling_name: String,
    is_p2p: bool,
    /// gloo leaves `state` at "scheduled" for ever, and sets only this.
    retired: bool,
    state: String,
    input_sizes: Vec<Vec<i64>>,
    input_dtypes: Vec<String>,
}

pub fn collectives(channel: &Path, pids: impl Iterator<Item = Pid>) -> HashMap<Pid, Vec<Collective>> {
    let asked: Vec<_> = pids.filter_map(|pid| Some((pid, connect(&channel.join(format!("{pid}.flight")))?))).collect();
    let deadline = Instant::now() + DEADLINE;
    let answers = asked.into_iter().filter_map(|(pid, stream)| {
        let left = deadline.saturating_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.max(Duration::from_millis(1)))).ok()?;
        let mut text = Vec::new();
        stream.take(LARGEST_ANSWER).read_to_end(&mut text).ok()?;
        Some((pid, parse(&text)?))
    });
    answers.collect()
}

/// Without blocking, which a full backlog would do for ever.
fn connect(path: &Path) -> Option<UnixStream> {
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path).ok()?).ok()?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false).ok()?;
    Some(stream)
}

/// For each group, the first collective that has not finished, or else the last one.
fn parse(text: &[u8]) -> Option<Vec<Collective>> {
    let answer: Answer = serde_json::from_slice(text).ok()?;
    let mut by_group: BTreeMap<&String, Collective> = BTreeMap::new();
    for (group, members) in &answer.groups {
        let none_yet =
            Collective { group: group.clone(), members: members[..].into(), finished: true, ..Default::default() };
        by_group.insert(group, none_yet);
    }
    for entry in answer.entries.iter().filter(|entry| !entry.is_p2p) {
        let Some(kept) = entry.process_group.first().and_then(|group| by_group.get_mut(group)) else { continue };
        if kept.finished {
            kept.sequence = entry.collective_seq_id;
            kept.op = entry.profiling_name.rsplit(':').next().unwrap_or_default().to_owned();
            let inputs =
                entry.input_dtypes.iter().zip(&entry.input_sizes).map(|(kind, size)| format!("{kind}{size:?}"));
            kept.inputs = inputs.collect::<Vec<_>>().join(", ");
            kept.finished = entry.retired || entry.state == "completed";
        }
    }
    Some(by_group.into_values().collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_unfinished_collective_is_kept() {
        let entry = |sequence: u32, op: &str, retired: bool| {
            serde_json::json!({"process_group": ["0", "default_pg"], "collective_seq_id": sequence, "retired": retired,
                "profiling_name": op, "state": "scheduled", "input_sizes": [[4, 2]], "input_dtypes": ["Float"]})
        };
        let entries = [entry(1, "gloo:barrier", true), entry(2, "gloo:all_reduce", false), entry(3, "gloo:x", false)];
        let answer = serde_json::json!({"groups": {"0": [0, 1]}, "entries": entries}).to_string();
        let kept = &super::parse(answer.as_bytes()).unwrap()[0];
        assert_eq!((kept.sequence, kept.op.as_str(), kept.inputs.as_str()), (2, "all_reduce", "Float[4, 2]"));
        assert_eq!(super::parse(b"{\"entries\": [{"), None);
    }

    proptest::proptest! {
        #[test]
        fn any_entries_give_one_collective_for_each_group(
            entries in concat!(
                r#"(\{("process_group":\[("[01é]")?\],)?("retired":(true|null),)?("input_sizes":\[(\[-?[1-9]{1,20}\])?\],)?"#,
                r#"("profiling_name":"[a:é]{0,4}",)?"collective_seq_id":-?[1-9]{1,20}\},){0,5}"#,
            ),
            cut in 0..2000usize,
        ) {
            let answer = format!(r#"{{"groups":{{"0":[0,4294967295],"1":[]}},"entries":[{entries}{{}}]}}"#);
            let kept = super::parse(&answer.as_bytes()[..cut.min(answer.len())]);
            proptest::prop_assert!(kept.is_none_or(|kept| kept.len() == 2 && cut >= answer.len()));
        }
    }
}
