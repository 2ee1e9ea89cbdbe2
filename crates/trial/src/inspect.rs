//! Diagnoses a job that something else started.

use crate::cluster::Fleet;
use crate::devices::Devices;
use crate::examiner::{Examiner, Subject};
use crate::job_state::Shared;
use crate::protocol::Hosts;
use crate::protocol::{Judging, TrialOutcome};
use crate::watcher::{self, Event, WatchSettings};
use crate::wire::RemoteSpec;
use hangdog_judge::Patience;
use hangdog_model::{Finding, Pid, Scene, Trial};
use hangdog_sys::helper::Role;
use hangdog_sys::proc;
use hangdog_sys::signals::{Signals, in_own_group, wait_readable};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::io::{self, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Time for two examinations after the patience.
const EXTRA_SECONDS: f64 = 4.0;
const LONGEST_MUSTER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub enum Target {
    /// With its descendants, and what their clients have started on other hosts.
    Process(Pid),
    SlurmJob {
        id: String,
        nodes: String,
    },
}

/// What to look at, and how.
#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub target: Target,
    pub hosts: Hosts,
    pub patience_seconds: f64,
    pub judging: Judging,
}

/// It is empty if the job ended first or the look was interrupted. The error says why a host cannot be had.
pub type Inspected = Result<Option<TrialOutcome>, String>;

/// Acts as the helper of `Inspection::run_in_helper`, until its input closes or it is signalled.
pub(crate) fn serve(inspection: &Inspection) -> io::Result<u8> {
    let signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGTSTP])?;
    let is_dismissed = Cell::new(false);
    let inspected = inspection.run(|| {
        let is_signalled = signals.take().iter().any(|&signal| signal != 0);
        is_dismissed.set(is_dismissed.get() || is_signalled || wait_readable(&[io::stdin().as_fd()], 0.0)[0]);
        is_dismissed.get()
    });
    serde_json::to_writer(io::stdout().lock(), &inspected)?;
    io::stdout().flush().map(|()| 0)
}

impl Inspection {
    /// Looks from a child in a process group of its own, which lets go of the job even if this process is killed. A
    /// thread that is being single-stepped would otherwise die of SIGTRAP.
    pub fn run_in_helper(&self, is_interrupted: impl Fn() -> bool) -> io::Result<Inspected> {
        let mut command = Role::Inspector.command(self);
        let started = in_own_group(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started
            .map_err(|error| io::Error::new(error.kind(), format!("the inspector could not be started: {error}")))?;
        let mut input = child.stdin.take();
        let reader = std::thread::spawn(move || child.wait_with_output());
        while !reader.is_finished() {
            input.take_if(|_| is_interrupted());
            std::thread::sleep(POLL / 2);
        }
        let output = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        serde_json::from_slice(&output.stdout)
            .map_err(|_| io::Error::other(format!("the inspector gave no answer, and ended with {}", output.status)))
    }

    /// Watches the job until it is found hung, or for a little longer than the patience.
    pub fn run(&self, is_interrupted: impl Fn() -> bool) -> Inspected {
        let (target, hosts, patience_seconds) = (&self.target, &self.hosts, self.patience_seconds);
        let (shared, fleet, patience) =
            (Shared::new(), Arc::new(Fleet::default()), Patience::new(Some(patience_seconds)));
        let spec = RemoteSpec {
            takes_whole_job: matches!(target, Target::SlurmJob { .. }),
            home: (proc::machine(), proc::hostname(), crate::sweep::own_pid()),
            tick_seconds: watcher::tick_seconds(&patience.limits([].into_iter())),
            ..RemoteSpec::default()
        };
        fleet.begin(hosts, spec, shared.clone());
        let subject = match target {
            Target::Process(pid) => Subject::Foreign(*pid),
            Target::SlurmJob { id, nodes } => {
                fleet.join_slurm_job(id, nodes);
                Subject::Listed
            }
        };
        // A spin on something unseen is watched for a whole patience more.
        let timeout_seconds = Some(2.0 * patience_seconds + EXTRA_SECONDS);
        let devices = Devices::default();
        let settings = WatchSettings {
            timeout_seconds,
            judging: self.judging.clone(),
            fleet: fleet.clone(),
            devices: devices.clone(),
            ..WatchSettings::of(subject, patience)
        };
        let for_watcher = shared.clone();
        let watcher = std::thread::spawn(move || first_verdict(&settings, &for_watcher));
        let is_alive = || match target {
            Target::Process(pid) => proc::is_alive(*pid),
            Target::SlurmJob { .. } => shared.state().clock.is_paused() || shared.now() < 1.0 || fleet.has_processes(),
        };
        let give_up_at = 2.0 * patience_seconds + 60.0;
        while !watcher.is_finished() && shared.now() < give_up_at {
            if is_interrupted() || !is_alive() {
                shared.stop_watcher();
            }
            std::thread::sleep(POLL);
        }
        let verdict = watcher.is_finished().then(|| watcher.join().ok()).flatten().unwrap_or(Ok(None));
        let (is_wanted, hosts) = (is_alive() && !is_interrupted(), fleet.take_accounts().0);
        fleet.close();
        devices.close();
        Ok(verdict?.filter(|_| is_wanted).map(|(finding, scene)| {
            let (seconds, traces) = (shared.now(), shared.state().seen.traces);
            let trial = Trial { number: 1, verdict: finding.verdict, seconds, traces, hosts, ..Trial::default() };
            let trial = Trial { devices: devices.used(), examinations: shared.state().seen.examinations, ..trial };
            TrialOutcome { trial: Trial { finding: Some(finding), ..trial }, scene: Some(scene), acquittal: None }
        }))
    }
}

/// The policy of `inspect`: only the first verdict counts.
fn first_verdict(settings: &WatchSettings, shared: &Arc<Shared>) -> Result<Option<(Finding, Scene)>, String> {
    // The job's clients show which hosts are to be waited for.
    let mut examiner = Examiner::new(settings.subject, None, shared.clone(), settings.devices.clone());
    examiner.tick();
    settings.fleet.follow_clients(&examiner.reader, false);
    muster(&settings.fleet, shared, settings.subject)?;
    let mut verdict = None;
    let mut policy = |event| {
        let (Event::Hung(finding, scene) | Event::OutOfTime(finding, scene)) = event else { return Continue(()) };
        verdict = Some((finding, scene));
        Break(())
    };
    watcher::watch(settings, shared, &mut policy).map_err(|error| error.to_string())?;
    Ok(verdict)
}

/// Waits for the outposts, with the clock stopped.
fn muster(fleet: &Fleet, shared: &Shared, subject: Subject) -> Result<(), String> {
    let deadline = Instant::now() + LONGEST_MUSTER;
    shared.state().clock.pause();
    while fleet.readiness().is_none() && Instant::now() < deadline && !shared.state().is_over {
        std::thread::sleep(POLL);
    }
    shared.state().clock.resume();
    fleet.readiness().unwrap_or(Ok(()))?;
    if matches!(subject, Subject::Listed) && !fleet.has_processes() && !shared.state().is_over {
        let none = || "none of its processes could be found; they may be another user's".to_owned();
        return Err(fleet.blind_spots().into_iter().next().unwrap_or_else(none));
    }
    Ok(())
}
