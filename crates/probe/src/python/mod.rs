//! Python stacks, read from memory without stopping the interpreter, and what their source says about them.

mod effects;
mod flow;
mod imports;
mod locks;
mod loops;
mod outline;
mod reading;
mod stacks;
mod timers;

pub use imports::imported_files;
pub use outline::Outline;
pub use reading::{Readings, read_threads};
pub use stacks::{Interpreter, PTHREAD_TID_OFFSET, interleave};
