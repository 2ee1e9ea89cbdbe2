//! The looks that are taken because somebody else may be about to end the job.

use super::{Event, LAST_LOOK, Told, Watcher};
use crate::examiner::Subject;
use crate::job_state::Urgent;
use crate::wire::Depth;
use hangdog_judge::hindsight::{self, Alarm, COLLECTIVE_TIMEOUT};
use hangdog_judge::{Assessment, Limits, explain_slowness};
use hangdog_model::{Finding, Scene};
use hangdog_sys::proc::own_cpu_seconds;
use std::sync::Arc;

/// How long before a known timeout expires the job is looked at.
const LEAD_SECONDS: f64 = 2.0;
/// A timed wait that has lasted this long may be the one that the job gives up after.
const NOTABLE_WAIT_SECONDS: f64 = 0.9;
/// Glances at such waits may cost this much processor time, and this share of a core beyond it.
const GLANCING_SECONDS: f64 = 1.0;
const GLANCING_SHARE: f64 = 0.001;
/// Any shorter stall is one of the pauses that every job has.
const SHORTEST_STALL_SECONDS: f64 = 1.0;
const WHILE_HUNG_SECONDS: f64 = 10.0;
const AFTER_FAILURE: Depth = Depth { call_seconds: 0.0, most_seconds: 0.0, ..LAST_LOOK };
const AFTER_TIMEOUT: Depth = Depth { call_seconds: 0.3, most_seconds: 0.5, ..LAST_LOOK };
const INTERRUPTION: Depth = Depth { call_seconds: 0.4, most_seconds: 1.3, ..LAST_LOOK };

