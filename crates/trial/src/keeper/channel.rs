//! The private folder through which a job speaks to its keeper, and which holds the embedded Python package.

use rustix::fs::{CWD, Mode, OFlags};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

macro_rules! embedded {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../python/", $path)))),*] };
}

const PYTHON_FILES: &[(&str, &str)] = &embedded![
    "shim/hangdog_lines.py",
    "shim/hangdog_past.py",
    "shim/sitecustomize.py",
    "hangdog/__init__.py",
    "hangdog/_beats.py",
    "hangdog/_channel.py",
    "hangdog/_failing.py",
    "hangdog/_flight.py",
    "hangdog/_journal.py",
    "hangdog/_past.py",
    "hangdog/_last.py",
    "hangdog/_program.py",
    "hangdog/_pulse.py",
    "hangdog/_stand_in.py",
    "hangdog/_stress_api.py",
    "hangdog/pytest_plugin.py"
];
/// A second name of the pipe for beats.
const MORTAL_PIPE: &str = "line";
const PIPE_BYTES: usize = 1 << 20;

pub struct Channel {
    folder: PathBuf,
    /// What to remove at the end.
    made: PathBuf,
    /// Also open for writing, so that it never ends.
    pub beats: OwnedFd,
    /// Where a rank says that it is about to end. Only the keeper's own host has one.
    pub farewells: Option<UnixListener>,
}

fn write_package(folder: &Path) -> io::Result<()> {
    for (path, text) in PYTHON_FILES {
        let path = folder.join("python").join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.made);
    }
}

impl Channel {
    pub fn create() -> io::Result<Channel> {
        // Memory first: it is local, no cleaner prunes it during a long soak, and a socket's path there is short.
        // The dot keeps it from `rm -rf /dev/shm/*`, with which jobs often clear up after their last run.
        let make_in = |parent: PathBuf| {
            let mut builder = tempfile::Builder::new();
            let folder =
                builder.prefix(".hangdog-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent)?;
            write_package(folder.path()).map(|()| folder)
        };
        let folder = make_in("/dev/shm".into()).or_else(|_| make_in(std::env::temp_dir()))?.keep();
        let mut channel = Channel::open(folder.clone(), folder)?;
        // A socket's path must be short, and that of a temporary folder may not be.
        let listener = UnixListener::bind(channel.folder.join("last")).ok();
        channel.farewells = listener.filter(|listener| listener.set_nonblocking(true).is_ok());
        Ok(channel)
    }

    /// The job's processes know only the path of the keeper's channel, so that is made here too, unless the hosts share
    /// it. They speak through a folder in it that is named for their host, as `python/hangdog/_channel.py` finds it.
    pub fn on_another_host(keepers: &Path) -> io::Result<Channel> {
        let own = keepers.join(format!("on-{}", hangdog_sys::proc::hostname().replace('.', "_")));
        let is_new = fs::DirBuilder::new().mode(0o700).create(keepers).is_ok();
        let about = fs::symlink_metadata(keepers)?;
        if !about.is_dir() || about.uid() != rustix::process::geteuid().as_raw() || about.mode() & 0o077 != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        } else if is_new {
            write_package(keepers)?;
            std::os::unix::fs::symlink(own.join("beat"), keepers.join("beat"))?;
            std::os::unix::fs::symlink(own.join("beat"), keepers.join(MORTAL_PIPE))?;
        }
        fs::create_dir_all(&own)?;
        // An earlier outpost may have been cut off before it could tidy up.
        let is_copy = keepers.join("beat").is_symlink();
        let _ = fs::remove_file(own.join("beat"));
        Channel::open(own.clone(), if is_copy { keepers.to_owned() } else { own })
    }

    fn open(folder: PathBuf, made: PathBuf) -> io::Result<Channel> {
        let pipe = folder.join("beat");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        let beats = rustix::fs::open(&pipe, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        let _ = rustix::pipe::fcntl_setpipe_size(&beats, PIPE_BYTES);
        Ok(Channel { folder, made, beats, farewells: None })
    }

    /// To open a named pipe blocks for ever once its reader has been killed. So a job that is to outlive us is given a
    /// link through our `/proc`, which then leads nowhere. Its high number is one that no later process will have open.
    pub fn with_mortal_beat_pipe(mut self) -> io::Result<Channel> {
        self.beats = rustix::io::fcntl_dupfd_cloexec(&self.beats, 900).unwrap_or(self.beats.try_clone()?);
        let target = format!("/proc/{}/fd/{}", std::process::id(), self.beats.as_raw_fd());
        std::os::unix::fs::symlink(target, self.folder.join(MORTAL_PIPE)).map(|()| self)
    }

    /// False once a hook or a job has removed it, or part of it.
    pub fn is_whole(&self) -> bool {
        self.beat_pipe().exists() && self.shim_folder().join("sitecustomize.py").exists()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn beat_pipe(&self) -> PathBuf {
        Some(self.folder.join(MORTAL_PIPE)).filter(|link| link.is_symlink()).unwrap_or_else(|| self.folder.join("beat"))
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
