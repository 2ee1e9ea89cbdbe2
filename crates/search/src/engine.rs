//! The course that bisect, isolate and shrink share: reproduce, explore, confirm.

use crate::cost::{Stage, TrialCost};
use crate::evidence::{Counts, Fit, Forecast, normalise};
use crate::gate::{Block, Expected, Gate, Sameness};
use crate::outcome::{Obstacle, Outcome, Tally};
use fastrand::Rng;

/// An answer needs this probability, and a gate passed at these odds.
const SURE: f64 = 0.95;
const GATE_GOAL: f64 = 20.0;
/// Confirming trials teach nearly as much as exploring ones, so they start well before the leader is sure.
const WORTH_CONFIRMING: f64 = 0.5;
const NO_LONGER_WORTH_CONFIRMING: f64 = 0.2;
/// The share of what the best trial would teach that a confirming trial must teach, until the leader is sure.
const LEAST_SHARE_OF_BEST: f64 = 0.4;
/// "No change" means that the bad end does not fail this many times as often as the good one.
pub const SMALLEST_CHANGE: f64 = 2.5;
const ENDS_GATE: u32 = 0;

#[derive(Clone, Debug, PartialEq)]
pub struct Trial<P> {
    pub probe: P,
    /// Present when a coin chose the probe.
    pub block: Option<Block>,
}

/// Asks for trials and is told their outcomes.
///
/// Several trials may be asked for before any is told, and told in any order or never. Telling a new
/// search the trials of an old one, without asking, brings it to the same state. Until its first hit,
/// a search asks only for probes that should show the failure.
pub trait Search {
    type Probe: Clone + PartialEq;

    /// `number` differs for each trial of a search. Not to be called once the search is over.
    fn ask(&mut self, number: u64, stage: &Stage<Self::Probe>) -> Trial<Self::Probe>;
    fn tell(&mut self, trial: &Trial<Self::Probe>, outcome: Outcome, seconds: f64);
    fn is_over(&self) -> bool;
    /// Whether it is over, with no cause found.
    fn has_come_to_nothing(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub seed: u64,
    /// The search stops as "not reproduced" once the rate is shown to be under this.
    pub min_rate: f64,
}

impl Settings {
    pub(crate) fn rng_for(self, trial: u64) -> Rng {
        let mut by_seed = Rng::with_seed(self.seed);
        Rng::with_seed(Rng::with_seed(by_seed.u64(..) ^ trial).u64(..))
    }

    pub(crate) fn rules_out(self, tally: Tally) -> bool {
        tally.hits == 0 && (1.0 - self.min_rate).powf(tally.misses.into()) <= 0.05
    }

    /// Whether a failure that was seen has stayed away for far longer than the least rate of interest allows.
    pub(crate) fn has_vanished(self, misses_in_a_row: u32) -> bool {
        f64::from(misses_in_a_row) * self.min_rate >= 30.0
    }
}

#[derive(Clone, Debug)]
pub struct Suspect<C> {
    pub claim: C,
    pub probability: f64,
    pub expected: Expected,
}

/// What one kind of search supplies: its hypotheses, and the trials that tell them apart.
pub trait Problem {
    type Probe: Clone + PartialEq;
    type Claim: Clone + PartialEq;
    /// Whether comparing the two ends settles "no change" by itself. If so, that comes first.
    const ENDS_DECIDE: bool = false;
    /// How much likelier each control is than the subject when confirming.
    const CONTROL_ODDS: f64 = 1.2;
    /// How many random choices of the arms to weigh before each toss of the coin.
    const VARIANTS: usize = 1;

