//! Puts a scene together from what a job has left behind: the dumps of its flight recorders, and its core files.

mod core_file;

use crate::flight::pickle::{Item, Pickle};
use crate::memory::Memory;
use crate::native::Binaries;
use crate::ownership::{CodeGlobs, Ownership};
use crate::sources::Sources;
use crate::trails::Trails;
use hangdog_model::{Ending, Exit, Process, Scene, Trail, Wait, interrupted};
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

const LARGEST_DUMP_BYTES: u64 = 64 << 20;
const MOST_FILES: usize = 1 << 17;

#[derive(Default)]
pub struct Dumps {
    /// A rank that has left only a recorder's dump is a process with one thread, and no stack.
    pub scene: Scene,
    /// Why each file that looks like a dump could not be read.
    pub errors: Vec<String>,
}

struct Found {
    path: PathBuf,
    written: SystemTime,
    /// The last number in its name, which for a recorder's dump is the rank.
    number: Option<u32>,
}

impl Found {
    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn error(&self, why: &str) -> String {
        format!("{} cannot be read, since {why}", self.name())
    }
}

/// The recorders' dumps in a folder and its core files, oldest first.
fn list(folder: &Path, errors: &mut Vec<String>) -> io::Result<[Vec<Found>; 2]> {
    let (mut recorders, mut cores, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (count, entry) in fs::read_dir(folder)?.enumerate() {
        if count == MOST_FILES {
            return Err(io::Error::other(format!("it has more than {MOST_FILES} files")));
        }
        let path = entry?.path();
        let Some(about) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
        let mut found = Found { path, written: about.modified()?, number: None };
        let digits =
            found.name().rsplit(|it: char| !it.is_ascii_digit()).find(|part| !part.is_empty()).map(str::to_owned);
        found.number = digits.and_then(|digits| digits.parse().ok()).filter(|&rank| rank < Process::MOST_STAND_INS);
        let mut start = Vec::new();
        if let Err(error) = File::open(&found.path).and_then(|file| file.take(18).read_to_end(&mut start)) {
            errors.push(found.error(&error.to_string()));
            continue;
        }
        match start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start() {
            [0x7f, b'E', b'L', b'F', .., 4, 0] => cores.push(found),
            [0x80, 2..=5, ..] | [b'{', ..] if found.number.is_some() => recorders.push(found),
            [0x80, 2..=5, ..] => errors.push(found.error("its name does not end in the number of a rank")),
            _ => others.push(found),
        }
    }
    // Any other file is no dump, unless it is named like those that are.
    let stem = |found: &Found| found.name().replace(|it: char| it.is_ascii_digit(), "");
    let stems = HashSet::<String>::from_iter(recorders.iter().chain(&cores).map(stem));
    errors.extend(
        others.iter().filter(|other| stems.contains(&stem(other))).map(|it| it.error("it is empty or damaged")),
    );
    Ok([recorders, cores].map(|mut files| {
        files.sort_by(|a, b| (a.written, &a.path).cmp(&(b.written, &b.path)));
        files
    }))
}

fn read_recorder(found: &Found, trails: &mut Trails, sources: &mut Sources) -> Result<Trail, String> {
    let read = || {
        let (file, mut bytes) = (File::open(&found.path)?, Vec::new());
        if file.metadata()?.len() > LARGEST_DUMP_BYTES {
            return Err(io::Error::other("it is larger than 64 MiB"));
        }
        (&file).read_to_end(&mut bytes).map(|_| bytes)
    };
    let (bytes, json);
    bytes = read().map_err(|error| error.to_string())?;
    let dump = if bytes.starts_with(&[0x80]) {
        Pickle::read(&mut &bytes[..])?
    } else {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        json = serde_json::from_slice(text).map_err(|error| format!("it is damaged: {error}"))?;
        Pickle::of_json(&json)
    };
    if ["entries", "pg_config"].iter().all(|key| dump.get(dump.root, key) == Item::None) {
        return Err("it is not the dump of a flight recorder".to_owned());
    }
    let memory = Memory::none();
    sources.set_time(memory.pid, found.written);
    let has_timed_out = crate::flight::history::ends_in_a_timeout(&dump, found.written);
    let mut history = trails.history(&[dump], &memory, sources);
    let is_unnumbered = |call: &hangdog_model::PastCall| call.number == 0 && history.kind(call).exchange.is_none();
    if history.kinds.iter().any(|kind| kind.op.is_empty()) || history.calls.iter().any(is_unnumbered) {
        return Err("one of its calls has no name or no number".to_owned());
    }
    if let Some(last) = history.calls.last_mut() {
        last.finished &= !has_timed_out;
    }
    Ok(trails.finish(Some(history), Vec::new(), &memory, sources))
}

/// Reads them on all processors, and gives the results in the order of `files`.
fn read_recorders(files: &[Found], code: &CodeGlobs) -> Vec<Result<Trail, String>> {
    let read_some = |files: &[Found]| {
        let (mut trails, mut sources) = (Trails::default(), Sources::new(Rc::new(Ownership::new(code))));
        Vec::from_iter(files.iter().map(|found| read_recorder(found, &mut trails, &mut sources)))
    };
    let share = files.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from).min(8)).max(1);
    std::thread::scope(|scope| {
        let readers = Vec::from_iter(files.chunks(share).map(|files| scope.spawn(|| read_some(files))));
        readers.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Fails only if the folder cannot be listed.
pub fn read(folder: &Path, code: &CodeGlobs, with_values: bool) -> io::Result<Dumps> {
    let mut dumps = Dumps { scene: Scene { is_over: true, ..Scene::default() }, errors: Vec::new() };
    let [recorders, cores] = list(folder, &mut dumps.errors)?;
    // Of two dumps of one rank, the later counts.
    let mut trails_by_rank = BTreeMap::new();
    for (found, trail) in recorders.iter().zip(read_recorders(&recorders, code)) {
        match trail {
            Ok(trail) => trails_by_rank.extend(found.number.map(|rank| (rank, trail))),
            Err(why) => dumps.errors.push(found.error(&why)),
        }
    }
    let ownership = Rc::new(Ownership::new(code));
    let (binaries, mut sources, mut trails) =
        (Binaries::new(ownership.clone()), Sources::new(ownership), Trails::default());
    let mut ids = HashSet::new();
    for found in &cores {
        let core = match core_file::read(&found.path, &binaries, &mut sources, with_values) {
            Ok(core) => core,
            Err(why) => {
                dumps.errors.push(found.error(why));
                continue;
            }
        };
        let mut process = core.process;
        let history = process.rank.and_then(|rank| trails_by_rank.remove(&rank)).and_then(|trail| trail.history);
        sources.set_time(0, found.written);
        process.trail = Some(Arc::new(trails.finish(history, core.scopes, &Memory::none(), &mut sources)));
        let signal = core.signal.map(|(signal, tid)| (signal, process.threads.iter().position(|it| it.tid == tid)));
        // Processes of different hosts or containers may have had the same ids.
        if !process.threads.iter().all(|thread| ids.insert(thread.tid)) {
            give_aliases(&mut process, &mut dumps.scene, found.name());
        }
        dumps.scene.ended.extend(signal.and_then(|(signal, thread)| Some(ending(&process, signal, thread?))));
        dumps.scene.blind_spots.extend(core.missing_file.map(|file| {
            format!("{} needs {file}, which is not on this machine, so its stacks may be cut short", found.name())
        }));
        dumps.scene.processes.push(process);
    }
    let with_trail = |(rank, trail)| Process { trail: Some(Arc::new(trail)), ..Process::stand_in(rank) };
    dumps.scene.processes.extend(trails_by_rank.into_iter().map(with_trail));
    dumps.errors.sort();
    Ok(dumps)
}

fn give_aliases(process: &mut Process, scene: &mut Scene, file_name: String) {
    scene.elsewhere.hosts.push(file_name);
    for thread in &mut process.threads {
        (thread.tid, thread.wait) =
            (scene.elsewhere.add(thread.tid), thread.wait.take().map(|it| Wait { peers: Vec::new(), ..it }));
    }
    process.pid = process.threads[0].tid;
}

/// How the process of a core file has ended. `thread` is the place of the one that got the signal.
fn ending(process: &Process, signal: i32, thread: usize) -> Ending {
    let stack = &process.threads[thread].stack;
    Ending {
        pid: process.pid,
        name: process.name.clone(),
        rank: process.rank,
        leads_rank: process.rank.is_some(),
        exit: Some(Exit::Signal(signal)),
        stack: interrupted(stack).unwrap_or(stack).to_vec(),
        trail: process.trail.clone(),
        ..Ending::default()
    }
}
