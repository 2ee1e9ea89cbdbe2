//! The part of a trial that has to do with other hosts. For a job on one host, none of it does anything.

use super::Attempt;
use crate::cluster::slurm;
use crate::keeper::channel::Channel;
use crate::protocol::Survivor;
use crate::wire::RemoteSpec;
use crate::{sweep, watcher};
use hangdog_judge::hosts;
use hangdog_model::{Device, Ending, Exit, Finding, Lane, Note, NoteKind, OsText, Scene, Timeline, Verdict};
use hangdog_runtimes::srun;
use hangdog_sys::helper::KEEPER_NAME;
use hangdog_sys::hostlist;
use hangdog_sys::proc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Longer than a client is given to answer, for hosts that were named. Slurm's nodes can be done without.
const MUSTER: [Duration; 2] = [Duration::from_secs(70), Duration::from_secs(20)];
const ACCOUNTS: Duration = Duration::from_secs(15);
/// Longer than an outpost tries to kill.
const SWEEP: Duration = Duration::from_secs(20);
/// Slurm signals a step's processes one by one, and the job may be the first to go.
const PREEMPTION: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Accounts {
    pub hosts: Vec<String>,
    pub notes: Vec<Note>,
    pub devices: Vec<Device>,
    lanes: Vec<Lane>,
    lost: Vec<hosts::LostHost>,
}

impl Accounts {
    pub fn add_lanes(&mut self, own: Option<Timeline>) -> Option<Timeline> {
        let mut lanes = own.unwrap_or_default().lanes;
        lanes.append(&mut self.lanes);
        (!lanes.is_empty()).then_some(Timeline { lanes })
    }
}

/// The channel's name is random.
pub fn new_mark(channel: &Channel) -> String {
    static TRIALS: AtomicU64 = AtomicU64::new(0);
    format!("{}-{}", channel.folder().file_name().unwrap_or_default().display(), TRIALS.fetch_add(1, Ordering::Relaxed))
}

