//! Reads the plain data in a pickle. Nothing in it is run: an instruction that names a class or a function is an error.
//!
//! What a pickle shares stays shared here, so a small file cannot unfold into a large value.

use std::ops::Range;

/// One text is cut to this many bytes, since any number of places may point to it.
const LONGEST_TEXT: usize = 512;
const MOST_VALUES: usize = 16 << 20;
const MOST_ON_STACK: usize = 4 << 20;
const CUT_OFF: &str = "it is cut off";
const DAMAGED: &str = "it is damaged";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Item<'a> {
    #[default]
    None,
    Integer(i64),
    Text(&'a str),
    /// A list or a tuple, by its place among the containers.
    List(usize),
    /// Its container holds keys and values in turn.
    Dictionary(usize),
}

impl<'a> Item<'a> {
    pub fn text(self) -> &'a str {
        if let Item::Text(text) = self { &text[..text.floor_char_boundary(LONGEST_TEXT)] } else { "" }
    }

    /// A boolean is 0 or 1, and what is no number is 0.
    pub fn integer(self) -> i64 {
        if let Item::Integer(number) = self { number } else { 0 }
    }
}

#[derive(Default)]
pub struct Pickle<'a> {
    pub root: Item<'a>,
    /// The part of `items` that each container holds. One list for all spares millions of small allocations.
    containers: Vec<Range<usize>>,
    items: Vec<Item<'a>>,
}

fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], &'static str> {
    bytes.split_off(..usize::try_from(count).map_err(|_| CUT_OFF)?).ok_or(CUT_OFF)
}

