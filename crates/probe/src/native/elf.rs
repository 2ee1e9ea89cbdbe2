//! Executables and libraries, loaded when a stack first leads into them and shared by all processes.

use super::mapped::map;
use crate::memory::{Mapping, Memory};
use crate::ownership::Ownership;
use hangdog_model::Frame;
use hangdog_runtimes::{Role, symbol_has};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

/// Part of a loaded file.
#[derive(Clone)]
pub struct Bytes(Rc<dyn Deref<Target = [u8]>>, Range<usize>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get(self.1.clone()).unwrap_or_default()
    }
}

struct Symbol {
    addresses: Range<u64>,
    index: object::SymbolIndex,
    is_dynamic: bool,
}

pub struct Binary {
    bytes: Bytes,
    /// As the job knows it.
    path: String,
    reachable_path: String,
    stamp: Option<(u64, SystemTime)>,
    exported: RefCell<HashMap<&'static str, bool>>,
    pub is_users: bool,
    ownership: Rc<Ownership>,
    /// File offsets, and the address at which each range is linked.
    segments: Vec<(Range<u64>, u64)>,
    functions: OnceCell<Vec<Symbol>>,
    lines: OnceCell<Option<addr2line::Loader>>,
    environ: OnceCell<Option<u64>>,
    described: RefCell<HashMap<u64, Vec<Frame>>>,
}

/// An inode and a path.
type FileKey = (u64, String);

#[derive(Default)]
pub struct Binaries {
    loaded: RefCell<HashMap<FileKey, Option<Rc<Binary>>>>,
    ownership: Rc<Ownership>,
}

impl Binaries {
    pub fn new(ownership: Rc<Ownership>) -> Binaries {
        Binaries { ownership, ..Binaries::default() }
    }

    /// Keeps only the files that one of these processes maps, and that are as they were when they were loaded.
    pub fn forget_what_has_changed<'a>(&self, memories: impl Iterator<Item = &'a Memory>) {
        let mut before = self.loaded.take();
        for memory in memories {
            for mapping in memory.mappings.iter().filter(|mapping| mapping.executable) {
                let Some((key, binary)) = before.remove_entry(&(mapping.inode, mapping.path.clone())) else { continue };
                if binary.as_ref().is_some_and(|binary| binary.stamp == stamp(&memory.reach(&mapping.path))) {
                    self.loaded.borrow_mut().insert(key, binary);
                }
            }
        }
    }

    /// The binary in `mapping`, and what to subtract from an address there to get its address in the binary.
    pub fn at(&self, memory: &Memory, mapping: &Mapping) -> Option<(Rc<Binary>, u64)> {
        let mut loaded = self.loaded.borrow_mut();
        let entry = loaded.entry((mapping.inode, mapping.path.clone()));
        let binary = entry.or_insert_with(|| Binary::load(memory, mapping, &self.ownership).map(Rc::new)).clone()?;
        // Neighbouring segments may share a page of the file, so take the one that the mapping holds most of.
        let mapped = mapping.offset..mapping.offset + (mapping.range.end - mapping.range.start);
        let overlap =
            |offsets: &Range<u64>| offsets.end.min(mapped.end).saturating_sub(offsets.start.max(mapped.start));
        let (offsets, linked) = binary.segments.iter().max_by_key(|(offsets, _)| overlap(offsets))?;
        let bias = mapping.range.start.wrapping_sub(mapping.offset).wrapping_add(offsets.start).wrapping_sub(*linked);
        Some((binary, bias))
    }

    /// The address of the C library's `environ`. An executable that uses it has its own copy, which then is the one.
    pub fn environ_address(&self, memory: &Memory) -> Option<u64> {
        let code = || memory.mappings.iter().filter(|mapping| mapping.executable);
        let is_libc = |name: &str| symbol_has(name, "", Role::System);
        code().take(1).chain(code().filter(|mapping| is_libc(mapping.file_name()))).find_map(|mapping| {
            let (binary, bias) = self.at(memory, mapping)?;
            Some(binary.environ()?.wrapping_add(bias))
        })
    }
}

/// A file's size and time of change, which tell whether it has been written over.
fn stamp(path: &str) -> Option<(u64, SystemTime)> {
    let about = std::fs::metadata(path).ok()?;
    Some((about.len(), about.modified().ok()?))
}

