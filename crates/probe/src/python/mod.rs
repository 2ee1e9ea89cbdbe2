//! Python threads, read from the interpreter's memory: their stacks, and all that their loops depend on.

mod arrays;
mod chores;
mod library_waits;
mod locks;
mod loops;
mod memory;
mod reach;
mod reading;
mod saved;
mod stacks;
mod tasks;
pub mod values;

pub use chores::find_chores;
pub use loops::{Loop, LoopState};
pub use memory::{Heap, Layout, LiveFrame, Runtime};
pub use reading::{Readings, read_threads};
pub use saved::SavedInterpreter;
pub use stacks::{Interpreter, PTHREAD_TID_OFFSET, interleave};
pub use tasks::{TaskLists, Ticking, add_tasks, is_in_event_loop};
