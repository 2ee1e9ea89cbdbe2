//! Outputs of reductions. A wrong sum is explained by finding the terms that it is the sum of.

use super::Checker;
use super::evidence::{
    Diagnosis, Evidence, Expectation, LATE_READ, WINDOW_BYTES, guesses_for, kind_by_epoch, neighbours,
};
use crate::burst::Round;
use crate::case::Op;
use crate::element::element_size;
use crate::payload::{POISON, SPENT, Sums, Term};
use hangdog_model::MismatchKind;
use std::iter::{once, repeat_n};

/// How far into the whole sum a misplaced part is looked for.
const SEARCH_BYTES: usize = 64 << 20;

pub struct Total {
    sums: Sums,
    epoch: u64,
    rank: usize,
    ranks: usize,
    element_bytes: usize,
    /// Of the whole sum, and of this rank's part within it.
    whole_bytes: usize,
    start: usize,
    part_bytes: usize,
}

#[derive(Clone, Copy)]
enum Guess {
    WholeOf(u64),
    /// This rank's own input, so many times.
    Own(usize),
    Without(usize),
    Twice(usize),
    /// One rank's term is another epoch's.
    OneOf(usize, u64),
    /// Every other rank's is.
    PeersOf(u64),
    Only(usize),
    InPlaceOf {
        rank: usize,
        absent: usize,
    },
}

impl Total {
    pub fn of(checker: Checker, round: &Round) -> Self {
        let Checker { pattern, rank, ranks } = checker;
        let (call, part_bytes) = (&round.call, round.kept.len());
        Self {
            sums: Sums::new(pattern, call.dtype, ranks),
            epoch: round.epoch,
            rank,
            ranks,
            element_bytes: element_size(call.dtype),
            whole_bytes: call.input.len(),
            start: if call.op == Op::ReduceScatter { rank * part_bytes } else { 0 },
            part_bytes,
        }
    }

    /// Likeliest first.
    fn guesses(&self) -> impl Iterator<Item = Guess> {
        let ranks = 0..self.ranks;
        let of_epochs = |reach| {
            neighbours(self.epoch, reach).flat_map(|epoch| {
                once(Guess::WholeOf(epoch))
                    .chain((0..self.ranks).map(move |rank| Guess::OneOf(rank, epoch)))
                    .chain(once(Guess::PeersOf(epoch)))
            })
        };
        [Guess::Own(1), Guess::Own(self.ranks)]
            .into_iter()
            .chain(of_epochs(1))
            .chain(ranks.clone().flat_map(|rank| [Guess::Without(rank), Guess::Twice(rank), Guess::Only(rank)]))
            .chain(ranks.flat_map(|rank| (0..self.ranks).map(move |absent| Guess::InPlaceOf { rank, absent })))
            .chain(of_epochs(64))
    }

    fn terms(&self, guess: Guess) -> Vec<Term> {
        let (total, now) = (self.sums.total(self.epoch), |rank| Term { epoch: self.epoch, rank });
        let without = |absent| total.clone().filter(move |term| term.rank != absent);
        match guess {
            Guess::WholeOf(epoch) => self.sums.total(epoch).collect(),
            Guess::Own(times) => repeat_n(now(self.rank), times).collect(),
            Guess::Without(rank) => without(rank).collect(),
            Guess::Twice(rank) => total.clone().chain(once(now(rank))).collect(),
            Guess::OneOf(rank, epoch) => without(rank).chain(once(Term { epoch, rank })).collect(),
            Guess::PeersOf(epoch) => {
                without(self.rank).map(|term| Term { epoch, ..term }).chain(once(now(self.rank))).collect()
            }
            Guess::Only(rank) => vec![now(rank)],
            Guess::InPlaceOf { rank, absent } => without(absent).chain(once(now(rank))).collect(),
        }
    }

