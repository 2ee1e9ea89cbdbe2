//! Reads how each rank came to where it is: its history, the values in its frames, and the outlines of its code.

use crate::flight::history::{self, Sites};
use crate::flight::pickle::{Item, Pickle};
use crate::memory::Memory;
use crate::ownership::{CodeGlobs, Ownership};
use crate::python::{Heap, Layout, Runtime, values};
use crate::sources::Sources;
use hangdog_model::{Frame, History, Outline, Scope, Trail};
use hangdog_runtimes::framework_frames;
use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

const MOST_OUTLINES: usize = 64;
/// Of the user's frames in one stack, and of the framework's.
const MOST_FRAMES: usize = 16;

/// Puts trails together, and remembers what the ranks of one job have in common.
#[derive(Default)]
pub struct Trails {
    sites: Sites,
    /// The lines whose outline some trail already holds, each after its file's name.
    outlined: HashSet<(String, u32)>,
    given: HashSet<(String, u32)>,
}

/// Marks the user's frames in a Python stack and quotes their lines. Only a Python file is ever quoted.
fn mark_and_quote(stack: &mut [Frame], memory: &Memory, sources: &mut Sources) {
    for frame in stack.iter_mut() {
        frame.user = frame.file.as_deref().is_some_and(|file| sources.is_users(memory, file));
    }
    for frame in stack.iter_mut().filter(|frame| frame.is_in(".py") || frame.is_in("<string>")) {
        sources.quote_lines(memory, std::slice::from_mut(frame));
    }
}

/// The framework's telling frames and then the user's Python frames, innermost first.
fn telling(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    let own = stack.iter().filter(|frame| frame.user && frame.python);
    framework_frames(stack).take(MOST_FRAMES).chain(own.take(MOST_FRAMES))
}

impl Trails {
    /// The history in a rank's dumps. A group that has no name of the job's is named for the variable that it was put in.
    pub fn history(&mut self, dumps: &[Pickle], memory: &Memory, sources: &mut Sources) -> History {
        let mut describe = |mut stack: Vec<Frame>| {
            mark_and_quote(&mut stack, memory, sources);
            telling(&stack).cloned().collect()
        };
        let mut history = history::build(dumps, &mut self.sites, &mut describe);
        for group in history.groups.iter_mut().filter(|group| group.label.is_none() && group.made_at != 0) {
            let site = history.sites.iter().find(|site| site.id == group.made_at);
            let maker = site.and_then(|site| site.frames.first()).filter(|frame| frame.user);
            group.label = maker.and_then(|frame| variable_set_at(frame, memory, sources));
        }
        history
    }

    /// Adds the outlines that no earlier trail has.
    pub fn finish(
        &mut self,
        history: Option<History>,
        scopes: Vec<Scope>,
        memory: &Memory,
        sources: &mut Sources,
    ) -> Trail {
        let of_calls = history.iter().flat_map(|history| history.sites.iter().rev()).flat_map(|site| &site.frames);
        let mut outlines = Vec::new();
        let own = of_calls.filter(|frame| frame.user && frame.python);
        for frame in scopes.iter().map(|scope| &scope.frame).chain(own) {
            if outlines.len() < MOST_OUTLINES
                && self.outlined.insert((frame.file_name().to_owned(), frame.line.unwrap_or(0)))
            {
                let is_new = |outline: &Outline| self.given.insert((outline.file.clone(), *outline.lines.start()));
                outlines.extend(outline_at(frame, memory, sources).filter(is_new));
            }
        }
        Trail { history, scopes, outlines, left_at_seconds: None }
    }
}

fn outline_at(frame: &Frame, memory: &Memory, sources: &mut Sources) -> Option<Outline> {
    Some(sources.syntax(memory, frame.file.as_deref()?)?.outline(frame.file_name(), frame.line.unwrap_or(0)))
}

