//! Learns which perturbation makes a job fail: tries the menu, follows up what failed, and varies the best.

mod menu;
mod scores;
mod sides;
mod suspects;

use hangdog_model::Signature;
pub use menu::all_round;
pub use scores::{Lead, Scores};

use crate::{Settings, best_by};
use fastrand::Rng;
use hangdog_model::chaos::Artefact;
use hangdog_model::recipe::{Kind, LONG_STALL, Move, Recipe, Victim};
use hangdog_model::{Trial, Verdict};
use menu::{Menu, choose, synchronous_sends};
use sides::{Inquiry, inquire};
use std::collections::BTreeMap;
use std::time::Duration;
use suspects::Suspects;

/// One trial in this many is left alone, to learn the job and to compare with.
const PLAIN_ONE_IN: u64 = 16;
/// Single moves have had their turn after this many trials, and pairs get a share.
const PAIRS_AFTER: u64 = 80;
const SHARE_OF_SPOTS: f64 = 0.5;
/// A job that runs Python has the lines of its libraries to stall at, as well as its own.
const SHARE_OF_LINES: f64 = 0.68;
/// Of those.
const SHARE_IN_LIBRARIES: f64 = 0.35;
/// Once something fails, the share of the trials that go to naming its two sides.
const SHARE_FOR_SIDES: f64 = 0.7;
/// Each of the two orders is forced this often.
const TRIALS_OF_AN_ORDER: u64 = 20;
/// A recipe that was settled on is judged after this many fresh trials.
const FRESH_TRIALS: u64 = 3;
const HARD_TO_BEAT: f64 = 0.85;
/// There is little to gain above this rate.
const GOOD_ENOUGH: f64 = 0.7;

#[derive(Clone, Debug)]
pub struct Choice {
    pub recipe: Recipe,
    /// The lead that it repeats or varies.
    pub follows: Option<Lead>,
}

/// Chooses recipes, and learns which provoke a failure. Its state changes only when it is told of a trial, so a record
/// replays by telling alone.
#[derive(Default)]
pub struct Learner {
    menu: Menu,
    pub scores: Scores,
    tries: BTreeMap<(Kind, Victim), u32>,
    suspects: Suspects,
    /// Without code of the user's own, `spot` has nowhere to stall.
    has_own_code: bool,
    has_lines: bool,
}

/// Such a recipe failed for the places that it drew, and one near it is no likelier to draw them.
fn is_a_lottery(recipe: &Recipe) -> bool {
    recipe.0.iter().any(|step| step.kind.stops_in_code() && step.at.is_none())
}

impl Learner {
    pub fn new(is_for_a_search: bool) -> Learner {
        Learner { menu: Menu { is_for_a_search, ..Menu::default() }, ..Learner::default() }
    }

    pub fn tell(&mut self, trial: &Trial) {
        let Some((recipe, run)) = self.scores.add(trial).zip(trial.chaos.as_ref()) else { return };
        recipe.0.iter().for_each(|step| *self.tries.entry((step.kind, step.victim.clone())).or_default() += 1);
        if recipe.is_plain() && (trial.verdict == Verdict::Pass || self.menu.healthy.is_none()) {
            self.menu.cast = run.cast.iter().flat_map(|victim| victim.parse()).collect();
        }
        // The quickest, since load only ever adds.
        if recipe.is_plain() && trial.verdict == Verdict::Pass {
            let took = Duration::try_from_secs_f64(trial.seconds).unwrap_or_default().max(Duration::from_millis(1));
            self.menu.healthy = Some(self.menu.healthy.map_or(took, |known| known.min(took)));
        }
        self.has_own_code |= run.has_own_code;
        self.has_lines |= run.has_lines;
        self.menu.uses_mpi |= run.records_mpi;
        if let Some(finding) = trial.finding.as_ref().filter(|_| run.artefact.is_none()) {
            self.suspects.add(&finding.signature, &recipe, run, &self.menu);
        }
        if let [step] = &recipe.0[..]
            && step.at.is_some()
            && !step.victim.is_group()
            && run.stall_count == 0
        {
            self.suspects.widen(step);
        }
        let longest = Some(recipe.longest_stall()).filter(|longest| *longest >= LONG_STALL);
        if let Some(longest) = longest.filter(|_| run.artefact == Some(Artefact::OwnTimeout)) {
            self.menu.too_long = Some(self.menu.too_long.map_or(longest, |known| known.min(longest)));
        }
    }

