//! Reads one object into the digest, and adds those that it holds.

use super::{Obstacle, Purpose, Reach};
use crate::ownership::is_standard_library;
use crate::python::memory::{Class, Form, Heap, Object};
use crate::syntax::attributes_in_template;
use hangdog_runtimes::python_objects::{Nature, is_unused_attribute, nature_of};
use std::rc::Rc;

/// The bytes of the count of references and the class, with which every object begins.
const HEADER_BYTES: u64 = 16;

pub fn module_name(heap: &Heap, module: Object) -> Option<Rc<str>> {
    heap.text(heap.look_up(heap.pointer(module, 16)?, "__name__")?)
}

/// The name, with its module, of a native function or of one in Python's own library. Nothing for a bound method.
pub fn library_name(heap: &Heap, function: Object) -> Option<String> {
    match heap.class_of(function)?.form {
        Form::NativeFunction => {
            let owner =
                heap.pointer(function, 24).filter(|&it| heap.class_of(it).is_some_and(|it| it.form == Form::Module))?;
            Some(format!("{}.{}", module_name(heap, owner)?, native_name(heap, function)?))
        }
        Form::Function => {
            let code = heap.code(heap.pointer(function, heap.layout.function.code)?)?;
            let module = heap.look_up(heap.pointer(function, heap.layout.function.globals)?, "__name__")?;
            is_standard_library(&code.file).then(|| Some(format!("{}.{}", heap.text(module)?, code.name)))?
        }
        _ => None,
    }
}

fn native_name(heap: &Heap, function: Object) -> Option<String> {
    heap.c_string(heap.pointer(heap.pointer(function, 16)?, 0)?)
}

/// Whether a class of Python's own library keeps state in its instances, as `Queue` does and `ABC` does not.
fn is_listed_and_has_state(class: &Class) -> bool {
    let is_marker = ["abc.", "typing.", "collections.abc."].iter().any(|module| class.name.starts_with(module));
    class.is_python && !is_marker && nature_of(&class.name).is_some()
}

