//! The thread that starts the collectors' process, speaks to it, abandons it and reaps it.
//!
//! `sweep::reap` sees only the children of its own thread, so it never takes this one's for a part of the job. They
//! would pass to the main thread if this one ended, which is why it outlasts them all.

use super::child::{CollectorOrder, CollectorReply, Task};
use super::{LONGEST_GAP, TrialState, lock};
use crate::clock::comes_true_within;
use crate::sweep;
use hangdog_model::Pid;
use hangdog_probe::collectors::{Holdings, Roots};
use hangdog_probe::origin;
use hangdog_sys::frames::{receive, send};
use hangdog_sys::helper::Role;
use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MOST_WAITING_ERRANDS: usize = 8;
/// Children that even SIGKILL has not ended. No more are started while there are so many.
const MOST_ABANDONED: usize = 3;
/// For a child to exit once it has been hung up on, and again once it has been killed.
const GRACE: Duration = Duration::from_millis(250);
/// A reading uses the last scan of descriptors again until that is this many times as old as it was long.
const SCAN_REUSE: u32 = 2000;

#[derive(Clone)]
pub struct Settings {
    pub roots: Roots,
    /// For `/proc/self/exe`, to make it run `child::serve`.
    pub arguments: Vec<OsString>,
    /// The least time that a child gets for an order, though its caller give up sooner. NVML can take seconds to
    /// start, and would never get there if each child were abandoned first.
    pub patience: Duration,
}

impl Default for Settings {
    fn default() -> Settings {
        let arguments = Role::DeviceReader.arguments(&());
        Settings { roots: Roots::default(), arguments, patience: Duration::from_secs(10) }
    }
}

/// Where the answer goes, and until when it is awaited.
pub type Caller = (Sender<Result<CollectorReply, String>>, Instant);

pub struct Errand {
    pub trial: u64,
    pub task: Task,
    pub pids: Vec<Pid>,
    pub caller: Option<Caller>,
}

/// The handle of the thread, which its first errand starts.
#[derive(Default)]
pub struct Tender(Mutex<Option<Started>>);

struct Started {
    errands: SyncSender<Errand>,
    line: Arc<Mutex<Line>>,
    thread: JoinHandle<()>,
}

/// The socket to the child. The handle shares it, so as to hang up while the thread waits for an answer.
#[derive(Default)]
struct Line {
    socket: Option<Arc<UnixStream>>,
    is_closed: bool,
}

