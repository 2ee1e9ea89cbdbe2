//! What the ends tell each other at the finish, and the rows and the finding that come of it.

use super::meeting::Card;
use super::schedule::Schedule;
use crate::control::{Histogram, culprit, wrong_data};
use hangdog_model::{Certainty, Finding, LinkCase, LinkEnd, LinkSummary, Mismatch, Pid, SlowCause, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

const GIB: f64 = (1 << 30) as f64;

/// One end's exchanges of one kind and size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndTotals {
    pub verified: u64,
    pub wrong: u64,
    pub spent: Duration,
    times: Histogram,
    /// The part of `times` until the peer's rows had arrived.
    receiving: Duration,
}

impl EndTotals {
    pub fn add_time(&mut self, whole: Duration, arrival: Duration) {
        self.times.add(whole);
        self.receiving += arrival;
    }

    pub fn merge(&mut self, other: &Self) {
        self.verified += other.verified;
        self.wrong += other.wrong;
        self.spent += other.spent;
        self.receiving += other.receiving;
        self.times.merge(&other.times);
    }
}

/// Why a run is ended from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    TimedOut,
    Signal(i32),
}

/// What can be seen of a peer when nothing moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standstill {
    Stopped,
    /// Its kernel answers and it does not.
    Silent,
    Unreachable,
    /// It answers, and is waiting too.
    Blocked,
}

/// As one end sees it. The more it explains, the earlier it stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trouble {
    Wrong(Box<Mismatch>),
    /// This end cannot run as it was asked to.
    Refused(String),
    /// hangdog itself failed.
    Broken(String),
    /// The transport did.
    Failed(String),
    Stuck(Standstill, Duration),
    PeerGone,
    Ended(Stop),
}

impl Trouble {
    fn precedence(&self) -> (u8, u64) {
        match self {
            Self::Wrong(mismatch) => (0, mismatch.epoch),
            Self::Refused(_) | Self::Broken(_) => (1, 0),
            Self::Failed(_) => (2, 0),
            Self::Stuck(..) => (3, 0),
            Self::PeerGone => (4, 0),
            Self::Ended(_) => (5, 0),
        }
    }
}

/// An end's last word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinalReport {
    pub trouble: Option<Trouble>,
    /// The exchange that it had come to.
    pub epoch: u64,
    pub accounts: Vec<EndTotals>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    Passed,
    Found(Box<Finding>),
    /// The test cannot run as it was asked for.
    Refused(String),
    /// hangdog itself failed.
    Broken(String),
    Interrupted {
        rank: usize,
        signal: i32,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkResult {
    pub summary: LinkSummary,
    pub ending: Ending,
}

pub(super) struct Finish<'a> {
    pub rank: usize,
    pub schedule: &'a Schedule,
    pub cards: &'a [Card; 2],
    /// By rank. The peer's may be lacking.
    pub final_reports: [Option<FinalReport>; 2],
}

