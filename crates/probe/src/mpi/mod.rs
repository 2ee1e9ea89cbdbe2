//! Reads the ledger that the recorder keeps in a rank of MPI.
//!
//! The job could have written over it, so nothing in it is trusted to be in range.

mod datatypes;
mod history;

use crate::memory::Memory;
use crate::native::Binaries;
use bytemuck::Pod;
use hangdog_model::{Communicator, Flow, Frame, MpiAction, MpiCall, MpiOperation, MpiRank, MpiStage, Pid, TagSums};
use hangdog_mpi::functions::{Among, FUNCTIONS, Shape};
use hangdog_mpi::ledger::{self, ANY, Caller, Ledger, NULL_REQUEST, Operation, action, stage};
use hangdog_runtimes::{Role, symbol_has};
use std::collections::HashMap;

const MOST_RANKS: u64 = 1 << 22;
/// Of those that the rank has freed, only so many are given.
const MOST_FREED: usize = 16;
const _: () = assert!(ledger::TAG_CLASSES == Flow::TAG_CLASSES as u64);

fn read_array<T: Pod>(memory: &Memory, address: u64, count: usize) -> Option<Vec<T>> {
    let bytes = memory.read(address, count * size_of::<T>());
    (bytes.len() == count * size_of::<T>()).then(|| bytemuck::pod_collect_to_vec(&bytes))
}

fn address_of_ledger(memory: &Memory, binaries: &Binaries) -> Option<u64> {
    let mut code = memory.mappings.iter().filter(|mapping| mapping.executable);
    let (binary, bias) = binaries.at(memory, code.find(|it| symbol_has(&it.path, "", Role::RecordsMpi))?)?;
    memory.read_u64(binary.variable(hangdog_mpi::LEDGER_SYMBOL)?.wrapping_add(bias)).filter(|&address| address != 0)
}

/// A rank's count of the operations that it has begun, which costs one small read.
pub struct MpiCounter(Memory, u64);

impl MpiCounter {
    /// There is none for a process that has no ledger, or has none yet.
    pub fn open(pid: Pid) -> Option<MpiCounter> {
        let memory = Memory::open(pid);
        let ledger = address_of_ledger(&memory, &Binaries::default())?;
        Some(MpiCounter(memory, ledger + std::mem::offset_of!(Ledger, books.operations_begun) as u64))
    }

    pub fn read(&self) -> Option<u64> {
        self.0.read_u64(self.1)
    }
}

/// A rank, and the call of each of its threads by the thread's own id. `frames_at` describes a site, from
/// its address and its line of Python.
pub fn read(
    memory: &Memory,
    binaries: &Binaries,
    frames_at: &mut dyn FnMut(u64, Option<Frame>) -> Vec<Frame>,
) -> Option<(MpiRank, HashMap<Pid, MpiCall>)> {
    // It is read as words, since it is too large to pass through the stack.
    let mut words =
        read_array::<u64>(memory, address_of_ledger(memory, binaries)?, size_of::<Ledger>() / size_of::<u64>())?;
    let ledger: &mut Ledger = bytemuck::cast_slice_mut(&mut words).first_mut()?;
    ledger.settle();
    let ledger = &*ledger;
    (memory.outer_id(ledger.header.pid as Pid) == Some(memory.pid)).then_some(())?;
    let mut reader =
        Reader { ledger, memory, frames_at, rank: MpiRank::default(), known: HashMap::new(), sites: HashMap::new() };
    reader.add_communicators();
    reader.add_flows();
    let requests = (0..ledger::MOST_REQUESTS).filter(|&place| ledger.books.request_handles[place] != 0);
    let mut requests = Vec::from_iter(requests.filter_map(|place| reader.request(place)));
    requests.sort_by_key(|request| request.number);
    let calls = HashMap::from_iter(ledger.threads.iter().filter_map(|it| Some((it.tid as Pid, reader.call(it)?))));
    reader.add_collectives(&Vec::from_iter(requests.iter().chain(calls.values().flat_map(|call| &call.operations))));
    let rank = MpiRank {
        rank: ledger.books.communicators[0].own_rank.try_into().ok()?,
        stage: match ledger.header.stage {
            stage::FINALIZING => MpiStage::Finalizing,
            stage::FINALIZED => MpiStage::Finalized,
            _ => MpiStage::Running,
        },
        is_incomplete: ledger.header.is_incomplete != 0,
        forces_sync: ledger.header.forces_sync != 0,
        operations_begun: ledger.books.operations_begun,
        requests,
        ..reader.rank
    };
    Some((rank, calls))
}

struct Reader<'a> {
    ledger: &'a Ledger,
    memory: &'a Memory,
    frames_at: &'a mut dyn FnMut(u64, Option<Frame>) -> Vec<Frame>,
    rank: MpiRank,
    /// By its id, each communicator's place in `rank`, and its members' ranks in the world.
    known: HashMap<u64, (usize, Vec<u32>)>,
    /// The place of each site in the history.
    sites: HashMap<[u64; 2], usize>,
}

