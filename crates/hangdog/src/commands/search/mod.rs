//! `hangdog bisect`, `isolate`, `shrink`, `verify` and `hunt`

mod options;

use crate::console;
use crate::recording::Recording;
use clap::{Args, Subcommand};
use hangdog_hunt::{Past, SearchContext, SearchSettings, bisect, conduct, hunt, isolate, shrink, verify};
use hangdog_model::answer::Answer;
use hangdog_model::{exit_code, words};
use hangdog_runner::{Invocation, Session};
use hangdog_sys::error::Result;
use options::{BisectOptions, HuntOptions, IsolateOptions, SearchOptions, ShrinkOptions, VerifyOptions};

const BISECT: &str = "Examples:
  hangdog bisect --good v1.4 --bad main --build 'make -j' -- ./build/soak
  hangdog bisect --good v1.4 --match hang --activate 'pip install -e .' --copy repro.py -- python repro.py

Exit status: 0 found or range, 4 no-change, not-reproduced or inconclusive, 2 usage, 70 hangdog or a hook failed.";

const ISOLATE: &str = "Examples:
  hangdog isolate --factor fidelity=lofi,hifi --factor accumulate=16,32 -- python test.py {fidelity} {accumulate}
  hangdog isolate --factor NCCL_ALGO=Ring,Tree --factor NCCL_PROTO=LL,Simple --failing NCCL_ALGO=Tree -- ./train

Exit status: 0 found, 4 no-change, not-reproduced or inconclusive, 2 usage, 70 hangdog or a hook failed.";

const SHRINK: &str = "Examples:
  hangdog shrink --items ops.txt -- python run_ops.py {items}
  hangdog shrink --pytest -- pytest tests/ccl

Exit status: 0 found, 4 no-change, not-reproduced or inconclusive, 2 usage, 70 hangdog or a hook failed.";

const VERIFY: &str = "Examples:
  hangdog verify --before main --after my-fix --build make --below 1% -- ./build/soak
  hangdog verify --before-env SLOW_MATMUL=0 --after-env SLOW_MATMUL=1 -- pytest tests/demo

Exit status: 0 fixed, 1 improved or not-fixed, 4 not-reproduced or inconclusive, 2 usage, 70 hangdog or a hook failed.";

const HUNT: &str = "Examples:
  hangdog hunt --for 8h --good v1.4 --build 'make -j' -- mpirun -n 4 build/soak
  hangdog hunt --for 8h --factor NCCL_ALGO=Ring,Tree -- pytest tests/ccl
  hangdog hunt --items ops.txt --chaos=none -- python run_ops.py {items}

A rare failure is made more frequent with chaos, unless --chaos=none is given.
Exit status, as for run: 0 nothing failed, 1 fail or crash, 3 hang, 4 slow, 2 usage, 70 hangdog or a hook failed.";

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

pub fn run(verb: Verb, invocation: &Invocation) -> Result<u8> {
    match verb {
        Verb::Bisect(options) => search(*options, invocation, bisect::plan, bisect::run),
        Verb::Isolate(options) => search(*options, invocation, isolate::plan, isolate::run),
        Verb::Shrink(options) => search(*options, invocation, shrink::plan, shrink::run),
        Verb::Verify(options) => search(*options, invocation, verify::plan, verify::run),
        Verb::Hunt(options) => search(*options, invocation, hunt::plan, hunt::run),
    }
}

/// Plans a search, which refuses bad input before a record is made, and then runs it and prints its answer.
fn search<Own: Args + Into<Settings>, Settings, Planned>(
    options: Options<Own>,
    invocation: &Invocation,
    plan: fn(&Settings, &SearchSettings, &Past) -> Result<Planned>,
    run: fn(Planned, &mut SearchContext) -> Result<Answer>,
) -> Result<u8> {
    let (settings, record) = options.common.settings(invocation)?;
    let past = Past::of(invocation.resumed.as_deref())?;
    let planned = plan(&options.own.into(), &settings, &past)?;
    settings.slots.check(&settings.trial)?;
    let session = Recording::open(&record, invocation, settings.trial.patience)?;
    let work = || conduct(&settings, &session, past, |context| run(planned, context));
    let result = console::with_status(true, || Some(status(&settings, &session)), work);
    if result.is_err() {
        // A keeper that was killed has left its job to us.
        hangdog_trial::sweep::end_descendants();
    }
    let summary = session.close(&result);
    let code = match &summary.answer {
        Some(answer) if answer.steps.is_empty() || summary.counts.total() == 0 => answer.outcome.exit_code(),
        Some(_) => summary.counts.worst().exit_code(),
        None => exit_code::UNDECIDED,
    };
    session.conclude(&summary, &hangdog_report::text_summary(&summary), result, code)
}

fn status(settings: &SearchSettings, session: &Session) -> String {
    let elapsed = words::duration(session.elapsed_seconds());
    let state = session.state();
    let done = state.tally.counts.total();
    let trials =
        settings.max_trials.map_or_else(|| words::counted(done, "trial"), |most| format!("{done} of {most} trials"));
    let waiting = state.waiting.values().next().map(|waiting| format!("; {waiting}")).unwrap_or_default();
    format!("{trials} in {elapsed}; {}{waiting}", state.progress)
}
