//! One command's record, from its first line to the summary. Slots on several threads share it.

use crate::error::Result;
use crate::options::RecordOptions;
use crate::resume::Invocation;
use crate::{actions, console, context, interrupts, reading};
use hangdog_judge::Patience;
use hangdog_model::{End, Event, Finding, Summary, Unfinished, exit_code};
use hangdog_record::Record;
use hangdog_report::{Dossier, Tally};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// The page of a running record is renewed this often, more at first, and less where that would take over 0.2% of
/// the time.
const BETWEEN_PAGES_SECONDS: f64 = 30.0;
const PAGE_COST_FACTOR: f64 = 500.0;

pub struct State {
    record: Record,
    pub tally: Tally,
    pub patience: Patience,
    /// What each slot's job is waiting on, while a hang is suspected.
    pub waiting: BTreeMap<u32, String>,
    /// The summaries of the stalls that have been shown with their stacks.
    shown_stalls: Vec<String>,
    last_number: u64,
    next_page_seconds: f64,
}

pub struct Session {
    pub folder: PathBuf,
    pub seed: u64,
    pub is_resumed: bool,
    json: bool,
    started: Instant,
    seconds_before: f64,
    state: Mutex<State>,
}

pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) >> 33
}

impl Session {
    /// Makes a record, or opens the one to be resumed and gives `on_event` what it holds.
    pub fn open(
        options: &RecordOptions,
        invocation: &Invocation,
        explicit_patience: Option<f64>,
        mut on_event: impl FnMut(&Event),
    ) -> Result<Session> {
        interrupts::listen()?;
        let (mut tally, mut patience) = (Tally::default(), Patience::new(explicit_patience));
        let replay = |event: Event| {
            absorb(&mut tally, &mut patience, &event);
            on_event(&event);
        };
        let resumed = invocation.resumed.as_ref().map(|folder| Record::resume(folder, replay)).transpose()?;
        let recorded_seed = tally.start.as_ref().and_then(|start| start.seed.parse().ok());
        let seed = recorded_seed.or(options.seed).unwrap_or_else(random_seed);
        let start = context::start(invocation, seed);
        let name = format!("{}-{}", start.started[..19].replace(['-', ':'], "").replace('T', "-"), start.command);
        let start = Event::Start(Box::new(start));
        let record = match resumed {
            Some(mut record) => record.append(&start).map(|()| record)?,
            None => Record::create(&options.dir, &name, &start)?,
        };
        tally.add(&start);
        Ok(Session {
            folder: record.folder().to_owned(),
            seed,
            is_resumed: invocation.resumed.is_some(),
            json: options.json,
            started: Instant::now(),
            seconds_before: tally.elapsed_seconds,
            state: Mutex::new(State {
                record,
                last_number: tally.last_number,
                next_page_seconds: tally.elapsed_seconds + 1.0,
                tally,
                patience,
                waiting: BTreeMap::new(),
                shown_stalls: Vec::new(),
            }),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Earlier parts of a resumed record included, and time spent suspended left out.
    pub fn elapsed_seconds(&self) -> f64 {
        self.seconds_before + self.started.elapsed().saturating_sub(interrupts::suspended()).as_secs_f64()
    }

    /// The share that is gone of `--max-trials` or of `--for`, whichever is more.
    pub fn budget_spent(&self, most_trials: Option<u64>, most_seconds: Option<f64>) -> f64 {
        let of_trials = most_trials.map(|most| self.state().tally.counts.total() as f64 / most as f64);
        let of_time = most_seconds.map(|most| self.elapsed_seconds() / most);
        of_trials.into_iter().chain(of_time).fold(0.0, f64::max)
    }

    pub fn next_trial_number(&self) -> u64 {
        let mut state = self.state();
        state.last_number = state.last_number.saturating_add(1);
        state.last_number
    }

    /// Shows a stall that is not yet a hang, unless the like has been shown.
    pub fn show_stall(&self, finding: &Finding, trial: u64) {
        const MOST_SHOWN: usize = 5;
        let mut state = self.state();
        let without_numbers = finding.summary.replace(|it: char| it.is_ascii_digit(), "");
        if state.shown_stalls.len() < MOST_SHOWN && !state.shown_stalls.contains(&without_numbers) {
            state.shown_stalls.push(without_numbers);
            drop(state);
            console::say(&hangdog_report::text::stall(finding, trial));
        }
    }

    /// The event counts towards the summary even if it cannot be written.
    pub fn append(&self, event: &Event) -> Result<()> {
        let elapsed_seconds = self.elapsed_seconds();
        let mut state = self.state();
        let State { record, tally, patience, next_page_seconds, .. } = &mut *state;
        absorb(tally, patience, event);
        record.append(event)?;
        if elapsed_seconds - tally.elapsed_seconds >= 1.0 {
            tally.elapsed_seconds = elapsed_seconds;
            record.append(&Event::Clock { elapsed_seconds })?;
        }
        // So that a run that is killed in the night leaves a page too.
        if matches!(event, Event::Trial(_) | Event::Stress(_) | Event::Link(_)) && elapsed_seconds >= *next_page_seconds
        {
            *next_page_seconds = f64::INFINITY;
            drop(state);
            let _ = self.write_page(Some(Unfinished::Running));
            let cost = self.elapsed_seconds() - elapsed_seconds;
            let pause = elapsed_seconds.min(BETWEEN_PAGES_SECONDS).max(PAGE_COST_FACTOR * cost);
            self.state().next_page_seconds = elapsed_seconds + pause;
        }
        Ok(())
    }

    fn dossier(&self, unfinished: Option<Unfinished>) -> Dossier {
        reading::dossier(&self.state().tally, &self.folder, unfinished)
    }

    fn write_page(&self, unfinished: Option<Unfinished>) -> (Summary, hangdog_record::Result<PathBuf>) {
        let dossier = reading::with_exhibits(self.dossier(unfinished), &self.folder);
        let page = hangdog_record::write_page(&self.folder, &hangdog_report::html(&dossier));
        (dossier.summary, page)
    }

    /// Ends the record, with the error that ended the work if there was one. Every slot must have been dropped.
    pub fn close(&self, result: &Result<()>) -> Summary {
        let end = End { interrupted_by: interrupts::signal(), error: result.as_ref().err().map(ToString::to_string) };
        // On a full disk the record simply ends at its last trial.
        let _ = self.append(&Event::End(end));
        let (summary, page) = self.write_page(None);
        let page = page.inspect_err(|error| console::warn(&error.to_string())).ok();
        Summary { report: page.map(|page| page.to_string_lossy().into_owned()), ..summary }
    }

    /// Prints the summary, and gives the exit code: `code`, unless an error or a signal ended the work.
    /// `text` goes to stderr where stdout belongs to the job.
    pub fn conclude(
        &self,
        summary: &Summary,
        text: &str,
        job_owns_stdout: bool,
        result: Result<()>,
        code: u8,
    ) -> Result<u8> {
        if self.json {
            console::print_document(&console::json(summary))?;
        } else if result.is_ok() || summary.counts.total() > 0 {
            if job_owns_stdout { console::say(text.trim_end()) } else { console::print(text) }
        }
        if actions::is_watching() {
            actions::publish(&self.dossier(None));
        }
        result.map(|()| summary.end.interrupted_by.map_or(code, exit_code::interrupted))
    }
}

fn absorb(tally: &mut Tally, patience: &mut Patience, event: &Event) {
    tally.add(event);
    if let Event::Trial(trial) = event {
        patience.learn(trial);
    }
}
