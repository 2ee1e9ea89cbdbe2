//! Adds to a scene what its ranks have queued, and how they came to where they are.

use super::SceneReader;
use crate::flight::{self, Wanted};
use crate::python::Heap;
use crate::trails::{self, Trails};
use hangdog_model::{Collective, History, Pid, Process, Scene, Thread};
use hangdog_runtimes::{Role, any_has};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

/// What is kept of the ranks from one examination to the next, while a suspicion lasts.
#[derive(Default)]
pub struct Remembered {
    /// How many collectives each process had queued on a device.
    queued: HashMap<(Pid, Count), u64>,
    has_compared: bool,
    /// Each history, with a digest of the latest calls at the time. Reading one keeps the rank's GIL for a while.
    histories: HashMap<Pid, (u64, History)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Count {
    /// By the communication library.
    Launched,
    /// By the flight recorder.
    Recorded,
    /// By the recorder of MPI's calls.
    OfMpi,
}

fn latest_calls(process: &Process) -> u64 {
    let identity = |call: &Collective| (call.group.clone(), call.sequence, call.turn, call.finished);
    crate::digest(Vec::from_iter(process.collectives.iter().map(identity)))
}

/// The thread that makes a rank's calls.
fn communicator(process: &Process) -> &Thread {
    let communicates = |thread: &&Thread| thread.mpi.is_some() || any_has(&thread.stack, Role::RecordedCall);
    process.threads.iter().find(communicates).unwrap_or(&process.threads[0])
}

impl SceneReader {
    /// Notes which processes have queued collectives on a device since this was last asked.
    pub fn compare_collectives(&mut self, scene: &mut Scene) {
        let has_compared = std::mem::replace(&mut self.earlier.ranks.has_compared, true);
        for process in &mut scene.processes {
            let launched: u64 = process.launches.iter().flat_map(|launches| launches.counts.values()).sum();
            let on_device = process.collectives.iter().filter(|call| call.is_on_device);
            let recorded = on_device.map(|call| call.sequence).max().unwrap_or(0);
            let of_mpi = process.mpi.as_ref().map_or(0, |rank| rank.operations_begun);
            // Each source may fall silent and come back, so only the same ones are compared.
            for (source, count) in [(Count::Launched, launched), (Count::Recorded, recorded), (Count::OfMpi, of_mpi)] {
                let before =
                    (count > 0).then(|| self.earlier.ranks.queued.insert((process.pid, source), count)).flatten();
                // MPI's recorder does not fall silent, so a rank that had no count had yet to begin anything.
                let before = before.or((has_compared && source == Count::OfMpi).then_some(0));
                process.has_communicated |= before.is_some_and(|before| count > before);
            }
        }
    }

    /// Gives each rank its trail. `channel` is where its recorder listens, and `seconds` how long that may take.
    pub fn read_trails(&mut self, scene: &mut Scene, channel: Option<&Path>, seconds: f64, with_values: bool) {
        let known = &mut self.earlier.ranks.histories;
        let is_news = |process: &&Process| {
            !process.collectives.is_empty() && known.get(&process.pid).is_none_or(|it| it.0 != latest_calls(process))
        };
        let asked = Vec::from_iter(scene.processes.iter().filter(is_news));
        let mut answers = channel.map(|it| flight::ask(&asked, it, Wanted::History, seconds)).unwrap_or_default();
        let (mut trails, ranks) =
            (Trails::default(), HashMap::<Pid, _>::from_iter(scene.processes.iter().map(|it| (it.pid, it.rank))));
        for process in &mut scene.processes {
            let leads = process.rank.is_some() && ranks.get(&process.parent) != Some(&process.rank);
            let Some(space) = self.spaces.get(&process.pid) else { continue };
            if let Some(answer) = answers.remove(&process.pid) {
                known.remove(&process.pid);
                let dumps = trails::pickles(answer.as_deref().unwrap_or_default());
                let history = (!dumps.is_empty()).then(|| trails.history(&dumps, &space.memory, &mut self.sources));
                known.extend(history.map(|history| (process.pid, (latest_calls(process), history))));
            }
            let history = known.get(&process.pid).filter(|it| it.0 == latest_calls(process)).map(|it| it.1.clone());
            for call in process.collectives.iter_mut().filter(|call| call.group_label.is_none()) {
                let mut groups = history.iter().flat_map(|history| &history.groups);
                call.group_label = groups.find(|group| group.name == call.group).and_then(|group| group.label.clone());
            }
            let has_recorder = !process.collectives.is_empty() || process.recorder_is_silent;
            let history = history.or(process.mpi.as_ref().filter(|_| !has_recorder).map(|rank| rank.history.clone()));
            let python = self.python.get(&process.pid);
            if history.is_some() || leads && python.is_some() {
                let thread = communicator(process);
                let heap = python
                    .and_then(|it| it.runtime)
                    .filter(|_| with_values)
                    .map(|runtime| Heap::new(&space.memory, runtime));
                let thread_id = python.and_then(|it| it.threads.get(&thread.tid)).map(|reading| reading.thread_id);
                let scopes = trails::scopes(&thread.stack, heap.as_ref().zip(thread_id));
                process.trail = Some(Arc::new(trails.finish(history, scopes, &space.memory, &mut self.sources)));
            }
        }
    }
}
