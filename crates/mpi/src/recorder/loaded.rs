//! The objects that the dynamic linker has loaded: their symbols, and the slots in which it has bound those.

use core::arch::asm;
use core::ffi::{CStr, c_char};

/// The public part of glibc's `link_map`.
#[repr(C)]
pub struct Object {
    pub base: usize,
    _path: usize,
    dynamic: *const [usize; 2],
    next: *const Object,
}

#[repr(C)]
pub struct Symbol {
    name: u32,
    info: u8,
    _other: u8,
    section: u16,
    pub value: usize,
    _size: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    _addend: isize,
}

// Keys of the dynamic section.
const PLT_RELOCATIONS_BYTES: usize = 2;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATIONS_BYTES: usize = 8;
const OWN_NAME: usize = 14;
const PLT_RELOCATIONS: usize = 23;
const GNU_HASH: usize = 0x6fff_fef5;

/// In the order of loading. There are none under a linker other than glibc's.
pub fn objects() -> impl Iterator<Item = &'static Object> {
    let debug: *const [*const Object; 2];
    // SAFETY: `_r_debug` is null or the linker's own, with the first object in its second word.
    let first = unsafe {
        asm!(".weak _r_debug", "mov {}, [rip + _r_debug@GOTPCREL]", out(reg) debug, options(nostack, readonly));
        debug.as_ref().and_then(|debug| debug[1].as_ref())
    };
    // SAFETY: the linker keeps the list whole.
    core::iter::successors(first, |object| unsafe { object.next.as_ref() })
}

/// The address of the definition that the linker would choose. A name is given in parts.
pub fn find(name: &[&str]) -> Option<usize> {
    objects().find_map(|object| object.address_of(name))
}

pub fn has_variable(name: &str) -> bool {
    let Some(environ) = find(&["environ"]).or_else(|| find(&["__environ"])) else { return false };
    // SAFETY: it is null or a list of C strings that ends in null.
    unsafe {
        let list = *(environ as *const *const *const c_char);
        let entries = (0..).map_while(|index| list.as_ref().map(|_| *list.add(index)).filter(|it| !it.is_null()));
        entries
            .filter_map(|it| CStr::from_ptr(it).to_bytes().strip_prefix(name.as_bytes()))
            .any(|it| it.starts_with(b"="))
    }
}

impl Object {
    fn number(&self, key: usize) -> Option<usize> {
        // SAFETY: the section ends with a key of 0.
        let entries = (0..).map_while(|index| unsafe { self.dynamic.as_ref().map(|_| *self.dynamic.add(index)) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == key).map(|entry| entry[1])
    }

    /// The linker has already added the base, unless the section is read-only.
    fn table<T>(&self, key: usize) -> Option<*const T> {
        self.number(key).map(|address| if address < self.base { address + self.base } else { address } as *const T)
    }

    fn text(&self, offset: usize) -> Option<&[u8]> {
        // SAFETY: the offset is one that the object itself gives.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(STRINGS)?.add(offset)) }.to_bytes())
    }

    pub fn own_name(&self) -> &[u8] {
        self.number(OWN_NAME).and_then(|offset| self.text(offset)).unwrap_or_default()
    }

    /// A function or a variable that it defines. This is a lookup in its GNU hash table.
    pub fn symbol(&self, name: &[&str]) -> Option<&Symbol> {
        const VARIABLE_OR_FUNCTION: [u8; 2] = [1, 2];
        let letters = || name.iter().flat_map(|part| part.bytes());
        let hash = letters().fold(5381u32, |hash, letter| hash.wrapping_mul(33).wrapping_add(letter.into()));
        let (table, symbols) = (self.table::<u32>(GNU_HASH)?, self.table::<Symbol>(SYMBOLS)?);
        // SAFETY: the linker reads the same tables in the same way.
        unsafe {
            let [bucket_count, first_hashed, filter_words] = *table.cast::<[u32; 3]>();
            let buckets = table.add(4 + 2 * filter_words as usize);
            let mut index = Some(*buckets.add(hash.checked_rem(bucket_count)? as usize)).filter(|&it| it != 0)?;
            loop {
                let link = *buckets.add((bucket_count + index - first_hashed) as usize);
                let symbol = &*symbols.add(index as usize);
                if link | 1 == hash | 1 && self.text(symbol.name as usize)?.iter().copied().eq(letters()) {
                    return (symbol.section != 0 && VARIABLE_OR_FUNCTION.contains(&(symbol.info & 15)))
                        .then_some(symbol);
                } else if link & 1 == 1 {
                    return None;
                }
                index += 1;
            }
        }
    }

    pub fn address_of(&self, name: &[&str]) -> Option<usize> {
        self.symbol(name).map(|symbol| self.base.wrapping_add(symbol.value))
    }

    /// The address of each word in which the linker puts the address of a symbol.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        const WHOLE_ADDRESS_KINDS: [u32; 3] = [1, 6, 7];
        let list = |(table, bytes)| {
            let count = self.number(bytes)? / size_of::<Relocation>();
            // SAFETY: the object gives the table's place and size.
            Some(unsafe { core::slice::from_raw_parts(self.table::<Relocation>(table)?, count) })
        };
        let lists = [(RELOCATIONS, RELOCATIONS_BYTES), (PLT_RELOCATIONS, PLT_RELOCATIONS_BYTES)];
        let named = lists.into_iter().filter_map(list).flatten();
        named.filter(|it| it.symbol != 0 && WHOLE_ADDRESS_KINDS.contains(&it.kind)).map(|it| self.base + it.offset)
    }
}
