//! One move of a recipe against one party, on a thread of its own, since ptrace ties a thread to its tracees.

use super::call_move::{CallMove, Passes, place_of};
use super::cast::Party;
use super::gate::Gate;
use super::spot_move::SpotMove;
use super::traced::{Rest, TracedThread, backoff};
use fastrand::Rng;
use hangdog_model::Pid;
use hangdog_model::chaos::{ChaosRole, StalledPlace};
use hangdog_model::recipe::{Kind, LONGEST_STALL, Move, Place};
use hangdog_probe::{Code, Stop};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Long enough for a thread to have left a call in which it could not be traced.
const RETRY: Duration = Duration::from_millis(1);

/// Finding out where a shorter stall is would lengthen it.
const SHORTEST_NOTED: Duration = Duration::from_micros(500);

const STALLS_IN_ONE_GRIP: u32 = 10;

/// What an actor is told, and which outlives it.
#[derive(Default)]
pub struct Role {
    /// Kept up to date by the director. None once the party is gone.
    party: Mutex<Option<(Party, u32)>>,
    pub is_played_out: AtomicBool,
}

impl Role {
    /// `among` is the number of parties that the move is made against.
    pub fn assign(&self, party: Option<(Party, u32)>) {
        *self.party.lock().unwrap_or_else(PoisonError::into_inner) = party;
    }

