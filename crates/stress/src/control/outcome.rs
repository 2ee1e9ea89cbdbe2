//! How a run ended, and the finding that says so.

use super::message::Failure;
use super::stall::{Stall, describe};
use super::tally::Totals;
use crate::error::{Error, Result};
use crate::process::Identity;
use crate::pulse::Position;
use hangdog_model::Kind;
use hangdog_model::{Certainty, Culprit, Exit, Finding, Frame, Mismatch, Pid, StressSummary, Verdict, signal_name};
use std::time::Duration;

#[derive(Debug)]
pub enum Trouble {
    Wrong(Box<Mismatch>),
    Stuck(Stall),
    Failed(usize, Failure),
    /// This rank's process ended without a word.
    Lost(usize),
    /// The caller ended the run.
    Cancelled,
    /// It says nothing of the library.
    Own(Error),
}

#[derive(Debug)]
pub struct StressResult {
    pub summary: StressSummary,
    pub trouble: Option<Trouble>,
    /// The case that was running at the end.
    pub during: Option<String>,
    /// How many every rank has finished in this trial. The summary's rows count earlier trials too.
    pub epochs: u64,
    /// Those that joined.
    pub ranks: Vec<Identity>,
    pub(super) accounts: Vec<Totals>,
    pub(super) earlier_trials: u64,
}

pub fn wrong_data(mismatch: &Mismatch) -> Finding {
    let Mismatch { kind, epoch, rank, offset, operation, explanation, .. } = mismatch;
    let summary =
        format!("{kind}: rank {rank}'s {operation} output of epoch {epoch}, at offset {offset}, {explanation}");
    Finding { mismatch: Some(mismatch.clone()), ..Finding::new(Verdict::Wrong, kind.name(), summary) }
}

/// As another rank, which is `at` this position, sees it. Without a `certainty`, rank 0 is dead.
pub fn leader_lost(rank_0: Option<Identity>, certainty: Option<Certainty>, silence: Duration, at: Position) -> Finding {
    let (verdict, kind, reason) = match certainty {
        None => (Verdict::Crash, Kind::Vanished, "ended without a word"),
        Some(Certainty::Proven) => (Verdict::Hang, Kind::Stopped, "is stopped"),
        Some(Certainty::Suspected) => (Verdict::Hang, Kind::Unreachable, "is not answering"),
    };
    let summary = format!("rank 0, which keeps the record, {reason}, in {}", describe((at.epoch, at.operation)));
    let mut finding = Finding {
        certainty,
        stalled_seconds: certainty.map(|_| silence.as_secs_f64()),
        culprits: vec![culprit(0, rank_0.as_ref(), reason)],
        ..Finding::new(verdict, kind, summary)
    };
    finding.position.iteration = Some(at.epoch).filter(|&epoch| epoch > 0);
    finding
}

pub fn culprit(rank: usize, identity: Option<&Identity>, reason: &str) -> Culprit {
    let (host, pid) = identity.map(|identity| (identity.host.clone(), identity.pid as Pid)).unwrap_or_default();
    Culprit { host, rank: Some(rank as u32), pid, reason: reason.to_owned(), ..Culprit::default() }
}

impl StressResult {
    fn culprit(&self, rank: usize, reason: &str, stack: &[Frame]) -> Culprit {
        let known = self.ranks.iter().find(|identity| identity.rank == rank);
        Culprit { stack: stack.to_vec(), ..culprit(rank, known, reason) }
    }

    /// The run's finding. It is `None` if the run passed or was cancelled, and an error if the run could not be made.
    pub fn finding(&self) -> Result<Option<Finding>> {
        let of_rank = |verdict, kind: &str, rank, reason: String, stack: &[Frame]| Finding {
            culprits: vec![self.culprit(rank, &reason, stack)],
            ..Finding::new(verdict, kind, format!("rank {rank} {reason}"))
        };
        let place = |at: &Position| describe((at.epoch, at.operation));
        let (mut finding, epoch) = match &self.trouble {
            None | Some(Trouble::Cancelled) => return Ok(None),
            Some(Trouble::Own(Error::Usage(message)) | Trouble::Failed(_, Failure::Usage(message))) => {
                return Err(Error::Usage(message.clone()));
            }
            Some(Trouble::Own(error)) => return Err(Error::Failed(error.to_string())),
            Some(Trouble::Failed(rank, Failure::Internal(message))) => {
                return Err(Error::Failed(format!("rank {rank}: {message}")));
            }
            Some(Trouble::Wrong(mismatch)) => (wrong_data(mismatch), mismatch.epoch),
            Some(Trouble::Stuck(stall)) => {
                let finding = Finding {
                    certainty: Some(stall.certainty),
                    stalled_seconds: Some(stall.length.as_secs_f64()),
                    culprits: stall.blamed.iter().map(|&rank| self.culprit(rank, &stall.reason, &[])).collect(),
                    ..Finding::new(Verdict::Hang, stall.kind, stall.summary.clone())
                };
                (finding, stall.epoch)
            }
            Some(Trouble::Failed(rank, Failure::Library(at, message, stack))) => {
                let kind = if stack.is_empty() { "error" } else { "exception" };
                (of_rank(Verdict::Fail, kind, *rank, format!("failed in {}: {message}", place(at)), stack), at.epoch)
            }
            Some(Trouble::Failed(rank, Failure::PeerLost(at, message))) => {
                (of_rank(Verdict::Fail, "error", *rank, format!("{message} in {}", place(at)), &[]), at.epoch)
            }
            Some(Trouble::Failed(rank, Failure::Ended(at, exit))) => {
                let (verdict, kind) = match *exit {
                    Exit::Signal(signal) => (Verdict::Crash, signal_name(signal)),
                    Exit::Code(code) => (Verdict::Fail, format!("exit-{code}")),
                };
                let reason = at.as_ref().map_or(exit.to_string(), |at| format!("{exit} in {}", place(at)));
                (of_rank(verdict, &kind, *rank, reason, &[]), at.map_or(0, |at| at.epoch))
            }
            Some(Trouble::Lost(rank)) => {
                (of_rank(Verdict::Crash, "vanished", *rank, "ended without a word".to_owned(), &[]), 0)
            }
        };
        finding.position.iteration = Some(epoch).filter(|&epoch| epoch > 0);
        finding.position.step = finding.mismatch.as_ref().map(|mismatch| mismatch.case.clone()).or(self.during.clone());
        Ok(Some(finding))
    }
}