    /// Where to look for the first failure. `None` gives up. `rare` says that the likeliest place has been ruled out.
    fn opening(&self, rare: bool, rng: &mut Rng) -> Option<Self::Probe>;
    /// What the outcome means to this search, once the failure has been seen.
    fn interpret(outcome: Outcome) -> Outcome {
        outcome
    }
    fn observe(&mut self, probe: &Self::Probe, outcome: Outcome, seconds: f64);
    fn obstacle(&self) -> Option<Obstacle>;
    /// Whether the trials show that none of the hypotheses is right.
    fn fits_badly(&self) -> bool {
        false
    }
    fn is_usable(&self, probe: &Self::Probe) -> bool;
    fn no_change_probability(&self) -> f64;
    /// The likeliest first.
    fn suspects(&self, most: usize) -> Vec<Suspect<Self::Claim>>;
    fn forecast(&self, probe: &Self::Probe) -> Forecast;
    fn explore(&self, rng: &mut Rng, cost: &TrialCost, stage: &Stage<Self::Probe>) -> Self::Probe;
    /// One for each way in which the claim could blame too much.
    fn controls(&self, claim: &Self::Claim) -> usize;
    /// Arm 0 is the subject. What `rng` decides must not depend on the arm.
    fn arm(&self, claim: &Self::Claim, arm: usize, rng: &mut Rng) -> Self::Probe;
    /// Is asked, after each trial, about a claim that is sure. False withdraws the claim.
    fn review(&mut self, _: &Self::Claim) -> bool {
        true
    }
    /// A trial that the full answer still needs, once the claim itself is sure.
    fn loose_end(&self, _: &Self::Claim, _: &mut Rng) -> Option<Self::Probe> {
        None
    }
    /// A probe that fails, and the one least like it.
    fn ends(&self, rng: &mut Rng) -> [Self::Probe; 2];
}

#[derive(Clone, Debug, PartialEq)]
pub enum Conclusion<C> {
    /// `confirmation` holds the fresh trials of the subject and then of each control.
    Found {
        claim: C,
        confidence: f64,
        confirmation: Vec<Tally>,
    },
    /// The fresh trials of the failing end and of the other.
    NoChange {
        confidence: f64,
        ends: [Tally; 2],
    },
    NotReproduced,
    /// The failure was seen, and then stopped.
    Vanished,
    Blocked(Obstacle),
    /// No single cause explains the trials, or there have been far more failures than finding one should take.
    NoFit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Reproducing,
    ComparingEnds,
    Exploring,
    Confirming,
    Completing,
}

type Confirmation<P> = (Suspect<<P as Problem>::Claim>, Gate<<P as Problem>::Probe>);

pub struct Engine<P: Problem> {
    problem: P,
    settings: Settings,
    cost: TrialCost,
    all: Tally,
    since_last_hit: Tally,
    phase: Phase,
    ends: Gate<P::Probe>,
    sameness: Sameness,
    /// The ends are compared until "no change" is less likely than this.
    doubt_allowed: f64,
    /// A claim keeps its gate for good, so that it gets no second chance at the same odds.
    gates: Vec<Confirmation<P>>,
    confirming: usize,
    conclusion: Option<Conclusion<P::Claim>>,
}

impl<P: Problem> Engine<P> {
    pub fn new(problem: P, settings: Settings) -> Self {
        Self {
            problem,
            settings,
            cost: TrialCost::default(),
            all: Tally::default(),
            since_last_hit: Tally::default(),
            phase: Phase::Reproducing,
            ends: Gate::new(ENDS_GATE, 1, f64::INFINITY),
            sameness: Sameness::within(SMALLEST_CHANGE),
            doubt_allowed: 0.02,
            gates: Vec::new(),
            confirming: 0,
            conclusion: None,
        }
    }

