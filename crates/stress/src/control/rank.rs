//! One rank. The calling thread runs the back end; a second reports where it is and hears the coordinator.

use super::message::{
    Done, Failure, Greeting, HEARTBEAT, Hello, LONGEST_LAP, Order, Ready, Report, Setup, ToRank, VERSION, check_shared,
};
use super::outcome::leader_lost;
use super::rendezvous::Rendezvous;
use super::stall::Patience;
use crate::arena::Arena;
use crate::backend::{Backend, BackendChoice, Nudge};
use crate::burst::{Burst, Planner, Request, Round, round_bytes};
use crate::clocks::Stopwatch;
use crate::error::{Doing, Error, Result};
use crate::memory::free_memory;
use crate::process::Identity;
use crate::pulse::{Operation, Phase};
use crate::sys::stall::StallTimer;
use crate::transport::connection::{self, Connection};
use crate::transport::line::Line;
use crate::world::World;
use hangdog_model::{Certainty, Exit, Finding};
use hangdog_sys::proc::{self, own_cpu_seconds};
use std::cell::RefCell;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// How many of its wrong results a rank explains, and after how much processor time it starts no more. The rest are
/// only counted. By the clock, a rank that lacks a core would leave out the causes of what the others report.
const EXPLAINED: usize = 16;
const EXPLAINING_SECONDS: f64 = 0.3;
/// How long a coordinator may say nothing, beyond the patience, while it writes its record; and while it takes stacks.
const RECORDING_TIME: Duration = Duration::from_secs(10);
const EXAMINATION_TIME: Duration = Duration::from_secs(120);
const SHORTEST_BETWEEN_NUDGES: Duration = Duration::from_millis(1);
const LONGEST_BETWEEN_NUDGES: Duration = Duration::from_millis(50);
/// How long a coordinator gets to answer the news of a rank's end, and then to give its verdict.
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
const TIME_TO_CONCLUDE: Duration = Duration::from_secs(60);

/// Why a rank's part is over.
#[derive(Clone, Debug)]
pub enum Dismissal {
    /// The coordinator said so, and gave the run's exit code.
    Told(u8),
    /// The connection ended before the coordinator had said anything.
    Unseated,
    /// The coordinator is dead, stopped or not answering.
    Orphaned { finding: Box<Finding>, seed: Option<u64> },
}

/// Takes part in a run, and returns if it passes.
///
/// Any other run may end while the library has this thread, so `abandon` is called from another and should end the process.
pub fn serve(
    rendezvous: &Rendezvous,
    (rank, ranks): (usize, usize),
    backend: &BackendChoice,
    patience: Patience,
    abandon: impl FnOnce(Dismissal) + Send + 'static,
) -> Result<()> {
    let (version, identity) = (VERSION.to_owned(), Identity::own(rank));
    let hello = Hello { version, backend: backend.to_string(), ranks, identity, free_memory: free_memory() };
    let connection = rendezvous.call(&Greeting::Hello(hello), patience.for_joining())?;
    let (address, line) = (connection.own_address(), Arc::new(Line::on(&connection)?));

    let (orders, inbox) = channel();
    let listener_line = line.clone();
    let listener = move || match listen(connection, &listener_line, &orders, patience) {
        Dismissal::Told(0) => {}
        dismissal => abandon(dismissal),
    };
    std::thread::Builder::new().name("stress-pulse".to_owned()).spawn(listener).doing("start a thread")?;

    let rank = Rank { rank, line: &line, inbox, address, nudge: RefCell::new(None) };
    // Kept until the end: dropping it would close connections and make peers report that instead.
    let mut library = None;
    let failure = match catch_unwind(AssertUnwindSafe(|| rank.work(backend, &mut library))) {
        Ok(Ok(()) | Err(Error::Dismissed)) => return Ok(()),
        Ok(Err(Error::Usage(message))) => Failure::Usage(message),
        Ok(Err(Error::Failed(message))) => Failure::Library(line.pulse.position(), message, Vec::new()),
        Ok(Err(Error::Raised { message, stack })) => Failure::Library(line.pulse.position(), message, stack),
        Ok(Err(Error::Ended(exit))) => Failure::Ended(Some(line.pulse.position()), exit),
        Ok(Err(lost @ Error::PeerLost(_))) => Failure::PeerLost(line.pulse.position(), lost.to_string()),
        Ok(Err(error @ Error::Io { .. })) => Failure::Internal(error.to_string()),
        Err(_) => Failure::Internal("hangdog's own code panicked".to_owned()),
    };
    line.send(&Report::Failed(failure));
    rank.nudge.take();
    while rank.next_message().is_ok() {}
    Ok(())
}

