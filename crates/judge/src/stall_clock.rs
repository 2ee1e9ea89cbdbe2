//! The timeline of one trial: when to examine it, and when a stall has lasted long enough to be a hang.

use crate::assess::Stall;
use crate::patience::Limits;
use hangdog_model::Certainty;

/// Examining may take this share of a core, where the patience allows.
const EXAMINING_SHARE: f64 = 0.002;
const LONGEST_UNWATCHED_SECONDS: f64 = 60.0;
const LONGEST_CALL_WATCH_SECONDS: f64 = 20.0;
const SHORTEST_CALL_WATCH_SECONDS: f64 = 1.0;
/// Fewer gaps between marks of progress than this say nothing of how long a job's waits are.
const FEWEST_GAPS: u32 = 3;

/// Signs of life too weak to acquit. They date the start of a stall, and count for nothing once one is suspected.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Hints {
    pub last_output: f64,
    pub last_process_change: f64,
    pub last_busy: f64,
}

struct Suspicion {
    first_look: f64,
    /// When the latest examination that found this stall began.
    latest_look: f64,
    onset: f64,
    deadline: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    /// A thread has woken since the stall was first seen, so this is a new one.
    Restarted,
    Waiting {
        stalled_seconds: f64,
        limit_seconds: f64,
    },
    Hang {
        stalled_seconds: f64,
    },
}

#[derive(Default)]
pub struct StallClock {
    last_progress: f64,
    /// Set by an examination, which then decides when the next is due.
    next_look: Option<f64>,
    last_look: f64,
    suspicion: Option<Suspicion>,
    pub longest_stall: f64,
    /// A wait for a device has been seen to end.
    has_left_device_wait: bool,
    last_mark: Option<f64>,
    gaps: u32,
    longest_gap: f64,
}

impl StallClock {
    /// Takes in the time of the job's latest mark of progress, and says whether it is new.
    pub fn mark(&mut self, at: f64) -> bool {
        let is_new = at > self.last_progress;
        if is_new {
            self.progress(at);
            self.next_look = None;
        }
        is_new
    }

    /// Takes in the time of every mark of progress, in order.
    pub fn time_mark(&mut self, at: f64) {
        if let Some(before) = self.last_mark.replace(at) {
            (self.gaps, self.longest_gap) = (self.gaps.saturating_add(1), self.longest_gap.max(at - before));
        }
    }

    pub fn saw_device_wait_end(&mut self) {
        self.has_left_device_wait = true;
    }

    /// The longest wait that this trial has come out of, if enough of it has been seen to say.
    fn longest_wait(&self) -> Option<f64> {
        let seen = self.has_left_device_wait.then_some(SHORTEST_CALL_WATCH_SECONDS);
        let marked = (self.gaps >= FEWEST_GAPS).then_some(self.longest_gap);
        [seen, marked].into_iter().flatten().reduce(f64::min).map(|seconds| seconds.max(self.longest_stall))
    }

    pub fn last_look(&self) -> f64 {
        self.last_look
    }

    /// Drops a suspicion and learns nothing from it, since the stall was ended from outside.
    pub fn pardon(&mut self, now: f64) {
        (self.suspicion, self.last_progress, self.next_look) = (None, now, None);
    }

    /// When the stall that is under suspicion began.
    pub fn onset(&self) -> Option<f64> {
        self.suspicion.as_ref().map(|suspicion| suspicion.onset)
    }

    /// When the job was last seen, or last said itself, to be getting somewhere.
    pub fn last_progress(&self) -> f64 {
        self.last_progress
    }

    fn progress(&mut self, at: f64) {
        self.last_progress = at;
        if let Some(suspicion) = self.suspicion.take() {
            self.longest_stall = self.longest_stall.max(at - suspicion.onset);
        }
    }

    /// The job has ended by itself, which ends any stall.
    pub fn finish(&mut self, now: f64) {
        self.progress(now);
    }

    pub fn is_suspicious(&self) -> bool {
        self.suspicion.is_some()
    }

    pub fn due_at(&self, limits: &Limits) -> f64 {
        // The limits may have tightened since the last look was taken.
        let latest = if limits.look < limits.examine { self.last_look + limits.look } else { f64::INFINITY };
        self.next_look.map_or(self.last_progress + limits.look, |due| due.min(latest))
    }

