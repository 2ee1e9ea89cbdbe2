//! Perturbs the schedule of the keeper's descendants, as a recipe says, and of nothing else.

mod actor;
mod births;
mod call_move;
mod cast;
mod conductor;
mod director;
mod gate;
mod hold_move;
mod lull;
mod order_move;
mod scheduling;
mod script;
mod spot_move;
mod traced;

use crate::protocol::ChaosOrder;
use director::Director;
use gate::{Gate, Mode};
use hangdog_model::chaos::ChaosRun;
use hangdog_model::recipe::{Kind, LONGEST_STALL, Recipe};
use hangdog_model::{Note, NoteKind, Trial};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

const END_DEADLINE: Duration = Duration::from_secs(2);

/// `own` lines, those of `libraries` too, and each line that the recipe names.
fn lines_wanted(recipe: &Recipe) -> Option<String> {
    recipe.0.iter().find(|step| step.kind.stops_in_code())?;
    let reach = if recipe.has(Kind::Deep) { "libraries" } else { "own" };
    let named = recipe.0.iter().flat_map(|step| step.places()).map(|place| format!(",{place}"));
    Some(reach.to_owned() + &named.collect::<String>())
}

/// Clones are handles to the same chaos.
#[derive(Clone)]
pub struct Chaos(Arc<Gate>);

impl Chaos {
    /// To be called just before the job is started.
    pub fn start(order: &ChaosOrder) -> std::io::Result<Chaos> {
        let recipe: Recipe = order.recipe.parse().map_err(std::io::Error::other)?;
        let (gate, seed) = (Arc::new(Gate::new()), order.seed);
        gate.state().run = ChaosRun { recipe: order.recipe.clone(), role: order.role, ..ChaosRun::default() };
        gate.state().awaited_births = recipe.0.iter().filter(|step| step.kind.is_there_from_birth()).count();
        gate.state().lines_wanted = lines_wanted(&recipe);
        let chaos = Chaos(gate.clone());
        std::thread::Builder::new().spawn(move || {
            let cast = Director::new(&recipe, &gate, seed).run();
            gate.change(|state| {
                (state.run.cast, state.has_ended) = (cast.iter().map(ToString::to_string).collect(), true)
            });
        })?;
        Ok(chaos)
    }

    /// The job has the recorder of MPI's calls, which is what makes the move `sync`.
    pub fn note_mpi(&self) {
        self.0.state().run.records_mpi = true;
    }

    /// Sets up a command that starts a process of the job.
    #[allow(unsafe_code)]
    pub fn prepare(&self, command: &mut Command) {
        if let Some(lines) = &self.0.state().lines_wanted {
            command.env("HANGDOG_SHOW_LINES", lines);
        }
        // A late start can only be sure of its victim if it is there before the job's first instruction.
        let await_tracer = || {
            births::await_tracer();
            Ok(())
        };
        if self.0.state().awaited_births > 0 {
            // SAFETY: it neither allocates nor takes a lock.
            unsafe { command.pre_exec(await_tracer) };
        }
    }

    /// Returns once the job runs freely, which it then does until `go_on`. Stalls run their course.
    pub fn calm(&self) {
        self.0.change(|state| state.mode = state.mode.max(Mode::Calm));
        drop(self.0.wait_while(LONGEST_STALL + END_DEADLINE, |state| state.is_acting));
    }

    pub fn go_on(&self) {
        if self.0.state().mode == Mode::Calm {
            self.0.change(|state| state.mode = if state.mode == Mode::Calm { Mode::Open } else { state.mode });
        }
    }

    pub fn end(&self) {
        self.0.change(|state| state.mode = Mode::Over);
        drop(self.0.wait_while(END_DEADLINE, |state| !state.has_ended));
    }

    pub fn stalled_seconds(&self) -> f64 {
        self.0.stalled_seconds()
    }

    /// When the last stall ended that was long enough to make the job's waits look longer than they were.
    pub fn disturbed_until(&self) -> f64 {
        self.0.state().long_stall_ended.as_secs_f64()
    }

    /// Ends the chaos, and adds its account to the trial.
    pub fn account(&self, trial: &mut Trial) {
        self.end();
        let state = self.0.state();
        if state.was_denied && !state.was_let_in && state.run.stall_count == 0 {
            let summary = "chaos could not stall the job, for ptrace is denied; `hangdog doctor` says how to allow it";
            trial.notes.push(Note::new(NoteKind::Chaos, summary.to_owned()));
        }
        if trial.hosts.iter().any(|host| *host != hangdog_sys::proc::hostname()) {
            let summary = "chaos reaches only the processes that the job starts on this host, and no rank elsewhere";
            trial.notes.push(Note::new(NoteKind::Chaos, summary.to_owned()));
        }
        let places = state.run.places.iter().filter(|_| trial.verdict.is_failure()).cloned().collect();
        let passed = state.run.passed.iter().filter(|_| trial.verdict.is_failure()).cloned().collect();
        let stalls = state.stalls.iter().cloned().collect();
        trial.chaos = Some(ChaosRun { stalls, places, passed, ..state.run.clone() });
    }
}
