//! Puts the stubs between a program and its MPI.
//!
//! The usual way is to define `MPI_Send` and the rest. But then a program without MPI would seem to have one, and a
//! second library with those names would lose its calls. So the recorder lets the linker choose, and then redirects
//! only what leads into MPI's own library: its symbols, for every later binding, and the slots that are already bound.
//! Another profiling tool thus sits above the recorder, and sees just what it would see without it.

use super::abi;
use super::loaded::{self, Object};
use super::stubs::{self, ENTRIES, FORTRAN_SUFFIXES, TARGETS};
use super::system::OwnMemory;
use crate::functions::FUNCTIONS;
use core::sync::atomic::Ordering::Relaxed;

const LONGEST_NAME: usize = 32;

/// Every object's start-up code calls this function if there is one, once it is bound and before its constructors.
/// So an MPI that `dlopen` brings in is hooked too. The linker's lock is held meanwhile.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    hook_what_is_new();
}

/// A program that is built for `gprof` has its own function of that name.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = __gmon_start__;

fn hook_what_is_new() -> Option<()> {
    let (library, kind) = loaded::objects().find_map(|object| Some((object, abi::kind_of(object)?)))?;
    // Without two names for one function, its calls could get past the recorder.
    let [plain, profiled] = ["MPI_Init", "PMPI_Init"].map(|name| library.address_of(&[name]));
    if stubs::holds(profiled?) || plain != profiled || super::Open::get().is_some() {
        return None;
    }
    let memory = OwnMemory::open()?;
    abi::learn(library, kind)?;
    TARGETS.iter().for_each(|target| target.store(0, Relaxed));
    for (index, function) in FUNCTIONS.iter().enumerate() {
        for (entry, suffix) in [(2 * index, ""), (2 * index + 1, "_c")] {
            redirect(&memory, library, entry, &["PMPI_", function.name, suffix])?;
            redirect(&memory, library, entry, &["MPI_", function.name, suffix])?;
        }
        let mut lower = [0; LONGEST_NAME];
        lower.iter_mut().zip(function.name.bytes()).for_each(|(to, from)| *to = from.to_ascii_lowercase());
        // SAFETY: the names are ASCII.
        let lower = unsafe { str::from_utf8_unchecked(lower.get(..function.name.len())?) };
        for object in loaded::objects().filter(|object| object.own_name().starts_with(b"libmpi")) {
            for (form, suffix) in FORTRAN_SUFFIXES.iter().enumerate() {
                redirect(&memory, object, ENTRIES + index * FORTRAN_SUFFIXES.len() + form, &["mpi_", lower, suffix])?;
            }
        }
    }
    loaded::objects().flat_map(Object::slots).try_for_each(|slot| rebind(&memory, slot))
}

/// Points a symbol at a stub, if the object has that symbol. A stub has one target, which all its names must share.
fn redirect(memory: &OwnMemory, object: &Object, entry: usize, name: &[&str]) -> Option<()> {
    let (Some(symbol), Some(target)) = (object.symbol(name), TARGETS.get(entry)) else { return Some(()) };
    let real = object.base.wrapping_add(symbol.value);
    if stubs::holds(real) || ![0, real].contains(&target.load(Relaxed)) {
        return Some(());
    }
    target.store(real, Relaxed);
    // SAFETY: the stub passes each call on to that target.
    unsafe { memory.write(&raw const symbol.value as usize, stubs::address(entry).wrapping_sub(object.base)) }
}

fn rebind(memory: &OwnMemory, slot: usize) -> Option<()> {
    // SAFETY: the linker has written there.
    let bound = unsafe { (slot as *const usize).read_unaligned() };
    match TARGETS.iter().enumerate().find(|(_, target)| bound != 0 && target.load(Relaxed) == bound) {
        // SAFETY: the stub passes each call on to what was bound.
        Some((entry, _)) => unsafe { memory.write(slot, stubs::address(entry)) },
        None => Some(()),
    }
}
