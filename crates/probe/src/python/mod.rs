//! Python threads, read from the interpreter's memory: their stacks, and all that their loops depend on.

mod chores;
mod loops;
mod memory;
mod reach;
mod reading;
mod stacks;

pub use chores::find_chores;
pub use loops::{Loop, LoopState};
pub use reading::{Readings, read_threads};
pub use stacks::{Interpreter, PTHREAD_TID_OFFSET, interleave};
