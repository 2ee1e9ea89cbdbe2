//! The numbers, booleans, lengths and shapes that a frame's code can see. They are read from memory, and never asked for.

use super::memory::{Form, Heap, LiveFrame, Object};
use hangdog_model::Value;
use hangdog_runtimes::python_objects::SIZE_ATTRIBUTES;
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

const MOST_VALUES: usize = 200;
const MOST_OBJECTS: usize = 1000;
const DEEPEST: usize = 4;
/// Every public attribute of an object is read if it has no more than so many, and is this near to a variable.
const MOST_ATTRIBUTES: usize = 24;
const DEEPEST_UNNAMED: usize = 2;

/// What an object holds, if it is of a kind that is kept.
fn value_of(heap: &Heap, object: Object) -> Option<Value> {
    let class = heap.class_of(object).filter(|_| heap.is_alive(object) || heap.layout.minor >= 12)?;
    let length = |offset| heap.word(object, offset).map(Value::Length);
    match (class.form, &*class.native().name) {
        (_, "builtins.NoneType") => Some(Value::None),
        (_, "builtins.bool") => Some(Value::Flag(heap.number(object)? != 0.0)),
        (Form::Integer, _) => heap.number(object).filter(|it| it.abs() < 9e15).map(|it| Value::Integer(it as i64)),
        (Form::Float, _) => heap.word(object, 16).map(Value::Float),
        (Form::Tuple, "torch.Size") => {
            let sides = heap.word(object, 16).filter(|&count| count <= 8).and_then(|_| heap.tuple(object))?;
            sides.into_iter().map(|side| Some(heap.number(side)? as u64)).collect::<Option<_>>().map(Value::Shape)
        }
        (Form::Tuple | Form::List | Form::Dictionary | Form::Deque, _) => length(16),
        (Form::Set, _) => length(24),
        (_, "builtins.range") => Some(Value::Length(heap.number(heap.pointer(object, 40)?)? as u64)),
        (Form::Fields, name) => super::arrays::value_of(heap, object, name),
        _ => None,
    }
}

/// The first item of a list or a tuple, which in a batch or a data set stands for the rest.
fn first_item(heap: &Heap, object: Object) -> Option<Object> {
    heap.word(object, 16).filter(|&length| length > 0)?;
    match heap.class_of(object)?.form {
        Form::List => heap.pointer(heap.pointer(object, 24)?, 0),
        Form::Tuple => heap.pointer(object, if heap.layout.minor < 14 { 24 } else { 32 }),
        _ => None,
    }
}

/// Follows variables and their attributes, nearest first. `named` are the names that the code mentions.
fn gather(heap: &Heap, variables: Vec<(Rc<str>, Object)>, named: &HashSet<Rc<str>>) -> Vec<(String, Value)> {
    let mut pending = VecDeque::from_iter(variables.into_iter().map(|(name, object)| (name.to_string(), object, 0)));
    let mut values = Vec::new();
    for _ in 0..MOST_OBJECTS {
        let Some((path, object, depth)) = pending.pop_front().filter(|_| values.len() < MOST_VALUES) else { break };
        if let Some(value) = value_of(heap, object) {
            if let Some(shape @ Value::Shape(_)) = first_item(heap, object).and_then(|item| value_of(heap, item)) {
                values.push((format!("{path}[0]"), shape));
            }
            values.push((path, value));
            continue;
        }
        let has_fields = heap.class_of(object).is_some_and(|class| class.form == Form::Fields);
        if has_fields && depth == 0 {
            values.push((path.clone(), Value::Other));
        }
        let Some(attributes) = (has_fields && depth < DEEPEST).then(|| heap.attributes(object)).flatten() else {
            continue;
        };
        let is_small = attributes.len() <= MOST_ATTRIBUTES && depth < DEEPEST_UNNAMED;
        for (name, inner) in attributes.iter().take(MOST_OBJECTS) {
            let is_public = !name.starts_with('_') && name.chars().all(|it| it.is_alphanumeric() || it == '_');
            if named.contains(name) || SIZE_ATTRIBUTES.contains(&&**name) || is_small && is_public {
                pending.push_back((format!("{path}.{name}"), *inner, depth + 1));
            }
        }
    }
    values
}

/// The values in a frame's variables, and in the globals that its code names.
pub fn of_frame(heap: &Heap, frame: &LiveFrame) -> Vec<(String, Value)> {
    let named = heap.names_used(&frame.code).unwrap_or_default();
    let own = frame.code.variables.iter().filter_map(|name| Some((name.clone(), heap.variable(frame, name)?)));
    // The last of a frame's namespaces is that of the builtins.
    let namespaces = &frame.namespaces[..frame.namespaces.len().saturating_sub(1)];
    let mut seen = HashSet::new();
    let globals = named.iter().filter(|name| !frame.code.variables.contains(name) && seen.insert(*name));
    let find = |name: &Rc<str>| Some((name.clone(), namespaces.iter().find_map(|&it| heap.look_up(it, name))?));
    let variables = own.chain(globals.filter_map(find)).collect();
    gather(heap, variables, &named.iter().cloned().collect())
}

/// The values in the globals of a module that has run to its end.
pub fn of_globals(heap: &Heap, globals: Object) -> Vec<(String, Value)> {
    let variables = heap.namespace(globals).unwrap_or_default();
    gather(heap, variables.iter().filter(|(name, _)| !name.starts_with("__")).cloned().collect(), &HashSet::new())
}
