//! Threads in words: who they are, and what they do.

use crate::activity::Activity;
use crate::calls;
use crate::classified::ClassifiedScene;
use crate::graph;
use crate::phrases::{grouped, listed, on_host, process_name};
use crate::{tasks, threads};
use hangdog_model::{Culprit, Frame, Pid, Process, Trace, WaitKind, telling_frame, words};
use hangdog_runtimes::{Role, any_has, awaited_in, device_wait};
use std::collections::HashSet;

const LIBRARY_FRAMES_PER_GROUP: usize = 6;
/// Only a recursion has more of the user's frames.
const OWN_FRAMES_PER_GROUP: usize = 32;
/// Any further culprits are given only the frame that says where they are.
const MOST_WHOLE_STACKS: usize = 1024;

/// The user's frames of a stack, or its innermost telling ones where it has none.
pub fn shown_frames(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    let depth = stack.iter().position(|frame| Some(frame) == telling_frame(stack)).unwrap_or(0);
    let has_own = stack.iter().any(|frame| frame.user);
    let most = if has_own { OWN_FRAMES_PER_GROUP } else { LIBRARY_FRAMES_PER_GROUP };
    stack[depth..].iter().filter(move |frame| frame.user || !has_own).take(most)
}

impl ClassifiedScene<'_> {
    fn owner(&self, process: &Process) -> String {
        let pid = self.scene.locate(process.pid).1;
        match process.rank {
            Some(rank) if !self.cast.leads_rank(process) => format!("rank {rank}'s child {pid}"),
            rank => process_name(rank, &process.name, pid),
        }
    }

    /// `rank 5`, `ranks 0-4`, `threads 12 and 13 of ledger (pid 11)`
    pub(crate) fn who(&self, tids: &[Pid]) -> String {
        let members: Vec<_> = tids.iter().map(|tid| self.threads[tid]).collect();
        let ranks: Option<HashSet<u32>> = members.iter().map(|(process, _)| process.rank).collect();
        let are_ranks =
            members.iter().all(|(process, thread)| self.cast.leads_rank(process) && thread.tid == process.pid);
        if let Some(ranks) = ranks.filter(|ranks| are_ranks || ranks.len() > 1) {
            return words::ranks(ranks) + &on_host(self.scene, tids);
        }
        let per_process = members.chunk_by(|a, b| a.0.pid == b.0.pid).map(|threads| {
            let process = threads[0].0;
            let label = |&(_, thread): &(&Process, &hangdog_model::Thread)| match &thread.name {
                _ if thread.tid == process.pid => "main".to_owned(),
                name if *name == process.name => self.scene.locate(thread.tid).1.to_string(),
                name => format!("\"{name}\""),
            };
            let owner = self.owner(process) + &on_host(self.scene, &[process.pid]);
            match threads {
                [(_, only)] if only.tid == process.pid => owner,
                [only] => format!("thread {} of {owner}", label(only)),
                _ => format!("threads {} of {owner}", listed(&threads.iter().map(label).collect::<Vec<_>>())),
            }
        });
        listed(&per_process.collect::<Vec<_>>())
    }

    /// The exception that has ended a rank's program, for its main thread. Its frames are gone by the time it waits at exit.
    pub(crate) fn raised(&self, tid: Pid) -> Option<&hangdog_model::Exception> {
        let process = self.threads[&tid].0;
        process.exception.as_ref().filter(|_| tid == process.pid && self.cast.leads_rank(process))
    }

    /// The communication call that a thread waits in.
    fn call(&self, tid: Pid) -> Option<calls::Call> {
        let (process, thread) = self.threads[&tid];
        self.activity(tid).is_waiting().then(|| calls::call_of(self, process, thread)).flatten()
    }

    /// Completes "it is ...".
    pub(crate) fn doing(&self, tid: Pid) -> String {
        let ((process, thread), activity) = (self.threads[&tid], self.activity(tid));
        let word = match activity {
            _ if let Some(call) = self.call(tid) => return format!("in {call}"),
            _ if process.is_stand_in() && process.recorder_is_silent => "without a dump",
            _ if process.is_stand_in() => "in no collective",
            _ if self.scene.is_over && thread.wait.is_none() => "running or sleeping",
            Activity::Dead => "dead",
            Activity::Stopped if process.is_frozen => "frozen with its control group",
            Activity::Stopped if let Some(signal) = process.past.stopped_by => {
                return format!("stopped by {}", hangdog_model::signal_name(signal));
            }
            Activity::Stopped => "stopped",
            Activity::Working if threads::wait_kind(thread) == Some(WaitKind::Disk) => "waiting for the disk",
            Activity::Working if threads::wait_kind(thread) == Some(WaitKind::PageFault) => "waiting for memory",
            Activity::Undecided if let Some(wait) = device_wait(&thread.stack) => {
                return format!("waiting for a device ({})", wait.runtime);
            }
            Activity::Working | Activity::Undecided => "running",
            Activity::Sleeping | Activity::Housekeeping => "sleeping",
            _ if let Some(runtime) = self.awaited_runtime(tid) => return format!("waiting for a device ({runtime})"),
            Activity::Spinning if thread.trace == Some(Trace::RepeatsOnShared) => "spinning on shared memory",
            Activity::Spinning if let Some(closed) = thread.python.as_ref().and_then(|it| it.reads_closed.as_ref()) => {
                return format!("spinning on {closed} that its peer has closed");
            }
            Activity::Spinning | Activity::Polling
                if let Some(peer) = thread.python.as_ref().and_then(|it| it.refused_by.as_ref()) =>
            {
                return format!("being refused a connection to {peer}");
            }
            Activity::Spinning => "spinning",
            Activity::Polling if threads::lap_of_tasks(thread).is_some() => "idle in its event loop",
            Activity::Polling if threads::wait_kind(thread) == Some(WaitKind::FileLock) => {
                return self.waiting_for(tid);
            }
            Activity::Polling if thread.trace == Some(Trace::RepeatsOnShared) => "polling shared memory",
            Activity::Polling if !threads::retries(thread) => "polling",
            _ => return self.waiting_for(tid),
        };
        word.to_owned()
    }

    /// The runtime whose device a thread waits for: itself, or through the threads that launch its kernels.
    pub(crate) fn awaited_runtime(&self, tid: Pid) -> Option<&'static str> {
        let (process, thread) = self.threads[&tid];
        let through_others = || graph::gathers(thread).then(|| self.device_waiters(process).next()).flatten();
        device_wait(&thread.stack).or_else(|| device_wait(&through_others()?.stack)).map(|wait| wait.runtime)
    }

    fn waiting_for(&self, tid: Pid) -> String {
        let (process, thread) = self.threads[&tid];
        let Some(wait) = &thread.wait else { return "waiting".to_owned() };
        let detail = |fallback: &str| wait.detail.clone().unwrap_or_else(|| fallback.to_owned());
        let is_in = |role| any_has(hangdog_model::library_call(&thread.stack), role);
        let wanted_lock = thread.python.as_ref().and_then(|python| python.wants_lock.as_deref());
        let awaited = awaited_in(&thread.stack);
        match wait.on {
            WaitKind::Lock => {
                let lock = wanted_lock.or(awaited).unwrap_or("a lock");
                format!("waiting for {lock}{}", wait.detail.as_ref().map(|why| format!(" ({why})")).unwrap_or_default())
            }
            WaitKind::Write => format!("writing to {}", detail("a descriptor")),
            WaitKind::Join => "waiting for a thread to end".to_owned(),
            _ if is_in(Role::Queue) => "waiting on a queue".to_owned(),
            WaitKind::SharedCondition if let Some(lock) = wanted_lock => format!("waiting for {lock}"),
            _ if is_in(Role::EventLoop) => "idle in its event loop".to_owned(),
            WaitKind::Gil => "waiting for the GIL".to_owned(),
            _ if let Some(awaited) = awaited => format!("waiting for {awaited}"),
            _ if is_in(Role::Parked) => "idle".to_owned(),
            WaitKind::Condition => "waiting on a condition".to_owned(),
            WaitKind::SharedCondition => "waiting on shared memory".to_owned(),
            WaitKind::Child if process.relays => "waiting for what it has started".to_owned(),
            WaitKind::Child => format!("waiting for {}", detail("a child to exit")),
            WaitKind::Read => format!("reading {}", detail("a descriptor")),
            WaitKind::Select => format!("waiting on {}", detail("several descriptors")),
            WaitKind::FileLock => format!("waiting for the lock on {}", detail("a file")),
            WaitKind::Signal => "waiting for a signal".to_owned(),
            WaitKind::Sleep => "sleeping for ever".to_owned(),
            WaitKind::Device => format!("waiting in a driver ({})", detail("ioctl")),
            WaitKind::Disk | WaitKind::PageFault | WaitKind::Other => format!("waiting in {}", detail("the kernel")),
        }
    }

    /// `waiting on a queue in next_batch (loader.py:20)`
    pub(crate) fn doing_where(&self, tid: Pid) -> String {
        let thread = self.threads[&tid].1;
        let leads = tasks::leads(thread);
        if !leads.is_empty() && self.activity(tid).is_waiting() {
            return format!("idle, and {}", tasks::clauses(thread, &leads));
        }
        let (doing, frame) = (self.doing(tid), telling_frame(&self.threads[&tid].1.stack));
        let link = if self.call(tid).is_some() { "from" } else { "in" };
        frame.map_or(doing.clone(), |frame| format!("{doing} {link} {}", frame.site()))
    }

    /// `ranks 0-1 are in barrier #3`
    pub(crate) fn clause(&self, tids: &[Pid], predicate: &str) -> String {
        let who = self.who(tids);
        format!("{who} {} {predicate}", if tids.iter().any(|&tid| tid != tids[0]) { "are" } else { "is" })
    }

    /// One clause for each place that the threads are at.
    pub(crate) fn clauses(&self, tids: &[Pid]) -> String {
        let places = grouped(tids.iter().copied(), |&tid| self.doing_where(tid));
        listed(&places.iter().map(|(place, tids)| self.clause(tids, place)).collect::<Vec<_>>())
    }

    pub(crate) fn culprits(&self, tids: &[Pid], reason: impl Fn(Pid) -> String) -> Vec<Culprit> {
        let culprit = |(index, &id): (usize, &Pid)| {
            let (process, thread) = self.threads[&id];
            let ((host, pid), (_, tid)) = (self.scene.locate(process.pid), self.scene.locate(id));
            let of_tasks = tasks::leads(thread).into_iter().flat_map(|lead| &thread.tasks[lead].stack);
            let stack = match index < MOST_WHOLE_STACKS {
                true => of_tasks.chain(thread.stack.iter()).cloned().collect(),
                false => telling_frame(&thread.stack).cloned().into_iter().collect(),
            };
            let raised = self.raised(id);
            Culprit {
                host: host.to_owned(),
                rank: process.rank,
                pid,
                tid: Some(tid),
                reason: reason(id),
                exception: raised.map(|exception| exception.kind.clone()),
                stack: [stack, raised.map(|exception| exception.stack.clone()).unwrap_or_default()].concat(),
            }
        };
        tids.iter().enumerate().map(culprit).collect()
    }

    pub fn blind_spots(&self) -> Vec<String> {
        const MOST: usize = 32;
        let unseen = Some(self.unseen_ranks()).filter(|&count| count > 0);
        let unseen = unseen
            .map(|count| format!("{} could not be seen, and may be the cause", words::counted(count.into(), "rank")));
        self.scene
            .blind_spots
            .iter()
            .take(MOST)
            .cloned()
            .chain(unseen)
            .chain(calls::blind_spot(self))
            .chain(crate::messages::blind_spot(self))
            .collect()
    }
}
