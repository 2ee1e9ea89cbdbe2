//! The part of the process that prints: it coordinates the ranks, shows rows as they come, and keeps the record.

use super::{Options, stacks};
use crate::error::Result;
use crate::resume::Invocation;
use crate::session::Session;
use crate::{console, evidence, interrupts};
use hangdog_model::{Certainty, Finding, Note, NoteKind, Scene, StressSummary, Trial, Verdict, words};
use hangdog_report::stress as text;
use hangdog_stress::Plant;
use hangdog_stress::control::{Coordinator, Event, Job, Outcome, Stall};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// However busy a library looks, one call may take only this many times the patience, and this long at least.
const MOST_PATIENCES: u32 = 10;
const LONGEST_CALL: Duration = Duration::from_secs(30);

pub struct Leader {
    pub session: Session,
    pub job: Job,
    /// Whether rows are shown as they come. Over several trials they add up, and are shown at the end.
    streams: bool,
    plant: Option<Plant>,
    rerun: String,
}

/// What the coordinator made of a run, and what a look at the ranks' stacks added.
pub struct Account {
    pub outcome: Outcome,
    examined: Option<(Finding, Scene)>,
}

/// The command as it was given, with those of `settings` added that it left to chance.
pub fn rerun(invocation: &Invocation, settings: &[(&str, u64)]) -> String {
    let given = invocation.arguments.iter().map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::from_iter(given.filter(|word| word != "--json"));
    let lacks = |flag: &str| !words.iter().any(|word| word.split('=').next() == Some(flag));
    let added = Vec::from_iter(
        settings.iter().filter(|(flag, _)| lacks(flag)).flat_map(|(flag, n)| [flag.to_string(), n.to_string()]),
    );
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    format!("hangdog {}", shell_words::join(words))
}

impl Leader {
    pub fn open(options: &Options, invocation: &Invocation, mut job: Job) -> Result<Leader> {
        // The coordinator knows exactly when ranks move, so the keeper is never to call a hang by itself.
        let session = Session::open(&options.record, invocation, Some(f64::from(u32::MAX)), |_| {})?;
        job.settings.seed = session.seed;
        let rerun = rerun(invocation, &[("--ranks", job.settings.ranks as u64), ("--seed", session.seed)]);
        let streams = !options.record.json && options.trials == 1;
        Ok(Leader { session, job, streams, plant: options.plant, rerun })
    }

    /// Runs the job until it ends or `is_over`. `examine` takes the stacks of a stall.
    pub fn lead(
        &self,
        coordinator: &mut Coordinator,
        is_over: impl Fn() -> bool,
        examine: impl Fn() -> Option<(Finding, Scene)>,
    ) -> Account {
        let (status, mut examined) = (Mutex::new("starting the ranks".to_owned()), None);
        let status_line = || status.lock().unwrap_or_else(PoisonError::into_inner);
        let mut observe = |event: Event| {
            match event {
                Event::Began(summary) => self.show(&text::heading(summary, &self.session.seed.to_string())),
                Event::Case(case) => self.show(&text::row(case)),
                Event::Mixed(tally) => self.show(&text::mixed_row(tally)),
                // If it cannot be written, neither can the last, which says so.
                Event::SoFar(summary) => drop(self.record(summary.clone())),
                Event::Tick { .. } if is_over() || interrupts::is_stopping() => return Break(()),
                Event::Tick { fraction, verified_ops, still_for } => {
                    let still = format!("; nothing has moved for {}", words::duration(still_for.as_secs_f64()));
                    let still = if still_for.as_secs() >= 2 { &still } else { "" };
                    *status_line() =
                        format!("{:.0}% done, {verified_ops} operations verified{still}", fraction * 100.0);
                }
                Event::Stalled(stall) => {
                    examined = examine().map(stacks::without_more_waiting);
                    if !self.is_acquitted(stall, examined.as_ref().map(|(finding, _)| finding)) {
                        return Break(());
                    }
                }
            }
            Continue(())
        };
        let outcome =
            console::with_status(true, || Some(status_line().clone()), || coordinator.run(&self.job, &mut observe));
        Account { outcome, examined }
    }

    fn is_acquitted(&self, stall: &Stall, examined: Option<&Finding>) -> bool {
        let is_working = examined.is_some_and(|finding| finding.verdict == Verdict::Slow);
        let longest = (self.job.patience.suspected * MOST_PATIENCES).max(LONGEST_CALL);
        is_working && stall.certainty == Certainty::Suspected && stall.length < longest
    }

    fn show(&self, text: &str) {
        if self.streams {
            console::clear_status();
            console::print(text);
        }
    }

    /// Gives `trial` the coordinator's finding, if it has one, and its notes.
    pub fn amend(&self, trial: &mut Trial, account: &Account, finding: Option<Finding>) {
        if let Some(mut finding) = finding {
            if let Some((examined, scene)) = account.examined.as_ref().filter(|_| finding.verdict == Verdict::Hang) {
                stacks::add(&mut finding, examined, scene);
                evidence::save_scene(&self.session, trial, scene);
            }
            (trial.verdict, trial.finding) = (finding.verdict, Some(finding));
        } else if let Some(finding) = &mut trial.finding {
            finding.position.step.clone_from(&account.outcome.during);
        }
        let rounds: u64 = account.outcome.summary.verified_ops();
        let notes = [
            self.plant.map(|plant| format!("the planted fault {plant} was not caught in this run")),
            (self.job.settings.injection).filter(|injection| injection.epoch > rounds).map(|injection| {
                format!("nothing was injected: the run ended at epoch {rounds}, before {}", injection.epoch)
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
    pub fn conclude(&self, account: Account, result: Result<()>) -> Result<u8> {
        let result = result.and(self.record(account.outcome.summary));
        let summary = self.session.close(&result);
        let text = if self.streams { text::conclusion(&summary) } else { hangdog_report::text::summary(&summary) };
        self.session.conclude(&summary, &text, false, result, summary.counts.worst().exit_code())
    }
}
