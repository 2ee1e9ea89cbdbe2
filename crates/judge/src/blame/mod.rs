//! Names the culprit of a stall. The rules run from the surest to the least sure, and the first that applies wins.

pub mod collectives;
mod launches;
mod left_behind;
mod messages;
mod parted;
mod parties;
pub mod recorded;
mod runtimes;
mod vote;

use crate::graph;
use hangdog_model::Kind;
pub use left_behind::{awaited_ranks, stuck_peers};

use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::phrases::listed;
use crate::threads;
use crate::{devices, failure, reasons};
use hangdog_model::{Certainty, Culprit, Ending, Finding, Pid, Position, Process, Verdict, WaitKind};
use hangdog_runtimes::{Role, any_has};
use std::collections::{HashMap, HashSet};
use vote::{Choice, Party};

pub struct Blame {
    kind: Kind,
    singles_nobody_out: bool,
    certainty: Certainty,
    summary: String,
    threads: Vec<Pid>,
    dead: Vec<Ending>,
    /// What more the rule that made it has to say.
    reasons: Vec<String>,
    /// It rests on the arguments of MPI's calls, which say more than a comparison of histories can.
    is_from_messages: bool,
}

fn leads(parties: &[Party]) -> Vec<Pid> {
    parties.iter().map(Party::lead).collect()
}

impl Blame {
    fn on_threads(threads: Vec<Pid>, summary: String) -> Blame {
        Blame {
            kind: Kind::Stall,
            singles_nobody_out: false,
            certainty: Certainty::Suspected,
            summary,
            threads,
            dead: Vec::new(),
            reasons: Vec::new(),
            is_from_messages: false,
        }
    }

    fn stall(case: &ClassifiedScene, parties: &[Party], summary: String) -> Blame {
        Blame::on_threads(parties.iter().flat_map(|party| parties::with_helpers(case, party)).collect(), summary)
    }

    /// Marks a blame whose culprits are only those that could not be ruled out.
    fn undecided(self) -> Blame {
        Blame {
            singles_nobody_out: true,
            summary: format!("{}; the evidence singles nobody out", self.summary),
            ..self
        }
    }

    fn proven(self, kind: Kind) -> Blame {
        Blame { kind, certainty: Certainty::Proven, ..self }
    }

    fn from_choice(case: &ClassifiedScene, choice: Choice, suspects: &[Party], everyone: &[Party]) -> Blame {
        let (Choice::Stuck(chosen) | Choice::Odd(chosen)) = &choice else {
            return Blame::stall(case, suspects, case.clauses(&leads(suspects))).undecided();
        };
        let blamed: HashSet<Pid> = chosen.iter().map(Party::lead).collect();
        let rest: Vec<Pid> = leads(everyone).into_iter().filter(|lead| !blamed.contains(lead)).collect();
        let own: Vec<Pid> = chosen.iter().flat_map(|party| party.leads.clone()).collect();
        let summary = match choice {
            _ if rest.is_empty() => case.clauses(&own),
            Choice::Odd(_) => {
                format!("going by their stacks alone: {}, whereas {}", case.clauses(&own), case.clauses(&rest))
            }
            _ => format!("{}, while {}", case.clauses(&own), case.clauses(&rest)),
        };
        Blame::stall(case, chosen, summary)
    }
}

pub fn diagnose(case: &ClassifiedScene) -> Finding {
    finding(case, find(case))
}

fn finding(case: &ClassifiedScene, blame: Blame) -> Finding {
    let (blame, parting) = parted::sharpen(case, blame);
    let mut finding = Finding { parting, ..Finding::new(Verdict::Hang, blame.kind, blame.summary) };
    finding.reasons = [blame.reasons, reasons::of_hang(case, blame.kind, &blame.threads, &blame.dead)].concat();
    finding.singles_nobody_out = blame.singles_nobody_out;
    finding.certainty = Some(blame.certainty);
    let dead = blame.dead.iter().map(|ending| failure::culprit(case.scene, ending));
    let live = case.culprits(&blame.threads, |tid| case.doing_where(tid));
    finding.culprits = dead.chain(live).collect::<Vec<Culprit>>();
    finding.groups = case.groups(&blame.threads);
    let of_blamed = blame.threads.iter().flat_map(|tid| case.cast.ancestry(case.threads[tid].0));
    let in_tests = case.scene.processes.iter().filter(|process| process.position.is_in_test());
    let positions = blame
        .dead
        .iter()
        .map(|ending| &ending.position)
        .chain(of_blamed.chain(in_tests).map(|process| &process.position));
    finding.position = positions.fold(Position::default(), Position::or);
    finding.blind_spots = case.blind_spots();
    let processes = Vec::from_iter(blame.threads.iter().map(|tid| case.threads[tid].0.pid));
    devices::add_evidence(case.scene, &processes, &mut finding);
    finding
}

