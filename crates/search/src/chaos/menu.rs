//! The recipes that are worth trying on a job, and those that are near a good one.

use fastrand::Rng;
use hangdog_model::chaos::StalledPlace;
use hangdog_model::recipe::{Kind, Move, Place, Recipe, Victim};
use std::time::Duration;

/// Each in microseconds, with its weight. A stall that is longer than a race needs mostly fires it too.
const LENGTHS: [(u64, f64); 10] = [
    (100, 0.15),
    (300, 0.15),
    (1000, 0.4),
    (3000, 0.5),
    (10_000, 0.9),
    (30_000, 1.0),
    (100_000, 1.0),
    (300_000, 0.8),
    (1_000_000, 0.6),
    (3_000_000, 0.3),
];
const LONGEST: Duration = Duration::from_secs(10);
const SHORTEST: Duration = Duration::from_micros(100);
const REPEATED: [(Kind, f64); 6] = [
    (Kind::Stall, 1.0),
    (Kind::Wake, 0.8),
    (Kind::Call, 0.6),
    (Kind::Preempt, 0.6),
    (Kind::Step, 0.7),
    (Kind::Rare, 2.0),
];
/// Few jobs lean on a lead of more than this.
const USUAL_GAP: Duration = Duration::from_millis(100);
/// Up to here a trial may take several times its usual time, and above it half as much again.
const SHORT_JOB: Duration = Duration::from_secs(5);
const BRIEF_JOB: Duration = Duration::from_millis(100);

/// What is known of the job.
#[derive(Clone, Debug, Default)]
pub struct Menu {
    pub cast: Vec<Victim>,
    pub uses_mpi: bool,
    pub healthy: Option<Duration>,
    /// Stalls this long make the job's own timeouts expire.
    pub too_long: Option<Duration>,
    /// A search's recipe is not tied to a moment or a place, which other commits and settings would shift, nor
    /// one that the job can see, since a failure for want of cores would be hunted in place of the race.
    pub is_for_a_search: bool,
}

/// To 1 or 3 times a power of ten, so that near recipes are the same one and read well.
fn rounded(length: Duration) -> Duration {
    let steps = ((length.clamp(SHORTEST, Duration::from_secs(3000)).as_micros() as f64).log10() * 2.0).round() as u32;
    Duration::from_micros(10u64.pow(steps / 2) * if steps % 2 == 1 { 3 } else { 1 })
}

pub fn choose<T>(options: Vec<(T, f64)>, rng: &mut Rng) -> Option<T> {
    let mut left = rng.f64() * options.iter().map(|(_, weight)| weight).sum::<f64>();
    let is_reached = |(_, weight): &(T, f64)| {
        left -= weight;
        left <= 0.0 && *weight > 0.0
    };
    options.into_iter().find(is_reached).map(|(option, _)| option)
}

pub fn synchronous_sends() -> Recipe {
    Recipe(vec![Move::new(Kind::Sync, Victim::Each)])
}

/// For a single trial, of which nothing more is known.
pub fn all_round(uses_mpi: bool) -> Recipe {
    let stalls = |kind, millis| {
        let length = Duration::from_millis(millis);
        Move { length, every: Some(length), ..Move::new(kind, Victim::Each) }
    };
    let for_mpi = synchronous_sends().0.into_iter().filter(|_| uses_mpi);
    Recipe([stalls(Kind::Stall, 30), stalls(Kind::Rare, 10)].into_iter().chain(for_mpi).collect())
}

impl Menu {
    pub fn healthy(&self) -> Duration {
        self.healthy.unwrap_or(Duration::from_secs(10))
    }

    fn victims(&self) -> Vec<(Victim, f64)> {
        let count = |is_such: fn(&Victim) -> bool| self.cast.iter().filter(|victim| is_such(victim)).count() as f64;
        let ranks = count(|victim| matches!(victim, Victim::Rank(_)));
        let processes = count(|victim| matches!(victim, Victim::Process(..)));
        let threads = count(|victim| matches!(victim, Victim::Thread(_)));
        let weight = |victim: &Victim| match victim {
            Victim::Rank(_) => 1.0 / ranks,
            Victim::Process(..) if ranks > 1.0 || processes == 1.0 && threads > 0.0 => 0.1 / processes,
            Victim::Process(..) => 1.0 / processes,
            _ if ranks + processes > 1.0 => 0.3 / threads,
            _ => 1.0 / threads,
        };
        let groups = [(Victim::Each, ranks + processes != 1.0, 0.7), (Victim::Threads, threads > 0.0, 0.3)];
        let groups = groups.into_iter().filter(|(_, applies, _)| *applies).map(|(victim, _, weight)| (victim, weight));
        self.cast.iter().map(|victim| (victim.clone(), weight(victim))).chain(groups).collect()
    }

