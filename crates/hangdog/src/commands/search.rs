//! `hangdog bisect`, `isolate`, `shrink`, `verify` and `hunt`

use crate::error::Result;
use crate::resume::Invocation;
use crate::search::bisect::{self, BisectOptions};
use crate::search::hunt::{self, HuntOptions};
use crate::search::isolate::{self, IsolateOptions};
use crate::search::shrink::{self, ShrinkOptions};
use crate::search::verify::{self, VerifyOptions};
use crate::search::{Past, SearchOptions, conduct};
use clap::{Args, Subcommand};

const BISECT: &str = "Examples:
  hangdog bisect --good v1.4 --bad main --build 'make -j' -- ./build/soak
  hangdog bisect --good v1.4 --match hang --activate 'pip install -e .' --copy repro.py -- python repro.py

Exit status: 0 found or range, 4 no-change, not-reproduced or inconclusive.";

const ISOLATE: &str = "Examples:
  hangdog isolate --factor fidelity=lofi,hifi --factor accumulate=16,32 -- python test.py {fidelity} {accumulate}
  hangdog isolate --factor NCCL_ALGO=Ring,Tree --factor NCCL_PROTO=LL,Simple --failing NCCL_ALGO=Tree -- ./train

Exit status: 0 found, 4 no-change, not-reproduced or inconclusive.";

const SHRINK: &str = "Examples:
  hangdog shrink --items ops.txt -- python run_ops.py {items}
  hangdog shrink --pytest -- pytest tests/ccl

Exit status: 0 found, 4 no-change, not-reproduced or inconclusive.";

const VERIFY: &str = "Examples:
  hangdog verify --before main --after my-fix --build make --below 1% -- ./build/soak
  hangdog verify --before-env SLOW_MATMUL=0 --after-env SLOW_MATMUL=1 -- pytest tests/demo

Exit status: 0 fixed, 1 improved or not-fixed, 4 not-reproduced or inconclusive.";

const HUNT: &str = "Examples:
  hangdog hunt --for 8h --good v1.4 --build 'make -j' -- mpirun -n 4 build/soak
  hangdog hunt --for 8h --factor NCCL_ALGO=Ring,Tree -- pytest tests/ccl
  hangdog hunt --items ops.txt --chaos=none -- python run_ops.py {items}

A rare failure is made more frequent with chaos, unless --chaos=none is given.
Exit status, as for run: 0 nothing failed, 1 fail or crash, 3 hang, 4 slow.";

#[derive(Args)]
pub struct Options<Own: Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    common: SearchOptions,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Find the commit that brought in a flaky failure, or that fixed it
    #[command(after_help = BISECT)]
    Bisect(Box<Options<BisectOptions>>),
    /// Find the settings that together trigger a flaky failure, and the ways around it
    #[command(after_help = ISOLATE)]
    Isolate(Box<Options<IsolateOptions>>),
    /// Reduce a list of ops, tests or arguments to the few that a flaky failure needs
    #[command(after_help = SHRINK)]
    Shrink(Box<Options<ShrinkOptions>>),
    /// Say whether a commit or a setting really fixes a flaky failure
    #[command(after_help = VERIFY)]
    Verify(Box<Options<VerifyOptions>>),
    /// Reproduce a flaky failure, and find its rank, ops, settings and commit, unattended
    #[command(after_help = HUNT)]
    Hunt(Box<Options<HuntOptions>>),
}

pub fn run(verb: &Verb, invocation: &Invocation) -> Result<u8> {
    let past = Past::of(invocation)?;
    match verb {
        Verb::Bisect(options) => {
            let planned = bisect::plan(&options.own, &options.common, &past)?;
            conduct(&options.common, invocation, past, |lab| bisect::run(planned, lab))
        }
        Verb::Isolate(options) => {
            let planned = isolate::plan(&options.own, &options.common, &past)?;
            conduct(&options.common, invocation, past, |lab| isolate::run(planned, lab))
        }
        Verb::Shrink(options) => {
            let planned = shrink::plan(&options.own, &options.common, &past)?;
            conduct(&options.common, invocation, past, |lab| shrink::run(planned, lab))
        }
        Verb::Hunt(options) => {
            let planned = hunt::plan(&options.own, &options.common, &past)?;
            conduct(&options.common, invocation, past, |lab| hunt::run(&planned, lab))
        }
        Verb::Verify(options) => {
            let planned = verify::plan(&options.own, &options.common, &past)?;
            conduct(&options.common, invocation, past, |lab| verify::run(planned, lab))
        }
    }
}
