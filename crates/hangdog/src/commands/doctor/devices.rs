//! The sources of evidence from devices.

use super::{DEADLINE, Seen};
use hangdog_model::inventory::Health;
use hangdog_model::words;

const REMEDY: &str = "see whether the maker's own tool, such as nvidia-smi, works here";

pub fn sources() -> Seen {
    let sources = match hangdog_trial::Devices::default().sources(DEADLINE.as_secs_f64() / 2.0) {
        Ok(sources) => sources,
        Err(why) => return Seen::but(Health::Limited, why, REMEDY),
    };
    if sources.is_empty() {
        let found = "no GPU, Tenstorrent card or RDMA adapter is in sight";
        return Seen::but(Health::Absent, found, "run this where the jobs run, if they use any");
    }
    let mut found = Vec::new();
    for source in &sources {
        found.push(match &source.devices {
            Ok(count) => format!("{} shows {}", source.name, words::counted(*count as u64, "device")),
            Err(why) => format!("{} cannot be read: {why}", source.name),
        });
    }
    if sources.iter().all(|source| source.devices.is_ok()) {
        Seen::ok(found.join("; "))
    } else {
        Seen::but(Health::Limited, found.join("; "), REMEDY)
    }
}
