//! The real program on real jobs. One test binary, because each takes seconds to link.

mod healthy;
mod hung;
mod search;
mod stress;
mod support;
