//! Finds the first process to go, behind a launcher that reaps its ranks and reports only that something failed.

use crate::parting::{Since, Witness};
use crate::phrases::{on_host, process_name};
use crate::printed::{exception_in, lacks_memory, lost_a_peer};
use hangdog_model::{
    Culprit, Ending, Exception, Exit, Finding, Position, Scene, Verdict, signal_name, user_frame, words,
};
use hangdog_model::{Frame, Trail, library_call};
use hangdog_runtimes::{Role, any_has, timeout_in};
use hangdog_runtimes::{crash_in, srun, unfinalized_rank_in};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How soon a parent must follow its child for the child's death to be taken as the reason.
const SOON_SECONDS: f64 = 2.0;
/// A complaint further up than this may be one that the job got over.
const TELLING_LINES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedTest {
    pub position: Position,
    pub exception: Option<Exception>,
    pub pid: hangdog_model::Pid,
    pub started_seconds: f64,
    pub ended_seconds: f64,
}

/// What is known of a job that did not exit 0.
pub struct Aftermath<'a> {
    /// Holds the processes that have ended, in that order.
    pub scene: &'a Scene,
    /// The process whose end was the job's.
    pub root: &'a Ending,
    /// Of the copies that hangdog started, the one whose status became the job's. It is known to be the reason,
    /// however long the others then took to end.
    pub failed_copy: Option<hangdog_model::Pid>,
    pub failed_test: Option<&'a FailedTest>,
    pub last_output: &'a str,
    pub position: &'a Position,
    /// The kernel has just killed for lack of memory, and no process was seen to die of it.
    pub unclaimed_oom_kill: bool,
}

/// Whether a process died of something that a launcher's clean-up does not do.
pub fn is_violent(ending: &Ending) -> bool {
    ending.signal().is_some_and(|signal| ![libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGPIPE].contains(&signal))
}

fn has_fault(ending: &Ending) -> bool {
    ending.out_of_memory || is_violent(ending) && ending.signal() != Some(libc::SIGKILL)
}

/// pytest-xdist replaces such a worker and goes on, so its end may come long before the job's.
fn crashed_in_test(ending: &Ending) -> bool {
    is_violent(ending) && ending.position.is_in_test()
}

fn lost_a_worker(exception: &Exception) -> bool {
    exception.kind == "BrokenProcessPool"
        || ["SIGKILL", "signal: Killed"].iter().any(|word| exception.message.contains(word))
}

/// An interpreter can take longer to shut down than its peers take to notice and die.
pub fn moment(ending: &Ending) -> f64 {
    ending.exception.as_ref().map_or(ending.ended_seconds, |exception| exception.at_seconds)
}

/// Those of `ended` that did not merely follow another, the first first.
pub fn without_fallout(mut ended: Vec<&Ending>) -> Vec<&Ending> {
    let is_fallout = |ending: &Ending| {
        let was_dismissed = ending.signal().is_some() && !is_violent(ending);
        ending.exception.as_ref().map_or(was_dismissed, lost_a_peer)
    };
    if !ended.iter().all(|ending| is_fallout(ending)) {
        ended.retain(|ending| !is_fallout(ending));
    }
    ended.sort_by(|a, b| moment(a).total_cmp(&moment(b)));
    ended
}

/// Completes "rank 2 ...".
pub fn fate(ending: &Ending) -> String {
    match (&ending.exception, ending.exit) {
        _ if ending.out_of_memory => "was killed by the kernel for lack of memory".to_owned(),
        (Some(exception), _) => raised(exception),
        (None, Some(exit)) => exit.to_string(),
        (None, None) => "ended".to_owned(),
    }
}

pub fn raised(exception: &Exception) -> String {
    let site = user_frame(&exception.stack).map(|frame| format!(" in {}", frame.site())).unwrap_or_default();
    let message = exception.message.lines().map(str::trim).find(|line| !line.is_empty());
    let message = message.map(|line| format!(": {}", words::clipped(line, 160))).unwrap_or_default();
    format!("raised {}{site}{message}", exception.kind)
}

/// `rank 2 on n1`
pub fn name(scene: &Scene, ending: &Ending) -> String {
    process_name(ending.rank, &ending.name, scene.locate(ending.pid).1) + &on_host(scene, &[ending.pid])
}

