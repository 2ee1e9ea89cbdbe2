//! Which communication call a thread is in, by its stack or by its flight recorder.

pub mod queue;

use crate::classified::ClassifiedScene;
use hangdog_model::{Collective, Frame, Process, Thread, library_call, words};
use hangdog_runtimes::{Role, Roled, any_has, mpi_call};
use queue::has_answered;

/// The communication call that a thread is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// Such as `MPI_Barrier`, or `all_reduce #7 of group mesh_dp` where a flight recorder says so much.
    pub words: String,
    /// Only for operations whose inputs must match on all ranks.
    pub size: String,
    pub is_point_to_point: bool,
    /// The rank is taking its leave of the others.
    pub leaves: bool,
    /// A flight recorder shows it.
    pub is_recorded: bool,
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.words)
    }
}

impl Call {
    pub fn recorded(call: &Collective) -> Call {
        const LONGEST_GROUP_NAME: usize = 12;
        let what = match call.exchange {
            Some(exchange) => crate::parting::exchange_in_words(exchange),
            None => format!("{} #{}", call.op, call.sequence),
        };
        let words = match &call.group_label {
            _ if call.group == "0" => what,
            Some(label) => format!("{what} of group {label}"),
            None => format!("{what} of group {}", words::clipped(&call.group, LONGEST_GROUP_NAME)),
        };
        Call {
            words,
            size: call.size.clone(),
            is_point_to_point: call.exchange.is_some(),
            leaves: false,
            is_recorded: true,
        }
    }

    fn named(words: String, frame: &Frame) -> Call {
        let (is_point_to_point, leaves) = (frame.has(Role::PointToPoint), frame.has(Role::Leaves));
        Call { words, size: String::new(), is_point_to_point, leaves, is_recorded: false }
    }

    /// A wait whose partners are unknown.
    fn unnamed(words: &str) -> Call {
        Call {
            words: words.to_owned(),
            size: String::new(),
            is_point_to_point: true,
            leaves: false,
            is_recorded: false,
        }
    }
}

pub fn call_of(case: &ClassifiedScene, process: &Process, thread: &Thread) -> Option<Call> {
    let library = library_call(&thread.stack);
    if let Some((name, frame)) = library.iter().rev().find_map(|frame| Some((mpi_call(frame)?, frame))) {
        Some(Call::named(name, frame))
    } else if let Some(call) = &thread.mpi {
        Some(Call::unnamed(&call.function))
    } else if any_has(library, Role::Mpi) {
        Some(Call::unnamed("an MPI wait"))
    } else if let Some(awaited) = queue::awaited_call(case, process, thread) {
        Some(Call::recorded(&process.collectives[awaited.index]))
    } else if let Some(frame) = library.iter().rfind(|frame| frame.has(Role::RecordedCall)) {
        Some(Call::named(frame.bare_name().to_owned(), frame))
    } else if let Some(frame) = library.iter().rfind(|frame| frame.has(Role::NamedCollective)) {
        Some(Call::named(frame.bare_name().rsplit("::").next().unwrap_or_default().to_owned(), frame))
    } else {
        let is_in_backend = thread.python.is_some() && any_has(library, Role::RecordedBackend);
        is_in_backend.then(|| Call::unnamed("a torch.distributed wait"))
    }
}

/// What the recorders could not show, where ranks wait for devices or in recorded calls.
pub fn blind_spot(case: &ClassifiedScene) -> Option<String> {
    let is_concerned = |process: &&Process| {
        process.rank.is_some() && process.threads.iter().any(|thread| any_has(&thread.stack, Role::RecordedBackend))
    };
    let concerned = Vec::from_iter(case.scene.processes.iter().filter(is_concerned));
    let silent =
        Vec::from_iter(case.scene.processes.iter().filter(|it| it.recorder_is_silent).filter_map(|it| it.rank));
    let has_calls = |process: &&Process| {
        let history = process.trail.as_ref().and_then(|trail| trail.history.as_ref());
        process.collectives.iter().any(|call| !call.op.is_empty()) || history.is_some_and(|it| !it.calls.is_empty())
    };
    if case.scene.is_over {
        (!silent.is_empty()).then(|| format!("there is no dump of {}, so its calls are unknown", words::ranks(silent)))
    } else if !silent.is_empty() {
        let who = words::ranks(silent);
        Some(format!(
            "the flight recorder of {who} did not answer, as when a rank is stopped or keeps the GIL, so what it has queued is unknown"
        ))
    } else if concerned.is_empty() || concerned.iter().any(has_calls) {
        None
    } else if concerned.iter().any(|process| has_answered(process)) {
        Some(
            "the flight recorder is empty: its size may be set to 0, or the collectives may be in CUDA graphs"
                .to_owned(),
        )
    } else {
        Some("the flight recorder was not read, which takes `hangdog run` with its shim".to_owned())
    }
}