fn find(case: &ClassifiedScene) -> Blame {
    let ranks = parties::ranks(case);
    let blame = dead_ranks(case, &ranks, Ending::is_bad)
        .or_else(|| stopped(case, |process| process.rank.is_some() || case.cast.is_launcher(process)))
        .or_else(|| lock_cycle(case))
        .or_else(|| runtimes::respawning_pool(case))
        .or_else(|| departed_ranks(case, &ranks))
        .or_else(|| recorded::blame(case, &ranks))
        .or_else(|| messages::blame(case, &ranks))
        .or_else(|| launches::blame(case, &ranks))
        .or_else(|| faulty_devices(case, &ranks))
        .or_else(|| collectives::blame(case, &ranks))
        .or_else(|| runtimes::task_cycle(case))
        .unwrap_or_else(|| if ranks.is_empty() { among_processes(case) } else { among_ranks(case, &ranks) });
    // Any other stopped process may be a bystander, and is blamed only for want of a better explanation.
    let is_unexplained = blame.certainty == Certainty::Suspected;
    stopped(case, |_| is_unexplained).unwrap_or(blame)
}

/// Whether a thread that the job cannot end without waits, with no timeout, on a cycle of locks with known owners.
pub fn has_fatal_lock_cycle(case: &ClassifiedScene) -> bool {
    let mains =
        case.scene.processes.iter().filter(|process| case.cast.leads_rank(process)).chain(case.scene.processes.first());
    let sure_edges = |tid: Pid| {
        let thread = case.threads[&tid].1;
        let has_owner = matches!(threads::wait_kind(thread), Some(WaitKind::Lock | WaitKind::Join | WaitKind::Child));
        let awaited = graph::awaited(case, tid);
        if has_owner && awaited.len() == 1 && threads::timeout(thread).is_none() { awaited } else { Vec::new() }
    };
    let starts = mains.map(|process| process.pid).filter(|pid| case.threads.contains_key(pid));
    graph::terminals(starts, sure_edges).iter().any(|end| end.is_cycle)
}

/// Whether no side thread's work could end the stall. `busy` are the processes in which one may be running the user's code.
pub fn is_beyond_help(case: &ClassifiedScene, busy: &HashSet<Pid>) -> bool {
    let ranks = parties::ranks(case);
    let blame = find(case);
    let process_of = |tid: &Pid| case.threads[tid].0.pid;
    let main_is_caught = || {
        let mains = case
            .with(Activity::is_waiting)
            .filter(|(process, thread)| thread.tid == process.pid)
            .map(|(_, thread)| thread.tid);
        // Any thread may release one of Python's locks.
        let may_be_released = |tid: &Pid| case.threads[tid].1.python.is_some() && busy.contains(&process_of(tid));
        graph::terminals(mains, |tid| graph::lock_owners(case, tid))
            .iter()
            .any(|end| end.is_cycle && end.members.len() > 1 && !end.members.iter().any(may_be_released))
    };
    // A rank's side thread may yet send a message, or make a call on another of MPI's communicators.
    let is_open_to_threads = |party: &Party| {
        let is_in_mpi = any_has(&case.threads[&party.lead()].1.stack, Role::Mpi);
        is_in_mpi || collectives::call(case, party).is_some_and(|call| call.is_point_to_point)
    };
    let may_be_answered =
        ranks.iter().any(|party| busy.contains(&process_of(&party.lead()))) && ranks.iter().any(is_open_to_threads);
    match blame.kind {
        Kind::CollectiveMismatch => !may_be_answered,
        Kind::DeadPeer => !may_be_answered && all_need_everyone(case, &ranks) && blame.dead.iter().any(Ending::is_bad),
        Kind::LockCycle => blame.certainty == Certainty::Proven && main_is_caught(),
        _ => false,
    }
}

