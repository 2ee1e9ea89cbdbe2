//! The keeper's line to the outpost on one host, which is opened again when it breaks or falls silent.

use super::remote::{Client, Greeting, Refusal};
use crate::protocol::Survivor;
use crate::wire::{HostTotals, Order, Roll};
use hangdog_judge::hosts::Part;
use hangdog_sys::frames::send;
use std::ffi::OsString;
use std::process::ChildStdout;

/// An outpost speaks every second. After this long, a second line is tried beside the first.
pub const WORRYING_SILENCE_SECONDS: f64 = 4.0;
const LONGEST_START_SECONDS: f64 = 60.0;

/// A host, and the Slurm job through which it is reached.
pub type Address = (String, Option<String>);

pub struct Line {
    pub number: u64,
    pub client: Client,
    age_seconds: f64,
}

/// What has been heard in the trial at hand.
#[derive(Default)]
pub struct Heard {
    pub roll: Roll,
    /// What to add to the outpost's clock. It errs towards "just now", by the least delay that a message has had.
    pub offset: Option<f64>,
    pub last_mark: f64,
    /// It was in touch when the latest question, or its account, was asked of all.
    pub was_asked: bool,
    /// To the latest question. The inner nothing stands for a rank at work.
    pub answer: Option<Option<Part>>,
    pub account: Option<HostTotals>,
    pub survivors: Option<Vec<Survivor>>,
}

#[derive(Default)]
pub struct Post {
    pub command_line: Vec<OsString>,
    /// Without it, nothing can be said of the job. Slurm's own count of tasks shows whether another post is missed.
    pub is_needed: bool,
    /// It belongs to an allocation that ends with the trial.
    pub is_transient: bool,
    /// Its Slurm job has ended, or another name stands for the same machine.
    pub is_retired: bool,
    /// Slurm had suspended its job when last asked.
    pub was_excused: bool,
    pub line: Option<Line>,
    pub new_line: Option<Line>,
    pub greeting: Option<Greeting>,
    pub refusal: Option<Refusal>,
    pub silent_seconds: f64,
    pub pause_seconds: f64,
    pub attempts: i32,
    pub heard: Heard,
}

impl Post {
    pub fn is_in_touch(&self) -> bool {
        self.line.is_some() && self.silent_seconds < WORRYING_SILENCE_SECONDS
    }

    pub fn is_starting(&self) -> bool {
        self.greeting.is_none() && self.refusal.is_none() && !self.is_retired
    }

    pub fn has_processes(&self) -> bool {
        !self.heard.roll.living.is_empty() && !self.is_retired
    }

    /// A line whose pipe is full has long been dead, and is closed.
    pub fn send(&mut self, order: &Order) {
        if let Some(Line { client, .. }) = &mut self.line {
            client.child.stdin.take_if(|orders| send(orders, order).is_err());
        }
    }

    /// Lets time pass, and gives a line that is to be given up.
    pub fn age(&mut self, seconds: f64) -> Option<Line> {
        (self.silent_seconds, self.pause_seconds) = (self.silent_seconds + seconds, self.pause_seconds - seconds);
        self.new_line.iter_mut().for_each(|line| line.age_seconds += seconds);
        let line = self.new_line.take_if(|line| line.age_seconds > LONGEST_START_SECONDS)?;
        self.refuse(line.client.refusal());
        Some(line)
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        (self.refusal, self.pause_seconds) = (Some(refusal), 2f64.powi(self.attempts.min(6) - 1));
    }

    pub fn wants_a_line(&self) -> bool {
        !self.is_in_touch() && !self.is_retired && self.new_line.is_none() && self.pause_seconds <= 0.0
    }

    /// Gives what the outpost will say.
    pub fn open_line(&mut self, number: u64) -> Option<ChildStdout> {
        self.attempts += 1;
        let started = Client::of_keeper(&self.command_line, hangdog_sys::helper::Role::Outpost);
        let mut client = started.map_err(|error| self.refuse(Refusal::NoKeeper(error.to_string()))).ok()?;
        let _ = rustix::io::ioctl_fionbio(client.child.stdin.as_ref()?, true);
        let reports = client.child.stdout.take();
        self.new_line = Some(Line { number, client, age_seconds: 0.0 });
        reports
    }
}
