//! Late starts. A process can be done with its start-up before a scan would find it, so each birth is traced.

use super::cast::Cast;
use super::gate::{Gate, Mode, Stalling};
use super::traced::{TracedThread, backoff};
use crate::sweep::own_pid;
use fastrand::Rng;
use hangdog_model::Pid;
use hangdog_model::recipe::{Move, Victim};
use hangdog_probe::{Resume, Stop, Tracee};
use rustix::fs::{self, OFlags};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// For a process that is about to start the job's program: waits a little for a tracer. It only makes system calls.
pub fn await_tracer() {
    let is_traced = || {
        let mut status = [0; 512];
        let file = fs::open(c"/proc/self/status", OFlags::RDONLY | OFlags::CLOEXEC, fs::Mode::empty());
        let is_read = file.and_then(|file| rustix::io::read(file, &mut status)).is_ok();
        !is_read || !status.windows(UNTRACED.len()).any(|line| line == UNTRACED)
    };
    for _ in (0..1000).take_while(|_| !is_traced()) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

const UNTRACED: &[u8] = b"TracerPid:\t0\n";
/// A job that starts more than this many at once has its later ones left alone.
pub const MOST_TRACED: usize = 512;
/// For this long the keeper may still be starting ranks, each of which waits for us.
pub const STARTING: Duration = Duration::from_millis(50);

/// Takes hold of the threads that were born before their parents were traced.
pub fn strays<'a>(cast: &mut Cast, known: &HashSet<Pid>, gate: &'a Gate) -> Vec<TracedThread<'a>> {
    cast.refresh();
    let starting = crate::sweep::job_tree().into_iter().filter(|&(_, parent)| parent == own_pid());
    let all = cast.all_threads().into_iter().chain(starting.map(|(pid, _)| (pid, pid)));
    let unknown = all.filter(|(_, tid)| !known.contains(tid)).take(MOST_TRACED.saturating_sub(known.len()));
    unknown.filter_map(|(pid, tid)| TracedThread::take_by(Tracee::seize_with_births, pid, tid, gate)).collect()
}

struct Traced<'a> {
    traced: TracedThread<'a>,
    held: Option<(Instant, Stalling<'a>)>,
}

pub struct Births<'a> {
    step: &'a Move,
    gate: &'a Gate,
    rng: Rng,
    cast: Cast,
    traced: Vec<Traced<'a>>,
    /// The leaders of the parties that have had their turn.
    served: &'a mut HashSet<Pid>,
}

impl<'a> Births<'a> {
    pub fn new(step: &'a Move, gate: &'a Gate, served: &'a mut HashSet<Pid>, seed: u64) -> Births<'a> {
        Births { step, gate, rng: Rng::with_seed(seed), cast: Cast::new(), traced: Vec::new(), served }
    }

    fn is_about_threads(&self) -> bool {
        matches!(self.step.victim, Victim::Thread(_) | Victim::Threads)
    }

    fn wants_more(&self) -> bool {
        let names_one = matches!(self.step.victim, Victim::Rank(_) | Victim::Process(..));
        self.gate.state().mode == Mode::Open && (self.served.is_empty() || !names_one)
    }

    /// The calling thread must end when this returns.
    pub fn act(mut self) {
        self.trace();
        self.gate.change(|state| state.awaited_births = state.awaited_births.saturating_sub(1));
    }

    fn trace(&mut self) {
        let (mut last_event, mut next_scan) = (Instant::now(), Instant::now());
        while self.wants_more() || self.traced.iter().any(|traced| traced.held.is_some()) {
            let began = Instant::now();
            if began >= next_scan {
                self.adopt_strays();
                next_scan = Instant::now()
                    + began.elapsed() * if self.traced.is_empty() || self.gate.now() < STARTING { 1 } else { 20 };
            }
            if self.serve() {
                last_event = Instant::now();
            } else if self.gate.wait_while(backoff(last_event), |state| state.mode != Mode::Over).mode == Mode::Over {
                return;
            }
        }
    }

    fn adopt_strays(&mut self) {
        let known: HashSet<Pid> = self.traced.iter().map(|traced| traced.traced.tracee.tid).collect();
        let adopted = strays(&mut self.cast, &known, self.gate);
        self.traced.extend(adopted.into_iter().map(|traced| Traced { traced, held: None }));
    }

    /// Deals with each thread that has stopped or has waited long enough, and says whether there was one.
    fn serve(&mut self) -> bool {
        let mut has_served = false;
        for mut traced in std::mem::take(&mut self.traced) {
            let is_due = traced.held.as_ref().is_none_or(|(until, _)| Instant::now() >= *until);
            let Some(stop) = traced.traced.tracee.poll().filter(|_| is_due) else {
                self.traced.push(traced);
                continue;
            };
            has_served = true;
            match stop {
                Stop::Gone | Stop::Group(_) => continue,
                _ if traced.held.take().is_some() => {}
                Stop::Born(child) => {
                    self.traced.push(Traced { traced: TracedThread::of(Tracee::newborn(child), self.gate), held: None })
                }
                Stop::Interrupted | Stop::Exec => {
                    traced.traced.tracee.report_births(self.is_about_threads());
                    traced.held = self.delay_for(traced.traced.tracee.tid);
                }
                _ => {}
            }
            if traced.held.is_none() {
                traced.traced.resume(Resume::Run);
            }
            self.traced.push(traced);
        }
        has_served
    }

    fn delay_for(&mut self, tid: Pid) -> Option<(Instant, Stalling<'a>)> {
        self.wants_more().then(|| self.cast.refresh())?;
        let party = self.cast.parties(&self.step.victim).into_iter().find(|party| party.leader == tid)?;
        self.served.insert(tid).then_some(())?;
        // If all were equally late, none would be.
        let share = if self.step.victim.is_group() { self.rng.f64().powi(2) } else { 1.0 };
        let length: Duration = self.step.length.mul_f64(share);
        Some((Instant::now() + length, self.gate.begin_stall(party.threads[0].0, party.rank)))
    }
}
