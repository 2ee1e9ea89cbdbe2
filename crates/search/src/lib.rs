//! Failure rates, and the searches that corner a flaky failure. No I/O, clock or ambient randomness:
//! a [`Search`] asks for a trial and is told the outcome.
//!
//! This crate is internal to hangdog and has no stable interface.

pub mod bad_hosts;
pub mod bisect;
pub mod chaos;
mod contrast;
mod cost;
mod doubts;
mod engine;
mod evidence;
mod excess;
mod gate;
mod history;
pub mod isolate;
mod outcome;
mod rate;
pub mod shrink;
mod timing;
pub mod verify;

pub use contrast::Contrast;
pub use cost::{Move, Stage};
pub use doubts::Circumstances;
pub use engine::{Conclusion, Engine, Phase, Problem, SMALLEST_CHANGE, Search, Settings, Suspect, Trial};
pub use excess::chance_of_excess;
pub use history::History;
pub use outcome::{Obstacle, Outcome, Tally};
pub use rate::Rate;

/// The first of the options with the highest score.
fn best_by<T>(options: impl IntoIterator<Item = T>, score: impl Fn(&T) -> f64) -> Option<T> {
    let scored = options.into_iter().map(|option| (score(&option), option));
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, option)| option)
}

/// Leaves the `most` highest scores, highest first.
fn keep_best<T>(options: &mut Vec<T>, most: usize, score: impl Fn(&T) -> f64) {
    let highest_first = |a: &T, b: &T| score(b).total_cmp(&score(a));
    if most < options.len() {
        options.select_nth_unstable_by(most, highest_first);
        options.truncate(most);
    }
    options.sort_by(highest_first);
}
