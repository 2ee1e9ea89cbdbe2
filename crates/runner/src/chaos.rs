//! The recipe of chaos that each trial of a loop gets.

use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::{Event, Trial};
use hangdog_search::chaos::{Learner, all_round};
use hangdog_sys::error::Result;
use hangdog_trial::{ChaosOrder, Job};
use std::path::Path;

/// The rest of a budget goes to measuring the winner.
const SHARE_FOR_LEARNING: f64 = 0.7;

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Learn,
    Replay(Recipe),
}

pub fn with_recipe(job: &Job, recipe: &Recipe, role: ChaosRole) -> Job {
    Job { chaos: Some(ChaosOrder { recipe: recipe.to_string(), role, seed: 0 }), ..job.clone() }
}

/// Learns for most of a run, and then measures what it has learned on fresh trials.
pub(crate) struct Schedule {
    learner: Learner,
    settled: Option<Recipe>,
    asked: u64,
}

impl Schedule {
    /// Goes on from the trials of a record that is resumed.
    pub fn resuming(record: Option<&Path>) -> Result<Schedule> {
        let mut schedule = Schedule { learner: Learner::new(false), settled: None, asked: 0 };
        let replay = |event| {
            if let Event::Trial(trial) = event {
                schedule.tell(&trial);
                schedule.asked = schedule.asked.max(trial.number);
            }
        };
        record.map(|folder| hangdog_record::read(folder, replay)).transpose()?;
        Ok(schedule)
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
            _ if spent.is_none() => {
                with_recipe(job, &all_round(hangdog_trial::is_mpi_expected(job)), ChaosRole::Measure)
            }
            (_, Some(recipe)) if !self.learner.wants_plain(self.asked) => with_recipe(job, recipe, ChaosRole::Measure),
            _ => with_recipe(job, &self.learner.ask(seed, self.asked, |_| true).recipe, ChaosRole::Explore),
        }
    }
}
