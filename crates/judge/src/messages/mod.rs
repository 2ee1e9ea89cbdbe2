//! Who waits for which message, among ranks of MPI whose calls were recorded.

pub mod disagreement;
mod mail;
pub mod near_misses;
mod standing;

pub use mail::Unreceived;
pub use standing::Standing;

use crate::classified::ClassifiedScene;
use crate::phrases::listed_with;
use crate::{cast, threads};
use hangdog_model::{
    Communicator, MpiAction, MpiCall, MpiOperation, MpiRank, MpiStage, Pid, Process, Thread, WaitKind, library_call,
    user_frame,
};
use hangdog_runtimes::{Role, any_has};
use mail::Mail;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

pub struct Rank<'a> {
    pub process: &'a Process,
    pub ledger: &'a MpiRank,
    /// By its id, the place of each of its communicators.
    places: HashMap<u64, usize>,
    /// It is in `MPI_Finalize` or past it, and so will send and receive nothing more.
    pub has_left: bool,
}

impl<'a> Rank<'a> {
    fn communicator(&self, id: u64) -> Option<&'a Communicator> {
        Some(&self.ledger.communicators[*self.places.get(&id)?])
    }

    pub fn id_of(&self, operation: &MpiOperation) -> u64 {
        self.ledger.communicators[operation.communicator].id
    }
}

/// A thread that waits in a recorded call.
pub struct Wait<'a> {
    pub rank: u32,
    pub tid: Pid,
    pub call: &'a MpiCall,
    /// The operations that hold it up, each with the ranks that it lacks.
    pub lacking: Vec<(&'a MpiOperation, Rc<[u32]>)>,
    /// The same for every operation of the call.
    standings: Vec<Standing>,
}

/// The ranks of one `MPI_COMM_WORLD`.
pub struct World<'a> {
    pub ranks: BTreeMap<u32, Rank<'a>>,
    pub waits: Vec<Wait<'a>>,
    mail: Mail,
}

/// Whether a thread that is in no recorded call could yet make one, without another thread of its rank waking it first.
fn may_call(process: &Process, thread: &Thread) -> bool {
    let is_unknown = thread.python.is_some() || thread.stack.is_empty() || thread.tid == process.pid;
    let runs_the_program = (user_frame(&thread.stack).is_some() || is_unknown) && !cast::is_known_helper(thread);
    let is_held_by_its_own =
        matches!(threads::wait_kind(thread), Some(WaitKind::Join | WaitKind::Lock | WaitKind::Condition))
            && threads::timeout(thread).is_none()
            && thread
                .wait
                .iter()
                .flat_map(|wait| &wait.peers)
                .all(|peer| process.threads.iter().any(|it| it.tid == *peer));
    (runs_the_program || threads::awaits_timer(process, thread))
        && !is_held_by_its_own
        && thread.state != hangdog_model::ThreadState::Dead
}

