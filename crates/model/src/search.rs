//! What a search stores about each of its trials, and the answer it publishes.

use serde::{Deserialize, Serialize};

/// What a trial says about the failure that a search hunts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Hit,
    /// The trial passed.
    Miss,
    /// Another failure cut the trial short.
    Other,
    Slow,
    /// The build failed, or the job exited 125.
    Skip,
}

impl Outcome {
    /// `None` if the trial shows neither the failure nor its absence.
    pub fn as_hit(self) -> Option<bool> {
        matches!(self, Self::Hit | Self::Miss).then_some(self == Self::Hit)
    }
}

/// A trial's place in a confirmation: one toss of the coin, and the trials that it buys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub gate: u32,
    pub first_trial: u64,
    /// 0 is the subject, and the rest are its controls.
    pub arm: usize,
    /// The last control that the coin could have chosen.
    pub last_arm: usize,
    /// How much likelier each control was than the subject.
    pub control_odds: f64,
    /// The block ends at its first hit or after this many misses.
    pub length: u32,
    pub left: u32,
    pub trials_run: u32,
}

/// The first `prefix` items of a list, and then those at the `extra` positions, counted from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sublist {
    pub prefix: usize,
    /// Ascending, and past the prefix.
    pub extra: Vec<usize>,
}

impl Sublist {
    pub fn new(prefix: usize, extra: impl IntoIterator<Item = usize>) -> Self {
        let mut extra: Vec<usize> = extra.into_iter().filter(|&item| item >= prefix).collect();
        extra.sort_unstable();
        let adjoining = extra.iter().zip(prefix..).take_while(|&(&item, next)| item == next).count();
        Self { prefix: prefix + adjoining, extra: extra.split_off(adjoining) }
    }

    pub fn contains(&self, item: usize) -> bool {
        item < self.prefix || self.extra.binary_search(&item).is_ok()
    }

    pub fn len(&self) -> usize {
        self.prefix + self.extra.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.prefix).chain(self.extra.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Before,
    After,
}

/// What a commit did to the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Broke,
    Fixed,
}