impl Attempt<'_> {
    pub(super) fn turn_until(&mut self, most: Duration, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + most;
        while !is_done(self) && Instant::now() < deadline {
            self.turn(0.002);
        }
    }

    /// The allocation that the job is about to spread over, going by its command line. A job that turns out to do so
    /// is followed later, and its first trial then goes without the Python package.
    fn allocation_ahead(&self) -> Option<(String, String)> {
        let (job, nodes) = slurm::allocation().filter(|_| self.spec.hosts.names.is_empty())?;
        let line = self.spec.job.command.iter().map(|word| word.to_os_string().to_string_lossy().into_owned());
        let line = line.collect::<Vec<_>>().join(" ");
        let mentions = |name: &str| line.split(|part: char| !part.is_alphanumeric()).any(|word| word == name);
        let has_several = || hostlist::expand(&nodes).is_ok_and(|nodes| nodes.len() > 1);
        let spreads = mentions("srun") || (mentions("mpirun") || mentions("mpiexec")) && has_several();
        (spreads && self.spec.hosts.program.is_some()).then_some((job, nodes))
    }

    /// Has the outposts that are known to be needed in place, before the trial's clock starts.
    pub(super) fn muster(&mut self, mark: &str) -> Result<(), String> {
        static HOME: LazyLock<(String, String)> = LazyLock::new(|| (proc::machine(), proc::hostname()));
        let spec = RemoteSpec {
            mark: Some(mark.to_owned()),
            home: (HOME.0.clone(), HOME.1.clone(), sweep::own_pid()),
            channel: Some(OsText::new(self.channel.folder())),
            mpi_library: crate::mpi::library_for(self.spec).map(OsText::new),
            tick_seconds: watcher::tick_seconds(&self.spec.patience.limits([].into_iter())),
            ..RemoteSpec::default()
        };
        self.fleet.begin(&self.spec.hosts, spec, self.shared.clone());
        self.allocation_ahead().iter().for_each(|(job, nodes)| self.fleet.join_slurm_job(job, nodes));
        if !self.fleet.is_active() {
            return Ok(());
        }
        self.shared.state().clock.pause();
        let most = MUSTER[usize::from(self.spec.hosts.names.is_empty())];
        self.turn_until(most, |attempt| attempt.must_end() || attempt.fleet.readiness().is_some());
        self.shared.state().clock.resume();
        self.fleet.readiness().unwrap_or(Ok(()))
    }

    /// Once the trial is decided, and before anything is ended. `exit` is the job's, if it has ended by itself.
    pub(super) fn hear_from_abroad(&mut self, exit: Option<Exit>) {
        let has_failed = exit.is_some_and(|exit| exit != Exit::Code(0));
        if has_failed && self.supervisor.is_away && !self.must_end() {
            let was_cancelled = exit == Some(Exit::Signal(libc::SIGTERM)) && slurm::is_taking_allocation_away();
            self.turn_until(if was_cancelled { SWEEP } else { PREEMPTION }, Self::must_end);
        }
        self.elsewhere
            .notes
            .extend(self.fleet.blind_spots().into_iter().take(1).map(|spot| Note::new(NoteKind::Unseen, spot)));
        if !self.fleet.is_active() || self.must_end() {
            return;
        }
        self.shared.stop_watcher();
        self.fleet.ask_for_accounts(self.spec.keep_log || exit != Some(Exit::Code(0)));
        self.turn_until(ACCOUNTS, |attempt| attempt.must_end() || attempt.fleet.has_accounts(has_failed));
        if has_failed {
            let output = self.output.last_words(None);
            self.elsewhere.lost = self.fleet.lost(0.0, |host| srun::reports_failure_of(host, &output));
        }
        let (mut names, account) = self.fleet.take_accounts();
        if self.spec.hosts.runs_on_each {
            names = (0..self.roots.len()).filter_map(|copy| self.host_of(copy).cloned()).collect();
        } else if !names.is_empty() {
            // Nothing counts what `ssh` starts, so any of the named hosts may have had a process too short to be seen.
            names.extend(self.spec.hosts.names.iter().cloned());
        }
        let has_ended_ranks = self.shared.state().processes.ended.iter().any(|ending| ending.leads_rank);
        if !names.is_empty() && (has_ended_ranks || self.lineage.living().any(|process| process.leads_rank)) {
            names.push(self.fleet.home());
        }
        if !names.is_empty() && self.spec.job.chaos.is_some() {
            let summary = "chaos reaches only hangdog's own descendants, and not what srun or ssh has started";
            self.elsewhere.notes.push(Note::new(NoteKind::Chaos, summary.to_owned()));
        }
        names.sort();
        names.dedup();
        (self.elsewhere.hosts, self.elsewhere.lanes) = (names, account.lanes);
        self.elsewhere.devices = account.devices;
        self.marks.tests.extend(account.tests);
        self.marks.failed_test = self.marks.failed_test.take().or(account.failed_test);
    }

    fn host_of(&self, copy: usize) -> Option<&String> {
        let hosts = &self.spec.hosts.names;
        hosts.get(copy / self.roots.len().div_ceil(hosts.len().max(1)).max(1))
    }

    /// A copy that ended too soon to be seen is known only by its client or its prefix.
    pub(super) fn name_the_copy(&self, finding: &mut Finding, scene: &Scene) {
        let culprit = &mut finding.culprits[0];
        let is_local = [proc::hostname(), self.fleet.home()].contains(&culprit.host);
        let copy = self.roots.iter().position(|&(client, _)| is_local && client == culprit.pid);
        let ending = scene.ended.iter().rfind(|ending| scene.locate(ending.pid) == (&culprit.host, culprit.pid));
        let is_prefix =
            culprit.rank.is_none() && ending.is_some_and(|it| ["hangdog", KEEPER_NAME].contains(&&*it.name));
        if self.spec.hosts.runs_on_each && (copy.is_some() || is_prefix) {
            culprit.host = copy.and_then(|copy| self.host_of(copy)).unwrap_or(&culprit.host).clone();
            culprit.rank = culprit.rank.or(self.spec.job.ranks.and(copy).map(|copy| copy as u32));
            let who = culprit.rank.map_or("the copy".to_owned(), |rank| format!("rank {rank}"));
            finding.summary = format!("{who} on {} {}", culprit.host, culprit.reason);
        }
    }

    pub(super) fn explain_loss(&self) -> Option<Finding> {
        (!self.elsewhere.lost.is_empty()).then(|| hosts::explain_loss(Verdict::Crash, &self.elsewhere.lost))
    }

    pub(super) fn with_endings_abroad(&self, own: Scene, root: &Ending) -> Scene {
        if !self.fleet.is_active() {
            return own;
        }
        let mut scene = self.fleet.with_endings(own, root.pid);
        // Ranks that a daemon has started on this host have spoken to this keeper.
        for ending in scene.ended.iter_mut().filter(|ending| ending.exception.is_none()) {
            ending.exception = self.shared.state().said.exceptions.get(&ending.pid).cloned();
        }
        scene
    }

    pub(super) fn survivors_abroad(&mut self) -> Vec<Survivor> {
        self.turn_until(SWEEP, |attempt| attempt.fleet.survivors().is_some());
        self.fleet.survivors().unwrap_or_default()
    }
}
