//! Reads the small files that drivers keep in sysfs.

use super::counters::{ErrorCount, Gravity};
use hangdog_model::words;
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 64 << 10;
const LONGEST_LABEL: usize = 80;

/// A name or a version from outside, made fit to be stored. Nothing if it is blank.
pub fn label(text: &str) -> Option<String> {
    let line = text.trim().lines().next()?;
    Some(words::clipped(line.trim_end(), LONGEST_LABEL))
}

/// The names in a folder, sorted.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The folder of one device. Any file may be absent, as drivers differ. One that makes no sense is remembered.
pub struct Folder {
    pub path: PathBuf,
    malformed: RefCell<Vec<String>>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Folder {
        Folder { path, malformed: RefCell::default() }
    }

    pub fn bytes(&self, file: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.path.join(file)).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, file: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(file)?).into_owned())
    }

    pub fn label(&self, file: &str) -> Option<String> {
        label(&self.text(file)?)
    }

    pub fn note_malformed(&self, file: &str) {
        self.malformed.borrow_mut().push(file.to_owned());
    }

    pub fn parse<T>(&self, file: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.text(file)?;
        // This is how InfiniBand's core says that an adapter lacks a counter.
        if text.starts_with("N/A") {
            return None;
        }
        let value = parse(text.trim());
        if value.is_none() {
            self.note_malformed(file);
        }
        value
    }

    pub fn number<T: std::str::FromStr>(&self, file: &str) -> Option<T> {
        self.parse(file, |text| text.parse().ok())
    }

    pub fn percent(&self, file: &str) -> Option<u32> {
        self.parse(file, |text| text.parse().ok().filter(|&percent| percent <= 100))
    }

    pub fn error_count(&self, file: &str, what: String, gravity: Gravity) -> Option<ErrorCount> {
        Some(ErrorCount { what, gravity, total: self.number(file)? })
    }

    /// A sensor in the folder `hwmon`, in millions of its unit: watts for microwatts, and megahertz for hertz.
    pub fn sensor_in_millions(&self, hwmon: &str, sensor: &str) -> Option<u32> {
        let monitor = names_in(self.path.join(hwmon)).into_iter().next()?;
        let millions = |text: &str| u32::try_from(text.parse::<u64>().ok()? / 1_000_000).ok();
        self.parse(&format!("{hwmon}/{monitor}/{sensor}"), millions)
    }

    /// The blind spot that the files read so far leave, if any made no sense.
    pub fn complaint(&self, device: &str) -> Option<String> {
        let files = self.malformed.take();
        let listed = words::clipped(&files.join(", "), 200);
        (!files.is_empty()).then(|| format!("the driver's files on {device} could not all be understood: {listed}"))
    }
}