impl Reach<'_> {
    /// Takes in an object's state and what it refers to. Gives `None` if it could not be read.
    pub(super) fn read_object(&mut self, object: Object) -> Option<()> {
        let heap = self.heap;
        let class = heap.class_of(object)?;
        let native = class.native();
        self.note(class.address);
        if nature_of(&native.name).is_none_or(|nature| nature == Nature::Unbounded) && class.form != Form::Fixed {
            self.meet(Obstacle::Opaque(native.name.clone()));
            return Some(());
        }
        match class.form {
            Form::Module => return self.read_module(object),
            Form::Class => return self.read_class(&*heap.class(object)?, true),
            Form::Function => self.pending_functions.push_back(object),
            Form::NativeFunction => self.read_native_function(object)?,
            Form::Generator => heap.frame_of_generator(object).into_iter().for_each(|frame| self.add_frame(&frame)),
            Form::Fixed => {
                self.has_futures |= native.name.starts_with("_asyncio.");
                return Some(());
            }
            Form::Integer => self.note(heap.digits(object)?),
            Form::Float => self.note(heap.word(object, HEADER_BYTES)?),
            Form::Text => {
                let characters = heap.characters(object);
                if characters.as_ref().is_some_and(|(bytes, _)| bytes.contains(&b'{')) {
                    attributes_in_template(&heap.text(object)?).for_each(|name| self.want(&name));
                }
                self.note_or_too_large(characters);
            }
            Form::Bytes | Form::ByteArray | Form::MemoryView | Form::MemoryMap | Form::CData => {
                self.note_or_too_large(heap.buffer(object, class.form));
            }
            Form::Tuple | Form::List | Form::Dictionary | Form::Set | Form::Deque => {
                let items = heap.items(object, class.form);
                self.note_or_too_large(items.as_ref().map(Vec::len));
                items.into_iter().flatten().for_each(|item| self.add(item));
            }
            Form::Fields => {}
        }
        self.read_fields(object, &class);
        if class.is_python || matches!(class.form, Form::Fields | Form::MemoryMap) {
            self.read_class(&class, false)?;
            self.read_attributes(object, &class)?;
        }
        if self.purpose == Purpose::Effects && heap.is_shared_buffer(object, class.form) {
            self.meet(Obstacle::Outside("shared memory".to_owned()));
        }
        if native.name == "_io.FileIO" && !self.is_under_logger {
            self.check_descriptor(heap.int(object, HEADER_BYTES)?);
        }
        if self.can_be_shared(&class) {
            self.footprint.objects.insert(object);
        }
        Some(())
    }

    /// Whether one thread can change such an object under another in a way that no assignment by name shows.
    fn can_be_shared(&self, class: &Class) -> bool {
        let has_state = || self.heap.ancestry(class).iter().any(|class| is_listed_and_has_state(class));
        let is_mutable = match class.form {
            Form::Integer | Form::Float | Form::Text | Form::Bytes | Form::Tuple => false,
            Form::Function | Form::NativeFunction => false,
            Form::Fields => {
                !class.native().name.starts_with("builtins.") || class.is_iterator && !class.is_python || has_state()
            }
            _ => true,
        };
        is_mutable && !self.is_under_logger && nature_of(&class.name) != Some(Nature::Prints)
    }

    fn note_or_too_large(&mut self, contents: Option<impl std::hash::Hash>) {
        match contents {
            Some(contents) => self.note(contents),
            None => self.meet(Obstacle::TooLarge),
        }
    }

    /// An open file may be a pipe that another thread or process waits on.
    fn check_descriptor(&mut self, descriptor: i32) {
        let about = std::fs::metadata(format!("/proc/{}/fd/{descriptor}", self.heap.memory.live_tid));
        if about.is_ok_and(|about| !about.is_file()) {
            self.meet(Obstacle::Outside("a pipe".to_owned()));
        }
    }

    /// Reads the words of an object that its form has not covered. Each is an object, a number or a private pointer.
    fn read_fields(&mut self, object: Object, class: &Class) {
        const DICTIONARY_BYTES: u64 = 48;
        let heap = self.heap;
        let start = match class.form {
            Form::Fields | Form::MemoryMap => HEADER_BYTES,
            Form::Dictionary => DICTIONARY_BYTES,
            Form::List | Form::Set | Form::Deque => class.native().size,
            _ => return,
        };
        let is_own = |offset: &u64| Some(*offset) != class.dictionary_offset && *offset != class.weak_list_offset;
        for word in (start..class.size).step_by(8).filter(is_own).filter_map(|offset| heap.word(object, offset)) {
            if heap.class_of(word).is_some() {
                self.add(word);
            } else if heap.memory.mapping(word).is_none() {
                self.note(word);
            }
        }
    }

    /// Python's own library is not read, so all the attributes of its classes are taken to be used.
    fn read_attributes(&mut self, object: Object, class: &Class) -> Option<()> {
        let ancestry = self.heap.ancestry(class);
        let takes_all = ancestry.iter().any(|class| is_listed_and_has_state(class));
        self.is_under_logger |= ancestry.iter().any(|class| nature_of(&class.name) == Some(Nature::Prints));
        for (name, value) in self.heap.attributes(object)?.iter() {
            if !takes_all {
                self.offer(name, *value);
            } else if !ancestry.iter().any(|class| is_unused_attribute(&class.name, name)) {
                self.note(name);
                self.footprint.read.insert(name.clone());
                self.add(*value);
            }
        }
        Some(())
    }

    fn read_module(&mut self, module: Object) -> Option<()> {
        let module_name = module_name(self.heap, module).unwrap_or_default();
        self.note(module);
        for (name, value) in self.heap.attributes(module)?.iter() {
            if &**name == "__getattr__" {
                self.add(*value);
            } else if !name.starts_with("__") && !is_unused_attribute(&module_name, name) {
                self.offer(name, *value);
            }
        }
        Some(())
    }

    /// `is_itself` says that the code has the class and not only an instance, and so may make one.
    fn read_class(&mut self, class: &Class, is_itself: bool) -> Option<()> {
        let heap = self.heap;
        self.note(class.address);
        let metaclass = heap.class_of(class.address).filter(|metaclass| is_itself && metaclass.is_python);
        for class in heap.ancestry(class).into_iter().chain(metaclass.iter().flat_map(|it| heap.ancestry(it))) {
            let nature = nature_of(&class.name);
            if !class.is_python && class.form == Form::Fixed {
                continue;
            } else if !class.is_python || nature.is_some() {
                self.heed(&class.name, nature);
                continue;
            }
            let is_new = self.opened.insert(class.address);
            for (name, value) in heap.namespace(heap.members_of(&class)?)?.iter() {
                let is_special = name.starts_with("__") && name.ends_with("__");
                let makes = ["__init__", "__new__", "__post_init__", "__init_subclass__"].contains(&&**name);
                let is_code =
                    || heap.class_of(*value).is_some_and(|it| it.form == Form::Function || it.name.ends_with("method"));
                if is_special
                    && (if makes { is_itself } else { is_new })
                    && !name.starts_with("__annotate")
                    && is_code()
                {
                    self.add(*value);
                } else if is_new && !is_special {
                    self.offer(name, *value);
                }
            }
        }
        Some(())
    }

    fn read_native_function(&mut self, function: Object) -> Option<()> {
        let name = native_name(self.heap, function)?;
        self.note(&name);
        match (library_name(self.heap, function), self.heap.pointer(function, 24)) {
            (Some(name), _) => self.heed(&name, nature_of(&name)),
            (None, Some(receiver)) => {
                self.want(&name.into());
                self.add(receiver);
            }
            (None, None) => self.meet(Obstacle::Opaque(name)),
        }
        Some(())
    }
}
