//! What this crate's property tests share. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make them longer, or different.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

pub fn cases(cases: u32) -> ProptestConfig {
    let asked = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    ProptestConfig {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { asked.cases } else { cases },
        rng_seed: if asked.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { asked.rng_seed },
        ..asked
    }
}

/// `whole` with a few stretches replaced, each by random bytes or by another stretch of it.
pub fn damaged(whole: &[u8]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let patch = prop_oneof![prop::collection::vec(any::<u8>(), 0..3).prop_map(Ok), any::<Index>().prop_map(Err)];
    let whole = whole.to_vec();
    prop::collection::vec((any::<Index>(), 0..12usize, patch), 1..4).prop_map(move |patches| {
        let mut bytes = whole.clone();
        for (at, length, patch) in patches {
            let copied = |from: Index| whole[from.index(whole.len())..].iter().take(length).copied().collect();
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), patch.unwrap_or_else(copied));
        }
        bytes
    })
}
