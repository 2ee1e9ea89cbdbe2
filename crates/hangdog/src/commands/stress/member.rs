//! The process that runs the library as one rank. Another hangdog has started it, and told it where to report.

use super::Options;
use super::common::{TIME_TO_SPEAK, own_trial};
use crate::error::{Error, Result};
use crate::options::RecordOptions;
use crate::resume::Invocation;
use crate::session::Session;
use hangdog_model::{Event, Finding, exit_code};
use hangdog_report::text;
use hangdog_stress::BackendChoice;
use hangdog_stress::control::{Dismissal, Launch, Rendezvous, serve};
use serde::{Deserialize, Serialize};

pub const SUMMONS_VARIABLE: &str = "HANGDOG_STRESS_SUMMONS";

#[derive(Serialize, Deserialize)]
pub struct Summons {
    pub rendezvous: Rendezvous,
    /// With the coordinator gone, this rank is the one to say so.
    pub may_speak: bool,
}

impl Summons {
    pub fn of_this_process() -> Option<Summons> {
        serde_json::from_str(&std::env::var(SUMMONS_VARIABLE).ok()?).ok()
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

pub fn run(
    options: &Options,
    invocation: &Invocation,
    launch: &Launch,
    backend: &BackendChoice,
    Summons { rendezvous, may_speak }: Summons,
) -> Result<u8> {
    let (record, invocation) = (options.record.clone(), invocation.clone());
    #[allow(clippy::exit)]
    let abandon = move |dismissal| {
        let code = match dismissal {
            Dismissal::Told(code) => code,
            Dismissal::Unseated => {
                let error = Error::usage("rank 0 ended before the run began, or turned this rank away");
                error
                    .hint("every rank needs a number of its own, and the same number of ranks")
                    .with_code(exit_code::FAILED)
                    .report()
            }
            Dismissal::Orphaned { finding, seed } if may_speak => {
                let record = RecordOptions { seed: seed.or(record.seed), ..record };
                speak_for_rank_0(&record, &invocation, *finding).unwrap_or_else(|error| error.report())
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
    let (session, verdict) = (Session::open(record, invocation, None, |_| {})?, finding.verdict);
    let result = session.append(&Event::Trial(Box::new(own_trial(&session, Some(finding)))));
    let summary = session.close(&result);
    session.conclude(
        &summary,
        &(text::findings(&summary) + &text::footer(&summary)),
        false,
        result,
        verdict.exit_code(),
    )
}