impl Binary {
    fn load(memory: &Memory, mapping: &Mapping, ownership: &Rc<Ownership>) -> Option<Binary> {
        let (pid, Range { start, end }) = (memory.pid, mapping.range.clone());
        let (data, reachable_path): (Rc<dyn Deref<Target = [u8]>>, _) = if mapping.path == "[vdso]" {
            (Rc::new(memory.read(start, (end - start) as usize)), String::new())
        } else {
            let is_program = memory.mappings.first().is_some_and(|first| first.inode == mapping.inode);
            let mut ways = vec![memory.reach(&mapping.path), format!("/proc/{pid}/map_files/{start:x}-{end:x}")];
            ways.extend(is_program.then(|| format!("/proc/{pid}/exe")));
            // Another process may have the pid of one that is gone.
            ways.truncate(if memory.is_of_the_dead() { 1 } else { ways.len() });
            let mut ways = ways.into_iter().filter(|_| mapping.inode != 0 && !mapping.path.starts_with("/dev/zero"));
            ways.find_map(|way| Some((Rc::new(map(&way)?) as _, way)))?
        };
        let bytes = Bytes(data.clone(), 0..data.len());
        let file = object::File::parse(&*bytes).ok()?;
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let segments = segments.collect();
        let path = mapping.path.trim_end_matches(" (deleted)").to_owned();
        Some(Binary {
            is_users: ownership.is_users_binary(memory, &path),
            ownership: ownership.clone(),
            bytes,
            stamp: stamp(&memory.reach(&mapping.path)),
            exported: RefCell::default(),
            path,
            reachable_path,
            segments,
            functions: OnceCell::new(),
            lines: OnceCell::new(),
            environ: OnceCell::new(),
            described: RefCell::default(),
        })
    }

    fn file(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    pub fn first_address(&self) -> u64 {
        self.segments.first().map_or(0, |(offsets, linked)| linked.wrapping_sub(offsets.start))
    }

    /// A section's addresses and contents.
    pub fn section(&self, name: &str) -> Option<(Range<u64>, Bytes)> {
        let file = self.file()?;
        let section = file.section_by_name(name)?;
        let (offset, size) = section.file_range()?;
        let bytes = Bytes(self.bytes.0.clone(), offset as usize..offset.checked_add(size)? as usize);
        Some((section.address()..section.address().checked_add(size)?, bytes))
    }

    pub fn exports(&self, name: &'static str) -> bool {
        let is_it = |symbol: object::Symbol| symbol.is_definition() && symbol.name() == Ok(name);
        let find = || self.file().is_some_and(|file| file.dynamic_symbols().any(is_it));
        *self.exported.borrow_mut().entry(name).or_insert_with(find)
    }

    /// The address at which a variable is linked.
    pub fn variable(&self, name: &str) -> Option<u64> {
        let file = self.file()?;
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name)).map(|symbol| symbol.address())
    }

    fn environ(&self) -> Option<u64> {
        *self.environ.get_or_init(|| self.variable("environ").or_else(|| self.variable("__environ")))
    }

    fn functions(&self) -> &[Symbol] {
        self.functions.get_or_init(|| {
            let Some(file) = self.file() else { return Vec::new() };
            let all = file.dynamic_symbols().map(|symbol| (symbol, true)).chain(file.symbols().map(|s| (s, false)));
            let code = all.filter(|(symbol, _)| symbol.kind() == object::SymbolKind::Text && symbol.size() > 0);
            let mut functions: Vec<Symbol> = code
                .map(|(symbol, is_dynamic)| Symbol {
                    addresses: symbol.address()..symbol.address().saturating_add(symbol.size()),
                    index: symbol.index(),
                    is_dynamic,
                })
                .collect();
            functions.sort_unstable_by_key(|symbol| symbol.addresses.start);
            functions
        })
    }

    /// The function that holds `address`. In a stripped library most addresses lie in none that is named.
    pub fn function(&self, address: u64) -> Option<String> {
        let (file, functions) = (self.file()?, self.functions());
        let before = &functions[..functions.partition_point(|symbol| symbol.addresses.start <= address)];
        let aliases = before.iter().rev().take_while(|symbol| symbol.addresses.contains(&address));
        let names = aliases.filter_map(|symbol| {
            use object::ObjectSymbolTable;
            let table = if symbol.is_dynamic { file.dynamic_symbol_table() } else { file.symbol_table() }?;
            table.symbol_by_index(symbol.index).ok()?.name().ok()
        });
        // One of its names may show a function in the user's binary to be a library's.
        let is_users = |name| !(self.is_users && symbol_has(&self.path, name, Role::LinkedIn));
        let name = names.min_by_key(|&name| (name.starts_with('_'), is_users(name), name.len()))?;
        Some(plain_name(&addr2line::demangle_auto(name.split('@').next()?.into(), None)))
    }

    /// The frames at `address`, innermost first: more than one where calls were inlined.
    pub fn describe(&self, address: u64) -> Vec<Frame> {
        let describe = || {
            let mut places = self.inlined(address).unwrap_or_default();
            if places.is_empty() {
                places.push(Frame::default());
            }
            if let Some(outermost) = places.last_mut().filter(|frame| frame.function.is_empty()) {
                outermost.function = self.function(address).unwrap_or_else(|| format!("{address:#x}"));
            }
            let in_binary = |place: Frame| Frame {
                module: Some(self.path.clone()),
                user: self.is_users && self.ownership.is_users_frame(&place),
                ..place
            };
            places.into_iter().map(in_binary).collect()
        };
        self.described.borrow_mut().entry(address).or_insert_with(describe).clone()
    }

    /// Lines are read for the user's own binaries only: a library's debug information can run to gigabytes.
    fn lines(&self) -> Option<&addr2line::Loader> {
        self.lines.get_or_init(|| addr2line::Loader::new(self.debug_file().filter(|_| self.is_users)?).ok()).as_ref()
    }

    /// The addresses of the code that a line was compiled to.
    pub fn stretches_of_line(&self, is_the_file: impl Fn(&str) -> bool, line: u32) -> Vec<Range<u64>> {
        let rows = self.lines().and_then(|lines| lines.find_location_range(0, u64::MAX).ok()).into_iter().flatten();
        let of_line = rows.filter(|(_, _, at)| at.line == Some(line) && at.file.is_some_and(&is_the_file));
        of_line.map(|(start, length, _)| start..start.saturating_add(length)).collect()
    }

    fn inlined(&self, address: u64) -> Option<Vec<Frame>> {
        let mut found = self.lines()?.find_frames(address).ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let function = frame.function.and_then(|name| Some(plain_name(&name.demangle().ok()?))).unwrap_or_default();
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
            frames.push(Frame { function, file, line, ..Frame::default() });
        }
        Some(frames)
    }

    fn debug_file(&self) -> Option<std::path::PathBuf> {
        let (file, path) = (self.file()?, Path::new(&self.reachable_path));
        if file.has_debug_symbols() {
            return Some(path.to_owned());
        }
        let name = str::from_utf8(file.gnu_debuglink().ok()??.0).ok()?;
        [path.with_file_name(name), path.with_file_name(".debug").join(name)].into_iter().find(|file| file.is_file())
    }
}