    /// When a stall must be examined again, if a process has come or gone since it was seen. What was seen then, such as a
    /// launcher that has yet to start its ranks, may have earned a wait that the job as it is now does not.
    pub fn due_after_change(&self, hints: Hints, limits: &Limits) -> Option<f64> {
        let seen_at = self.suspicion.as_ref()?.latest_look;
        (hints.last_process_change > seen_at).then_some(self.last_look + limits.look)
    }

    /// An examination that cost `cpu_seconds` found the job at work.
    pub fn acquit(&mut self, now: f64, cpu_seconds: f64, limits: &Limits) {
        self.progress(now);
        let soonest = (limits.examine / 3.0).min(limits.look);
        self.last_look = now;
        self.next_look = Some(now + (cpu_seconds / EXAMINING_SHARE).clamp(soonest, limits.look));
    }

    /// How long the next examination should watch a library call for its return.
    pub fn call_watch_seconds(&self, now: f64, limits: &Limits) -> f64 {
        let left = self.suspicion.as_ref().map_or(0.0, |suspicion| suspicion.deadline - now);
        left.min(limits.look).clamp(SHORTEST_CALL_WATCH_SECONDS, LONGEST_CALL_WATCH_SECONDS)
    }

    /// An examination from `began` to `now` found everything waiting.
    pub fn consider(
        &mut self,
        stall: &Stall,
        certainty: Certainty,
        (began, now): (f64, f64),
        hints: Hints,
        limits: &Limits,
    ) -> Ruling {
        let last_waking = now - stall.quiet_seconds;
        let has_woken = self.suspicion.as_ref().is_some_and(|suspicion| last_waking > suspicion.onset + 0.01);
        if has_woken {
            self.progress(last_waking);
        }
        self.last_look = now;
        // Nothing dates a spin on what cannot be seen, and it may have begun this instant.
        let is_undated = (stall.on_unseen || stall.on_device) && (stall.spins || stall.in_call);
        let (longest_wait, last_progress) = (self.longest_wait(), self.last_progress);
        let is_first = self.suspicion.is_none();
        let signs = [
            Some(self.last_progress),
            Some(last_waking),
            Some(hints.last_process_change.min(began)),
            Some(hints.last_output).filter(|&at| at < began),
            Some(hints.last_busy).filter(|_| !stall.spins),
            Some(began).filter(|_| is_undated),
        ];
        let onset = signs.into_iter().flatten().fold(0.0, f64::max);
        let suspicion =
            self.suspicion.get_or_insert(Suspicion { first_look: began, latest_look: began, onset, deadline: 0.0 });
        suspicion.latest_look = began;
        let (patience, grace) = match certainty {
            // The job had shown no progress for a while before the first look, which a proof need not wait out again.
            Certainty::Proven if is_undated => {
                ((limits.examine / 2.0).max(last_progress + limits.examine - suspicion.onset), 0.0)
            }
            Certainty::Proven => (limits.examine, 0.0),
            Certainty::Suspected if stall.on_unseen => (limits.unseen, stall.grace_seconds),
            Certainty::Suspected if stall.on_device && !stall.devices_are_still => {
                (limits.on_device(longest_wait), stall.grace_seconds)
            }
            Certainty::Suspected => (limits.suspected, stall.grace_seconds),
        };
        // A thread may have set a flag and ended at any time before the first look, so the grace runs from there.
        let second_look = suspicion.first_look + (patience / 2.0).min(1.0).max(grace);
        suspicion.deadline = (suspicion.onset + patience).max(second_look);
        let limit = suspicion.deadline - suspicion.onset;
        let stalled_seconds = now - suspicion.onset;
        if !is_first && now >= suspicion.deadline {
            self.next_look = Some(now + limits.look);
            return Ruling::Hang { stalled_seconds };
        }
        self.next_look =
            Some(if stall.in_call { now } else { suspicion.deadline.min(now + LONGEST_UNWATCHED_SECONDS) });
        if has_woken { Ruling::Restarted } else { Ruling::Waiting { stalled_seconds, limit_seconds: limit } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { look: 30.0, examine: 30.0, suspected: 300.0, unseen: 14400.0 };

    #[test]
    fn a_long_grace_is_not_slept_through_once_the_processes_have_changed() {
        let (mut watch, limits) =
            (StallClock::default(), Limits { look: 1.0, examine: 1.0, suspected: 1.0, unseen: 1.0 });
        let stall = Stall { quiet_seconds: 1.0, grace_seconds: 60.0, ..Stall::default() };
        watch.consider(&stall, Certainty::Suspected, (1.0, 2.0), Hints::default(), &limits);
        let due = |at| watch.due_after_change(Hints { last_process_change: at, ..Hints::default() }, &limits);
        assert_eq!((watch.due_at(&limits), due(0.5), due(1.5)), (61.0, None, Some(3.0)));
    }

    /// When a hang is called, if a stall is found at every look. `stall_at` describes it at each time.
    fn called_at(certainty: Certainty, stall_at: impl Fn(f64) -> Stall) -> Option<f64> {
        called_after(StallClock::default(), certainty, stall_at)
    }

    fn called_after(mut watch: StallClock, certainty: Certainty, stall_at: impl Fn(f64) -> Stall) -> Option<f64> {
        std::iter::from_fn(|| {
            let began = watch.due_at(&LIMITS);
            let now = began
                + watch.call_watch_seconds(began, &LIMITS).min(if stall_at(began).in_call { f64::MAX } else { 0.25 });
            (now < 20000.0)
                .then(|| (now, watch.consider(&stall_at(now), certainty, (began, now), Hints::default(), &LIMITS)))
        })
        .find_map(|(now, ruling)| matches!(ruling, Ruling::Hang { .. }).then_some(now.round()))
    }

    fn blocked_since(onset: f64) -> impl Fn(f64) -> Stall {
        move |now| Stall { quiet_seconds: now - onset, ..Stall::default() }
    }

    #[test]
    fn patience_runs_from_when_the_last_thread_blocked() {
        assert_eq!(called_at(Certainty::Proven, blocked_since(0.0)), Some(31.0));
        assert_eq!(called_at(Certainty::Proven, blocked_since(20.0)), Some(50.0));
        assert_eq!(called_at(Certainty::Suspected, blocked_since(20.0)), Some(320.0));
    }

    #[test]
    fn a_thread_that_keeps_being_woken_is_never_hung() {
        assert_eq!(
            called_at(Certainty::Suspected, |now| Stall { quiet_seconds: now % 100.0, ..Stall::default() }),
            None
        );
    }

    fn spin(devices_are_still: bool) -> impl Fn(f64) -> Stall {
        let spin =
            Stall { quiet_seconds: f64::INFINITY, on_device: true, in_call: true, spins: true, ..Stall::default() };
        move |_| Stall { devices_are_still, ..spin.clone() }
    }

    #[test]
    fn a_spin_on_a_device_is_watched_for_hours_unless_it_is_proven_or_the_device_is_still() {
        assert_eq!(called_at(Certainty::Suspected, spin(false)), Some(14430.0));
        assert_eq!(called_at(Certainty::Suspected, spin(true)), Some(330.0));
        assert_eq!(called_at(Certainty::Proven, spin(false)), Some(45.0));
    }

    #[test]
    fn a_spin_on_a_device_gets_a_hundred_times_the_trials_own_waits() {
        let marked = |times: &[f64]| {
            let mut watch = StallClock::default();
            times.iter().for_each(|&at| watch.time_mark(at));
            called_after(watch, Certainty::Suspected, spin(false))
        };
        assert_eq!(marked(&[1.0, 2.0, 3.0, 4.0]), Some(330.0));
        assert_eq!(marked(&[1.0, 2.0, 12.0, 13.0]), Some(1030.0));
        assert_eq!(marked(&[1.0, 2.0]), Some(14430.0));
        let mut watch = StallClock::default();
        watch.saw_device_wait_end();
        assert_eq!(called_after(watch, Certainty::Suspected, spin(false)), Some(330.0));
    }

    #[test]
    fn a_slow_poll_gets_to_look_once_more() {
        let poll = |_| Stall { quiet_seconds: f64::INFINITY, grace_seconds: 660.0, ..Stall::default() };
        assert_eq!(called_at(Certainty::Suspected, poll), Some(690.0));
    }
}
