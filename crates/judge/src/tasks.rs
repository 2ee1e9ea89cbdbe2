//! The part of the wait graph whose nodes are the suspended tasks of one thread.

use crate::graph::{self, Terminal};
use crate::phrases::listed;
use hangdog_model::{Pid, Tasks, Thread, library_call, telling_frame, user_frame};
use hangdog_runtimes::{Role, any_has, awaited_in};

/// Like tasks are one node, and its number is their position in the thread's list.
fn ends_from(thread: &Thread, starts: impl Fn(&Tasks) -> bool) -> Vec<Terminal> {
    let count = thread.tasks.len();
    let edges = |node: Pid| {
        thread.tasks[node as usize].waits_for.iter().filter(|&&it| it < count).map(|&it| it as Pid).collect()
    };
    graph::terminals((0..count).filter(|&at| starts(&thread.tasks[at])).map(|at| at as Pid), edges)
}

fn members(ends: impl IntoIterator<Item = Terminal>) -> Vec<usize> {
    ends.into_iter().flat_map(|end| end.members).map(|node| node as usize).collect()
}

pub fn is_users(tasks: &Tasks) -> bool {
    user_frame(&tasks.stack).is_some()
}

/// The tasks that wait only for each other.
pub fn in_cycles(thread: &Thread) -> Vec<usize> {
    members(ends_from(thread, |_| true).into_iter().filter(|end| end.is_cycle))
}

/// The user's tasks at which the thread's waiting ends.
pub fn leads(thread: &Thread) -> Vec<usize> {
    let at = |position: &usize| &thread.tasks[*position];
    let is_in = |tasks: &Tasks, role| any_has(library_call(&tasks.stack), role);
    let has_main = thread.tasks.iter().any(|tasks| tasks.is_main);
    let of_main = members(ends_from(thread, |tasks| tasks.is_main || !has_main));
    // One that gathers waits for those that are in the middle of something, as a thread at a barrier does.
    let is_late = |tasks: &Tasks| {
        is_users(tasks) && !tasks.has_timer && !is_in(tasks, Role::Gathers) && !is_in(tasks, Role::TakesFromQueue)
    };
    let gathers = of_main.iter().all(|position| is_in(at(position), Role::Gathers));
    // So does a server's, unless they only wait for their clients.
    let serves = of_main.iter().all(|position| is_in(at(position), Role::AwaitsClient) || !is_users(at(position)));
    let is_awaited = |tasks: &Tasks| gathers || serves && !is_in(tasks, Role::AwaitsClient);
    let late = members(ends_from(thread, |tasks| is_awaited(tasks) && is_late(tasks)));
    let untimed = Vec::from_iter(of_main.iter().copied().filter(|position| !at(position).has_timer));
    let main = Vec::from_iter((0..thread.tasks.len()).filter(|position| at(position).is_main));
    let choices = [in_cycles(thread), late, untimed, of_main, main].into_iter();
    let mut choices = choices.map(|all| Vec::from_iter(all.into_iter().filter(|position| is_users(at(position)))));
    choices.find(|chosen| !chosen.is_empty()).unwrap_or_default()
}

/// `task "Task-2"`, or `200 tasks`.
pub fn who(tasks: &Tasks) -> String {
    match tasks.count {
        ..=1 => tasks.name.clone(),
        count if tasks.stack.iter().any(|frame| frame.python) => format!("{count} tasks"),
        count => format!("{count} goroutines"),
    }
}

/// Completes "it is ...".
pub fn doing(tasks: &Tasks) -> String {
    let what = match awaited_in(&tasks.stack) {
        _ if tasks.awaits_pool => "work that it has handed to a pool",
        Some(what) => what,
        None if tasks.waits_for.is_empty() => "a future",
        None => "other tasks",
    };
    format!("waiting for {what}")
}

/// `task "Task-2" is waiting for a lock in transfer (bank.py:9)`, for each of these.
pub fn clauses(thread: &Thread, positions: &[usize]) -> String {
    let clause = |tasks: &Tasks| {
        let site = telling_frame(&tasks.stack).map(|frame| format!(" in {}", frame.site())).unwrap_or_default();
        format!("{} {} {}{site}", who(tasks), if tasks.count > 1 { "are" } else { "is" }, doing(tasks))
    };
    listed(&Vec::from_iter(positions.iter().map(|&position| clause(&thread.tasks[position]))))
}