/// Tells the coordinator how `rank`, a child of this process, has ended, and waits until the coordinator is gone.
pub fn report_end(rendezvous: &Rendezvous, (rank, pid): (usize, u32), exit: Exit) {
    let greeting = Greeting::Ended(Identity::of_child(rank, pid), exit);
    if let Some(mut connection) = rendezvous.call_once(&greeting, TIME_TO_ANSWER) {
        let _ = connection.await_message::<()>(TIME_TO_CONCLUDE);
    }
}

fn listen(mut connection: Connection, line: &Line, orders: &Sender<ToRank>, patience: Patience) -> Dismissal {
    let (mut stopwatch, mut silent_for, mut last_heartbeat) =
        (Stopwatch::new(LONGEST_LAP), Duration::ZERO, Instant::now());
    let (mut admitted, mut rank_0, mut seed, mut excused_for) = (false, None, None, RECORDING_TIME);
    let orphaned = |rank_0: Option<Identity>, seed, certainty, silent_for: Duration| {
        let finding = leader_lost(rank_0, certainty, silent_for, line.pulse.position());
        Dismissal::Orphaned { finding: Box::new(finding), seed }
    };
    loop {
        let waited =
            connection::readable([connection.as_fd()].into_iter(), HEARTBEAT.saturating_sub(last_heartbeat.elapsed()));
        let Ok(messages) = waited.and_then(|_| connection.receive::<ToRank>()) else {
            return if admitted { orphaned(rank_0, seed, None, silent_for) } else { Dismissal::Unseated };
        };
        silent_for += stopwatch.lap();
        for message in messages {
            (admitted, silent_for, excused_for) = (true, Duration::ZERO, RECORDING_TIME);
            if let ToRank::Setup(setup) = &message {
                (rank_0, seed) = (Some(setup.coordinator.clone()), Some(setup.settings.seed));
            }
            match message {
                ToRank::Dismiss(exit_code) => return Dismissal::Told(exit_code),
                ToRank::Heartbeat => {}
                ToRank::Examining => excused_for = EXAMINATION_TIME,
                message => drop(orders.send(message)),
            }
        }
        if last_heartbeat.elapsed() >= HEARTBEAT {
            last_heartbeat = Instant::now();
            if admitted {
                line.send(&Report::Heartbeat(line.pulse.position()));
            }
        }
        if silent_for > patience.proven.max(5 * HEARTBEAT) {
            // One on this host that is not stopped is only slow, or busy printing.
            match connection.local_peer().map(|peer| proc::is_stopped(peer.pid)) {
                Some(true) => return orphaned(rank_0, seed, Some(Certainty::Proven), silent_for),
                None if silent_for > patience.suspected + excused_for => {
                    return orphaned(rank_0, seed, Some(Certainty::Suspected), silent_for);
                }
                _ => {}
            }
        }
    }
}

struct Rank<'a> {
    rank: usize,
    line: &'a Line,
    inbox: Receiver<ToRank>,
    address: IpAddr,
    nudge: RefCell<Option<Nudge>>,
}

/// What a rank needs to carry out orders.
struct Bench<'a> {
    planner: Planner<'a>,
    library: &'a mut dyn Backend,
    arena: Arena,
    timer: StallTimer,
    next_epoch: u64,
}

