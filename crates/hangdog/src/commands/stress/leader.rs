//! The part of the process that prints: it coordinates the ranks, shows rows as they come, and keeps the record.

use super::common::{rerun, with_progress};
use super::{Options, stacks};
use crate::console;
use crate::recording::Recording;
use hangdog_model::{Certainty, Finding, Note, NoteKind, Scene, StressSummary, Trial, Verdict};
use hangdog_report::stress as text;
use hangdog_runner::Invocation;
use hangdog_runner::evidence;
use hangdog_stress::Plant;
use hangdog_stress::control::{Coordinator, Event, Stall, StressJob, StressResult};
use hangdog_sys::error::Result;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

/// However busy a library looks, one call may take only this many times the patience, and this long at least.
const MOST_PATIENCES: u32 = 10;
const LONGEST_CALL: Duration = Duration::from_secs(30);

pub struct Leader {
    pub session: Recording,
    pub job: StressJob,
    /// Whether rows are shown as they come. Over several trials they add up, and are shown at the end.
    streams: bool,
    plant: Option<Plant>,
    rerun: String,
}

/// What the coordinator made of a run, and what a look at the ranks' stacks added.
pub struct ExaminedRun {
    pub outcome: StressResult,
    examined: Option<(Finding, Scene)>,
}

fn is_acquitted(stall: &Stall, patience: Duration, examined: Option<&Finding>) -> bool {
    let is_working = examined.is_some_and(|finding| finding.verdict == Verdict::Slow);
    is_working
        && stall.certainty == Certainty::Suspected
        && stall.length < (patience * MOST_PATIENCES).max(LONGEST_CALL)
}

impl Leader {
    pub fn open(options: &Options, invocation: &Invocation, mut job: StressJob) -> Result<Leader> {
        // The coordinator knows exactly when ranks move, so the keeper is never to call a hang by itself.
        let session = Recording::open(&options.record, invocation, Some(hangdog_judge::Patience::ENDLESS_SECONDS))?;
        job.settings.seed = session.seed;
        let rerun = rerun(invocation, &[("--ranks", job.settings.ranks as u64), ("--seed", session.seed)]);
        if options.may_outlast_its_time() {
            console::say("hangdog: every case gets a whole burst, however long that takes; --for shortens them");
        }
        let streams = !options.record.json && options.trials == 1;
        Ok(Leader { session, job, streams, plant: options.plant, rerun })
    }

    /// Runs the job until it ends or `is_over`. `examine` takes the stacks of a stall.
    pub fn lead(
        &self,
        coordinator: &mut Coordinator,
        is_over: impl Fn() -> bool,
        examine: impl Fn() -> Option<(Finding, Scene)>,
    ) -> ExaminedRun {
        let mut examined = None;
        let mut observe = |event: Event, progress: &dyn Fn(String, Duration)| {
            match event {
                Event::Began(summary) => self.show(&text::heading(summary, &self.session.seed.to_string())),
                Event::Case(case) => self.show(&text::row(case)),
                Event::Mixed(tally) => self.show(&text::mixed_row(tally)),
                // If it cannot be written, neither can the last, which says so.
                Event::SoFar(summary) => drop(self.record(summary.clone())),
                Event::Tick { .. } if is_over() || self.session.cancel().is_stopping() => return Break(()),
                Event::Tick { fraction, verified_ops, still_for } => {
                    progress(format!("{:.0}% done, {verified_ops} operations verified", fraction * 100.0), still_for);
                }
                Event::Stalled(stall, patience) => {
                    examined = examine().map(stacks::judged_again);
                    if !is_acquitted(stall, patience, examined.as_ref().map(|(finding, _)| finding)) {
                        return Break(());
                    }
                }
            }
            Continue(())
        };
        let outcome = with_progress(|progress| coordinator.run(&self.job, &mut |event| observe(event, progress)));
        ExaminedRun { outcome, examined }
    }

    fn show(&self, text: &str) {
        if self.streams {
            console::clear_status();
            console::print(text);
        }
    }

    /// Gives `trial` the coordinator's finding, if it has one, and its notes.
    pub fn amend(&self, trial: &mut Trial, account: &ExaminedRun, finding: Option<Finding>) {
        if let Some(mut finding) = finding {
            if let Some((examined, scene)) = account.examined.as_ref().filter(|_| finding.verdict == Verdict::Hang) {
                stacks::add(&mut finding, examined, scene);
                evidence::save_scene(&self.session, trial, scene);
            }
            (trial.verdict, trial.finding) = (finding.verdict, Some(finding));
        } else if let Some(finding) = &mut trial.finding {
            finding.position.step.clone_from(&account.outcome.during);
        }
        let epochs = account.outcome.epochs;
        let notes = [
            self.plant.map(|plant| format!("the planted fault {plant} was not caught in this run")),
            (self.job.settings.injection).filter(|injection| injection.epoch > epochs).map(|injection| {
                format!("nothing was injected: the run ended at epoch {epochs}, before {}", injection.epoch)
            }),
        ];
        let apply = notes.into_iter().flatten().filter(|_| trial.verdict == Verdict::Pass);
        trial.notes.extend(apply.map(|summary| Note::new(NoteKind::Other, summary)).collect::<Vec<_>>());
    }

    fn record(&self, summary: StressSummary) -> Result<()> {
        let summary = StressSummary { rerun: self.rerun.clone(), ..summary };
        self.session.append(&hangdog_model::Event::Stress(Box::new(summary)))
    }

    /// Ends the record, prints the verdict, and gives the exit code.
    pub fn conclude(&self, account: ExaminedRun, result: Result<()>) -> Result<u8> {
        let result = result.and(self.record(account.outcome.summary));
        let summary = self.session.close(&result);
        let text = if self.streams { text::conclusion(&summary) } else { hangdog_report::text_summary(&summary) };
        self.session.conclude(&summary, &text, result, summary.counts.worst().exit_code())
    }
}
