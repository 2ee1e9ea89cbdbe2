//! Watches a job with ticks and examinations, and tells a policy what it sees.
//!
//! It has a thread of its own in the keeper, because reading a process can block for as long as that process is
//! stuck, and because ptrace ties a thread to its tracees.

mod before_the_end;
mod events;
mod log;
mod service;

pub use events::{Event, Policy, watch};

use crate::annotations;
use crate::clock;
use crate::cluster::Fleet;
use crate::devices::Devices;
use crate::examiner::{Examiner, Subject};
use crate::job_state::Shared;
use crate::protocol::{Judging, Vigil};
use crate::wire::{Depth, Question};
use hangdog_judge::hindsight::SeenStall;
use hangdog_judge::{Assessment, Limits, Patience, Ruling, Stall, Stay, explain_slowness, hosts};
use hangdog_model::{Certainty, Finding, Pid, Scene, Verdict, words};
use hangdog_sys::proc::own_cpu_seconds;
use log::Log;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

const LAST_LOOK: Depth = Depth { call_seconds: 0.6, is_last: true, most_seconds: 4.0, has_call: false };
/// For an outpost to answer, beyond the time that it is given to follow threads. It may have symbols to load.
const ANSWER_SECONDS: f64 = 20.0;
/// A host is lost after this long a silence, or sooner if a suspected hang would be called sooner.
const LONGEST_LOSS_SECONDS: f64 = 60.0;
/// While a client is starting, so that its hosts are reached before a short job is over.
const EAGER_TICK_SECONDS: f64 = 0.05;
/// A stall is shown with its stacks once it has lasted this long, unless it is about to be called a hang.
const SHOWN_AFTER_SECONDS: f64 = 15.0;
const SOON_SECONDS: f64 = 5.0;
const FRESH_MARK_SECONDS: f64 = 2.0;
const LAZY_TICK_SECONDS: f64 = 10.0;

/// Makes the first examination fail, so that the recovery can be tested.
static FAILS_ONCE: LazyLock<AtomicBool> = LazyLock::new(|| std::env::var_os("HANGDOG_BREAK_WATCHER").is_some().into());

#[derive(Clone)]
pub struct WatchSettings {
    pub subject: Subject,
    pub patience: Patience,
    pub timeout_seconds: Option<f64>,
    pub judging: Judging,
    pub channel: Option<PathBuf>,
    pub fleet: Arc<Fleet>,
    pub devices: Devices,
    pub vigil: Option<Vigil>,
}

impl WatchSettings {
    /// The settings for watching on this host alone, with no timeout.
    pub fn of(subject: Subject, patience: Patience) -> WatchSettings {
        let (judging, fleet, devices) = Default::default();
        WatchSettings { subject, patience, timeout_seconds: None, judging, channel: None, fleet, devices, vigil: None }
    }
}

pub fn tick_seconds(limits: &Limits) -> f64 {
    (limits.examine / 4.0).clamp(0.05, 1.0)
}

/// Whether any process of the scene still lives, as those of other hosts are taken to.
fn has_survivor(scene: &Scene) -> bool {
    scene.processes.iter().any(|it| scene.elsewhere.locate(it.pid).is_some() || hangdog_sys::proc::is_alive(it.pid))
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Told {
    Nothing,
    Suspected,
    Hung,
}

struct Watcher<'a> {
    settings: &'a WatchSettings,
    policy: &'a mut dyn Policy,
    shared: Arc<Shared>,
    examiner: Examiner,
    log: Log,
    /// The outposts have yet to hear that the job has made progress.
    is_fresh: bool,
    /// The last look found a wait inside a library call.
    has_call: bool,
    /// What the policy has been told of the stall under suspicion.
    told: Told,
    status: Option<String>,
    /// The policy has had enough.
    is_done: bool,
    /// The threads whose waking would end that stall, each after its process.
    sleepers: Vec<(Pid, Pid)>,
    /// The processor time that glances at timed waits have cost.
    glancing_seconds: f64,
    stay: Stay,
    last_tick: f64,
}

