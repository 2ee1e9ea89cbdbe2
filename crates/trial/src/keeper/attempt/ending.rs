//! How a trial ends: the last looks at a job that somebody else is ending, and the outcome.

use super::Attempt;
use crate::job_state::Urgent;
use crate::keeper::alarms;
use crate::protocol::{Reply, TrialOutcome};
use crate::sweep;
use hangdog_judge::{Aftermath, explain_failure, hindsight, hosts, label, last_moments, memory_growth, outlier_stalls};
use hangdog_model::{Ending, Exit, Finding, Note, NoteKind, Scene, Trial, Verdict, words};
use hangdog_sys::proc;
use std::sync::Arc;
use std::time::Duration;

/// A CI runner that cancels a job kills it a few seconds after its first signal.
const AFTER_A_SIGNAL: Duration = Duration::from_millis(1900);
/// The first look at a large program has its symbols to load.
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);
/// A younger trial cannot have stalled for long enough to say so.
const YOUNGEST_TO_LOOK_AT_SECONDS: f64 = 1.0;

impl Attempt<'_> {
    /// Tells the watcher of failures and alarms.
    pub(super) fn raise_alarms(&mut self) {
        let mut state = self.shared.state();
        let news =
            state.processes.ended.iter().rev().take_while(|ending| Some((ending.pid, ending.exit)) != self.last_ending);
        let matters = |ending: &Ending| ending.leads_rank || self.roots.iter().any(|root| root.0 == ending.pid);
        let first_failure = news.filter(|ending| ending.is_bad() && matters(ending)).last().cloned();
        self.last_ending = state.processes.ended.last().map(|ending| (ending.pid, ending.exit));
        if let Some(ending) = first_failure.filter(|_| !state.is_over) {
            alarms::on_failure(&mut state, &ending);
        }
        if self.spec.patience.is_endless() {
            (state.urgent, state.alarms) = Default::default();
        } else if state.urgent.is_some() {
            self.shared.wake_watcher();
        }
    }

    fn is_looking(&self) -> bool {
        self.watching.is_running() && self.shared.state().urgent.is_some() && !self.is_told_to_kill
    }

    /// Before anything is ended, for a job that has failed or is being interrupted with no verdict.
    pub(super) fn take_last_looks(&mut self, seconds: f64) {
        if !self.must_end() {
            let has_failed = self.exit() != Some(Exit::Code(0));
            let is_done = |it: &Self| !has_failed || !it.has_children || !it.is_looking() || it.must_end();
            return self.turn_until(AFTER_A_FAILURE, is_done);
        }
        let was_signalled = self.is_interrupted || self.supervisor.is_terminated;
        if !was_signalled || seconds < YOUNGEST_TO_LOOK_AT_SECONDS || self.spec.patience.is_endless() {
            return;
        }
        self.shared.state().ask_for(Urgent::Interruption);
        self.shared.wake_watcher();
        self.turn_until(AFTER_A_SIGNAL, |attempt| !attempt.is_looking());
        self.take_events();
        let found = self.watching.interruption.take().or_else(|| self.watching.verdict.take());
        let (finding, scene) = found.unzip();
        let outcome = self.conclude(seconds, finding, scene);
        self.supervisor.send(&Reply::Log(self.output.log()));
        self.supervisor.send(&Reply::Interrupted(Box::new(outcome)));
    }

    /// A rank that is missed may have left only because it gave up on one that is stuck.
    pub(super) fn behind_dead_peer(&self, finding: Finding, scene: Scene) -> (Finding, Scene) {
        let alarms = self.shared.state().alarms.clone();
        match hindsight::explain_dead_peer(&scene, &alarms, &self.spec.judging.ignored()) {
            Some((earlier, Some(seen))) if finding.verdict == Verdict::Hang => (earlier, seen),
            _ => (finding, scene),
        }
    }

    pub(super) fn explain(&mut self, exit: Exit, seconds: f64) -> (Finding, Option<Scene>) {
        let mut state = self.shared.state();
        self.lineage.scan(&mut state, &[]);
        let (mut ended, position, alarms) = (state.endings(), state.said.job_position.clone(), state.alarms.clone());
        let at_the_crash = state.seen.last_moments.at_the_crash.take();
        let as_launcher =
            Ending { pid: sweep::own_pid(), exit: Some(exit), ended_seconds: state.clock.now(), ..Ending::default() };
        drop(state);
        if let Some(loss) = self.explain_loss() {
            return (loss, None);
        }
        self.add_native_stacks(&mut ended);
        let is_only_root = |pid| self.spec.job.ranks.is_none() && matches!(self.roots[..], [(root, _)] if root == pid);
        let root = &ended.iter().rfind(|ending| is_only_root(ending.pid)).cloned().unwrap_or(as_launcher);
        let scene = self.with_endings_abroad(Scene { host: proc::hostname(), ended, ..Scene::default() }, root);
        let unclaimed_oom_kill = self.lineage.has_unclaimed_oom_kill(seconds);
        let aftermath = |last_output| Aftermath {
            scene: &scene,
            root,
            failed_copy: self.roots.iter().find(|copy| copy.1 == Some(exit)).map(|copy| copy.0),
            failed_test: self.marks.failed_test.as_ref(),
            last_output,
            position: &position,
            unclaimed_oom_kill,
        };
        let everyones_words = self.output.last_words(None);
        let own_rank = explain_failure(&aftermath(&everyones_words)).culprits[0].rank;
        let last_words = self.output.last_words(own_rank.filter(|_| self.spec.job.ranks.is_some()));
        let mut failure = explain_failure(&aftermath(&last_words));
        self.name_the_copy(&mut failure, &scene);
        let log = String::from_utf8_lossy(&self.output.log()).into_owned();
        let has_own_pipes = own_rank.is_some() && self.spec.job.ranks.is_some();
        hangdog_judge::quote_output(&mut failure, if has_own_pipes { &last_words } else { &log });
        let explained = hindsight::explain(&aftermath(&last_words), &failure, &alarms, &self.spec.judging.ignored());
        explained.unwrap_or_else(|| {
            last_moments::add(&mut failure, &scene, at_the_crash.as_deref());
            (failure, at_the_crash.map(Arc::unwrap_or_clone))
        })
    }

    /// Asks the kernel's record for the stacks of the last few crashes that no shim has held.
    fn add_native_stacks(&mut self, ended: &mut [Ending]) {
        const MOST: usize = 8;
        let Some(fatal_signals) = self.fatal_signals.get_mut().and_then(Option::as_mut) else { return };
        let lacks_one = |ending: &&mut Ending| ending.stack.is_empty() && ending.signal().is_some();
        let mut stack_of = |ending: &Ending| fatal_signals.stack(ending.pid, &self.spec.judging.code);
        for (stack, ending) in
            ended.iter_mut().rev().filter(lacks_one).filter_map(|it| Some((stack_of(it)?, it))).take(MOST)
        {
            ending.stack = stack;
        }
    }

    /// The last scene that was taken for work, ready to be kept.
    fn acquittal(&self) -> Option<Scene> {
        let mut scene = Arc::unwrap_or_clone(self.shared.state().seen.acquittal.take()?);
        label(&mut scene, &self.spec.judging.ignored(), None);
        hosts::thin(&mut scene, &[]);
        Some(scene)
    }

    pub(super) fn conclude(&mut self, seconds: f64, finding: Option<Finding>, scene: Option<Scene>) -> TrialOutcome {
        let is_kept = self.spec.keep_log || finding.is_some();
        let acquittal = is_kept.then(|| self.acquittal()).flatten();
        let state = &mut *self.shared.state();
        let verdict = finding.as_ref().map_or(Verdict::Pass, |finding| finding.verdict);
        if let Some(test) = finding.as_ref().and_then(|finding| finding.position.test.as_deref()) {
            self.marks.close_struck_test(test, verdict, seconds);
        }
        if verdict == Verdict::Pass {
            state.seen.watch.mark(state.said.last_mark);
            state.seen.watch.finish(seconds);
        }
        let mut notes = outlier_stalls(&self.marks.gaps, &state.seen.ledger);
        let was_given_up = finding.as_ref().is_some_and(|finding| finding.ended_by.is_some());
        if notes.is_empty() && state.seen.watch.longest_stall >= 10.0 && !was_given_up {
            let summary = format!(
                "everything waited for up to {}, and then went on",
                words::duration(state.seen.watch.longest_stall)
            );
            notes.push(Note::new(NoteKind::Stall, summary));
        }
        notes.extend(memory_growth(&self.marks.tests));
        if self.was_paused {
            notes.push(Note::new(
                NoteKind::Suspended,
                "the job was suspended, while its own timeouts kept running".to_owned(),
            ));
        }
        notes.extend(self.watching.fault.clone());
        notes.append(&mut self.elsewhere.notes);
        let mut trial = Trial {
            timeline: is_kept.then(|| self.elsewhere.add_lanes(self.lineage.timeline(state, seconds))).flatten(),
            hosts: std::mem::take(&mut self.elsewhere.hosts),
            devices: [self.devices.used(), std::mem::take(&mut self.elsewhere.devices)].concat(),
            verdict,
            seconds,
            longest_gap_seconds: self
                .marks
                .longest_gap
                .max(state.said.longest_gap_elsewhere)
                .max(seconds - state.said.last_mark),
            longest_stall_seconds: state.seen.watch.longest_stall,
            examinations: state.seen.examinations,
            traces: state.seen.traces,
            disturbed: self.was_paused,
            finding,
            notes,
            unrun_tests: if verdict == Verdict::Pass { Vec::new() } else { self.marks.unrun_tests(self.channel) },
            tests: std::mem::take(&mut self.marks.tests),
            ..Trial::default()
        };
        state.chaos.iter().for_each(|chaos| chaos.account(&mut trial));
        TrialOutcome { trial, scene, acquittal }
    }
}
