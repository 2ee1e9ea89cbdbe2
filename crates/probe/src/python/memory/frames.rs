//! The frames of a thread or a generator, with their code and their variables.

use super::{Heap, Object};
use std::rc::Rc;

const MOST_THREADS: usize = 1 << 16;
const MOST_FRAMES: usize = 4096;
/// From 3.14, the low bits of a slot are tags. With both set it holds a number, and no object.
const TAGS: u64 = 3;

pub struct Code {
    pub address: Object,
    pub file: Rc<str>,
    pub name: Rc<str>,
    pub first_line: u32,
    /// In the order of a frame's slots.
    pub variables: Vec<Rc<str>>,
    stack_size: u64,
}

#[derive(Clone)]
pub struct LiveFrame {
    pub address: u64,
    pub code: Rc<Code>,
    /// Tells one place in the code from another.
    pub instruction: i32,
    /// The dictionaries in which a name that is no variable of the code is looked for, in order.
    pub namespaces: Vec<Object>,
}

impl Heap<'_> {
    fn names_in(&self, tuple: Object) -> Option<Vec<Rc<str>>> {
        self.tuple(tuple)?.into_iter().map(|name| self.text(name)).collect()
    }

    pub fn code(&self, address: Object) -> Option<Rc<Code>> {
        if let Some(known) = self.codes.borrow().get(&address) {
            return Some(known.clone());
        }
        self.class_of(address).filter(|class| class.name == "builtins.code")?;
        let layout = &self.layout.code;
        let variables = layout.variables.iter().map(|&offset| self.names_in(self.pointer(address, offset)?));
        let code = Rc::new(Code {
            address,
            file: self.text(self.pointer(address, layout.file)?)?,
            name: self.text(self.pointer(address, layout.name)?)?,
            first_line: self.int(address, layout.first_line)?.try_into().ok()?,
            variables: variables.collect::<Option<Vec<_>>>()?.concat(),
            stack_size: self.int(address, layout.stack_size)?.try_into().ok()?,
        });
        self.codes.borrow_mut().insert(address, code.clone());
        Some(code)
    }

    /// The globals and attributes that some code names, with those of the functions that it defines.
    pub fn names_used(&self, code: &Code) -> Option<Vec<Rc<str>>> {
        let (mut names, mut pending) = (Vec::new(), vec![code.address]);
        for _ in 0..MOST_FRAMES {
            let Some(code) = pending.pop() else { return Some(names) };
            names.extend(self.names_in(self.pointer(code, self.layout.code.names)?)?);
            let constants = self.tuple(self.pointer(code, self.layout.code.constants)?)?;
            pending.extend(constants.into_iter().filter(|&constant| self.code(constant).is_some()));
        }
        None
    }

    fn frame(&self, address: u64) -> Option<LiveFrame> {
        let layout = &self.layout.frame;
        let namespaces = [layout.names, layout.globals, layout.builtins];
        Some(LiveFrame {
            address,
            code: self.code(self.word(address, layout.code)? & !TAGS)?,
            instruction: self.int(address, layout.instruction)?,
            namespaces: namespaces.into_iter().filter_map(|offset| self.pointer(address, offset)).collect(),
        })
    }

    /// The frames of the thread with this `pthread_t`, outermost first.
    pub fn frames(&self, thread_id: u64) -> Option<Vec<LiveFrame>> {
        const FIRST_INTERNAL_OWNER: u8 = 3;
        let layout = self.layout;
        let states =
            std::iter::successors(self.pointer(self.interpreter, layout.first_thread), |&it| self.pointer(it, 8));
        let state = states.take(MOST_THREADS).find(|&state| self.word(state, layout.thread_id) == Some(thread_id))?;
        let innermost = layout.innermost_frame.iter().try_fold(state, |at, &offset| self.pointer(at, offset));
        let addresses = std::iter::successors(innermost, |&frame| self.pointer(frame, layout.frame.caller));
        let is_pythons =
            |&frame: &u64| layout.frame.owner.is_none_or(|at| self.byte(frame, at) < Some(FIRST_INTERNAL_OWNER));
        let frames = addresses.take(MOST_FRAMES).filter(is_pythons).map(|frame| self.frame(frame));
        let mut frames: Vec<LiveFrame> = frames.collect::<Option<_>>()?;
        frames.reverse();
        Some(frames)
    }

    /// The frame behind a frame object, such as a traceback holds.
    pub fn frame_of_object(&self, object: Object) -> Option<LiveFrame> {
        self.frame(if self.layout.minor < 11 { object } else { self.pointer(object, 24)? })
    }

    /// The state of each thread. There is none if this is no interpreter's state.
    pub fn thread_states(&self) -> impl Iterator<Item = u64> {
        let first = self.pointer(self.interpreter, self.layout.first_thread);
        let states = std::iter::successors(first, |&state| self.pointer(state, 8)).take(MOST_THREADS);
        states.take_while(|&state| self.word(state, 16) == Some(self.interpreter))
    }

    /// The `pthread_t` of each thread.
    pub fn thread_ids(&self) -> Vec<u64> {
        self.thread_states().filter_map(|state| self.word(state, self.layout.thread_id)).collect()
    }

    /// The values that a suspended frame has on its stack, lowest first. They are what it awaits, and the exits of the
    /// `with` blocks that it is in.
    pub fn stack_of_suspended(&self, frame: &LiveFrame) -> Vec<Object> {
        let (slots, first) = (frame.address + self.layout.frame.slots, frame.code.variables.len());
        let count_to = |top: u64| usize::try_from(top.checked_sub(slots)? / 8).ok();
        let end = match self.layout.minor {
            ..10 => self.word(frame.address, 72).and_then(count_to),
            10 => self.int(frame.address, 80).and_then(|depth| Some(first + usize::try_from(depth).ok()?)),
            11..14 => self.int(frame.address, 64).and_then(|top| usize::try_from(top).ok()),
            _ => self.word(frame.address, 64).and_then(count_to),
        };
        let end = end.unwrap_or(0).min(first + frame.code.stack_size.min(MOST_FRAMES as u64) as usize);
        let values = (first..end).filter_map(|index| self.slot(frame, index));
        values.filter(|value| value & TAGS != TAGS).map(|value| value & !TAGS).filter(|&value| value != 0).collect()
    }

    /// A generator's frame, or `None` once the generator has ended.
    pub fn frame_of_generator(&self, generator: Object) -> Option<LiveFrame> {
        let offset = self.layout.generator_frame;
        self.frame(if self.layout.minor < 11 { self.pointer(generator, offset)? } else { generator + offset })
    }

    fn slot(&self, frame: &LiveFrame, index: usize) -> Option<u64> {
        self.word(frame.address, self.layout.frame.slots + 8 * index as u64)
    }

    /// The value of one of the code's own variables, or of one that it shares with a closure.
    pub fn variable(&self, frame: &LiveFrame, name: &str) -> Option<Object> {
        // Up to 3.10, an argument that a closure shares has two slots, of which the first is empty.
        let indices = frame.code.variables.iter().enumerate().filter(|(_, own)| &***own == name);
        let value =
            indices.filter_map(|(index, _)| Some(self.slot(frame, index)? & !TAGS)).find(|&value| value != 0)?;
        if self.class_of(value)?.name == "builtins.cell" { self.pointer(value, 16) } else { Some(value) }
    }

    /// The iterators of the `for` loops that a frame is in, and the positions that 3.15 keeps in their place.
    ///
    /// A running frame does not record how deep its stack is, so the slots above its top are read too.
    pub fn iterators(&self, frame: &LiveFrame) -> (Vec<Object>, Vec<u64>) {
        let first = frame.code.variables.len();
        let slots = (first..first + frame.code.stack_size.min(MOST_FRAMES as u64) as usize)
            .filter_map(|at| self.slot(frame, at));
        let (positions, objects): (Vec<u64>, Vec<u64>) = slots.partition(|slot| slot & TAGS == TAGS);
        // Every class of Python's has that slot filled, if only to raise an error.
        let iterates = |class: Rc<super::Class>| {
            let defines_next = |class: &Rc<super::Class>| match class.is_python {
                true => self.members_of(class).and_then(|members| self.look_up(members, "__next__")).is_some(),
                false => class.is_iterator,
            };
            self.ancestry(&class).iter().any(defines_next)
        };
        let is_iterator = |&object: &Object| self.is_alive(object) && self.class_of(object).is_some_and(iterates);
        let iterators = objects.into_iter().map(|slot| slot & !TAGS).filter(is_iterator).collect();
        (iterators, if self.layout.minor >= 15 { positions } else { Vec::new() })
    }
}
