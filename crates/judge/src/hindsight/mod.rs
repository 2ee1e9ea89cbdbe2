//! Explains a job that gave up by itself: most hangs are ended by a timeout of the job's own before hangdog calls them.
//!
//! The process that fails then is usually a victim. What was seen before it failed, and just after, says who is not.

mod looks;

pub use looks::{Looks, SeenStall};

use crate::activity::Activity;
use crate::assess::{Assessment, label};
use crate::classified::ClassifiedScene;
use crate::failure::{self, Aftermath};
use crate::printed::speaks_of_giving_up;
use crate::threads;
use crate::{blame, slow};
use hangdog_model::{Certainty, Ending, Exit, Finding, Pid, Position, Scene, SlowCause, Thread, Verdict, signal_name};
use hangdog_runtimes::{Program, Timeout, program_is};
use regex::Regex;
use std::sync::Arc;

/// How long after a stall was last seen a timeout may expire, and still have ended that stall.
const SLACK_SECONDS: f64 = 2.5;
/// A job may run on for a little after its timeout: torch's abort frees the waiting ranks for a few seconds.
const WINDING_DOWN_SECONDS: f64 = 20.0;
/// torch's older watchdog sleeps for a minute before it aborts, and longer if a dump is slow.
const LONGEST_ABORT_SECONDS: f64 = 180.0;
/// Any shorter stall is one of the pauses that every job has.
const SHORTEST_STALL_SECONDS: f64 = 1.0;
const UNNAMED: &str = "the job's own timeout";

/// For a recorded call whose deadline has passed. What its library then prints may go to a file that hangdog never sees.
pub const COLLECTIVE_TIMEOUT: Timeout = Timeout::new("the timeout of its collective", "");

/// A sign that the job may have given up: the words of a timeout, a failed test, or the first failure of a process.
#[derive(Clone, Default)]
pub struct Alarm {
    pub at: f64,
    /// The timeout whose own words were seen.
    pub timeout: Option<&'static Timeout>,
    /// An exception said that something was waited for in vain.
    pub speaks_of_giving_up: bool,
    /// The process that failed, or 0.
    pub pid: Pid,
    /// The test that failed, and when it had begun.
    pub test: Option<(Position, f64)>,
    /// What had been seen until then.
    pub looks: Looks,
    /// What was left just afterwards.
    pub after: Option<Arc<Scene>>,
}

/// An alarm, read together with the failure that followed.
struct GivingUp<'a> {
    alarm: &'a Alarm,
    ignore: &'a [Regex],
    /// When the wait ran out, which may be well before anything said so.
    moment: f64,
    /// What gave up, if anything did.
    name: Option<String>,
    /// It was a signal from outside the job, which says nothing of any wait.
    is_signal: bool,
}

/// A better finding than the failure, with the scene that it rests on.
pub type Explanation = (Finding, Option<Scene>);

/// What a failure was really due to, if the job's own timeout or a signal from outside came into it.
pub fn explain(aftermath: &Aftermath, failure: &Finding, alarms: &[Alarm], ignore: &[Regex]) -> Option<Explanation> {
    let first = aftermath.first_to_go();
    let failed_at = aftermath.failed_test.map_or(failure::moment(&first), |test| test.ended_seconds);
    let led_to_the_failure = |alarm: &&Alarm| match aftermath.failed_test {
        _ if first.out_of_memory => false,
        // A test that hung outranks one that failed before it.
        Some(test) => alarm.test.is_some() || alarm.at >= test.started_seconds && alarm.timeout.is_some(),
        None if alarm.timeout.is_none() => (alarm.at - failed_at).abs() <= SLACK_SECONDS,
        None => {
            failed_at - alarm.at <= if first.signal().is_some() { LONGEST_ABORT_SECONDS } else { WINDING_DOWN_SECONDS }
        }
    };
    let mut alarms = Vec::from_iter(alarms.iter().filter(led_to_the_failure));
    // Words that name a timeout say most, even where the first failure was seen before them.
    alarms.sort_by_key(|alarm| alarm.timeout.map_or(2, |timeout| usize::from(*timeout == COLLECTIVE_TIMEOUT)));
    let readings = Vec::from_iter(alarms.into_iter().map(|alarm| GivingUp::new(alarm, aftermath, &first, ignore)));
    let of_the_failure = |reading: &&GivingUp| reading.alarm.at <= failed_at + SLACK_SECONDS;
    readings
        .iter()
        .find_map(GivingUp::hang)
        .or_else(|| readings.iter().filter(of_the_failure).find_map(|reading| reading.too_short(failure)))
        .or_else(|| readings.iter().filter(of_the_failure).find_map(|reading| reading.by_its_word(failure)))
}

