//! The explanations that apply to any output: our own fillers, someone's pattern, and flipped bits.

use super::Checker;
use crate::payload::{Origin, POISON, SPENT};
use hangdog_model::MismatchKind;
use std::cmp::Ordering;

/// How many bytes are looked at in one place.
pub const WINDOW_BYTES: usize = 64;
/// Where writers have raced, the first wrong place may be a torn mixture, so others are tried too.
const PLACES: usize = 12;
const FEW_BITS: u32 = 3;

pub struct Diagnosis {
    pub kind: MismatchKind,
    /// Follows "the output".
    pub text: String,
    pub source_rank: Option<usize>,
    pub source_epoch: Option<u64>,
    pub offset: i64,
    pub found: Vec<u8>,
    pub expected: Vec<u8>,
}

impl Diagnosis {
    pub fn new(kind: MismatchKind, text: impl Into<String>) -> Self {
        let (found, expected) = Default::default();
        Self { kind, text: text.into(), source_rank: None, source_epoch: None, offset: 0, found, expected }
    }

    pub fn by(self, source_rank: impl Into<Option<usize>>, source_epoch: impl Into<Option<u64>>) -> Self {
        Self { source_rank: source_rank.into(), source_epoch: source_epoch.into(), ..self }
    }
}

/// Stale or early, unless the two epochs are the same.
pub fn kind_by_epoch(source_epoch: u64, epoch: u64) -> Option<MismatchKind> {
    match source_epoch.cmp(&epoch) {
        Ordering::Less => Some(MismatchKind::Stale),
        Ordering::Equal => None,
        Ordering::Greater => Some(MismatchKind::Early),
    }
}

/// The epochs within `reach` of this one, nearest first.
pub fn neighbours(epoch: u64, reach: u64) -> impl Iterator<Item = u64> + Clone {
    (1..=reach).flat_map(move |distance| [epoch.saturating_sub(distance), epoch + distance]).filter(|&epoch| epoch > 0)
}

/// How many guesses `bits` of evidence can bear before one may fit by chance.
pub fn guesses_for(bits: usize) -> usize {
    if bits < 8 { 0 } else { 1 << (bits - 7).min(15) }
}

/// One wrong place.
pub struct Evidence<'a> {
    pub at: usize,
    pub found: &'a [u8],
    pub expected: &'a [u8],
}

impl Evidence<'_> {
    /// What was found, up to its last wrong `unit`.
    pub fn wrong_run(&self, unit: usize) -> &[u8] {
        let last = self.found.iter().zip(self.expected).rposition(|(found, expected)| found != expected);
        &self.found[..last.map_or(0, |last| (last + 1).next_multiple_of(unit)).min(self.found.len())]
    }

    fn wrong_bits(&self) -> u32 {
        self.found.iter().zip(self.expected).map(|(found, expected)| (found ^ expected).count_ones()).sum()
    }
}

/// What an output should hold.
pub trait Expectation {
    /// The first wrong element at or after `from`.
    fn first_wrong(&self, output: &[u8], from: usize) -> Option<usize>;

    /// Up to [`WINDOW_BYTES`] of what belongs at `at`, all from one source. Nothing, if that is unknown.
    fn expected(&self, at: usize) -> Vec<u8>;

    /// Whose byte belongs at `at`, if it is a copy.
    fn origin(&self, _at: usize) -> Option<Origin> {
        None
    }

    /// Whether this epoch's byte from `origin` belongs anywhere in this output.
    fn is_meant_for_here(&self, _origin: Origin) -> bool {
        true
    }

    /// The explanations particular to this kind of output.
    fn recognise(&self, evidence: &Evidence) -> Option<Diagnosis>;
}

