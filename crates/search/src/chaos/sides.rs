//! Names the two sides of a race, by experiment.
//!
//! It begins with a place at which a stall makes the job fail. The other side is among the places that other threads
//! pass meanwhile: it is the last one before which the stalled thread can still be let go in time. The stall is then
//! moved on for as long as the job still fails, which brings it to the access that the other must not precede.
//! Nothing here knows of memory, so the two may as well meet at a lock, a file or a socket.

use super::scores::Scores;
use crate::Rate;
use hangdog_model::Signature;
use hangdog_model::chaos::{ForcedOrder, Race, RaceSide};
use hangdog_model::recipe::{Kind, Move, Place, Recipe, Turn};

const MOST_BEGINNINGS: usize = 8;
/// Places just after the other side must fail too, or it may only have been a place that shifts the timing.
const PLACES_CHECKED_BEYOND: usize = 3;
const FEWEST_TRIALS: u64 = 3;

/// Why a beginning has not led to a race.
enum Pause {
    Try(Recipe),
    DeadEnd,
}

pub enum Inquiry {
    Try(Recipe),
    Named(Box<Race>),
}

struct Experiment<'a> {
    scores: &'a Scores,
    signature: &'a Signature,
    hold: Move,
}

impl Experiment<'_> {
    fn recipe(&self, at: &Place, turn: Turn) -> Recipe {
        Recipe(vec![Move { at: Some(at.clone()), turn: Some(turn), ..self.hold.clone() }])
    }

    /// An order that only makes the job fail in another way is no cure.
    fn rate(&self, recipe: &Recipe) -> Rate {
        match recipe.0[0].turn {
            Some(Turn::Before(_)) => self.scores.rate_of_any_failure(recipe),
            _ => self.scores.rate(recipe, self.signature),
        }
    }

    /// That of the hold alone.
    fn usual_rate(&self) -> f64 {
        let rate = self.rate(&Recipe(vec![self.hold.clone()]));
        (rate.failures as f64 + 0.5) / (rate.trials as f64 + 1.0)
    }

    fn has_failed(&self, recipe: &Recipe) -> bool {
        self.rate(recipe).estimate() > self.usual_rate() / 4.0
    }

    /// One failure is enough for a yes, and a no takes as many passes as would seldom come by chance.
    fn fails(&self, recipe: &Recipe) -> Result<bool, Pause> {
        let enough = (0.05f64.ln() / (-self.usual_rate()).ln_1p()).ceil().clamp(FEWEST_TRIALS as f64, 12.0) as u64;
        match self.has_failed(recipe) {
            false if self.rate(recipe).trials < enough => Err(Pause::Try(recipe.clone())),
            has_failed => Ok(has_failed),
        }
    }

    fn intruder(&self, at: &Place) -> Result<Place, Pause> {
        let alone = Recipe(vec![self.hold.clone()]);
        let passed = self.scores.passed(&alone);
        if !self.fails(&alone)? || passed.is_empty() {
            return Err(if self.scores.tries(&alone) < FEWEST_TRIALS { Pause::Try(alone) } else { Pause::DeadEnd });
        }
        let recipes: Vec<Recipe> = passed.iter().map(|place| self.recipe(at, Turn::Before(place.clone()))).collect();
        let is_tried = |index: &usize| self.scores.tries(&recipes[*index]) > 0;
        let cured = (0..recipes.len()).filter(is_tried).rfind(|&index| !self.has_failed(&recipes[index]));
        let from = cured.map_or(0, |index| index + 1);
        let too_late = (from..recipes.len()).find(is_tried).unwrap_or(recipes.len());
        let beyond = (from..recipes.len()).take(PLACES_CHECKED_BEYOND).find(|index| !is_tried(index));
        if let Some(index) = (from < too_late).then_some(from.midpoint(too_late)).or(beyond) {
            return Err(Pause::Try(recipes[index].clone()));
        }
        let cured = cured.ok_or(Pause::DeadEnd)?;
        self.fails(&recipes[cured]).map(|_| passed[cured].clone())
    }

    fn end_of_window(&self, at: &Place, intruder: &Place) -> Result<Place, Pause> {
        let fails_at = |place: &Place| self.fails(&self.recipe(place, Turn::After(intruder.clone())));
        let mut last = fails_at(at)?.then_some(at).ok_or(Pause::DeadEnd)?;
        let mut is_shut = false;
        for next in self.scores.followed(&self.recipe(at, Turn::Before(intruder.clone()))) {
            let recipe = self.recipe(next, Turn::After(intruder.clone()));
            // One place may be passed too seldom to be held at, so the one after it gets a trial too.
            let fails =
                if is_shut && self.scores.tries(&recipe) > 0 { self.has_failed(&recipe) } else { fails_at(next)? };
            match (fails, is_shut) {
                (true, _) => (last, is_shut) = (next, false),
                (false, false) => is_shut = true,
                (false, true) => break,
            }
        }
        Ok(last.clone())
    }

    fn race(&self) -> Result<Race, Pause> {
        let at = self.hold.at.as_ref().ok_or(Pause::DeadEnd)?;
        let intruder = self.intruder(at)?;
        let window = self.end_of_window(at, &intruder)?;
        let [failing, other] = [Turn::After, Turn::Before].map(|turn| self.recipe(&window, turn(intruder.clone())));
        if !self.fails(&failing)? {
            return Err(Pause::DeadEnd);
        } else if self.rate(&failing).failures < FEWEST_TRIALS {
            return Err(Pause::Try(failing));
        } else if self.fails(&other)? {
            // One failure may be the job's own bad luck.
            return Err(if self.rate(&other).failures < 2 { Pause::Try(other) } else { Pause::DeadEnd });
        }
        let side = |place: Place| {
            let place = place.to_string();
            RaceSide { stack: self.scores.stacks.get(&place).cloned().unwrap_or_default(), place }
        };
        let forced = |recipe: Recipe| {
            let Rate { failures, trials } = self.rate(&recipe);
            ForcedOrder { recipe: recipe.to_string(), failures, trials }
        };
        let (window, intruder, failing, other) = (side(window), side(intruder), forced(failing), forced(other));
        Ok(Race { signature: self.signature.clone(), window, intruder, failing, other })
    }
}

