//! Folds the threads and tasks of a scene by the place that they are at.

use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::describe::shown_frames;
use crate::phrases::grouped;
use crate::{graph, tasks};
use hangdog_model::{Ending, Frame, Pid, Process, StackGroup, Thread, interrupted, user_frame};
use hangdog_runtimes::{Role, any_has, awaited_in, framework_frames};
use std::collections::{BTreeSet, HashMap, HashSet};

const MOST_GROUPS: usize = 32;
/// How many of a group's threads are asked whom they wait for.
const WAITERS_PER_GROUP: usize = 16;

impl ClassifiedScene<'_> {
    /// Where the ranks were when one crashed, apart from the thread that did.
    pub(crate) fn beside_a_crash(&self, crashed: &Ending) -> Vec<StackGroup> {
        let has_crashed = |(process, thread): &(&Process, &Thread)| {
            process.pid == crashed.pid && interrupted(&thread.stack).unwrap_or(&thread.stack) == crashed.stack
        };
        let threads = Vec::from_iter(self.scene.threads().filter(has_crashed).map(|(_, thread)| thread.tid));
        let others = self.groups(&threads).into_iter().filter(|group| !group.blamed && group.has_ranks);
        others.map(|group| StackGroup { waits_for: Vec::new(), ..group }).collect()
    }

    /// The blamed threads, then every other that runs the user's code or leads a rank, folded by place.
    pub fn groups(&self, blamed: &[Pid]) -> Vec<StackGroup> {
        let blamed_set: HashSet<&Pid> = blamed.iter().collect();
        let others = self.with(|activity| !matches!(activity, Activity::Dead | Activity::Housekeeping)).filter(
            |(process, thread)| {
                let is_main = thread.tid == process.pid && !self.cast.is_launcher(process);
                let is_users = user_frame(&thread.stack).is_some()
                    || thread.tasks.iter().any(tasks::is_users)
                    || runs_unread_code(thread);
                !blamed_set.contains(&thread.tid) && (is_main && !hangdog_runtimes::ticks(thread) || is_users)
            },
        );
        let mut others: Vec<_> = others.collect();
        others.sort_by_key(|(process, thread)| (process.rank.is_none(), thread.tid != process.pid));
        let shown = |tid: &Pid| shown_frames(self.raised(*tid).map_or(&self.threads[tid].1.stack[..], |it| &it.stack));
        let key = |tid: &Pid| {
            // A loop is sampled on any of its lines.
            let loops = matches!(self.activity(*tid), Activity::Spinning | Activity::Polling | Activity::Working);
            let sites = shown(tid)
                .enumerate()
                .map(|(depth, frame)| if loops && depth == 0 { frame.function.clone() } else { frame.site() });
            let thread = self.threads[tid].1;
            let of_tasks = tasks::leads(thread).into_iter().flat_map(|lead| shown_frames(&thread.tasks[lead].stack));
            (blamed_set.contains(tid), self.doing(*tid), Vec::from_iter(sites.chain(of_tasks.map(Frame::site))))
        };
        let all = blamed.iter().copied().chain(others.iter().map(|(_, thread)| thread.tid));
        let mut groups = grouped(all, key);
        groups.truncate(MOST_GROUPS);
        let members = groups.iter().enumerate().flat_map(|(at, (_, tids))| tids.iter().map(move |&tid| (tid, at)));
        let group_of: HashMap<Pid, usize> = members.collect();
        let group = |((blamed, doing, _), tids): ((bool, String, _), Vec<Pid>)| {
            let awaited = tids.iter().take(WAITERS_PER_GROUP).flat_map(|&tid| graph::awaited_or_named(self, tid));
            let waits_for: BTreeSet<usize> = awaited.filter_map(|tid| group_of.get(&tid).copied()).collect();
            let frames = shown(&tids[0]).cloned().collect();
            let has_ranks =
                tids.iter().any(|tid| self.threads[tid].0.pid == *tid && self.threads[tid].0.rank.is_some());
            StackGroup {
                who: self.who(&tids),
                doing,
                blamed,
                has_ranks,
                frames,
                within: framework_frames(&self.threads[&tids[0]].1.stack).next().cloned(),
                waits_for: waits_for.into_iter().collect(),
            }
        };
        let firsts = Vec::from_iter(groups.iter().map(|(_, tids)| self.threads[&tids[0]].1));
        with_tasks(groups.into_iter().map(group).collect(), &firsts)
    }
}

/// Whether a thread waits in a runtime on behalf of code whose own frames cannot be read, as Java's cannot.
fn runs_unread_code(thread: &Thread) -> bool {
    any_has(&thread.stack, Role::KeepsTimers) && awaited_in(&thread.stack).is_some()
}

/// The positions of the user's tasks that are shown: those at which the waiting ends, then the rest, the tickers last.
fn shown_tasks(thread: &Thread) -> Vec<usize> {
    let leads = tasks::leads(thread);
    let mut shown = Vec::from_iter((0..thread.tasks.len()).filter(|&at| tasks::is_users(&thread.tasks[at])));
    shown.sort_by_key(|at| (!leads.contains(at), thread.tasks[*at].has_timer, !thread.tasks[*at].is_main));
    shown.truncate(MOST_GROUPS);
    shown
}

/// Puts the tasks of each idle event loop in its place. `firsts` holds the first thread of each group.
fn with_tasks(groups: Vec<StackGroup>, firsts: &[&Thread]) -> Vec<StackGroup> {
    let shown = Vec::from_iter(firsts.iter().map(|thread| shown_tasks(thread)));
    let start_of = |group: usize| shown[..group].iter().map(|tasks| tasks.len().max(1)).sum::<usize>();
    let mut all = Vec::new();
    for (index, group) in groups.into_iter().enumerate() {
        let group = StackGroup { waits_for: group.waits_for.iter().map(|&other| start_of(other)).collect(), ..group };
        let (thread, own) = (firsts[index], &shown[index]);
        let leads = tasks::leads(thread);
        all.extend(own.is_empty().then(|| group.clone()));
        for position in own {
            let (kind, is_lead) = (&thread.tasks[*position], leads.contains(position));
            let awaited = kind.waits_for.iter().filter_map(|other| own.iter().position(|it| it == other));
            let beyond = group.waits_for.iter().copied().filter(|_| is_lead);
            all.push(StackGroup {
                who: format!("{} of {}", tasks::who(kind), group.who),
                doing: tasks::doing(kind),
                blamed: group.blamed && is_lead,
                has_ranks: group.has_ranks && is_lead,
                frames: shown_frames(&kind.stack).cloned().collect(),
                within: framework_frames(&kind.stack).next().cloned(),
                waits_for: awaited.map(|at| start_of(index) + at).chain(beyond).collect(),
            });
        }
    }
    all
}
