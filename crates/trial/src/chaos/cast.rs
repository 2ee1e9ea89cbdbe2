//! Who is in the job just now, and which of them a recipe's victim stands for.

use crate::sweep::own_pid;
use hangdog_model::Pid;
use hangdog_model::recipe::{Victim, plain_name};
use hangdog_probe::Syscall;
use hangdog_probe::ranks::Environment;
use hangdog_sys::helper::KEEPER_NAME;
use hangdog_sys::proc;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

/// How long a new process is looked at again, in case it has started another program.
const YOUTH: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Member {
    pid: Pid,
    name: String,
    /// How many of that name come before it.
    ordinal: u32,
    rank: Option<u32>,
    environment: Environment,
    threads: Vec<Pid>,
    born: Instant,
    /// It only waits for its children, so stalling it would change nothing.
    is_idle_parent: bool,
}

impl Member {
    fn victim(&self) -> Victim {
        self.rank.map_or_else(|| Victim::Process(self.name.clone(), self.ordinal), Victim::Rank)
    }
}

/// Threads that are stalled together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Party {
    /// Stays the same while the party lives.
    pub leader: Pid,
    /// What a recipe would call it.
    pub name: Victim,
    pub rank: Option<u32>,
    /// Each with its process.
    pub threads: Vec<(Pid, Pid)>,
}

impl Party {
    fn of<'a>(members: impl IntoIterator<Item = &'a Member>) -> Option<Party> {
        let mut members = members.into_iter().peekable();
        let first = *members.peek()?;
        let threads = members.flat_map(|member| member.threads.iter().map(|&tid| (member.pid, tid))).collect();
        Some(Party { leader: first.pid, name: first.victim(), rank: first.rank, threads })
    }

    pub fn thread_by_thread(self) -> impl Iterator<Item = Party> {
        self.threads.into_iter().map(move |(pid, tid)| Party {
            leader: tid,
            name: self.name.clone(),
            rank: self.rank,
            threads: vec![(pid, tid)],
        })
    }
}

/// The descendants of this process, parents first.
pub struct Cast {
    members: Vec<Member>,
    own: Environment,
}

impl Cast {
    pub fn new() -> Cast {
        Cast { members: Vec::new(), own: Environment::at_exec(own_pid()).unwrap_or_default() }
    }

    /// Says whether anyone has joined, or is yet to.
    pub fn refresh(&mut self) -> bool {
        let before = self.all_threads();
        let mut known: HashMap<Pid, Member> = self.members.drain(..).map(|member| (member.pid, member)).collect();
        let mut places: HashMap<Pid, usize> = HashMap::new();
        let mut namesakes: HashMap<String, u32> = HashMap::new();
        for (pid, parent) in crate::sweep::job_tree() {
            // Until it has started the job's program it is a part of the keeper, which waits for it.
            let Some(stat) = proc::stat(pid).filter(|stat| stat.comm != KEEPER_NAME && !proc::is_zombie(stat)) else {
                continue;
            };
            let (name, above) = (plain_name(&stat.comm), places.get(&parent).map(|&at| &self.members[at]));
            let inherited = above.map_or(&self.own, |above| &above.environment);
            let mut member = known.remove(&pid).unwrap_or_else(|| Member {
                pid,
                name: String::new(),
                ordinal: 0,
                rank: above.and_then(|above| above.rank),
                environment: inherited.clone(),
                threads: Vec::new(),
                born: Instant::now(),
                is_idle_parent: false,
            });
            let may_have_changed = member.name != name || member.born.elapsed() < YOUTH;
            if let Some(environment) = may_have_changed.then(|| Environment::at_exec(pid)).flatten() {
                member.rank = environment.rank_given_by(inherited).map(|rank| rank.number).or(member.rank);
                member.environment = environment;
            }
            member.ordinal = *namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            (member.name, member.threads) = (name, if stat.num_threads == 1 { vec![pid] } else { proc::threads(pid) });
            let awaits_children = |call: Syscall| [libc::SYS_wait4, libc::SYS_waitid].contains(&call.number);
            member.is_idle_parent =
                stat.num_threads == 1 && stat.state == 'S' && Syscall::read(pid, pid).is_some_and(awaits_children);
            places.insert(pid, self.members.len());
            self.members.push(member);
        }
        before.is_empty() || self.all_threads().len() > before.len()
    }

    pub fn all_threads(&self) -> Vec<(Pid, Pid)> {
        Party::of(&self.members).map(|party| party.threads).unwrap_or_default()
    }

    fn each(&self) -> Vec<Party> {
        let mut ranks: BTreeMap<u32, Vec<&Member>> = BTreeMap::new();
        for member in &self.members {
            member.rank.into_iter().for_each(|rank| ranks.entry(rank).or_default().push(member));
        }
        match ranks.len() {
            0 | 1 => self
                .members
                .iter()
                .filter(|member| !member.is_idle_parent)
                .filter_map(|member| Party::of([member]))
                .collect(),
            _ => ranks.into_values().filter_map(Party::of).collect(),
        }
    }

    pub fn parties(&self, victim: &Victim) -> Vec<Party> {
        let members = self.members.iter();
        match victim {
            Victim::Rank(rank) => Party::of(members.filter(|member| member.rank == Some(*rank))).into_iter().collect(),
            Victim::Process(name, ordinal) => {
                Party::of(members.filter(|member| member.name == *name).nth(*ordinal as usize)).into_iter().collect()
            }
            Victim::Thread(ordinal) => members
                .filter(|member| member.threads.len() > 1)
                .filter_map(|member| Party::of([member])?.thread_by_thread().nth(*ordinal as usize))
                .collect(),
            Victim::Each => self.each(),
            Victim::Threads => self.each().into_iter().flat_map(Party::thread_by_thread).collect(),
        }
    }

    /// Those that can be named one by one.
    pub fn victims(&self) -> Vec<Victim> {
        let active = self.members.iter().filter(|member| member.rank.is_some() || !member.is_idle_parent);
        let mut victims: Vec<Victim> = active.map(Member::victim).collect();
        let most_threads = self.members.iter().map(|member| member.threads.len() as u32).max().filter(|&most| most > 1);
        victims.extend((0..most_threads.unwrap_or(0)).map(Victim::Thread));
        victims.sort();
        victims.dedup();
        victims
    }
}
