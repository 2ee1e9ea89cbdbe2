//! Asks the shim in each torch rank, all at one instant, how many collectives it has begun.
//!
//! `python/hangdog/_pulse.py` is the other end.

use hangdog_judge::pace::Pulse;
use hangdog_model::Frame;
use hangdog_probe::Ownership;
use hangdog_sys::signals::wait_readable;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// An answer that comes later is not of the same instant.
const LONGEST_WAIT: Duration = Duration::from_millis(40);

#[derive(Deserialize)]
struct Answer {
    question: u8,
    rank: u32,
    /// Of all its groups.
    total: u64,
    /// Of the groups that work on the host. A device's may be queued far ahead, and so do not show who waits.
    counts: BTreeMap<String, u64>,
    /// Each with its function, file and line, innermost first.
    frames: Vec<(String, String, u32)>,
}

pub struct Pulses {
    folder: PathBuf,
    socket: UnixDatagram,
    ownership: Ownership,
    ranks: Vec<PathBuf>,
    question: u8,
    totals: HashMap<u32, u64>,
}

impl Pulses {
    pub fn open(channel: &Path, ownership: Ownership) -> io::Result<Pulses> {
        let socket = UnixDatagram::bind(channel.join("pacer"))?;
        socket.set_nonblocking(true)?;
        Ok(Pulses {
            folder: channel.to_owned(),
            socket,
            ownership,
            ranks: Vec::new(),
            question: 0,
            totals: HashMap::new(),
        })
    }

    pub fn find_ranks(&mut self) {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        self.ranks = entries.filter(|path| path.extension().is_some_and(|it| it == "pulse")).collect();
    }

    /// The collectives that all ranks have begun.
    pub fn total(&self) -> u64 {
        self.totals.values().fold(0, |sum, &total| sum.wrapping_add(total))
    }

    /// Gives nothing unless every rank has answered in time.
    pub fn take(&mut self, with_frames: bool) -> Option<Vec<Pulse>> {
        self.question = self.question.wrapping_add(1);
        // Whoever is asked first seems to be behind, so they take turns.
        let turn = usize::from(!self.ranks.is_empty());
        self.ranks.rotate_left(turn);
        self.ranks.retain(|rank| match self.socket.send_to(&[self.question, with_frames.into()], rank) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => (std::fs::remove_file(rank), false).1,
            _ => true,
        });
        let (deadline, mut pulses, mut buffer) = (Instant::now() + LONGEST_WAIT, Vec::new(), [0; 16 << 10]);
        while pulses.len() < self.ranks.len() {
            let Ok(count) = self.socket.recv(&mut buffer) else {
                wait_readable(&[self.socket.as_fd()], deadline.checked_duration_since(Instant::now())?.as_secs_f64());
                continue;
            };
            let Ok(answer) = serde_json::from_slice::<Answer>(&buffer[..count]) else { continue };
            self.totals.insert(answer.rank, answer.total);
            let own = answer.frames.into_iter().find(|(_, file, _)| self.ownership.is_users_file(file));
            let frame = own.map(|(function, file, line)| Frame {
                function,
                file: Some(file),
                line: Some(line),
                ..Frame::default()
            });
            pulses.extend((answer.question == self.question).then_some(Pulse {
                rank: answer.rank,
                counts: answer.counts,
                frame,
            }));
        }
        Some(pulses).filter(|pulses| pulses.len() > 1)
    }
}
