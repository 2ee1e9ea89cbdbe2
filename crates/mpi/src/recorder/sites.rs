//! Where in the user's program a call was made, be that in C, in Fortran or in Python.

use super::call::Call;
use super::python_lines;
use super::stubs::{self, ENTRIES, FORTRAN_SUFFIXES};
use crate::ledger::{Books, Site};

#[inline(always)]
pub fn of(books: &mut Books, call: &Call) -> Site {
    // SAFETY: it belongs to this thread.
    let local = unsafe { &mut *stubs::local() };
    let mut address = call.returns_to;
    if local.fortran_entry != 0 && (local.fortran_entry - ENTRIES) / FORTRAN_SUFFIXES.len() == call.function() {
        (address, local.fortran_entry) = (local.fortran_returns_to, 0);
    }
    let python_line = python_lines::interpreter().and_then(|python| python.note_line(books));
    Site { address: address as u64, python_line: python_line.map_or(0, |place| place as u64 + 1) }
}
