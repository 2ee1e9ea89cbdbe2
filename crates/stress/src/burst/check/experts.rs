//! The oracle for dispatch and combine. Rows may arrive in any order, since each names its own source.

use super::evidence::{Diagnosis, Evidence, Expectation, WINDOW_BYTES, explain, kind_by_epoch, neighbours};
use super::{Checker, Flaw};
use crate::case::{Contract, Moe};
use crate::element::{add_weighted, element_size};
use crate::payload::{Origin, Routes, Routing, Stream, factor_of, scale_token};
use crate::pulse::Operation;
use hangdog_model::MismatchKind;
use std::iter::once;

/// Each gives three bits of evidence.
const NEEDLE_ELEMENTS: usize = 16;
/// How many elements of tokens are searched for the source of a row.
const SEARCH_ELEMENTS: usize = 1 << 26;

#[derive(Clone, Copy)]
pub struct Oracle {
    pub checker: Checker,
    pub routing: Routing,
    pub epoch: u64,
}

/// A place in some token, and the factor that it was seen multiplied by.
struct Scaled {
    epoch: u64,
    rank: usize,
    token: usize,
    column: usize,
    factor: f32,
}

impl Oracle {
    fn moe(&self) -> &Moe {
        &self.routing.moe
    }

    fn stream(&self, rank: usize) -> Stream {
        self.checker.pattern.stream(self.epoch, rank)
    }

    /// Which of this epoch's tokens `record` is, going by its first word or else by its last.
    fn identify(&self, record: &[u8], routes: &[Routes]) -> Option<(usize, usize)> {
        [0, self.moe().token_bytes() - 8].into_iter().find_map(|at| {
            let Origin { epoch, rank, offset } = self.checker.pattern.origin(*record[at..].first_chunk()?, self.epoch);
            let (token, within) = (offset / self.moe().record_bytes(), offset % self.moe().record_bytes());
            (epoch == self.epoch && within == at && token < routes.get(rank)?.tokens()).then_some((rank, token))
        })
    }

