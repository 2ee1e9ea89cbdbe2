//! The coordinator's connections to its ranks, and what they last said of themselves.

use super::message::{Failure, Greeting, HEARTBEAT, Hello, LONGEST_LAP, Report, ToRank};
use super::stall::Sign;
use crate::clocks::Stopwatch;
use crate::process::Identity;
use crate::pulse::{Phase, Position, Pulse};
use crate::transport::connection::{self, Connection};
use crate::transport::listener::AuthenticatedListener;
use hangdog_sys::proc;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// How many reads it may take to hear what a rank has said during an examination.
const MOST_CATCH_UP_READS: usize = 64;
/// A rank of this host that is silent for longer is no longer taken for starved: it is frozen, or stuck in a driver.
const LONGEST_STARVATION: Duration = Duration::from_secs(600);

pub struct Member {
    pub hello: Hello,
    connection: Option<Connection>,
    position: Position,
    silent_for: Duration,
}

pub struct Members {
    listener: AuthenticatedListener,
    /// By rank; all are there once the run has begun.
    pub seats: Vec<Option<Member>>,
    /// For how long no rank has moved or worked.
    pub still_for: Duration,
    pub own: Identity,
    /// The parents of ranks that have ended, which wait for as long as these stay open.
    mourners: Vec<Connection>,
    /// Heard, and not yet passed on.
    news: Vec<(usize, Option<Report>)>,
    stopwatch: Stopwatch,
    last_heartbeat: Instant,
}

impl Members {
    pub fn new(listener: AuthenticatedListener, ranks: usize) -> Self {
        let (seats, own) = ((0..ranks).map(|_| None).collect(), Identity::own(0));
        Self {
            listener,
            seats,
            still_for: Duration::ZERO,
            own,
            mourners: Vec::new(),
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
        for member in self.iter() {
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
        let readable = connection::readable(
            connected.iter().map(|(_, link)| link.as_fd()).chain(self.listener.sockets()),
            HEARTBEAT,
        )?;
        let (from_members, from_listener) = readable.split_at(connected.len());
        let speakers =
            Vec::from_iter(connected.iter().zip(from_members).filter(|(_, ready)| **ready).map(|((rank, _), _)| *rank));
        let lap = self.stopwatch.lap();
        self.still_for += lap;
        self.seats.iter_mut().flatten().for_each(|member| member.silent_for += lap);
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            self.send_heartbeats();
        }
        speakers.into_iter().for_each(|rank| self.hear(rank));
        if from_listener.contains(&true) {
            self.admit();
        }
        Ok(std::mem::take(&mut self.news))
    }

    /// Catches up with the ranks. What they have reported is kept for [`Self::listen`].
    pub fn has_moved_since_last_heard(&mut self) -> bool {
        for rank in 0..self.seats.len() {
            for _ in 0..MOST_CATCH_UP_READS {
                let link = self.seats[rank].iter().flat_map(|member| &member.connection).map(AsFd::as_fd);
                if !connection::readable(link, Duration::ZERO).is_ok_and(|ready| ready.contains(&true)) {
                    break;
                }
                self.hear(rank);
            }
        }
        self.still_for.is_zero() || !self.news.is_empty()
    }

    /// Tells the ranks that we live. A silent rank is left out, since heartbeats would fill its socket and then block
    /// us.
    fn send_heartbeats(&self) {
        for connection in
            self.iter().filter(|member| member.silent_for < 5 * HEARTBEAT).flat_map(|member| &member.connection)
        {
            let _ = connection::send(&connection.socket, &ToRank::Heartbeat);
        }
    }

    /// Whoever is not expected is dropped like any stranger.
    fn admit(&mut self) {
        for (connection, greeting) in self.listener.greetings() {
            match greeting {
                Greeting::Hello(hello) => self.seat(connection, hello),
                Greeting::Ended(identity, exit) if self.iter().any(|member| member.hello.identity == identity) => {
                    self.news.push((identity.rank, Some(Report::Failed(Failure::Ended(None, exit)))));
                    self.mourners.push(connection);
                }
                Greeting::Ended(..) => {}
            }
        }
    }

    fn seat(&mut self, connection: Connection, hello: Hello) {
        let ranks = self.seats.len();
        if let Some(seat @ None) = self.seats.get_mut(hello.identity.rank).filter(|_| hello.ranks == ranks) {
            let position = Position { phase: Phase::Idle, ..Pulse::default().position() };
            *seat = Some(Member { hello, connection: Some(connection), position, silent_for: Duration::ZERO });
            self.still_for = Duration::ZERO;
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
        self.listener.refusals()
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
            (true, false) if position.is_waiting() && proc::state(identity.pid as i32) == Some('R') => Sign::Starved,
            (_, false) => Sign::Answers(*position),
            (true, true) if proc::is_stopped(identity.pid as i32) => Sign::Stopped,
            (true, true) if *silent_for < LONGEST_STARVATION => Sign::Starved,
            (_, true) => Sign::Unreachable,
        };
        self.iter().map(sign).collect()
    }
}
