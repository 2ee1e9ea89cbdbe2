//! The constants and layouts in which the three kinds of MPI differ, and the questions that the recorder asks MPI.

use super::loaded::{self, Object};
use crate::ledger::abi::{MPICH, OPEN_MPI, STANDARD};
use core::mem::{transmute, zeroed};

/// A handle, widened to a word.
pub type Handle = u64;
/// Takes any of the functions that are asked, which ignore the arguments that they do not have.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32;

#[derive(Clone, Copy)]
pub struct Abi {
    pub kind: u64,
    pub world: Handle,
    pub own: Handle,
    pub null_communicator: Handle,
    pub null_request: Handle,
    pub any_source: i32,
    pub any_tag: i32,
    pub nobody: i32,
    pub ignored_status: usize,
    pub status_bytes: usize,
    /// In a status, the offset of the source. The tag follows it.
    pub source_offset: usize,
    thread_multiple: i32,
    asked: [usize; QUESTIONS.len()],
}

#[derive(Clone, Copy)]
pub enum Question {
    Size,
    Rank,
    Group,
    TranslateRanks,
    FreeGroup,
    ThreadLevel,
    IsCancelled,
}

const QUESTIONS: [&str; 7] =
    ["Comm_size", "Comm_rank", "Comm_group", "Group_translate_ranks", "Group_free", "Query_thread", "Test_cancelled"];

// SAFETY: it is made of numbers. It is written once, before any stub can be called.
static mut ABI: Abi = unsafe { zeroed() };

pub fn get() -> &'static Abi {
    let abi = &raw const ABI;
    // SAFETY: nothing writes to it any more.
    unsafe { &*abi }
}

/// The makers of MPICH's kin have agreed on version 12 as the name of their ABI.
pub fn kind_of(object: &Object) -> Option<u64> {
    let name = object.own_name().strip_prefix(b"libmpi")?;
    object.symbol(&["PMPI_Init"])?;
    match name {
        _ if name.starts_with(b"_abi.so") => Some(STANDARD),
        _ if object.symbol(&["ompi_mpi_comm_world"]).is_some() => Some(OPEN_MPI),
        _ => name.ends_with(b".so.12").then_some(MPICH),
    }
}

pub fn learn(library: &Object, kind: u64) -> Option<()> {
    let mut asked = [0; QUESTIONS.len()];
    for (address, name) in asked.iter_mut().zip(QUESTIONS) {
        *address = library.address_of(&["PMPI_", name])?;
    }
    let standard = Abi {
        kind,
        world: 0x101,
        own: 0x102,
        null_communicator: 0x100,
        null_request: 0x180,
        any_source: -1,
        any_tag: -2,
        nobody: -3,
        ignored_status: 0,
        status_bytes: 32,
        source_offset: 0,
        thread_multiple: 4096,
        asked,
    };
    // Open MPI's handles are the addresses of variables, of which a program may have its own copies.
    let variable = |name| loaded::find(&[name]).map(|address| address as Handle);
    let abi = match kind {
        OPEN_MPI => Abi {
            world: variable("ompi_mpi_comm_world")?,
            own: variable("ompi_mpi_comm_self")?,
            null_communicator: variable("ompi_mpi_comm_null")?,
            null_request: variable("ompi_request_null")?,
            any_tag: -1,
            nobody: -2,
            status_bytes: 24,
            thread_multiple: 3,
            ..standard
        },
        MPICH => Abi {
            world: 0x4400_0000,
            own: 0x4400_0001,
            null_communicator: 0x0400_0000,
            null_request: 0x2c00_0000,
            any_source: -2,
            any_tag: -1,
            nobody: -1,
            ignored_status: 1,
            status_bytes: 20,
            source_offset: 8,
            thread_multiple: 3,
            ..standard
        },
        _ => standard,
    };
    // SAFETY: no stub can be called yet.
    unsafe { ABI = abi };
    Some(())
}

impl Abi {
    /// MPICH's handles are 32-bit numbers, and the upper half of their register holds anything.
    pub fn handle(&self, word: usize) -> Handle {
        if self.kind == MPICH { word as u32 as Handle } else { word as Handle }
    }

    /// One of an array of handles.
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller vouches for the array.
        unsafe {
            match self.kind {
                MPICH => (array as *const u32).add(index).read_unaligned().into(),
                _ => (array as *const Handle).add(index).read_unaligned(),
            }
        }
    }
}

/// The arguments must be valid for that function. MPI would end the job otherwise.
pub unsafe fn ask<const N: usize>(question: Question, given: [usize; N]) -> Option<()> {
    let at = |position: usize| given.get(position).copied().unwrap_or(0);
    // SAFETY: the address is that of the function, and the caller vouches for the arguments.
    let code =
        unsafe { transmute::<usize, Function>(get().asked[question as usize])(at(0), at(1), at(2), at(3), at(4)) };
    (code == 0).then_some(())
}

/// For a question about one thing, whose answer is a number.
pub unsafe fn number(question: Question, about: usize) -> Option<i32> {
    let mut answer = 0;
    // SAFETY: the caller vouches for it.
    unsafe { ask(question, [about, &raw mut answer as usize]) }.map(|()| answer)
}

pub fn allows_threads() -> bool {
    let mut level = 0;
    // SAFETY: MPI has started.
    unsafe { ask(Question::ThreadLevel, [&raw mut level as usize]) }.is_none() || level == get().thread_multiple
}
