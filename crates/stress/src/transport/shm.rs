//! The shared-memory transport. Each rank owns a segment that all its peers map.

use super::spin::Spin;
use super::{FLAGS_PER_PEER, Flag, Transport};
use crate::error::{Doing, Error, Result};
use crate::sys::{mapping::Mapping, stall};
use crate::world::World;
use rustix::thread::futex;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

/// Words to a cache line: what different ranks write is kept apart.
const LINE: usize = 8;
const _: () = assert!(FLAGS_PER_PEER <= LINE);
/// Holds the run's secret, which tells a peer's segment from whatever else a path may lead to.
const OWNER: usize = 1;
/// Says whether the segment's owner sleeps.
const BELL: usize = 0;
const AWAKE: u64 = 0;
/// Both halves alike, since a futex looks at only one.
pub(crate) const ASLEEP: u64 = u64::MAX;
/// Room for the flags of [`crate::world::MAX_EMBEDDED_RANKS`].
const HEADER_BYTES: usize = 8192;

/// What the protocol needs of memory, so that a model checker can stand in for it.
pub trait Segment {
    fn load(&self, word: usize, order: Ordering) -> u64;
    fn store(&self, word: usize, value: u64, order: Ordering);
    fn fence(order: Ordering);
    /// Sleeps if the word is [`ASLEEP`]. May return for no reason.
    fn sleep(&self, word: usize);
    fn wake(&self, word: usize);
    fn write_window(&self, offset: usize, bytes: &[u8]);
    fn read_window<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R;
}

impl Segment for Mapping {
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.atomic_u64(word * 8).load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.atomic_u64(word * 8).store(value, order);
    }

    fn fence(order: Ordering) {
        std::sync::atomic::fence(order);
    }

    fn sleep(&self, word: usize) {
        // A signal or a changed word ends the wait early, and the caller looks again either way.
        let _ = futex::wait(self.atomic_u32(word * 8), futex::Flags::empty(), ASLEEP as u32, None);
    }

    fn wake(&self, word: usize) {
        let _ = futex::wake(self.atomic_u32(word * 8), futex::Flags::empty(), 1);
    }

    fn write_window(&self, offset: usize, bytes: &[u8]) {
        self.write(HEADER_BYTES + offset, bytes);
    }

    fn read_window<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        self.read(HEADER_BYTES + offset, bytes, reader)
    }
}

pub struct Shm<S = Mapping> {
    pub(crate) rank: usize,
    pub(crate) segments: Vec<S>,
    pub(crate) spin: Spin,
}

impl Shm {
    pub fn connect(world: &mut World, window_bytes: usize) -> Result<Self> {
        if world.local_ranks != world.ranks {
            return Err(Error::Usage("the shm back end needs all ranks on one host; use --backend tcp".to_owned()));
        }
        let own = Mapping::create(HEADER_BYTES + window_bytes).doing("create shared memory")?;
        let secret = world.secret;
        own.store(OWNER, secret, Release);
        let open = |(peer, path): (usize, &String)| {
            let segment = Mapping::open(path).doing(format_args!("map rank {peer}'s memory at {path}"))?;
            if segment.size() == own.size() && segment.load(OWNER, Acquire) == secret {
                Ok(segment)
            } else {
                Err(Error::Usage(format!("{path} is not rank {peer}'s memory; across containers use --backend tcp")))
            }
        };
        let segments = world.share(own.path())?.iter().enumerate().map(open).collect::<Result<_>>()?;
        // `own` keeps the path alive until everyone has opened it.
        world.share(String::new())?;
        Ok(Self { rank: world.rank, segments, spin: Spin::new(world.local_ranks) })
    }
}

fn flag_word(peer: usize, flag: Flag) -> usize {
    (1 + peer) * LINE + flag as usize
}

impl<S: Segment> Transport for Shm<S> {
    fn put(&mut self, peer: usize, offset: usize, bytes: &[u8], flag: Option<(Flag, u64)>) -> Result<()> {
        let segment = &self.segments[peer];
        segment.write_window(offset, bytes);
        if let Some((flag, value)) = flag {
            segment.store(flag_word(self.rank, flag), value, Release);
            // Pairs with the fence in `wait`: either we see the bell, or the sleeper sees the flag.
            S::fence(SeqCst);
            if segment.load(BELL, Relaxed) == ASLEEP {
                segment.store(BELL, AWAKE, Relaxed);
                segment.wake(BELL);
            }
        }
        Ok(())
    }

    fn flag(&self, peer: usize, flag: Flag) -> u64 {
        self.segments[self.rank].load(flag_word(peer, flag), Acquire)
    }

    fn read<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        self.segments[self.rank].read_window(offset, bytes, reader)
    }

    fn wait(&mut self, ready: impl Fn(&Self) -> bool) -> Result<()> {
        let mut spin = self.spin;
        let is_ready = spin.until(|| ready(self));
        self.spin = spin;
        if is_ready {
            return Ok(());
        }
        let own = &self.segments[self.rank];
        loop {
            own.store(BELL, ASLEEP, Relaxed);
            S::fence(SeqCst);
            if ready(self) {
                own.store(BELL, AWAKE, Relaxed);
                return Ok(());
            }
            own.sleep(BELL);
        }
    }

    fn idle(&mut self, length: Duration) -> Result<()> {
        stall::pause(length);
        Ok(())
    }
}
