//! Shares a run's time among its cases. It has no clock: it is told how long each order took.

use super::message::Order;
use std::time::Duration;

/// A long run goes round all cases in turns of about this length, so that a fault in the last is not left for last.
const TURN_SECONDS: f64 = 1.0;
/// An order is kept this short, so that wrong data ends the run promptly.
const ORDER_SECONDS: f64 = 0.1;
/// The mixed bursts' share, for each case's one.
const MIXED_WEIGHT: f64 = 0.2;
/// Time never cuts a burst shorter than this.
const SHORTEST_BURST: u32 = 4;

/// One case, or the mixture of all.
struct Slot {
    cases: Vec<usize>,
    weight: f64,
    /// The work of one round, in bytes.
    cost: f64,
    bursts: u64,
    seconds_per_round: Option<f64>,
}

pub struct Schedule {
    slots: Vec<Slot>,
    rounds: u32,
    may_shorten: bool,
    budget: f64,
    spent: f64,
    /// Counted over all passes.
    turn: usize,
    turns: usize,
    /// Of the turns from this one on.
    weight_left: f64,
    /// When the current turn ends, once it has begun.
    turn_end: Option<f64>,
    /// Work done and time taken, to guess at a case that has not run yet.
    history: (f64, f64),
}

pub enum Next {
    /// For the slot with this index: a case's place among those scheduled, or their number for the mixture.
    Run(usize, Order),
    /// That slot has had its last turn.
    Finished(usize),
}

impl Schedule {
    /// `cases` are pairs of index and cost. Each gets at least one burst, whatever the budget.
    pub fn new(cases: &[(usize, f64)], mixed: bool, budget: Duration, rounds: u32, may_shorten: bool) -> Self {
        let slot = |cases, weight, cost| Slot { cases, weight, cost, bursts: 0, seconds_per_round: None };
        let mut slots = Vec::from_iter(cases.iter().map(|&(index, cost)| slot(vec![index], 1.0, cost)));
        if mixed && cases.len() > 1 {
            let (count, total) = (cases.len() as f64, cases.iter().map(|case| case.1).sum::<f64>());
            slots.push(slot(cases.iter().map(|case| case.0).collect(), (MIXED_WEIGHT * count).max(1.0), total / count));
        }
        let budget = budget.as_secs_f64();
        let weight: f64 = slots.iter().map(|slot| slot.weight).sum();
        let passes = (budget / TURN_SECONDS / weight).clamp(1.0, 1e9).floor();
        let (turns, weight_left, history) = (passes as usize * slots.len(), passes * weight, (1e7, 1e-2));
        Self { slots, rounds, may_shorten, budget, spent: 0.0, turn: 0, turns, weight_left, turn_end: None, history }
    }

    pub fn next(&mut self) -> Option<Next> {
        while self.turn < self.turns {
            let (count, index) = (self.slots.len(), self.turn % self.slots.len());
            let later_passes = (self.turns - self.turn - 1) / count;
            let slot = &self.slots[index];
            let share = slot.weight / self.weight_left.max(slot.weight);
            let turn_end = *self.turn_end.get_or_insert(self.spent + (self.budget - self.spent) * share);
            let (left, full) = (turn_end - self.spent, f64::from(self.rounds));
            let order = |bursts, rounds| {
                Some(Next::Run(index, Order { cases: slot.cases.clone(), first_burst: slot.bursts, bursts, rounds }))
            };
            match slot.seconds_per_round {
                None if self.may_shorten => {
                    // Generous, since the small cases around it can give up their time.
                    let affordable = 4.0 * left / (slot.cost * self.history.1 / self.history.0);
                    return order(1, (affordable as u32).max(SHORTEST_BURST).min(self.rounds));
                }
                None => return order(1, self.rounds),
                // A burst that outlasts the turn still runs if the run has time, or later passes would leave it out.
                Some(pace)
                    if left > 0.5 * pace * full
                        || (left > 0.0 && later_passes > 0 && self.budget - self.spent > 2.0 * pace * full) =>
                {
                    return order(
                        ((left.min(ORDER_SECONDS) / (pace * full)) as u64).clamp(1, 4 * slot.bursts + 1),
                        self.rounds,
                    );
                }
                Some(_) => (self.turn, self.turn_end) = (self.turn + 1, None),
            }
            self.weight_left -= slot.weight;
            if later_passes == 0 {
                return Some(Next::Finished(index));
            }
        }
        None
    }

    /// The last order `took` this long, and the run is now `spent` old.
    pub fn record(&mut self, order: &Order, took: Duration, spent: Duration) {
        let index = self.turn % self.slots.len();
        let (slot, rounds) = (&mut self.slots[index], order.bursts as f64 * f64::from(order.rounds));
        slot.bursts += order.bursts;
        slot.seconds_per_round = Some((took.as_secs_f64() / rounds).max(1e-9));
        self.history = (self.history.0 + slot.cost * rounds, self.history.1 + took.as_secs_f64());
        self.spent = spent.as_secs_f64();
    }

    /// How much of the run is over, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        (self.spent / self.budget).min((self.turn + 1) as f64 / self.turns as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs at a nanosecond a byte. Gives the total time and, for each slot, the lengths of its bursts.
    fn simulate(costs: &[f64], budget: f64, may_shorten: bool) -> (f64, Vec<Vec<u32>>) {
        let cases = Vec::from_iter(costs.iter().copied().enumerate());
        let mut schedule = Schedule::new(&cases, true, Duration::from_secs_f64(budget), 58, may_shorten);
        let (mut spent, mut bursts, mut finished) = (Duration::ZERO, vec![Vec::new(); costs.len() + 1], Vec::new());
        while let Some(next) = schedule.next() {
            match next {
                Next::Finished(slot) => finished.push(slot),
                Next::Run(slot, order) => {
                    let cost = order.cases.iter().map(|&case| costs[case]).sum::<f64>() / order.cases.len() as f64;
                    let took = Duration::from_secs_f64(cost * 1e-9 * order.bursts as f64 * f64::from(order.rounds));
                    spent += took;
                    assert_eq!(order.first_burst, bursts[slot].len() as u64);
                    bursts[slot].extend((0..order.bursts).map(|_| order.rounds));
                    schedule.record(&order, took, spent);
                }
            }
        }
        assert_eq!(finished, Vec::from_iter(0..=costs.len()));
        (spent.as_secs_f64(), bursts)
    }

    #[test]
    fn the_budget_is_kept_and_every_case_gets_its_share() {
        for budget in [10.0, 600.0] {
            let (spent, bursts) = simulate(&[1e4, 4e7, 1e5, 1e6], budget, true);
            assert!((spent / budget - 1.0).abs() < 0.1, "{spent} of {budget}");
            assert!(bursts[0].len() as f64 * 58e-5 > budget / 10.0);
            assert!(bursts[1].len() as f64 * 58.0 * 0.04 > budget / 10.0);
            assert!(bursts.iter().flatten().all(|&rounds| rounds == 58));
        }
    }

    #[test]
    fn every_case_runs_however_short_the_budget() {
        let lengths = |may_shorten| simulate(&[1e8, 1e8], 0.01, may_shorten).1;
        assert_eq!(lengths(true), [[SHORTEST_BURST]; 3]);
        assert_eq!(lengths(false), [[58]; 3]);
    }
}
