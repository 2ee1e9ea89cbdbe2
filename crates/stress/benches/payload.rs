//! Filling and checking beside `memcpy`: `cargo bench -p hangdog-stress --bench payload`.
#![allow(clippy::print_stdout)]

use hangdog_stress::payload::Pattern;
use std::hint::black_box;
use std::time::Instant;

const MIB: usize = 1 << 20;
const TURNS: usize = 21;

fn gib_per_s(bytes: usize, mut work: impl FnMut()) -> f64 {
    let repeats = (64 * MIB).div_ceil(bytes);
    let start = Instant::now();
    (0..repeats).for_each(|_| work());
    (bytes * repeats) as f64 / start.elapsed().as_secs_f64() / (1 << 30) as f64
}

fn main() {
    println!("{}; best of {TURNS} turns, taken in rotation", hangdog_stress::instruction_set());
    println!("{:>8} {:>13} {:>20} {:>20}", "size", "memcpy GiB/s", "fill GiB/s", "check GiB/s");
    for bytes in [MIB, 160 * MIB] {
        let stream = Pattern::new(1).stream(1, 0);
        let (source, mut buffer) = (vec![1u8; bytes], vec![2u8; bytes]);
        let [mut copy, mut fill, mut check] = [0f64; 3];
        for _ in 0..TURNS {
            copy = copy.max(gib_per_s(bytes, || black_box(&mut buffer).copy_from_slice(black_box(&source))));
            fill = fill.max(gib_per_s(bytes, || stream.fill(0, black_box(&mut buffer))));
            check = check.max(gib_per_s(bytes, || assert_eq!(stream.first_difference(0, black_box(&buffer)), None)));
        }
        let (mib, fill_ratio, check_ratio) = (bytes / MIB, fill / copy, check / copy);
        println!("{mib:>4} MiB {copy:>13.1} {fill:>12.1} ({fill_ratio:.2}x) {check:>12.1} ({check_ratio:.2}x)");
    }
}