    fn describe(&self, guess: Guess) -> Diagnosis {
        use MismatchKind::{Duplicate, Misrouted, Missing};
        let aged =
            |epoch, text| Diagnosis::new(kind_by_epoch(epoch, self.epoch).unwrap_or(MismatchKind::Corrupt), text);
        let only_peer = (self.ranks == 2).then(|| 1 - self.rank);
        match guess {
            Guess::WholeOf(epoch) => aged(epoch, format!("holds the sum of epoch {epoch}")).by(None, epoch),
            Guess::Own(times) => {
                let multiple = if times == 1 { String::new() } else { format!("{times} times ") };
                Diagnosis::new(Missing, format!("is {multiple}its own input, with nothing from any other rank"))
                    .by(only_peer, None)
            }
            Guess::Without(rank) => {
                Diagnosis::new(Missing, format!("is the sum without rank {rank}'s input")).by(rank, None)
            }
            Guess::Twice(rank) => {
                Diagnosis::new(Duplicate, format!("counts rank {rank}'s input twice")).by(rank, self.epoch)
            }
            Guess::OneOf(rank, epoch) => {
                aged(epoch, format!("is a sum with rank {rank}'s input from epoch {epoch}")).by(rank, epoch)
            }
            Guess::PeersOf(epoch) => {
                aged(epoch, format!("is a sum with the other ranks' inputs from epoch {epoch}")).by(None, epoch)
            }
            Guess::Only(rank) => Diagnosis::new(Missing, format!("is rank {rank}'s input alone")).by(rank, self.epoch),
            Guess::InPlaceOf { rank, absent } => {
                Diagnosis::new(Misrouted, format!("is a sum with rank {rank}'s input in place of rank {absent}'s"))
                    .by(rank, self.epoch)
            }
        }
    }

    /// Our fillers are huge as floats, so they survive being added to, but for their lowest bits.
    fn dominated_by_filler(&self, run: &[u8]) -> Option<Diagnosis> {
        let leads = |filler| run.chunks(self.element_bytes).all(|element| element.last() == Some(&filler));
        if self.element_bytes == 1 || run.len() < 2 * self.element_bytes {
            None
        } else if leads(POISON) {
            Some(Diagnosis::new(MismatchKind::Unwritten, "was added to without being cleared of its poison"))
        } else {
            leads(SPENT).then(|| Diagnosis::new(MismatchKind::LateRead, LATE_READ))
        }
    }

    fn found_elsewhere(&self, run: &[u8]) -> Option<Diagnosis> {
        let mut whole = vec![0; self.whole_bytes.min(SEARCH_BYTES)];
        let room = whole.len().checked_sub(run.len())?;
        if self.sums.evidence_bits(run.len()) < 12 + room.max(1).ilog2() as usize {
            return None;
        }
        self.sums.fill(self.sums.total(self.epoch), 0, &mut whole);
        let offset =
            whole.windows(run.len()).step_by(self.element_bytes).position(|part| part == run)? * self.element_bytes;
        Some(if (self.start..self.start + self.part_bytes).contains(&offset) {
            Diagnosis::new(
                MismatchKind::Misplaced,
                format!("holds the sum that belongs at offset {}", offset - self.start),
            )
        } else {
            Diagnosis::new(
                MismatchKind::Misrouted,
                format!("holds rank {}'s part of the sum", offset / self.part_bytes),
            )
        })
    }
}

impl Expectation for Total {
    fn first_wrong(&self, output: &[u8], from: usize) -> Option<usize> {
        let at = from + self.sums.first_difference(self.sums.total(self.epoch), self.start + from, &output[from..])?;
        Some(at - at % self.element_bytes)
    }

    fn expected(&self, at: usize) -> Vec<u8> {
        let mut bytes = vec![0; (self.part_bytes - at).min(WINDOW_BYTES)];
        self.sums.fill(self.sums.total(self.epoch), self.start + at, &mut bytes);
        bytes
    }

    fn recognise(&self, evidence: &Evidence) -> Option<Diagnosis> {
        let run = evidence.wrong_run(self.element_bytes);
        let fits = |&guess: &Guess| {
            self.sums.first_difference(self.terms(guess).into_iter(), self.start + evidence.at, run).is_none()
        };
        let guesses = guesses_for(self.sums.evidence_bits(run.len())).min((1 << 21) / self.ranks);
        (self.dominated_by_filler(run))
            .or_else(|| self.guesses().take(guesses).find(fits).map(|guess| self.describe(guess)))
            .or_else(|| self.found_elsewhere(run))
    }
}
