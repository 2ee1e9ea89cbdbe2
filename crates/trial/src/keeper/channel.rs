//! The private folder through which a job speaks to its keeper, and which holds the embedded Python package.

use rustix::fs::{CWD, Mode, OFlags};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

macro_rules! embedded {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../python/", $path)))),*] };
}

const PYTHON_FILES: &[(&str, &str)] = &embedded![
    "shim/sitecustomize.py",
    "hangdog/__init__.py",
    "hangdog/_beats.py",
    "hangdog/_channel.py",
    "hangdog/_flight.py",
    "hangdog/_program.py",
    "hangdog/_stress_api.py",
    "hangdog/pytest_plugin.py"
];
const PIPE_BYTES: usize = 1 << 20;

pub struct Channel {
    folder: tempfile::TempDir,
    /// Also open for writing, so that it never ends.
    pub beats: OwnedFd,
}

impl Channel {
    pub fn create() -> io::Result<Channel> {
        // Memory first: it is local, no cleaner prunes it during a long soak, and a socket's path there is short.
        let make_in = |parent: PathBuf| {
            let mut builder = tempfile::Builder::new();
            let folder =
                builder.prefix("hangdog-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent)?;
            for (path, text) in PYTHON_FILES {
                let path = folder.path().join("python").join(path);
                fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
                fs::write(path, text)?;
            }
            io::Result::Ok(folder)
        };
        let folder = make_in("/dev/shm".into()).or_else(|_| make_in(std::env::temp_dir()))?;
        let pipe = folder.path().join("beat");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        let beats = rustix::fs::open(&pipe, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        let _ = rustix::pipe::fcntl_setpipe_size(&beats, PIPE_BYTES);
        Ok(Channel { folder, beats })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn beat_pipe(&self) -> PathBuf {
        self.folder().join("beat")
    }

    pub fn shim_folder(&self) -> PathBuf {
        self.folder().join("python/shim")
    }

    /// Removes what a trial's processes made here.
    pub fn tidy(&self) {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.extension().is_some()).for_each(|path| drop(fs::remove_file(path)));
    }
}
