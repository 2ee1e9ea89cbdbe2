//! Damaged input for the property tests. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` take them further.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde::Serialize;
use socket2::Socket;
use std::os::fd::OwnedFd;

/// A configuration that tries the same cases in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Those at which arithmetic goes wrong.
pub fn awkward_number() -> impl Strategy<Value = u64> + Clone {
    let near_a_power =
        (0..=64u32, 0..3u64).prop_map(|(bits, up)| 1u64.unbounded_shl(bits).wrapping_sub(1).wrapping_add(up));
    prop_oneof![0..5u64, near_a_power]
}

/// `valid` with other numbers in it, which mostly still parses; or with runs of its bytes changed, cut or repeated.
pub fn damaged(valid: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let runs = Vec::from_iter(valid.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(<[u8]>::to_vec));
    let numbers = Vec::from_iter((0..runs.len()).filter(|&run| runs[run][0].is_ascii_digit()).chain([0]));
    let renumbered = vec((select(numbers), awkward_number()), 0..5).prop_map(move |changes| {
        let mut runs = runs.clone();
        changes.into_iter().for_each(|(run, number)| runs[run] = number.to_string().into_bytes());
        runs.concat()
    });
    let spliced = vec(any::<(Index, u8, u8)>(), 1..4).prop_map(move |changes| {
        let mut bytes = valid.clone();
        for (place, length, byte) in changes {
            let start = place.index(bytes.len() + 1);
            let run = start..bytes.len().min(start + usize::from(length % 16));
            let replacement = [vec![], vec![byte; run.len()], bytes[run.clone()].repeat(2)];
            bytes.splice(run, replacement[usize::from(length) % 3].clone());
        }
        bytes
    });
    prop_oneof![3 => renumbered, 3 => spliced, 1 => vec(any::<u8>(), 0..200)]
}

pub fn damaged_json(valid: impl Serialize) -> impl Strategy<Value = Vec<u8>> {
    damaged(serde_json::to_vec(&valid).unwrap())
}

pub fn socket_pair() -> (Socket, Socket) {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    (OwnedFd::from(near).into(), OwnedFd::from(far).into())
}