pub fn culprit(scene: &Scene, ending: &Ending) -> Culprit {
    let (host, pid) = scene.locate(ending.pid);
    let stack = ending.exception.as_ref().map_or(&ending.stack, |exception| &exception.stack).clone();
    let exception = ending.exception.as_ref().map(|exception| exception.kind.clone());
    Culprit { host: host.to_owned(), rank: ending.rank, pid, tid: None, reason: fate(ending), exception, stack }
}

/// Whether a process has ended of an error in a call to its peers.
pub fn failed_in_a_call(ending: &Ending) -> bool {
    let is_in_one = |stack: &[Frame]| {
        [Role::RecordedCall, Role::WaitsForPeers].into_iter().any(|role| any_has(library_call(stack), role))
    };
    match &ending.exception {
        Some(exception) => {
            lost_a_peer(exception) || timeout_in(exception.message.as_bytes()).is_some() || is_in_one(&exception.stack)
        }
        None => is_in_one(&ending.stack),
    }
}

/// The ranks among these whose trails are known. Of a rank that was started again, the last counts.
pub fn witnesses<'a>(ended: impl Iterator<Item = &'a Ending>) -> Vec<Witness<'a>> {
    let last = BTreeMap::from_iter(ended.filter_map(|ending| Some((ending.rank?, (ending, ending.trail.as_deref()?)))));
    let witness = |(rank, (ending, trail)): (u32, (&Ending, &'a Trail))| {
        let since = match trail.left_at_seconds {
            _ if ending.exception.is_some() && failed_in_a_call(ending) => Since::Failed,
            Some(_) if ending.exception.is_none() => Since::Left("its end".to_owned()),
            _ => Since::Nothing,
        };
        Witness::new(rank, trail, since)
    };
    last.into_iter().map(witness).collect()
}

