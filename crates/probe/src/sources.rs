//! The job's source files, read once each.

use crate::memory::Memory;
use crate::ownership::Ownership;
use crate::syntax::Syntax;
use hangdog_model::{Frame, Pid, words};
use hangdog_sys::proc;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

const LARGEST_BYTES: usize = 4 << 20;

pub struct Source {
    pub text: Rc<str>,
    reachable_path: String,
    modified: Option<SystemTime>,
    line_ends: OnceCell<Vec<usize>>,
    syntax: OnceCell<Option<Rc<Syntax>>>,
}

fn modified(path: &str) -> Option<SystemTime> {
    std::fs::metadata(path).ok()?.modified().ok()
}

impl Source {
    /// A process that started before then may be running other lines than these. A time to come is another host's.
    fn has_changed_since(&self, started: SystemTime) -> bool {
        self.modified.is_some_and(|modified| (started + Duration::from_secs(1)..SystemTime::now()).contains(&modified))
    }

    fn line(&self, number: u32) -> Option<&str> {
        let ends = self.line_ends.get_or_init(|| self.text.match_indices('\n').map(|(at, _)| at).collect());
        let start = match number.checked_sub(2) {
            Some(before) => ends.get(before as usize)? + 1,
            None => 0,
        };
        self.text[start..].lines().next()
    }
}

#[derive(Default)]
pub struct Sources {
    files: HashMap<String, Option<Rc<Source>>>,
    /// When each process started.
    starts: HashMap<Pid, SystemTime>,
    ownership: Rc<Ownership>,
}

impl Sources {
    pub fn new(ownership: Rc<Ownership>) -> Sources {
        Sources { ownership, ..Sources::default() }
    }

    pub fn is_users(&self, memory: &Memory, python_file: &str) -> bool {
        self.ownership.is_users_python(Some(memory), python_file)
    }

    pub fn get(&mut self, memory: &Memory, file: &str) -> Option<Rc<Source>> {
        // Every `python -c` calls its program the same, and a relative path means something else to each process.
        let key = if file.starts_with('/') { file.to_owned() } else { format!("{}:{file}", memory.pid) };
        let load = || {
            let (text, reachable_path) = (read(memory, file)?, memory.reach(file));
            let (modified, (line_ends, syntax)) = (modified(&reachable_path), Default::default());
            Some(Rc::new(Source { text: text.into(), reachable_path, modified, line_ends, syntax }))
        };
        self.files.entry(key).or_insert_with(load).clone()
    }

    /// A parsed Python file, unless it is missing, does not parse, or has been saved since the process started.
    pub fn syntax(&mut self, memory: &Memory, file: &str) -> Option<Rc<Syntax>> {
        let started = *self.starts.entry(memory.pid).or_insert_with(|| start_of(memory.pid));
        let source = self.get(memory, file).filter(|source| !source.has_changed_since(started))?;
        source.syntax.get_or_init(|| Syntax::parse(source.text.clone()).map(Rc::new)).clone()
    }

    /// Says when a process that is gone was last alive. A file that was saved later may have other lines.
    pub fn set_time(&mut self, pid: Pid, time: SystemTime) {
        self.starts.insert(pid, time);
    }

    /// A job may write one script again and again.
    pub fn forget_what_has_changed(&mut self) {
        let is_current =
            |source: &Rc<Source>| source.modified.is_some() && modified(&source.reachable_path) == source.modified;
        self.starts.clear();
        self.files.retain(|_, source| source.as_ref().is_some_and(is_current));
    }

    pub fn quote_lines(&mut self, memory: &Memory, stack: &mut [Frame]) {
        for frame in stack.iter_mut().filter(|frame| frame.user) {
            let (Some(file), Some(line @ 1..)) = (&frame.file, frame.line) else { continue };
            let Some(source) = self.get(memory, file) else { continue };
            frame.source = source.line(line).map(|text| words::clipped(text.trim(), 120));
        }
    }
}

fn start_of(pid: Pid) -> SystemTime {
    let age =
        proc::stat(pid).filter(|stat| stat.starttime > 0).map_or(0.0, |stat| proc::uptime() - proc::start_of(&stat));
    SystemTime::now() - Duration::from_secs_f64(age.max(0.0))
}

fn read(memory: &Memory, file: &str) -> Option<String> {
    if file == "<string>" {
        let is_code_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        return proc::arguments(memory.pid).into_iter().skip_while(|word| !is_code_flag(word)).nth(1);
    }
    let path = memory.reach(file);
    std::fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= LARGEST_BYTES as u64)?;
    let text = proc::read_text(path)?;
    Some(text.trim_start_matches('\u{feff}').to_owned())
}