impl Finish<'_> {
    fn cases(&self) -> Vec<LinkCase> {
        let case = |(index, (workload, rows))| {
            let ends: [Option<&EndTotals>; 2] =
                self.final_reports.each_ref().map(|end| end.as_ref()?.accounts.get(index));
            let (heard, bytes) = (ends.iter().flatten(), self.schedule.bytes(rows) as u64);
            let mut times = Histogram::default();
            heard.clone().for_each(|account| times.merge(&account.times));
            let towards = |rank: usize| {
                let account = ends[rank].filter(|account| !account.receiving.is_zero())?;
                Some(account.times.count() as f64 * bytes as f64 / GIB / account.receiving.as_secs_f64())
            };
            Some(LinkCase {
                workload,
                rows,
                bytes,
                verified_ops: heard.clone().map(|account| account.verified).min()?,
                wrong: heard.clone().map(|account| account.wrong).fold(0, u64::saturating_add),
                seconds: heard.map(|account| account.spent).max().filter(|spent| !spent.is_zero())?.as_secs_f64(),
                timing: times.latency(),
                gib_per_s_0_to_1: towards(1),
                gib_per_s_1_to_0: towards(0),
            })
        };
        self.schedule.cases().into_iter().enumerate().filter_map(case).collect()
    }

    /// `summary` says what was asked for, and gets the rest.
    pub fn outcome(&self, summary: LinkSummary) -> LinkResult {
        let end = |rank: usize| {
            let Card { identity, endpoint, .. } = &self.cards[rank];
            let counters = self.final_reports[rank].as_ref().map(|final_report| final_report.counters.clone());
            let (host, pid) = (identity.host.clone(), identity.pid as Pid);
            LinkEnd { rank: rank as u32, host, pid, endpoint: endpoint.clone(), counters }
        };
        let mut summary = LinkSummary { ends: vec![end(0), end(1)], cases: self.cases(), ..summary };
        let troubles = [self.rank, 1 - self.rank].into_iter().filter_map(|witness| {
            let final_report = self.final_reports[witness].as_ref()?;
            Some((witness, final_report.trouble.as_ref()?, final_report.epoch))
        });
        let ending = match troubles.min_by_key(|(_, trouble, _)| trouble.precedence()) {
            Some((witness, trouble, epoch)) => self.ending(&mut summary, witness, trouble, epoch),
            None => Ending::Passed,
        };
        LinkResult { summary, ending }
    }

    fn ending(&self, summary: &mut LinkSummary, witness: usize, trouble: &Trouble, epoch: u64) -> Ending {
        let place = self.schedule.place(if let Trouble::Wrong(mismatch) = trouble { mismatch.epoch } else { epoch });
        let at = place.map_or("the set-up".to_owned(), |place| place.to_string());
        let blaming = |rank: usize, verdict, kind, reason: &str, more: &str| {
            let identity = &self.cards[rank].identity;
            let sentence = format!("rank {rank} on {} {reason}, in {at}{more}", identity.host);
            Finding { culprits: vec![culprit(rank, Some(identity), reason)], ..Finding::new(verdict, kind, sentence) }
        };
        let mut finding = match *trouble {
            Trouble::Refused(ref why) => return Ending::Refused(format!("rank {witness}: {why}")),
            Trouble::Broken(ref why) => return Ending::Broken(format!("rank {witness}: {why}")),
            Trouble::Ended(Stop::Signal(signal)) => return Ending::Interrupted { rank: witness, signal },
            Trouble::Ended(Stop::TimedOut) => {
                let sentence = format!("the test was still going, in {at}, when --timeout ended it");
                Finding {
                    cause: Some(SlowCause::Unknown),
                    ..Finding::new(Verdict::Slow, hangdog_model::SlowCause::Unknown, sentence)
                }
            }
            Trouble::Wrong(ref mismatch) => {
                let finding = wrong_data(mismatch);
                Finding { summary: format!("{} ({at})", finding.summary), ..finding }
            }
            Trouble::Failed(ref how) => Finding::new(
                Verdict::Fail,
                hangdog_model::Kind::Link,
                format!("the link failed at rank {witness}, in {at}: {how}"),
            ),
            Trouble::PeerGone => blaming(1 - witness, Verdict::Crash, "vanished", "ended without a word", ""),
            Trouble::Stuck(standstill, length) => {
                let (kind, reason, more) = match standstill {
                    Standstill::Stopped => ("stopped", "is stopped", ""),
                    Standstill::Silent => {
                        ("silent", "does not answer", "; its host does, so the process is stopped or starved")
                    }
                    Standstill::Unreachable => ("unreachable", "is unreachable", "; its host does not answer either"),
                    Standstill::Blocked => {
                        ("blocked", "is cut off", "; it is alive and waiting too, so the link is what loses the data")
                    }
                };
                // Where the link is at fault, each end names the other.
                let peer = 1 - if standstill == Standstill::Blocked { self.rank } else { witness };
                let certainty =
                    if standstill == Standstill::Stopped { Certainty::Proven } else { Certainty::Suspected };
                let finding = blaming(peer, Verdict::Hang, kind, reason, more);
                Finding { certainty: Some(certainty), stalled_seconds: Some(length.as_secs_f64()), ..finding }
            }
        };
        finding.position.iteration = place.map(|place| place.sequence);
        finding.position.step =
            place.map(|place| format!("{} of {} bytes", place.workload, self.schedule.bytes(place.rows)));
        summary.failed_at = place;
        Ending::Found(Box::new(finding))
    }
}