/// Any other wait between the living may be ended by the living.
fn all_need_everyone(case: &ClassifiedScene, parties: &[Party]) -> bool {
    let needs_everyone = |party| collectives::is_communicating(case, party) || vote::is_at_a_barrier(case, party);
    !parties.is_empty() && parties.iter().all(needs_everyone)
}

/// Ranks of the same launch as the living ones that have ended as `counts` says, and were not started again.
fn ended_ranks<'a>(case: &ClassifiedScene<'a>, ranks: &[Party], counts: fn(&Ending) -> bool) -> Vec<&'a Ending> {
    let leaders = case.scene.processes.iter().filter(|process| case.cast.leads_rank(process));
    let launchers: HashSet<Pid> = leaders.map(|leader| leader.parent).collect();
    let living: HashSet<Option<u32>> = ranks.iter().map(|party| party.rank).collect();
    let is_gone = |ending: &&Ending| ending.leads_rank && !living.contains(&ending.rank);
    // Each host may have a launcher of its own. The last to have had a number of this job is then its rank.
    let world_size = case.scene.processes.iter().filter_map(|process| process.world_size).max();
    let numbered = case.scene.ended.iter().filter(|ending| ending.leads_rank && ending.rank < world_size);
    let last: HashMap<Option<u32>, Pid> = numbered.map(|ending| (ending.rank, ending.pid)).collect();
    let is_kin = |ending: &&Ending| {
        launchers.contains(&ending.parent)
            || ranks.is_empty() && case.cast.by_pid.contains_key(&ending.parent)
            || case.scene.spans_hosts() && !case.is_partly_unseen() && last.get(&ending.rank) == Some(&ending.pid)
    };
    case.scene.ended.iter().filter(is_gone).filter(is_kin).filter(|ending| counts(ending)).collect()
}

fn dead_ranks(case: &ClassifiedScene, ranks: &[Party], counts: fn(&Ending) -> bool) -> Option<Blame> {
    let dead = failure::without_fallout(ended_ranks(case, ranks, counts));
    // With no rank left, a stall long after they ended is the launcher's own.
    let is_unreaped = |ending: &&Ending| case.cast.by_pid.contains_key(&ending.pid);
    (!dead.is_empty() && (!ranks.is_empty() || dead.iter().any(is_unreaped)))
        .then(|| on_the_dead(case, &dead, &leads(ranks)))
}

/// Ranks that left without an error while the rest still wait for a peer.
fn departed_ranks(case: &ClassifiedScene, ranks: &[Party]) -> Option<Blame> {
    let all_wait_for_peers = !ranks.is_empty() && ranks.iter().all(|party| parties::waits_for_peers(case, party));
    dead_ranks(case, ranks, |_| true).filter(|blame| all_wait_for_peers && blame.dead.len() <= ranks.len())
}

fn on_the_dead(case: &ClassifiedScene, dead: &[&Ending], waiting: &[Pid]) -> Blame {
    let fate = |ending: &&Ending| format!("{} {}", failure::name(case.scene, ending), failure::fate(ending));
    let fates = listed(&dead.iter().map(fate).collect::<Vec<_>>());
    let summary =
        if waiting.is_empty() { fates } else { format!("{fates}, and {}", case.clause(waiting, "still waiting")) };
    Blame { dead: dead.iter().copied().cloned().collect(), ..Blame::on_threads(Vec::new(), summary) }
        .proven(Kind::DeadPeer)
}

fn stopped(case: &ClassifiedScene, counts: impl Fn(&Process) -> bool) -> Option<Blame> {
    let stopped = case
        .with(|activity| activity == Activity::Stopped)
        .filter(|(process, thread)| thread.tid == process.pid && counts(process));
    let stopped: Vec<Pid> = stopped.map(|(_, thread)| thread.tid).collect();
    let may_go_on = stopped.iter().all(|tid| case.cast.may_be_continued(case.threads[tid].0));
    let certainty = if may_go_on { Certainty::Suspected } else { Certainty::Proven };
    let blame = || Blame::on_threads(stopped.clone(), case.clauses(&stopped)).proven(Kind::Stopped);
    (!stopped.is_empty()).then(|| Blame { certainty, ..blame() })
}