impl Watcher<'_> {
    /// When the next examination is due: by the patience, or just before a known deadline.
    pub(super) fn due_at(&self, limits: &Limits) -> f64 {
        let state = self.shared.state();
        let last_look = state.seen.looks.recent[0].as_ref().map_or(0.0, |scene| scene.at_seconds);
        let before_deadline = state.seen.looks.deadline.map(|(at, seconds)| at - LEAD_SECONDS.min(seconds / 2.0));
        let is_ahead =
            |at: &f64| *at > last_look.max(state.seen.watch.last_progress()) && !self.settings.patience.is_endless();
        // A hung job that is left running is looked at often, so that its recovery is soon told.
        let again =
            if self.told == Told::Hung { state.seen.watch.last_look() + WHILE_HUNG_SECONDS } else { f64::INFINITY };
        let sooner = [before_deadline.filter(is_ahead), state.seen.watch.due_after_change(state.hints, limits)];
        sooner.into_iter().flatten().fold(state.seen.watch.due_at(limits).min(again), f64::min)
    }

    /// Keeps the last stall up to date between examinations, from the counters of a tick.
    pub(super) fn follow_open_stall(&mut self) {
        let state = &mut *self.shared.state();
        let now = state.clock.now();
        state.seen.looks.drop_old_deadline(now);
        let Some(stall) = state.seen.looks.open_stall() else { return };
        let mut local = self.sleepers.iter().filter(|&&(pid, _)| stall.scene.elsewhere.locate(pid).is_none());
        // The tick was a moment before now.
        let is_fresh = |idle: f64| now - idle > stall.scene.at_seconds + 0.5;
        let deadline = stall.deadline.filter(|&deadline| deadline <= now);
        if local.any(|&(pid, tid)| is_fresh(self.examiner.reader.idle_seconds(pid, tid))) {
            stall.is_open = false;
        } else {
            stall.lasted_until = now;
        }
        if let Some(at) = deadline {
            state.raise(Alarm { at, timeout: Some(&COLLECTIVE_TIMEOUT), ..Alarm::default() });
        }
    }

    /// Takes a scene, stopping nothing, when a main thread has settled into a timed wait and again before that expires.
    /// Nothing else would show what the job was waiting for, should it give up then.
    pub(super) fn glance_at_timed_waits(&mut self, now: f64) {
        let (last, is_suspicious) = {
            let state = self.shared.state();
            (state.seen.looks.recent[0].clone(), state.seen.watch.is_suspicious())
        };
        let is_ours = matches!(self.settings.subject, Subject::OwnJob) && !self.settings.patience.is_endless();
        let can_afford = self.glancing_seconds < GLANCING_SECONDS + GLANCING_SHARE * now;
        if !is_ours || self.settings.vigil.is_some() || is_suspicious || !can_afford || self.settings.fleet.is_active()
        {
            return;
        }
        let since = last.as_ref().map_or(-1.0, |scene| scene.at_seconds);
        let expiry = last.and_then(|scene| hindsight::next_expiry(&scene, (since + LEAD_SECONDS).max(now)));
        let is_about_to_expire = expiry.is_some_and(|expiry| expiry - now <= LEAD_SECONDS);
        if is_about_to_expire || self.examiner.reader.has_new_timed_wait(since, NOTABLE_WAIT_SECONDS) {
            let cpu_before = own_cpu_seconds();
            let scene = self.examiner.glance();
            self.examiner.forget();
            self.glancing_seconds += own_cpu_seconds() - cpu_before;
            self.log.line(now, || "glanced at a timed wait".to_owned());
            self.shared.state().seen.looks.keep(Arc::new(scene));
        }
    }

    /// Says whether the keeper had asked for one.
    pub(super) fn take_urgent_look(&mut self) -> bool {
        let Some(urgent) = self.shared.state().urgent else { return false };
        self.shared.calm_chaos();
        match urgent {
            Urgent::AfterFailure => self.look_after_alarm(AFTER_FAILURE),
            Urgent::AfterTimeout => self.look_after_alarm(AFTER_TIMEOUT),
            Urgent::Interruption => self.look_at_interruption(),
        }
        self.shared.state().urgent.take_if(|latest| *latest == urgent);
        hangdog_sys::signals::wake();
        true
    }

    fn look_after_alarm(&mut self, depth: Depth) {
        let began = self.shared.now();
        self.log.line(began, || "looking at what is left after a failure or a timeout".to_owned());
        let scene = self.examine(depth).map(Arc::new);
        let mut state = self.shared.state();
        scene.iter().for_each(|scene| state.seen.last_moments.take_in(scene));
        let is_recent = |alarm: &&mut Alarm| alarm.after.is_none() && alarm.at >= began - LEAD_SECONDS;
        for alarm in state.alarms.iter_mut().filter(is_recent) {
            alarm.after.clone_from(&scene);
        }
    }

    fn look_at_interruption(&mut self) {
        // A stall that is known needs no new look, and the signal may already have reached the job.
        let known = self
            .shared
            .state()
            .seen
            .looks
            .open_stall()
            .cloned()
            .filter(|it| it.lasted_until - it.onset >= SHORTEST_STALL_SECONDS);
        let found = match known {
            Some(stall) => {
                let stalled_seconds = Some(self.shared.now() - stall.onset);
                Some((Finding { stalled_seconds, ..Finding::clone(&stall.finding) }, Scene::clone(&stall.scene)))
            }
            None => self.examine(INTERRUPTION).map(|scene| (self.stall_or_work(&scene), scene)),
        };
        if let Some((finding, scene)) = found {
            self.log.line(self.shared.now(), || format!("interrupted: {}", finding.summary));
            let (finding, scene) = self.pronounce(finding, scene);
            self.tell(Event::Interrupted(finding, scene));
        }
    }

    /// What one look alone can say.
    fn stall_or_work(&self, scene: &Scene) -> Finding {
        let case = self.examiner.case(scene);
        let Assessment::Stalled(stall) = case.assess() else { return explain_slowness(&case) };
        let (now, last_progress, hints) = {
            let state = self.shared.state();
            (state.clock.now(), state.seen.watch.last_progress().max(state.said.last_mark), state.hints)
        };
        // Nothing dates a spin, but it cannot have begun before the job last printed or started something.
        let last_sign = if stall.spins { hints.last_output.max(hints.last_process_change) } else { 0.0 };
        let seconds = stall.quiet_seconds.min(now - last_progress.max(last_sign));
        if seconds < SHORTEST_STALL_SECONDS {
            return explain_slowness(&case);
        }
        Finding { stalled_seconds: Some(seconds), ..case.diagnose() }
    }
}
