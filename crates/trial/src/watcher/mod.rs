//! Watches a job: ticks, examinations when they are due, and the verdict.
//!
//! It has a thread of its own in the keeper, because reading a process can block for as long as that process is
//! stuck, and because ptrace ties a thread to its tracees.

mod before_the_end;
mod log;

use crate::annotations;
use crate::board::Shared;
use crate::clock;
use crate::cluster::Fleet;
use crate::cluster::wire::{Depth, Question};
use crate::devices::Devices;
use crate::examiner::{Examiner, Subject};
use crate::protocol::Judging;
use hangdog_judge::hindsight::SeenStall;
use hangdog_judge::{Assessment, Limits, Patience, Ruling, Stall, Stay, explain_slowness, hosts};
use hangdog_model::{Certainty, Finding, Pid, Scene, Verdict, words};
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

/// Makes the first examination fail, so that the recovery can be tested.
static FAILS_ONCE: LazyLock<AtomicBool> = LazyLock::new(|| std::env::var_os("HANGDOG_BREAK_WATCHER").is_some().into());

pub struct Brief {
    pub subject: Subject,
    pub patience: Patience,
    pub timeout_seconds: Option<f64>,
    pub judging: Judging,
    pub channel: Option<PathBuf>,
    pub fleet: Arc<Fleet>,
    pub devices: Devices,
}

pub fn tick_seconds(limits: &Limits) -> f64 {
    (limits.examine / 4.0).clamp(0.05, 1.0)
}

pub struct Watcher {
    brief: Brief,
    shared: Arc<Shared>,
    examiner: Examiner,
    log: Log,
    /// The outposts have yet to hear that the job has made progress.
    is_fresh: bool,
    /// The last look found a wait inside a library call.
    has_call: bool,
    /// The stall under suspicion has been shown to the user.
    has_shown: bool,
    /// The threads whose waking would end that stall, each after its process.
    sleepers: Vec<(Pid, Pid)>,
    /// The processor time that glances at timed waits have cost.
    glancing_seconds: f64,
    stay: Stay,
}

impl Watcher {
    pub fn new(brief: Brief, shared: Arc<Shared>) -> Watcher {
        let mut examiner = Examiner::new(brief.subject, brief.channel.clone(), shared.clone(), brief.devices.clone());
        examiner.heed(&brief.judging);
        let log = Log::open(brief.judging.log.as_ref());
        let (has_call, has_shown, sleepers, glancing_seconds, stay) = Default::default();
        Watcher { brief, shared, examiner, log, is_fresh: true, has_call, has_shown, sleepers, glancing_seconds, stay }
    }

    fn limits(&self) -> Limits {
        let board = self.shared.board();
        let limits = self.brief.patience.limits(board.running_tests.values().map(String::as_str));
        limits.within_own_timeout(board.looks.timeout_seconds().filter(|_| !self.brief.patience.is_endless()))
    }

    /// Says whether the next tick should come soon.
    pub fn tick(&mut self) -> bool {
        self.examiner.tick();
        self.brief.fleet.follow_clients(&self.examiner.observer, false)
    }

    fn forget(&mut self) {
        self.examiner.forget();
        (self.is_fresh, self.has_call, self.has_shown) = (true, false, false);
    }

    /// Says whether the job has marked progress since this was last called.
    fn take_mark(&mut self) -> bool {
        let shared = self.shared.clone();
        let board = &mut *shared.board();
        let is_new = board.watch.mark(board.last_mark);
        if is_new {
            self.forget();
            self.stay = Stay::default();
            board.status = None;
            board.looks.close_stall(board.last_mark);
        }
        is_new
    }

