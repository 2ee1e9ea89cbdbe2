//! The job's source files, read once each.

use crate::memory::Memory;
use crate::python::{Outline, is_users_file};
use hangdog_model::{Frame, words};
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

const MOST_IMPORTS: usize = 16;
const LARGEST_BYTES: u64 = 4 << 20;

pub struct Source {
    pub text: String,
    outline: OnceCell<Outline>,
}

impl Source {
    /// Of `file`, followed by the modules beside it that it imports: what a loop calls is often defined there.
    pub fn outline(&self, memory: &Memory, file: &str) -> &Outline {
        self.outline.get_or_init(|| {
            let own = Outline::parse(&self.text);
            let imports = own.statements.iter().filter(|statement| ["import", "from"].contains(&statement.keyword()));
            let modules: BTreeSet<&str> = imports.flat_map(|statement| statement.operand().split([' ', ','])).collect();
            let beside = |module: &str| {
                let path = Path::new(file).with_file_name(module.trim_start_matches('.').replace('.', "/") + ".py");
                read(memory, path.to_str().filter(|&path| path != file && is_users_file(file))?)
            };
            let imported: Vec<String> = modules.into_iter().filter_map(beside).take(MOST_IMPORTS).collect();
            if imported.is_empty() { own } else { Outline::parse(&format!("{}\n{}", self.text, imported.join("\n"))) }
        })
    }
}

#[derive(Default)]
pub struct Sources(HashMap<String, Option<Rc<Source>>>);

impl Sources {
    pub fn get(&mut self, memory: &Memory, file: &str) -> Option<Rc<Source>> {
        // Every `python -c` calls its program the same, and a relative path means something else to each process.
        let key = if file.starts_with('/') { file.to_owned() } else { format!("{}:{file}", memory.pid) };
        let load = || Some(Rc::new(Source { text: read(memory, file)?, outline: OnceCell::new() }));
        self.0.entry(key).or_insert_with(load).clone()
    }

    pub fn quote_lines(&mut self, memory: &Memory, stack: &mut [Frame]) {
        for frame in stack.iter_mut().filter(|frame| frame.user) {
            let (Some(file), Some(line @ 1..)) = (&frame.file, frame.line) else { continue };
            let Some(source) = self.get(memory, file) else { continue };
            frame.source = source.text.lines().nth(line as usize - 1).map(|text| words::clipped(text.trim(), 120));
        }
    }
}

fn read(memory: &Memory, file: &str) -> Option<String> {
    if file == "<string>" {
        let is_code_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        return crate::proc::arguments(memory.pid).into_iter().skip_while(|word| !is_code_flag(word)).nth(1);
    }
    let path = memory.reach(file);
    std::fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= LARGEST_BYTES)?;
    let text = crate::proc::read_text(path)?;
    Some(text.trim_start_matches('\u{feff}').to_owned())
}
