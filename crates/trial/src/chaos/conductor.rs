//! Traces every thread of the job from its first instruction, stops each at the places that a script wants, and lets
//! them go on in the script's order. All that it ever does to a thread is to keep it waiting.

use super::births::{MOST_TRACED, STARTING, strays};
use super::cast::Cast;
use super::gate::{Gate, Mode, Stalling};
use super::hold_move::HoldMove;
use super::lull::{Free, Lull, Wait};
use super::order_move::OrderMove;
use super::script::{Arrival, Script};
use super::traced::{TracedThread, backoff};
use hangdog_model::Pid;
use hangdog_model::chaos::{ChaosRole, RaceSide, StalledPlace};
use hangdog_model::recipe::{Kind, Move, Place, Victim};
use hangdog_probe::{Code, Stop, Tracee, digest};
use hangdog_sys::helper::KEEPER_NAME;
use hangdog_sys::proc;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

const BETWEEN_SCANS: Duration = Duration::from_millis(20);

struct Player<'a> {
    traced: TracedThread<'a>,
    /// The clock can end the call that it is in.
    is_timed: bool,
    /// Known at its birth, or else once it has come to a place.
    role: Option<Role>,
    held: Option<Held<'a>>,
}

struct Held<'a> {
    /// A thread that is about to end its process is held at no place.
    arrival: Option<Arrival>,
    stops_before: u64,
    _booking: Stalling<'a>,
}

#[derive(Clone, Copy)]
struct Role {
    is_victim: bool,
    rank: Option<u32>,
}

pub struct Conductor<'a> {
    step: &'a Move,
    gate: &'a Gate,
    script: Box<dyn Script + 'a>,
    cast: Cast,
    players: BTreeMap<Pid, Player<'a>>,
    /// Those that are held at places, the longest held first.
    queue: Vec<Pid>,
    /// By process.
    code: HashMap<Pid, Code>,
    /// Threads that must not be traced again.
    spared: HashSet<Pid>,
    wait: Wait,
    /// Of all threads. While this stays the same, nothing has happened.
    stops: u64,
    is_open: bool,
    /// A thread that waits to be traced by another, which it can be once this thread has ended.
    wanted_elsewhere: Option<Pid>,
}

