//! Dispatch and combine, the way GPU libraries do them.
//!
//! Dispatch writes rows straight into the peer's inbox with no handshake. That is safe because no rank leaves a
//! combine before all have finished it, and a rank enters combine only after it has copied its inbox.

use super::rings::Traffic;
use super::{Embedded, Plant};
use crate::backend::ledger::Ledger;
use crate::case::{Contract, Moe};
use crate::error::{Error, Result};
use crate::payload::Expert;
use crate::transport::{Flag, Transport};
use hangdog_model::Workload;
use std::ops::Range;

/// Rows are gathered into puts of about this size.
const BATCH_BYTES: usize = 128 << 10;
/// An announcement holds the row count in its low bits and the generation above them.
const COUNT_BITS: u32 = 28;

/// Experts' outputs on their way back to the tokens' owners.
struct Returns<'a> {
    expert: Expert<'a>,
    arrivals: &'a [usize],
    ledger: &'a mut Ledger,
    rows: &'a mut Vec<u8>,
}

impl Returns<'_> {
    /// Has the experts work on `rows` of those that `peer` sent here.
    fn compute(&mut self, peer: usize, rows: Range<usize>) {
        let (row_bytes, first) = (self.expert.moe.combine_row_bytes(), self.arrivals[..peer].iter().sum::<usize>());
        self.rows.resize(self.rows.len().max(rows.len() * row_bytes), 0);
        rows.zip(self.rows.chunks_mut(row_bytes)).for_each(|(index, row)| self.expert.output(first + index, row));
    }
}

impl Traffic for Returns<'_> {
    fn outgoing_bytes(&self, peer: usize) -> usize {
        self.arrivals[peer] * self.expert.moe.combine_row_bytes()
    }

    fn incoming_bytes(&self, peer: usize) -> usize {
        self.ledger.sent[peer].len() * self.expert.moe.combine_row_bytes()
    }

    fn outgoing(&mut self, peer: usize, part: Range<usize>) -> &[u8] {
        let row_bytes = self.expert.moe.combine_row_bytes();
        self.compute(peer, part.start / row_bytes..part.end.div_ceil(row_bytes));
        &self.rows[part.start % row_bytes..][..part.len()]
    }

    fn incoming(&mut self, peer: usize, at: usize, bytes: &[u8]) {
        self.ledger.add_returned(self.expert.moe, peer, at, bytes);
    }
}

impl<T: Transport> Embedded<T> {
    pub(super) fn dispatch_rows(&mut self, moe: &Moe, records: &[u8]) -> Result<()> {
        self.generation += 1;
        let (plant, generation) = (self.plant, self.generation);
        let owner = |expert| match plant {
            Some(Plant::ForeignRow) => moe.owner(expert).map(|_| expert as usize % moe.ranks),
            _ => moe.owner(expert),
        };
        self.ledger.route(moe, records, owner, moe.contract == Contract::PerRank && plant != Some(Plant::DuplicateRow));
        let capacity = moe.rows_per_pair() - if plant == Some(Plant::DroppedRow) { moe.rows_per_pair() / 4 } else { 0 };
        self.ledger.sent.iter_mut().for_each(|rows| rows.truncate(capacity));

        if !(plant == Some(Plant::EmptyRank) && records.is_empty()) {
            self.send_rows(moe, records)?;
        }
        self.rings.wait_for_all(Flag::Announced, |announced| announced >> COUNT_BITS >= generation)?;
        self.arrivals.clear();
        for source in 0..moe.ranks {
            let announced = (self.rings.transport.flag(source, Flag::Announced) % (1 << COUNT_BITS)) as usize;
            let rows = if source == self.rings.rank { self.ledger.sent[source].len() } else { announced };
            if rows > moe.rows_per_pair() {
                return Err(Error::Failed(format!("rank {source} announced {rows} rows, more than it can send")));
            }
            self.arrivals.push(rows);
        }
        self.rings.wait_for_all(Flag::Landed, |landed| match plant {
            Some(Plant::StaleGeneration) => landed >= generation - 1,
            Some(Plant::GenerationWrap) => landed as u8 >= generation as u8,
            _ => landed >= generation,
        })
    }

    fn send_rows(&mut self, moe: &Moe, records: &[u8]) -> Result<()> {
        let rings = &mut self.rings;
        for peer in rings.peers() {
            let announcement = self.generation << COUNT_BITS | self.ledger.sent[peer].len() as u64;
            rings.transport.signal(peer, Flag::Announced, announcement)?;
        }
        for peer in rings.peers().chain([rings.rank]) {
            let mut offset = rings.window.inbox(rings.rank);
            for batch in self.ledger.sent[peer].chunks(BATCH_BYTES.div_ceil(moe.record_bytes())) {
                self.scratch.clear();
                Ledger::pack(moe, records, batch, &mut self.scratch);
                rings.transport.put(peer, offset, &self.scratch, None)?;
                rings.pulse.tick();
                offset += self.scratch.len();
            }
            rings.transport.signal(peer, Flag::Landed, self.generation)?;
        }
        Ok(())
    }

    pub(super) fn combine_rows(&mut self, expert: Expert) -> Result<()> {
        let (rank, row_bytes) = (self.rings.rank, expert.moe.combine_row_bytes());
        let plant = self.plant_in(Workload::DispatchCombine);
        let mut returns =
            Returns { expert, arrivals: &self.arrivals, ledger: &mut self.ledger, rows: &mut self.scratch };
        self.rings.exchange(&mut returns, plant)?;
        for index in 0..self.arrivals[rank] {
            returns.compute(rank, index..index + 1);
            returns.ledger.add_returned(expert.moe, rank, index * row_bytes, &returns.rows[..row_bytes]);
        }
        if plant == Some(Plant::SharedBuffer) {
            let offset = *self.shared_result.insert(self.rings.window.inbox((rank + 1) % expert.moe.ranks));
            self.rings.transport.put(rank, offset, &self.ledger.result, None)?;
        }
        let generation = self.generation;
        self.rings.peers().try_for_each(|peer| self.rings.transport.signal(peer, Flag::Combined, generation))?;
        self.rings.wait_for_all(Flag::Combined, |combined| combined >= generation)
    }
}
