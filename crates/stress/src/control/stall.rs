//! Says who is holding up a run that has stopped moving, from where each rank last said it was.

use crate::pulse::{Operation, Phase, Position};
use hangdog_model::Kind;
use hangdog_model::{Certainty, words};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long nothing may move before each kind of hang is called.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub proven: Duration,
    pub suspected: Duration,
}

impl Patience {
    /// From `--patience`. Without the user's word, a hang whose cause is unseen gets far longer.
    pub fn new(given: Option<Duration>) -> Self {
        let (proven, suspected) = (Duration::from_secs(30), Duration::from_secs(600));
        Self { proven: given.unwrap_or(proven), suspected: given.unwrap_or(suspected) }
    }

    /// Ranks start at their launcher's pace, not the library's.
    pub fn for_joining(self) -> Duration {
        (4 * self.proven).max(Duration::from_secs(60))
    }

    pub fn of(self, certainty: Certainty, allowance: Duration) -> Duration {
        if certainty == Certainty::Proven { self.proven } else { self.suspected.max(allowance) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Answers(Position),
    Stopped,
    /// It does not answer, and is on another host or has been silent for too long to be starved.
    Unreachable,
    /// It could go on, but is starved of processor or memory.
    Starved,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub certainty: Certainty,
    /// For the signature.
    pub kind: Kind,
    pub summary: String,
    pub blamed: Vec<usize>,
    /// What the blamed are doing.
    pub reason: String,
    /// Where the waiting is, or the earliest of it.
    pub epoch: u64,
    pub length: Duration,
}

type Place = (u64, Operation);

pub fn describe((epoch, operation): Place) -> String {
    if operation.is_outside_bursts() { operation.to_string() } else { format!("{operation} of epoch {epoch}") }
}

fn name(ranks: &[usize]) -> String {
    words::ranks(ranks.iter().map(|&rank| rank as u32))
}

fn are(ranks: &[usize], what: &str) -> String {
    format!("{} {} {what}", name(ranks), if ranks.len() == 1 { "is" } else { "are" })
}

fn is_among(awaited: u64, rank: usize) -> bool {
    awaited.unbounded_shr(rank as u32) & 1 == 1
}

/// Leaves out those that nobody waits for, until all that are left are waited for.
fn in_cycles(mut ranks: Vec<usize>, awaited: impl Fn(usize) -> u64) -> Vec<usize> {
    loop {
        let (count, wanted) = (ranks.len(), ranks.iter().fold(0, |bits, &rank| bits | awaited(rank)));
        ranks.retain(|&rank| is_among(wanted, rank));
        if ranks.len() == count {
            return ranks;
        }
    }
}

/// Explains a stall from the ranks' signs, or gives `None` if some rank is working or nobody is held up.
pub fn diagnose(signs: &[Sign], length: Duration) -> Option<Stall> {
    let position = |rank: usize| if let Sign::Answers(position) = signs[rank] { Some(position) } else { None };
    let those = |test: &dyn Fn(usize) -> bool| Vec::from_iter((0..signs.len()).filter(|&rank| test(rank)));
    let in_phase = |phase| those(&|rank| position(rank).is_some_and(|position| position.phase == phase));
    if signs.contains(&Sign::Starved) || !in_phase(Phase::Working).is_empty() {
        return None;
    }
    let place = |rank| position(rank).map(|position| (position.epoch, position.operation));
    let mut callers = BTreeMap::<Place, Vec<usize>>::new();
    for rank in in_phase(Phase::Calling) {
        callers.entry(place(rank)?).or_default().push(rank);
    }
    let mut whereabouts =
        Vec::from_iter(callers.iter().map(|(&place, ranks)| are(ranks, &format!("in {}", describe(place)))));
    let (idle, earliest) = (in_phase(Phase::Idle), callers.first_key_value());
    if let Some(place) = idle.first().and_then(|&rank| place(rank)) {
        whereabouts.push(are(&idle, &format!("idle at {}", describe(place))));
    }
    let awaited = |rank| position(rank).map_or(0, |position| position.awaited);
    let (stopped, unreachable) =
        (those(&|rank| signs[rank] == Sign::Stopped), those(&|rank| signs[rank] == Sign::Unreachable));

    let (certainty, kind, blamed, reason) = if !stopped.is_empty() {
        (Certainty::Proven, Kind::Stopped, stopped, "stopped".to_owned())
    } else if !unreachable.is_empty() {
        (Certainty::Suspected, Kind::Unreachable, unreachable, "not answering".to_owned())
    } else {
        let (&place, first) = earliest?;
        let wanted = first.iter().fold(0, |bits, &rank| bits | awaited(rank));
        let deserters = those(&|rank| is_among(wanted, rank) && !first.contains(&rank));
        let not_waiting = Vec::from_iter(first.iter().copied().filter(|&rank| awaited(rank) == 0));
        if not_waiting.is_empty() && !deserters.is_empty() {
            (Certainty::Proven, Kind::Mismatch, deserters, format!("past {} and still awaited there", describe(place)))
        } else if not_waiting.is_empty() {
            (Certainty::Proven, Kind::Cycle, in_cycles(first.clone(), awaited), "waiting for each other".to_owned())
        } else if wanted != 0 || 2 * not_waiting.len() <= signs.len() {
            (Certainty::Suspected, Kind::Stuck, not_waiting, format!("not returning from {}", describe(place)))
        } else {
            // Most ranks are here, so they may just as well be the victims of one that went on too early.
            (Certainty::Suspected, Kind::Stuck, Vec::new(), format!("in {}", describe(place)))
        }
    };
    let verdict = (!blamed.is_empty()).then(|| are(&blamed, &reason));
    let epoch = earliest.map(|(&place, _)| place).or_else(|| place(*idle.first()?)).map_or(0, |(epoch, _)| epoch);
    let summary = Vec::from_iter(verdict.into_iter().chain(whereabouts)).join("; ");
    Some(Stall { certainty, kind, summary, blamed, reason, epoch, length })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Operation::{Combine, Dispatch};

    fn at(operation: Operation, phase: Phase, awaited: u64) -> Sign {
        Sign::Answers(Position { epoch: 17, operation, phase, awaited, ticks: 0 })
    }

    #[test]
    fn the_one_waited_for_is_blamed_and_not_its_victims() {
        let waiting = |operation, awaited| at(operation, Phase::Calling, awaited);
        for (signs, certainty, blamed) in [
            ([waiting(Dispatch, 2), Sign::Stopped, waiting(Dispatch, 2)], Certainty::Proven, vec![1]),
            ([waiting(Dispatch, 4), waiting(Dispatch, 4), waiting(Combine, 3)], Certainty::Proven, vec![2]),
            ([waiting(Dispatch, 2), waiting(Dispatch, 1), waiting(Combine, 3)], Certainty::Proven, vec![0, 1]),
            ([waiting(Dispatch, 2), waiting(Dispatch, 4), waiting(Dispatch, 2)], Certainty::Proven, vec![1, 2]),
            ([waiting(Dispatch, 0), waiting(Dispatch, 1), waiting(Dispatch, 1)], Certainty::Suspected, vec![0]),
            ([waiting(Dispatch, 0), waiting(Dispatch, 0), waiting(Dispatch, 0)], Certainty::Suspected, vec![]),
            ([waiting(Dispatch, 0), waiting(Dispatch, 0), waiting(Combine, 0)], Certainty::Suspected, vec![]),
            ([waiting(Combine, 0), waiting(Dispatch, 0), waiting(Combine, 0)], Certainty::Suspected, vec![1]),
            ([waiting(Dispatch, 4), waiting(Dispatch, 4), Sign::Unreachable], Certainty::Suspected, vec![2]),
        ] {
            let stall = diagnose(&signs, Duration::ZERO).unwrap();
            assert_eq!((stall.certainty, stall.blamed), (certainty, blamed), "{signs:?}");
            assert!(stall.summary.contains("dispatch of epoch 17"), "{}", stall.summary);
        }
    }

    #[test]
    fn a_rank_that_works_or_starves_acquits_those_who_wait() {
        for other in [at(Dispatch, Phase::Working, 0), Sign::Starved] {
            assert_eq!(diagnose(&[at(Dispatch, Phase::Calling, 2), other], Duration::ZERO), None);
        }
        assert_eq!(diagnose(&[at(Combine, Phase::Idle, 0); 2], Duration::ZERO), None);
    }
}
