//! Tells a rank from a process that only carries a rank's variables.

use hangdog_model::{Pid, Process, WaitKind};
use hangdog_runtimes::{Role, any_has, blocking_call};
use std::collections::HashSet;

/// A home-made launcher sets the variable in its own environment before each fork, and is left with the last number.
/// A rank that starts the others is told from it by what it waits for, and by having the lowest number.
fn is_launcher(process: &Process, all: &[Process]) -> bool {
    let numbers = Vec::from_iter(all.iter().filter(|child| child.parent == process.pid).map(|child| child.rank));
    let has_others = numbers.iter().any(|&number| number.is_some() && number != process.rank);
    let has_given_its_own = numbers.contains(&process.rank);
    let is_last = numbers.iter().any(|&number| number.is_some() && number < process.rank);
    let waits_for_children = process.threads[0].wait.as_ref().is_some_and(|wait| wait.on == WaitKind::Child);
    let communicates = process.threads.iter().any(|thread| blocking_call(&thread.stack).is_some());
    let signs = [has_given_its_own, is_last, waits_for_children].into_iter().filter(|&sign| sign).count();
    has_others && !communicates && signs >= 2
}

/// `self_ranked` are the processes that have set their own variables.
pub fn take_away_their_ranks(processes: &mut [Process], self_ranked: &HashSet<Pid>) {
    let ranked = processes.iter().filter(|process| process.rank.is_some() && self_ranked.contains(&process.pid));
    let launchers = HashSet::<Pid>::from_iter(ranked.filter(|it| is_launcher(it, processes)).map(|it| it.pid));
    for process in processes {
        let is_its_helper =
            launchers.contains(&process.parent) && any_has(&process.threads[0].stack, Role::ServesParent);
        if launchers.contains(&process.pid) || is_its_helper {
            (process.rank, process.world_size) = (None, None);
        }
    }
}
