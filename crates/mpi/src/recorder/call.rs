//! One call that is on its way to MPI.

use super::abi::{self, Handle};
use super::stubs::{self, Frame};
use crate::functions::{FUNCTIONS, Shape};

type Word = usize;
type Function = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i32;

pub struct Call {
    entry: usize,
    /// It differs from `entry` where a send is made synchronous.
    target: usize,
    arguments: [Word; 12],
    pub returns_to: usize,
    pub frame: u64,
    /// Takes a status that the program does not want, and the recorder does.
    pub spare_status: [u64; 4],
}

impl Call {
    #[inline(always)]
    pub fn new(entry: usize, frame: &Frame) -> Call {
        let ([a, b, c, d, e, f], [g, h, i, j, k, l]) = (frame.in_registers, frame.on_stack);
        let (arguments, returns_to) = ([a, b, c, d, e, f, g, h, i, j, k, l], frame.returns_to);
        Call { entry, target: entry, arguments, returns_to, frame: stubs::stack_pointer(), spare_status: [0; 4] }
    }

    /// Its place among the functions.
    pub fn function(&self) -> usize {
        self.entry / 2
    }

    pub fn shape(&self) -> Shape {
        FUNCTIONS.get(self.function()).map_or(Shape::Unfollowed, |function| function.shape)
    }

    pub fn word(&self, position: usize) -> Word {
        self.arguments.get(position).copied().unwrap_or(0)
    }

    pub fn set(&mut self, position: usize, word: Word) {
        self.arguments.get_mut(position).into_iter().for_each(|argument| *argument = word);
    }

    pub fn int(&self, position: usize) -> i32 {
        self.word(position) as i32
    }

    pub fn count(&self, position: usize) -> i64 {
        if self.entry % 2 == 1 { self.word(position) as i64 } else { self.int(position).into() }
    }

    pub fn handle(&self, position: usize) -> Handle {
        abi::get().handle(self.word(position))
    }

    /// The handle that an argument points to. A null pointer is left for MPI to complain of.
    pub fn handle_behind(&self, position: usize, index: usize) -> Option<Handle> {
        let array = Some(self.word(position)).filter(|&array| array != 0)?;
        // SAFETY: MPI reads or writes the same place.
        Some(unsafe { abi::get().handle_at(array, index) })
    }

    pub fn int_behind(&self, position: usize, index: usize) -> Option<i32> {
        let array = Some(self.word(position)).filter(|&array| array != 0)?;
        // SAFETY: MPI has written there.
        Some(unsafe { (array as *const i32).add(index).read_unaligned() })
    }

    /// Sends the call to another function with the same arguments. Says whether MPI has that one.
    #[cold]
    pub fn turn_into(&mut self, name: &str) -> bool {
        let entry = FUNCTIONS.iter().position(|function| function.name == name).map(|it| 2 * it + self.entry % 2);
        let entry = entry.filter(|&entry| stubs::target(entry) != 0);
        self.target = entry.unwrap_or(self.entry);
        entry.is_some()
    }

    #[inline(always)]
    pub fn forward(&self) -> i32 {
        let [a, b, c, d, e, f, g, h, i, j, k, l] = self.arguments;
        // SAFETY: a stub is only handed out once it has its target, which ignores the arguments that it does not have.
        unsafe {
            let target = stubs::target(self.target);
            core::mem::transmute::<usize, Function>(target)(a, b, c, d, e, f, g, h, i, j, k, l)
        }
    }
}
