//! Looks up the names that some code uses among the live objects, and adds what they stand for.

use super::objects::{library_name, module_name};
use super::{Obstacle, Purpose, Reach};
use crate::ownership::is_standard_library;
use crate::python::memory::{Code, Form, Heap, LiveFrame, Object};
use crate::syntax::{Path, Scope, Uses, Value};
use hangdog_runtimes::python_objects::{Nature, clock_of, is_question, is_unused_attribute, nature_of};
use rustix::time::{ClockId, clock_gettime};
use std::rc::Rc;

/// Where the names of some code are looked up.
pub struct Place<'a> {
    heap: &'a Heap<'a>,
    code: &'a Code,
    /// Nothing for a function that is not running, whose own variables have no values yet.
    frame: Option<&'a LiveFrame>,
    namespaces: &'a [Object],
}

/// How far a path could be followed.
enum Found {
    /// An object, and how many of the path's names it took to get there.
    Object(Object, usize),
    /// Something that no loop depends on, such as `sys.stdout`.
    Unused,
    Nothing,
}

impl<'a> Place<'a> {
    pub fn of_frame(heap: &'a Heap<'a>, frame: &'a LiveFrame) -> Place<'a> {
        Place { heap, code: &frame.code, frame: Some(frame), namespaces: &frame.namespaces }
    }

    fn variable(&self, name: &str) -> Option<Object> {
        let own = self.frame.and_then(|frame| self.heap.variable(frame, name));
        // A module's variable can share its name with that of a comprehension, which has a slot.
        let is_own = self.code.variables.iter().any(|own| &**own == name) && &*self.code.name != "<module>";
        if is_own { own } else { own.or_else(|| self.namespaces.iter().find_map(|&it| self.heap.look_up(it, name))) }
    }

    /// Follows a path through modules, and through the attributes of instances that no code of their class stands before.
    fn follow(&self, path: &[impl AsRef<str>]) -> Found {
        let heap = self.heap;
        let Some(mut object) = self.variable(path[0].as_ref()) else { return Found::Nothing };
        for (taken, name) in path.iter().map(AsRef::as_ref).enumerate().skip(1) {
            let Some(class) = heap.class_of(object) else { return Found::Object(object, taken) };
            if class.form == Form::Module && module_name(heap, object).is_some_and(|it| is_unused_attribute(&it, name))
            {
                return Found::Unused;
            }
            let intercepts = heap.ancestry(&class).iter().filter(|class| class.is_python).any(|class| {
                let member = |name| heap.members_of(class).and_then(|members| heap.look_up(members, name));
                let is_code =
                    |member| heap.class_of(member).is_none_or(|it| it.is_python || it.name.ends_with("property"));
                member(name).is_some_and(is_code) || member("__getattribute__").or(member("__setattr__")).is_some()
            });
            let attributes = heap.attributes(object).filter(|_| !intercepts && class.form != Form::Class);
            match attributes.and_then(|attributes| attributes.iter().find(|it| &*it.0 == name).map(|it| it.1)) {
                Some(value) => object = value,
                None => return Found::Object(object, taken),
            }
        }
        Found::Object(object, path.len())
    }

    fn whole(&self, path: &[impl AsRef<str>]) -> Option<Object> {
        let Found::Object(object, taken) = self.follow(path) else { return None };
        (taken == path.len()).then_some(object)
    }

    pub fn is_boolean(&self, path: &Path) -> bool {
        self.whole(path).and_then(|object| self.heap.class_of(object)).is_some_and(|it| it.name == "builtins.bool")
    }

    /// Whether a path is a clock of Python's own library, such as `time.time` or `datetime.now`.
    fn is_clock(&self, path: &Path) -> bool {
        let Found::Object(object, _) = self.follow(path) else { return false };
        let is_date = self.heap.class(object).is_some_and(|class| class.name.starts_with("datetime."));
        is_date || library_name(self.heap, object).is_some_and(|name| nature_of(&name) == Some(Nature::Clock))
    }
}

impl Scope for Place<'_> {
    fn value(&self, path: &[&str]) -> Option<Value> {
        let object = self.whole(path)?;
        let is_none = self.heap.class_of(object)?.name == "builtins.NoneType";
        if is_none { Some(Value::None) } else { self.heap.number(object).map(Value::Number) }
    }