    /// A thread that only sets something up is gone before it can be seen, but can still be made to start late.
    fn unseen_threads(&self) -> Vec<(Victim, f64)> {
        match self.cast.iter().filter(|victim| matches!(victim, Victim::Thread(_))).count() as u32 {
            0 => vec![(Victim::Thread(1), 2.0), (Victim::Threads, 1.0)],
            seen => vec![(Victim::Thread(seen), 1.0)],
        }
    }

    fn stalls(&self, kind: Kind, victim: Victim, length: Duration) -> Move {
        let every = if self.healthy() > SHORT_JOB { length * 2 } else { length / 3 };
        // These soon thin out by themselves.
        let every = if matches!(kind, Kind::Rare | Kind::Spot | Kind::Deep) { every / 10 } else { every };
        let every = kind.can_repeat().then(|| rounded(every.min(self.healthy() / 4)));
        Move { length, every, ..Move::new(kind, victim) }
    }

    /// Stalls at that place alone, and no shorter than that one was. `in_code` is the kind for a place that is no call.
    pub fn pinned(&self, stalled: &StalledPlace, in_code: Kind) -> Option<Move> {
        let (place, victim): (Place, Victim) = (stalled.place.parse().ok()?, stalled.victim.parse().ok()?);
        let length = rounded(Duration::try_from_secs_f64(stalled.seconds * 1.7).ok()?);
        let step = match (place.kind(), in_code) {
            (Kind::Spot, Kind::Hold) => {
                // The thread may have waited through several turns, and a hold ends by itself once the others rest.
                let length = rounded((length * 2).max(self.healthy().min(USUAL_GAP)));
                Move { at: Some(place), ..self.stalls(Kind::Hold, victim, length) }
            }
            (kind, _) => Move { kind, at: Some(place), ..self.stalls(Kind::Call, victim, length) },
        };
        self.allows(&Recipe(vec![step.clone()])).then_some(step)
    }

    /// A start that is no less late than that.
    pub fn late(&self, victim: Victim, seconds: f64) -> Option<Move> {
        let step = self.stalls(Kind::Late, victim, rounded(Duration::try_from_secs_f64(seconds * 1.7).ok()?));
        self.allows(&Recipe(vec![step.clone()])).then_some(step)
    }

    /// Each trial of these draws another order. The length matters only where threads sleep or spin.
    pub fn orders(&self) -> Vec<(Recipe, f64)> {
        let lengths = self.lengths().into_iter().filter(|(length, _)| (10..=300).contains(&length.as_millis()));
        let order = |length| Recipe(vec![self.stalls(Kind::Order, Victim::Threads, length)]);
        lengths.map(|(length, weight)| (order(length), weight)).filter(|(recipe, _)| self.allows(recipe)).collect()
    }

    /// Other moves reach a thread only a moment after its start, when little is left of a brief job. Processes last
    /// longer than threads.
    pub fn share_of_orders(&self) -> f64 {
        let processes = self.cast.iter().filter(|victim| !matches!(victim, Victim::Thread(_))).count();
        let if_brief = if processes > 1 { 0.25 } else { 0.6 };
        0.15 + if_brief / (1.0 + self.healthy().div_duration_f64(BRIEF_JOB))
    }

    /// Each trial of these takes other places, so trying one does not use it up. Their few stalls can be long.
    pub fn spots(&self, kind: Kind) -> Vec<(Recipe, f64)> {
        let mut spots = Vec::new();
        for (victim, share) in self.victims() {
            let share = if victim.is_group() { 4.0 * share } else { share };
            for (length, weight) in self.lengths() {
                let weight = share * weight * length.div_duration_f64(self.healthy().min(USUAL_GAP)).min(1.0);
                spots.push((Recipe(vec![self.stalls(kind, victim.clone(), length)]), weight));
            }
        }
        spots.retain(|(recipe, _)| self.allows(recipe));
        spots
    }

    fn lengths(&self) -> [(Duration, f64); LENGTHS.len()] {
        LENGTHS.map(|(micros, weight)| {
            let length = Duration::from_micros(micros);
            (length, weight / (1.0 + length.div_duration_f64(self.healthy() * 2)).powf(1.5))
        })
    }

    pub fn allows(&self, recipe: &Recipe) -> bool {
        !(self.is_for_a_search && (recipe.can_be_seen() || recipe.0.iter().any(|step| step.at.is_some())))
            && !recipe.has_rival_tracers()
            && recipe.longest_stall() <= LONGEST
            && self.too_long.is_none_or(|too_long| recipe.longest_stall() < too_long)
    }

