//! Runs trials one after another, with their hooks, and records each.

mod abort;
mod away;
mod hooks;
mod triage;

use crate::evidence;
use crate::placement::Placement;
use crate::session::Session;
use crate::settings::{SlotSettings, TrialSettings};
pub(crate) use abort::Abort;
use hangdog_model::{Event, Held, Note, NoteKind, OsText, Pid, Scene, Trial, Verdict};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::cluster::remote::Greeting;
use hangdog_trial::{Job, Judging, Keeper, Reply, Request, Spec, Stream, Survivor, TrialOutcome};
pub use hooks::last_words;
use std::path::PathBuf;
use std::sync::Arc;

/// An `--activate` that each slot runs for itself, and where.
pub type Activation = Arc<(String, Job)>;

/// Takes the job's output as it comes.
pub type OutputSink<'a> = &'a (dyn Fn(Stream, Vec<u8>) + Sync);

pub struct Slot<'a> {
    session: &'a Session,
    settings: &'a TrialSettings,
    index: u32,
    /// For its trials and hooks alike.
    environment: Vec<(String, OsText)>,
    keeper: Option<Keeper>,
    /// Apart, so that a server which a hook starts is no part of any trial.
    hook_keeper: Option<Keeper>,
    needs_reset: bool,
    pub output: Option<OutputSink<'a>>,
    /// Leave a hung job alive. `held` is then set, and the slot must not be used again.
    pub holds: bool,
    pub held: Option<Held>,
    pub(crate) abort: Abort,
    pub activation: Option<Activation>,
    activated: Option<Activation>,
    placement: Option<&'a Placement>,
    /// Where Slurm has put its keeper.
    node: Option<Greeting>,
    /// Where to run a `--setup` that is to be run on each node that it comes to.
    own_setup: Option<Job>,
    losses_in_a_row: u32,
}

/// A slot on this host for the hooks that concern all, and the slots for trials. Runs `--setup`.
pub fn set_up_slots<'a>(
    session: &'a Session,
    settings: &SlotSettings,
    trial: &'a TrialSettings,
    placement: Option<&'a Placement>,
    job: &Job,
) -> Result<(Slot<'a>, Vec<Slot<'a>>)> {
    for slot in (0..settings.jobs).filter(|_| !settings.slot_env.is_empty()) {
        session.append(&Event::Slot { slot, environment: settings.values_of(slot).collect() })?;
    }
    let new = |index| Slot::new(session, trial, index, settings.environment(index));
    let (mut home, mut slots) =
        (new(0), Vec::from_iter((0..settings.jobs).map(|index| Slot { placement, ..new(index) })));
    match (trial.setup.as_ref().is_some_and(|script| settings.is_per_slot(script)), placement) {
        (false, _) => home.set_up(job)?,
        (true, None) => slots.iter_mut().try_for_each(|slot| slot.set_up(job))?,
        (true, Some(_)) => slots.iter_mut().for_each(|slot| slot.own_setup = Some(job.clone())),
    }
    Ok((home, slots))
}

/// The keeper in `place`, which is started if there is none.
fn started<'k>(place: &'k mut Option<Keeper>, session: &Session) -> Result<&'k mut Keeper> {
    if let Some(keeper) = place {
        return Ok(keeper);
    }
    let keeper =
        Keeper::start().map_err(|error| Error::from(error).about("the keeper process could not be started"))?;
    session.cancel().register(&keeper.remote);
    Ok(place.insert(keeper))
}

fn variable(name: &str, value: impl Into<std::ffi::OsString>) -> (String, OsText) {
    (format!("HANGDOG_{name}"), OsText::new(value))
}

/// The culprits and all processes on the keeper's host. A pid from another would stand for a stranger there.
fn local_pids(trial: &Trial, scene: &Scene) -> (Vec<Pid>, Vec<Pid>) {
    let culprits = trial.finding.iter().flat_map(|finding| &finding.culprits);
    let mut culprits = Vec::from_iter(culprits.filter(|culprit| culprit.host == scene.host).map(|culprit| culprit.pid));
    culprits.dedup();
    let all = scene.processes.iter().map(|process| process.pid);
    (culprits, all.filter(|&pid| scene.elsewhere.locate(pid).is_none()).collect())
}