pub fn explain(checker: Checker, epoch: u64, expectation: &impl Expectation, output: &[u8], first: usize) -> Diagnosis {
    let look = |at: usize, settle: bool| {
        let expected = expectation.expected(at);
        let length = if expected.is_empty() { WINDOW_BYTES } else { expected.len() }.min(output.len() - at);
        let evidence = Evidence { at, found: &output[at..at + length], expected: &expected };
        let (owner, bits) = (expectation.origin(at), evidence.wrong_bits());
        let source_rank = owner.map(|owner| owner.rank);
        let flipped = |most_bits| {
            let text = format!("has {bits} {} flipped", if bits == 1 { "bit" } else { "bits" });
            let plausible = at == first && (1..=most_bits).contains(&bits) && length as u32 >= bits * bits;
            plausible.then(|| Diagnosis::new(MismatchKind::Flipped, text).by(source_rank, None))
        };
        let diagnosis = if settle {
            Some(Diagnosis::new(MismatchKind::Corrupt, "holds bytes that fit no known source"))
        } else {
            (filler(&evidence).map(|diagnosis| diagnosis.by(source_rank, None)))
                .or_else(|| {
                    let origin = origin_of(checker, epoch, output, at, owner)?;
                    Some(describe(origin, epoch, owner, expectation.is_meant_for_here(origin)))
                })
                .or_else(|| flipped(1).filter(|_| length >= 8))
                .or_else(|| expectation.recognise(&evidence))
                .or_else(|| flipped(FEW_BITS))
        }?;
        Some(Diagnosis { offset: at as i64, found: evidence.found.to_vec(), expected: expected.clone(), ..diagnosis })
    };
    let further = |&(at, step): &(usize, usize)| {
        let from = at + step;
        (from < output.len()).then(|| expectation.first_wrong(output, from)).flatten().map(|at| (at, step * 3))
    };
    let mut places = std::iter::successors(Some((first, 8)), further).take(PLACES);
    places.find_map(|(at, _)| look(at, false)).or_else(|| look(first, true)).expect("settling always gives an answer")
}

fn filler(evidence: &Evidence) -> Option<Diagnosis> {
    let run = if evidence.expected.is_empty() { evidence.found } else { evidence.wrong_run(1) };
    let is_all = |filler| run.iter().take(8).all(|&byte| byte == filler);
    if evidence.wrong_bits() == 1 {
        None
    } else if is_all(POISON) {
        Some(Diagnosis::new(MismatchKind::Unwritten, "still holds the poison it had before the call"))
    } else if run.len() < 2 {
        None
    } else if is_all(SPENT) {
        Some(Diagnosis::new(MismatchKind::LateRead, LATE_READ))
    } else {
        is_all(0).then(|| Diagnosis::new(MismatchKind::Zeroed, "holds zeros, as from memory that was not written yet"))
    }
}

pub const LATE_READ: &str = "holds what an input was overwritten with once its call had returned";

/// Where the byte at `at` comes from, if it lies in or just before a word of someone's pattern.
fn origin_of(checker: Checker, epoch: u64, output: &[u8], at: usize, owner: Option<Origin>) -> Option<Origin> {
    let word_at = |start: usize| Some(checker.pattern.origin(*output.get(start..)?.first_chunk()?, epoch));
    (at..at + 8).chain((at.saturating_sub(7)..at).rev()).find_map(|start| {
        let word = word_at(start).filter(|word| word.rank < checker.ranks && word.epoch > 0)?;
        let confirmed = word_at(start + 8) == Some(Origin { offset: word.offset + 8, ..word });
        // Random bytes pass this less than once in ten million words.
        let plausible = word.epoch.abs_diff(epoch) < 4096 && word.offset < 1 << 24;
        let origin = Origin { offset: (word.offset + at).checked_sub(start)?, ..word };
        let explains = checker.pattern.stream(origin.epoch, origin.rank).byte(origin.offset) == output[at];
        ((confirmed || plausible) && explains && Some(origin) != owner).then_some(origin)
    })
}

/// Words for finding `origin`'s bytes where `owner`'s belong.
pub fn describe(origin: Origin, epoch: u64, owner: Option<Origin>, meant_for_here: bool) -> Diagnosis {
    let Origin { rank, offset, .. } = origin;
    let (kind, text) = match (kind_by_epoch(origin.epoch, epoch), owner) {
        (Some(kind), _) => (kind, format!("holds rank {rank}'s bytes from epoch {}", origin.epoch)),
        (None, Some(owner)) if owner.rank != rank => {
            (MismatchKind::Misrouted, format!("holds rank {rank}'s bytes where rank {}'s belong", owner.rank))
        }
        (None, _) if !meant_for_here => {
            (MismatchKind::Misrouted, format!("holds bytes that rank {rank} meant for another rank"))
        }
        (None, Some(owner)) => (
            MismatchKind::Misplaced,
            format!("holds rank {rank}'s bytes from offset {offset} where those from {} belong", owner.offset),
        ),
        (None, None) => (MismatchKind::Misplaced, format!("holds rank {rank}'s input from offset {offset}")),
    };
    Diagnosis::new(kind, text).by(rank, origin.epoch)
}
