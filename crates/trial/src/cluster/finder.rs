//! Finds the job's processes on a host where they have no ancestor of ours.
//!
//! Of any other process, only its state and a few variables of its environment are read.

use crate::sweep::{self, own_pid};
use crate::wire::RemoteSpec;
use hangdog_judge::hosts::Arrival;
use hangdog_model::Pid;
use hangdog_probe::origin::Origin;
use hangdog_sys::proc::{self, start_of, uptime};
use std::collections::{HashMap, HashSet};

/// For how long a new process may yet start the program that it was forked for.
const YOUTH_SECONDS: f64 = 10.0;
/// A trial's start is known here only to within the delay of a message.
const SLACK_SECONDS: f64 = 5.0;
const MOST_ARRIVALS: usize = 4096;

struct Known {
    name: String,
    started: f64,
    origin: Option<Origin>,
}

/// Lasts from trial to trial, so that a host's old processes are read once.
#[derive(Default)]
pub struct Census(HashMap<Pid, Known>);

impl Census {
    fn refresh(&mut self) {
        let (mut before, now) = (std::mem::take(&mut self.0), uptime());
        for pid in proc::numbered_entries("/proc") {
            let is_settled = |known: &Known| {
                now - known.started > YOUTH_SECONDS
                    && !["slurmstepd", "sshd"].iter().any(|daemon| known.name.starts_with(daemon))
            };
            let read = || {
                let stat = proc::stat(pid)?;
                Some(Known { started: start_of(&stat), name: stat.comm, origin: Origin::of(pid) })
            };
            self.0.extend(before.remove(&pid).filter(is_settled).or_else(read).map(|known| (pid, known)));
        }
    }
}

pub struct Finder<'a> {
    census: &'a mut Census,
    pub spec: RemoteSpec,
    began: f64,
    /// The keeper, if it is on this machine.
    keeper: Option<Pid>,
    /// Each stays the job's, though it lose its parent or its environment.
    members: HashMap<Pid, f64>,
    pub arrivals: Vec<Arrival>,
}

fn ancestry(pid: Pid) -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(pid), |&below| Some(proc::stat(below)?.ppid).filter(|&above| above > 0)).take(1024)
}

impl<'a> Finder<'a> {
    pub fn new(census: &'a mut Census, spec: RemoteSpec) -> Finder<'a> {
        let keeper = (spec.home.0 == proc::machine()).then_some(spec.home.2);
        let began = uptime() - spec.elapsed_seconds;
        Finder { census, spec, began, keeper, members: HashMap::new(), arrivals: Vec::new() }
    }

    fn claims(&self, known: &Known) -> bool {
        let (Some(origin), spec) = (&known.origin, &self.spec) else { return false };
        // An older connection may have used the same port.
        let is_recent = spec.mark.is_none() || known.started > self.began - SLACK_SECONDS;
        let has_ticket = is_recent && origin.ticket.as_ref().is_some_and(|ticket| spec.tickets.contains(ticket));
        let has_mark = origin.mark.is_some() && origin.mark == spec.mark;
        (spec.slurm_job.is_none() || origin.slurm_job == spec.slurm_job)
            && (has_mark || has_ticket || spec.takes_whole_job)
    }

    fn is_hangdogs(&self, pid: Pid) -> bool {
        let origin = self.census.0.get(&pid).and_then(|known| known.origin.as_ref());
        pid == own_pid() || Some(pid) == self.keeper || origin.is_some_and(|origin| origin.is_no_part_of_a_job)
    }

    /// The job's processes as (pid, parent), parents first.
    pub fn tree(&mut self) -> Vec<(Pid, Pid)> {
        self.census.refresh();
        let is_claimed = |(&pid, known): (&Pid, &Known)| {
            let started = self.members.get(&pid).copied().or(self.claims(known).then_some(known.started))?;
            // The census may not have seen the pid pass to another process.
            proc::stat(pid).filter(|stat| start_of(stat) == started).map(|stat| (pid, stat.ppid))
        };
        let mut claimed: Vec<(Pid, Pid)> = self.census.0.iter().filter_map(is_claimed).collect();
        claimed.sort_unstable();
        let own_line: HashSet<Pid> = ancestry(own_pid()).collect();
        claimed.retain(|(pid, _)| !own_line.contains(pid));
        let pids: HashSet<Pid> = claimed.iter().map(|&(pid, _)| pid).collect();
        let is_top = |&(pid, parent): &(Pid, Pid)| {
            !self.is_hangdogs(pid) && !ancestry(parent).any(|above| pids.contains(&above) || Some(above) == self.keeper)
        };
        claimed.retain(is_top);

        let mut tree = Vec::new();
        for (top, parent) in claimed {
            tree.push((top, parent));
            tree.extend(sweep::without(proc::descendants(top), |pid| self.is_hangdogs(pid)));
            self.note_arrival(top, parent);
        }
        self.members = tree.iter().filter_map(|&(pid, _)| Some((pid, self.census.0.get(&pid)?.started))).collect();
        tree
    }

    fn note_arrival(&mut self, pid: Pid, parent: Pid) {
        if self.arrivals.iter().any(|known| known.pid == pid) {
            return;
        } else if self.arrivals.len() >= MOST_ARRIVALS {
            self.arrivals.retain(|known| self.members.contains_key(&known.pid));
        }
        let origin = self.census.0.get(&pid).and_then(|known| known.origin.clone()).unwrap_or_default();
        self.arrivals.push(Arrival { pid, parent, ticket: origin.ticket, task: origin.task, tasks: origin.tasks });
    }
}
