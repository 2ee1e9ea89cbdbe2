//! What kind of object stands at an address.

use super::{Heap, Object};
use std::rc::Rc;

const IS_ON_HEAP: u64 = 1 << 9;
const IS_A_TYPE: u64 = 1 << 31;
const DEEPEST_ANCESTRY: usize = 100;

/// How the objects of a class are laid out. A class has the form of the native class that it is built on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Integer,
    Float,
    Text,
    Bytes,
    ByteArray,
    MemoryView,
    MemoryMap,
    /// A value of `ctypes`, such as `multiprocessing` shares.
    CData,
    Tuple,
    List,
    Dictionary,
    Set,
    Deque,
    Module,
    Class,
    Function,
    NativeFunction,
    Generator,
    /// It never changes in a way that matters, or what it points to is of no use to a loop.
    Fixed,
    /// Any other: a row of fields, some of which point to objects.
    Fields,
}

pub struct Class {
    pub address: Object,
    /// With its module, as in `threading.Event` and `builtins.list`.
    pub name: String,
    /// It was made by a `class` statement, and not by native code.
    pub is_python: bool,
    pub form: Form,
    pub flags: u64,
    /// The bytes of an instance.
    pub size: u64,
    pub dictionary_offset: Option<u64>,
    pub weak_list_offset: u64,
    pub is_iterator: bool,
    /// The class that gives it its layout.
    base: Option<Rc<Class>>,
}

impl Class {
    /// The nearest class under it that native code has made, which may be itself.
    pub fn native(&self) -> &Class {
        self.base.as_ref().filter(|_| self.is_python).map_or(self, |base| base.native())
    }
}

fn form_of_native(name: &str, base: Option<&Class>) -> Form {
    match name.strip_prefix("builtins.").unwrap_or(name) {
        "int" => Form::Integer,
        "float" => Form::Float,
        "str" => Form::Text,
        "bytes" => Form::Bytes,
        "bytearray" => Form::ByteArray,
        "memoryview" => Form::MemoryView,
        "mmap.mmap" => Form::MemoryMap,
        "_ctypes._CData" => Form::CData,
        "tuple" => Form::Tuple,
        "list" => Form::List,
        "dict" => Form::Dictionary,
        "set" | "frozenset" => Form::Set,
        "collections.deque" => Form::Deque,
        "module" => Form::Module,
        "type" => Form::Class,
        "function" => Form::Function,
        "builtin_function_or_method" => Form::NativeFunction,
        "generator" | "coroutine" | "async_generator" => Form::Generator,
        "BaseException" | "code" | "re.Pattern" | "member_descriptor" | "getset_descriptor" => Form::Fixed,
        // Only a call of one of the `WAKING_METHODS` changes it.
        "_asyncio.Future" => Form::Fixed,
        _ => base.map_or(Form::Fields, |base| base.form),
    }
}

impl Heap<'_> {
    /// An object's class, or `None` if there is no object at that address.
    pub fn class_of(&self, object: Object) -> Option<Rc<Class>> {
        self.class(self.pointer(object, 8).filter(|_| object.is_multiple_of(8))?)
    }

    /// Whether something still refers to an object. The allocator puts a pointer where a freed one had its count.
    pub fn is_alive(&self, object: Object) -> bool {
        self.word(object, 0).is_some_and(|count| (1..1 << 32).contains(&count))
    }

    /// The class at an address, or `None` if there is none.
    pub fn class(&self, address: Object) -> Option<Rc<Class>> {
        if let Some(known) = self.classes.borrow().get(&address) {
            return known.clone();
        }
        // Garbage may lead in a circle.
        self.classes.borrow_mut().insert(address, None);
        let class = self.read_class(address).map(Rc::new);
        self.classes.borrow_mut().insert(address, class.clone());
        class
    }

    fn read_class(&self, address: Object) -> Option<Class> {
        let metaclass = self.pointer(address, 8)?;
        self.word(metaclass, 168).filter(|flags| flags & IS_A_TYPE != 0)?;
        let (name, flags) = (self.c_string(self.pointer(address, 24)?)?, self.word(address, 168)?);
        let base = match self.pointer(address, 256) {
            Some(base) => Some(self.class(base)?),
            None => (name == "object").then_some(None)?,
        };
        let is_python = flags & IS_ON_HEAP != 0 && !name.contains('.');
        let file = |address| self.memory.mapping(address).map(|mapping| &mapping.path);
        let is_builtin = !is_python && !name.contains('.') && file(address) == file(metaclass);
        let name = if is_builtin { format!("builtins.{name}") } else { name };
        let form = if is_python { base.as_ref()?.form } else { form_of_native(&name, base.as_deref()) };
        let class = Class {
            address,
            name,
            is_python,
            form,
            flags,
            size: self.word(address, 32).filter(|&size| size < 1 << 20)?,
            dictionary_offset: self.word(address, 288).filter(|&offset| offset as i64 > 0),
            weak_list_offset: self.word(address, 208)?,
            is_iterator: self.pointer(address, 224).is_some(),
            base,
        };
        let module = is_python.then(|| self.text(self.look_up(self.pointer(address, 264)?, "__module__")?)).flatten();
        Some(Class { name: module.map_or(class.name.clone(), |module| format!("{module}.{}", class.name)), ..class })
    }

    /// A class and all those that it inherits from.
    pub fn ancestry(&self, class: &Class) -> Vec<Rc<Class>> {
        let all = self.pointer(class.address, 344).and_then(|order| self.tuple(order)).unwrap_or_default();
        all.into_iter().take(DEEPEST_ANCESTRY).filter_map(|address| self.class(address)).collect()
    }

    /// The dictionary of what a class's own body has defined.
    pub fn members_of(&self, class: &Class) -> Option<Object> {
        self.pointer(class.address, 264)
    }
}
