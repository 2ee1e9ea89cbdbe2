//! Diagnoses a job that something else started.

use crate::board::Shared;
use crate::cluster::wire::Mission;
use crate::cluster::{Fleet, Hosts};
use crate::devices::Devices;
use crate::examiner::Subject;
use crate::protocol::{Judging, Outcome};
use crate::watcher::{self, Brief, Watcher};
use hangdog_judge::Patience;
use hangdog_model::{Pid, Trial};
use hangdog_probe::{origin, proc};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Time for two examinations after the patience.
const EXTRA_SECONDS: f64 = 4.0;
const LONGEST_MUSTER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(serde::Serialize, serde::Deserialize)]
pub enum Target {
    /// With its descendants, and what their clients have started on other hosts.
    Process(Pid),
    SlurmJob {
        id: String,
        nodes: String,
    },
}

/// Watches `pid` and its descendants until they are found hung, or for a little longer than the patience.
/// Gives nothing if it ends first, or once `is_interrupted` says so.
pub fn inspect(
    pid: Pid,
    patience_seconds: f64,
    judging: Judging,
    is_interrupted: impl Fn() -> bool,
) -> Option<Outcome> {
    inspect_across(&Target::Process(pid), &Hosts::default(), patience_seconds, judging, is_interrupted).ok()?
}

/// The same, on `hosts` too. The error says why one cannot be had.
pub fn inspect_across(
    target: &Target,
    hosts: &Hosts,
    patience_seconds: f64,
    judging: Judging,
    is_interrupted: impl Fn() -> bool,
) -> Result<Option<Outcome>, String> {
    let (shared, fleet, patience) = (Shared::new(), Arc::new(Fleet::default()), Patience::new(Some(patience_seconds)));
    let mission = Mission {
        takes_whole_job: matches!(target, Target::SlurmJob { .. }),
        home: (origin::machine(), proc::hostname(), crate::sweep::own_pid()),
        tick_seconds: watcher::tick_seconds(&patience.limits([].into_iter())),
        ..Mission::default()
    };
    fleet.begin(hosts, mission, shared.clone());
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
    let brief = Brief {
        subject,
        patience,
        timeout_seconds,
        judging,
        channel: None,
        fleet: fleet.clone(),
        devices: devices.clone(),
    };
    let (for_watcher, outposts) = (shared.clone(), fleet.clone());
    let watcher = std::thread::spawn(move || {
        let mut watcher = Watcher::new(brief, for_watcher.clone());
        watcher.tick();
        muster(&outposts, &for_watcher, subject).map(|()| watcher.run())
    });
    let is_alive = || match target {
        Target::Process(pid) => proc::is_alive(*pid),
        Target::SlurmJob { .. } => shared.board().clock.is_paused() || shared.now() < 1.0 || fleet.has_processes(),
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
        let (seconds, traces) = (shared.now(), shared.board().traces);
        let trial = Trial { number: 1, verdict: finding.verdict, seconds, traces, hosts, ..Trial::default() };
        let trial = Trial { devices: devices.used(), examinations: shared.board().examinations, ..trial };
        Outcome { trial: Trial { finding: Some(finding), ..trial }, scene: Some(scene), acquittal: None }
    }))
}

/// Waits for the outposts, with the clock stopped.
fn muster(fleet: &Fleet, shared: &Shared, subject: Subject) -> Result<(), String> {
    let deadline = Instant::now() + LONGEST_MUSTER;
    shared.board().clock.pause();
    while fleet.readiness().is_none() && Instant::now() < deadline && !shared.board().is_over {
        std::thread::sleep(POLL);
    }
    shared.board().clock.resume();
    fleet.readiness().unwrap_or(Ok(()))?;
    if matches!(subject, Subject::Listed) && !fleet.has_processes() && !shared.board().is_over {
        let none = || "none of its processes could be found; they may be another user's".to_owned();
        return Err(fleet.blind_spots().into_iter().next().unwrap_or_else(none));
    }
    Ok(())
}