/// A function's name without parameters, template arguments or the suffixes of a compiler's clones.
fn plain_name(name: &str) -> String {
    let mut plain = String::new();
    let mut depth = 0;
    // Go writes a method as `sync.(*Mutex).Lock`.
    let name = match name.split_once(".(*") {
        Some((package, rest)) => format!("{package}.{}", rest.replacen(')', "", 1)),
        None => name.replace("(anonymous namespace)::", ""),
    };
    for (index, character) in name.char_indices() {
        match character {
            '<' | '(' if depth > 0 || index > 0 && !plain.ends_with("operator") => depth += 1,
            '>' | ')' if depth > 0 => depth -= 1,
            '.' if depth == 0 && is_clone_suffix(&name[index..]) => break,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    let plain = plain.split(" [clone").next().unwrap_or_default().trim().trim_end_matches(" const");
    // A template's name is preceded by its return type.
    let unreturned = plain.rsplit_once(' ').filter(|_| !plain.starts_with('<') && !plain.contains("operator"));
    unreturned.map_or(plain, |(_, name)| name).to_owned()
}

fn is_clone_suffix(rest: &str) -> bool {
    [".constprop", ".isra", ".part", ".cold", ".lto_priv", ".llvm"].iter().any(|suffix| rest.starts_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::plain_name;

    #[test]
    fn names_lose_their_decoration() {
        assert_eq!(
            plain_name("c10d::Work::wait(std::chrono::duration<long, std::ratio<1l, 1000l> >)"),
            "c10d::Work::wait"
        );
        assert_eq!(plain_name("void ns::(anonymous namespace)::run<int>(int) const"), "ns::run");
        assert_eq!(plain_name("await_round.constprop.0"), "await_round");
        assert_eq!(plain_name("main.worker"), "main.worker");
        assert_eq!(plain_name("sync.(*Mutex).Lock"), "sync.Mutex.Lock");
    }
}
