//! Copies the line of Python that a thread is at into the books.
//!
//! The thread has given up the GIL, but its own frames and their code cannot change while it is here. The functions of
//! CPython that are called are those that its `faulthandler` calls from a signal's handler.

use super::books::{mix, set_text};
use super::loaded;
use crate::ledger::{Books, MOST_PYTHON_LINES};
use crate::python::Offsets;
use core::ffi::{CStr, c_char};
use core::mem::transmute;

const PLACES_FOR_A_LINE: usize = 8;
/// From 3.14, the low bits of a frame's code are tags.
const TAGS: u64 = 3;

pub struct Python {
    minor: u64,
    offsets: Offsets,
    /// The interpreter's own frames have something else in place of code.
    code_type: u64,
    is_running: extern "C" fn() -> i32,
    thread_state: extern "C" fn() -> u64,
    line_at: unsafe extern "C" fn(u64, i32) -> i32,
}

/// It is written once, before the ledger is opened.
static mut PYTHON: Option<Python> = None;

pub fn interpreter() -> Option<&'static Python> {
    let python = &raw const PYTHON;
    // SAFETY: nothing writes to it any more.
    unsafe { (*python).as_ref() }
}

/// Notes the interpreter, if the process has a release of CPython with a GIL whose frames are known.
pub fn find_interpreter() -> Option<()> {
    loaded::find(&["_PyRuntime"])?;
    let is_of_another_build = ["_Py_MergeZeroLocalRefcount", "_Py_RefTotal", "_Py_NegativeRefcount"];
    is_of_another_build.iter().all(|name| loaded::find(&[name]).is_none()).then_some(())?;
    // SAFETY: these are the signatures of CPython's functions.
    unsafe {
        let version = transmute::<usize, extern "C" fn() -> *const c_char>(loaded::find(&["Py_GetVersion"])?)();
        let number = CStr::from_ptr(version).to_bytes().split(|&letter| letter == b' ').next()?.strip_prefix(b"3.")?;
        // The layouts of an alpha or a beta are not yet fixed.
        number.iter().all(|letter| !letter.is_ascii_alphabetic()).then_some(())?;
        let digits = number.iter().take_while(|letter| letter.is_ascii_digit());
        let minor = digits.fold(0, |minor, digit| 10 * minor + u64::from(digit - b'0'));
        PYTHON = Some(Python {
            minor,
            offsets: Offsets::of(minor)?,
            code_type: loaded::find(&["PyCode_Type"])? as u64,
            is_running: transmute::<usize, extern "C" fn() -> i32>(loaded::find(&["Py_IsInitialized"])?),
            thread_state: transmute::<usize, extern "C" fn() -> u64>(loaded::find(&["PyGILState_GetThisThreadState"])?),
            line_at: transmute::<usize, unsafe extern "C" fn(u64, i32) -> i32>(loaded::find(&["PyCode_Addr2Line"])?),
        });
    }
    Some(())
}

/// The address must lie in an object of the interpreter's that is alive.
unsafe fn word(base: u64, offset: u64) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { ((base + offset) as *const u64).read() }
}

impl Python {
    /// Copies a `str`. Its characters follow its header, and take 1, 2 or 4 bytes each.
    unsafe fn copy_text(&self, text: u64, to: &mut [u64]) {
        let (ascii_header, compact_header) = if self.minor < 12 { (48, 72) } else { (40, 56) };
        // SAFETY: the caller vouches for the object, whose header says how long it is.
        unsafe {
            let (length, state) = (word(text, 16), word(text, 32));
            let (width, is_compact, is_ascii) = (state >> 2 & 7, state >> 5 & 1 == 1, state >> 6 & 1 == 1);
            let start = text + if is_ascii { ascii_header } else { compact_header };
            let byte = |offset: u64| u32::from(((start + offset) as *const u8).read());
            let character = |index: u64| (0..width).rfold(0, |code, at| code << 8 | byte(index * width + at));
            let characters = (0..if is_compact { length } else { 0 }).filter_map(|it| char::from_u32(character(it)));
            set_text(
                to,
                characters.flat_map(|character| {
                    let mut bytes = [0; 4];
                    let count = character.encode_utf8(&mut bytes).len();
                    bytes.into_iter().take(count)
                }),
            );
        }
    }

    /// Gives the line's place in the books.
    #[inline(never)]
    pub fn note_line(&self, books: &mut Books) -> Option<usize> {
        let Offsets { innermost_frame, code, instruction, file, instructions } = self.offsets;
        let state = ((self.is_running)() != 0).then(|| (self.thread_state)()).filter(|&state| state != 0)?;
        // SAFETY: see the top of this file.
        unsafe {
            let frame =
                innermost_frame.iter().try_fold(state, |at, &offset| Some(word(at, offset)).filter(|&it| it != 0))?;
            let code = Some(word(frame, code) & !TAGS).filter(|&code| code != 0 && word(code, 8) == self.code_type)?;
            let offset = match self.minor {
                ..10 => word(frame, instruction) as i32,
                10 => word(frame, instruction) as i32 * 2,
                _ => word(frame, instruction).wrapping_sub(code + instructions) as i32,
            };
            let key = [code, word(code, file), word(code, file + 8), offset as u64];
            let first = mix(code, offset as u64) as usize % MOST_PYTHON_LINES;
            let mut places = (first..first + PLACES_FOR_A_LINE).map(|place| place % MOST_PYTHON_LINES);
            let place = places.find(|&place| [key, [0; 4]].contains(&books.python_lines[place].key))?;
            let entry = books.python_lines.get_mut(place)?;
            if entry.key != key {
                (entry.key, entry.line) = (key, (self.line_at)(code, offset).max(0) as u64);
                self.copy_text(key[1], &mut entry.file);
                self.copy_text(key[2], &mut entry.function);
            }
            Some(place)
        }
    }
}
