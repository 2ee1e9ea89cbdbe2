//! Every thread of a scene, in full, for when the summary is not enough.

use crate::text::plain;
use hangdog_model::{Scene, words};
use std::fmt::Write;

pub fn stacks(scene: &Scene) -> String {
    let mut text = String::new();
    for process in &scene.processes {
        let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let _ = writeln!(text, "process {} {} (parent {}{rank})", process.pid, plain(&process.name), process.parent);
        for thread in &process.threads {
            let wait = thread.wait.as_ref().map(|wait| {
                let peers = if wait.peers.is_empty() { String::new() } else { format!(" for {:?}", wait.peers) };
                format!(", {:?}{peers} {}", wait.on, wait.detail.as_deref().unwrap_or_default())
            });
            let about = format!(
                "{:?}, last ran {} ago{}",
                thread.state,
                words::duration(thread.idle_seconds),
                wait.unwrap_or_default()
            );
            let _ = writeln!(text, "  thread {} {}: {}", thread.tid, plain(&thread.name), plain(about.trim_end()));
            for frame in &thread.stack {
                let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
                let place = frame.file.as_ref().or(frame.module.as_ref()).map_or("", String::as_str);
                let _ = writeln!(text, "    {}", plain(&format!("{}  {place}{line}", frame.function)));
            }
            text += if thread.stack_is_cut && !thread.stack.is_empty() {
                "    (native frames may be missing)\n"
            } else {
                ""
            };
        }
        text += "\n";
    }
    scene.blind_spots.iter().fold(text, |text, spot| text + &format!("note: {}\n", plain(spot)))
}