    /// Until there is a verdict, or the job is over.
    pub fn run(&mut self) -> Option<(Finding, Scene)> {
        loop {
            let timeout = self.brief.timeout_seconds.unwrap_or(f64::INFINITY) + self.shared.board().stalled_seconds();
            let (limits, clock) = (self.limits(), self.shared.board().clock);
            if self.shared.board().is_over {
                return None;
            } else if self.take_urgent_look() {
                continue;
            } else if clock.is_paused() {
                self.shared.sleep(0.1);
                continue;
            }
            let cpu_before = clock::own_cpu_seconds();
            let pause = if self.tick() { EAGER_TICK_SECONDS } else { tick_seconds(&limits) };
            let pause = pause.max(clock::rest_after(cpu_before));
            self.take_mark();
            self.follow_open_stall();
            if let Some(verdict) = self.loss(&limits) {
                return Some(verdict);
            }
            let (due, now) = (self.due_at(&limits), clock.now());
            if now >= timeout {
                match self.last_look() {
                    None => continue,
                    verdict => return verdict,
                }
            } else if now < due {
                self.shared.let_chaos_go_on();
                self.glance_at_timed_waits(now);
                self.shared.sleep(pause.min(due.min(timeout) - clock.now()));
            } else if let Some(verdict) = self.look(&limits, timeout) {
                return Some(verdict);
            }
        }
    }

    /// Starts the examination of the other hosts, if there are any.
    fn ask_abroad(&mut self, depth: Option<Depth>) -> bool {
        let is_active = self.brief.fleet.is_active();
        if is_active {
            let judging = self.brief.judging.clone();
            self.brief.fleet.ask(Question { is_fresh: std::mem::take(&mut self.is_fresh), judging, depth });
        }
        is_active
    }

    fn gather(&self, own: Scene, seconds: f64, keep_going: &mut dyn FnMut() -> bool) -> Option<Scene> {
        let mut scene = self.brief.fleet.gather(own, seconds + ANSWER_SECONDS, keep_going)?;
        // Ranks that a daemon has started on this host speak to this keeper.
        annotations::add_own_words(&mut scene, &self.shared.board());
        Some(scene)
    }

    /// As much of a scene as it takes to assess it. Nothing where another host has said only that a rank is at work.
    fn examine(&mut self, depth: Depth) -> Option<Scene> {
        let shared = self.shared.clone();
        let (mark, urgent) = {
            let board = shared.board();
            (board.last_mark, board.urgent)
        };
        let mut keep_going = || {
            let board = shared.board();
            let has_marked = board.last_mark != mark && !depth.is_last;
            !(board.is_over || board.clock.is_paused() || has_marked || board.urgent > urgent)
        };
        shared.board().examinations += 1;
        self.brief.fleet.follow_clients(&self.examiner.observer, true);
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
        let has_traced = has_traced | self.brief.fleet.has_traced();
        shared.board().traces += u32::from(has_traced);
        whole
    }

    /// A job cannot end well while it waits for a host that is gone, unless it shows that it is getting on without it.
    fn loss(&mut self, limits: &Limits) -> Option<(Finding, Scene)> {
        let seconds = limits.suspected.min(LONGEST_LOSS_SECONDS);
        let last_mark = self.shared.board().last_mark;
        let is_quiet = self.shared.now() - last_mark >= seconds.max(limits.examine);
        let lost = |fleet: &Fleet| is_quiet.then(|| fleet.lost(seconds, |_| false)).filter(|lost| !lost.is_empty());
        lost(&self.brief.fleet)?;
        let scene = self.examine(LAST_LOOK)?;
        // They may have spoken meanwhile.
        let lost = lost(&self.brief.fleet)?;
        let mut finding = hosts::explain_loss(Verdict::Hang, &lost);
        finding.groups = self.examiner.case(&scene).groups(&[]);
        finding.stalled_seconds = lost.iter().map(|lost| lost.silent_seconds).reduce(f64::min);
        Some(self.pronounce(finding, scene))
    }

    fn pronounce(&self, mut finding: Finding, mut scene: Scene) -> (Finding, Scene) {
        finding.position = finding.position.or(&self.shared.board().job_position);
        self.examiner.label(&mut scene);
        hosts::thin(&mut scene, &Vec::from_iter(finding.culprits.iter().map(|culprit| &*culprit.host)));
        (finding, scene)
    }

