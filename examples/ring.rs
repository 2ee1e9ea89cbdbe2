//! Ranks pass a sum round a ring of sockets, a step at a time. One rank's loader thread ends quietly on a bad record,
//! so that rank waits for a batch that never comes, and the others wait for it.
//!
//! `examples/demo` builds it and runs it under hangdog.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc::{Receiver, channel};
use std::{env, io, thread};

const SHARDS: [[&str; 3]; 4] = [["1", "2", "3"], ["4", "5", "6"], ["7", "8", "9,5"], ["10", "11", "12"]];

fn number(variable: &str) -> usize {
    env::var(variable).ok().and_then(|text| text.parse().ok()).expect("to be started with --ranks")
}

fn address(rank: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ring-{}-{rank}", number("MASTER_PORT")))
}

#[inline(never)]
fn next_batch(batches: &Receiver<u8>) -> u8 {
    batches.recv().expect("the sender to be alive")
}

#[inline(never)]
fn ring_sum(mut value: u8, left: &mut UnixStream, right: &mut UnixStream) -> io::Result<u32> {
    let mut sum = u32::from(value);
    for _ in 1..number("WORLD_SIZE") {
        right.write_all(&[value])?;
        left.read_exact(std::slice::from_mut(&mut value))?;
        sum += u32::from(value);
    }
    Ok(sum)
}

fn main() -> io::Result<()> {
    let rank = number("RANK");
    let listener = UnixListener::bind_addr(&address(rank)?)?;
    let next = address((rank + 1) % number("WORLD_SIZE"))?;
    let mut right = std::iter::repeat_with(|| UnixStream::connect_addr(&next)).flatten().next().expect("a connection");
    let mut left = listener.accept()?.0;

    let (sender, batches) = channel();
    let (loader, shard) = (sender.clone(), SHARDS[rank % SHARDS.len()]);
    thread::spawn(move || shard.iter().map_while(|record| record.parse().ok()).try_for_each(|batch| loader.send(batch)));
    for step in 0..shard.len() {
        let sum = ring_sum(next_batch(&batches), &mut left, &mut right)?;
        if rank == 0 {
            writeln!(io::stdout(), "step {step}: {sum}")?;
        }
    }
    Ok(())
}
