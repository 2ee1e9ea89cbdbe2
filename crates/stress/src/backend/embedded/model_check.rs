//! Runs the real shared-memory transport and rings under loom, which tries every order that the memory model allows.
//!
//! A read that races a write, a wrong byte and a lost wake-up each fail the model.

use super::Plant;
use super::rings::{ALIGN, Rings, Traffic, Window};
use crate::transport::shm::{ASLEEP, Segment, Shm};
use crate::transport::spin::Spin;
use crate::transport::{Flag, Transport};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::{Condvar, Mutex};
use std::ops::Range;
use std::sync::Arc;

const RING_BYTES: usize = 2 * ALIGN;

struct Modelled {
    words: Vec<AtomicU64>,
    /// The cell is there for loom to see races by; the lock, which loom does not see, holds the bytes.
    lines: Vec<(UnsafeCell<()>, std::sync::Mutex<[u8; ALIGN]>)>,
    futex: (Mutex<()>, Condvar),
}

impl Segment for std::rc::Rc<Modelled> {
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.words[word].load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.words[word].store(value, order);
    }

    fn fence(order: Ordering) {
        loom::sync::atomic::fence(order);
    }

    fn sleep(&self, word: usize) {
        let queue = self.futex.0.lock().unwrap();
        if self.load(word, Ordering::Relaxed) == ASLEEP {
            drop(self.futex.1.wait(queue));
        }
    }

    fn wake(&self, _word: usize) {
        let _queue = self.futex.0.lock().unwrap();
        self.futex.1.notify_one();
    }

    fn write_window(&self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            let (cell, line) = &self.lines[offset / ALIGN];
            cell.with_mut(|_| line.lock().unwrap()[..bytes.len()].copy_from_slice(bytes));
        }
    }

    fn read_window<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        let (cell, line) = &self.lines[offset / ALIGN];
        cell.with(|_| reader(&line.lock().unwrap()[..bytes]))
    }
}

type Model = Rings<Shm<std::rc::Rc<Modelled>>>;

/// Runs `rank_does` on every rank, with up to `preemptions` of them in any one execution.
fn check(ranks: usize, preemptions: usize, rank_does: fn(Model)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let window = Window { ranks, ring_bytes: RING_BYTES, inbox_bytes: 0 };
        let segment = |_| {
            let words = (0..8 * (ranks + 1)).map(|_| AtomicU64::new(0)).collect();
            let lines = (0..window.inbox(0) / ALIGN).map(|_| (UnsafeCell::new(()), [0; ALIGN].into())).collect();
            std::rc::Rc::new(Modelled { words, lines, futex: (Mutex::new(()), Condvar::new()) })
        };
        let segments = Vec::from_iter((0..ranks).map(segment));
        let rings = |rank| {
            Rings::new(Shm { rank, segments: segments.clone(), spin: Spin::default() }, rank, window, Arc::default())
        };
        let others = Vec::from_iter((1..ranks).map(rings).map(|rings| loom::thread::spawn(move || rank_does(rings))));
        rank_does(rings(0));
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// Each line of a message says who sent it, in which exchange, and which line it is.
struct Lines {
    rank: usize,
    exchange: usize,
    /// From one rank to another.
    bytes: fn(usize, usize) -> usize,
    line: [u8; ALIGN],
    received: usize,
}

impl Lines {
    fn label(&self, source: usize, at: usize) -> u8 {
        (1 + source * 64 + self.exchange * 8 + at / ALIGN) as u8
    }
}

impl Traffic for Lines {
    fn outgoing_bytes(&self, peer: usize) -> usize {
        (self.bytes)(self.rank, peer)
    }

    fn incoming_bytes(&self, peer: usize) -> usize {
        (self.bytes)(peer, self.rank)
    }

    fn outgoing(&mut self, _peer: usize, part: Range<usize>) -> &[u8] {
        self.line = [self.label(self.rank, part.start); ALIGN];
        &self.line[..part.len()]
    }

    fn incoming(&mut self, peer: usize, at: usize, bytes: &[u8]) {
        assert!(bytes.iter().all(|&byte| byte == self.label(peer, at)), "wrong data");
        self.received += bytes.len();
    }
}

fn exchange(rings: &mut Model, times: usize, bytes: fn(usize, usize) -> usize, plant: Option<Plant>) {
    for exchange in 0..times {
        let mut lines = Lines { rank: rings.rank, exchange, bytes, line: [0; ALIGN], received: 0 };
        rings.exchange(&mut lines, plant).unwrap();
        assert_eq!(lines.received, rings.peers().map(|peer| bytes(peer, rings.rank)).sum::<usize>());
    }
}

fn from_rank_0(source: usize, _target: usize) -> usize {
    if source == 0 { 10 } else { 0 }
}

#[test]
fn a_sender_that_runs_ahead_waits_for_room() {
    check(2, 3, |mut rings| exchange(&mut rings, 3, from_rank_0, None));
}

#[test]
fn two_ranks_swap_messages_longer_than_the_ring() {
    check(2, 2, |mut rings| exchange(&mut rings, 1, |_, _| RING_BYTES + 1, None));
}

#[test]
fn two_senders_cannot_lose_one_sleepers_wake_up() {
    check(3, 3, |mut rings| match rings.rank {
        0 => rings.wait_for_all(Flag::Landed, |landed| landed == 1).unwrap(),
        _ => rings.transport.signal(0, Flag::Landed, 1).unwrap(),
    });
}

#[test]
#[should_panic(expected = "Concurrent read and write")]
fn the_model_notices_a_flag_raised_before_its_data() {
    check(2, 3, |mut rings| exchange(&mut rings, 1, from_rank_0, Some(Plant::FlagBeforeData)));
}
