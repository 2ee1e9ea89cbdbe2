//! Another process's memory and mappings: read without stopping it, or from what was saved when it died.

use hangdog_model::Pid;
use hangdog_sys::proc;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

thread_local! {
    /// The one memory file that stays open: a job may have more processes than we may have descriptors.
    static LAST_OPENED: RefCell<Option<(Rc<str>, File)>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub inode: u64,
    pub path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Mapping> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let flags = fields.next()?;
        Some(Mapping {
            range: hex(start)?..hex(end)?,
            writable: flags.contains('w'),
            executable: flags.contains('x'),
            shared: flags.contains('s'),
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
    }

    /// Memory that can be written, with no file behind it.
    pub fn anonymous(range: Range<u64>) -> Mapping {
        Mapping { range, offset: 0, writable: true, executable: false, shared: false, inode: 0, path: String::new() }
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Where access is denied there are no mappings, and every read fails.
pub struct Memory {
    pub pid: Pid,
    /// A thread that is alive, since `/proc/PID` shows no memory once the main thread has exited.
    pub live_tid: Pid,
    pub mappings: Vec<Mapping>,
    /// For a process in another pid namespace, our id of each thread that is in it, by its id there.
    pub outer_ids: Option<Rc<HashMap<Pid, Pid>>>,
    /// Empty where access is denied.
    file: Option<Rc<str>>,
    /// For a process that is gone.
    saved: Option<Saved>,
}

/// What is left of a dead process's memory.
pub struct Saved {
    pub bytes: Box<dyn Deref<Target = [u8]>>,
    /// The addresses that were saved, in order, each with where it begins in `bytes`.
    pub pieces: Vec<(Range<u64>, u64)>,
}

impl Saved {
    fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let index = self.pieces.partition_point(|(range, _)| range.end <= address);
        let (range, offset) = self.pieces.get(index).filter(|(range, _)| range.contains(&address))?;
        let rest = self.bytes.get(usize::try_from(offset.checked_add(address - range.start)?).ok()?..)?;
        Some(rest[..length.min(rest.len()).min((range.end - address) as usize)].to_vec())
    }
}

impl Memory {
    pub fn open(pid: Pid) -> Memory {
        let maps_of = |tid| Some((tid, proc::task_text(pid, tid, "maps").filter(|maps| !maps.is_empty())?));
        let found = maps_of(pid).or_else(|| proc::threads(pid).into_iter().take(3).find_map(maps_of));
        let (live_tid, maps) = found.unwrap_or((pid, String::new()));
        let file = Some(Rc::<str>::from(format!("/proc/{pid}/task/{live_tid}/mem")))
            .filter(|path| File::open(&**path).is_ok());
        Memory {
            pid,
            live_tid,
            mappings: maps.lines().filter_map(Mapping::parse).collect(),
            outer_ids: None,
            file,
            saved: None,
        }
    }

    /// The memory of a process that is gone. What was not saved of it is read from the files that it had mapped.
    pub fn of_the_dead(pid: Pid, mappings: Vec<Mapping>, saved: Saved) -> Memory {
        Memory { pid, live_tid: pid, mappings, outer_ids: None, file: None, saved: Some(saved) }
    }

    /// Stands for a process of which no memory is left.
    pub fn none() -> Memory {
        Memory::of_the_dead(0, Vec::new(), Saved { bytes: Box::new(Vec::new()), pieces: Vec::new() })
    }

    pub fn is_of_the_dead(&self) -> bool {
        self.saved.is_some()
    }

    fn read_mapped_file(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mapping = self.mapping(address).filter(|mapping| !mapping.writable && mapping.inode != 0)?;
        let mut bytes = vec![0; length.min((mapping.range.end - address) as usize)];
        let offset = mapping.offset.checked_add(address - mapping.range.start)?;
        let count = File::open(&mapping.path).ok()?.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    /// Our id of a thread or process whose id stands in this memory. Nothing for one that has ended in another namespace.
    pub fn outer_id(&self, own: Pid) -> Option<Pid> {
        const NEWEST_THREADS: usize = 4;
        let Some(ids) = &self.outer_ids else { return Some(own) };
        // A thread may have started since they were read.
        let is_it = |&tid: &Pid| proc::own_id(self.pid, tid) == Some(own);
        ids.get(&own).copied().or_else(|| proc::threads(self.pid).into_iter().rev().take(NEWEST_THREADS).find(is_it))
    }

    pub fn is_readable(&self) -> bool {
        self.file.is_some()
    }

    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.contains(&address))
    }

    /// As many of the bytes as can be read.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        if let Some(saved) = &self.saved {
            return saved.read(address, length).or_else(|| self.read_mapped_file(address, length)).unwrap_or_default();
        }
        let mut bytes = vec![0; length];
        let count = LAST_OPENED.with_borrow_mut(|last| {
            let path = self.file.as_ref()?;
            if !last.as_ref().is_some_and(|(opened, _)| Rc::ptr_eq(opened, path)) {
                *last = Some((path.clone(), File::open(&**path).ok()?));
            }
            last.as_ref()?.1.read_at(&mut bytes, address).ok()
        });
        bytes.truncate(count.unwrap_or(0));
        bytes
    }

    pub fn read_u64(&self, address: u64) -> Option<u64> {
        self.read(address, 8).try_into().ok().map(u64::from_ne_bytes)
    }

    pub fn read_i32(&self, address: u64) -> Option<i32> {
        self.read(address, 4).try_into().ok().map(i32::from_ne_bytes)
    }

    /// A path under which we can open what the process knows as `path`.
    pub fn reach(&self, path: &str) -> String {
        if self.is_of_the_dead() {
            return path.to_owned();
        }
        let base = if path.starts_with('/') { "root" } else { "cwd/" };
        format!("/proc/{}/task/{}/{base}{path}", self.pid, self.live_tid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let mapping = Mapping::parse("7f00-8f00 r-xs 00001000 fe:00 42      /my dir/a b.so (deleted)").unwrap();
        assert_eq!((mapping.range, mapping.offset, mapping.inode), (0x7f00..0x8f00, 0x1000, 42));
        assert_eq!(mapping.path, "/my dir/a b.so (deleted)");
        assert!(mapping.shared && mapping.executable && !mapping.writable);
        assert_eq!(Mapping::parse("7f00-8f00 r-xp"), None);
    }

    proptest::proptest! {
        #[test]
        fn a_mapping_comes_back_and_noise_does_no_harm(start: u64, end: u64, path in r"/\PC{0,20}", noise in r"[0-9a-f rwxsé:-]{0,60}") {
            let mapping = Mapping::parse(&format!("{start:x}-{end:x} rw-p 0 00:00 0   {path}")).unwrap();
            proptest::prop_assert_eq!((mapping.range, mapping.path), (start..end, path));
            Mapping::parse(&noise);
        }
    }
}