/// Ranks that wait for a device which has reported a fault.
fn faulty_devices(case: &ClassifiedScene, ranks: &[Party]) -> Option<Blame> {
    let faulty = case.scene.devices.iter().filter(|reading| !reading.faults.is_empty() && !reading.device.is_adapter);
    let users: HashSet<Pid> = faulty.flat_map(|reading| &reading.users).copied().collect();
    let waits_for_one = |party: &&Party| {
        users.contains(&case.threads[&party.lead()].0.pid) && case.awaited_runtime(party.lead()).is_some()
    };
    let struck: Vec<Party> = ranks.iter().filter(waits_for_one).cloned().collect();
    let summary = || format!("{}, and that device has reported a fault", case.clauses(&leads(&struck)));
    (!struck.is_empty()).then(|| Blame::stall(case, &struck, summary()))
}

fn lock_cycle(case: &ClassifiedScene) -> Option<Blame> {
    let waiters = case.with(Activity::is_waiting).map(|(_, thread)| thread.tid);
    let cycles = graph::terminals(waiters, |tid| graph::lock_owners(case, tid)).into_iter().filter(|end| end.is_cycle);
    let members: Vec<Pid> = cycles.flat_map(|cycle| cycle.members).collect();
    let summary = match members.len() {
        0 => return None,
        1 => format!("{}, and holds that lock itself", case.clauses(&members)),
        _ => format!("each holds what another needs: {}", case.clauses(&members)),
    };
    // An alarm's handler can raise a Python thread out of its wait, and is the only timeout that a file lock has.
    let may_be_interrupted = members.iter().any(|tid| {
        let (process, thread) = case.threads[tid];
        let is_python_main = thread.python.is_some() && thread.tid == process.pid;
        threads::may_get_alarm(process, thread)
            && (is_python_main || threads::wait_kind(thread) == Some(WaitKind::FileLock))
    });
    let blame = Blame::on_threads(members, summary).proven(Kind::LockCycle);
    Some(if may_be_interrupted { Blame { certainty: Certainty::Suspected, ..blame } } else { blame })
}

/// Whether each of these threads waits for a known peer and nothing else.
fn is_closed_cycle(case: &ClassifiedScene, tids: &[Pid]) -> bool {
    let is_closed = |&tid: &Pid| {
        let is_blocked = matches!(case.activity(tid), Activity::Blocked | Activity::Listening);
        let (process, thread) = case.threads[&tid];
        // An alarm is the only way to give a file lock a timeout.
        let may_time_out =
            threads::wait_kind(thread) == Some(WaitKind::FileLock) && threads::may_get_alarm(process, thread);
        is_blocked
            && !may_time_out
            && !graph::awaited(case, tid).is_empty()
            && thread.wait.as_ref().is_some_and(|wait| !wait.outside)
    };
    tids.iter().all(is_closed)
}

fn wait_cycle(case: &ClassifiedScene, mut members: Vec<Pid>) -> Blame {
    // A thread that joins another only passes the wait on.
    members.retain(|tid| threads::wait_kind(case.threads[tid].1) != Some(WaitKind::Join));
    let summary = match members.len() {
        1 => format!("{}, and only it holds the other end", case.clauses(&members)),
        _ => format!("they wait for each other: {}", case.clauses(&members)),
    };
    Blame::on_threads(members, summary).proven(Kind::WaitCycle)
}

fn among_ranks(case: &ClassifiedScene, ranks: &[Party]) -> Blame {
    // Ranks may all be waiting for a process that is none of them, such as a launcher that does not read their output.
    let ends = graph::terminals(leads(ranks), |tid| graph::awaited(case, tid));
    let members: Vec<Pid> = ends.iter().flat_map(|end| end.members.clone()).collect();
    let is_unranked = |tid: &Pid| case.threads[tid].0.rank.is_none();
    let writes = |tid: &Pid| threads::wait_kind(case.threads[tid].1) == Some(WaitKind::Write);
    let writes_to_unranked = |tid: &Pid| writes(tid) && graph::awaited(case, *tid).iter().all(is_unranked);
    let is_cycle = ends.iter().all(|end| end.is_cycle) && is_closed_cycle(case, &members);
    if is_cycle && members.iter().any(writes_to_unranked) {
        return wait_cycle(case, members.into_iter().filter(|tid| is_unranked(tid) || writes(tid)).collect());
    } else if members.iter().all(is_unranked) {
        return Blame::on_threads(
            members.clone(),
            format!("{}, while {}", case.clauses(&members), case.clauses(&leads(ranks))),
        );
    }
    let (suspects, wait_for_each_other) = vote::without_victims(case, ranks);
    let blame = Blame::from_choice(case, vote::choose(case, &suspects, ranks), &suspects, ranks);
    let has_own_cycle = suspects.iter().all(|party| party.leads.len() > 1);
    if is_cycle && (wait_for_each_other || has_own_cycle) {
        Blame { summary: format!("the waits form a cycle; {}", blame.summary), ..blame }.proven(Kind::WaitCycle)
    } else {
        blame
    }
}