impl<'a> Aftermath<'a> {
    fn children(&self, parent: &Ending) -> impl Iterator<Item = &'a Ending> {
        self.scene
            .ended
            .iter()
            .filter(move |ending| ending.parent == parent.pid && ending.ended_seconds <= parent.ended_seconds + 0.1)
    }

    /// The child whose end explains `parent`'s.
    fn cause_of(&self, parent: &Ending) -> Option<&'a Ending> {
        let test = self.failed_test.filter(|test| test.pid == parent.pid);
        let latest_start = self.children(parent).map(|child| child.started_seconds).fold(0.0, f64::max);
        let is_recent = |child: &Ending| match test {
            Some(test) => (test.started_seconds..=test.ended_seconds + 0.1).contains(&child.ended_seconds),
            None => latest_start <= child.ended_seconds + SOON_SECONDS,
        };
        let bad =
            || self.children(parent).filter(|child| child.is_bad() && (is_recent(child) || crashed_in_test(child)));
        let ranks: Vec<&Ending> = bad().filter(|child| child.leads_rank).collect();
        // A launcher dismisses all its ranks alike, so one that alone got a gentle signal, and first, got it elsewhere.
        let is_alone = |first: &&&Ending| {
            ranks.len() > 2
                && first.signal().is_some()
                && ranks[1..].iter().all(|later| later.signal() == Some(libc::SIGKILL) && later.exit != first.exit)
        };
        // hangdog dismisses no copy until one has failed, so a signal that ended that one came from elsewhere.
        let was_struck_first = |copy: &&&Ending| {
            Some(copy.pid) == self.failed_copy
                && copy.signal().is_some()
                && ranks.iter().all(|other| moment(copy) <= moment(other) && !has_fault(other))
        };
        if let Some(&copy) = ranks.iter().find(was_struck_first) {
            return Some(copy);
        } else if let Some(&first) = ranks.first().filter(is_alone).filter(|_| parent.exception.is_none()) {
            return Some(first);
        } else if let Some(&first) = without_fallout(ranks).first().filter(|first| !self.is_dismissal(parent, first)) {
            return Some(first);
        }
        // Among these is a rank that died before its number could be read.
        let candidates: Vec<&Ending> =
            bad().filter(|child| !child.leads_rank && self.explains(child, parent)).collect();
        // Of several that ran one after another, the job got over all but the last.
        let last_start = candidates.iter().map(|child| child.started_seconds).fold(0.0, f64::max);
        without_fallout(candidates.into_iter().filter(|child| child.ended_seconds >= last_start).collect())
            .first()
            .copied()
    }

    /// Ranks that were all sent the same signal at once were dismissed by a launcher with troubles of its own.
    fn is_dismissal(&self, launcher: &Ending, first: &Ending) -> bool {
        let mut peers =
            self.children(launcher).filter(|peer| peer.leads_rank && peer.ended_seconds >= first.ended_seconds);
        let was_signalled = first.signal().is_some() && first.exception.is_none() && !has_fault(first);
        was_signalled
            && !mirrors(launcher, first)
            && peers.all(|peer| peer.exit == first.exit && peer.ended_seconds - first.ended_seconds < SOON_SECONDS)
    }

    /// For a child that is no rank.
    fn explains(&self, child: &Ending, parent: &Ending) -> bool {
        let has_ranks = self.children(child).any(|below| below.leads_rank && below.is_bad());
        let was_got_over =
            self.children(parent).any(|later| later.started_seconds > child.ended_seconds && !later.is_bad());
        let is_soon = parent.ended_seconds - child.ended_seconds < SOON_SECONDS;
        let has_own_error = parent.exception.is_some() || self.failed_test.is_some_and(|test| test.pid == parent.pid);
        match child.signal() {
            _ if has_ranks || crashed_in_test(child) || self.failed_copy == Some(child.pid) => true,
            Some(_) if mirrors(parent, child) => true,
            Some(_) => {
                let is_close =
                    is_soon || child.out_of_memory || self.failed_test.is_some_and(|test| test.pid == parent.pid);
                (has_fault(child) || is_violent(child) && parent.exception.as_ref().is_some_and(lost_a_worker))
                    && parent.signal().is_none()
                    && is_close
                    && !was_got_over
            }
            None => mirrors(parent, child) && is_soon && !has_own_error && !was_got_over,
        }
    }

    fn last_cause_of(&self, ending: &'a Ending) -> &'a Ending {
        std::iter::successors(Some(ending), |parent| self.cause_of(parent)).take(64).last().unwrap_or(ending)
    }

    /// Each host may have a launcher of its own, and the first launcher to give up need not have had the first failure.
    fn earliest_on_any_host(&self, found: &'a Ending) -> &'a Ending {
        const MOST_RIVALS: usize = 64;
        let is_rival = |other: &&Ending| {
            self.scene.spans_hosts()
                && found.rank.is_some()
                && other.leads_rank
                && other.is_bad()
                && other.parent != found.parent
                && other.ended_seconds > found.started_seconds
        };
        let rivals = self.scene.ended.iter().filter(is_rival).take(MOST_RIVALS).map(|rival| self.last_cause_of(rival));
        // A fault is nobody's fallout, though the dying process may be seen to end only after its peers.
        let earlier = rivals.filter(|rival| moment(rival) < moment(found) || has_fault(rival));
        without_fallout([found].into_iter().chain(earlier).collect())[0]
    }

    pub(crate) fn first_to_go(&self) -> Ending {
        let mut first = self.earliest_on_any_host(self.last_cause_of(self.root)).clone();
        let unexplained = |ending: &&Ending| ending.exit.is_none() && ending.leads_rank;
        if first.rank.is_none() && first.signal().is_none() {
            let unknown = || self.scene.ended.iter().filter(unexplained);
            let shell_signal = match first.exit {
                Some(Exit::Code(code))
                    if [libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGKILL, libc::SIGSEGV]
                        .contains(&(code - 128)) =>
                {
                    Some(code - 128)
                }
                _ => None,
            };
            let lacks_children = self.children(&first).all(|child| child.exit.is_none());
            if let Some((rank, signal)) =
                crash_in(self.last_output).or(shell_signal.filter(|_| lacks_children).map(|signal| (None, signal)))
            {
                let known = unknown().find(|ending| rank.is_none() || ending.rank == rank).cloned();
                let out_of_memory = signal == libc::SIGKILL && self.unclaimed_oom_kill;
                first = Ending {
                    exit: Some(Exit::Signal(signal)),
                    out_of_memory,
                    exception: None,
                    ..known.unwrap_or(Ending { rank, ..first })
                };
            }
        }
        first
    }
}

/// Whether `parent` passed on `child`'s status, in one of the ways that shells and launchers do.
fn mirrors(parent: &Ending, child: &Ending) -> bool {
    match (parent.exit, child.exit) {
        (Some(Exit::Code(code)), Some(Exit::Signal(signal))) => code == 128 + signal || code == 256 - signal,
        (own, theirs) => own == theirs,
    }
}

pub fn explain_failure(aftermath: &Aftermath) -> Finding {
    let mut first = aftermath.first_to_go();
    let reported = (first.name == "srun" || first.rank.is_none() && first.exception.is_none())
        .then(|| srun::first_failure(aftermath.last_output))
        .flatten()
        .filter(|_| aftermath.scene.ended.iter().any(|ending| ending.name == "srun"))
        .filter(|task| first.name == "srun" || aftermath.scene.locate(first.pid).0 != task.host);
    let task_host = reported.map(|task| {
        if first.rank.is_none() {
            let unexplained = |ending: &&Ending| ending.exit.is_none() && ending.rank == Some(task.number);
            let known = aftermath.scene.ended.iter().rfind(unexplained).cloned();
            first = Ending { exit: Some(task.exit), out_of_memory: task.out_of_memory, ..known.unwrap_or_default() };
            first.rank = Some(task.number);
        }
        task.host
    });
    let crashed = first.signal().filter(|_| first.exception.is_none());
    if crashed.is_none() && first.exception.is_none() {
        let of_test = aftermath.failed_test.filter(|test| test.pid == first.pid || first.rank.is_none());
        let printed =
            || exception_in(aftermath.last_output).filter(|_| first.name.starts_with("python") || first.pid == 0);
        first.exception = of_test.map_or_else(printed, |test| test.exception.clone());
    }
    let lines: Vec<&str> = aftermath.last_output.lines().filter(|line| !line.trim().is_empty()).collect();
    let (verdict, kind) = match (crashed, &first.exception, first.exit) {
        _ if first.out_of_memory => (Verdict::Crash, "out-of-memory".to_owned()),
        (Some(signal), ..) => (Verdict::Crash, signal_name(signal)),
        (_, Some(error), _) if lacks_memory(&error.kind) || lacks_memory(&error.message) => {
            (Verdict::Fail, "out-of-memory".to_owned())
        }
        (_, Some(error), _) => (Verdict::Fail, error.kind.clone()),
        _ if lines.iter().rev().take(TELLING_LINES).any(|line| lacks_memory(line)) => {
            (Verdict::Fail, "out-of-memory".to_owned())
        }
        (_, _, Some(Exit::Code(code))) => (Verdict::Fail, format!("exit-{code}")),
        _ => (Verdict::Fail, "exit".to_owned()),
    };
    let (mut who, mut culprit) = (name(aftermath.scene, &first), culprit(aftermath.scene, &first));
    if let Some(host) = task_host {
        who = format!("{} on {host}", process_name(first.rank, &first.name, first.pid));
        culprit.host = host.to_owned();
    }
    let unfinalized = unfinalized_rank_in(aftermath.last_output).filter(|_| first.rank.is_none() && crashed.is_none());
    if let Some(ending) = unfinalized
        .and_then(|rank| aftermath.scene.ended.iter().rfind(|ending| ending.leads_rank && ending.rank == Some(rank)))
    {
        who = name(aftermath.scene, ending);
        culprit = Culprit {
            reason: "exited without calling MPI_Finalize".to_owned(),
            ..self::culprit(aftermath.scene, ending)
        };
    }
    let mut finding = Finding::new(verdict, &kind, format!("{who} {}", culprit.reason));
    let own_position =
        Some(first.position.clone()).filter(|own| own.is_in_test() || own.test.is_none()).unwrap_or_default();
    let of_test = aftermath.failed_test.map(|test| test.position.clone()).unwrap_or_default();
    finding.position = own_position.or(&of_test).or(aftermath.position);
    finding.culprits.push(culprit);
    finding
}
