//! `--chaos`: the flag, and the recipe that each trial of `run` gets.

use crate::error::{Error, Result};
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::{Event, Trial};
use hangdog_search::chaos::{Learner, all_round};
use hangdog_trial::{ChaosOrder, Job};

const LEARN: &str = "learn";
/// The rest of a budget goes to measuring the winner.
const SHARE_FOR_LEARNING: f64 = 0.7;

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Learn,
    Replay(Recipe),
}

fn wish(text: &str) -> Result<Wish> {
    let refuse =
        |problem| Error::usage(problem).hint("write it like stall:rank1,for=10ms,every=5ms; a bare --chaos finds one");
    if text == LEARN { Ok(Wish::Learn) } else { text.parse().map(Wish::Replay).map_err(refuse) }
}

#[derive(clap::Args, Clone, Debug)]
pub struct ChaosOption {
    /// Perturb the job's timing, and learn what makes it fail; or replay a recipe
    #[arg(long, value_name = "RECIPE", num_args = 0..=1, require_equals = true, default_missing_value = LEARN, value_parser = wish)]
    pub chaos: Option<Wish>,
}

pub fn with_recipe(job: &Job, recipe: &Recipe, role: ChaosRole) -> Job {
    Job { chaos: Some(ChaosOrder { recipe: recipe.to_string(), role, seed: 0 }), ..job.clone() }
}

/// Learns for most of a run, and then measures what it has learned on fresh trials.
pub struct Schedule {
    learner: Learner,
    settled: Option<Recipe>,
    asked: u64,
}

impl Schedule {
    pub fn new() -> Schedule {
        Schedule { learner: Learner::new(false), settled: None, asked: 0 }
    }

    pub fn replay(&mut self, event: &Event) {
        if let Event::Trial(trial) = event {
            self.tell(trial);
            self.asked = self.asked.max(trial.number);
        }
    }

    pub fn tell(&mut self, trial: &Trial) {
        self.learner.tell(trial);
    }

    /// `spent` is the share of the run's budget that is gone, or nothing if it has just one trial.
    pub fn perturb(&mut self, job: &Job, wish: &Wish, seed: u64, spent: Option<f64>) -> Job {
        self.asked += 1;
        if spent.is_some_and(|spent| spent >= SHARE_FOR_LEARNING) && self.settled.is_none() {
            self.settled = self.learner.winner(|_| true).map(|lead| lead.recipe);
        }
        match (wish, &self.settled) {
            (Wish::Replay(recipe), _) => with_recipe(job, recipe, ChaosRole::Measure),
            _ if spent.is_none() => with_recipe(job, &all_round(), ChaosRole::Measure),
            (_, Some(recipe)) if !self.learner.wants_plain(self.asked) => with_recipe(job, recipe, ChaosRole::Measure),
            _ => with_recipe(job, &self.learner.ask(seed, self.asked, |_| true).recipe, ChaosRole::Explore),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOVE: &str = "(stall|call|spot|late|nice|x)(:(each|rank[0-9]{1,11}|[a-z+é]{0,3}@[0-9]|thread1))?\
        (,(for|every|from|until)=([0-9]{1,4}|0?\\.[0-9]{1,7}|1e[0-9]{1,3}|-1|inf)(us|ms|s|h)|,at=(a.so@0x[0-9a-f]{1,17}|before-.{0,3})){0,3}";

    proptest::proptest! {
        #![proptest_config(crate::fuzz::cases(1000))]

        #[test]
        fn a_recipe_that_is_taken_reads_back_the_same(moves in proptest::collection::vec(MOVE, 1..3), junk in ".{0,20}") {
            for recipe in [moves.join("+"), junk].iter().flat_map(|text| text.parse::<Recipe>()) {
                assert_eq!(recipe.to_string().parse().as_ref(), Ok(&recipe), "{}", recipe.describe());
            }
        }
    }
}
