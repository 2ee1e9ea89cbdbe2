//! What this crate's property tests share. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make them longer, or different.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn cases(cases: u32) -> ProptestConfig {
    let asked = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    ProptestConfig {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { asked.cases } else { cases },
        rng_seed: if asked.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { asked.rng_seed },
        ..asked
    }
}
