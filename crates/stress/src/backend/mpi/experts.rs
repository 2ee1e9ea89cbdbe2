//! Dispatch and combine as MPI programs write them: an all-to-all of counts, and then one of rows each way.

use super::Mpi;
use crate::backend::ledger::Ledger;
use crate::case::{Contract, Moe, Op};
use crate::error::{Error, Result};
use crate::payload::{Expert, POISON};
use hangdog_model::Dtype;

impl Mpi {
    pub(super) fn dispatch_rows(&mut self, moe: &Moe, records: &[u8]) -> Result<()> {
        self.ledger.route(moe, records, |expert| moe.owner(expert), moe.contract == Contract::PerRank);
        let departures = Vec::from_iter(self.ledger.sent.iter().map(Vec::len));
        let counts = Vec::from_iter(departures.iter().flat_map(|&rows| (rows as u32).to_le_bytes()));
        let mut announced = vec![POISON; counts.len()];
        let pending = self.session.start_collective(Op::AllToAll, Dtype::I32, &counts, &mut announced)?;
        self.session.wait(pending)?;
        self.arrivals = announced.as_chunks().0.iter().map(|&count| u32::from_le_bytes(count) as usize).collect();
        if let Some(source) = self.arrivals.iter().position(|&rows| rows > moe.rows_per_pair()) {
            let rows = self.arrivals[source];
            return Err(Error::Failed(format!(
                "the all-to-all of row counts gave {rows} for rank {source}, which never sent that"
            )));
        }
        self.outgoing.clear();
        self.ledger.sent.iter().for_each(|rows| Ledger::pack(moe, records, rows, &mut self.outgoing));
        self.session.exchange_rows(
            moe.record_bytes(),
            (&self.outgoing, &departures),
            (&mut self.incoming, &self.arrivals),
        )
    }

    pub(super) fn combine_rows(&mut self, expert: Expert) -> Result<()> {
        let row_bytes = expert.moe.combine_row_bytes();
        self.outgoing.resize(self.arrivals.iter().sum::<usize>() * row_bytes, 0);
        self.outgoing.chunks_mut(row_bytes).enumerate().for_each(|(index, row)| expert.output(index, row));
        let returning = Vec::from_iter(self.ledger.sent.iter().map(Vec::len));
        self.session.exchange_rows(row_bytes, (&self.outgoing, &self.arrivals), (&mut self.incoming, &returning))?;
        let mut rest = &self.incoming[..];
        for (peer, rows) in returning.into_iter().enumerate() {
            let returned;
            (returned, rest) = rest.split_at(rows * row_bytes);
            self.ledger.add_returned(expert.moe, peer, 0, returned);
        }
        Ok(())
    }
}
