//! The ledger, as it lies in a rank's memory. The recorder writes it, and the probe reads it from outside.
//!
//! Its size is fixed, however long the job runs. Every field is a 64-bit word, so there is no padding, any bytes are a
//! valid value, and zeros are an empty one. A flag is 0 or 1. Ranks are numbered as in their communicator.

pub const MOST_THREADS: usize = 256;
pub const MOST_COMMUNICATORS: usize = 1024;
pub const MOST_FLOWS: usize = 1 << 14;
pub const MOST_REQUESTS: usize = 1 << 14;
pub const MOST_PYTHON_LINES: usize = 1024;
pub const RECENT_COLLECTIVES: usize = 1024;
/// Tags are counted in classes, by their remainder. A prime keeps round numbers apart.
pub const TAG_CLASSES: u64 = 61;
/// Any source, any tag, or no root.
pub const ANY: i64 = -1;
pub const WORLD_ID: u64 = 1;

/// Which kind of handles and constants the library has.
pub mod abi {
    pub const OPEN_MPI: u64 = 1;
    pub const MPICH: u64 = 2;
    /// That of MPI 5.
    pub const STANDARD: u64 = 3;
}

pub mod stage {
    pub const FINALIZING: u64 = 1;
    pub const FINALIZED: u64 = 2;
}

/// What the books have wrong for as long as a thread's call lasts.
pub mod owed {
    pub const NOTHING: u64 = 0;
    pub const SEND_IS_UNENTERED: u64 = 1;
    pub const RECEIVE_IS_COUNTED: u64 = 2;
}

pub mod action {
    /// As for a message to `MPI_PROC_NULL`.
    pub const NONE: u64 = 0;
    pub const SEND: u64 = 1;
    pub const SYNCHRONOUS_SEND: u64 = 2;
    pub const RECEIVE: u64 = 3;
    pub const PROBE: u64 = 4;
    pub const COLLECTIVE: u64 = 5;
    /// Its communicator is not in the ledger.
    pub const UNKNOWN: u64 = 6;
}

macro_rules! plain_data {
    ($($(#[$about:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$about])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $($fields)* }

        #[cfg(not(recorder))]
        #[allow(unsafe_code)]
        // SAFETY: it is made of 64-bit words alone.
        unsafe impl bytemuck::Zeroable for $name {}
        #[cfg(not(recorder))]
        #[allow(unsafe_code)]
        // SAFETY: likewise.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}

plain_data! {
    pub struct Ledger {
        pub header: Header,
        pub threads: [Caller; MOST_THREADS],
        pub books: Books,
    }

    pub struct Header {
        /// A child that the rank forks has a copy of the ledger, which is not its own.
        pub pid: u64,
        pub abi: u64,
        pub stage: u64,
        /// Something has happened that the ledger could not follow, so its counts prove nothing.
        pub is_incomplete: u64,
        pub forces_sync: u64,
    }

    /// What all the threads of a rank write to.
    pub struct Books {
        pub communicators_used: u64,
        pub collectives_made: u64,
        /// Counts the operations that have begun, and so gives each its place in their order.
        pub operations_begun: u64,
        pub communicators: [Communicator; MOST_COMMUNICATORS],
        /// A hash table.
        pub flows: [Flow; MOST_FLOWS],
        /// A hash table: the handle of each of `requests`, or 0 where that is vacant.
        pub request_handles: [u64; MOST_REQUESTS],
        pub requests: [Request; MOST_REQUESTS],
        /// A hash table.
        pub python_lines: [PythonLine; MOST_PYTHON_LINES],
        /// A ring.
        pub collectives: [PastCollective; RECENT_COLLECTIVES],
    }

    /// Where a call was made.
    pub struct Site {
        /// The address that it returns to.
        pub address: u64,
        /// For a call from Python, its place among `python_lines`, plus 1. Else 0.
        pub python_line: u64,
    }

    /// It is copied, since mpi4py finalises MPI only when the interpreter and its objects are gone.
    pub struct PythonLine {
        /// The addresses of the code and of its two names, and the offset of the instruction.
        pub key: [u64; 4],
        pub line: u64,
        /// UTF-8, with zeros after it.
        pub file: [u64; 32],
        pub function: [u64; 8],
    }

    pub struct Communicator {
        /// It is the same on all its members, and never 0.
        pub id: u64,
        /// It is 0 once it has been freed.
        pub handle: u64,
        pub size: u64,
        pub own_rank: u64,
        /// The address of each member's rank in the world, as 32-bit numbers. It is 0 for the world itself.
        pub members: u64,
        pub collectives: u64,
        pub is_incomplete: u64,
        pub made_at: Site,
        /// The bytes of its name, with zeros after them.
        pub name: [u64; 4],
    }

    /// The sums from which the tag of the messages that are not yet received can be worked out.
    pub struct TagSums {
        pub count: u64,
        pub tags: u64,
        pub squares: u64,
    }

    /// The messages of one class of tags, to and from one peer.
    pub struct Flow {
        /// The id of its communicator, and the place of that in the books.
        pub communicator: u64,
        pub place: u64,
        pub peer: i64,
        pub class: u64,
        pub sent: TagSums,
        pub received: TagSums,
        pub last_sent_at: Site,
    }

    /// A send, a receive, a probe or a collective.
    pub struct Operation {
        pub action: u64,
        pub function: u64,
        pub communicator: u64,
        pub place: u64,
        pub peer: i64,
        pub tag: i64,
        /// For a collective, its number on its communicator, from 1. Else its place among all operations.
        pub number: u64,
        pub site: Site,
    }

    pub struct Request {
        pub operation: Operation,
        pub is_persistent: u64,
        pub is_active: u64,
        pub is_cancelled: u64,
        /// The thread that is waiting for it now, or 0.
        pub awaited_by: u64,
    }

    pub struct PastCollective {
        pub operation: Operation,
        pub count: i64,
        pub datatype: u64,
    }

    /// A thread, and the last call that it has made.
    pub struct Caller {
        pub tid: u64,
        /// While it is in that call, an address in the call's frame. Else 0.
        pub frame: u64,
        pub owed: u64,
        /// The peer, the tag and the communicator, as they were given.
        pub unentered_send: [u64; 3],
        pub function: u64,
        /// How many times in a row that function has only tested, and found nothing.
        pub tests_in_vain: u64,
        /// What the call does itself.
        pub operations: [Operation; 2],
        /// The requests that it was given: how many, and the address of their places, as 32-bit numbers.
        pub request_count: u64,
        pub request_places: u64,
    }
}

impl TagSums {
    /// Adds so many messages, or takes them away.
    pub fn add(&mut self, count: i64, tag: i64) {
        self.count = self.count.wrapping_add_signed(count);
        self.tags = self.tags.wrapping_add_signed(count.wrapping_mul(tag));
        self.squares = self.squares.wrapping_add_signed(count.wrapping_mul(tag).wrapping_mul(tag));
    }
}

/// In place of a request's place: the handle was null, or is not in the ledger.
pub const NULL_REQUEST: u32 = u32::MAX;
pub const UNKNOWN_REQUEST: u32 = u32::MAX - 1;

/// The text in some words of the ledger.
#[cfg(not(recorder))]
pub fn text(words: &[u64]) -> String {
    String::from_utf8_lossy(bytemuck::cast_slice(words)).trim_end_matches('\0').to_owned()
}
