//! Keeps track of who is in the job, and sets each move of a recipe on its victims.

use super::actor::{Actor, Role};
use super::births::Births;
use super::cast::{Cast, Party};
use super::conductor::Conductor;
use super::gate::{Gate, Mode};
use super::scheduling::Restriction;
use fastrand::Rng;
use hangdog_model::Pid;
use hangdog_model::recipe::{Kind, Move, Recipe, Victim};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// Each is a thread of ours. Of more parties than this, a random choice is perturbed.
const MOST_ACTORS: usize = 48;
const MOST_IN_CAST: usize = 64;
const SHORTEST_SCAN_GAP: Duration = Duration::from_micros(500);

/// After this, a job that keeps starting processes is no longer scanned at a large share of a core.
const START_UP: Duration = Duration::from_secs(1);

type Key = (usize, Pid);

pub struct Director<'a> {
    recipe: &'a Recipe,
    gate: &'a Gate,
    rng: Rng,
    cast: Cast,
    /// By move and party.
    roles: HashMap<Key, Arc<Role>>,
    /// For how long each has been seen.
    seen: BTreeMap<Victim, Duration>,
}

impl<'a> Director<'a> {
    pub fn new(recipe: &'a Recipe, gate: &'a Gate, seed: u64) -> Director<'a> {
        Director {
            recipe,
            gate,
            rng: Rng::with_seed(seed),
            cast: Cast::new(),
            roles: HashMap::new(),
            seen: BTreeMap::new(),
        }
    }

    /// Directs the moves until chaos is over. Gives the victims that were in the job for more than a moment.
    pub fn run(mut self) -> Vec<Victim> {
        // The actors inherit both. Where a higher priority is allowed, a loaded machine does not make us miss the moment.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -10);
        // The default would add 50 us to each of our sleeps.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000));
        let mut served = vec![HashSet::new(); self.recipe.0.len()];
        loop {
            let mut state = self.gate.wait_while(Duration::from_secs(3600), |state| state.mode == Mode::Calm);
            match state.mode {
                Mode::Over => break,
                Mode::Calm => continue,
                Mode::Open => state.is_acting = true,
            }
            drop(state);
            std::thread::scope(|scope| self.direct(scope, &mut served));
            self.gate.change(|state| state.is_acting = false);
        }
        let least = self.seen.values().max().copied().unwrap_or_default() / 20;
        let mut cast: Vec<Victim> =
            self.seen.into_iter().filter(|(_, seen)| *seen >= least).map(|(victim, _)| victim).collect();
        while cast.len() > MOST_IN_CAST {
            // The first are kept: rank 0 is rarely like the rest.
            cast.remove(self.rng.usize(2..cast.len()));
        }
        cast
    }

    fn direct<'scope>(&mut self, scope: &'scope Scope<'scope, '_>, served: &'scope mut [HashSet<Pid>])
    where
        'a: 'scope,
    {
        let (recipe, gate) = (self.recipe, self.gate);
        for (step, served) in recipe.0.iter().zip(served).filter(|(step, _)| step.kind == Kind::Late) {
            let seed = self.rng.u64(..);
            let _ = Builder::new().spawn_scoped(scope, move || Births::new(step, gate, served, seed).act());
        }
        for step in recipe.0.iter().filter(|step| step.kind.conducts()) {
            let seed = self.rng.u64(..);
            let _ = Builder::new().spawn_scoped(scope, move || Conductor::new(step, gate, seed).act());
        }
        let core = self.rng.u64(..);
        let restrictive = recipe.0.iter().filter(|step| step.kind.restricts());
        let mut restrictions: Vec<_> =
            restrictive.filter_map(|step| Some((step, Restriction::new(step.kind, core)?))).collect();
        if recipe.0.iter().all(|step| step.kind.conducts()) && !recipe.is_plain() {
            // The conductor hears of each birth, and a scan would only take a core from the job.
            while gate.rest(Duration::from_secs(3600)) {}
        }
        let mut actors = HashMap::new();
        let (mut pause, mut last_birth) = (Duration::ZERO, Instant::now());
        while gate.rest(pause) {
            let began = Instant::now();
            if self.cast.refresh() && gate.now() < START_UP {
                last_birth = began;
            }
            self.assign(scope, &mut actors);
            restrictions.iter_mut().for_each(|(step, restriction)| self.restrict(step, restriction));
            // Soon at first, when ranks are being started, and at a small share of a core later.
            let share = if last_birth.elapsed() < Duration::from_millis(20) { 2 } else { 20 };
            pause = (began.elapsed() * share).clamp(SHORTEST_SCAN_GAP, gate.now().max(SHORTEST_SCAN_GAP * 8) / 8);
            if recipe.is_plain() {
                self.cast.victims().into_iter().for_each(|victim| *self.seen.entry(victim).or_default() += pause);
            }
        }
        if !restrictions.is_empty() {
            self.cast.refresh();
        }
        for (_, restriction) in &mut restrictions {
            restriction.lift(self.cast.all_threads().into_iter().map(|(_, tid)| tid));
        }
    }

    fn restrict(&self, step: &Move, restriction: &mut Restriction) {
        let now = self.gate.now();
        if step.until.is_some_and(|until| now >= until) {
            restriction.lift(self.cast.all_threads().into_iter().map(|(_, tid)| tid));
        } else if now >= step.from {
            restriction.impose(
                self.cast.parties(&step.victim).into_iter().flat_map(|party| party.threads).map(|(_, tid)| tid),
            );
        }
    }

    /// Each party with the number of parties that its stalls are shared among.
    fn parties(&self, step: &Move) -> Vec<(Party, u32)> {
        let parties = self.cast.parties(&step.victim);
        // Threads that only wait take no share, and most threads do.
        let among = if step.victim == Victim::Threads {
            parties.len().min(self.cast.parties(&Victim::Each).len() * 3)
        } else {
            parties.len()
        };
        let mut parties = match step.kind {
            Kind::Stall => parties,
            _ => parties.into_iter().flat_map(Party::thread_by_thread).collect(),
        };
        let is_one_process = parties.len() > 1 && parties.iter().all(|party| party.threads[0].0 == parties[0].leader);
        for (ordinal, party) in parties.iter_mut().enumerate() {
            if is_one_process && !matches!(party.name, Victim::Rank(_)) {
                party.name = Victim::Thread(ordinal as u32);
            } else if matches!(step.victim, Victim::Thread(_)) {
                party.name = step.victim.clone();
            }
        }
        parties.into_iter().map(|party| (party, among.min(MOST_ACTORS) as u32)).collect()
    }

    fn assign<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        actors: &mut HashMap<Key, ScopedJoinHandle<'scope, ()>>,
    ) where
        'a: 'scope,
    {
        let (recipe, gate) = (self.recipe, self.gate);
        let mut wanted = Vec::new();
        for (at, step) in recipe.0.iter().enumerate().filter(|(_, step)| step.kind.can_repeat()) {
            wanted.extend(self.parties(step).into_iter().map(|party| ((at, party.0.leader), party)));
        }
        let living: HashSet<Key> = wanted.iter().map(|(key, _)| *key).collect();
        self.roles.extract_if(|key, _| !living.contains(key)).for_each(|(_, role)| role.assign(None));
        actors.retain(|_, actor| !actor.is_finished());
        self.rng.shuffle(&mut wanted);
        // Main threads first: the rest are mostly idle pools.
        wanted.sort_by_key(|(_, (party, _))| party.threads[0].0 != party.leader);
        for (key, party) in wanted {
            let role = self.roles.entry(key).or_default().clone();
            role.assign(Some(party));
            if actors.len() < MOST_ACTORS && !actors.contains_key(&key) && !role.is_played_out.load(Ordering::Relaxed) {
                let seed = self.rng.u64(..);
                let actor =
                    Builder::new().spawn_scoped(scope, move || Actor::new(&recipe.0[key.0], &role, gate, seed).act());
                actors.extend(actor.map(|actor| (key, actor)));
            }
        }
    }
}
