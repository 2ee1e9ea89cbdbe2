//! Watches a server, which is examined only while it owes an answer.

use super::{Told, Watcher};
use crate::clock;
use crate::wire::Depth;
use hangdog_judge::Assessment;
use hangdog_judge::service::{Debts, USUAL_PATIENCE_SECONDS};
use hangdog_probe::requests;
use hangdog_sys::proc::own_cpu_seconds;

const LOOK: Depth = Depth { call_seconds: 1.0, is_last: false, most_seconds: 5.0, has_call: false };

impl Watcher<'_> {
    pub(super) fn watch_service(&mut self) {
        let patience = self.settings.patience.given().unwrap_or(USUAL_PATIENCE_SECONDS);
        let mut debts = Debts::default();
        while !self.is_done && !self.shared.state().is_over {
            self.examiner.reader.release_stragglers();
            if self.take_urgent_look() {
                continue;
            }
            let cpu_before = own_cpu_seconds();
            self.count_debts(&mut debts);
            let pause = (patience / 8.0).clamp(0.1, 1.0).max(clock::rest_after(cpu_before));
            let clock = self.shared.state().clock;
            if !clock.is_paused() && debts.is_look_due(clock.now(), patience) {
                self.look_at_service(&mut debts, patience);
            }
            if self.told == Told::Hung && !debts.is_hung() {
                self.end_stall();
            }
            self.shared.sleep(pause);
        }
    }

    fn count_debts(&mut self, debts: &mut Debts) {
        let pids = self.shared.state().processes.pids.clone();
        debts.update(self.shared.now(), requests::unanswered(&pids));
        let state = &mut *self.shared.state();
        state.seen.is_idle = debts.is_idle();
        if self.told != Told::Hung {
            state.seen.watch.pardon(state.clock.now());
        }
    }

    fn look_at_service(&mut self, debts: &mut Debts, patience: f64) {
        let began = self.shared.now();
        // What has moved between two looks may have been for other requests.
        self.examiner.forget_traffic();
        self.tick();
        let scene = self.examine(LOOK);
        self.count_debts(debts);
        let case = scene.as_ref().map(|scene| self.examiner.case(scene));
        let Some((Assessment::Stalled(stall), case)) = case.as_ref().map(|case| (case.assess(), case)) else {
            self.log.acquittal(began, case.as_ref());
            self.examiner.forget();
            self.is_fresh = true;
            return debts.acquit(self.shared.now(), patience);
        };
        let finding = case.diagnose();
        self.log.line(began, || format!("owes work, and everything waits: {}", finding.summary));
        let hang =
            scene.as_ref().and_then(|scene| debts.consider(self.shared.now(), patience, (&stall, finding, scene)));
        if let Some((finding, scene)) = hang.zip(scene) {
            self.tell_of_hang(finding, scene);
        }
    }
}
