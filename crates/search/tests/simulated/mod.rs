//! Simulated jobs for the real searches, shared by the tests and the benchmark.

use fastrand::Rng;
use hangdog_search::bisect::{Bisect, Direction};
use hangdog_search::isolate::{Cause, Config, Explanation, Isolate, Workaround};
use hangdog_search::shrink::{Shrink, Sublist};
use hangdog_search::verify::{Ruling, Side, Verify};
use hangdog_search::{Conclusion, Engine, History, Move, Outcome, Problem, Search, Settings, Stage};
use std::collections::VecDeque;
use std::ops::Range;

/// The conditions that a search runs under. A trial costs 1.
#[derive(Clone, Copy, Debug)]
pub struct Lab {
    /// The failure rate without and with the cause.
    pub rates: [f64; 2],
    /// Multiplies all rates by 1/3 or 5/3, changing about every 50 trials.
    pub drift: bool,
    pub build_cost: f64,
    pub builds_kept: usize,
    pub in_flight: usize,
    pub max_trials: u64,
}

pub const LAB: Lab =
    Lab { rates: [0.0, 0.3], drift: false, build_cost: 0.0, builds_kept: 4, in_flight: 1, max_trials: 3000 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Right,
    Wrong,
    Unanswered,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub trials: u64,
    pub cost: f64,
}

pub fn settings(seed: u64) -> Settings {
    Settings { seed, min_rate: 0.01 }
}

/// The world's own randomness, apart from the search's.
pub fn world_rng(seed: u64, purpose: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(seed.rotate_left(32) ^ purpose).u64(..))
}

impl Lab {
    /// `job` says whether a probe holds the cause, or else how its trials always end.
    pub fn run<S: Search>(&self, search: &mut S, seed: u64, job: impl Fn(&S::Probe) -> Result<bool, Outcome>) -> Spent {
        let (mut rng, mut stage) = (world_rng(seed, 1), Stage::with_slots(self.builds_kept));
        let (mut spent, mut flying, mut stormy) = (Spent::default(), VecDeque::new(), rng.bool());
        while !search.is_over() && spent.trials < self.max_trials {
            spent.trials += 1;
            let trial = search.ask(spent.trials, &stage);
            match stage.plan(&trial.probe) {
                Move::Stay => {}
                Move::Activate { slot } => stage.activated(slot, 0.0),
                Move::Build { slot } => {
                    spent.cost += self.build_cost;
                    stage.built(slot, trial.probe.clone(), self.build_cost);
                    stage.activated(slot, 0.0);
                }
            }
            stormy ^= rng.f64() < 1.0 / 50.0;
            let scale = if self.drift { [1.0 / 3.0, 5.0 / 3.0][usize::from(stormy)] } else { 1.0 };
            let toss =
                |hot: bool| if rng.f64() < self.rates[usize::from(hot)] * scale { Outcome::Hit } else { Outcome::Miss };
            let outcome = job(&trial.probe).map_or_else(|always| always, toss);
            spent.cost += 1.0;
            flying.push_back((trial, outcome));
            if flying.len() == self.in_flight {
                let (trial, outcome) = flying.remove(rng.usize(..self.in_flight)).expect("in range");
                search.tell(&trial, outcome, 1.0);
            }
        }
        spent
    }

    fn grade<P: Problem>(&self, engine: &Engine<P>, is_the_cause: impl Fn(&P::Claim) -> bool) -> Grade {
        let changes = self.rates[0] != self.rates[1];
        match engine.conclusion() {
            Some(Conclusion::Found { claim, .. }) if changes && is_the_cause(claim) => Grade::Right,
            Some(Conclusion::NoChange { .. }) if !changes => Grade::Right,
            None | Some(Conclusion::NoFit) => Grade::Unanswered,
            Some(_) => Grade::Wrong,
        }
    }

    pub fn bisect(&self, commits: usize, seed: u64) -> (Grade, Spent) {
        let culprit = world_rng(seed, 2).usize(1..=commits);
        let mut engine = Engine::new(Bisect::new(History::linear(commits + 1), 0, Direction::Broke), settings(seed));
        let spent = self.run(&mut engine, seed, |&commit| Ok(commit >= culprit));
        (self.grade(&engine, |change| change.span == [culprit]), spent)
    }

    /// The failure is in the commits of `earlier`, and again from `culprit` on.
    pub fn bisect_relapse(&self, commits: usize, earlier: Range<usize>, culprit: usize, seed: u64) -> (Grade, Spent) {
        let bisect = Bisect::new(History::linear(commits), 0, Direction::Broke);
        let mut engine =
            Engine::new(if self.build_cost > 0.0 { bisect } else { bisect.without_builds() }, settings(seed));
        let spent = self.run(&mut engine, seed, |commit| Ok(earlier.contains(commit) || *commit >= culprit));
        (self.grade(&engine, |change| change.span == [culprit]), spent)
    }

    /// Among 256 commits, with the failure gone for a random stretch of at least `shortest` of them.
    pub fn bisect_random_relapse(&self, shortest: usize, seed: u64) -> (Grade, Spent) {
        let mut rng = world_rng(seed, 2);
        let gone_for = rng.usize(shortest..=128);
        let fixed = rng.usize(2..256 - gone_for);
        self.bisect_relapse(256, rng.usize(1..fixed)..fixed, fixed + gone_for, seed)
    }