    /// Each with the share of the trials that it deserves at first.
    pub fn moves(&self) -> Vec<(Move, f64)> {
        let lengths = self.lengths();
        let mut moves = vec![(Move::new(Kind::Squeeze, Victim::Each), 0.5)];
        moves.extend(self.uses_mpi.then(|| (Move::new(Kind::Sync, Victim::Each), 0.5)));
        for (victim, share) in self.unseen_threads() {
            let long = lengths.iter().filter(|(length, _)| *length >= Duration::from_millis(100));
            moves.extend(
                long.map(|&(length, weight)| (self.stalls(Kind::Late, victim.clone(), length), share * weight)),
            );
        }
        for (victim, share) in self.victims() {
            for (length, weight) in lengths {
                let late = (length >= Duration::from_millis(10)).then_some((Kind::Late, 1.2));
                let kinds = REPEATED.into_iter().chain(late);
                moves.extend(
                    kinds.map(|(kind, odds)| (self.stalls(kind, victim.clone(), length), share * weight * odds)),
                );
            }
            moves.extend((!victim.is_group()).then(|| (Move::new(Kind::Nice, victim), 0.3 * share)));
        }
        moves
    }

    fn varied(&self, step: &Move, rng: &mut Rng) -> Vec<(Move, f64)> {
        if step.kind == Kind::Sync {
            return Vec::new();
        }
        let unseen = self.unseen_threads().into_iter().filter(|_| step.kind == Kind::Late);
        let others = self.victims().into_iter().chain(unseen).filter(|(victim, _)| *victim != step.victim);
        let odds = if step.victim.is_group() { 2.0 } else { 0.5 };
        let mut near: Vec<_> = others.map(|(victim, share)| (Move { victim, ..step.clone() }, share * odds)).collect();
        if !step.kind.has_length() {
            return near;
        }
        // A stall at the right place has been long enough once already.
        for (times, weight) in [(3.0, if step.at.is_some() { 0.4 } else { 1.5 }), (1.0 / 3.0, 0.4)] {
            near.push((Move { length: rounded(step.length.mul_f64(times)), ..step.clone() }, weight));
        }
        let kinds = REPEATED.into_iter().map(|(kind, _)| kind).chain([Kind::Spot, Kind::Late]);
        let kinds = kinds.filter(|&kind| kind != step.kind && step.at.is_none());
        near.extend(kinds.map(|kind| (self.stalls(kind, step.victim.clone(), step.length), 0.6)));
        let Some(every) = step.every else { return near };
        if step.at.is_some() {
            let every = rounded((every / 10).max(step.length / 30));
            near.push((Move { every: Some(every), ..step.clone() }, 0.6));
            return near;
        }
        for (longer, times, weight) in [(1, 1.0 / 3.0, 0.8), (1, 0.1, 1.0), (3, 1.0 / 3.0, 1.5), (1, 3.0, 0.3)] {
            let length = rounded(step.length * longer);
            // The victim keeps some of its time, or a trial would never end.
            let every = rounded(every.mul_f64(times).max((length / 30).min(self.healthy() / 100)));
            near.push((Move { length, every: Some(every), ..step.clone() }, weight));
        }
        if !self.is_for_a_search {
            let from =
                Duration::from_millis(self.healthy().mul_f64(f64::from(rng.u8(1..10)) / 10.0).as_millis() as u64);
            near.push((Move { from, ..step.clone() }, 0.3));
        }
        near
    }

    /// Recipes that differ from this one in one respect, each with its weight.
    pub fn near(&self, recipe: &Recipe, rng: &mut Rng) -> Vec<(Recipe, f64)> {
        let mut near = Vec::new();
        for (at, step) in recipe.0.iter().enumerate() {
            let with = |other: Option<Move>| {
                let mut moves = recipe.0.clone();
                moves.splice(at..=at, other);
                Recipe(moves)
            };
            near.extend(self.varied(step, rng).into_iter().map(|(other, weight)| (with(Some(other)), weight)));
            near.extend((recipe.0.len() > 1).then(|| (with(None), 1.5)));
        }
        let second = choose(self.moves(), rng).filter(|_| recipe.0.len() < 2);
        near.extend(second.map(|step| (Recipe([recipe.0.clone(), vec![step]].concat()), 0.5)));
        near.retain(|(other, _)| other != recipe);
        near
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_rounded_to_half_decades() {
        let micros =
            [1, 333, 900, 3333, 9000, 20_000, 90_000].map(|micros| rounded(Duration::from_micros(micros)).as_micros());
        assert_eq!(micros, [100, 300, 1000, 3000, 10_000, 30_000, 100_000]);
    }

    #[test]
    fn the_thread_after_the_last_one_seen_is_started_late_on_its_own() {
        let process = Victim::Process("job".into(), 0);
        let with_threads = vec![process.clone(), Victim::Thread(0), Victim::Thread(1)];
        for (cast, unseen) in [(vec![process], "late:thread1,for=100ms"), (with_threads, "late:thread2,for=100ms")] {
            let (menu, unseen): (_, Recipe) = (Menu { cast, ..Menu::default() }, unseen.parse().unwrap());
            assert!(menu.moves().iter().any(|(step, _)| *step == unseen.0[0]));
            let near = menu.near(&"late:threads,for=100ms".parse().unwrap(), &mut Rng::with_seed(0));
            assert!(near.iter().any(|(recipe, _)| *recipe == unseen));
        }
    }
}
