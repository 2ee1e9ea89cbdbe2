//! One command's record, from its first line to the summary. Slots on several threads share it.

use crate::cancel::Cancel;
use crate::invocation::{Invocation, Message};
use crate::{provenance, reading};
use hangdog_judge::Patience;
use hangdog_model::{End, Event, Finding, Summary, Unfinished};
use hangdog_record::Record;
use hangdog_report::{ReportData, Tally};
use hangdog_sys::error::Result;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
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
    /// How far a search has come, for the status line.
    pub progress: String,
    /// The summaries of the stalls that have been shown with their stacks.
    shown_stalls: Vec<String>,
    last_number: u64,
    next_page_seconds: f64,
}

pub struct Session {
    pub folder: PathBuf,
    pub seed: u64,
    pub invocation: Invocation,
    started: Instant,
    seconds_before: f64,
    state: Mutex<State>,
}

pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) >> 33
}

impl Session {
    /// Makes a record in `dir`, or opens the one to be resumed.
    pub fn open(
        invocation: &Invocation,
        dir: &Path,
        seed: Option<u64>,
        explicit_patience: Option<f64>,
    ) -> Result<Session> {
        let (mut tally, mut patience) = (Tally::default(), Patience::new(explicit_patience));
        let replay = |event: Event| absorb(&mut tally, &mut patience, &event);
        let resumed = invocation.resumed.as_ref().map(|folder| Record::resume(folder, replay)).transpose()?;
        let recorded_seed = tally.start.as_ref().and_then(|start| start.seed.parse().ok());
        let seed = recorded_seed.or(seed).unwrap_or_else(random_seed);
        let start = provenance::start(invocation, seed);
        let name = format!("{}-{}", start.started[..19].replace(['-', ':'], "").replace('T', "-"), start.command);
        let start = Event::Start(Box::new(start));
        let record = match resumed {
            Some(mut record) => record.append(&start).map(|()| record)?,
            None => Record::create(dir, &name, &start)?,
        };
        tally.add(&start);
        Ok(Session {
            folder: record.folder().to_owned(),
            seed,
            invocation: invocation.clone(),
            started: Instant::now(),
            seconds_before: tally.elapsed_seconds,
            state: Mutex::new(State {
                record,
                last_number: tally.last_number,
                next_page_seconds: tally.elapsed_seconds + 1.0,
                tally,
                patience,
                waiting: BTreeMap::new(),
                progress: String::new(),
                shown_stalls: Vec::new(),
            }),
        })
    }

    pub fn cancel(&self) -> &Cancel {
        &self.invocation.cancel
    }

    pub fn tell(&self, message: Message) {
        (self.invocation.tell)(message);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Earlier parts of a resumed record included, and time spent suspended left out.
    pub fn elapsed_seconds(&self) -> f64 {
        self.seconds_before + self.started.elapsed().saturating_sub(self.cancel().suspended()).as_secs_f64()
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
    pub fn show_stall(&self, finding: &Finding, trial: Option<u64>) {
        const MOST_SHOWN: usize = 5;
        let mut state = self.state();
        let without_numbers = finding.summary.replace(|it: char| it.is_ascii_digit(), "");
        if state.shown_stalls.len() < MOST_SHOWN && !state.shown_stalls.contains(&without_numbers) {
            state.shown_stalls.push(without_numbers);
            drop(state);
            self.tell(Message::Stall(finding, trial));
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

    pub fn data(&self, unfinished: Option<Unfinished>) -> ReportData {
        reading::data(&self.state().tally, &self.folder, unfinished)
    }

    /// Renews the page of a record that is still being written.
    pub(crate) fn renew_page(&self) {
        let _ = self.write_page(Some(Unfinished::Running));
    }

    fn write_page(&self, unfinished: Option<Unfinished>) -> (Summary, hangdog_record::Result<PathBuf>) {
        let data = reading::with_exhibits(self.data(unfinished), &self.folder);
        let page = hangdog_record::write_page(&self.folder, &hangdog_report::html(&data));
        (data.summary, page)
    }

    /// Ends the record, with the error that ended the work if there was one. Every slot must have been dropped.
    pub fn close(&self, result: &Result<()>) -> Summary {
        let end = End { interrupted_by: self.cancel().signal(), error: result.as_ref().err().map(ToString::to_string) };
        // On a full disk the record simply ends at its last trial.
        let _ = self.append(&Event::End(end));
        let (summary, page) = self.write_page(None);
        let page = page.inspect_err(|error| self.tell(Message::Warning(&error.to_string()))).ok();
        Summary { report: page.map(|page| page.to_string_lossy().into_owned()), ..summary }
    }
}

fn absorb(tally: &mut Tally, patience: &mut Patience, event: &Event) {
    tally.add(event);
    if let Event::Trial(trial) = event {
        patience.learn(trial);
    }
}
