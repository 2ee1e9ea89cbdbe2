//! Reads an interpreter's objects from outside.
//!
//! The interpreter may be running, so any read can find nothing or garbage. Every size is bounded for that reason.

mod classes;
mod containers;
mod frames;
mod layout;
mod lines;
mod paths;

pub use classes::{Class, Form};
pub use frames::{Code, LiveFrame};
pub use layout::Layout;

use crate::memory::Memory;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// The address of a Python object.
pub type Object = u64;
/// The attributes of an object, or the variables of a module.
pub type Namespace = Rc<[(Rc<str>, Object)]>;

const PAGE_BYTES: u64 = 4096;
/// Of one string or buffer.
const MOST_BYTES: u64 = 1 << 20;
/// The offset of the length of a string, a tuple, a list and their like.
const LENGTH: u64 = 16;

/// Where an interpreter is, and of which version.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub layout: &'static Layout,
    pub address: u64,
}

/// An interpreter's memory at one moment. Whatever has been read is kept, so make a new one to see changes.
pub struct Heap<'a> {
    pub memory: &'a Memory,
    pub layout: &'static Layout,
    interpreter: u64,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
    classes: RefCell<HashMap<Object, Option<Rc<Class>>>>,
    namespaces: RefCell<HashMap<Object, Namespace>>,
    codes: RefCell<HashMap<Object, Rc<Code>>>,
}

impl<'a> Heap<'a> {
    pub fn new(memory: &'a Memory, runtime: Runtime) -> Heap<'a> {
        let (pages, classes, namespaces, codes) = Default::default();
        Heap { memory, layout: runtime.layout, interpreter: runtime.address, pages, classes, namespaces, codes }
    }

    /// For a field that is aligned, and so lies within one page.
    fn field<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let (start, offset) = (address - address % PAGE_BYTES, (address % PAGE_BYTES) as usize);
        let mut pages = self.pages.borrow_mut();
        let page = pages.entry(start).or_insert_with(|| self.memory.read(start, PAGE_BYTES as usize));
        page.get(offset..offset + N)?.try_into().ok()
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.field(base.checked_add(offset)?).map(u64::from_ne_bytes)
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.field(base.checked_add(offset)?).map(i32::from_ne_bytes)
    }

    pub fn byte(&self, base: u64, offset: u64) -> Option<u8> {
        self.field(base.checked_add(offset)?).map(u8::from_ne_bytes)
    }

    /// A pointer that is not null.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    /// Reads the interpreter's memory, and refuses more than a megabyte.
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        const LONGEST_FROM_PAGES: u64 = 256;
        match length {
            ..=LONGEST_FROM_PAGES => (0..length).map(|offset| self.byte(address, offset)).collect(),
            _ if length > MOST_BYTES => None,
            _ => Some(self.memory.read(address, length as usize)).filter(|bytes| bytes.len() as u64 == length),
        }
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = (0..200).map_while(|offset| self.byte(address, offset).filter(|&byte| byte != 0));
        String::from_utf8(bytes.collect()).ok().filter(|text| !text.is_empty())
    }

    /// The characters of a `str`, and how many bytes each takes.
    pub fn characters(&self, text: Object) -> Option<(Vec<u8>, u64)> {
        let (ascii_header, compact_header) = if self.layout.minor < 12 { (48, 72) } else { (40, 56) };
        let state = self.byte(text, 32)?;
        let (width, is_compact, is_ascii) = (u64::from(state >> 2 & 7), state >> 5 & 1 == 1, state >> 6 & 1 == 1);
        let start = match (is_compact, is_ascii) {
            (true, true) => text + ascii_header,
            (true, false) => text + compact_header,
            (false, _) => self.word(text, compact_header)?,
        };
        Some((self.bytes(start, self.word(text, LENGTH)?.checked_mul(width)?)?, width))
    }

    /// The text of a `str`, or `None` for any other object.
    pub fn text(&self, text: Object) -> Option<Rc<str>> {
        self.class_of(text).filter(|class| class.form == Form::Text)?;
        let (bytes, width) = self.characters(text).filter(|&(_, width)| width > 0)?;
        let character = |bytes: &[u8]| char::from_u32(bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
        bytes.chunks(width as usize).map(character).collect::<Option<String>>().map(Rc::from)
    }

    /// Whether an `int` is negative, and its digits of 30 bits each, lowest first.
    pub fn digits(&self, integer: Object) -> Option<(bool, Vec<u8>)> {
        let size = self.word(integer, LENGTH)?;
        let (is_negative, count) = match self.layout.minor {
            ..12 => ((size as i64) < 0, (size as i64).unsigned_abs()),
            _ => (size & 3 == 2, size >> 3),
        };
        Some((is_negative, self.bytes(integer + 24, count.checked_mul(4)?)?))
    }

    /// The value of an `int`, a `bool` or a `float`.
    pub fn number(&self, number: Object) -> Option<f64> {
        match self.class_of(number)?.form {
            Form::Float => self.word(number, 16).map(f64::from_bits),
            Form::Integer => {
                let (is_negative, bytes) = self.digits(number)?;
                let digits = bytes.as_chunks().0.iter().map(|&digit| f64::from(u32::from_ne_bytes(digit)));
                let size = digits.rfold(0.0, |size, digit| size * f64::from(1 << 30) + digit);
                Some(if is_negative { -size } else { size })
            }
            _ => None,
        }
    }

    /// The bytes that an object of one of the forms of buffer holds.
    pub fn buffer(&self, object: Object, form: Form) -> Option<Vec<u8>> {
        let (start, length) = self.extent(object, form)?;
        self.bytes(start, length)
    }

    /// Whether an object is a buffer that other processes can see.
    pub fn is_shared_buffer(&self, object: Object, form: Form) -> bool {
        self.extent(object, form).and_then(|(start, _)| self.memory.mapping(start)).is_some_and(|it| it.shared)
    }

    /// Where a buffer's bytes begin, and how many there are.
    fn extent(&self, object: Object, form: Form) -> Option<(u64, u64)> {
        Some(match form {
            Form::Bytes => (object + 32, self.word(object, LENGTH)?),
            Form::ByteArray => (self.word(object, 40)?, self.word(object, LENGTH)?),
            Form::MemoryView => (self.word(object, 56)?, self.word(object, 72)?),
            Form::MemoryMap => (self.word(object, 16)?, self.word(object, 24)?),
            Form::CData => (self.word(object, 16)?, self.word(object, 40)?),
            _ => return None,
        })
    }
}