    fn party(&self) -> Option<(Party, u32)> {
        self.party.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Actor<'a> {
    step: &'a Move,
    role: &'a Role,
    gate: &'a Gate,
    rng: Rng,
    /// Each with whether a stall restarts the timeout of the call that it was left in.
    rests: HashMap<Pid, (Rest, bool)>,
    passes: Passes,
    spot_move: SpotMove<'a>,
    /// Read when it is first needed.
    code: Option<Code>,
    turn: Instant,
    stalls: u32,
}

impl<'a> Actor<'a> {
    pub fn new(step: &'a Move, role: &'a Role, gate: &'a Gate, seed: u64) -> Actor<'a> {
        let mut rng = Rng::with_seed(seed);
        Actor {
            step,
            role,
            gate,
            spot_move: SpotMove::new(step.at.as_ref(), rng.fork()),
            rng,
            rests: HashMap::new(),
            passes: Passes::new(),
            code: None,
            turn: Instant::now(),
            stalls: 0,
        }
    }

    /// The calling thread must end when this returns.
    pub fn act(mut self) {
        while let Some(party) = self.await_turn() {
            let has_stalled = match self.step.kind {
                Kind::Stall => self.stall_all(&party).map(|()| true),
                _ => self.call_move(&party),
            };
            match has_stalled {
                Some(true) if self.step.every.is_none() => {
                    return self.role.is_played_out.store(true, Ordering::Relaxed);
                }
                Some(_) => {}
                None => return,
            }
        }
    }

    fn is_past_window(&self) -> bool {
        self.step.until.is_some_and(|until| self.gate.now() >= until)
    }

    /// Waits for a random moment, and then until the party has been seen to do something.
    fn await_turn(&mut self) -> Option<Party> {
        let start = self.gate.now().max(self.step.from);
        let longest = match self.step.every {
            // These may be passed only once, and early.
            _ if self.stalls == 0 && (self.step.kind.stops_in_code() || self.step.at.is_some()) => Duration::ZERO,
            // A large program has no end of places.
            Some(every) if self.draws_places() => every * self.stalls.min(30),
            // The more parties, the rarer each one's stalls, or the job would stand still.
            Some(every) => every * 2 * self.role.party()?.1,
            None => self.step.until.unwrap_or_default().saturating_sub(start),
        };
        let mut pause = (start + longest.mul_f64(self.rng.f64())).saturating_sub(self.gate.now());
        let since = Instant::now();
        self.turn = since + pause;
        if self.step.kind == Kind::Rare {
            // It counts the places that are passed meanwhile.
            pause = Duration::ZERO;
        }
        while self.gate.rest(pause) && !self.is_past_window() {
            let (party, _) = self.role.party()?;
            if party.threads.iter().any(|&(pid, tid)| self.has_stirred(pid, tid)) {
                return Some(party);
            }
            pause = backoff(since) * party.threads.len() as u32;
        }
        self.role.is_played_out.fetch_or(self.is_past_window(), Ordering::Relaxed);
        None
    }

    fn has_stirred(&self, pid: Pid, tid: Pid) -> bool {
        self.rests.get(&tid).is_none_or(|(rest, _)| rest.is_over(pid, tid))
    }

    fn release(&mut self, mut traced: TracedThread) -> Option<()> {
        traced.stop_by(None)?;
        self.rests.insert(traced.tracee.tid, (Rest::note(&traced), traced.tracee.will_restart_timeout));
        Some(())
    }

    fn stall_all(&mut self, party: &Party) -> Option<()> {
        self.rests.retain(|known, _| party.threads.iter().any(|(_, tid)| tid == known));
        let is_spared = |&(pid, tid): &(Pid, Pid)| {
            self.rests.get(&tid).is_some_and(|(_, restarts)| *restarts) && !self.has_stirred(pid, tid)
        };
        let threads = party.threads.iter().filter(|thread| !is_spared(thread));
        let traced_threads: Vec<TracedThread> =
            threads.filter_map(|&(pid, tid)| TracedThread::take(pid, tid, self.gate)).collect();
        if !traced_threads.is_empty() {
            self.gate.stall(party.threads[0].0, party.rank, self.length(), || {});
        }
        // A thread that is slow to stop must not keep the others, one of which it may be waiting for.
        let (mut waiting, since) = (traced_threads, Instant::now());
        loop {
            let stopped = waiting.extract_if(.., |traced| traced.tracee.poll().is_some());
            let mut stopped: Vec<(bool, TracedThread)> =
                stopped.map(|mut traced| (traced.cut_call().is_some(), traced)).collect();
            // Nor must one that has a call to finish.
            stopped.sort_by_key(|(is_cut, _)| *is_cut);
            stopped.into_iter().try_for_each(|(_, traced)| self.release(traced))?;
            if waiting.is_empty() {
                return Some(());
            }
            self.gate.rest(backoff(since)).then_some(())?;
        }
    }

    fn length(&mut self) -> Duration {
        // Equal stalls of everyone would cancel out.
        let share = if self.step.victim.is_group() { 0.2 + 1.6 * self.rng.f64() } else { 1.0 };
        self.step.length.mul_f64(share).min(LONGEST_STALL)
    }

    /// Says whether the thread was stalled.
    fn call_move(&mut self, party: &Party) -> Option<bool> {
        let (pid, tid) = party.threads[0];
        let Some(mut traced) = TracedThread::take(pid, tid, self.gate) else {
            return self.gate.rest(RETRY).then_some(false);
        };
        let deadline = self.step.until.map(|until| Instant::now() + until.saturating_sub(self.gate.now()));
        let is_caught = loop {
            let is_caught = self.spring(&mut traced, deadline)?;
            if is_caught {
                let (length, gate) = (self.length(), self.gate);
                gate.stall(pid, party.rank, length, || self.note_place(&mut traced, party, length));
                self.stalls += 1;
            }
            // The next place may be passed before the thread could be taken hold of again.
            if !(is_caught && self.draws_places() && self.stalls < STALLS_IN_ONE_GRIP && self.gate.rest(Duration::ZERO))
            {
                break is_caught;
            }
        };
        self.release(traced)?;
        (is_caught || self.gate.rest(RETRY)).then_some(is_caught)
    }

    fn draws_places(&self) -> bool {
        self.step.kind.stops_in_code() && self.step.at.is_none() && self.step.every.is_some()
    }

    fn spring(&mut self, traced: &mut TracedThread, deadline: Option<Instant>) -> Option<bool> {
        if !self.step.kind.stops_in_code() {
            return CallMove { traced, rng: &mut self.rng, not_before: self.turn, deadline, passes: &mut self.passes }
                .spring(self.step.kind, self.step.at.as_ref());
        }
        let code = self.code.get_or_insert_with(|| Code::of(traced.tracee.pid));
        let is_caught = self.spot_move.spring(traced, code, deadline);
        let run = &mut self.gate.state().run;
        run.has_lines |= self.spot_move.has_seen_lines;
        run.has_own_code |= code.has_own() || run.has_lines;
        is_caught
    }

    /// Notes where a stall was made, so that a later recipe can stall there alone and can be told in lines of source.
    fn note_place(&mut self, traced: &mut TracedThread, party: &Party, length: Duration) {
        let is_at_call = traced.tracee.poll() == Some(Stop::Syscall);
        let is_exploring = self.gate.state().run.role == ChaosRole::Explore;
        let (tracee, Some([pc, ..])) = (&traced.tracee, traced.tracee.whereabouts()) else { return };
        if let (Some(place @ Place::Code(..)), Some(code)) = (&self.step.at, &self.code) {
            let site = code.site(pc).map(|site| (place.to_string(), site));
            return self.gate.state().run.sites.extend(site);
        } else if !is_exploring || length < SHORTEST_NOTED {
            return;
        }
        let code = self.code.get_or_insert_with(|| Code::of(tracee.pid));
        code.refresh(tracee);
        let places = match tracee.call().filter(|_| is_at_call) {
            _ if self.spot_move.line.is_some() => [self.spot_move.line.clone(), None],
            Some(call) => [place_of(call, tracee.is_in_call), code.caller(tracee, tracee.is_in_call)],
            None => [code.place(pc), None],
        };
        for place in places.into_iter().flatten() {
            let (victim, seconds) = (party.name.to_string(), length.as_micros() as f64 / 1e6);
            self.gate.note_place(StalledPlace { victim, place: place.to_string(), seconds });
        }
    }
}