    pub fn wants_plain(&self, number: u64) -> bool {
        number.is_multiple_of(PLAIN_ONE_IN) || self.scores.tries(&Recipe::default()) == 0
    }

    /// `number` differs for each trial. Only failures that are wanted are pursued.
    pub fn ask(&self, seed: u64, number: u64, is_wanted: impl Fn(&Signature) -> bool) -> Choice {
        let rng = &mut Settings { seed, min_rate: 0.0 }.rng_for(number);
        let leader = best_by(self.scores.leads(&is_wanted), |lead| lead.worth(1.0));
        let mean = leader.as_ref().map_or(0.0, |lead| lead.mean);
        let (repeat, vary) = match mean {
            GOOD_ENOUGH.. => (0.85, 0.5),
            _ => ((2.0 * mean).clamp(0.1, 0.5), (4.0 * mean).clamp(0.45, 0.9)),
        };
        let recipe = match leader.as_ref().map(|lead| &lead.recipe) {
            _ if self.wants_plain(number) => Some(Recipe::default()),
            // One trial mostly settles whether the job lives on buffering. A search hunts a failure that it has seen.
            None if self.menu.uses_mpi
                && !self.menu.is_for_a_search
                && self.scores.tries(&synchronous_sends()) == 0 =>
            {
                Some(synchronous_sends())
            }
            Some(_) if let Some(next) = leader.as_ref().and_then(|lead| self.towards_sides(lead, rng)) => Some(next),
            Some(_) if let Some(pinned) = self.pin(mean, &is_wanted, rng) => Some(pinned),
            Some(leader) if rng.f64() < repeat => Some(leader.clone()),
            Some(leader) if rng.f64() < vary && (self.menu.is_for_a_search || !is_a_lottery(leader)) => {
                self.vary(leader, rng)
            }
            _ => None,
        };
        recipe.map_or_else(
            || Choice { recipe: self.explore(rng), follows: None },
            |recipe| Choice { recipe, follows: leader },
        )
    }

    /// A trial that helps to name the two sides of the leader's failure, if it is the turn of one.
    fn towards_sides(&self, leader: &Lead, rng: &mut Rng) -> Option<Recipe> {
        let is_wanted = |signature: &Signature| *signature == leader.signature;
        if self.menu.is_for_a_search || rng.f64() > SHARE_FOR_SIDES {
            None
        } else if inquire(&self.scores, &leader.signature).is_some() {
            self.order_to_force(&leader.signature)
        } else if leader.mean < GOOD_ENOUGH || !self.may_find_places() || self.has_given_up_on_sides(&leader.signature)
        {
            None
        } else {
            // A recipe that works may yet name no place.
            self.pin(0.0, is_wanted, rng).or_else(|| {
                let step = leader.recipe.0.first().filter(|step| step.kind.has_length() && rng.f64() < 0.7)?;
                let order = Move { length: step.length, ..Move::new(Kind::Order, Victim::Threads) };
                let spots = self.menu.spots(Kind::Spot).into_iter().map(|(recipe, _)| recipe);
                let mut alike =
                    spots.filter(|spot| (&spot.0[0].victim, spot.0[0].length) == (&step.victim, step.length));
                alike.next().filter(|_| rng.bool()).or(Some(Recipe(vec![order])))
            })
        }
    }

    /// The next trial that naming the two sides needs, once a place is known to begin from.
    pub fn order_to_force(&self, signature: &Signature) -> Option<Recipe> {
        match inquire(&self.scores, signature)? {
            Inquiry::Try(recipe) => Some(recipe),
            Inquiry::Named(race) => {
                let least_tried = [race.failing, race.other].into_iter().min_by_key(|order| order.trials)?;
                least_tried.recipe.parse().ok().filter(|_| least_tried.trials < TRIALS_OF_AN_ORDER)
            }
        }
    }

    pub fn has_given_up_on_sides(&self, signature: &Signature) -> bool {
        sides::is_exhausted(&self.scores, signature) || !self.may_find_places()
    }

    /// How often moves that need code of the user's own have been tried without finding any.
    fn tries_in_vain(&self) -> u32 {
        let in_vain = self.tries.iter().filter(|((kind, _), _)| kind.stops_in_code() && !self.has_own_code);
        in_vain.map(|(_, tries)| tries).sum()
    }

