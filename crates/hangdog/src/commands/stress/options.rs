//! The command line of `hangdog stress`, and the job that it describes.

use crate::options::RecordOptions;
use crate::units;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use hangdog_model::{Dtype, Workload};
use hangdog_stress::control::{Launch, Patience, StressJob};
use hangdog_stress::plan::{MAX_PLAN_BYTES, MAX_ROUNDS, OptionAxis, Plan, Preset, nothing_to_run};
use hangdog_stress::{Action, BackendChoice, Injection, Plant, Settings, parse_size};
use hangdog_sys::error::{Error, Result};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_RANKS: usize = 4;
/// The expert layers that one step of a large model runs with no synchronisation.
const DEFAULT_ROUNDS: u32 = 58;
const DEFAULT_SECONDS: f64 = 10.0;
const DEFAULT_INJECTION_EPOCH: u64 = 10;

const EXAMPLES: &str = "Examples:
  hangdog stress
  hangdog stress all-gather all-reduce --ranks 8 --sizes 8,64K,1M --dtypes f32,bf16 --for 10m
  hangdog stress --plant shared-buffer dispatch-combine
  mpirun -n 2 hangdog stress --backend mpi
  hangdog stress --backend mori --preset expert-parallel --option kernel=IntraNode,AsyncLL
  hangdog stress --backend python:my_adapter:Adapter --preset expert-parallel

Exit status: 0 pass, 1 wrong data, failure or crash, 3 hang, 4 slow, 2 usage, 70 hangdog failed.";

/// Lets clap list and suggest the names of an enum that knows nothing of clap.
pub fn named<T>(all: &'static [T], value: fn(T) -> PossibleValue) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + std::str::FromStr<Err = String>,
{
    PossibleValuesParser::new(all.iter().copied().map(value)).try_map(|name| name.parse::<T>())
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// What to run [default: all]
    #[arg(value_name = "WORKLOAD", value_parser = named(Workload::ALL, |workload| workload.name().into()))]
    workloads: Vec<Workload>,
    /// How many processes to start [default: 4, or what a launcher has started]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    ranks: Option<u32>,
    /// The whole run's time, shared among its cases [default: 10s]
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration)]
    duration: Option<f64>,
    /// Share that time among up to N trials, each with new ranks, until one does not pass
    #[arg(short = 'n', long = "max-trials", value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub trials: u32,
    /// Run between trials; if it fails, the run stops
    #[arg(long, value_name = "SH")]
    pub reset: Option<String>,

    /// What one rank contributes, such as 8,64K,1M
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = parse_size, help_heading = "Cases")]
    #[arg(conflicts_with_all = ["plan", "preset", "min_bytes", "max_bytes"])]
    sizes: Vec<u64>,
    /// The smallest of a range of sizes [default: 8]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size, requires = "max_bytes", help_heading = "Cases")]
    min_bytes: Option<u64>,
    /// The largest of a range of sizes
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size, help_heading = "Cases")]
    #[arg(conflicts_with_all = ["plan", "preset"])]
    max_bytes: Option<u64>,
    /// The factor between sizes in that range [default: 2]
    #[arg(short = 'f', long, value_name = "N", value_parser = value_parser!(u64).range(2..), help_heading = "Cases")]
    #[arg(requires = "max_bytes")]
    step_factor: Option<u64>,
    /// Element types; with a plan or a preset, those of its types to keep
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', help_heading = "Cases")]
    #[arg(value_parser = named(Dtype::ALL, |dtype| dtype.name().into()))]
    dtypes: Vec<Dtype>,
    /// A ready-made grid of cases
    #[arg(long, value_name = "NAME", value_parser = named(Preset::ALL, |preset| preset.name().into()), help_heading = "Cases")]
    preset: Option<Preset>,
    /// A TOML file of grids
    #[arg(long, value_name = "FILE", conflicts_with = "preset", help_heading = "Cases")]
    plan: Option<PathBuf>,
    /// Run every case with each of these values of one of the adapter's own options; may be repeated
    #[arg(long = "option", value_name = "NAME=VALUE,...", help_heading = "Cases")]
    library_options: Vec<OptionAxis>,

    /// Operations in a burst, with no barrier and no checking between them [default: 58]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_ROUNDS)), help_heading = "Method")]
    rounds: Option<u32>,
    /// Delay chosen ranks before, inside and after their calls
    #[arg(long, default_value = "on", help_heading = "Method")]
    jitter: Switch,
    /// The most that one host's ranks may take together [default: a quarter of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Method")]
    memory: Option<u64>,
    /// For comparison, test the usual way: a barrier, one operation, a barrier, the check
    #[arg(long, alias = "synchronized", conflicts_with_all = ["rounds", "jitter"], help_heading = "Method")]
    synchronised: bool,
    /// stop:RANK, kill:RANK or delay:RANK:DUR, once, before the call of epoch 10 or of @EPOCH
    #[arg(long, value_name = "FAULT", help_heading = "Method")]
    #[arg(value_parser = |text: &str| injection(text, DEFAULT_INJECTION_EPOCH))]
    inject: Option<Injection>,
    /// How long no rank may move before a hang is called [default: 30s if proven, else 10m]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Method")]
    patience: Option<f64>,
    /// End a run that is still working after this long, as `slow` [default: never]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Method")]
    pub timeout: Option<f64>,

    #[command(flatten)]
    pub backend: super::backend::BackendOptions,
    /// Where rank 0 listens, for a job that mpirun or torchrun has spread over several hosts
    #[arg(long, value_name = "HOST:PORT", help_heading = "Back end")]
    pub coordinator: Option<String>,
    /// Switch on a known bug in the shm, tcp or rdma back end, to see it caught
    #[arg(long, value_name = "FAULT", help_heading = "Back end")]
    #[arg(value_parser = named(Plant::ALL, |plant| PossibleValue::new(plant.name()).help(plant.description())))]
    pub plant: Option<Plant>,
    #[command(flatten)]
    pub record: RecordOptions,
}