impl<'a> World<'a> {
    /// There is none where no call was recorded, or where the scene holds several jobs of MPI.
    pub fn of(case: &ClassifiedScene<'a>) -> Option<World<'a>> {
        let mut ranks = BTreeMap::new();
        for process in &case.scene.processes {
            let Some(ledger) = process.mpi.as_deref() else { continue };
            let places = ledger.communicators.iter().enumerate().map(|(place, it)| (it.id, place)).collect();
            // The program may be called back from `MPI_Finalize`, and may then make calls.
            let is_inside = |it: &Thread| it.mpi.is_none() && any_has(library_call(&it.stack), Role::Mpi);
            let has_left = match ledger.stage {
                MpiStage::Finalizing => process.threads.iter().any(is_inside),
                stage => stage == MpiStage::Finalized,
            };
            let is_twice = ranks.insert(ledger.rank, Rank { process, ledger, places, has_left }).is_some();
            (!is_twice && process.rank.is_none_or(|rank| rank == ledger.rank)).then_some(())?;
        }
        let mut world = World { mail: Mail::sort(&ranks), ranks, waits: Vec::new() };
        let mut known = HashMap::new();
        let threads =
            world.ranks.iter().flat_map(|(&rank, it)| it.process.threads.iter().map(move |thread| (rank, thread)));
        let waiting = threads.filter(|(_, thread)| case.activity(thread.tid).is_waiting());
        let waits = waiting.filter_map(|(rank, it)| Some(world.wait(rank, it.tid, it.mpi.as_deref()?, &mut known)));
        world.waits = waits.collect();
        Some(world).filter(|world| !world.ranks.is_empty())
    }

    /// The ranks that could yet act, were it only by ending a wait of their own. The rest never will.
    pub fn able(&self) -> BTreeSet<u32> {
        let is_sure = |wait: &&Wait| !wait.call.only_tests;
        let blocked = BTreeSet::from_iter(self.waits.iter().filter(is_sure).map(|wait| wait.tid));
        let is_free = |rank: &Rank| {
            rank.process.threads.iter().any(|thread| !blocked.contains(&thread.tid) && may_call(rank.process, thread))
                || !rank.process.threads.iter().any(|thread| blocked.contains(&thread.tid))
        };
        let mut able =
            BTreeSet::from_iter(self.ranks.iter().filter(|(_, it)| !it.has_left && is_free(it)).map(|it| *it.0));
        // Freedom passes along a chain of ranks in one sweep or its reverse.
        let mut waits = Vec::from_iter(self.waits.iter().filter(is_sure));
        loop {
            let before = able.len();
            for wait in &waits {
                if !able.contains(&wait.rank)
                    && wait.can_end(&|rank| able.contains(&rank) || !self.ranks.contains_key(&rank))
                {
                    able.insert(wait.rank);
                }
            }
            if able.len() == before {
                return able;
            }
            waits.reverse();
        }
    }

    pub fn has_left(&self, rank: u32) -> bool {
        self.ranks.get(&rank).is_some_and(|it| it.has_left)
    }

    /// The messages that no receive has taken, or could take.
    pub fn unreceived(&self) -> impl Iterator<Item = &Unreceived> {
        self.mail.unreceived.iter().filter(|it| it.count > 0)
    }

    /// Completes "rank 1 is ...": `in MPI_Recv for tag 42 from rank 0`.
    pub fn words(&self, wait: &Wait) -> String {
        let ledger = self.ranks[&wait.rank].ledger;
        let all = || Vec::from_iter(&wait.call.operations);
        let told =
            Some(Vec::from_iter(wait.lacking.iter().map(|it| it.0))).filter(|it| !it.is_empty()).unwrap_or_else(all);
        let part = |it: &&MpiOperation| {
            let link = match it.action {
                MpiAction::Collective { .. } if it.function == wait.call.function => "",
                MpiAction::Send { .. } => "to send ",
                _ => "for ",
            };
            format!("{link}{}{}", MpiRank::envelope(it), ledger.on(it.communicator))
        };
        let parts =
            listed_with(&Vec::from_iter(told.iter().map(part)), if wait.call.needs_only_one { "or" } else { "and" });
        match &wait.call.function {
            function if parts.starts_with(function) => format!("in {parts}"),
            function if wait.call.only_tests => format!("polling {function} {parts}"),
            function => format!("in {function} {parts}").trim_end().to_owned(),
        }
    }
}

/// What keeps the recorded calls from proving anything.
pub fn blind_spot(case: &ClassifiedScene) -> Option<String> {
    let mut ledgers = case.scene.processes.iter().filter_map(|process| process.mpi.as_ref()).peekable();
    ledgers.peek()?;
    if World::of(case).is_none() {
        return Some("several jobs of MPI run side by side, so their messages were not matched".to_owned());
    }
    let has_lost_count = ledgers.any(|it| it.is_incomplete || it.communicators.iter().any(|it| it.is_incomplete));
    has_lost_count.then(|| "the recorder lost count of some of MPI's messages, so those prove nothing".to_owned())
}