    fn may_find_places(&self) -> bool {
        self.tries_in_vain() < 4
    }

    /// Whether the fresh trials of a recipe that was settled on leave much to gain.
    pub fn has_disappointed(&self, recipe: &Recipe) -> bool {
        let (_, rate) = self.scores.fresh(recipe);
        rate.trials >= FRESH_TRIALS && rate.estimate() < HARD_TO_BEAT
    }

    /// Tries out the places of recent failures, each once, and the more eagerly the more there is to gain.
    fn pin(&self, best_rate: f64, is_wanted: impl Fn(&Signature) -> bool, rng: &mut Rng) -> Option<Recipe> {
        (rng.f64() < (1.0 - best_rate).min(0.6)).then_some(())?;
        let [singles, several] = self.suspects.recipes(is_wanted, rng).map(|mut recipes| {
            recipes.retain(|(recipe, _)| self.scores.tries(recipe) < 3);
            self.least_tried(recipes, rng)
        });
        if rng.f64() < 0.25 { several.or(singles) } else { singles }
    }

    /// Now and then twice, since the right victim is no better with too short a stall, nor the other way round.
    fn vary(&self, recipe: &Recipe, rng: &mut Rng) -> Option<Recipe> {
        let near = self.least_tried(self.menu.near(recipe, rng), rng)?;
        if rng.f64() < 0.35 { self.least_tried(self.menu.near(&near, rng), rng) } else { Some(near) }
    }

    fn least_tried(&self, mut recipes: Vec<(Recipe, f64)>, rng: &mut Rng) -> Option<Recipe> {
        recipes.retain(|(recipe, _)| self.menu.allows(recipe));
        recipes.iter_mut().for_each(|(recipe, weight)| *weight /= (1.0 + self.scores.tries(recipe) as f64).powi(2));
        choose(recipes, rng)
    }

    fn explore(&self, rng: &mut Rng) -> Recipe {
        let hope = f64::from(1 + self.tries_in_vain()).powi(-2);
        // The interpreter changes threads seldom, so few of Python's races need an order.
        let share_of_orders = self.menu.share_of_orders() / if self.has_lines { 3.0 } else { 1.0 };
        let drawn = if rng.f64() < hope * share_of_orders {
            self.menu.orders()
        } else if rng.f64() < hope * if self.has_lines { SHARE_OF_LINES } else { SHARE_OF_SPOTS } {
            self.menu.spots(if self.has_lines && rng.f64() < SHARE_IN_LIBRARIES { Kind::Deep } else { Kind::Spot })
        } else {
            Vec::new()
        };
        if let Some(recipe) = choose(drawn, rng) {
            return recipe;
        }
        let singles = self.menu.moves().into_iter().map(|(step, weight)| {
            let tries = self.tries.get(&(step.kind, step.victim.clone())).copied().unwrap_or(0);
            (Recipe(vec![step]), weight / (1.0 + f64::from(tries) / 3.0))
        });
        let singles: Vec<_> = singles.collect();
        let is_pair = self.scores.trials >= PAIRS_AFTER && rng.f64() < 0.3;
        let second = is_pair.then(|| self.least_tried(singles.clone(), rng)).flatten();
        let mut moves: Vec<_> =
            self.least_tried(singles, rng).into_iter().chain(second).flat_map(|recipe| recipe.0).collect();
        moves.sort();
        moves.dedup();
        Recipe(moves)
    }

    /// The winner, if it has failed often enough to be more than luck.
    pub fn winner(&self, is_wanted: impl Fn(&Signature) -> bool) -> Option<Lead> {
        self.scores.winner(is_wanted).filter(|lead| lead.rate.failures >= 2)
    }

    /// Whether more learning would cost more than it could save.
    pub fn has_learned_enough(&self, is_wanted: impl Fn(&Signature) -> bool) -> bool {
        let Some(winner) = self.winner(is_wanted) else { return false };
        let leads = self.scores.leads(|signature| *signature == winner.signature);
        let failures: u64 = leads.iter().map(|lead| lead.rate.failures).sum();
        winner.rate.failures >= 8 && winner.mean >= GOOD_ENOUGH || failures >= 30
    }
}
