//! Passes a job's output on. A slow reader must neither stall the job, which would be a hang of our making, nor lose
//! its output, so what it has not yet taken waits in a file.

use hangdog_model::words;
use hangdog_trial::Stream;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const MEMORY_BYTES: usize = 4 << 20;
const SPOOL_BYTES: u64 = 8 << 30;
/// How long a reader that is merely a little behind is waited for before the file is used.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Backlog {
    /// Older than anything in the spool.
    queue: VecDeque<(Stream, Vec<u8>)>,
    queued_bytes: usize,
    spool: Option<File>,
    spooled: std::ops::Range<u64>,
    dropped_bytes: u64,
    is_writing: bool,
    /// The stream of the last output, if that stopped in the middle of a line.
    unfinished_line: Option<Stream>,
}

impl Backlog {
    fn spool(&mut self, folder: &Path, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.spool {
            _ if self.spooled.end > SPOOL_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
            Some(file) => file,
            None => self.spool.insert(tempfile::tempfile_in(folder)?),
        };
        let entry = [&[u8::from(stream == Stream::Stdout)][..], &(bytes.len() as u32).to_ne_bytes(), bytes].concat();
        file.write_all_at(&entry, self.spooled.end)?;
        self.spooled.end += entry.len() as u64;
        Ok(())
    }

    fn unspool(&mut self) -> Option<(Stream, Vec<u8>)> {
        let mut read = || {
            let (file, mut header) = (self.spool.as_ref()?, [0; 5]);
            file.read_exact_at(&mut header, self.spooled.start).ok()?;
            let [is_stdout, length @ ..] = header;
            let mut bytes = vec![0; u32::from_ne_bytes(length) as usize];
            file.read_exact_at(&mut bytes, self.spooled.start + 5).ok()?;
            self.spooled.start += 5 + bytes.len() as u64;
            Some((if is_stdout == 1 { Stream::Stdout } else { Stream::Stderr }, bytes))
        };
        let entry = read();
        if entry.is_none() || self.spooled.is_empty() {
            (self.spool, self.spooled) = (None, 0..0);
        }
        entry
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.spooled.is_empty()
    }
}

#[derive(Default)]
struct Shared(Mutex<Backlog>, Condvar);

impl Shared {
    fn wait_while(&self, longest: Duration, is_waiting: impl FnMut(&mut Backlog) -> bool) -> MutexGuard<'_, Backlog> {
        let backlog = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.1.wait_timeout_while(backlog, longest, is_waiting).unwrap_or_else(PoisonError::into_inner).0
    }

    fn write_for_ever(&self) {
        loop {
            let mut backlog = self.wait_while(Duration::from_secs(3600), |backlog| backlog.is_empty());
            let queued = backlog.queue.pop_front().inspect(|(_, bytes)| backlog.queued_bytes -= bytes.len());
            let Some((stream, bytes)) = queued.or_else(|| backlog.unspool()) else { continue };
            backlog.is_writing = true;
            drop(backlog);
            write_all(stream, &bytes);
            self.wait_while(Duration::ZERO, |_| false).is_writing = false;
            self.1.notify_all();
        }
    }
}

/// Unbuffered and unlocked, so that hangdog's own words never wait behind it.
fn write_all(stream: Stream, mut bytes: &[u8]) {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let fd = if stream == Stream::Stdout { stdout.as_fd() } else { stderr.as_fd() };
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => std::thread::sleep(Duration::from_millis(1)),
            // A terminal that has hung up is a reader that has left.
            Err(error) if stream == Stream::Stdout && error != rustix::io::Errno::IO => {
                return crate::console::note_lost_output(error.into());
            }
            Err(_) => return,
        }
    }
}

pub struct Passthrough {
    shared: Arc<Shared>,
    folder: PathBuf,
}

impl Passthrough {
    /// The file, if one is needed, is made in `folder` and has no name.
    pub fn start(folder: &Path) -> Passthrough {
        let shared = Arc::new(Shared::default());
        let for_writer = shared.clone();
        std::thread::spawn(move || for_writer.write_for_ever());
        Passthrough { shared, folder: folder.to_owned() }
    }

    pub fn send(&self, stream: Stream, bytes: Vec<u8>) {
        let is_full = |backlog: &Backlog| backlog.queued_bytes >= MEMORY_BYTES;
        let mut backlog = self.shared.wait_while(BRIEF_WAIT, |backlog| is_full(backlog) && backlog.spooled.is_empty());
        backlog.unfinished_line = Some(stream).filter(|_| !bytes.ends_with(b"\n"));
        if !is_full(&backlog) && backlog.spooled.is_empty() {
            backlog.queued_bytes += bytes.len();
            match backlog.queue.back_mut().filter(|(last, pending)| *last == stream && pending.len() < 4096) {
                Some((_, pending)) => pending.extend(bytes),
                None => backlog.queue.push_back((stream, bytes)),
            }
        } else if backlog.spool(&self.folder, stream, &bytes).is_err() {
            backlog.dropped_bytes += bytes.len() as u64;
        }
        self.shared.1.notify_all();
    }

    /// Waits for the reader to take everything, as the job itself would have. Once `gives_up`, only briefly.
    pub fn finish(&self, gives_up: impl Fn() -> bool) {
        let is_busy = |backlog: &mut Backlog| !backlog.is_empty() || backlog.is_writing;
        let mut backlog = self.shared.wait_while(Duration::from_millis(200), is_busy);
        while is_busy(&mut backlog) && !gives_up() {
            drop(backlog);
            backlog = self.shared.wait_while(Duration::from_millis(200), is_busy);
        }
        let file = |fd: BorrowedFd| rustix::fs::fstat(fd).ok().map(|about| (about.st_dev, about.st_ino));
        if backlog
            .unfinished_line
            .is_some_and(|stream| stream == Stream::Stderr || file(io::stdout().as_fd()) == file(io::stderr().as_fd()))
        {
            let _ = writeln!(io::stderr());
        }
        if backlog.dropped_bytes > 0 {
            let _ = writeln!(
                io::stderr(),
                "hangdog: {} of output were dropped, being read too slowly",
                words::bytes(backlog.dropped_bytes)
            );
        }
    }
}