pub fn injection(text: &str, default_epoch: u64) -> Result<Injection> {
    let malformed = || {
        Error::usage(format!("`{text}` is not a fault to inject"))
            .hint("write it like stop:1, kill:2@500 or delay:0:3s")
    };
    let (what, epoch) = match text.split_once('@') {
        Some((what, epoch)) => (what, epoch.parse().ok().filter(|&epoch| epoch > 0).ok_or_else(malformed)?),
        None => (text, default_epoch),
    };
    let (action, rank) = match what.split(':').collect::<Vec<_>>()[..] {
        ["stop", rank] => (Action::Stop, rank),
        ["kill", rank] => (Action::Kill, rank),
        ["delay", rank, length] => (Action::Delay(Duration::from_secs_f64(units::duration(length)?)), rank),
        _ => return Err(malformed()),
    };
    Ok(Injection { action, rank: rank.parse().map_err(|_| malformed())?, epoch })
}

fn read_plan(path: &Path) -> std::result::Result<Plan, String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    file.take(MAX_PLAN_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > MAX_PLAN_BYTES {
        return Err("it is over the limit of 1 MiB".to_owned());
    }
    Plan::parse(&String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text, as TOML has to be; save it as UTF-8")?)
}

impl Options {
    pub fn patience(&self) -> Patience {
        Patience::new(self.patience.map(Duration::from_secs_f64))
    }

    /// What the user has spelt out comes before a budget that they have not.
    pub fn may_outlast_its_time(&self) -> bool {
        self.duration.is_none() && (self.plan.is_some() || self.preset.is_some())
    }

    fn sizes(&self) -> Result<Vec<u64>> {
        let Some(largest) = self.max_bytes else { return Ok(self.sizes.clone()) };
        let smallest = self.min_bytes.unwrap_or(largest.min(8));
        if smallest > largest {
            return Err(Error::usage("-b is larger than -e"));
        }
        let sizes = std::iter::successors(Some(smallest), |size| size.checked_mul(self.step_factor.unwrap_or(2)));
        Ok(sizes.take_while(|&size| size <= largest).collect())
    }

    fn plan(&self) -> Result<Plan> {
        let whole = match (&self.plan, self.preset) {
            (Some(path), _) => {
                read_plan(path).map_err(|problem| Error::usage(problem).about(&path.display().to_string()))?
            }
            (_, Some(preset)) => Plan::preset(preset),
            _ => return Ok(Plan::from_lists(&self.workloads, &self.sizes()?, &self.dtypes)),
        };
        Ok(whole.keeping(&self.workloads, &self.dtypes))
    }

    fn ranks(&self, plan: &Plan, launch: Option<&Launch>) -> Result<usize> {
        match (self.ranks.map(|ranks| ranks as usize), launch) {
            (Some(asked), Some(Launch { ranks, size_variable, .. })) if asked != *ranks => Err(Error::usage(format!(
                "--ranks is {asked}, but {size_variable} says that a launcher started {ranks}"
            ))
            .hint("under a launcher each process is one rank, so leave out --ranks")),
            (_, Some(launch)) => Ok(launch.ranks),
            (asked, None) => Ok(asked.or(plan.ranks.map(|ranks| ranks.get() as usize)).unwrap_or(DEFAULT_RANKS)),
        }
    }

    /// The job that these flags describe, with the seed still to be filled in.
    pub fn job(&self, backend: BackendChoice, launch: Option<&Launch>) -> Result<StressJob> {
        let plan = self.plan()?.with_options(&self.library_options);
        let (ranks, most) = (self.ranks(&plan, launch)?, backend.max_ranks());
        if ranks > most {
            return Err(Error::usage(format!("the {backend} back end takes at most {most} ranks, not {ranks}")));
        }
        if let Some(Injection { rank, .. }) = self.inject.filter(|injection| injection.rank >= ranks) {
            return Err(Error::usage(format!("--inject names rank {rank}, but the ranks are 0 to {}", ranks - 1)));
        }
        let cases = plan.cases(ranks).map_err(Error::usage)?;
        if cases.runnable.is_empty() {
            return Err(Error::usage(nothing_to_run(&cases.skipped)));
        }
        let option = cases.runnable.iter().find_map(|case| case.options.keys().next());
        if let Some(name) = option.filter(|_| !matches!(backend, BackendChoice::Python(_))) {
            return Err(Error::usage(format!("the {backend} back end has no option `{name}`"))
                .hint("options are those that a Python adapter declares"));
        }
        if let Some(plant) = self.plant {
            let homes = plant.workloads();
            if ranks == 1 || !cases.runnable.iter().any(|case| homes.contains(&case.op.workload())) {
                let homes = Vec::from_iter(homes.iter().map(|workload| workload.name())).join(", ");
                let hint = format!("it needs two ranks or more, and one of: {homes}");
                return Err(Error::usage(format!("this run would never reach the fault {plant}")).hint(hint));
            }
        }
        let rounds = self.rounds.or(plan.rounds.map(u32::from)).filter(|_| !self.synchronised);
        let jitter = self.jitter == Switch::On && !self.synchronised;
        Ok(StressJob {
            cases,
            backend,
            settings: Settings { seed: 0, ranks, jitter, synchronised: self.synchronised, injection: self.inject },
            rounds: rounds.unwrap_or(if self.synchronised { 1 } else { DEFAULT_ROUNDS }),
            budget: Duration::from_secs_f64(self.duration.unwrap_or(DEFAULT_SECONDS)) / self.trials,
            may_shorten: rounds.is_none() && !self.may_outlast_its_time(),
            memory: self.memory,
            patience: self.patience(),
            is_launched: launch.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fault_that_is_accepted_is_the_one_that_was_written() {
        let parts = ["stop", "kill", "delay", ":", "@", "0", "7", "3s", "é", "99999999999999999999", "-"];
        let mut texts = vec![String::new()];
        for _ in 0..5 {
            texts = Vec::from_iter(texts.iter().flat_map(|text| parts.map(|part| format!("{text}{part}"))));
            for (text, Injection { action, rank, epoch }) in
                texts.iter().filter_map(|text| Some((text, injection(text, 1).ok()?)))
            {
                let name = format!("{action:?}").to_lowercase();
                let numbers = Vec::from_iter(text.split([':', '@']).filter_map(|part| part.parse::<u64>().ok()));
                assert!(
                    name.starts_with(&text[..4]) && [&[rank as u64, epoch][..], &[rank as u64]].contains(&&numbers[..]),
                    "{text}"
                );
            }
        }
    }
}