/// Each stall at one place that has often given the failure, as a hold, in the order in which they were found.
fn beginnings(scores: &Scores, signature: &Signature) -> Vec<Move> {
    let mut holds: Vec<Move> = Vec::new();
    for lead in scores.leads(|other| other == signature) {
        let [step] = &lead.recipe.0[..] else { continue };
        let is_often = lead.rate.estimate() >= if lead.rate.failures > 1 { 0.25 } else { 0.5 };
        let is_new = !holds.iter().any(|hold| hold.at == step.at && hold.victim == step.victim);
        if step.kind.stops_in_code() && step.at.is_some() && step.turn.is_none() && is_often && is_new {
            holds.push(Move { at: step.at.clone(), length: step.length, ..Move::new(Kind::Hold, step.victim.clone()) });
        }
    }
    holds.truncate(MOST_BEGINNINGS);
    holds
}

/// `None` while no place is known that could lead to the two sides.
pub fn inquire(scores: &Scores, signature: &Signature) -> Option<Inquiry> {
    let mut next = None;
    for hold in beginnings(scores, signature) {
        match (Experiment { scores, signature, hold }).race() {
            Ok(race) => return Some(Inquiry::Named(Box::new(race))),
            Err(Pause::Try(recipe)) => next = next.or(Some(recipe)),
            Err(Pause::DeadEnd) => {}
        }
    }
    next.map(Inquiry::Try)
}

/// Whether every place that is worth it has been followed up.
pub fn is_exhausted(scores: &Scores, signature: &Signature) -> bool {
    beginnings(scores, signature).len() == MOST_BEGINNINGS && inquire(scores, signature).is_none()
}
