//! Outputs that are made of copies of ranks' inputs.

use super::Checker;
use super::evidence::{Diagnosis, Evidence, Expectation, WINDOW_BYTES, describe, guesses_for, neighbours};
use crate::case::Op;
use crate::payload::{Origin, POISON};
use std::iter::{once, successors};
use std::ops::Range;

/// An output is a row of equally long pieces, each from one place in one rank's input.
pub struct Copies {
    checker: Checker,
    epoch: u64,
    op: Op,
    piece_bytes: usize,
}

impl Copies {
    pub fn of(checker: Checker, epoch: u64, op: Op, input_bytes: usize) -> Self {
        let pieces = match op {
            Op::AllGather { runs, .. } => runs,
            Op::AllToAll => checker.ranks,
            _ => 1,
        };
        Self { checker, epoch, op, piece_bytes: input_bytes / pieces }
    }

    /// Splits `bytes` of the output, from `start` on, where their source changes.
    fn pieces(&self, start: usize, bytes: usize) -> impl Iterator<Item = (Origin, Range<usize>)> {
        let from = move |at: usize| (at < bytes).then(|| at..bytes.min(at + self.left_in_piece(start + at)));
        successors(from(0), move |piece| from(piece.end)).map(move |piece| (self.source(start + piece.start), piece))
    }

    /// Takes the differences of `part`, which stands at `start` of the output, and poisons it. Says whether it was right.
    pub fn take_differences(&self, start: usize, part: &mut [u8], differences: &mut [u8]) -> bool {
        self.pieces(start, part.len()).fold(true, |was_right, (Origin { epoch, rank, offset }, piece)| {
            let stream = self.checker.pattern.stream(epoch, rank);
            stream.take_differences(offset, &mut part[piece.clone()], &mut differences[piece], POISON) && was_right
        })
    }

    /// Writes what belongs in the output from `start` on.
    pub fn fill(&self, start: usize, part: &mut [u8]) {
        for (origin, piece) in self.pieces(start, part.len()) {
            self.checker.pattern.stream(origin.epoch, origin.rank).fill(origin.offset, &mut part[piece]);
        }
    }

    fn source(&self, at: usize) -> Origin {
        let (Checker { rank: own, ranks, .. }, piece) = (self.checker, at / self.piece_bytes);
        let (rank, source_piece) = match self.op {
            Op::AllGather { group, .. } => (own - own % group + piece % group, piece / group),
            Op::AllToAll => (piece, own),
            Op::Broadcast { root } => (root, 0),
            Op::SendRecv { shift } => ((own + ranks - shift) % ranks, 0),
            op => unreachable!("{op:?} makes no copies"),
        };
        Origin { epoch: self.epoch, rank, offset: source_piece * self.piece_bytes + at % self.piece_bytes }
    }

    fn left_in_piece(&self, at: usize) -> usize {
        self.piece_bytes - at % self.piece_bytes
    }

    fn difference(&self, origin: Origin, found: &[u8]) -> Option<usize> {
        self.checker.pattern.stream(origin.epoch, origin.rank).first_difference(origin.offset, found)
    }
}

impl Expectation for Copies {
    fn first_wrong(&self, output: &[u8], from: usize) -> Option<usize> {
        let (rest, mut pieces) = (&output[from..], self.pieces(from, output.len() - from));
        pieces.find_map(|(origin, piece)| Some(from + piece.start + self.difference(origin, &rest[piece])?))
    }

    fn expected(&self, at: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.left_in_piece(at).min(WINDOW_BYTES)];
        self.fill(at, &mut bytes);
        bytes
    }

    fn origin(&self, at: usize) -> Option<Origin> {
        Some(self.source(at))
    }

    fn is_meant_for_here(&self, origin: Origin) -> bool {
        self.op != Op::AllToAll || origin.offset / self.piece_bytes == self.checker.rank
    }

    /// Less than a word cannot be decoded, so its likely sources are tried in turn.
    fn recognise(&self, evidence: &Evidence) -> Option<Diagnosis> {
        let (owner, ranks) = (self.source(evidence.at), self.checker.ranks);
        let run = evidence.wrong_run(1);
        let run = &run[..run.len().min(4)];
        let other_epochs = |reach| neighbours(self.epoch, reach).map(|epoch| Origin { epoch, ..owner });
        let in_piece = |piece| piece * self.piece_bytes + owner.offset % self.piece_bytes;
        let origin = other_epochs(1)
            .chain((0..ranks).map(|rank| Origin { rank, ..owner }))
            .chain((0..ranks).map(|piece| Origin { offset: in_piece(piece), ..owner }))
            .chain(other_epochs(64))
            .chain(once(self.epoch).chain(neighbours(self.epoch, 1)).flat_map(|epoch| {
                (0..ranks).flat_map(move |rank| (0..WINDOW_BYTES).map(move |offset| Origin { epoch, rank, offset }))
            }))
            .take(guesses_for(8 * run.len()))
            .find(|&origin| self.difference(origin, run).is_none())?;
        Some(describe(origin, self.epoch, Some(owner), self.is_meant_for_here(origin)))
    }
}
