//! The coordinator's connections to its ranks, and what they last said of themselves.

use super::message::{HEARTBEAT, Hello, LONGEST_LAP, Report, ToRank};
use super::stall::Sign;
use crate::pulse::{Phase, Position, Pulse};
use crate::transport::connection::{self, Connection};
use crate::transport::door::Door;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub rank: usize,
    pub host: String,
    pub pid: u32,
    /// Equal where two processes share memory and process numbers. Host names can repeat.
    machine: String,
}

impl Identity {
    pub(crate) fn own(rank: usize) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self { rank, machine: format!("{host} {} {}", boot.trim(), pids.display()), host, pid: std::process::id() }
    }

    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.machine == other.machine
    }
}

/// Whether a signal has stopped this process of our host. A tracer's stop does not count: it may be ours.
pub fn is_stopped(pid: u32) -> bool {
    process_state(pid) == Some('T')
}

/// Of a thread, or of a process's main one.
pub fn process_state(pid: u32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Counts only time in which its owner was running, so that being suspended is not taken for others' silence.
pub struct Stopwatch {
    since: Instant,
    longest_lap: Duration,
}

impl Stopwatch {
    pub fn new(longest_lap: Duration) -> Self {
        Self { since: Instant::now(), longest_lap }
    }

    pub fn lap(&mut self) -> Duration {
        std::mem::replace(&mut self.since, Instant::now()).elapsed().min(self.longest_lap)
    }
}

pub struct Member {
    pub hello: Hello,
    connection: Option<Connection>,
    position: Position,
    silent_for: Duration,
}

pub struct Members {
    door: Door,
    /// By rank; all are there once the run has begun.
    pub seats: Vec<Option<Member>>,
    /// For how long no rank has moved or worked.
    pub still_for: Duration,
    own: Identity,
    /// Heard, and not yet passed on.
    news: Vec<(usize, Option<Report>)>,
    stopwatch: Stopwatch,
    last_heartbeat: Instant,
}

impl Members {
    pub fn new(door: Door, ranks: usize) -> Self {
        let (seats, own) = ((0..ranks).map(|_| None).collect(), Identity::own(0));
        Self {
            door,
            seats,
            still_for: Duration::ZERO,
            own,
            news: Vec::new(),
            stopwatch: Stopwatch::new(LONGEST_LAP),
            last_heartbeat: Instant::now(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.seats.iter().flatten()
    }

    /// A rank that cannot be written to shows as lost when it is next read.
    pub fn send(&self, message: impl Fn(&Hello) -> ToRank) {
        // Rank 0 last: it may be this very process, and end on what it is told.
        for member in self.seats.iter().rev().flatten() {
            if let Some(connection) = &member.connection {
                let _ = connection::send(&connection.socket, &message(&member.hello));
            }
        }
    }

    /// Waits up to a heartbeat for news. Gives each rank's reports, and `None` for a rank that is gone.
    pub fn listen(&mut self) -> io::Result<Vec<(usize, Option<Report>)>> {
        let connected = Vec::from_iter(
            self.iter().filter_map(|member| Some((member.hello.identity.rank, member.connection.as_ref()?))),
        );
        let readable =
            connection::readable(connected.iter().map(|(_, link)| link.as_fd()).chain(self.door.sockets()), HEARTBEAT)?;
        let (from_members, from_door) = readable.split_at(connected.len());
        let speakers =
            Vec::from_iter(connected.iter().zip(from_members).filter(|(_, ready)| **ready).map(|((rank, _), _)| *rank));
        let lap = self.stopwatch.lap();
        self.still_for += lap;
        self.seats.iter_mut().flatten().for_each(|member| member.silent_for += lap);
        if from_door.contains(&true) {
            self.admit();
        }
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            self.send_heartbeats();
        }
        speakers.into_iter().for_each(|rank| self.hear(rank));
        Ok(std::mem::take(&mut self.news))
    }

    /// Catches up with the ranks. What they have reported is kept for [`Self::listen`].
    pub fn has_moved_since_last_heard(&mut self) -> bool {
        (0..self.seats.len()).for_each(|rank| self.hear(rank));
        self.still_for.is_zero() || !self.news.is_empty()
    }

    /// Not to a silent rank: they would fill its socket and then block us.
    fn send_heartbeats(&self) {
        for connection in
            self.iter().filter(|member| member.silent_for < 5 * HEARTBEAT).flat_map(|member| &member.connection)
        {
            let _ = connection::send(&connection.socket, &ToRank::Heartbeat);
        }
    }

    /// Whoever is not expected is dropped like any stranger.
    fn admit(&mut self) {
        let ranks = self.seats.len();
        for (connection, hello) in self.door.greetings::<Hello>() {
            if let Some(seat @ None) = self.seats.get_mut(hello.identity.rank).filter(|_| hello.ranks == ranks) {
                let position = Position { phase: Phase::Idle, ..Pulse::default().position() };
                *seat = Some(Member { hello, connection: Some(connection), position, silent_for: Duration::ZERO });
                self.still_for = Duration::ZERO;
            }
        }
    }

    fn hear(&mut self, rank: usize) {
        let Some(member) = &mut self.seats[rank] else { return };
        let Some(Ok(mut reports)) = member.connection.as_mut().map(Connection::receive::<Report>) else {
            member.connection = None;
            return self.news.push((rank, None));
        };
        member.silent_for = Duration::ZERO;
        reports.retain(|report| {
            let position = if let Report::Heartbeat(position) = report { Some(*position) } else { None };
            let headway = |position: Position| (position.epoch, position.operation, position.phase, position.ticks);
            if position.is_none_or(|position| {
                position.phase == Phase::Working || headway(position) != headway(member.position)
            }) {
                self.still_for = Duration::ZERO;
            }
            member.position = position.unwrap_or(member.position);
            position.is_none()
        });
        self.news.extend(reports.into_iter().map(|report| (rank, Some(report))));
    }

    pub fn refusals(&self) -> String {
        self.door.refusals()
    }

    pub fn outward_address(&self) -> Option<std::net::IpAddr> {
        self.iter().flat_map(|member| &member.connection).map(Connection::own_address).find(|own| !own.is_loopback())
    }

    pub fn are_on_one_host(&self) -> bool {
        self.iter().all(|member| member.hello.identity.is_beside(&self.own))
    }

    pub fn signs(&self) -> Vec<Sign> {
        let sign = |Member { hello: Hello { identity, .. }, position, silent_for, .. }: &Member| match (
            identity.is_beside(&self.own),
            *silent_for > 3 * HEARTBEAT,
        ) {
            (_, false) if position.phase == Phase::Stopped => Sign::Stopped,
            // Its wait is over, since it would sleep otherwise; it only has yet to get a core.
            (true, false) if position.awaited != 0 && process_state(identity.pid) == Some('R') => Sign::Starved,
            (_, false) => Sign::Answers(*position),
            (true, true) if is_stopped(identity.pid) => Sign::Stopped,
            (true, true) => Sign::Starved,
            (false, true) => Sign::Unreachable,
        };
        self.iter().map(sign).collect()
    }
}
