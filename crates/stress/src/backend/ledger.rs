//! The bookkeeping of dispatch and combine, for back ends that only move bytes.

use crate::case::{Contract, Moe};
use crate::element::add_weighted;

/// One row that a dispatch sends out.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub token: usize,
    expert: i32,
    /// What combine multiplies the returned row by.
    weight: f32,
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// For each destination, in the order sent, which is the order in which rows come back.
    pub sent: Vec<Vec<Sent>>,
    pub result: Vec<u8>,
}

impl Ledger {
    /// Decides where each of `records` goes, and clears the result.
    pub fn route(&mut self, moe: &Moe, records: &[u8], owner: impl Fn(i32) -> Option<usize>, once_per_rank: bool) {
        self.sent.resize_with(moe.ranks, Vec::new);
        self.sent.iter_mut().for_each(Vec::clear);
        for (token, record) in records.chunks(moe.record_bytes()).enumerate() {
            for (expert, weight) in moe.choices(record) {
                let Some(rows) = owner(expert).map(|rank| &mut self.sent[rank]) else { continue };
                if !once_per_rank || rows.last().is_none_or(|last| last.token != token) {
                    rows.push(Sent {
                        token,
                        expert,
                        weight: if moe.contract == Contract::PerRank { 1.0 } else { weight },
                    });
                }
            }
        }
        self.result.clear();
        self.result.resize(records.len() / moe.record_bytes() * moe.combine_row_bytes(), 0);
    }

    /// Appends to `packed` the records that `rows` stand for.
    pub fn pack(moe: &Moe, records: &[u8], rows: &[Sent], packed: &mut Vec<u8>) {
        for row in rows {
            let first_id = packed.len() + moe.ids().start;
            packed.extend_from_slice(&records[row.token * moe.record_bytes()..][..moe.record_bytes()]);
            if moe.contract == Contract::PerExpert {
                packed[first_id..first_id + 4].copy_from_slice(&row.expert.to_le_bytes());
            }
        }
    }

    /// Adds to the result whole elements that stand `at` this offset in the rows that `peer` sends back.
    pub fn add_returned(&mut self, moe: &Moe, peer: usize, mut at: usize, mut bytes: &[u8]) {
        let (row_bytes, dtype) = (moe.combine_row_bytes(), moe.combine_dtype());
        while !bytes.is_empty() {
            let (row, column, part);
            (row, column) = (self.sent[peer][at / row_bytes], at % row_bytes);
            (part, bytes) = bytes.split_at(bytes.len().min(row_bytes - column));
            add_weighted(dtype, &mut self.result[row.token * row_bytes + column..][..part.len()], part, row.weight);
            at += part.len();
        }
    }
}
