//! Finds an object by its name: a module, an attribute, or a dotted path from a frame's variables.

use super::{Form, Heap, LiveFrame, Object};
use hangdog_runtimes::{Clue, clue_paths};

impl Heap<'_> {
    /// An instance's own attribute, from its dictionary or its `__slots__`.
    pub fn attribute(&self, object: Object, name: &str) -> Option<Object> {
        const MEMBER_DEFINITION: u64 = 40;
        const MEMBER_OFFSET: u64 = 16;
        let in_slot = || {
            let classes = self.ancestry(&*self.class_of(object)?);
            let mut own = classes.iter().filter(|class| class.is_python);
            let member = own.find_map(|class| self.look_up(self.members_of(class)?, name))?;
            self.class_of(member).filter(|class| class.name == "builtins.member_descriptor")?;
            self.pointer(object, self.word(self.pointer(member, MEMBER_DEFINITION)?, MEMBER_OFFSET)?)
        };
        self.attributes(object)?.iter().find(|(own, _)| &**own == name).map(|it| it.1).or_else(in_slot)
    }

    /// What `self.queue.mutex` stands for in a frame. A class's own attributes are found too, but no property is.
    pub fn at_path(&self, frame: &LiveFrame, path: &str) -> Option<Object> {
        let mut names = path.split('.');
        let first = names.next()?;
        let global = || frame.namespaces.iter().find_map(|&namespace| self.look_up(namespace, first));
        names.try_fold(self.variable(frame, first).or_else(global)?, |object, name| {
            let class = self.class_of(object)?;
            let class = if class.form == Form::Class { self.class(object)? } else { class };
            let inherited = || self.ancestry(&class).iter().find_map(|it| self.look_up(self.members_of(it)?, name));
            self.attribute(object, name).or_else(inherited)
        })
    }

    /// What a library's frame keeps about its wait, as the runtimes' tables say.
    pub fn clue(&self, frame: &LiveFrame, clue: Clue) -> Option<Object> {
        let is_own = |path: &&str| frame.code.variables.iter().any(|own| path.split('.').next() == Some(own));
        clue_paths(&frame.code.file, &frame.code.name, clue).filter(is_own).find_map(|path| self.at_path(frame, path))
    }

    /// Any code can come to them through `builtins.__spec__`, whose class is in a module that imports `sys`.
    pub fn variables_of_sys(&self, builtins: Object) -> Option<Object> {
        let class = self.class_of(self.look_up(builtins, "__spec__")?)?;
        let globals =
            self.pointer(self.look_up(self.members_of(&class)?, "__init__")?, self.layout.function.globals)?;
        self.pointer(self.look_up(globals, "sys")?, 16)
    }

    /// A module that the interpreter of this frame has imported.
    pub fn module(&self, frame: &LiveFrame, name: &str) -> Option<Object> {
        self.look_up(self.look_up(self.variables_of_sys(*frame.namespaces.last()?)?, "modules")?, name)
    }

    /// What a list, a set or the like holds. Nothing for any other object.
    pub fn contents(&self, object: Object) -> Option<Vec<Object>> {
        self.items(object, self.class_of(object)?.form)
    }

    pub fn is_none(&self, object: Object) -> bool {
        self.class_of(object).is_some_and(|class| class.name == "builtins.NoneType")
    }
}
