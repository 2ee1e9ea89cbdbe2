//! Which experts each token chooses. Any rank can work out any other's routing, which makes the oracle.

use crate::case::{Contract, Moe};
use crate::random::Random;

/// The routing of one round.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub moe: Moe,
    random: Random,
    /// Every rank has `max_tokens`, and no expert is favoured.
    full: bool,
    /// Token counts are halved this many times.
    pub halvings: u32,
}

/// One rank's choices: for each token, `top_k` pairs of expert id and weight.
#[derive(Clone, Debug)]
pub struct Routes {
    top_k: usize,
    choices: Vec<(i32, f32)>,
}

impl Routes {
    pub fn tokens(&self) -> usize {
        self.choices.len() / self.top_k
    }

    pub fn of(&self, token: usize) -> &[(i32, f32)] {
        &self.choices[token * self.top_k..][..self.top_k]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[(i32, f32)]> {
        self.choices.chunks(self.top_k)
    }
}

impl Routing {
    pub fn new(moe: Moe, random: Random, full: bool) -> Self {
        Self { moe, random, full, halvings: 0 }
    }

    pub fn tokens(&self, rank: usize) -> usize {
        let mut random = self.random.fork(rank as u64).fork(0);
        let tokens = match random.below(8) {
            _ if self.full => self.moe.max_tokens,
            0 => 0,
            1 => self.moe.max_tokens,
            _ => 1 + random.below(self.moe.max_tokens),
        };
        tokens >> self.halvings
    }

    pub fn routes(&self, rank: usize) -> Routes {
        let Moe { ranks, experts_per_rank, top_k, contract, .. } = self.moe;
        let experts = ranks * experts_per_rank;
        let mut shared = self.random;
        let favourite = (!self.full && shared.one_in(4)).then(|| shared.below(ranks));
        let mut random = self.random.fork(rank as u64).fork(1);
        let mut later_choices = vec![0; ranks];
        let mut choices: Vec<(i32, f32)> = Vec::with_capacity(self.tokens(rank) * top_k);
        for _ in 0..self.tokens(rank) {
            let first = choices.len();
            for _ in 0..top_k {
                let mut expert = match favourite {
                    Some(rank) if random.one_in(2) => rank * experts_per_rank + random.below(experts_per_rank),
                    _ => random.below(experts),
                };
                while choices[first..].iter().any(|&(chosen, _)| chosen == expert as i32) {
                    expert = (expert + 1) % experts;
                }
                // Thirty-seconds, up to four of them: with the experts' gains, 32 choices sum exactly in bf16.
                choices.push((expert as i32, (1 + random.below(4)) as f32 / 32.0));
            }
            if contract == Contract::PerExpert {
                for (expert, _) in &mut choices[first + 1..] {
                    let sent = &mut later_choices[*expert as usize / experts_per_rank];
                    *sent += 1;
                    if *sent > self.moe.later_choices_capacity() {
                        *expert = -1;
                    }
                }
            }
            if self.moe.absent_ids {
                let is_unrouted = random.one_in(16);
                for (expert, _) in choices[first..].iter_mut().filter(|_| is_unrouted || random.one_in(4)) {
                    *expert = -1;
                }
            }
        }
        Routes { top_k, choices }
    }

    /// How many rows each rank is to receive.
    pub fn arrivals(&self) -> Vec<usize> {
        let mut rows = vec![0; self.moe.ranks];
        for source in 0..self.moe.ranks {
            let mut last_token = vec![usize::MAX; self.moe.ranks];
            for (token, choices) in self.routes(source).iter().enumerate() {
                for owner in choices.iter().filter_map(|&(expert, _)| self.moe.owner(expert)) {
                    rows[owner] += usize::from(self.moe.contract == Contract::PerExpert || last_token[owner] != token);
                    last_token[owner] = token;
                }
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::Dtype;

    #[test]
    fn rounds_vary_in_every_way_and_keep_within_capacity() {
        for contract in [Contract::PerRank, Contract::PerExpert] {
            let (dtype, ranks) = (Dtype::Bf16, 8);
            let moe = Moe {
                contract,
                dtype,
                ranks,
                max_tokens: 64,
                hidden: 32,
                experts_per_rank: 4,
                top_k: 4,
                scales: 0,
                scale_size: 4,
                absent_ids: false,
            };
            let (mut counts, mut skewed) = (Vec::new(), false);
            for round in 0..100 {
                let routing = Routing::new(moe, Random::new(1).fork(round), false);
                let routes = routing.routes(3);
                counts.push(routes.tokens());
                for choices in routes.iter() {
                    let repeats = |expert| choices.iter().filter(|choice| choice.0 == expert).count();
                    assert!(choices[0].0 >= 0 && choices.iter().all(|&(id, _)| id < 0 || repeats(id) == 1));
                }
                let arrivals = routing.arrivals();
                let most = *arrivals.iter().max().unwrap();
                assert!(most <= ranks * moe.rows_per_pair());
                skewed |= most * ranks > 2 * arrivals.iter().sum::<usize>();
            }
            assert!(
                skewed && counts.contains(&0) && counts.contains(&64) && counts.iter().any(|n| (1..64).contains(n))
            );
        }
    }
}