fn variable_set_at(frame: &Frame, memory: &Memory, sources: &mut Sources) -> Option<String> {
    let (outline, line) = (outline_at(frame, memory, sources)?, frame.line?);
    let [name] = &outline.statements.iter().find(|statement| statement.lines.contains(&line))?.sets[..] else {
        return None;
    };
    // A name such as `g` serves in a loop for one group after another.
    name.rsplit('.').next().filter(|name| !["g", "pg", "grp", "group", "_"].contains(name)).map(str::to_owned)
}

/// The telling frames of a thread's stack, with their values if there is a heap to read them from.
pub fn scopes(stack: &[Frame], python: Option<(&Heap, u64)>) -> Vec<Scope> {
    let mut live = python.and_then(|(heap, thread_id)| heap.frames(thread_id)).unwrap_or_default();
    let mut scope = |frame: &Frame| {
        let is_it = |it: &crate::python::LiveFrame| {
            Some(&*it.code.file) == frame.file.as_deref() && *it.code.name == *frame.bare_name()
        };
        let found = live.iter().rposition(is_it).map(|index| live.split_off(index).swap_remove(0));
        let values = python.zip(found).map(|((heap, _), found)| values::of_frame(heap, &found));
        Scope { frame: frame.clone(), values: values.unwrap_or_default() }
    };
    telling(stack).map(&mut scope).collect()
}

/// Splits the pickles that a shim has sent one after another.
pub fn pickles(mut bytes: &[u8]) -> Vec<Pickle<'_>> {
    std::iter::from_fn(|| Pickle::read(&mut bytes).ok()).collect()
}

/// The trail of a rank that is about to end, and waits on `stream` until that is closed. `python/hangdog/_last.py` is
/// the other end. The rank has left with no error if `left_at_seconds` is set, which it is to 0.
pub fn of_ending_rank(
    stream: &UnixStream,
    pid: hangdog_model::Pid,
    code: &CodeGlobs,
    with_values: bool,
) -> Option<Trail> {
    const LONGEST_WAIT: Duration = Duration::from_secs(3);
    let bytes = crate::flight::receive(stream, Instant::now() + LONGEST_WAIT)?;
    let pickles = pickles(&bytes);
    let (header, dumps) = pickles.split_first()?;
    let (memory, mut sources) = (Memory::open(pid), Sources::new(Rc::new(Ownership::new(code))));
    let &[major, minor] = header.items(header.get(header.root, "python")) else { return None };
    let layout = Layout::of(major.integer() as u64, minor.integer() as u64).filter(|_| with_values);
    let heap = layout.map(|layout| Heap::new(&memory, Runtime { layout, address: 0 }));
    let given = header.items(header.get(header.root, "frames"));
    let frame = |&given: &Item| Frame {
        function: header.get(given, "name").text().to_owned(),
        file: Some(header.get(given, "filename").text().to_owned()),
        line: Some(header.get(given, "line").integer() as u32).filter(|&line| line > 0),
        python: true,
        ..Frame::default()
    };
    let mut stack = Vec::from_iter(given.iter().map(frame));
    mark_and_quote(&mut stack, &memory, &mut sources);
    let values = |frame: &Frame| {
        let (heap, given) = (heap.as_ref()?, given[stack.element_offset(frame)?]);
        Some(match header.get(given, "globals") {
            Item::Integer(globals) => values::of_globals(heap, globals as u64),
            _ => values::of_frame(heap, &heap.frame_of_object(header.get(given, "address").integer() as u64)?),
        })
    };
    let scopes = telling(&stack)
        .map(|frame| Scope { frame: frame.clone(), values: values(frame).unwrap_or_default() })
        .collect();
    let mut trails = Trails::default();
    let history = (!dumps.is_empty()).then(|| trails.history(dumps, &memory, &mut sources));
    let left_at_seconds = (header.get(header.root, "has_failed").integer() == 0).then_some(0.0);
    Some(Trail { left_at_seconds, ..trails.finish(history, scopes, &memory, &mut sources) })
}
