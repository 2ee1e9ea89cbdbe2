//! Measured costs: of a trial, and of getting ready for a different one.

use crate::evidence::Forecast;
use crate::outcome::Outcome;

/// Follows the last few measurements, since the first build and the first hang are far dearer than the rest.
#[derive(Clone, Copy, Debug, Default)]
struct RecentMean {
    seconds: f64,
    count: u32,
}

impl RecentMean {
    fn add(&mut self, seconds: f64) {
        self.count = (self.count + 1).min(6);
        self.seconds += (seconds - self.seconds) / f64::from(self.count);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TrialCost {
    hit: RecentMean,
    miss: RecentMean,
}

impl TrialCost {
    pub(crate) fn add(&mut self, outcome: Outcome, seconds: f64) {
        match outcome {
            Outcome::Hit => self.hit.add(seconds),
            Outcome::Miss => self.miss.add(seconds),
            Outcome::Other | Outcome::Slow | Outcome::Skip => {}
        }
    }

    pub(crate) fn seconds(&self, hit_chance: f64) -> f64 {
        let miss = if self.miss.count == 0 { self.hit } else { self.miss };
        (hit_chance * self.hit.seconds + (1.0 - hit_chance) * miss.seconds).max(1e-6)
    }

    /// Bits a second, with the cost of switching spread over the trials that are likely to follow it.
    pub(crate) fn worth(&self, forecast: Forecast, switch_seconds: f64) -> f64 {
        /// A probe has usually stopped being the best once it has taught this much.
        const BITS_PER_VISIT: f64 = 0.6;
        let bits = forecast.information_bits();
        let trials_per_visit = (BITS_PER_VISIT / bits).clamp(1.0, 1000.0);
        bits / (self.seconds(forecast.hit) + switch_seconds / trials_per_visit)
    }
}

/// What it takes to get ready for a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Stay,
    Activate { slot: usize },
    Build { slot: usize },
}

/// The probes that are built, in a bounded number of slots, and what building and activating have cost.
#[derive(Clone, Debug)]
pub struct Stage<P> {
    /// Least recently used first. Only the last can be the active one.
    slots: Vec<(usize, Option<P>)>,
    last_is_active: bool,
    build: RecentMean,
    activate: RecentMean,
    job: RecentMean,
    whole_trial: RecentMean,
}

impl<P: Clone + PartialEq> Stage<P> {
    pub fn with_slots(count: usize) -> Self {
        let slots = (0..count.max(1)).map(|slot| (slot, None)).collect();
        let [build, activate, job, whole_trial] = Default::default();
        Self { slots, last_is_active: false, build, activate, job, whole_trial }
    }

    pub fn plan(&self, probe: &P) -> Move {
        match self.slots.iter().position(|(_, built)| built.as_ref() == Some(probe)) {
            Some(at) if at + 1 == self.slots.len() && self.last_is_active => Move::Stay,
            Some(at) => Move::Activate { slot: self.slots[at].0 },
            None => Move::Build { slot: self.slots[0].0 },
        }
    }

    /// What building in this slot would replace.
    pub fn built_in(&self, slot: usize) -> Option<&P> {
        self.slots.iter().find(|&&(id, _)| id == slot)?.1.as_ref()
    }

    pub fn built(&mut self, slot: usize, probe: P, seconds: f64) {
        self.build.add(seconds);
        self.take(slot);
        self.slots.push((slot, Some(probe)));
    }

    pub fn activated(&mut self, slot: usize, seconds: f64) {
        self.activate.add(seconds);
        let probe = self.take(slot);
        self.slots.push((slot, probe));
        self.last_is_active = true;
    }

    /// A job of `job_seconds` took `whole_seconds` with all that goes with it, such as resetting a device.
    pub fn ran(&mut self, job_seconds: f64, whole_seconds: f64) {
        self.job.add(job_seconds);
        self.whole_trial.add(whole_seconds);
    }

    /// Searches are told only the job's own time, so switching is scaled to compare with that.
    fn in_job_time(&self, seconds: f64) -> f64 {
        if self.whole_trial.seconds > 0.0 { seconds * self.job.seconds / self.whole_trial.seconds } else { seconds }
    }

    /// The slot holds nothing usable, so it is the next to be built in.
    pub fn spoiled(&mut self, slot: usize) {
        self.take(slot);
        self.slots.insert(0, (slot, None));
    }

    fn take(&mut self, slot: usize) -> Option<P> {
        self.last_is_active = false;
        let at = self.slots.iter().position(|&(id, _)| id == slot)?;
        self.slots.remove(at).1
    }

    pub(crate) fn active(&self) -> Option<&P> {
        self.slots.last().filter(|_| self.last_is_active).and_then(|(_, probe)| probe.as_ref())
    }

    pub(crate) fn seconds_to(&self, probe: &P) -> f64 {
        self.in_job_time(match self.plan(probe) {
            Move::Stay => 0.0,
            Move::Activate { .. } => self.activate.seconds,
            Move::Build { .. } => self.build.seconds + self.activate.seconds,
        })
    }

    /// The mean cost of drawing one of `arms` probes at random, over and over.
    pub(crate) fn seconds_per_draw(&self, arms: usize) -> f64 {
        let chance_of_none_among = |ready: usize| 1.0 - (ready as f64 / arms as f64).min(1.0);
        let building = chance_of_none_among(self.slots.len()) * self.build.seconds;
        self.in_job_time(building + chance_of_none_among(1) * self.activate.seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_build_makes_way() {
        let mut stage = Stage::with_slots(2);
        for (slot, probe) in ['a', 'b'].into_iter().enumerate() {
            assert_eq!(stage.plan(&probe), Move::Build { slot });
            stage.built(slot, probe, 10.0);
            stage.activated(slot, 1.0);
        }
        assert_eq!([stage.seconds_to(&'b'), stage.seconds_to(&'a'), stage.seconds_to(&'c')], [0.0, 1.0, 11.0]);
        stage.ran(1.0, 11.0);
        assert_eq!(stage.seconds_to(&'c'), 1.0);
        stage.activated(0, 1.0);
        assert_eq!(stage.plan(&'c'), Move::Build { slot: 1 });
    }

    #[test]
    fn a_failed_build_costs_no_second_slot_and_may_have_undone_the_activation() {
        let mut stage = Stage::with_slots(2);
        stage.built(0, 'a', 1.0);
        stage.activated(0, 0.0);
        stage.spoiled(1);
        assert_eq!((stage.plan(&'b'), stage.plan(&'a')), (Move::Build { slot: 1 }, Move::Activate { slot: 0 }));
    }
}