    pub fn check_dispatch<'a>(self, records: &'a [u8], rows: usize, masks_ids: bool) -> Option<Flaw<'a>> {
        let (moe, per_rank) = (*self.moe(), self.moe().contract == Contract::PerRank);
        let routes = Vec::from_iter((0..moe.ranks).map(|rank| self.routing.routes(rank)));
        let is_local = |expert| moe.owner(expert) == Some(self.checker.rank);
        // For each token, a bit for each of its choices that has arrived; under the per-rank contract, one for all.
        let mut arrived = Vec::from_iter(routes.iter().map(|routes| vec![0u32; routes.tokens()]));
        let flaw = |row: usize, kind, text: String, source: Option<usize>| {
            let diagnosis = Diagnosis::new(kind, text).by(source, source.map(|_| self.epoch));
            Some(Flaw::new(Operation::Dispatch, move || Diagnosis {
                offset: (row * moe.record_bytes()) as i64,
                ..diagnosis
            }))
        };
        for (row, record) in records.chunks(moe.record_bytes()).take(rows).enumerate() {
            let identity = self.identify(record, &routes);
            let copy = Dispatched { oracle: self, identity };
            let opaque = &record[..moe.opaque_bytes()];
            if let Some(at) = copy.first_wrong(opaque, 0) {
                return Some(Flaw::new(Operation::Dispatch, move || {
                    let diagnosis = explain(self.checker, self.epoch, &copy, opaque, at);
                    let part = if diagnosis.offset as usize >= moe.token_bytes() { "the scales of " } else { "" };
                    let (offset, text) = (diagnosis.offset + (row * moe.record_bytes()) as i64, diagnosis.text.clone());
                    Diagnosis { offset, text: format!("{text}, in {part}row {row}"), ..diagnosis }
                }));
            }
            let (source, token) = identity?;
            let (choices, whose) = (routes[source].of(token), format_args!("rank {source}'s token {token}"));
            let labelled = moe.choices(record).next().map(|(expert, _)| expert);
            let choice =
                choices.iter().position(|&(expert, _)| is_local(expert) && (per_rank || Some(expert) == labelled));
            let Some(choice) = choice else {
                let place =
                    if per_rank { "this rank".to_owned() } else { format!("expert {} here", labelled.unwrap_or(-1)) };
                let text = format!("has {whose} in row {row}, which was not routed to {place}");
                return flaw(row, MismatchKind::Foreign, text, Some(source));
            };
            if arrived[source][token] & 1 << choice != 0 {
                return flaw(
                    row,
                    MismatchKind::Duplicate,
                    format!("has {whose} a second time, in row {row}"),
                    Some(source),
                );
            }
            arrived[source][token] |= 1 << choice;
            let due = choices.iter().map(|&choice| if masks_ids && !is_local(choice.0) { (-1, 0.0) } else { choice });
            if per_rank && !moe.choices(record).eq(due.clone()) {
                let (found, choices) = (Vec::from_iter(moe.choices(record)), Vec::from_iter(due));
                let text = format!("has {whose} in row {row} with ids and weights {found:?}, not {choices:?}");
                return flaw(row, MismatchKind::Corrupt, text, Some(source));
            }
        }
        for (source, routes) in routes.iter().enumerate() {
            for (token, choices) in routes.iter().enumerate() {
                let local = (0..choices.len()).filter(|&choice| is_local(choices[choice].0));
                let mut due = local.take(if per_rank { 1 } else { usize::MAX });
                if let Some(choice) = due.find(|choice| arrived[source][token] & 1 << choice == 0) {
                    let (expert, all) = (choices[choice].0, self.routing.arrivals()[self.checker.rank]);
                    let text =
                        format!("lacks rank {source}'s token {token}, for expert {expert}: {rows} rows came of {all}");
                    return flaw(rows.min(all), MismatchKind::Missing, text, Some(source));
                }
            }
        }
        None
    }

    /// Each rank gives back the weights of its own experts, so their sums are the weights that were sent.
    pub fn check_summed_weights<'a>(self, sums: &[u8]) -> Option<Flaw<'a>> {
        let (routes, top_k) = (self.routing.routes(self.checker.rank), self.moe().top_k);
        let due = routes.iter().flatten().map(|&(expert, weight)| if expert < 0 { 0.0 } else { weight });
        let found = sums.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        let (at, (found, due)) = found.zip(due).enumerate().find(|(_, (found, due))| found != due)?;
        let kind = if found == 0.0 { MismatchKind::Missing } else { MismatchKind::Corrupt };
        let text =
            format!("has a summed weight of {found} for token {}'s choice {}, not {due}", at / top_k, at % top_k);
        let diagnosis = Diagnosis { offset: (at * size_of::<f32>()) as i64, ..Diagnosis::new(kind, text) };
        Some(Flaw::new(Operation::Combine, || diagnosis))
    }

    pub fn combined(self) -> Combined {
        Combined { oracle: self, routes: self.routing.routes(self.checker.rank) }
    }

    fn scaled_token(&self, epoch: u64, rank: usize, token: usize, factor: f32) -> Vec<u8> {
        let moe = self.moe();
        let (mut elements, mut row) = (vec![0; moe.token_bytes()], vec![0; moe.combine_row_bytes()]);
        self.checker.pattern.stream(epoch, rank).fill(token * moe.record_bytes(), &mut elements);
        scale_token(moe, &elements, factor, &mut row);
        row
    }

    /// Finds the token of which `bytes` are an expert's output or a sum of such.
    fn find_scaled(&self, bytes: &[u8]) -> Option<Scaled> {
        let (moe, size) = (self.moe(), element_size(self.moe().combine_dtype()));
        // As the top half of an f32: every value that can arise fits bf16.
        let halves =
            |bytes: &[u8]| Vec::from_iter(bytes.chunks(size).map(|e| u16::from_le_bytes([e[size - 2], e[size - 1]])));
        let needle = halves(bytes.get(..NEEDLE_ELEMENTS * size)?);
        if needle.iter().any(|&element| element == 0 || (element ^ needle[0]) & 0xff != 0) {
            return None;
        }
        let own = self.checker.rank;
        let epochs = once(self.epoch).chain(neighbours(self.epoch, 2));
        let ranks = once(own).chain((0..moe.ranks).filter(|&rank| rank != own));
        let streams = ranks.flat_map(|rank| epochs.clone().map(move |epoch| (epoch, rank)));
        let tokens = streams.flat_map(|(epoch, rank)| (0..moe.max_tokens).map(move |token| (epoch, rank, token)));
        tokens.take(SEARCH_ELEMENTS / moe.hidden).find_map(|(epoch, rank, token)| {
            let unit = halves(&self.scaled_token(epoch, rank, token, 1.0));
            let shift = |window: &[u16], index: usize| needle[index].wrapping_sub(window[index]);
            let fits = |window: &[u16]| (1..NEEDLE_ELEMENTS).all(|index| shift(window, index) == shift(window, 0));
            let column = unit.windows(NEEDLE_ELEMENTS).position(fits)?;
            let factor = f32::from_bits(1f32.to_bits().wrapping_add(u32::from(shift(&unit[column..], 0)) << 16));
            Some(Scaled { epoch, rank, token, column, factor })
        })
    }
}

/// The token and scales in one dispatched row.
struct Dispatched {
    oracle: Oracle,
    /// Its rank and token, if it could be told.
    identity: Option<(usize, usize)>,
}

impl Expectation for Dispatched {
    fn first_wrong(&self, output: &[u8], from: usize) -> Option<usize> {
        let Some(origin) = self.origin(from) else { return Some(from) };
        Some(from + self.oracle.stream(origin.rank).first_difference(origin.offset, &output[from..])?)
    }

    fn expected(&self, at: usize) -> Vec<u8> {
        let Some(origin) = self.origin(at) else { return Vec::new() };
        let mut bytes = vec![0; (self.oracle.moe().opaque_bytes() - at).min(WINDOW_BYTES)];
        self.oracle.stream(origin.rank).fill(origin.offset, &mut bytes);
        bytes
    }

    fn origin(&self, at: usize) -> Option<Origin> {
        let (rank, token) = self.identity?;
        Some(Origin { epoch: self.oracle.epoch, rank, offset: token * self.oracle.moe().record_bytes() + at })
    }

