//! Rust's standard library, and the crates that cargo has fetched.

use super::table::*;

pub const RUST: Runtime = Runtime {
    name: "Rust",
    frames: &[
        (LinkedIn, Symbols(&["std::*", "core::*", "alloc::*", "<std::*", "<core::*", "<alloc::*"])),
        (LinkedIn, Headers(&["*/rustc/*", "*/.cargo/registry/*"])),
        (LocksAnonymously, Symbols(&["*Mutex*", "*RwLock*"])),
        (Prints, Symbols(&["std::io::stdio::_print", "std::io::stdio::_eprint"])),
    ],
    ..Runtime::NONE
};
