//! The command line of `hangdog link`, and the test that it describes.

use crate::commands::stress::{RdmaFlags, injection, named};
use crate::options::RecordOptions;
use crate::units;
use clap::builder::RangedI64ValueParser;
use clap::{Args, value_parser};
use hangdog_model::{LinkShape, LinkTransport};
use hangdog_stress::link::Test;
use hangdog_sys::error::{Error, Result};
use std::time::Duration;

const DEFAULT_DEADLINE_SECONDS: f64 = 0.75;
/// The exchange after the first.
const DEFAULT_INJECTION_SEQUENCE: u64 = 2;
const MOST_SIZES: usize = 32;

const EXAMPLES: &str = "Examples:
  hangdog link                                             # both ends on this host
  hangdog link --rank 0 --coordinator 192.0.2.1:7470       # on that host
  hangdog link --rank 1 --coordinator 192.0.2.1:7470       # on the other
  srun -N2 hangdog link --transport rdma --for 10m

With HANGDOG_TOKEN set, only an end with the same token can join.

Exit status: 0 pass, 1 wrong data, failure or crash, 3 hang, 4 slow, 2 usage, 70 hangdog failed.";

fn up_to(most: i64) -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=most)
}

fn skew(text: &str) -> Result<f64> {
    if ["0", "0s", "0ms"].contains(&text) { Ok(0.0) } else { units::duration(text) }
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Which end this is [default: what a launcher says; else both, on this host]
    #[arg(long, value_name = "0|1", value_parser = value_parser!(u8).range(0..=1), requires = "coordinator")]
    pub rank: Option<u8>,
    /// Where rank 0 listens. It is the only port that is used
    #[arg(long, value_name = "HOST:PORT")]
    pub coordinator: Option<String>,
    /// What carries the rows
    #[arg(long, default_value = "tcp", value_parser = named(LinkTransport::ALL, |transport| transport.name().into()))]
    transport: LinkTransport,
    /// The RDMA device, as NAME or NAME:PORT, or one for each end with a comma [default: one that is up]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    #[command(flatten)]
    rdma: RdmaFlags,
    /// Go on with further phases for this long [default: each size once]
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration)]
    duration: Option<f64>,

    /// Floats in a row
    #[arg(long, value_name = "N", default_value_t = 5120, value_parser = up_to(1 << 30), help_heading = "Shape")]
    hidden: u32,
    /// Each has one batch exchange in a phase
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = up_to(1024), help_heading = "Shape")]
    layers: u32,
    /// Exchanges of one row, for each layer and token
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = up_to(64), help_heading = "Shape")]
    gates: u32,
    /// Tokens to decode in a phase
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = up_to(1 << 20), help_heading = "Shape")]
    tokens: u32,
    /// Rows in a batch exchange; phases take these in turn
    #[arg(long, value_name = "N,...", default_value = "1,3,5,7", value_parser = up_to(1 << 30), help_heading = "Shape")]
    #[arg(value_delimiter = ',', action = clap::ArgAction::Set)]
    batch_rows: Vec<u32>,
    /// Rows in a bulk exchange, likewise
    #[arg(long, value_name = "N,...", default_value = "7,512,2049,8192", value_parser = up_to(1 << 30))]
    #[arg(value_delimiter = ',', action = clap::ArgAction::Set, help_heading = "Shape")]
    bulk_rows: Vec<u32>,
    /// Bulk exchanges in a phase
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = up_to(1 << 20), help_heading = "Shape")]
    bulk_rounds: u32,
    /// How late one end starts each phase, or 0
    #[arg(long, value_name = "DUR", default_value = "100ms", value_parser = skew, help_heading = "Shape")]
    skew: f64,

    /// How long no byte may move before a hang is called [default: --patience, or 750ms]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Judging")]
    deadline: Option<f64>,
    /// The deadline, by the name that it has in the other commands
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Judging")]
    patience: Option<f64>,
    /// How long to wait for the other end to start
    #[arg(long, value_name = "DUR", default_value = "5m", value_parser = units::duration, help_heading = "Judging")]
    wait: f64,
    /// End a test that is still going after this long, as `slow` [default: never]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Judging")]
    pub timeout: Option<f64>,
    /// stop:RANK, kill:RANK or delay:RANK:DUR, before exchange 2 or @SEQUENCE. Bare, it stops this end, or rank 1
    #[arg(long, value_name = "FAULT", num_args = 0..=1, default_missing_value = "stop", help_heading = "Judging")]
    inject: Option<String>,
    #[command(flatten)]
    pub record: RecordOptions,
}

impl Options {
    pub fn wait(&self) -> Duration {
        Duration::from_secs_f64(self.wait.min(self.timeout.unwrap_or(f64::MAX)))
    }

    pub fn test(&self) -> Result<Test> {
        let rdma = self.rdma.options(self.device.clone());
        let is_rdma = self.transport == LinkTransport::Rdma;
        if !is_rdma && (self.device.is_some() || self.rdma.first_given().is_some()) {
            let problem = "--traffic-class, --service-level, --device and --gid mean nothing to TCP";
            return Err(Error::usage(problem).hint("add --transport rdma"));
        }
        if self.batch_rows.len().max(self.bulk_rows.len()) > MOST_SIZES {
            return Err(Error::usage(format!("--batch-rows and --bulk-rows take at most {MOST_SIZES} numbers each")));
        }
        let spelt_out = self.inject.as_deref().map(|fault| match fault {
            "stop" | "kill" => format!("{fault}:{}", self.rank.unwrap_or(1)),
            _ => fault.to_owned(),
        });
        let injection = spelt_out.map(|fault| injection(&fault, DEFAULT_INJECTION_SEQUENCE)).transpose();
        let injection = injection.map_err(|error| error.about("--inject"))?;
        if let Some(injection) = injection.filter(|injection| injection.rank > 1) {
            return Err(Error::usage(format!("--inject names rank {}, but the ranks are 0 and 1", injection.rank)));
        }
        let Self { transport, hidden, layers, gates, tokens, bulk_rounds, .. } = *self;
        let (batch_rows, bulk_rows) = (self.batch_rows.clone(), self.bulk_rows.clone());
        let [skew, soak, deadline] = [
            self.skew,
            self.duration.unwrap_or(0.0),
            self.deadline.or(self.patience).unwrap_or(DEFAULT_DEADLINE_SECONDS),
        ]
        .map(Duration::from_secs_f64);
        // A deadline that the user has given holds even while the adapter tries again.
        let waits_for_retries = is_rdma && self.deadline.or(self.patience).is_none();
        let retry_window = if waits_for_retries { rdma.tuning()?.retry_window() } else { None };
        let blocked_deadline = deadline.max(retry_window.unwrap_or_default());
        let shape = LinkShape { hidden, layers, gates, tokens, batch_rows, bulk_rows, bulk_rounds };
        Ok(Test { transport, rdma, shape, skew, soak, deadline, blocked_deadline, injection })
    }
}
