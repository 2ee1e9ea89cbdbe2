//! Processes in another pid namespace, as in any container. Their locks, stacks and messages name threads by other ids.

use crate::memory::Memory;
use hangdog_model::Pid;
use hangdog_sys::proc::{self, own_id};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

/// A process's pid namespace, or `None` if it is our own.
fn foreign_namespace(pid: Pid) -> Option<PathBuf> {
    let of = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    of(&pid.to_string()).filter(|theirs| Some(theirs) != of("self").as_ref())
}

/// The pid by which a process knows itself, if that is another than ours.
pub fn inner_pid(pid: Pid) -> Option<Pid> {
    foreign_namespace(pid).and_then(|_| own_id(pid, pid))
}

/// Opens each process's memory, with the means to translate the ids in it.
pub(crate) fn open_all(pids: &[Pid]) -> Vec<Memory> {
    let namespaces = Vec::from_iter(pids.iter().map(|&pid| foreign_namespace(pid)));
    let mut ids: HashMap<&PathBuf, HashMap<Pid, Pid>> = HashMap::new();
    for (&pid, namespace) in pids.iter().zip(&namespaces) {
        if let Some(namespace) = namespace {
            let threads = proc::threads(pid).into_iter().filter_map(|tid| Some((own_id(pid, tid)?, tid)));
            ids.entry(namespace).or_default().extend(threads);
        }
    }
    let ids: HashMap<_, _> = ids.into_iter().map(|(namespace, ids)| (namespace, Rc::new(ids))).collect();
    let open = |(&pid, namespace): (&Pid, &Option<PathBuf>)| {
        let mut memory = Memory::open(pid);
        memory.outer_ids = namespace.as_ref().map(|namespace| ids[namespace].clone());
        memory
    };
    pids.iter().zip(&namespaces).map(open).collect()
}
