//! The stalls that lie inside one process's runtime: among its tasks, or in its pool.

use super::Blame;
use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::{failure, tasks};
use hangdog_model::{Kind, Thread};

pub fn task_cycle(case: &ClassifiedScene) -> Option<Blame> {
    let has_cycle = |thread: &&Thread| !tasks::in_cycles(thread).is_empty();
    let loops = Vec::from_iter(case.with(Activity::is_waiting).map(|(_, thread)| thread).filter(has_cycle));
    let first = loops.first()?;
    let tids = Vec::from_iter(loops.iter().map(|thread| thread.tid));
    let summary = format!(
        "tasks of {} wait for each other: {}",
        case.who(&tids),
        tasks::clauses(first, &tasks::in_cycles(first))
    );
    // A timeout, or a request from outside, may yet cancel one of them.
    let may_be_cancelled = |thread: &&Thread| {
        let times_out = |it: &hangdog_model::Tasks| it.has_timer && !it.waits_for.is_empty();
        thread.wait.as_ref().is_none_or(|wait| wait.outside) || thread.tasks.iter().any(times_out)
    };
    let blame = Blame::on_threads(tids, summary);
    Some(if loops.iter().any(may_be_cancelled) { blame } else { blame.proven(Kind::WaitCycle) })
}

pub fn respawning_pool(case: &ClassifiedScene) -> Option<Blame> {
    let pool = case.cast.respawns.first()?;
    let (owner, count, last) = (case.who(&[pool.owner]), pool.dead.len(), pool.dead[0]);
    let summary = format!(
        "the pool of {owner} keeps replacing workers that die: each of the last {count} {}",
        failure::fate(last)
    );
    Some(Blame { dead: vec![last.clone()], ..Blame::on_threads(Vec::new(), summary) })
}