fn among_processes(case: &ClassifiedScene) -> Blame {
    let ends = parties::process_terminals(case);
    if let Some(cycle) = ends.iter().find(|end| end.is_cycle && is_closed_cycle(case, &end.members)) {
        return dead_child(case, &cycle.members).unwrap_or_else(|| wait_cycle(case, cycle.members.clone()));
    }
    let suspects: Vec<Party> = ends.iter().map(|end| Party { rank: None, leads: end.members.clone() }).collect();
    if suspects.is_empty() {
        return Blame::on_threads(Vec::new(), "everything waits".to_owned()).undecided();
    }
    let waiting: Vec<Pid> = suspects.iter().flat_map(|party| party.leads.clone()).collect();
    dead_child(case, &waiting)
        .or_else(|| departed_sibling(case, &suspects))
        .unwrap_or_else(|| Blame::from_choice(case, vote::choose(case, &suspects, &suspects), &suspects, &suspects))
}

/// A worker that ended badly, where its parent or its siblings are the ones left waiting. It must have been a pool's,
/// or have gone just as they began to wait: a job may well outlive a helper that failed.
fn dead_child(case: &ClassifiedScene, waiting: &[Pid]) -> Option<Blame> {
    const LAG_SECONDS: f64 = 2.0;
    let was_needed = |ending: &Ending, tid: &Pid| {
        let (process, thread) = case.threads[tid];
        let is_kin = ending.parent == process.pid || ending.parent == process.parent;
        let in_pool = graph::is_in(thread, Role::ProcessPool);
        let is_unreaped = case.cast.by_pid.contains_key(&ending.pid);
        let is_recent = ending.ended_seconds > case.scene.at_seconds - thread.idle_seconds - LAG_SECONDS;
        let is_twin = ending.name == process.name && (is_recent || case.activity(*tid) != Activity::Blocked);
        is_kin
            && (in_pool && (is_unreaped || failure::is_violent(ending) || is_twin && ending.exception.is_some())
                || is_unreaped && is_twin)
    };
    let dead =
        case.scene.ended.iter().filter(|ending| ending.is_bad() && waiting.iter().any(|tid| was_needed(ending, tid)));
    let dead = failure::without_fallout(dead.collect());
    (!dead.is_empty()).then(|| on_the_dead(case, &dead, waiting))
}

/// A worker that left without an error, while all its twins wait at a barrier.
fn departed_sibling(case: &ClassifiedScene, waiting: &[Party]) -> Option<Blame> {
    let first = case.threads[&waiting.first()?.lead()].0;
    let is_twin = |parent: Pid, name: &String| parent == first.parent && *name == first.name;
    let are_twins = waiting.iter().map(|party| case.threads[&party.lead()].0).all(|one| is_twin(one.parent, &one.name));
    // It was started among them, and is not one of an earlier batch.
    let is_contemporary = |pid: Pid| case.cast.by_pid.contains_key(&pid) || pid > first.pid;
    let gone: Vec<&Ending> = case
        .scene
        .ended
        .iter()
        .filter(|ending| is_twin(ending.parent, &ending.name) && is_contemporary(ending.pid))
        .collect();
    let is_missed = are_twins && (1..waiting.len()).contains(&gone.len()) && all_need_everyone(case, waiting);
    let blame = is_missed.then(|| on_the_dead(case, &gone, &leads(waiting)))?;
    Some(Blame { kind: Kind::Stall, certainty: Certainty::Suspected, ..blame })
}