impl<'a> Slot<'a> {
    pub fn new(
        session: &'a Session,
        settings: &'a TrialSettings,
        index: u32,
        mut environment: Vec<(String, OsText)>,
    ) -> Slot<'a> {
        environment.extend([
            variable("SLOT", index.to_string()),
            variable("RUN_ID", session.folder.file_name().unwrap_or_default()),
        ]);
        // A run that was killed may have left the device in any state.
        let needs_reset = session.invocation.resumed.is_some();
        Slot {
            session,
            settings,
            index,
            environment,
            keeper: None,
            hook_keeper: None,
            needs_reset,
            output: None,
            holds: false,
            held: None,
            abort: Abort::default(),
            activation: None,
            activated: None,
            placement: None,
            node: None,
            own_setup: None,
            losses_in_a_row: 0,
        }
    }

    /// The keeper that its trials run under.
    pub fn keeper(&mut self) -> Result<&mut Keeper> {
        started(&mut self.keeper, self.session)
    }

    fn is_cut_short(&self) -> bool {
        self.session.cancel().is_stopping() || self.abort.is_requested()
    }

    /// Runs `--reset` if a trial has run since the last, then one trial, and records it. `amend` has the last word on
    /// the trial before that. Gives nothing if the trial was interrupted or lost.
    pub fn run(&mut self, job: &Job, amend: impl FnOnce(&mut Trial)) -> Result<Option<Trial>> {
        if !self.has_usable_node() {
            return Ok(None);
        }
        match self.run_hooks_before(job) {
            Err(_) if self.has_lost_its_node() => return Ok(None),
            result => result?,
        }
        if self.is_cut_short() {
            return Ok(None);
        }
        self.needs_reset = true;
        let number = self.session.next_trial_number();
        let mut job = job.clone();
        let seed = self.session.seed.wrapping_add(number) % (1 << 31);
        job.environment.extend([variable("TRIAL", number.to_string()), variable("SEED", seed.to_string())]);
        if let Some(order) = &mut job.chaos {
            order.seed = seed;
        }
        let keeper = self.keeper()?.remote.clone();
        self.session.cancel().begin(&keeper, &Request::Trial(Box::new(self.spec(&job, number))));
        self.abort.aim_at(&keeper);

        let (mut log, mut amend, mut recorded) = (Vec::new(), Some(amend), Ok(None));
        loop {
            let reply = self.keeper()?.receive();
            let is_lost = self.node.is_some() && amend.is_some() && !self.is_cut_short();
            // A job that has been judged is still alive, so nobody has yet survived its end.
            let (outcome, survivors) = match reply {
                Ok(Reply::Ended { outcome: None, .. }) if is_lost => {
                    return self.lose(number, "Slurm ended its step".to_owned()).and(recorded);
                }
                Err(error) if is_lost => return self.lose(number, error.to_string()).and(recorded),
                Err(_) if self.node.is_some() => {
                    self.leave();
                    return recorded;
                }
                Ok(Reply::Judged(outcome)) => (Some(outcome), None),
                Ok(Reply::Ended { outcome, survivors }) => (outcome, Some(survivors)),
                other => {
                    self.take_news(other?, number, &mut log)?;
                    continue;
                }
            };
            self.set_waiting(None);
            if let Some(mut outcome) = outcome
                && let Some(amend) = amend.take()
            {
                let (trial, is_alive) = (&mut outcome.trial, survivors.is_none());
                (trial.number, trial.slot, self.losses_in_a_row) = (number, self.index, 0);
                trial.hosts.extend(self.host().filter(|_| trial.hosts.is_empty()).map(str::to_owned));
                hangdog_judge::mark_artefact(trial, &log, self.session.state().tally.chaos.healthy_seconds);
                amend(trial);
                self.keep_evidence(&mut outcome, &log, &job, is_alive);
                let TrialOutcome { trial, scene, .. } = *outcome;
                let written = self.session.append(&Event::Trial(Box::new(trial.clone())));
                // Only one job is held, though several slots may hang at once.
                if self.holds && is_alive && trial.verdict == Verdict::Hang && self.session.cancel().be_first_to_stop()
                {
                    self.hold(&trial, &scene.unwrap_or_default())?;
                    return written.map(|()| Some(trial));
                }
                recorded = written.map(|()| Some(trial));
            }
            match survivors {
                Some(survivors) => return check_all_ended(&survivors).and(recorded),
                None => keeper.send(&Request::End),
            }
        }
    }

    /// Deals with a reply that comes before a trial's outcome, or in its place.
    fn take_news(&self, reply: Reply, number: u64, log: &mut Vec<u8>) -> Result<()> {
        match reply {
            Reply::Output(stream, bytes) if let Some(output) = self.output => output(stream, bytes),
            Reply::Log(bytes) => *log = bytes,
            Reply::Status(status) => self.set_waiting(status),
            Reply::Suspected(finding) => self.session.show_stall(&finding, Some(number)),
            Reply::Interrupted(outcome) => self.record_last_look(*outcome, number, log),
            Reply::CouldNotStart(why) => {
                return Err(
                    Error::usage(why).hint("check that it exists, is executable, and names an interpreter that does")
                );
            }
            Reply::Exhausted(why) => return Err(Error::internal(why).hint(hangdog_sys::error::LIMITS_HINT)),
            Reply::Unreachable(why) => return Err(Error::unreachable(why)),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn spec(&self, job: &Job, number: u64) -> Spec {
        let keep_log = evidence::wants_passing_log(self.session);
        Spec {
            job: Job { environment: [&self.environment[..], &job.environment].concat(), ..job.clone() },
            hosts: self.settings.hosts_of(job),
            patience: self.session.state().patience.clone(),
            timeout_seconds: self.settings.timeout,
            progress: self.settings.progress.clone(),
            judging: Judging { log_label: format!("trial {number}"), ..self.settings.judging.clone() },
            pty: self.settings.pty,
            shim: self.settings.shim,
            records_mpi: self.settings.records_mpi,
            forward_output: self.output.is_some(),
            keep_log,
            vigil: None,
        }
    }

    /// Keeps what an interrupted trial was doing. That is a finding only if it had stalled, and else a note.
    fn record_last_look(&self, TrialOutcome { mut trial, scene, acquittal }: TrialOutcome, number: u64, log: &[u8]) {
        (trial.number, trial.slot, trial.timeline, trial.tests) = (number, self.index, None, Vec::new());
        let doing = match trial.finding.take_if(|finding| finding.verdict != Verdict::Hang) {
            Some(work) => Some(format!("when trial {number} was interrupted, {}", work.summary)),
            None if scene.is_none() => Some(format!("the last look at trial {number} did not finish in time")),
            None => None,
        };
        if doing.is_some() && self.session.cancel().signal().is_none() {
            return;
        }
        trial.notes = Vec::from_iter(doing.map(|doing| Note::new(NoteKind::Interrupted, doing)));
        evidence::save_log(self.session, &mut trial, log);
        if let Some(scene) = &scene {
            evidence::save_scene(self.session, &mut trial, scene);
        }
        if let Some(acquittal) = &acquittal {
            evidence::save_acquittal(self.session, &mut trial, acquittal);
        }
        // A record that cannot be written is reported when it is closed.
        let _ = self.session.append(&Event::Interrupted(Box::new(trial)));
    }

    fn set_waiting(&self, status: Option<String>) {
        let waiting = &mut self.session.state().waiting;
        waiting.remove(&self.index);
        waiting.extend(status.map(|status| (self.index, status)));
    }

    /// What hangdog saw comes first: a hook that asks a hung device questions may bring the machine down.
    fn keep_evidence(&mut self, outcome: &mut TrialOutcome, log: &[u8], job: &Job, is_alive: bool) {
        let (trial, scene) = (&mut outcome.trial, outcome.scene.as_ref());
        let is_wanted = evidence::is_wanted(self.session, trial);
        let timeline = trial.timeline.take();
        if let Some(acquittal) = outcome.acquittal.as_ref().filter(|_| is_wanted || trial.finding.is_none()) {
            evidence::save_acquittal(self.session, trial, acquittal);
        }
        if is_wanted || trial.verdict == Verdict::Pass {
            evidence::save_log(self.session, trial, log);
            if let Some(timeline) = &timeline {
                evidence::save_timeline(self.session, trial, timeline);
            }
        }
        if let Some(scene) = scene.filter(|_| is_wanted) {
            evidence::save_scene(self.session, trial, scene);
            if is_alive {
                self.triage(trial, scene);
            }
        }
        if let Some(script) = self.settings.on_hang.as_ref().filter(|_| trial.verdict == Verdict::Hang) {
            self.on_hang(script, trial, scene.filter(|_| is_alive), job);
        }
        if is_wanted {
            let base = job.folder.as_ref().map(|folder| PathBuf::from(folder.to_os_string())).unwrap_or_default();
            evidence::collect(self.session, trial, &self.settings.collect, &base);
        } else {
            evidence::thin(trial);
        }
    }

    fn hold(&mut self, trial: &Trial, scene: &Scene) -> Result<()> {
        self.abort.reset();
        let keeper = started(&mut self.keeper, self.session)?;
        self.session.cancel().unregister(&keeper.remote);
        keeper.hold();
        let (culprits, mut pids) = local_pids(trial, scene);
        pids.sort_by_key(|pid| !culprits.contains(pid));
        self.held = Some(Held { keeper_pid: keeper.pid(), pids });
        Ok(())
    }
}

fn check_all_ended(survivors: &[Survivor]) -> Result<()> {
    let Some(Survivor { pid, name, state, wchan }) = survivors.first() else { return Ok(()) };
    let others =
        Some(survivors.len() - 1).filter(|&more| more > 0).map(|more| format!(" and {more} more")).unwrap_or_default();
    Err(Error::internal(format!(
        "{name} (pid {pid}, state {state} in {wchan}){others} could not be killed, so later trials would be tainted"
    ))
    .hint("it is stuck in the kernel or belongs to another user; reset its device or the machine, then use --resume"))
}
