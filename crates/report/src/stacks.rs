//! Every thread of a scene, in full, for when the summary is not enough.

use crate::wording::plain;
use hangdog_model::{Scene, words};
use std::fmt::Write;

pub fn stacks(scene: &Scene) -> String {
    let mut text = String::new();
    let number = |id| match scene.locate(id) {
        (host, id) if scene.spans_hosts() => format!("{}:{id}", plain(host)),
        (_, id) => id.to_string(),
    };
    for process in &scene.processes {
        let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let (pid, parent) = (number(process.pid), number(process.parent));
        let _ = writeln!(text, "process {pid} {} (parent {parent}{rank})", plain(&process.name));
        for thread in &process.threads {
            let wait = thread.wait.as_ref().map(|wait| {
                let peers: Vec<String> = wait.peers.iter().copied().map(number).collect();
                let peers = if peers.is_empty() { String::new() } else { format!(" for [{}]", peers.join(", ")) };
                format!(", {:?}{peers} {}", wait.on, wait.detail.as_deref().unwrap_or_default())
            });
            let about = format!(
                "{:?}, last ran {} ago{}",
                thread.state,
                words::duration(thread.idle_seconds),
                wait.unwrap_or_default()
            );
            let _ =
                writeln!(text, "  thread {} {}: {}", number(thread.tid), plain(&thread.name), plain(about.trim_end()));
            if let Some(judged) = &thread.judged {
                let _ = writeln!(text, "    judged: {}", plain(judged));
            }
            for frame in thread.stack.iter() {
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
    text += &crate::readings::listing(scene);
    scene.blind_spots.iter().fold(text, |text, spot| text + &format!("note: {}\n", plain(spot)))
}