impl<'a> Conductor<'a> {
    pub fn new(step: &'a Move, gate: &'a Gate, seed: u64) -> Conductor<'a> {
        Conductor {
            step,
            gate,
            script: match step.kind {
                Kind::Hold => Box::new(HoldMove::new(step, gate)),
                _ => Box::new(OrderMove::new(seed)),
            },
            cast: Cast::new(),
            players: BTreeMap::new(),
            queue: Vec::new(),
            code: HashMap::new(),
            spared: HashSet::new(),
            wait: Wait::new(step.length),
            stops: 0,
            is_open: true,
            wanted_elsewhere: None,
        }
    }

    /// The calling thread must end when this returns.
    pub fn act(mut self) {
        let (mut last_event, mut last_adoption, mut next_scan) = (Instant::now(), Instant::now(), Instant::now());
        while self.wanted_elsewhere.is_none() {
            let mode = self.gate.state().mode;
            self.is_open = mode == Mode::Open;
            if mode == Mode::Over || !self.is_open && self.players.values().all(|player| player.held.is_none()) {
                break;
            }
            let began = Instant::now();
            if began >= next_scan && self.is_open {
                if self.adopt_strays() {
                    last_adoption = began;
                }
                let is_starting = last_adoption.elapsed() < STARTING || self.code.is_empty();
                next_scan = match self.players.len() {
                    0 if is_starting => began,
                    _ if is_starting => began + began.elapsed() * 8,
                    _ => began + BETWEEN_SCANS.max(began.elapsed() * 20),
                };
            }
            if self.serve_all() || self.release_some() {
                last_event = Instant::now();
            } else {
                drop(self.gate.wait_while(backoff(last_event), |state| state.mode != Mode::Over));
            }
        }
        // It stays stopped until the kernel lets go of all at once, so that its tracer finds none of them taken.
        std::mem::forget(self.wanted_elsewhere.and_then(|tid| self.players.remove(&tid)));
    }

    fn adopt_strays(&mut self) -> bool {
        let known = self.players.keys().chain(&self.spared).copied().collect();
        strays(&mut self.cast, &known, self.gate).into_iter().map(|traced| self.admit(traced)).count() > 0
    }

    fn admit(&mut self, traced: TracedThread<'a>) {
        self.players.insert(traced.tracee.tid, Player { traced, is_timed: false, role: None, held: None });
    }

    /// Deals with each thread that has stopped, and says whether there was one.
    fn serve_all(&mut self) -> bool {
        let free = self.players.iter_mut().filter(|(_, player)| player.held.is_none());
        let stopped: Vec<(Pid, Stop)> = free.filter_map(|(&tid, player)| Some((tid, player.traced.poll()?))).collect();
        for &(tid, stop) in &stopped {
            if let Some(player) = self.players.remove(&tid).and_then(|player| self.serve(player, stop)) {
                self.players.insert(tid, player);
            }
        }
        if self.script.take_change_of_aim() {
            let in_own_code = |player: &&mut Player| player.held.is_none() && !player.traced.tracee.is_in_call;
            self.players.values_mut().filter(in_own_code).for_each(|player| player.traced.ask_to_stop());
        }
        !stopped.is_empty()
    }

    /// Until it has started the job's program, a process runs hangdog's code.
    fn is_still_the_keeper(&self, pid: Pid) -> bool {
        !self.code.contains_key(&pid) && proc::stat(pid).is_some_and(|stat| stat.comm == KEEPER_NAME)
    }

    fn code_of(&mut self, tracee: &Tracee) -> &mut Code {
        self.code.entry(tracee.pid).or_insert_with(|| Code::of(tracee.pid))
    }

    /// Gives the thread back unless it is no longer to be traced.
    fn serve(&mut self, mut player: Player<'a>, stop: Stop) -> Option<Player<'a>> {
        let tracee = &mut player.traced.tracee;
        let mut reached = None;
        self.stops += 1;
        match stop {
            Stop::Gone | Stop::Group(_) => {
                self.code.remove(&tracee.tid);
                return None;
            }
            Stop::Born(child) => self.admit(TracedThread::of(Tracee::newborn(child), self.gate)),
            Stop::Interrupted if self.players.len() >= MOST_TRACED => return None,
            Stop::Interrupted => {
                tracee.report_births(true);
                // Its number among its like changes as others end, so the one that it is born with counts too.
                player.role = player.role.or_else(|| Some(self.role_of(tracee.tid)).filter(|role| role.is_victim));
            }
            Stop::Exec => {
                self.code.remove(&tracee.pid);
                tracee.report_births(true);
                // Another thread may have made the call, and have taken this one's id.
                (tracee.is_in_call, player.role) = (true, None);
            }
            _ if self.is_still_the_keeper(tracee.pid) => {}
            Stop::Trap => reached = self.place_of_trap(tracee),
            Stop::Syscall
                if tracee.is_in_call
                    && let Some(call) = tracee.call() =>
            {
                player.is_timed = call.is_timed();
                let has_siblings = || self.players.values().any(|other| other.traced.tracee.pid == tracee.pid);
                if call.invites_a_tracer() && !self.players.values().any(|other| other.traced.is_mending()) {
                    tracee.set_breakpoints(&[]);
                    self.wanted_elsewhere = Some(tracee.tid);
                    return Some(player);
                } else if call.number == libc::SYS_exit_group && self.is_open && has_siblings() {
                    // Threads that nobody joins get their turns too.
                    player.held = Some(self.begin_hold(tracee.pid, None, None));
                    return Some(player);
                } else if call.is_untraceable() && self.code_of(tracee).starts_privileged(tracee) {
                    self.spared.insert(tracee.tid);
                    return None;
                }
                reached = self.code_of(tracee).line_shown(tracee).map(|line| (digest(&line), line));
                self.gate.state().run.has_lines |= reached.is_some();
            }
            Stop::Syscall | Stop::Signal(_) => {}
        }
        if !reached.is_some_and(|(key, place)| self.arrive(&mut player, key, place)) {
            self.run_on(&mut player);
        }
        Some(player)
    }

    /// As the recipe names it, if it does.
    fn place_of_trap(&mut self, tracee: &Tracee) -> Option<(u64, Place)> {
        let ([pc, ..], step) = (tracee.whereabouts()?, self.step);
        let code = self.code_of(tracee);
        let named = step.places().find(|place| code.addresses(place).contains(&pc)).cloned();
        Some((code.key(pc), named.or_else(|| code.place(pc))?))
    }

    fn role_of(&mut self, tid: Pid) -> Role {
        if self.step.victim.is_group() {
            return Role { is_victim: true, rank: None };
        }
        self.cast.refresh();
        let mut parties = self.cast.parties(&self.step.victim).into_iter();
        let party = parties.find(|party| party.threads.iter().any(|&(_, member)| member == tid));
        Role { is_victim: party.is_some(), rank: party.and_then(|party| party.rank) }
    }

    fn begin_hold(&mut self, pid: Pid, rank: Option<u32>, arrival: Option<Arrival>) -> Held<'a> {
        if self.players.values().all(|player| player.held.is_none()) {
            self.wait.begin_again();
        }
        Held { arrival, stops_before: self.stops, _booking: self.gate.begin_stall(pid, rank) }
    }

    /// Says whether the thread is now held.
    fn arrive(&mut self, player: &mut Player<'a>, key: u64, place: Place) -> bool {
        let tracee = &player.traced.tracee;
        let role = *player.role.get_or_insert_with(|| self.role_of(tracee.tid));
        let arrival = Arrival { tid: tracee.tid, place, key, is_victim: role.is_victim };
        self.gate.state().run.has_own_code = true;
        if !self.is_open || !self.script.arrive(&arrival) {
            return false;
        }
        if self.step.kind == Kind::Hold {
            self.note_side(tracee, &arrival.place);
        }
        self.queue.push(tracee.tid);
        player.held = Some(self.begin_hold(tracee.pid, role.rank, Some(arrival)));
        true
    }

    /// Notes, once a trial, where in the source a place of the recipe lies.
    fn note_side(&mut self, tracee: &Tracee, place: &Place) {
        let (name, gate, has_two_sides) = (place.to_string(), self.gate, self.step.turn.is_some());
        if gate.state().run.sides.iter().any(|side| side.place == name) {
            return;
        }
        let code = self.code_of(tracee);
        let site = tracee.whereabouts().filter(|_| !tracee.is_in_call).and_then(|[pc, ..]| code.site(pc));
        let stack = has_two_sides.then(|| code.stack(tracee));
        let run = &mut gate.state().run;
        run.sites.extend(site.map(|site| (name.clone(), site)));
        run.sides.extend(stack.map(|stack| RaceSide { place: name, stack }));
    }

    fn run_on(&mut self, player: &mut Player) {
        let tracee = &mut player.traced.tracee;
        // None is left set in a call, which would have to be interrupted to remove it, or in a signal's handler,
        // which may block the trap.
        let is_safe = self.is_open && !tracee.is_in_call && !matches!(tracee.poll(), Some(Stop::Signal(_)));
        let is_at_a_place = tracee.poll() == Some(Stop::Trap);
        let targets = if is_safe && !self.is_still_the_keeper(tracee.pid) {
            self.targets(tracee, is_at_a_place)
        } else {
            Vec::new()
        };
        tracee.set_breakpoints(&targets);
        player.traced.run_on();
    }

    fn targets(&mut self, tracee: &Tracee, is_at_a_place: bool) -> Vec<u64> {
        let (tid, script) = (tracee.tid, &self.script);
        let code = self.code.entry(tracee.pid).or_insert_with(|| Code::of(tracee.pid));
        code.refresh(tracee);
        let mut targets: Vec<u64> = script.named_places(tid).iter().flat_map(|place| code.addresses(place)).collect();
        let named: HashSet<u64> = targets.iter().map(|&address| code.key(address)).collect();
        let looks_ahead = script.looks_ahead(tid);
        if looks_ahead || targets.len() > Tracee::MOST_BREAKPOINTS {
            let is_wanted = |key| named.contains(&key) || looks_ahead && script.wants(tid, key);
            targets.splice(..0, code.next_places(tracee, is_at_a_place, is_wanted));
        }
        let mut seen = HashSet::new();
        targets.retain(|&address| seen.insert(address));
        targets.truncate(Tracee::MOST_BREAKPOINTS);
        // Only a call or a signal changes what it has asked for the trap.
        if targets.is_empty() || is_at_a_place || tracee.can_be_stepped() { targets } else { Vec::new() }
    }

    /// Says whether anyone was let go, or has stopped meanwhile.
    fn release_some(&mut self) -> bool {
        let (held, free): (Vec<&Player>, Vec<&Player>) =
            self.players.values().partition(|player| player.held.is_some());
        if held.is_empty() {
            return false;
        }
        let is_exiting = |player: &&Player| player.held.as_ref().is_some_and(|held| held.arrival.is_none());
        let exiting: Vec<Pid> = held.into_iter().filter(is_exiting).map(|player| player.traced.tracee.tid).collect();
        let as_free = |Player { traced: TracedThread { tracee, .. }, is_timed, .. }: &Player| Free {
            pid: tracee.pid,
            tid: tracee.tid,
            is_in_call: tracee.is_in_call,
            is_timed: *is_timed,
        };
        let lull = self.wait.lull(&Vec::from_iter(free.into_iter().map(as_free)));
        let arrivals: Vec<&Arrival> =
            self.queue.iter().filter_map(|tid| self.players.get(tid)?.held.as_ref()?.arrival.as_ref()).collect();
        let released = match lull {
            Lull::Still | Lull::TimeUp if !self.is_open => self.queue.iter().copied().chain(exiting).collect(),
            Lull::None if arrivals.is_empty() => Vec::new(),
            _ if arrivals.is_empty() => exiting,
            _ => self.script.release(&arrivals, lull),
        };
        released.iter().for_each(|&tid| self.release(tid));
        !released.is_empty()
    }

    fn release(&mut self, tid: Pid) {
        let Some(mut player) = self.players.remove(&tid) else { return };
        self.queue.retain(|&other| other != tid);
        if let Some(Held { arrival: Some(arrival), stops_before, .. }) = player.held.take()
            && self.stops > stops_before
            && self.step.kind == Kind::Order
            && self.gate.state().run.role == ChaosRole::Explore
        {
            let (victim, seconds) = (Victim::Threads.to_string(), self.step.length.as_secs_f64());
            self.gate.note_place(StalledPlace { victim, place: arrival.place.to_string(), seconds });
        }
        self.run_on(&mut player);
        self.players.insert(tid, player);
        self.wait.begin_again();
    }
}