    /// Either of two pairs of levels triggers the failure, and the failing configuration holds both. A right answer
    /// names one pair, and offers no workaround that still fails.
    pub fn isolate_two_causes(&self, knows_failing: bool, seed: u64) -> (Grade, Spent) {
        let (level_counts, mut rng) = (vec![2, 2, 2, 3, 3, 3, 4, 4], world_rng(seed, 2));
        let failing: Config = level_counts.iter().map(|&count| rng.usize(..count)).collect();
        let causes = two_pairs(failing.len(), &mut rng);
        let fails = |config: &Config| causes.iter().any(|pair| pair.iter().all(|&it| config[it] == failing[it]));
        let mut engine =
            Engine::new(Isolate::new(level_counts, knows_failing.then(|| failing.clone())), settings(seed));
        let spent = self.run(&mut engine, seed, |config| Ok(fails(config)));
        let is_right = |claim: &Cause| {
            let Explanation { failing: shown, workarounds, .. } = engine.problem().explain(claim);
            let still_fails = |way: &Workaround| {
                let mut changed = shown.clone();
                changed[way.factor] = way.level;
                fails(&changed)
            };
            let is_named = |pair: &Vec<usize>| {
                claim
                    .0
                    .iter()
                    .map(|on| (on.factor, on.levels().collect()))
                    .eq(pair.iter().map(|&it| (it, vec![failing[it]])))
            };
            causes.iter().any(is_named) && !workarounds.iter().any(still_fails)
        };
        (self.grade(&engine, is_right), spent)
    }

    /// Either of two pairs of items is enough. A right answer names one pair, and says that there is another.
    pub fn shrink_two_causes(&self, items: usize, seed: u64) -> (Grade, Spent) {
        let causes = two_pairs(items, &mut world_rng(seed, 2));
        let mut engine = Engine::new(Shrink::new(items, false), settings(seed));
        let fails = |list: &Sublist| Ok(causes.iter().any(|pair| pair.iter().all(|&item| list.contains(item))));
        let spent = self.run(&mut engine, seed, fails);
        (self.grade(&engine, |claim| causes.contains(claim) && !engine.problem().replaceable(claim).is_empty()), spent)
    }

    /// One of two causes is gone, so any answer but "fixed" is right.
    pub fn verify_two_causes(&self, seed: u64) -> (Grade, Spent) {
        let mut verify = Verify::new(0.05, settings(seed));
        let spent = self.run(&mut verify, seed, |&side| Ok(side == Side::Before));
        let grade = match verify.ruling() {
            Some(Ruling::Improved | Ruling::NotFixed) => Grade::Right,
            Some(Ruling::Fixed) => Grade::Wrong,
            _ => Grade::Unanswered,
        };
        (grade, spent)
    }

    /// Eight factors of 2, 2, 2, 3, 3, 3, 4 and 4 levels.
    pub fn isolate(&self, needed: usize, knows_failing: bool, seed: u64) -> (Grade, Spent) {
        let (level_counts, mut rng) = (vec![2, 2, 2, 3, 3, 3, 4, 4], world_rng(seed, 2));
        let failing: Config = level_counts.iter().map(|&count| rng.usize(..count)).collect();
        let cause: Vec<_> =
            choose(needed, failing.len(), &mut rng).into_iter().map(|factor| (factor, vec![failing[factor]])).collect();
        let mut engine =
            Engine::new(Isolate::new(level_counts, knows_failing.then(|| failing.clone())), settings(seed));
        let spent = self
            .run(&mut engine, seed, |config| Ok(cause.iter().all(|&(factor, _)| config[factor] == failing[factor])));
        (
            self.grade(&engine, |claim| claim.0.iter().map(|on| (on.factor, on.levels().collect())).eq(cause.clone())),
            spent,
        )
    }

    pub fn shrink(&self, items: usize, needed: usize, seed: u64) -> (Grade, Spent) {
        let cause = choose(needed, items, &mut world_rng(seed, 2));
        let mut engine = Engine::new(Shrink::new(items, false), settings(seed));
        let spent = self.run(&mut engine, seed, |list: &Sublist| Ok(cause.iter().all(|&item| list.contains(item))));
        (self.grade(&engine, |claim| *claim == cause), spent)
    }

    pub fn verify(&self, below: f64, seed: u64) -> (Grade, Spent) {
        let mut verify = Verify::new(below, settings(seed));
        let spent = self.run(&mut verify, seed, |&side| Ok(side == Side::Before));
        let [after, before] = self.rates;
        let truth = match (after < before, after < below) {
            (false, _) => Ruling::NotFixed,
            (true, false) => Ruling::Improved,
            (true, true) => Ruling::Fixed,
        };
        (
            verify
                .ruling()
                .map_or(Grade::Unanswered, |ruling| if ruling == truth { Grade::Right } else { Grade::Wrong }),
            spent,
        )
    }
}

fn two_pairs(from: usize, rng: &mut Rng) -> [Vec<usize>; 2] {
    let mut four = choose(4, from, rng);
    rng.shuffle(&mut four);
    [&four[..2], &four[2..]].map(|pair| vec![pair[0].min(pair[1]), pair[0].max(pair[1])])
}

fn choose(count: usize, from: usize, rng: &mut Rng) -> Vec<usize> {
    let mut chosen: Vec<usize> = (0..from).collect();
    rng.shuffle(&mut chosen);
    chosen.truncate(count);
    chosen.sort_unstable();
    chosen
}