    fn recognise(&self, evidence: &Evidence) -> Option<Diagnosis> {
        let Scaled { epoch, rank, token, .. } = self.oracle.find_scaled(evidence.found)?;
        let text = format!("holds what the combine of epoch {epoch} carries for rank {rank}'s token {token}");
        Some(
            Diagnosis::new(kind_by_epoch(epoch, self.oracle.epoch).unwrap_or(MismatchKind::Early), text)
                .by(None, epoch),
        )
    }
}

/// The result of a combine.
pub struct Combined {
    oracle: Oracle,
    routes: Routes,
}

impl Combined {
    /// The factor of a token's row, from the experts on the ranks that `counts`.
    fn factor(&self, token: usize, counts: impl Fn(usize) -> bool) -> f32 {
        let moe = self.oracle.moe();
        factor_of(
            moe,
            self.routes.of(token).iter().copied().filter(|&(expert, _)| moe.owner(expert).is_some_and(&counts)),
        )
    }

    fn row(&self, token: usize, factor: f32) -> Vec<u8> {
        self.oracle.scaled_token(self.oracle.epoch, self.oracle.checker.rank, token, factor)
    }

    fn describe(&self, seen: Scaled, token: usize, column: usize) -> Diagnosis {
        let Scaled { epoch, rank, factor, .. } = seen;
        let whose = format!("holds, for token {token}, the experts' output for rank {rank}'s token {}", seen.token);
        let diagnosis = if let Some(kind) = kind_by_epoch(epoch, self.oracle.epoch) {
            Diagnosis::new(kind, format!("{whose} of epoch {epoch}"))
        } else if rank != self.oracle.checker.rank {
            Diagnosis::new(MismatchKind::Misrouted, whose)
        } else if (seen.token, seen.column) != (token, column) {
            Diagnosis::new(MismatchKind::Misplaced, format!("{whose}, from element {}", seen.column))
        } else {
            let right = self.factor(token, |_| true);
            let gap = (factor - right).abs();
            let fitting =
                Vec::from_iter((0..self.oracle.moe().ranks).filter(|&rank| self.factor(token, |r| r == rank) == gap));
            let (source, who) = match fitting[..] {
                [rank] => (Some(rank), format!("rank {rank}'s")),
                _ => (None, "some".to_owned()),
            };
            let (kind, reading) = match (factor < right, fitting.is_empty()) {
                (true, _) => (MismatchKind::Missing, format!("{who} experts are left out")),
                (false, false) => (MismatchKind::Duplicate, format!("{who} experts count twice")),
                (false, true) => {
                    (MismatchKind::Corrupt, "the weights or the experts are not the right ones".to_owned())
                }
            };
            return Diagnosis::new(kind, format!("has token {token} at {factor} times, not {right}: {reading}"))
                .by(source, None);
        };
        diagnosis.by(rank, epoch)
    }
}

impl Expectation for Combined {
    fn first_wrong(&self, output: &[u8], from: usize) -> Option<usize> {
        let moe = self.oracle.moe();
        let row_bytes = moe.combine_row_bytes();
        let at = (from / row_bytes..self.routes.tokens()).find_map(|token| {
            let start = from.max(token * row_bytes);
            let row = self.row(token, self.factor(token, |_| true));
            let (found, expected) = (&output[start..(token + 1) * row_bytes], &row[start % row_bytes..]);
            if found == expected {
                None
            } else {
                found.iter().zip(expected).position(|(a, b)| a != b).map(|n| start + n)
            }
        })?;
        Some(at - at % element_size(moe.combine_dtype()))
    }

    fn expected(&self, at: usize) -> Vec<u8> {
        let row_bytes = self.oracle.moe().combine_row_bytes();
        let row = self.row(at / row_bytes, self.factor(at / row_bytes, |_| true));
        row[at % row_bytes..].iter().copied().take(WINDOW_BYTES).collect()
    }

    fn recognise(&self, evidence: &Evidence) -> Option<Diagnosis> {
        let moe = self.oracle.moe();
        let (token, within) = (evidence.at / moe.combine_row_bytes(), evidence.at % moe.combine_row_bytes());
        let describe = |seen| self.describe(seen, token, within / element_size(moe.combine_dtype()));
        // With the other ranks' rows taken away, what is left may be one rank's wrong row.
        let of_one_rank = |rank: usize| {
            let others = self.factor(token, |other| other != rank);
            let mut left = evidence.found.to_vec();
            add_weighted(moe.combine_dtype(), &mut left, &self.row(token, 1.0)[within..], -others);
            let diagnosis = describe(self.oracle.find_scaled(&left)?);
            Some(Diagnosis {
                text: format!("{}, in place of rank {rank}'s row", diagnosis.text),
                source_rank: Some(rank),
                ..diagnosis
            })
        };
        let mut senders = (0..moe.ranks).filter(|&rank| self.factor(token, |other| other == rank) > 0.0);
        self.oracle.find_scaled(evidence.found).map(describe).or_else(|| senders.find_map(of_one_rank))
    }
}
