//! A job that cannot be shown to wait, and yet stays at one place. hangdog says where, and lets it run.

use crate::classified::ClassifiedScene;
use crate::patience::Limits;
use crate::phrases::{grouped, listed};
use hangdog_model::{Finding, Pid, Verdict, telling_frame};

/// A short `--patience` is no reason to remark on every step of a job.
const SHORTEST_SECONDS: f64 = 10.0;

/// A function, and the line at which it calls the next.
type CallSite = (String, Option<u32>);

#[derive(Default)]
pub struct Stay {
    /// For each process, the user's functions that its main thread is in, with the lines of their calls.
    place: Vec<(Pid, Vec<CallSite>)>,
    since: f64,
    is_told: bool,
}

impl Stay {
    /// Takes in an examination that found work. Gives an account of the job once, when it has been at one place for
    /// as long as a suspected hang is waited out.
    pub fn notice(&mut self, case: &ClassifiedScene, now: f64, limits: &Limits) -> Option<Finding> {
        let mains = case
            .scene
            .threads()
            .filter(|(process, main)| main.tid == process.pid && case.cast.is_on_main_path(process, main));
        let place = Vec::from_iter(mains.map(|(process, main)| {
            let frames = main.stack.iter().filter(|frame| frame.user).enumerate();
            // A loop is sampled on any of its lines.
            (process.pid, frames.map(|(depth, it)| (it.function.clone(), it.line.filter(|_| depth > 0))).collect())
        }));
        if place != self.place {
            *self = Stay { place, since: now, is_told: false };
        }
        let is_due = !self.is_told && now - self.since >= limits.suspected.max(SHORTEST_SECONDS);
        self.is_told |= is_due;
        is_due.then(|| Finding { stalled_seconds: Some(now - self.since), ..account(case) })
    }
}

fn account(case: &ClassifiedScene) -> Finding {
    let workers = Vec::from_iter(case.with(|activity| activity.may_be_at_work()).map(|(_, thread)| thread.tid));
    let by_reason = grouped(workers.iter().copied(), |tid| {
        let thread = case.threads[tid].1;
        (telling_frame(&thread.stack).map(|frame| &frame.function), case.reason(thread))
    });
    let clause = |((_, reason), tids): &((_, String), Vec<Pid>)| {
        format!("{} {reason}", case.clause(tids, &case.doing_where(tids[0])))
    };
    let clauses = Some(listed(&Vec::from_iter(by_reason.iter().map(clause)))).filter(|_| !workers.is_empty());
    let summary = clauses.or_else(|| case.sign_of_work()).unwrap_or("a part of the job cannot be seen".to_owned());
    Finding {
        groups: case.groups(&[]),
        blind_spots: case.blind_spots(),
        ..Finding::new(Verdict::Slow, hangdog_model::SlowCause::Unknown, summary)
    }
}
