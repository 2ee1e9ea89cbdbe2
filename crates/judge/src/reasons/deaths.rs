//! Who has died before the stall: a thread, a task or a child. It is told as a fact, since the job may not have needed them.

use crate::classified::ClassifiedScene;
use crate::phrases::grouped;
use crate::{failure, graph};
use hangdog_model::{Ending, Pid, Process, ThreadState, words};
use hangdog_runtimes::Role;
use std::collections::HashSet;

struct Told {
    who: String,
    /// Completes the sentence that `who` begins.
    fate: String,
    /// Deaths with the same key are told once.
    key: (String, Option<String>),
    at_seconds: f64,
}

fn of_threads_and_tasks(case: &ClassifiedScene, process: &Process) -> Vec<Told> {
    let tell = |death: &hangdog_model::Death| Told {
        who: format!("{} of {}", death.who, case.who(&[process.pid])),
        fate: failure::raised(&death.exception) + if death.is_unread { "; nobody has read that exception" } else { "" },
        key: (death.exception.kind.clone(), hangdog_model::telling_frame(&death.exception.stack).map(|it| it.site())),
        at_seconds: death.exception.at_seconds,
    };
    process.past.deaths.iter().map(tell).collect()
}

/// A program that a job runs may well fail as a matter of course. A copy of the job's own, or a violent end, is news.
fn is_news(ending: &Ending, parent: &Process) -> bool {
    ending.is_bad() && (ending.exception.is_some() || failure::is_violent(ending) || ending.name == parent.name)
}

/// The deaths in the culprits' ranks, or in the whole job if they have none, the latest first.
pub fn near(case: &ClassifiedScene, blamed: &[Pid], told: &[Ending]) -> Vec<String> {
    let ranks = HashSet::<Option<u32>>::from_iter(blamed.iter().map(|tid| case.threads[tid].0.rank));
    let is_near = |process: &&Process| ranks.is_empty() || ranks.contains(&None) || ranks.contains(&process.rank);
    let living = case.scene.processes.iter().filter(is_near).filter(|process| !process.past.deaths.is_empty());
    let mut all = Vec::from_iter(living.flat_map(|process| of_threads_and_tasks(case, process)));
    let is_untold = |ending: &&Ending| told.is_empty() && !ending.leads_rank;
    for ending in case.scene.ended.iter().filter(is_untold) {
        if case.cast.by_pid.get(&ending.parent).copied().filter(is_near).is_some_and(|parent| is_news(ending, parent)) {
            let who = format!("{} (pid {})", ending.name, case.scene.locate(ending.pid).1);
            let key = (ending.exception.as_ref().map_or_else(|| failure::fate(ending), |it| it.kind.clone()), None);
            all.push(Told { who, fate: failure::fate(ending), key, at_seconds: ending.ended_seconds });
        }
    }
    // One whose time is not known was found in memory, where only an exception that nobody has read is looked for.
    all.sort_by(|a, b| (b.at_seconds == 0.0).cmp(&(a.at_seconds == 0.0)).then(b.at_seconds.total_cmp(&a.at_seconds)));
    let sentence = |(_, like): (_, Vec<Told>)| {
        let more = if like.len() > 1 { format!(" ({} more like it)", like.len() - 1) } else { String::new() };
        format!("{}{} {}{more}", ago(case, like[0].at_seconds), like[0].who, like[0].fate)
    };
    let deaths = Vec::from_iter(grouped(all, |told| told.key.clone()).into_iter().map(sentence));
    if deaths.is_empty() && told.is_empty() { without_children(case, blamed) } else { deaths }
}

/// `4.2 s ago, `
fn ago(case: &ClassifiedScene, at_seconds: f64) -> String {
    let seconds = (case.scene.at_seconds - at_seconds).max(0.0);
    if at_seconds > 0.0 { format!("{} ago, ", words::duration(seconds)) } else { String::new() }
}

/// A thread that waits on worker processes, of which none is left.
fn without_children(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<String> {
    let tell = |tid: &Pid| {
        let (process, thread) = case.threads[tid];
        let (count, at_seconds) = process.past.ended_children?;
        let is_worker = |child: &Process| {
            child
                .threads
                .first()
                .is_some_and(|main| main.state != ThreadState::Dead && !crate::cast::is_known_helper(main))
        };
        let has_workers = case.scene.processes.iter().any(|child| child.parent == process.pid && is_worker(child));
        let awaits_workers = graph::is_in(thread, Role::ProcessPool)
            || graph::is_in(thread, Role::Future)
                && process.threads.iter().any(|it| graph::is_in(it, Role::ProcessPool));
        let last = if count == 1 { "the only child".to_owned() } else { format!("the last of the {count} children") };
        (awaits_workers && !has_workers).then(|| {
            format!("{}{last} of {} exited, and no worker is left", ago(case, at_seconds), case.who(&[process.pid]))
        })
    };
    blamed.iter().find_map(tell).into_iter().collect()
}
