//! The recipe of chaos that each trial of a loop gets.

use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::{Event, Trial};
use hangdog_search::chaos::{Lead, Learner, all_round};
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
    settled: Option<Lead>,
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
        let is_open = self.settled.as_ref().is_none_or(|lead| self.learner.has_disappointed(&lead.recipe));
        if spent.is_some_and(|spent| spent >= SHARE_FOR_LEARNING) && is_open {
            self.settled = self.learner.winner(|_| true);
        }
        // Every other trial is free for what learning has left undone.
        let is_spare = self.asked % 2 == 1;
        let is_measuring = !(self.learner.wants_plain(self.asked) || is_spare && is_open);
        match (wish, self.settled.as_ref().filter(|_| is_measuring)) {
            (Wish::Replay(recipe), _) => with_recipe(job, recipe, ChaosRole::Measure),
            _ if spent.is_none() => {
                with_recipe(job, &all_round(hangdog_trial::is_mpi_expected(job)), ChaosRole::Measure)
            }
            (_, Some(lead)) => match is_spare.then(|| self.learner.order_to_force(&lead.signature)).flatten() {
                Some(order) => with_recipe(job, &order, ChaosRole::Explore),
                None => with_recipe(job, &lead.recipe, ChaosRole::Measure),
            },
            _ => with_recipe(job, &self.learner.ask(seed, self.asked, |_| true).recipe, ChaosRole::Explore),
        }
    }
}