    pub fn problem(&self) -> &P {
        &self.problem
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn tally(&self) -> Tally {
        self.all
    }

    pub fn conclusion(&self) -> Option<&Conclusion<P::Claim>> {
        self.conclusion.as_ref()
    }

    fn opening(&self, rng: &mut Rng) -> Option<P::Probe> {
        self.problem.opening(self.settings.rules_out(self.all), rng)
    }

    /// Judged by the interleaved trials alone, which drift cannot mislead.
    fn chance_that_ends_are_alike(&self) -> f64 {
        let [bad, good] =
            [0, 1].map(|arm| self.ends.tallies[arm]).map(|end| Counts { hits: end.hits, misses: end.misses });
        let mut weights =
            [(0.2, Fit::flat(bad.plus(good))), (0.75, Fit::split(bad, good)), (0.05, Fit::split(good, bad))]
                .map(|(prior, fit): (f64, Fit)| prior.ln() + fit.ln_likelihood);
        normalise(&mut weights);
        weights[0]
    }

    fn expected_at_ends(&self) -> Expected {
        let rate = self.all.smoothed_rate();
        Expected { subject: (1.5 * rate).min(1.0), control: rate / 2.0 }
    }

    fn block_length(&self, expected: Expected, arms: usize, stage: &Stage<P::Probe>) -> u32 {
        expected
            .best_length(self.cost.seconds((expected.subject + expected.control) / 2.0), stage.seconds_per_draw(arms))
    }

    /// A trial for the leader's gate, unless the leader is still in doubt for reasons that the gate would not settle.
    fn confirming_trial(&self, number: u64, rng: &mut Rng, stage: &Stage<P::Probe>) -> Trial<P::Probe> {
        let (suspect, gate) = &self.gates[self.confirming];
        let arms = gate.arms();
        let arm = |arm, variant| self.problem.arm(&suspect.claim, arm, &mut Rng::with_seed(variant));
        let bits = |probe: &P::Probe| self.problem.forecast(probe).information_bits();
        let mean_bits =
            |&variant: &u64| arms.iter().map(|&at| bits(&arm(at, variant))).sum::<f64>() / arms.len() as f64;
        let variant = crate::best_by((0..P::VARIANTS).map(|_| rng.u64(..)), mean_bits).unwrap_or_default();
        if suspect.probability < SURE {
            let probe = self.problem.explore(rng, &self.cost, stage);
            if mean_bits(&variant) < LEAST_SHARE_OF_BEST * bits(&probe) {
                return Trial { probe, block: None };
            }
        }
        let block = gate.draw(rng, number, self.block_length(suspect.expected, arms.len(), stage), P::CONTROL_ODDS);
        Trial { probe: arm(block.arm, variant), block: Some(block) }
    }

    fn tell_gate(&mut self, probe: &P::Probe, block: Block, outcome: Outcome) {
        if block.gate == ENDS_GATE {
            if let Some(settled) = self.ends.tell(probe, block, outcome, self.expected_at_ends()) {
                self.sameness.tell(settled, self.all.smoothed_rate());
            }
        } else if let Some((suspect, gate)) = self.gates.get_mut(block.gate as usize - 1) {
            gate.tell(probe, block, outcome, suspect.expected);
        }
    }

    fn decide(&mut self) -> Result<Phase, Conclusion<P::Claim>> {
        if let Some(obstacle) = self.problem.obstacle() {
            return Err(Conclusion::Blocked(obstacle));
        }
        if self.all.hits == 0 {
            return self.opening(&mut Rng::with_seed(0)).map(|_| Phase::Reproducing).ok_or(Conclusion::NotReproduced);
        }
        if self.settings.has_vanished(self.since_last_hit.misses) {
            return Err(Conclusion::Vanished);
        }
        let suspects = self.problem.suspects(4);
        let size = suspects.first().map_or(0, |leader| self.problem.controls(&leader.claim));
        if self.all.hits as usize > 800 + 60 * size || self.problem.fits_badly() {
            return Err(Conclusion::NoFit);
        }
        if self.should_compare_ends()? {
            return Ok(Phase::ComparingEnds);
        }
        self.follow(suspects)
    }

    fn should_compare_ends(&self) -> Result<bool, Conclusion<P::Claim>> {
        let overall = self.problem.no_change_probability();
        let confidence = if P::ENDS_DECIDE { self.chance_that_ends_are_alike() } else { overall };
        if self.sameness.shown() && confidence >= SURE {
            return Err(Conclusion::NoChange { confidence, ends: [self.ends.tallies[0], self.ends.tallies[1]] });
        }
        Ok(if P::ENDS_DECIDE {
            confidence > self.doubt_allowed || overall > 0.5
        } else {
            overall > 0.9 && !self.sameness.shown()
        })
    }

    fn follow(&mut self, suspects: Vec<Suspect<P::Claim>>) -> Result<Phase, Conclusion<P::Claim>> {
        let under_test = self.gates.get(self.confirming).filter(|_| self.phase == Phase::Confirming);
        let is_under_test = |suspect: &Suspect<_>| under_test.is_some_and(|(tested, _)| tested.claim == suspect.claim);
        let worth_confirming = |suspect: &Suspect<_>| {
            suspect.probability >= if is_under_test(suspect) { NO_LONGER_WORTH_CONFIRMING } else { WORTH_CONFIRMING }
        };
        let Some(suspect) = suspects.into_iter().find(worth_confirming) else {
            if under_test.is_some() {
                // A leader that falls may have been an illusion of drift, and the change with it.
                self.doubt_allowed = (self.doubt_allowed / 3.0).max(1e-4);
            }
            return Ok(Phase::Exploring);
        };
        self.confirming = self.gates.iter().position(|(known, _)| known.claim == suspect.claim).unwrap_or_else(|| {
            // Each further claim is a further chance of a fluke.
            let goal = GATE_GOAL * if P::ENDS_DECIDE { 4.0 + self.gates.len() as f64 } else { 1.0 };
            let gate = Gate::new(self.gates.len() as u32 + 1, self.problem.controls(&suspect.claim), goal);
            self.gates.push((suspect.clone(), gate));
            self.gates.len() - 1
        });
        let (known, gate) = &mut self.gates[self.confirming];
        *known = suspect.clone();
        match (gate.passed(), suspect.probability >= SURE) {
            (false, _) => Ok(Phase::Confirming),
            (true, false) => Ok(Phase::Exploring),
            (true, true) if !self.problem.review(&suspect.claim) => Ok(Phase::Exploring),
            (true, true) if self.problem.loose_end(&suspect.claim, &mut Rng::with_seed(0)).is_some() => {
                Ok(Phase::Completing)
            }
            (true, true) => Err(Conclusion::Found {
                claim: suspect.claim,
                confidence: suspect.probability,
                confirmation: gate.tallies.clone(),
            }),
        }
    }
}

impl<P: Problem> Search for Engine<P> {
    type Probe = P::Probe;