    fn time(&self, path: &[&str], seconds: f64) -> Option<f64> {
        let (is_wall_clock, units) = clock_of(&library_name(self.heap, self.whole(path)?)?)?;
        let now = clock_gettime(if is_wall_clock { ClockId::Realtime } else { ClockId::Monotonic });
        Some((now.tv_sec as f64 + now.tv_nsec as f64 / 1e9 + seconds) * units)
    }
}

impl Reach<'_> {
    /// Adds all that some code uses, apart from the variables that are `left_out`.
    pub fn add_uses(&mut self, uses: &Uses, place: &Place, left_out: impl Fn(&Rc<str>) -> bool) {
        self.system = self.system.or_else(|| self.heap.variables_of_sys(*place.namespaces.last()?));
        if uses.imports {
            self.meet(Obstacle::Opaque("import".to_owned()));
        }
        if self.purpose == Purpose::Laps
            && let Some(printer) = uses.printers.iter().find(|path| !self.only_prints(path, place))
        {
            self.meet(Obstacle::Clock(format!("a count or a time that it gives to {}", printer.join("."))));
        }
        let false_clocks = uses.idle_clocks.iter().filter(|path| !place.is_clock(path));
        for path in uses.paths.iter().chain(false_clocks).filter(|path| !left_out(&path[0])) {
            self.add_path(path, place);
        }
        for attribute in &uses.attributes {
            self.want(attribute);
        }
        self.footprint.stored.extend(uses.stored.iter().cloned());
    }

    fn add_path(&mut self, path: &Path, place: &Place) {
        let heap = self.heap;
        self.footprint.read.extend(path.iter().cloned());
        let taken = match place.follow(path) {
            Found::Unused => return self.add_output(),
            Found::Nothing => 1,
            Found::Object(object, taken) => {
                let class = heap.class_of(object);
                let asks = |method: &Rc<str>| class.is_some_and(|class| is_question(&class.native().name, method));
                if self.purpose == Purpose::Laps && path.get(taken).is_some_and(asks) {
                    return self.note(object);
                }
                self.add(object);
                taken
            }
        };
        // The variable may stand for another object later in the lap, unless it is a module's name.
        let is_module = |object| heap.class_of(object).is_some_and(|class| class.form == Form::Module);
        let first_wanted = if place.variable(&path[0]).is_some_and(is_module) { taken } else { 1 };
        for attribute in &path[first_wanted..] {
            self.want(attribute);
        }
    }

    /// Whether a path really is `print`, a logger's method, a standard stream's, or a function that calls only such.
    fn only_prints(&mut self, path: &Path, place: &Place) -> bool {
        let heap = self.heap;
        let mut object = match place.follow(path) {
            Found::Object(object, _) => object,
            Found::Unused => return true,
            Found::Nothing => return false,
        };
        let Some(class) = heap.class_of(object) else { return false };
        if class.name == "functools.partial" {
            object = heap.word(object, 16).unwrap_or_default();
        }
        let name = library_name(heap, object).unwrap_or_else(|| class.name.clone());
        let code = (class.form == Form::Function).then(|| heap.code(heap.pointer(object, heap.layout.function.code)?));
        nature_of(&name) == Some(Nature::Prints)
            || code.flatten().and_then(|it| self.source_of(&it)).is_some_and(|it| it.only_prints)
    }

    fn source_of(&mut self, code: &Code) -> Option<Rc<Uses>> {
        self.sources.syntax(self.heap.memory, &code.file)?.function(code.first_line, &code.name)
    }

    /// What some code uses: by its source, or else by the names that it was compiled with.
    fn uses_of(&mut self, code: &Code) -> Option<Rc<Uses>> {
        self.functions_read += 1;
        let compiled = |heap: &Heap| Some(Uses::of_names([heap.names_used(code)?, code.variables.clone()].concat()));
        self.source_of(code).or_else(|| compiled(self.heap).map(Rc::new))
    }

    fn is_worth_reading(&self, code: &Code) -> bool {
        self.purpose != Purpose::Glimpse || self.sources.is_users(self.heap.memory, &code.file)
    }

    pub(super) fn read_function(&mut self, function: Object) -> Option<()> {
        let (heap, layout) = (self.heap, &self.heap.layout.function);
        let code = heap.code(heap.pointer(function, layout.code)?)?;
        let [defaults, keyword_defaults, closure, attributes] = layout.values.map(|it| heap.pointer(function, it));
        self.note(code.address);
        closure.into_iter().for_each(|cells| self.add(cells));
        if let Some((name, nature)) = library_name(heap, function).and_then(|it| Some((it.clone(), nature_of(&it)?))) {
            self.heed(&name, Some(nature));
            if nature == Nature::Prints {
                self.add_root_logger(heap.pointer(function, layout.globals)?);
            }
        } else if self.is_worth_reading(&code) {
            [defaults, keyword_defaults].into_iter().flatten().for_each(|values| self.add(values));
            for (name, value) in attributes.and_then(|it| heap.namespace(it)).unwrap_or_default().iter() {
                self.offer(name, *value);
            }
            let globals = heap.pointer(function, layout.globals)?;
            // It is the module in `__main__`, and that module's dictionary elsewhere.
            let builtins = heap.look_up(globals, "__builtins__")?;
            let builtins =
                if heap.class_of(builtins)?.form == Form::Module { heap.pointer(builtins, 16)? } else { builtins };
            let place = Place { heap, code: &code, frame: None, namespaces: &[globals, builtins] };
            let uses = self.uses_of(&code)?;
            self.add_uses(&uses, &place, |_| false);
        }
        Some(())
    }

    /// The functions of the module `logging` use it, though nothing that they are given leads to it.
    fn add_root_logger(&mut self, globals: Object) {
        if let Some(root) = self.heap.look_up(globals, "root") {
            self.add(root);
        }
    }

    /// Notes that the code prints, and adds the standard streams if the job has put objects of its own in their place.
    pub(super) fn add_output(&mut self) {
        if std::mem::replace(&mut self.footprint.prints, true) {
            return;
        }
        let heap = self.heap;
        let look_up = |name| heap.look_up(self.system?, name);
        let streams = [("stdout", "__stdout__"), ("stderr", "__stderr__")]
            .map(|(now, first)| look_up(now).filter(|&it| Some(it) != look_up(first)));
        for stream in streams.into_iter().flatten() {
            // A test runner's capture is a file under a class of the runner's.
            if heap.class_of(stream).is_some_and(|class| !class.is_python || class.native().name != "_io.TextIOWrapper")
            {
                self.add(stream);
            }
        }
    }

    /// Whether a frame is in a part of Python's own library whose nature is known.
    pub fn is_listed(heap: &Heap, frame: &LiveFrame) -> bool {
        let module = || heap.text(frame.namespaces.iter().find_map(|&it| heap.look_up(it, "__name__"))?);
        is_standard_library(&frame.code.file)
            && module().is_some_and(|it| nature_of(&format!("{it}.{}", frame.code.name)).is_some())
    }

    /// Adds where a frame is, and how far its `for` loops have come.
    pub fn add_progress(&mut self, frame: &LiveFrame) {
        let (iterators, positions) = self.heap.iterators(frame);
        self.note((frame.code.address, frame.instruction, positions));
        iterators.into_iter().for_each(|iterator| self.add(iterator));
    }

    pub fn add_variables(&mut self, frame: &LiveFrame) {
        for name in &frame.code.variables {
            self.add(self.heap.variable(frame, name).unwrap_or(0));
        }
    }

    /// Adds a frame with all that the rest of its function may use.
    pub fn add_frame(&mut self, frame: &LiveFrame) {
        self.add_progress(frame);
        if Reach::is_listed(self.heap, frame) || !self.is_worth_reading(&frame.code) {
            return self.add_variables(frame);
        }
        match self.uses_of(&frame.code) {
            Some(uses) => self.add_uses(&uses, &Place::of_frame(self.heap, frame), |_| false),
            None => self.meet(Obstacle::Unreadable),
        }
    }
}