impl Line {
    fn hang_up(&mut self) {
        if let Some(socket) = self.socket.take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Tender {
    pub fn has_started(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// Never blocks. An errand that cannot be taken is dropped, which its caller notices.
    pub fn send(&self, errand: Errand, settings: &Settings, trial: &Arc<Mutex<TrialState>>) {
        let mut started = lock(&self.0);
        if started.is_none() {
            let (errands, received) = mpsc::sync_channel(MOST_WAITING_ERRANDS);
            let line = Arc::<Mutex<Line>>::default();
            let (settings, trial) = (settings.clone(), trial.clone());
            let work = Work { settings, trial, line: line.clone(), child: None, abandoned: Vec::new(), scan: None };
            let thread = std::thread::Builder::new().spawn(move || work.run(&received));
            *started = thread.ok().map(|thread| Started { errands, line, thread });
        }
        if let Some(started) = &*started {
            let _ = started.errands.try_send(errand);
        }
    }

    pub fn close(&self) {
        let Some(Started { errands, line, thread }) = lock(&self.0).take() else { return };
        drop(errands);
        let mut line = lock(&line);
        line.is_closed = true;
        line.hang_up();
        drop(line);
        comes_true_within(3 * GRACE, || thread.is_finished());
    }
}

impl Drop for Tender {
    fn drop(&mut self) {
        self.close();
    }
}

/// Reaps it, if it has ended.
fn is_gone(child: &mut Child) -> bool {
    let is_gone = sweep::has_ended(child);
    if is_gone {
        sweep::stop_sparing(child.id() as Pid);
    }
    is_gone
}

/// The thread's own state.
struct Work {
    settings: Settings,
    trial: Arc<Mutex<TrialState>>,
    line: Arc<Mutex<Line>>,
    child: Option<Child>,
    abandoned: Vec<Child>,
    /// The last that found a device, and until when it may be used again.
    scan: Option<(Holdings, Instant)>,
}

impl Work {
    fn run(mut self, errands: &Receiver<Errand>) {
        for errand in errands {
            let is_wanted = errand.caller.as_ref().is_none_or(|(_, deadline)| Instant::now() < *deadline);
            if is_wanted && errand.trial == lock(&self.trial).number {
                let answer = self.carry_out(&errand);
                if let Some((reply, _)) = errand.caller {
                    let _ = reply.send(answer);
                }
            }
        }
        self.dismiss();
        for mut child in self.abandoned {
            let _ = child.wait();
            sweep::stop_sparing(child.id() as Pid);
        }
    }

    fn carry_out(&mut self, errand: &Errand) -> Result<CollectorReply, String> {
        let job = self.holdings(errand);
        let needs_child = match errand.task {
            Task::BeginTrial => self.child.is_some(),
            Task::Notice | Task::Read => job.has_device(),
            Task::Launches => !job.gpu_holders().is_empty(),
            Task::Sources => true,
        };
        if !needs_child {
            return Ok(CollectorReply::default());
        }
        self.update_trial(errand, |trial| trial.has_device |= job.has_device());
        let left = errand.caller.as_ref().map(|(_, deadline)| deadline.saturating_duration_since(Instant::now()));
        let left = left.unwrap_or_default();
        // A little is kept back, so that a source's own account of its failure arrives in time.
        let seconds = 0.9 * left.as_secs_f64();
        let order =
            CollectorOrder { roots: self.settings.roots.clone(), trial: errand.trial, task: errand.task, job, seconds };
        let answer = self.exchange(&order, left.max(self.settings.patience));
        match &answer {
            Ok(answer) => self.update_trial(errand, |trial| trial.add_used(&answer.survey)),
            Err(_) => self.dismiss(),
        }
        answer
    }

    /// Does nothing once the errand's trial is over.
    fn update_trial(&self, errand: &Errand, update: impl FnOnce(&mut TrialState)) {
        let mut trial = lock(&self.trial);
        if trial.number == errand.trial {
            update(&mut trial);
        }
    }

    fn holdings(&mut self, errand: &Errand) -> Holdings {
        let began = Instant::now();
        if let Some((job, until)) = &self.scan
            && errand.task == Task::Read
            && job.pids == errand.pids
            && began < *until
        {
            return job.clone();
        }
        let job = Holdings::scan(&self.settings.roots, &errand.pids);
        let until = began + (began.elapsed() * SCAN_REUSE).min(LONGEST_GAP);
        self.scan = job.has_device().then(|| (job.clone(), until));
        if errand.task == Task::Read {
            // This does all that a notice would.
            self.update_trial(errand, TrialState::put_off_notice);
        }
        job
    }

    fn exchange(&mut self, order: &CollectorOrder, limit: Duration) -> Result<CollectorReply, String> {
        let socket = self.socket()?;
        let exchange = || {
            socket.set_write_timeout(Some(limit))?;
            socket.set_read_timeout(Some(limit))?;
            send(&mut &*socket, order)?;
            receive(&mut &*socket)
        };
        exchange().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => "no answer came in time, so a driver may be stuck".to_owned(),
            _ => "the process that asks their drivers has died".to_owned(),
        })
    }

    /// Starts a child if there is none.
    fn socket(&mut self) -> Result<Arc<UnixStream>, String> {
        self.child.take_if(is_gone);
        self.abandoned.retain_mut(|child| !is_gone(child));
        if self.child.is_none() {
            if self.abandoned.len() >= MOST_ABANDONED {
                return Err(format!("{MOST_ABANDONED} processes that asked their drivers are stuck there for good"));
            }
            self.start().map_err(|error| format!("no process could be started to ask their drivers: {error}"))?;
        }
        lock(&self.line).socket.clone().ok_or_else(|| "hangdog is ending".to_owned())
    }

    fn start(&mut self) -> io::Result<()> {
        let mut line = lock(&self.line);
        if line.is_closed {
            return Ok(());
        }
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(Role::DeviceReader.process_name())
            .args(&self.settings.arguments)
            .env(origin::NO_PART_OF_A_JOB, "1");
        // In a group of its own, it is out of reach of the signals that launchers and terminals send.
        command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        self.child = Some(sweep::spawn_spared(&mut command)?);
        line.socket = Some(Arc::new(ours));
        Ok(())
    }

    fn dismiss(&mut self) {
        lock(&self.line).hang_up();
        let Some(mut child) = self.child.take() else { return };
        if !comes_true_within(GRACE, || is_gone(&mut child)) {
            let _ = child.kill();
            if !comes_true_within(GRACE, || is_gone(&mut child)) {
                self.abandoned.push(child);
            }
        }
    }
}
