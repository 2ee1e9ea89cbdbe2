//! The process that runs the library as one rank. Another hangdog has started it, and told it where to report.

use super::Options;
use super::common::{TIME_TO_SPEAK, own_trial};
use crate::console;
use crate::options::RecordOptions;
use crate::recording::Recording;
use hangdog_model::{Event, Finding, exit_code};
use hangdog_report::text;
use hangdog_runner::Invocation;
use hangdog_stress::BackendChoice;
use hangdog_stress::control::{Dismissal, Launch, Rendezvous, serve};
use hangdog_sys::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// What such a process is told when it is started.
#[derive(Serialize, Deserialize)]
pub struct RankOrders {
    pub rendezvous: Rendezvous,
    /// With the coordinator gone, this rank is the one to say so.
    pub may_speak: bool,
}

pub fn run(
    options: &Options,
    invocation: &Invocation,
    launch: &Launch,
    backend: &BackendChoice,
    RankOrders { rendezvous, may_speak }: RankOrders,
) -> Result<u8> {
    let (record, invocation) = (options.record.clone(), invocation.clone());
    #[allow(clippy::exit)]
    let abandon = move |dismissal| {
        let code = match dismissal {
            Dismissal::Told(code) => code,
            Dismissal::Unseated => {
                let error = Error::usage("rank 0 ended before the run began, or turned this rank away");
                console::report(&error.hint("every rank needs a number of its own, and the same number of ranks"));
                exit_code::FAILED
            }
            Dismissal::Orphaned { finding, seed } if may_speak => {
                let record = RecordOptions { seed: seed.or(record.seed), ..record };
                speak_for_rank_0(&record, &invocation, *finding).unwrap_or_else(|error| console::report(&error))
            }
            Dismissal::Orphaned { finding, .. } => {
                std::thread::sleep(TIME_TO_SPEAK);
                finding.verdict.exit_code()
            }
        };
        std::process::exit(code.into())
    };
    serve(&rendezvous, (launch.rank, launch.ranks), backend, options.patience(), abandon)?;
    Ok(exit_code::OK)
}

/// In a record of its own, since rank 0's may be on another host.
fn speak_for_rank_0(record: &RecordOptions, invocation: &Invocation, finding: Finding) -> Result<u8> {
    let (session, verdict) = (Recording::open(record, invocation, None)?, finding.verdict);
    let result = session.append(&Event::Trial(Box::new(own_trial(&session, Some(finding)))));
    let summary = session.close(&result);
    session.conclude(&summary, &(text::findings(&summary) + &text::footer(&summary)), result, verdict.exit_code())
}
