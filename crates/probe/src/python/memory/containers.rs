//! The contents of Python's containers. Each function gives nothing for one that is too large or is garbage.

use super::{Form, Heap, LENGTH, Namespace, Object};

const MOST_ITEMS: u64 = 100_000;

impl Heap<'_> {
    fn words(&self, start: u64, count: u64) -> Option<Vec<u64>> {
        (count <= MOST_ITEMS).then(|| (0..count).map(|index| self.word(start, 8 * index)).collect())?
    }

    pub fn tuple(&self, tuple: Object) -> Option<Vec<Object>> {
        let start = if self.layout.minor < 14 { 24 } else { 32 };
        self.words(tuple.checked_add(start)?, self.word(tuple, LENGTH)?)
    }

    /// What a container holds. A dictionary's keys and values alternate.
    pub fn items(&self, container: Object, form: Form) -> Option<Vec<Object>> {
        match form {
            Form::Tuple => self.tuple(container),
            Form::List => self.words(self.word(container, 24)?, self.word(container, LENGTH)?),
            Form::Dictionary => Some(self.pairs(container)?.into_iter().flat_map(<[Object; 2]>::from).collect()),
            Form::Set => self.members(container),
            Form::Deque => self.deque(container),
            _ => None,
        }
    }

    /// In the order of their hashes, since that of the table depends on what has been removed from it.
    fn members(&self, set: Object) -> Option<Vec<Object>> {
        const REMOVED: u64 = u64::MAX;
        let table = self.words(self.word(set, 40)?, self.word(set, 32)?.checked_add(1)?.checked_mul(2)?)?;
        let mut entries =
            Vec::from_iter(table.as_chunks().0.iter().filter(|&&[key, hash]| key != 0 && hash != REMOVED));
        entries.sort_by_key(|&&[_, hash]| hash);
        Some(entries.into_iter().map(|&[key, _]| key).collect())
    }

    /// A deque is a chain of blocks, each with a link before and after its items.
    fn deque(&self, deque: Object) -> Option<Vec<Object>> {
        const BLOCK_ITEMS: u64 = 64;
        let (mut block, mut index) = (self.word(deque, 24)?, self.word(deque, 40)?.min(BLOCK_ITEMS));
        let mut items = Vec::new();
        for _ in 0..self.word(deque, LENGTH).filter(|&count| count <= MOST_ITEMS)? {
            if index == BLOCK_ITEMS {
                (block, index) = (self.word(block, 8 + 8 * BLOCK_ITEMS)?, 0);
            }
            items.push(self.word(block, 8 + 8 * index)?);
            index += 1;
        }
        Some(items)
    }

    fn pairs(&self, dictionary: Object) -> Option<Vec<(Object, Object)>> {
        self.entries(self.word(dictionary, 32)?, self.pointer(dictionary, 40))
    }

    /// Reads a table of keys. The instances of a class share one, and each keeps its `values` apart.
    fn entries(&self, keys: u64, values: Option<u64>) -> Option<Vec<(Object, Object)>> {
        let (start, mut count, has_hashes) = if self.layout.minor < 11 {
            let size = self.word(keys, 8).filter(|&size| size <= 4 * MOST_ITEMS)?;
            let index_bytes = [0xff, 0xffff].iter().fold(1, |bytes, &most| if size > most { 2 * bytes } else { bytes });
            (keys + 40 + size * index_bytes, self.word(keys, 32)?, true)
        } else {
            let index_bytes = 1u64 << self.byte(keys, 9).filter(|&power| power < 32)?;
            (keys + 32 + index_bytes, self.word(keys, 24)?, self.byte(keys, 10)? == 0)
        };
        let mut values = values;
        if let Some(header) = values.filter(|_| self.layout.minor >= 13) {
            (count, values) = (count.min(self.byte(header, 0)?.into()), Some(header + 8));
        }
        let (entry_bytes, key_offset) = if has_hashes { (24, 8) } else { (16, 0) };
        let mut pairs = Vec::new();
        for index in 0..(count <= MOST_ITEMS).then_some(count)? {
            let at = index * entry_bytes + key_offset;
            let value = values.map_or_else(|| self.word(start, at + 8), |values| self.word(values, 8 * index))?;
            if value != 0 {
                pairs.push((self.word(start, at)?, value));
            }
        }
        Some(pairs)
    }

    fn named(&self, pairs: Vec<(Object, Object)>) -> Namespace {
        pairs.into_iter().filter_map(|(key, value)| Some((self.text(key)?, value))).collect()
    }

    /// The entries of a dictionary whose keys are names.
    pub fn namespace(&self, dictionary: Object) -> Option<Namespace> {
        if let Some(known) = self.namespaces.borrow().get(&dictionary) {
            return Some(known.clone());
        }
        self.class_of(dictionary).filter(|class| class.form == Form::Dictionary)?;
        let namespace = self.named(self.pairs(dictionary)?);
        self.namespaces.borrow_mut().insert(dictionary, namespace.clone());
        Some(namespace)
    }

    pub fn look_up(&self, dictionary: Object, name: &str) -> Option<Object> {
        self.namespace(dictionary)?.iter().find(|(key, _)| &**key == name).map(|&(_, value)| value)
    }

    /// An instance's or a module's own attributes, other than its `__slots__`.
    pub fn attributes(&self, object: Object) -> Option<Namespace> {
        const MANAGED_DICTIONARY: u64 = 1 << 4;
        const INLINE_VALUES: u64 = 1 << 2;
        let class = self.class_of(object)?;
        let (dictionary, values) = if self.layout.minor < 11 || class.flags & MANAGED_DICTIONARY == 0 {
            (class.dictionary_offset.and_then(|offset| self.pointer(object, offset)), None)
        } else {
            let before = |bytes: u64| self.pointer(object.checked_sub(bytes)?, 0);
            match (self.layout.minor, before(24)) {
                (12, Some(tagged)) if tagged & 1 == 1 => (None, tagged.checked_add(1)),
                (_, Some(dictionary)) => (Some(dictionary), None),
                (11, None) => (None, before(32)),
                (13.., None) if class.flags & INLINE_VALUES != 0 => (None, Some(object + class.size)),
                _ => (None, None),
            }
        };
        match (dictionary, values) {
            (Some(dictionary), _) => self.namespace(dictionary),
            (None, Some(_)) => {
                Some(self.named(self.entries(self.word(class.address, self.layout.shared_keys)?, values)?))
            }
            (None, None) => Some(Namespace::default()),
        }
    }
}
