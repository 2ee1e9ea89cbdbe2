//! The move `hold`: its victim waits at one place while the others run.
//!
//! With a second place, the recipe says whether the victim or whoever comes there goes first, and the other waits.
//! Without one, the places that the others pass meanwhile are noted, since the other side of the race is among them.

use super::gate::Gate;
use super::lull::Lull;
use super::script::{Arrival, Script};
use hangdog_model::Pid;
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::{Move, Place, Turn};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

const MOST_PASSED: usize = 96;
const MOST_FOLLOWED: usize = 24;
/// A thread is followed to each place this often, and then only to places that are new.
const MOST_STEPS: u32 = 200;
/// The job runs freely after this many stops at the recipe's places, or this many waits that ran their full length.
const MOST_STOPS: u32 = 5000;
const MOST_FULL_WAITS: u32 = 12;
/// The other side stops waiting for a victim that has kept it this often for the full length.
const MOST_WAITS_IN_VAIN: u32 = 3;
/// A victim that goes first is waited for through a sleep this long. After a longer one it has left its window.
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub struct HoldMove<'a> {
    step: &'a Move,
    gate: &'a Gate,
    is_exploring: bool,
    /// Those that are held at the victim's place. Any other that is held is at the second place.
    victims: HashSet<Pid>,
    /// Victims that were let go first, and have yet to come to rest.
    leaders: HashSet<Pid>,
    /// When the leaders were first seen asleep.
    napping_since: Option<Instant>,
    /// The keys of the places that have been noted.
    noted: HashSet<u64>,
    steps: HashMap<Pid, u32>,
    stops: u32,
    full_waits: u32,
    waits_in_vain: u32,
    has_changed_aim: bool,
}

impl<'a> HoldMove<'a> {
    pub fn new(step: &'a Move, gate: &'a Gate) -> HoldMove<'a> {
        HoldMove {
            step,
            gate,
            is_exploring: gate.state().run.role == ChaosRole::Explore,
            victims: HashSet::new(),
            leaders: HashSet::new(),
            napping_since: None,
            noted: HashSet::new(),
            steps: HashMap::new(),
            stops: 0,
            full_waits: 0,
            waits_in_vain: 0,
            has_changed_aim: false,
        }
    }

    fn is_played_out(&self) -> bool {
        self.stops >= MOST_STOPS || self.full_waits >= MOST_FULL_WAITS
    }

    fn note(&mut self, arrival: &Arrival) {
        *self.steps.entry(arrival.tid).or_default() += 1;
        if self.noted.insert(arrival.key) {
            let run = &mut self.gate.state().run;
            let list = if self.step.turn.is_none() { &mut run.passed } else { &mut run.followed };
            list.extend(Some(arrival.place.to_string()).filter(|place| !list.contains(place)));
        }
    }

    fn let_victims_go(&mut self) -> Vec<Pid> {
        self.victims.drain().collect()
    }
}

impl Script for HoldMove<'_> {
    fn named_places(&self, _: Pid) -> Vec<Place> {
        self.step.places().filter(|_| !self.is_played_out()).cloned().collect()
    }

    fn looks_ahead(&self, tid: Pid) -> bool {
        self.is_exploring
            && match self.step.turn {
                None => !self.victims.is_empty() && !self.victims.contains(&tid) && self.noted.len() < MOST_PASSED,
                Some(_) => self.leaders.contains(&tid) && self.noted.len() < MOST_FOLLOWED,
            }
    }

    fn wants(&self, tid: Pid, key: u64) -> bool {
        self.steps.get(&tid).is_none_or(|&steps| steps < MOST_STEPS) || !self.noted.contains(&key)
    }

    fn arrive(&mut self, arrival: &Arrival) -> bool {
        if self.looks_ahead(arrival.tid) {
            self.note(arrival);
        }
        let is_at_own = self.step.at.as_ref() == Some(&arrival.place);
        let is_at_other = self.step.turn.as_ref().is_some_and(|turn| *turn.place() == arrival.place);
        self.stops += u32::from(is_at_own || is_at_other);
        // Where any thread may be the victim, one of those that were let go first can turn out to be the other side.
        if is_at_other && !is_at_own && self.leaders.len() > 1 {
            self.leaders.remove(&arrival.tid);
        }
        if self.is_played_out() || self.leaders.contains(&arrival.tid) {
            return false;
        }
        // Where the two places are one, the first to come is the victim.
        if is_at_own && arrival.is_victim && (!is_at_other || self.victims.is_empty()) {
            self.has_changed_aim |= self.victims.is_empty() && self.step.turn.is_none();
            self.victims.insert(arrival.tid);
            self.gate.state().run.has_held = true;
            return true;
        }
        let is_victim_about = !self.victims.is_empty() || !self.leaders.is_empty();
        is_at_other && (is_victim_about || self.waits_in_vain < MOST_WAITS_IN_VAIN)
    }

    fn release(&mut self, held: &[&Arrival], lull: Lull) -> Vec<Pid> {
        let others: Vec<Pid> = held.iter().map(|held| held.tid).filter(|tid| !self.victims.contains(tid)).collect();
        let have_met = !self.victims.is_empty() && !others.is_empty();
        match (&self.step.turn, lull) {
            (Some(Turn::After(_)), _) if have_met => others,
            (Some(Turn::Before(_)), _) if have_met => {
                self.leaders.extend(&self.victims);
                self.napping_since = None;
                self.let_victims_go()
            }
            // A victim that runs may be on its way into the window. Waiting for a sleeper would shift the job's timing.
            (Some(Turn::Before(_)), Lull::Asleep) if self.victims.is_empty() => {
                let nap = self.napping_since.get_or_insert_with(Instant::now).elapsed();
                if !self.leaders.is_empty() && nap < LONGEST_NAP {
                    return Vec::new();
                }
                self.leaders.clear();
                others.into_iter().take(1).collect()
            }
            (_, Lull::None | Lull::Asleep) => Vec::new(),
            _ if !self.victims.is_empty() => {
                self.full_waits += u32::from(lull == Lull::TimeUp);
                self.let_victims_go()
            }
            _ => {
                let was_in_vain = lull == Lull::TimeUp && self.leaders.is_empty();
                self.waits_in_vain += u32::from(was_in_vain);
                self.full_waits += u32::from(lull == Lull::TimeUp && !was_in_vain);
                self.leaders.clear();
                // One at a time, since it may be the victim that the rest are waiting for.
                others.into_iter().take(1).collect()
            }
        }
    }

    fn take_change_of_aim(&mut self) -> bool {
        std::mem::take(&mut self.has_changed_aim) && self.is_exploring
    }
}
