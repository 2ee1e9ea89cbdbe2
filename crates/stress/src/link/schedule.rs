//! Which exchange comes when. Both ends work it out from the shape.

use crate::error::{Error, Result};
use crate::payload::MAX_BYTES;
use hangdog_model::{ExchangeKind, LinkPlace, LinkShape, words};
use std::collections::BTreeSet;

const FLOAT_BYTES: u64 = 4;
/// The fewest phases of a test, so that each end is the late one twice.
const FEWEST_PHASES: usize = 4;

/// Exchanges that run back to back, each into a slot of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub kind: ExchangeKind,
    pub rows: u32,
    pub slots: u64,
}

#[derive(Clone, Debug)]
pub struct Schedule(LinkShape);

impl Schedule {
    /// Every number of `shape` is above zero, and neither list is empty.
    pub fn new(shape: &LinkShape) -> Result<Self> {
        let schedule = Self(shape.clone());
        if schedule.window_bytes() as u64 > MAX_BYTES {
            let limit = words::bytes(MAX_BYTES);
            return Err(Error::Usage(format!(
                "one token, one batch or one bulk exchange of this shape is over {limit}; use fewer rows"
            )));
        }
        Ok(schedule)
    }

    /// How many phases it takes to use every size.
    pub fn phases(&self) -> u64 {
        FEWEST_PHASES.max(self.0.batch_rows.len()).max(self.0.bulk_rows.len()) as u64
    }

    /// The kinds of group in a phase, and how many of each follow one another.
    pub fn groups(&self, phase: u64) -> [(Group, u64); 3] {
        let LinkShape { layers, gates, tokens, ref batch_rows, ref bulk_rows, bulk_rounds, .. } = self.0;
        let (layers, turn) = (u64::from(layers), |rows: &[u32]| rows[((phase - 1) % rows.len() as u64) as usize]);
        [
            (Group { kind: ExchangeKind::Decode, rows: 1, slots: layers * u64::from(gates) }, tokens.into()),
            (Group { kind: ExchangeKind::Batch, rows: turn(batch_rows), slots: layers }, 1),
            (Group { kind: ExchangeKind::Bulk, rows: turn(bulk_rows), slots: 1 }, bulk_rounds.into()),
        ]
    }

    fn all_groups(&self) -> impl Iterator<Item = Group> {
        (1..=self.phases()).flat_map(|phase| self.groups(phase)).map(|(group, _)| group)
    }

    /// The rows of the table.
    pub fn cases(&self) -> Vec<(ExchangeKind, u32)> {
        BTreeSet::from_iter(self.all_groups().map(|group| (group.kind, group.rows))).into_iter().collect()
    }

    pub fn bytes(&self, rows: u32) -> usize {
        (u64::from(self.0.hidden) * FLOAT_BYTES).saturating_mul(rows.into()) as usize
    }

    pub fn window_bytes(&self) -> usize {
        self.all_groups().map(|group| self.bytes(group.rows).saturating_mul(group.slots as usize)).max().unwrap_or(0)
    }

    /// Where an exchange stands in the test. Number 0 stands for the set-up, and has no place.
    pub fn place(&self, sequence: u64) -> Option<LinkPlace> {
        let per_phase: u64 = self.groups(1).iter().map(|(group, count)| group.slots * count).sum();
        let (phase, mut index) = (sequence.checked_sub(1)? / per_phase + 1, (sequence - 1) % per_phase);
        let (Group { kind: workload, rows, .. }, _) = self
            .groups(phase)
            .into_iter()
            .find(|(group, count)| index.checked_sub(group.slots * count).inspect(|&later| index = later).is_none())?;
        let gates = (workload == ExchangeKind::Decode).then_some(u64::from(self.0.gates));
        let layer = (index / gates.unwrap_or(1) % u64::from(self.0.layers)) as u32;
        Some(LinkPlace { phase, workload, rows, layer, gate: gates.map(|gates| (index % gates) as u32), sequence })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_number_names_its_phase_layer_and_size() {
        let (batch_rows, bulk_rows) = (vec![1, 3, 5, 7], vec![7, 512, 2049, 8192]);
        let shape = LinkShape { hidden: 5120, layers: 40, gates: 2, tokens: 2, batch_rows, bulk_rows, bulk_rounds: 8 };
        let schedule = Schedule::new(&shape).unwrap();
        assert_eq!((schedule.window_bytes(), schedule.cases().len(), schedule.place(0)), (160 << 20, 9, None));
        for (sequence, rows, words) in [
            (2, 1, "phase 1, decode layer 0 gate 1"),
            (160, 1, "phase 1, decode layer 39 gate 1"),
            (208 + 161, 3, "phase 2, batch layer 0"),
            (832, 8192, "phase 4, bulk layer 7"),
            (832 + 201, 7, "phase 5, bulk layer 0"),
        ] {
            let place = schedule.place(sequence).unwrap();
            assert_eq!((place.rows, place.to_string()), (rows, format!("{words}, sequence {sequence}")));
        }
        assert!(Schedule::new(&LinkShape { hidden: u32::MAX, bulk_rows: vec![u32::MAX], ..shape }).is_err());
    }
}