fn name_of(function: u64) -> String {
    format!("MPI_{}", FUNCTIONS.get(function as usize).map_or("", |function| function.name))
}

fn shape_of(function: u64) -> Option<Shape> {
    Some(FUNCTIONS.get(function as usize)?.shape)
}

impl Reader<'_> {
    fn add_communicators(&mut self) {
        let all = || self.ledger.books.communicators.iter().filter(|it| it.id != 0 && it.size <= MOST_RANKS);
        let freed = all().rev().filter(|it| it.handle == 0).take(MOST_FREED);
        for entry in all().filter(|it| it.handle != 0).chain(freed) {
            let members = match entry.members {
                0 => Some(Vec::from_iter(0..entry.size as u32)),
                address => read_array::<u32>(self.memory, address, entry.size as usize),
            };
            let Some(members) = members.filter(|all| all.iter().all(|&rank| u64::from(rank) < MOST_RANKS)) else {
                continue;
            };
            self.add_group(entry, &members);
            self.known.insert(entry.id, (self.rank.communicators.len(), members));
            let (id, collectives, is_incomplete) = (entry.id, entry.collectives, entry.is_incomplete != 0);
            self.rank.communicators.push(Communicator { id, collectives, is_incomplete, flows: Vec::new() });
        }
    }

    /// The rank in the world of a communicator's member.
    fn member(&self, communicator: u64, rank: i64) -> Option<u32> {
        self.known.get(&communicator)?.1.get(usize::try_from(rank).ok()?).copied()
    }

    fn add_flows(&mut self) {
        let sums = |sums: ledger::TagSums| TagSums(sums.count, sums.tags, sums.squares);
        for flow in
            self.ledger.books.flows.iter().filter(|flow| flow.communicator != 0 && flow.class < ledger::TAG_CLASSES)
        {
            let Some(peer) = self.member(flow.communicator, flow.peer) else { continue };
            let (class, sent, received) = (flow.class as u32, sums(flow.sent), sums(flow.received));
            let (last_sent_at, place) = (self.site(flow.last_sent_at), self.known[&flow.communicator].0);
            self.rank.communicators[place].flows.push(Flow { peer, class, sent, received, last_sent_at });
        }
    }

    /// It is `None` for one that does nothing, or is not known.
    fn operation(&mut self, it: &Operation) -> Option<MpiOperation> {
        let (peer, tag) = (self.member(it.communicator, it.peer), u32::try_from(it.tag).ok());
        let action = match (it.action, shape_of(it.function)?) {
            (action::SEND | action::SYNCHRONOUS_SEND, _) => {
                MpiAction::Send { to: peer?, tag: tag?, is_synchronous: it.action == action::SYNCHRONOUS_SEND }
            }
            (action::RECEIVE | action::PROBE, _) if peer.is_some() || it.peer == ANY => {
                MpiAction::Receive { from: peer, tag, only_probes: it.action == action::PROBE }
            }
            (action::COLLECTIVE, Shape::Collective(shape)) => {
                MpiAction::Collective { root: peer, needs_all: shape.needs_all }
            }
            _ => return None,
        };
        let (function, communicator) = (name_of(it.function), self.known.get(&it.communicator)?.0);
        Some(MpiOperation {
            function,
            communicator,
            action,
            number: it.number,
            site: self.site(it.site),
            is_inactive: false,
        })
    }

    fn request(&mut self, place: usize) -> Option<MpiOperation> {
        let request = self.ledger.books.requests.get(place).filter(|request| request.is_cancelled == 0)?;
        Some(MpiOperation { is_inactive: request.is_active == 0, ..self.operation(&request.operation)? })
    }

    fn call(&mut self, caller: &Caller) -> Option<MpiCall> {
        (caller.tid != 0 && (caller.frame != 0 || caller.tests_in_vain != 0)).then_some(())?;
        let (needs_only_one, only_tests) = match shape_of(caller.function)? {
            Shape::Wait { among, only_tests } => (matches!(among, Among::Any | Among::Some), only_tests),
            Shape::Probe { only_tests, .. } => (false, only_tests),
            _ => (false, false),
        };
        let count = caller.request_count.min(ledger::MOST_REQUESTS as u64) as usize;
        let places = read_array::<u32>(self.memory, caller.request_places, count)?;
        let own = caller.operations.iter().filter(|operation| operation.action != action::NONE);
        let mut all = Vec::from_iter(own.map(|operation| self.operation(operation)));
        for place in places.into_iter().filter(|&place| place != NULL_REQUEST) {
            let request = self.ledger.books.requests.get(place as usize);
            if request.is_none_or(|it| it.is_active != 0 && it.operation.action != action::NONE) {
                all.push(self.request(place as usize));
            }
        }
        let has_unknown = all.is_empty() || all.contains(&None);
        let operations = all.into_iter().flatten().collect();
        Some(MpiCall {
            function: name_of(caller.function),
            operations,
            needs_only_one,
            has_unknown,
            only_tests,
            tests_in_vain: caller.tests_in_vain,
        })
    }
}
