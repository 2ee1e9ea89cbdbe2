//! Every thread of a scene, in full, for when the summary is not enough.

use crate::wording::plain;
use hangdog_model::{Frame, MpiOperation, MpiRank, Scene, words};
use std::fmt::Write;

fn frames(stack: &[Frame], indent: &str) -> String {
    let line_of = |frame: &Frame| {
        let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = frame.file.as_ref().or(frame.module.as_ref()).map_or("", String::as_str);
        format!("{indent}{}\n", plain(&format!("{}  {place}{line}", frame.function)))
    };
    stack.iter().map(line_of).collect()
}

/// A line for each communicator and each request of a rank of MPI.
fn ledger(rank: &MpiRank) -> impl Iterator<Item = String> {
    let communicators = rank.communicators.iter().enumerate().map(|(place, it)| {
        let (sent, received) = it.flows.iter().fold((0u64, 0u64), |(sent, received), flow| {
            (sent.saturating_add(flow.sent.0), received.saturating_add(flow.received.0))
        });
        format!(
            "{}: {}, {sent} sent, {received} received",
            rank.name_of(place),
            words::counted(it.collectives, "collective")
        )
    });
    let request = |it: &MpiOperation| {
        format!("request: {}{}", rank.describe(it), if it.is_inactive { ", not started" } else { "" })
    };
    communicators.chain(rank.requests.iter().map(request))
}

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
        text.extend(process.mpi.iter().flat_map(|rank| ledger(rank)).map(|line| format!("  {}\n", plain(&line))));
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
            for (rank, call) in process.mpi.iter().zip(&thread.mpi) {
                let lines = call.operations.iter().map(|it| format!("    awaits: {}\n", plain(&rank.describe(it))));
                text.extend(lines);
            }
            text += &frames(&thread.stack, "    ");
            text += if thread.stack_is_cut && !thread.stack.is_empty() {
                "    (native frames may be missing)\n"
            } else {
                ""
            };
            for tasks in &thread.tasks {
                let more =
                    if tasks.count > 1 { format!(", and {} more like it", tasks.count - 1) } else { String::new() };
                text += &format!("    {}{more}:\n{}", plain(&tasks.name), frames(&tasks.stack, "      "));
            }
        }
        text += "\n";
    }
    text += &crate::readings::listing(scene);
    scene.blind_spots.iter().fold(text, |text, spot| text + &format!("note: {}\n", plain(spot)))
}