impl Rank<'_> {
    fn next_message(&self) -> Result<ToRank> {
        let phase = self.line.pulse.position().phase;
        self.line.pulse.set_phase(Phase::Idle);
        self.await_coordinator().ok_or(Error::Dismissed).inspect(|_| self.line.pulse.set_phase(phase))
    }

    /// It is known by name to whoever takes stacks, as no part of the library.
    #[inline(never)]
    fn await_coordinator(&self) -> Option<ToRank> {
        let Some(nudge) = &mut *self.nudge.borrow_mut() else { return self.inbox.recv().ok() };
        let mut pause = SHORTEST_BETWEEN_NUDGES;
        loop {
            match self.inbox.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => nudge(),
                heard => return heard.ok(),
            }
            pause = (pause + pause / 8).min(LONGEST_BETWEEN_NUDGES);
        }
    }

    fn share(&self, text: String) -> Result<Vec<String>> {
        check_shared(text.len())?;
        self.line.send(&Report::Share(text));
        if let ToRank::Shared(texts) = self.next_message()? { Ok(texts) } else { Err(Error::Dismissed) }
    }

    fn work(&self, backend: &BackendChoice, library: &mut Option<Box<dyn Backend>>) -> Result<()> {
        let ToRank::Setup(setup) = self.next_message()? else { return Ok(()) };
        let Setup { settings, ref cases, secret, outward, arena_bytes, local_rank, local_ranks, .. } = *setup;
        // A rank on the coordinator's host may have reached it over loopback.
        let address = outward.filter(|_| self.address.is_loopback()).unwrap_or(self.address);
        let (rank, ranks, pulse) = (self.rank, settings.ranks, self.line.pulse.clone());
        let exchange = &|text| self.share(text);
        let mut arena = Arena::new(arena_bytes, matches!(backend, BackendChoice::Python(_)))?;
        let arena_path = arena.path();
        let mut world =
            World { rank, ranks, local_rank, local_ranks, secret, address, cases, arena_path, pulse, exchange };
        let library = library.insert(arena.warm_during(|| backend.connect(&mut world))?).as_mut();
        self.nudge.replace(library.nudge());
        self.line.send(&Report::Ready(Ready { library: library.library(), lacks: library.lacks(cases) }));

        let first_guess = |case| Duration::from_micros(20) + Duration::from_nanos(round_bytes(case, ranks) as u64 / 2);
        let planner =
            Planner { settings: &settings, cases, rank, arena_bytes, paces: cases.iter().map(first_guess).collect() };
        let mut bench =
            Bench { planner, library, arena, timer: StallTimer::new().doing("create a timer")?, next_epoch: 1 };
        while let ToRank::Run(order) = self.next_message()? {
            let mut done = Done { shortest_burst: order.rounds, ..Done::default() };
            for number in order.first_burst..order.first_burst + order.bursts {
                self.run_burst(&mut bench, &order, number, &mut done)?;
            }
            self.line.send(&Report::Done(done));
        }
        self.line.pulse.enter(bench.next_epoch, Operation::ShutDown, Phase::Calling);
        self.nudge.take();
        bench.library.close(&self.line.pulse, exchange)?;
        self.line.send(&Report::ShutDown);
        self.next_message().map(drop)
    }

    fn run_burst(&self, bench: &mut Bench, order: &Order, number: u64, done: &mut Done) -> Result<()> {
        let Bench { planner, library, arena, timer, next_epoch } = bench;
        let (start, pulse, settings) = (Instant::now(), &*self.line.pulse, planner.settings);
        pulse.set_phase(Phase::Working);
        let (first_epoch, must_prefill) = (*next_epoch, library.needs_prefilled());
        let (mut rounds, prefilled) = planner.plan(&Request {
            cases: &order.cases,
            number,
            first_epoch,
            rounds: order.rounds as usize,
            must_prefill,
        });
        let (exchange, paused, arena) = (&|text| self.share(text), Duration::ZERO, arena.bytes());
        let mut burst =
            Burst { rounds: &mut rounds, arena, prefilled, settings, rank: self.rank, pulse, timer, exchange, paused };
        library.run(&mut burst)?;
        let (paused, checker) = (burst.paused, burst.checker());

        pulse.set_phase(Phase::Working);
        let mut explaining_since = None;
        for round in &rounds {
            if let Some(flaw) = checker.check(round, arena) {
                if done.wrong_epochs.len() < EXPLAINED
                    && own_cpu_seconds() - *explaining_since.get_or_insert_with(own_cpu_seconds) < EXPLAINING_SECONDS
                {
                    let mismatch = checker.explain(flaw, round.epoch, planner.cases[round.case].to_string());
                    self.line.send(&Report::Wrong(Box::new(mismatch)));
                }
                done.wrong_epochs.push(round.epoch);
            }
            if round.undisturbed { &mut done.undisturbed } else { &mut done.disturbed }.add(round.elapsed);
        }
        let in_calls: Duration = rounds.iter().map(|round| round.elapsed).sum();
        let own_time = start.elapsed().saturating_sub(in_calls + paused);
        if let [case] = order.cases[..] {
            planner.paces[case] = median_time(&rounds) + own_time / rounds.len() as u32 / 2;
        }
        done.own_time += own_time;
        done.rounds += rounds.len() as u64;
        done.shortest_burst = done.shortest_burst.min(rounds.len() as u32);
        *next_epoch += rounds.len() as u64;
        Ok(())
    }
}

fn median_time(rounds: &[Round]) -> Duration {
    let mut times = Vec::from_iter(rounds.iter().map(|round| round.elapsed));
    *times.select_nth_unstable(rounds.len() / 2).1
}