/// The hang that made a rank give up, where the others have waited on for that rank until hangdog called it.
pub fn explain_dead_peer(scene: &Scene, alarms: &[Alarm], ignore: &[Regex]) -> Option<Explanation> {
    let root = failure::without_fallout(scene.ended.iter().filter(|it| it.leads_rank && it.is_bad()).collect());
    let (last_output, position) = ("", &Position::default());
    let aftermath = Aftermath {
        scene,
        root: root.first()?,
        failed_copy: None,
        failed_test: None,
        last_output,
        position,
        unclaimed_oom_kill: false,
    };
    explain(&aftermath, &Finding::default(), alarms, ignore).filter(|(finding, _)| finding.verdict == Verdict::Hang)
}

/// The threads whose timed wait ran out at `moment`.
fn givers(scene: &Scene, moment: f64) -> impl Iterator<Item = &Thread> {
    let runs_users_code = |thread: &&Thread| thread.stack.iter().any(|frame| frame.user);
    let threads = scene.threads().map(|(_, thread)| thread).filter(runs_users_code);
    threads.filter(move |thread| threads::expires_at(thread, scene.at_seconds, moment))
}

/// When the next timed wait of a main thread in this scene runs out, after `now`.
pub fn next_expiry(scene: &Scene, now: f64) -> Option<f64> {
    let mains = scene.threads().filter(|(process, thread)| thread.tid == process.pid);
    let expiries = mains.filter_map(|(_, thread)| threads::expiry(thread, scene.at_seconds));
    expiries.filter(|&expiry| expiry > now).reduce(f64::min)
}

fn is_from_outside(signal: i32) -> bool {
    [libc::SIGTERM, libc::SIGKILL, libc::SIGINT, libc::SIGHUP, libc::SIGALRM, libc::SIGXCPU].contains(&signal)
}

impl<'a> GivingUp<'a> {
    fn new(alarm: &'a Alarm, aftermath: &Aftermath, first: &Ending, ignore: &'a [Regex]) -> GivingUp<'a> {
        const TIME_LIMIT_STATUS: i32 = 124;
        let has_passed = |deadline: &f64| (0.0..LONGEST_ABORT_SECONDS).contains(&(alarm.at + 1.0 - deadline));
        let of_collective = alarm.looks.stall.as_ref().and_then(|stall| stall.deadline).filter(has_passed);
        let of_test = alarm.looks.deadline.map(|(at, _)| at).filter(has_passed);
        let moment = [of_collective, of_test].into_iter().flatten().fold(alarm.at, f64::min);