/// Reads a little-endian number of this many bytes.
fn number(bytes: &mut &[u8], width: u64) -> Result<u64, &'static str> {
    Ok(take(bytes, width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn text<'a>(bytes: &mut &'a [u8], width_of_length: u64) -> Result<Item<'a>, &'static str> {
    let length = number(bytes, width_of_length)?;
    Ok(Item::Text(take(bytes, length)?.utf8_chunks().next().map_or("", |chunk| chunk.valid())))
}

impl<'a> Pickle<'a> {
    /// Reads one pickle off the front of `bytes`. The error completes "it cannot be read, since ...".
    pub fn read(bytes: &mut &'a [u8]) -> Result<Pickle<'a>, &'static str> {
        let mut pickle = Pickle::default();
        let (mut stack, mut marks, mut memo) = (Vec::new(), Vec::new(), Vec::new());
        while pickle.containers.len() + pickle.items.len() < MOST_VALUES
            && stack.len().max(marks.len()).max(memo.len()) < MOST_ON_STACK
        {
            let mut marked = |stack: &Vec<Item>| marks.pop().filter(|&at| at <= stack.len()).ok_or(DAMAGED);
            let last = |stack: &Vec<Item>, count: u8| stack.len().checked_sub(count.into()).ok_or(DAMAGED);
            // The names are those of Python's `pickletools`.
            match take(bytes, 1)?[0] {
                // BINGET, LONG_BINGET
                code @ (b'h' | b'j') => {
                    let index = number(bytes, if code == b'h' { 1 } else { 4 })?;
                    stack.push(*memo.get(index as usize).ok_or(DAMAGED)?);
                }
                // BINPUT, LONG_BINPUT, MEMOIZE
                code @ (b'q' | b'r' | 0x94) => {
                    let index = match code {
                        0x94 => memo.len(),
                        _ => number(bytes, if code == b'q' { 1 } else { 4 })? as usize,
                    };
                    memo.resize(memo.len().max(index.min(MOST_ON_STACK) + 1), Item::None);
                    memo[index.min(MOST_ON_STACK)] = *stack.last().ok_or(DAMAGED)?;
                }
                // PROTO, FRAME
                0x80 => drop(take(bytes, 1)?),
                0x95 => drop(take(bytes, 8)?),
                // NONE, NEWTRUE, NEWFALSE, BINFLOAT
                b'N' => stack.push(Item::None),
                code @ (0x88 | 0x89) => stack.push(Item::Integer((code == 0x88).into())),
                b'G' => stack.push(Item::Integer(f64::from_bits(number(bytes, 8)?.swap_bytes()) as i64)),
                // BININT1, BININT2, BININT, LONG1
                b'K' => stack.push(Item::Integer(number(bytes, 1)? as i64)),
                b'M' => stack.push(Item::Integer(number(bytes, 2)? as i64)),
                b'J' => stack.push(Item::Integer((number(bytes, 4)? as i32).into())),
                0x8a => {
                    let width = number(bytes, 1)?;
                    let unused_bits = 64 - 8 * width.clamp(1, 8);
                    stack.push(Item::Integer((number(bytes, width)? as i64) << unused_bits >> unused_bits));
                }
                // SHORT_BINUNICODE, BINUNICODE
                0x8c => stack.push(text(bytes, 1)?),
                b'X' => stack.push(text(bytes, 4)?),
                // MARK, EMPTY_DICT, EMPTY_LIST, EMPTY_TUPLE
                b'(' => marks.push(stack.len()),
                b'}' => stack.push(Item::Dictionary(pickle.add([]))),
                b']' | b')' => stack.push(Item::List(pickle.add([]))),
                // TUPLE, and TUPLE1 to TUPLE3
                code @ (b't' | 0x85..=0x87) => {
                    let start = if code == b't' { marked(&stack)? } else { last(&stack, code - 0x84)? };
                    let tuple = pickle.add(stack.drain(start..));
                    stack.push(Item::List(tuple));
                }
                // APPEND, SETITEM, APPENDS, SETITEMS
                code @ (b'a' | b's' | b'e' | b'u') => {
                    let start = match code {
                        b'a' => last(&stack, 1)?,
                        b's' => last(&stack, 2)?,
                        _ => marked(&stack)?,
                    };
                    let Some(&(Item::List(at) | Item::Dictionary(at))) = stack[..start].last() else {
                        return Err(DAMAGED);
                    };
                    pickle.append(at, stack.drain(start..));
                }
                // STOP
                b'.' => return Ok(Pickle { root: stack.pop().ok_or(DAMAGED)?, ..pickle }),
                // GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ
                b'c' | 0x93 | b'i' | b'o' | b'R' | b'b' | 0x81 => {
                    return Err("it names code to be run, as no dump does");
                }
                _ => return Err(DAMAGED),
            }
        }
        Err("it holds more than 16 million values")
    }

    /// The same data from JSON, which is the other form of a recorder's dump.
    pub fn of_json(json: &'a serde_json::Value) -> Pickle<'a> {
        let mut pickle = Pickle::default();
        pickle.root = pickle.convert(json);
        pickle
    }

    fn convert(&mut self, json: &'a serde_json::Value) -> Item<'a> {
        use serde_json::Value;
        match json {
            Value::Null => Item::None,
            Value::Bool(flag) => Item::Integer((*flag).into()),
            Value::Number(number) => Item::Integer(number.as_i64().unwrap_or(0)),
            Value::String(text) => Item::Text(text),
            Value::Array(items) => {
                let items = Vec::from_iter(items.iter().map(|item| self.convert(item)));
                Item::List(self.add(items))
            }
            Value::Object(fields) => {
                let items =
                    Vec::from_iter(fields.iter().flat_map(|(key, value)| [Item::Text(key), self.convert(value)]));
                Item::Dictionary(self.add(items))
            }
        }
    }

    fn add(&mut self, items: impl IntoIterator<Item = Item<'a>>) -> usize {
        self.containers.push(0..0);
        self.append(self.containers.len() - 1, items);
        self.containers.len() - 1
    }

    /// Moves a container to the end, unless it is there, and adds to it.
    fn append(&mut self, at: usize, items: impl IntoIterator<Item = Item<'a>>) {
        let held = self.containers[at].clone();
        if held.end != self.items.len() {
            self.items.extend_from_within(held.clone());
        }
        let start = self.items.len() - held.len();
        self.items.extend(items);
        self.containers[at] = start..self.items.len();
    }

    /// The items of a list. Anything else has none.
    pub fn items(&self, list: Item) -> &[Item<'a>] {
        if let Item::List(at) = list { &self.items[self.containers[at].clone()] } else { &[] }
    }

    /// The keys and values of a dictionary. Anything else has none.
    pub fn pairs(&self, dictionary: Item) -> impl Iterator<Item = (&'a str, Item<'a>)> {
        let items = if let Item::Dictionary(at) = dictionary { &self.items[self.containers[at].clone()] } else { &[] };
        items.as_chunks().0.iter().map(|&[key, value]| (key.text(), value))
    }

    pub fn get(&self, dictionary: Item, key: &str) -> Item<'a> {
        const MOST_KEYS: usize = 64;
        self.pairs(dictionary).take(MOST_KEYS).find(|&(own, _)| own == key).map_or(Item::None, |(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_python_writes_is_read_in_each_protocol() {
        for protocol in 2..=5 {
            let script = format!(
                "import pickle, sys; a = ['é', -2, 2**40, -2**40, True]; \
                 sys.stdout.buffer.write(pickle.dumps({{'a': a, 'b': (a, None)}}, {protocol}))"
            );
            let bytes = std::process::Command::new("python3").args(["-c", &script]).output().unwrap().stdout;
            let pickle = Pickle::read(&mut &bytes[..]).unwrap();
            let list = pickle.get(pickle.root, "a");
            let numbers = [-2, 1 << 40, -(1 << 40), 1].map(Item::Integer);
            assert_eq!(pickle.items(list), [&[Item::Text("é")][..], &numbers].concat());
            assert_eq!(pickle.items(pickle.get(pickle.root, "b")), [list, Item::None]);
        }
    }

    #[test]
    fn a_call_is_refused() {
        let error = Pickle::read(&mut &b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R."[..]).err();
        assert_eq!(error, Some("it names code to be run, as no dump does"));
    }

    proptest::proptest! {
        #[test]
        fn any_instructions_can_be_read(codes in proptest::collection::vec(proptest::sample::select(
            b"hjqr\x94NKMJ\x8a\x8cX(}])t\x85\x87aseu.\0\x01\x02\xff".to_vec()), 0..60)
        ) {
            if let Ok(pickle) = Pickle::read(&mut &codes[..]) {
                proptest::prop_assert!(pickle.items(pickle.root).len() + pickle.pairs(pickle.root).count() < codes.len());
            }
        }
    }
}