    fn look(&mut self, limits: &Limits, timeout: f64) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        if self.take_mark() || self.shared.board().is_over {
            return None;
        }
        let (began, cpu_before) = (self.shared.now(), clock::own_cpu_seconds());
        assert!(!FAILS_ONCE.swap(false, Ordering::Relaxed), "HANGDOG_BREAK_WATCHER is set");
        let call_seconds = self.shared.board().watch.call_watch_seconds(began, limits);
        // JSON has no infinity.
        let most_seconds = (timeout - began).min(f64::MAX);
        let scene = self.examine(Depth { call_seconds, is_last: false, most_seconds, has_call: self.has_call });
        // A look that was cut short shows neither a stall nor its end.
        if self.take_mark() || self.shared.board().urgent.is_some() || self.shared.board().is_over {
            return None;
        }
        let scene = scene.map(Arc::new);
        let case = scene.as_ref().map(|scene| self.examiner.case(scene));
        let stalled = case.as_ref().and_then(|case| match case.assess() {
            Assessment::Stalled(stall) if !self.brief.fleet.is_suspended() => Some((stall, case.diagnose())),
            _ => None,
        });
        if let Some((stall, finding)) = stalled {
            return self.weigh(stall, finding, scene?, began, limits);
        }
        self.log.acquittal(began, case.as_ref());
        let notice = case.as_ref().and_then(|case| self.stay.notice(case, began, limits));
        let has_left_device_wait = case.is_some_and(|case| case.has_left_device_wait());
        self.forget();
        // What it has cost other hosts is not known.
        let cost = if self.brief.fleet.is_active() { f64::INFINITY } else { clock::own_cpu_seconds() - cpu_before };
        let board = &mut *self.shared.board();
        board.watch.acquit(board.clock.now(), cost, limits);
        if has_left_device_wait {
            board.watch.saw_device_wait_end();
        }
        board.status = None;
        board.suspicion = notice.or(board.suspicion.take());
        board.looks.close_stall(board.clock.now());
        if let Some(scene) = scene {
            board.looks.keep(scene.clone());
            board.acquittal = Some(scene);
        }
        None
    }

    /// Dates a stall that was seen in an examination from `began` on, and calls it a hang if it has lasted long enough.
    fn weigh(
        &mut self,
        mut stall: Stall,
        mut finding: Finding,
        scene: Arc<Scene>,
        began: f64,
        limits: &Limits,
    ) -> Option<(Finding, Scene)> {
        self.has_call = stall.in_call;
        let mut guard = self.shared.board();
        let (board, certainty) = (&mut *guard, finding.certainty.unwrap_or(Certainty::Suspected));
        let now = board.clock.now();
        stall.quiet_seconds += (now - scene.at_seconds).max(0.0);
        if board.clock.is_paused() {
            return None;
        }
        let ruling = board.watch.consider(&stall, certainty, (began, now), board.hints, limits);
        let onset = board.watch.onset().unwrap_or(now);
        finding.stalled_seconds = Some(now - onset);
        finding.position = finding.position.or(&board.job_position);
        board.status = None;
        match ruling {
            Ruling::Restarted => self.has_shown = false,
            Ruling::Waiting { stalled_seconds, limit_seconds } if limit_seconds - stalled_seconds > SOON_SECONDS => {
                let (stalled, limit) = (words::duration(stalled_seconds), words::duration(limit_seconds));
                board.status =
                    Some(format!("no progress for {stalled}, a {certainty} hang at {limit}: {}", finding.summary));
                if stalled_seconds >= SHOWN_AFTER_SECONDS && certainty == Certainty::Suspected && !self.has_shown {
                    (board.suspicion, self.has_shown) = (Some(finding.clone()), true);
                }
            }
            Ruling::Waiting { .. } | Ruling::Hang { .. } => {}
        }
        if !matches!(ruling, Ruling::Hang { .. }) {
            board.looks.keep(scene.clone());
            board.looks.stall = Some(SeenStall::new(finding.clone(), scene.clone(), onset, now));
        }
        drop(guard);
        self.log.stall(began, ruling, &finding);
        self.sleepers = stall.sleepers;
        matches!(ruling, Ruling::Hang { .. }).then(|| self.pronounce(finding, Arc::unwrap_or_clone(scene)))
    }

    /// Time is up: the job is slow, unless it is proven hung.
    fn last_look(&mut self) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        let scene = self.examine(LAST_LOOK)?;
        let last_mark = self.shared.board().last_mark;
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
