//! The real program on real jobs. One test binary, because each takes seconds to link.

mod abuse;
mod accelerators;
mod bad_input;
mod chaos;
mod cluster;
mod containment;
mod damaged_records;
mod dumps;
mod explaining;
mod failures;
#[path = "../../src/fuzz.rs"]
mod fuzz;
mod giving_up;
mod healthy;
mod housekeeping;
mod hung;
mod inspect;
mod kills;
mod link;
mod looping;
mod loops;
mod output;
mod parting;
mod profiles;
mod python;
mod recipes;
mod record;
mod released;
mod reports;
mod search;
mod slow;
mod stress;
mod support;
mod surroundings;
mod triage;
mod unfelt;
