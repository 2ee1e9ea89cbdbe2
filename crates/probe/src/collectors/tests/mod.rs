//! The collectors, on trees and logs made from the documented formats, a small NVML of our own and a mock of RAS.

mod nvml;
mod ras;
mod sysfs;
mod watcher_log;

use super::{Collectors, Holdings, Roots, Survey};
use hangdog_model::Pid;
use std::fs;
use std::path::{Path, PathBuf};

/// A made-up host, with a `sys` and a `proc` of its own.
struct Host {
    folder: tempfile::TempDir,
    roots: Roots,
    collectors: Collectors,
}

impl Host {
    fn new() -> Host {
        let folder = tempfile::tempdir().unwrap();
        let below = |name| folder.path().join(name);
        let roots = Roots { sys: below("sys"), proc: below("proc"), nvml: below("nvml.so") };
        Host { collectors: Collectors::new(&roots), roots, folder }
    }

    /// The path of a file in the tree, with the folders above it made.
    fn path(&self, file: &str) -> PathBuf {
        let path = self.folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// A reader sees the old content or the new, as in sysfs.
    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        replace(&self.path(file), content);
    }

    fn write_all(&self, folder: &str, files: &[(&str, &str)]) {
        for (file, content) in files {
            self.write(&format!("{folder}/{file}"), format!("{content}\n"));
        }
    }

    /// Gives the process a descriptor on `target`.
    fn open(&self, pid: Pid, target: impl AsRef<Path>) {
        let mut links = (3..).map(|number| self.path(&format!("proc/{pid}/fd/{number}")));
        std::os::unix::fs::symlink(target, links.find(|link| !link.is_symlink()).unwrap()).unwrap();
    }

    /// Surveys the devices of these processes without rates, and so without a wait.
    fn notice(&mut self, pids: &[Pid]) -> Survey {
        self.collectors.notice(&Holdings::scan(&self.roots, pids))
    }

    fn survey(&mut self, pids: &[Pid]) -> Survey {
        self.collectors.survey(&Holdings::scan(&self.roots, pids))
    }
}

fn replace(path: &Path, content: impl AsRef<[u8]>) {
    let draft = path.with_extension("draft");
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}

fn names(survey: &Survey) -> Vec<&str> {
    survey.readings.iter().map(|reading| reading.device.name.as_str()).collect()
}

#[track_caller]
fn assert_blind(survey: &Survey, words: &str) {
    assert!(matches!(&survey.blind_spots[..], [spot] if spot.contains(words)), "{:?}", survey.blind_spots);
}

#[test]
fn a_job_without_a_device_has_no_blind_spots() {
    let mut host = Host::new();
    for target in ["/dev/null", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/dri/renderD128", "/home/dev/nvidia0"] {
        host.open(10, target);
    }
    host.open(99, "/dev/nvidia0");
    assert!(!Holdings::scan(&host.roots, &[10, 11]).has_device());
    assert_eq!(host.survey(&[10, 11]), Survey::default());
    assert_eq!(host.collectors.sources(), []);
}

#[test]
fn a_device_whose_source_is_missing_is_a_blind_spot() {
    for node in ["/dev/nvidia0", "/dev/nvidia0 (deleted)", "/dev/kfd", "/dev/infiniband/uverbs0", "/dev/tenstorrent/0"]
    {
        let mut host = Host::new();
        host.open(10, node);
        let survey = host.survey(&[10]);
        assert_eq!(survey.blind_spots.len(), 1, "{node}");
        assert!(survey.readings.iter().all(|reading| reading.busy_percent.is_none() && reading.faults.is_empty()));
    }
}