    fn ask(&mut self, number: u64, stage: &Stage<P::Probe>) -> Trial<P::Probe> {
        let rng = &mut self.settings.rng_for(number);
        let gate = match self.phase {
            Phase::Reproducing | Phase::Exploring | Phase::Completing => None,
            Phase::ComparingEnds => Some(&mut self.ends),
            Phase::Confirming => Some(&mut self.gates[self.confirming].1),
        };
        let unfinished = gate.and_then(Gate::take_unfinished).filter(|(probe, _)| self.problem.is_usable(probe));
        if let Some((probe, block)) = unfinished {
            return Trial { probe, block: Some(block) };
        }
        match self.phase {
            Phase::Reproducing => Trial { probe: self.opening(rng).expect("the search is not over"), block: None },
            Phase::Exploring => Trial { probe: self.problem.explore(rng, &self.cost, stage), block: None },
            Phase::ComparingEnds => {
                let block = self.ends.draw(rng, number, self.block_length(self.expected_at_ends(), 2, stage), 1.0);
                Trial { probe: self.problem.ends(rng)[block.arm].clone(), block: Some(block) }
            }
            Phase::Confirming => self.confirming_trial(number, rng, stage),
            Phase::Completing => {
                let probe = self.problem.loose_end(&self.gates[self.confirming].0.claim, rng);
                Trial { probe: probe.expect("it was there when the last trial was told"), block: None }
            }
        }
    }

    fn tell(&mut self, trial: &Trial<P::Probe>, outcome: Outcome, seconds: f64) {
        if self.is_over() {
            return;
        }
        let outcome = if self.phase == Phase::Reproducing { outcome } else { P::interpret(outcome) };
        if let Some(block) = trial.block {
            self.tell_gate(&trial.probe, block, outcome);
        }
        self.all.add(outcome);
        self.since_last_hit.add(outcome);
        if outcome == Outcome::Hit {
            self.since_last_hit = Tally::default();
        }
        self.cost.add(outcome, seconds);
        self.problem.observe(&trial.probe, outcome, seconds);
        match self.decide() {
            Ok(phase) => self.phase = phase,
            Err(conclusion) => self.conclusion = Some(conclusion),
        }
    }

    fn is_over(&self) -> bool {
        self.conclusion.is_some()
    }

    fn has_come_to_nothing(&self) -> bool {
        self.conclusion.as_ref().is_some_and(|conclusion| !matches!(conclusion, Conclusion::Found { .. }))
    }
}