impl<'a> Watcher<'a> {
    fn new(settings: &'a WatchSettings, shared: Arc<Shared>, policy: &'a mut dyn Policy) -> Watcher<'a> {
        let mut examiner =
            Examiner::new(settings.subject, settings.channel.clone(), shared.clone(), settings.devices.clone());
        examiner.heed(&settings.judging);
        Watcher {
            settings,
            policy,
            shared,
            examiner,
            log: Log::open(&settings.judging),
            is_fresh: true,
            has_call: false,
            told: Told::Nothing,
            status: None,
            is_done: false,
            sleepers: Vec::new(),
            glancing_seconds: 0.0,
            stay: Stay::default(),
            last_tick: 0.0,
        }
    }

    fn tell(&mut self, event: Event) {
        self.is_done |= self.policy.on(event).is_break();
    }

    fn set_status(&mut self, status: Option<String>) {
        if status != self.status {
            self.status.clone_from(&status);
            self.tell(Event::Status(status));
        }
    }

    fn tell_of_hang(&mut self, finding: Finding, scene: Scene) {
        if std::mem::replace(&mut self.told, Told::Hung) < Told::Hung {
            let (finding, scene) = self.pronounce(finding, scene);
            self.tell(Event::Hung(finding, scene));
        }
    }

    fn end_stall(&mut self) {
        self.set_status(None);
        if std::mem::replace(&mut self.told, Told::Nothing) > Told::Nothing {
            self.tell(Event::Recovered);
        }
    }

    fn limits(&self) -> Limits {
        let state = self.shared.state();
        let mut limits = self.settings.patience.limits(state.said.running_tests.values().map(String::as_str));
        if self.settings.vigil.is_some() && self.settings.patience.given().is_none() {
            limits =
                state.said.rhythm.tighten(limits, state.seen.watch.last_progress(), state.seen.watch.longest_stall);
        }
        limits.within_own_timeout(state.seen.looks.timeout_seconds().filter(|_| !self.settings.patience.is_endless()))
    }

    /// Says whether the next tick should come soon.
    fn tick(&mut self) -> bool {
        let (now, last_mark) = (self.shared.now(), self.shared.state().said.last_mark);
        // While a watched job marks its progress, its counters are of little use.
        let is_plain_to_see = self.settings.vigil.is_some() && last_mark > 0.0 && now - last_mark < FRESH_MARK_SECONDS;
        if is_plain_to_see && now - self.last_tick < LAZY_TICK_SECONDS {
            return false;
        }
        self.last_tick = now;
        self.examiner.tick();
        self.settings.fleet.follow_clients(&self.examiner.reader, false)
    }

    /// The job has made progress.
    fn forget(&mut self) {
        self.examiner.forget();
        (self.is_fresh, self.has_call) = (true, false);
        self.end_stall();
    }

    /// Says whether the job has marked progress since this was last called.
    fn take_mark(&mut self) -> bool {
        let mut state = self.shared.state();
        let last_mark = state.said.last_mark;
        if !state.seen.watch.mark(last_mark) {
            return false;
        }
        state.seen.looks.close_stall(last_mark);
        state.seen.is_idle = false;
        drop(state);
        self.forget();
        self.stay = Stay::default();
        true
    }

    /// Goes on until the job is over, its time is up, or the policy has had enough.
    fn run(&mut self) {
        if self.settings.vigil.is_some_and(|vigil| vigil.is_service) {
            return self.watch_service();
        }
        while !self.is_done && !self.shared.state().is_over {
            self.examiner.reader.release_stragglers();
            let timeout =
                self.settings.timeout_seconds.unwrap_or(f64::INFINITY) + self.shared.state().stalled_seconds();
            let (limits, clock) = (self.limits(), self.shared.state().clock);
            if self.take_urgent_look() {
                continue;
            } else if clock.is_paused() {
                self.shared.sleep(0.1);
                continue;
            }
            let cpu_before = own_cpu_seconds();
            let pause = if self.tick() { EAGER_TICK_SECONDS } else { tick_seconds(&limits) };
            let pause = pause.max(clock::rest_after(cpu_before));
            self.take_mark();
            self.follow_open_stall();
            let (due, now) = (self.due_at(&limits), clock.now());
            if let Some((finding, scene)) = self.loss(&limits) {
                self.tell_of_hang(finding, scene);
            } else if now >= timeout {
                if let Some((finding, scene)) = self.last_look() {
                    return self.tell(Event::OutOfTime(finding, scene));
                }
            } else if now < due {
                self.shared.let_chaos_go_on();
                self.glance_at_timed_waits(now);
                self.shared.sleep(pause.min(due.min(timeout) - clock.now()));
            } else {
                self.look(&limits, timeout);
            }
        }
    }

    /// Starts the examination of the other hosts, if there are any.
    fn ask_abroad(&mut self, depth: Option<Depth>) -> bool {
        let is_active = self.settings.fleet.is_active();
        if is_active {
            let judging = self.settings.judging.clone();
            self.settings.fleet.ask(Question { is_fresh: std::mem::take(&mut self.is_fresh), judging, depth });
        }
        is_active
    }

    fn gather(&self, own: Scene, seconds: f64, keep_going: &mut dyn FnMut() -> bool) -> Option<Scene> {
        let mut scene = self.settings.fleet.gather(own, seconds + ANSWER_SECONDS, keep_going)?;
        // Ranks that a daemon has started on this host speak to this keeper.
        annotations::add_own_words(&mut scene, &self.shared.state());
        Some(scene)
    }

    /// As much of a scene as it takes to assess it. Nothing where another host has said only that a rank is at work.
    fn examine(&mut self, depth: Depth) -> Option<Scene> {
        let shared = self.shared.clone();
        let (mark, urgent) = {
            let state = shared.state();
            (state.said.last_mark, state.urgent)
        };
        let mut keep_going = || {
            let state = shared.state();
            let has_marked = state.said.last_mark != mark && !depth.is_last;
            !(state.is_over || state.clock.is_paused() || has_marked || state.urgent > urgent)
        };
        shared.state().seen.examinations += 1;
        self.settings.fleet.follow_clients(&self.examiner.reader, true);
        let is_abroad = self.ask_abroad(depth.is_last.then_some(depth));
        let mut scene = self.examiner.glance();
        if !is_abroad {
            annotations::number_the_dead(&mut scene);
        }
        if !depth.is_last {
            let whole = if is_abroad { Some(self.gather(scene.clone(), 0.0, &mut keep_going)?) } else { None };
            if let Assessment::Progress = self.examiner.case(whole.as_ref().unwrap_or(&scene)).assess() {
                return Some(whole.unwrap_or(scene));
            }
            drop(whole);
            self.ask_abroad(Some(depth));
        }
        let has_traced = self.examiner.deepen(&mut scene, depth, &mut keep_going);
        let whole = if is_abroad { self.gather(scene, depth.call_seconds, &mut keep_going) } else { Some(scene) };
        let has_traced = has_traced | self.settings.fleet.has_traced();
        shared.state().seen.traces += u32::from(has_traced);
        whole
    }

    /// A job cannot end well while it waits for a host that is gone, unless it shows that it is getting on without it.
    fn loss(&mut self, limits: &Limits) -> Option<(Finding, Scene)> {
        let seconds = limits.suspected.min(LONGEST_LOSS_SECONDS);
        let last_mark = self.shared.state().said.last_mark;
        let is_quiet = self.told < Told::Hung && self.shared.now() - last_mark >= seconds.max(limits.examine);
        let lost = |fleet: &Fleet| is_quiet.then(|| fleet.lost(seconds, |_| false)).filter(|lost| !lost.is_empty());
        lost(&self.settings.fleet)?;
        let scene = self.examine(LAST_LOOK)?;
        // They may have spoken meanwhile.
        let lost = lost(&self.settings.fleet)?;
        let mut finding = hosts::explain_loss(Verdict::Hang, &lost);
        finding.groups = self.examiner.case(&scene).groups(&[]);
        finding.stalled_seconds = lost.iter().map(|lost| lost.silent_seconds).reduce(f64::min);
        Some((finding, scene))
    }

    fn pronounce(&self, mut finding: Finding, mut scene: Scene) -> (Finding, Scene) {
        finding.position = finding.position.or(&self.shared.state().said.job_position);
        self.examiner.label(&mut scene);
        hosts::thin(&mut scene, &Vec::from_iter(finding.culprits.iter().map(|culprit| &*culprit.host)));
        (finding, scene)
    }

    fn look(&mut self, limits: &Limits, timeout: f64) {
        self.shared.calm_chaos();
        if self.take_mark() || self.shared.state().is_over {
            return;
        }
        let (began, cpu_before) = (self.shared.now(), own_cpu_seconds());
        assert!(!FAILS_ONCE.swap(false, Ordering::Relaxed), "HANGDOG_BREAK_WATCHER is set");
        let call_seconds = self.shared.state().seen.watch.call_watch_seconds(began, limits);
        // JSON has no infinity.
        let most_seconds = (timeout - began).min(f64::MAX);
        let scene = self.examine(Depth { call_seconds, is_last: false, most_seconds, has_call: self.has_call });
        // A look that was cut short shows neither a stall nor its end.
        if self.take_mark() || self.shared.state().is_over {
            return;
        } else if self.shared.state().urgent.is_some() {
            return self.log.line(began, || "this look gave way to a more urgent one".to_owned());
        }
        let scene = scene.map(Arc::new);
        let case = scene.as_ref().map(|scene| self.examiner.case(scene));
        let is_idle = self.settings.vigil.is_some() && case.as_ref().is_some_and(|case| case.awaits_input());
        self.shared.state().seen.is_idle = is_idle;
        let stalled = case.as_ref().filter(|_| !is_idle).and_then(|case| match case.assess() {
            Assessment::Stalled(stall) if !self.settings.fleet.is_suspended() => Some((stall, case.diagnose())),
            _ => None,
        });
        if let Some(((stall, finding), scene)) = stalled.zip(scene.clone()) {
            return self.weigh(stall, finding, scene, began, limits);
        }
        self.log.acquittal(began, case.as_ref());
        let notice = case
            .as_ref()
            .filter(|_| self.settings.vigil.is_none())
            .and_then(|case| self.stay.notice(case, began, limits));
        let has_left_device_wait = case.is_some_and(|case| case.has_left_device_wait());
        self.forget();
        if let Some(notice) = notice {
            self.tell(Event::AtOnePlace(notice));
        }
        // What it has cost other hosts is not known.
        let cost = if self.settings.fleet.is_active() { f64::INFINITY } else { own_cpu_seconds() - cpu_before };
        // The job may have ended during the look, which then does not show what it was let run for.
        let is_worth_showing = scene.as_deref().is_some_and(has_survivor);
        let state = &mut *self.shared.state();
        state.seen.watch.acquit(state.clock.now(), cost, limits);
        if has_left_device_wait {
            state.seen.watch.saw_device_wait_end();
        }
        state.seen.looks.close_stall(state.clock.now());
        if let Some(scene) = scene {
            state.seen.looks.keep(scene.clone());
            if is_worth_showing || state.seen.acquittal.is_none() {
                state.seen.acquittal = Some(scene);
            }
        }
    }

    /// Dates a stall that was seen in an examination from `began` on, and calls it a hang if it has lasted long enough.
    fn weigh(&mut self, mut stall: Stall, mut finding: Finding, scene: Arc<Scene>, began: f64, limits: &Limits) {
        self.has_call = stall.in_call;
        let mut guard = self.shared.state();
        let (state, certainty) = (&mut *guard, finding.certainty.unwrap_or(Certainty::Suspected));
        let now = state.clock.now();
        stall.quiet_seconds += (now - scene.at_seconds).max(0.0);
        if state.clock.is_paused() {
            return;
        }
        let ruling = state.seen.watch.consider(&stall, certainty, (began, now), state.hints, limits);
        let onset = state.seen.watch.onset().unwrap_or(now);
        finding.stalled_seconds = Some(now - onset);
        finding.position = finding.position.or(&state.said.job_position);
        if !matches!(ruling, Ruling::Hang { .. }) {
            state.seen.looks.keep(scene.clone());
            state.seen.looks.stall = Some(SeenStall::new(finding.clone(), scene.clone(), onset, now));
        }
        drop(guard);
        self.log.stall(began, ruling, &stall, &finding);
        self.sleepers = stall.sleepers;
        match ruling {
            Ruling::Restarted => self.end_stall(),
            Ruling::Waiting { stalled_seconds, limit_seconds } if limit_seconds - stalled_seconds > SOON_SECONDS => {
                let (stalled, limit) = (words::duration(stalled_seconds), words::duration(limit_seconds));
                self.set_status(Some(format!(
                    "no progress for {stalled}, a {certainty} hang at {limit}: {}",
                    finding.summary
                )));
                if stalled_seconds >= SHOWN_AFTER_SECONDS
                    && certainty == Certainty::Suspected
                    && self.told == Told::Nothing
                {
                    self.told = Told::Suspected;
                    self.tell(Event::Suspected(finding));
                }
            }
            Ruling::Waiting { .. } => self.set_status(None),
            Ruling::Hang { .. } => self.tell_of_hang(finding, Arc::unwrap_or_clone(scene)),
        }
    }

    /// Time is up: the job is slow, unless it is proven hung.
    fn last_look(&mut self) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        let scene = self.examine(LAST_LOOK)?;
        let last_mark = self.shared.state().said.last_mark;
        let case = self.examiner.case(&scene);
        let stalled_seconds = match case.assess() {
            Assessment::Stalled(stall) => stall.quiet_seconds.min(self.shared.now() - last_mark),
            _ => 0.0,
        };
        let proof =
            (stalled_seconds >= 1.0).then(|| case.diagnose()).filter(|hang| hang.certainty == Some(Certainty::Proven));
        let finding = match proof {
            Some(hang) => Finding { stalled_seconds: Some(stalled_seconds), ..hang },
            None => explain_slowness(&case),
        };
        self.log.line(scene.at_seconds, || format!("time is up: {}", finding.summary));
        Some(self.pronounce(finding, scene))
    }
}