        let is_time_limit = |ending: &&Ending| {
            program_is(&ending.name, Program::TimeLimit)
                && ending.exit == Some(Exit::Code(TIME_LIMIT_STATUS))
                && (ending.ended_seconds - alarm.at).abs() <= SLACK_SECONDS
        };
        let mut last_lines = aftermath.last_output.lines().rev().filter(|line| !line.trim().is_empty()).take(3);
        let says_so = alarm.speaks_of_giving_up
            || alarm.test.is_none() && first.exception.is_none() && last_lines.any(speaks_of_giving_up);
        let awaited_peer_in_vain = alarm.looks.before(moment).is_some_and(|scene| {
            givers(scene, moment).any(|thread| thread.wait.as_ref().is_some_and(|wait| !wait.peers.is_empty()))
        });
        let name = match (alarm.timeout, aftermath.scene.ended.iter().find(is_time_limit)) {
            (Some(timeout), _) => Some(timeout.name.to_owned()),
            (_, Some(program)) => Some(format!("the job's own `{}` command", program.name)),
            _ => (says_so || awaited_peer_in_vain && first.signal().is_none()).then(|| UNNAMED.to_owned()),
        };
        let signal = first.signal().filter(|&signal| name.is_none() && alarm.test.is_none() && is_from_outside(signal));
        GivingUp { alarm, ignore, moment, is_signal: signal.is_some(), name: name.or(signal.map(signal_name)) }
    }

    fn has_timed_out(&self) -> bool {
        self.name.is_some() && !self.is_signal
    }

    /// Whether it is a limit on a whole wait for peers or a whole test, and not on a wait for who knows what.
    fn is_named(&self) -> bool {
        self.has_timed_out() && self.name.as_deref() != Some(UNNAMED)
    }

    /// Whether a stall of this length is more than a pause that happened to be going on.
    fn is_long_enough(&self, finding: &Finding, seconds: f64) -> bool {
        const LONGEST_NEEDED_SECONDS: f64 = 30.0;
        const USUALLY_NEEDED_SECONDS: f64 = 10.0;
        let needed = match self.alarm.looks.timeout_seconds() {
            _ if finding.certainty == Some(Certainty::Proven) || self.name.as_deref() == Some(UNNAMED) => 0.0,
            Some(timeout) if self.has_timed_out() => (timeout / 4.0).min(LONGEST_NEEDED_SECONDS),
            _ => USUALLY_NEEDED_SECONDS,
        };
        seconds >= needed.max(SHORTEST_STALL_SECONDS)
    }

    fn hang(&self) -> Option<Explanation> {
        let (mut finding, scene) =
            self.seen_stall().or_else(|| self.stuck_peers()).or_else(|| self.stall_in_hindsight())?;
        finding.ended_by = Some(self.name.clone().unwrap_or_else(|| "the failure of another process".to_owned()));
        if let Some((test, _)) = &self.alarm.test {
            finding.position = test.clone().or(&finding.position);
        }
        Some((finding, Some(scene)))
    }

    /// The scene as it is kept with a finding.
    fn labelled(&self, scene: &Scene, finding: &Finding) -> Scene {
        let mut scene = scene.clone();
        label(&mut scene, self.ignore, Some(self.moment));
        crate::hosts::thin(&mut scene, &Vec::from_iter(finding.culprits.iter().map(|culprit| &*culprit.host)));
        scene
    }

    /// A stall that an examination had found, and that lasted until the job gave up.
    fn seen_stall(&self) -> Option<(Finding, Scene)> {
        let stall = self.alarm.looks.stall.as_ref().filter(|_| self.name.is_some())?;
        let is_of_the_test = self.alarm.test.as_ref().is_none_or(|(_, began)| stall.scene.at_seconds >= *began);
        let until = if stall.is_open { self.moment } else { stall.lasted_until };
        let has_lasted =
            until >= self.moment - SLACK_SECONDS && self.is_long_enough(&stall.finding, until - stall.onset);
        // The rank that gave up may be gone from the scene already, and would be blamed for that.
        let is_before = stall.scene.at_seconds <= self.alarm.at;
        let finding = Finding { stalled_seconds: Some(self.moment - stall.onset), ..Finding::clone(&stall.finding) };
        (is_of_the_test && has_lasted && is_before).then(|| (finding, self.labelled(&stall.scene, &stall.finding)))
    }

    /// A rank that was still stopped or stuck when the first one had failed.
    fn stuck_peers(&self) -> Option<(Finding, Scene)> {
        let scene = self.alarm.after.as_ref().filter(|_| !self.is_signal)?;
        let case = ClassifiedScene::in_hindsight(scene, self.ignore, self.moment);
        let mut finding = blame::stuck_peers(&case, self.alarm.pid, self.has_timed_out())?;
        if let Some(ending) = scene.ended.iter().rfind(|ending| ending.pid == self.alarm.pid) {
            finding.summary += &format!(", and {} {}", failure::name(scene, ending), failure::fate(ending));
        }
        let scene = self.labelled(scene, &finding);
        Some((finding, scene))
    }

    /// The last scene before the job gave up, if the wait that ran out had begun by then.
    fn last_scene(&self) -> Option<&'a Scene> {
        const LONGEST_AGE_SECONDS: f64 = 60.0;
        let scene = self.alarm.looks.before(self.moment).filter(|_| self.has_timed_out())?;
        let most = self.alarm.looks.timeout_seconds().map_or(SLACK_SECONDS, |timeout| timeout / 2.0);
        let is_recent = self.moment - scene.at_seconds <= most.clamp(SLACK_SECONDS, LONGEST_AGE_SECONDS);
        (self.is_named() && is_recent || givers(scene, self.moment).next().is_some()).then_some(scene)
    }

    /// A scene that was taken for work because of the very timeout that then expired.
    fn stall_in_hindsight(&self) -> Option<(Finding, Scene)> {
        let scene = self.last_scene()?;
        let case = ClassifiedScene::in_hindsight(scene, self.ignore, self.moment);
        let Assessment::Stalled(stall) = case.assess() else { return None };
        let finding = case.diagnose();
        // A wait that ran out unanswered has lasted from when it began.
        let has_giver = givers(scene, self.moment).next().is_some();
        let seconds = stall.quiet_seconds + if has_giver { self.moment - scene.at_seconds } else { 0.0 };
        let is_dated = seconds.is_finite() && !stall.spins && !stall.in_call;
        let is_hang = is_dated && self.is_long_enough(&finding, seconds);
        let scene = is_hang.then(|| self.labelled(scene, &finding))?;
        Some((Finding { stalled_seconds: Some(seconds), ..finding }, scene))
    }

    /// The threads that the job was waiting for when it gave up, if they were at work, and words for that work.
    fn work(&self, case: &ClassifiedScene) -> Option<(Vec<Pid>, String)> {
        let later = self.alarm.after.as_ref().map(|after| ClassifiedScene::new(after, self.ignore));
        let works = |thread: &Thread| match case.activity(thread.tid) {
            Activity::Undecided => {
                let worked_later = later.as_ref().is_some_and(|later| later.activity(thread.tid).acquits());
                worked_later && !self.is_named()
            }
            activity => activity.acquits(),
        };
        let peers = Vec::from_iter(givers(case.scene, self.moment).flat_map(|it| &it.wait).flat_map(|it| &it.peers));
        let ranks = later.as_ref().map(blame::awaited_ranks).unwrap_or_default();
        let is_awaited = |pid: Pid| {
            let (process, _) = case.threads[&pid];
            let is_peer = case.cast.ancestry(process).any(|above| peers.contains(&&above.pid));
            let is_missing = ranks.is_empty() || process.rank.is_some_and(|rank| ranks.contains(&rank));
            is_peer || self.is_named() && is_missing && !case.cast.is_launcher(process)
        };
        let threads = case.scene.threads().map(|(_, thread)| thread).filter(|it| works(it) && is_awaited(it.tid));
        let (mains, others): (Vec<Pid>, Vec<Pid>) =
            threads.map(|it| it.tid).partition(|tid| case.threads[tid].0.pid == *tid);
        let on_host = Some(if mains.is_empty() { others } else { mains }).filter(|workers| !workers.is_empty());
        match on_host.filter(|_| self.alarm.timeout.is_none_or(|timeout| !timeout.watches_device)) {
            Some(workers) => Some((workers.clone(), case.doing_where(workers[0]))),
            None => slow::work_on_device(case).filter(|(users, _)| users.iter().any(|&pid| is_awaited(pid))),
        }
    }

    /// No hang: the job failed, but the one to look at is the rank that had not finished.
    fn too_short(&self, failure: &Finding) -> Option<Explanation> {
        let scene = self.last_scene()?;
        let case = ClassifiedScene::in_hindsight(scene, self.ignore, self.moment);
        let (workers, work) = self.work(&case)?;
        let seen = slow::slow_finding(&case, SlowCause::Unknown, String::new(), &workers);
        let (name, clause) = (self.name.as_ref()?, case.clause(&workers, &format!("still {work}")));
        let finding = Finding {
            summary: format!("{name} was too short: {clause}; then {}", failure.summary),
            ended_by: self.name.clone(),
            culprits: case.culprits(&workers, |_| format!("still {work}")),
            groups: seen.groups,
            devices: seen.devices,
            device_summary: seen.device_summary,
            ..failure.clone()
        };
        let scene = self.labelled(scene, &finding);
        Some((finding, Some(scene)))
    }

    /// For a timeout that has named itself, where nothing was seen of the wait that it ended.
    fn by_its_word(&self, failure: &Finding) -> Option<Explanation> {
        let timeout = self.alarm.timeout?;
        let mut finding = Finding { ended_by: Some(timeout.name.to_owned()), ..failure.clone() };
        if timeout.watches_device {
            let summary = format!("a device made no progress until {} expired: {}", timeout.name, failure.summary);
            let hang = Finding::new(Verdict::Hang, hangdog_model::Kind::Stall, summary);
            (finding.verdict, finding.signature, finding.summary) = (hang.verdict, hang.signature, hang.summary);
            finding.certainty = Some(Certainty::Suspected);
            finding.stalled_seconds = self.alarm.looks.own_timeout_seconds;
        } else {
            let spot =
                "nothing was seen to be stuck or at work when it expired, so the process that failed may be a victim";
            finding.blind_spots.push(format!("{} ended a wait, and {spot}", timeout.name));
        }
        Some((finding, None))
    }
}
