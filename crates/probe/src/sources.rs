//! The job's source files, read once each.

use crate::memory::Memory;
use crate::ownership::Ownership;
use crate::python::{Outline, imported_files};
use hangdog_model::{Frame, words};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

const MOST_IMPORTS: usize = 32;
/// Of a file, and of one together with those that it imports.
const LARGEST_BYTES: usize = 4 << 20;

pub struct Source {
    pub text: String,
    reachable_path: String,
    modified: Option<SystemTime>,
    line_ends: OnceCell<Vec<usize>>,
    outline: OnceCell<Outline>,
    ownership: Rc<Ownership>,
}

fn modified(path: &str) -> Option<SystemTime> {
    std::fs::metadata(path).ok()?.modified().ok()
}

impl Source {
    /// Of `file`, followed by the user's modules that it imports: what a loop calls is often defined there.
    pub fn outline(&self, memory: &Memory, file: &str) -> &Outline {
        self.outline.get_or_init(|| {
            let own = Outline::parse(&self.text);
            let is_users = |path: &str| self.ownership.is_users_python(Some(memory), path);
            if !is_users(file) {
                return own;
            }
            let exists = |path: &str| std::fs::exists(memory.reach(path)).unwrap_or(false);
            let (mut all, mut files) = (self.text.clone(), vec![file.to_owned()]);
            let mut pending = std::collections::VecDeque::from(imported_files(&own, file, &exists, &is_users));
            while let Some(path) = pending.pop_front().filter(|_| files.len() <= MOST_IMPORTS) {
                let text = (!files.contains(&path)).then(|| read(memory, &path)).flatten();
                let Some(text) = text.filter(|text| all.len() + text.len() <= LARGEST_BYTES) else { continue };
                pending.extend(imported_files(&Outline::parse(&text), &path, &exists, &is_users));
                all.extend(["\n", &text]);
                files.push(path);
            }
            if files.len() == 1 { own } else { Outline::parse(&all) }
        })
    }

    /// A process that started before then may be running other lines than these. A time to come is another host's.
    pub fn has_changed_since(&self, started: SystemTime) -> bool {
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
            let (modified, (line_ends, outline)) = (modified(&reachable_path), Default::default());
            Some(Rc::new(Source {
                text,
                reachable_path,
                modified,
                line_ends,
                outline,
                ownership: self.ownership.clone(),
            }))
        };
        self.files.entry(key).or_insert_with(load).clone()
    }

    /// A job may write one script again and again.
    pub fn forget_what_has_changed(&mut self) {
        let is_current =
            |source: &Rc<Source>| source.modified.is_some() && modified(&source.reachable_path) == source.modified;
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

fn read(memory: &Memory, file: &str) -> Option<String> {
    if file == "<string>" {
        let is_code_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        return crate::proc::arguments(memory.pid).into_iter().skip_while(|word| !is_code_flag(word)).nth(1);
    }
    let path = memory.reach(file);
    std::fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= LARGEST_BYTES as u64)?;
    let text = crate::proc::read_text(path)?;
    Some(text.trim_start_matches('\u{feff}').to_owned())
}
