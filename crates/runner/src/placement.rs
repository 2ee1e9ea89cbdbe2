//! `--on slurm`: has Slurm start a keeper for each slot, as a step of the allocation or else as a job of its own.

use crate::settings::{SlotSettings, TrialSettings};
use hangdog_model::OsText;
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Keeper;
use hangdog_trial::cluster::remote::{Greeting, Refusal};
use hangdog_trial::cluster::slurm;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const SRUN: [&str; 6] = ["srun", "--nodes=1", "--ntasks=1", "--job-name=hangdog", "--mpi=none", "--quiet"];
const POLL_SECONDS: f64 = 0.05;
/// Slots ask one after another, so that each knows where the others are, until one is kept waiting for this long.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// How long a slot waits for a node of its own. A busy controller takes more than a second even to grant a free one.
const SECONDS_FOR_ANOTHER_NODE: u32 = 4;
const MOST_REFUSALS: u32 = 5;
const BETWEEN_REFUSALS: Duration = Duration::from_secs(5);
const JOINING: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Nodes {
    /// Those that have a slot of this round. A new round begins when no other node is free.
    taken: Vec<String>,
    set_aside: Vec<String>,
    has_ever_placed: bool,
    is_crowded: bool,
}

pub struct Placement {
    arguments: Vec<String>,
    /// The user's own `--exclude`, which ours would override.
    excluded: Option<String>,
    program: OsText,
    nodes: Mutex<Nodes>,
    turn: Mutex<()>,
}

fn excluded_by(arguments: &[String]) -> Option<String> {
    arguments.iter().enumerate().rev().find_map(|(at, word)| match word.as_str() {
        "-x" | "--exclude" => arguments.get(at + 1).cloned(),
        _ => word.strip_prefix("--exclude=").or(word.strip_prefix("-x")).map(str::to_owned),
    })
}

/// Waits for a keeper's greeting, and calls `on_wait` meanwhile. Gives `None` once the keeper is no longer wanted.
fn greeted(
    mut keeper: Keeper,
    is_wanted: &dyn Fn() -> bool,
    on_wait: &mut dyn FnMut(),
) -> Option<Result<(Keeper, Greeting), Refusal>> {
    while is_wanted() {
        match keeper.greeting(POLL_SECONDS) {
            Some(greeting) => return Some(greeting.map(|greeting| (keeper, greeting))),
            None => on_wait(),
        }
    }
    None
}

impl Placement {
    /// Gives nothing unless Slurm is to place the slots.
    pub fn of(slots: &SlotSettings, trial: &TrialSettings) -> Option<Placement> {
        let (mut arguments, program) = (slots.slurm_arguments.clone()?, trial.remote_program.clone());
        // Left to itself a step takes a whole node from the others, or from the shell that hangdog runs in.
        arguments.extend((arguments.is_empty() && slurm::allocation().is_some()).then(|| "--overlap".to_owned()));
        let excluded = excluded_by(&arguments);
        Some(Placement { excluded, arguments, program, nodes: Mutex::default(), turn: Mutex::default() })
    }

    fn nodes(&self) -> MutexGuard<'_, Nodes> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_aside(&self, host: &str) {
        self.nodes().set_aside.push(host.to_owned());
    }

    pub fn is_set_aside(&self, host: &str) -> bool {
        self.nodes().set_aside.iter().any(|other| other == host)
    }

    fn submit(&self, spreads: bool) -> Result<Keeper> {
        let nodes = self.nodes();
        let taken = nodes.taken.iter().filter(|_| spreads);
        let excluded = Vec::from_iter(self.excluded.iter().chain(&nodes.set_aside).chain(taken).cloned()).join(",");
        let mut line = [&SRUN.map(str::to_owned)[..], &self.arguments].concat();
        line.extend((!excluded.is_empty()).then(|| format!("--exclude={excluded}")));
        line.extend(spreads.then(|| format!("--immediate={SECONDS_FOR_ANOTHER_NODE}")));
        Keeper::start_away(&line, "", &self.program)
            .map_err(|error| Error::usage(error.to_string()).hint("--on slurm needs Slurm's commands on PATH"))
    }

    /// Waits for a node, and for one that has no slot yet if there is one free. Nothing once it is no longer wanted.
    pub fn place(&self, is_wanted: &dyn Fn() -> bool) -> Result<Option<(Keeper, Greeting)>> {
        let mut turn = Some(self.turn.lock().unwrap_or_else(PoisonError::into_inner));
        let (began, mut refusals) = (Instant::now(), 0);
        let mut end_turn = || {
            let nodes = &mut *self.nodes();
            nodes.is_crowded |= turn.is_some() && began.elapsed() > LONGEST_TURN;
            turn.take_if(|_| nodes.is_crowded);
        };
        while is_wanted() {
            let spreads = !self.nodes().taken.is_empty();
            let Some(answer) = greeted(self.submit(spreads)?, is_wanted, &mut end_turn) else { break };
            let mut nodes = self.nodes();
            match answer {
                Ok((keeper, greeting)) => {
                    nodes.taken.push(greeting.host.clone());
                    nodes.has_ever_placed = true;
                    return Ok(Some((keeper, greeting)));
                }
                Err(refusal @ Refusal::OtherVersion(_)) => return Err(Error::unreachable(refusal.about("a node"))),
                Err(_) if spreads => nodes.taken.clear(),
                Err(refusal) if !nodes.has_ever_placed || refusals == MOST_REFUSALS => {
                    let hint =
                        "--slurm-args passes flags to srun, and --remote-hangdog says where hangdog is on the nodes";
                    return Err(Error::usage(refusal.about("any node")).hint(hint));
                }
                Err(_) => {
                    drop(nodes);
                    refusals += 1;
                    let again = Instant::now() + BETWEEN_REFUSALS;
                    while is_wanted() && Instant::now() < again {
                        std::thread::sleep(Duration::from_secs_f64(POLL_SECONDS));
                        end_turn();
                    }
                }
            }
        }
        Ok(None)
    }

    /// A second keeper beside one that `place` gave, with the same devices.
    pub fn join(&self, first: &Greeting, is_wanted: &dyn Fn() -> bool) -> Result<Keeper> {
        let via = slurm::via_with_devices(first.slurm_job.as_deref().unwrap_or_default());
        let (keeper, deadline) = (Keeper::start_away(&via, &first.host, &self.program)?, Instant::now() + JOINING);
        let answer = greeted(keeper, &|| is_wanted() && Instant::now() < deadline, &mut || {});
        let answer = answer.unwrap_or_else(|| Err(Refusal::NoKeeper("it gave no answer".to_owned())));
        answer.map(|(keeper, _)| keeper).map_err(|refusal| Error::internal(refusal.about(&first.host)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_users_own_exclusions_are_found_in_each_spelling() {
        for line in ["-x n[1-2] -c4", "-xn[1-2]", "--exclusive --exclude n[1-2]", "--exclude=n[1-2]"] {
            assert_eq!(super::excluded_by(&Vec::from_iter(line.split(' ').map(str::to_owned))).unwrap(), "n[1-2]");
        }
    }
}
