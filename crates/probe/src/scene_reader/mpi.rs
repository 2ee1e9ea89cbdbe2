//! Adds to a scene what the recorders in its ranks of MPI have noted.

use super::SceneReader;
use crate::mpi;
use hangdog_model::{Frame, MpiCall, MpiStage, Process, Scene, Thread, library_call};
use hangdog_runtimes::{Role, any_has, mpi_call};
use std::collections::HashMap;
use std::sync::Arc;

const UNRECORDED: &str = "MPI's calls were not recorded, so their peers, tags and communicators are unknown; to see \
    them, start the job with `hangdog run --mpi on`, and with MPI as a shared library";

/// Whether a thread is in a call of MPI. Recording begins only when MPI has started.
fn is_past_the_start(thread: &Thread) -> bool {
    library_call(&thread.stack).iter().rev().find_map(mpi_call).is_some_and(|call| !call.starts_with("MPI_Init"))
}

/// The ledger also has a call that was left by an exception, and a test after which the thread has gone on to other things.
fn is_borne_out(call: &MpiCall, thread: &Thread, tests_before: Option<u64>) -> bool {
    // The look before may have come too early to count anything, as when MPI was still starting.
    let is_in_it = || library_call(&thread.stack).iter().filter_map(mpi_call).any(|name| name == call.function);
    match call.only_tests {
        true => tests_before.map_or_else(is_in_it, |before| before < call.tests_in_vain),
        false => any_has(library_call(&thread.stack), Role::Mpi),
    }
}

impl SceneReader {
    pub fn read_mpi(&mut self, scene: &mut Scene) {
        for process in &mut scene.processes {
            let Some(space) = self.spaces.get(&process.pid) else { continue };
            let (memory, sources) = (&space.memory, &mut self.sources);
            let mut frames_at = |address: u64, in_python: Option<Frame>| {
                // An address that is returned to may be the first of the next line.
                let mut frames = space.frames(&self.binaries, address.wrapping_sub(1));
                let is_users = |frame: &Frame| sources.is_users(memory, frame.file.as_deref().unwrap_or_default());
                frames.extend(in_python.map(|frame| Frame { user: is_users(&frame), ..frame }));
                frames.retain(|frame| frame.user);
                sources.quote_lines(memory, &mut frames);
                frames
            };
            let Some((rank, calls)) = mpi::read(memory, &self.binaries, &mut frames_at) else { continue };
            let outer = calls.into_iter().filter_map(|(own, call)| Some((memory.outer_id(own)?, call)));
            let mut calls = HashMap::<_, _>::from_iter(outer);
            for thread in &mut process.threads {
                let Some(call) = calls.remove(&thread.tid) else { continue };
                let tests_before = self.earlier.tests_in_vain.insert(thread.tid, call.tests_in_vain);
                thread.mpi = is_borne_out(&call, thread, tests_before).then(|| Box::new(call));
            }
            // mpi4py finalises once the interpreter has ended, when there are no frames left to read.
            scene
                .blind_spots
                .retain(|spot| rank.stage == MpiStage::Running || *spot != crate::unread_python(process.pid));
            process.mpi = Some(Arc::new(rank));
        }
        let is_unrecorded = |(process, thread): (&Process, &Thread)| process.mpi.is_none() && is_past_the_start(thread);
        if scene.threads().any(is_unrecorded) && !scene.blind_spots.iter().any(|spot| spot == UNRECORDED) {
            scene.blind_spots.push(UNRECORDED.to_owned());
        }
    }
}
