//! What `--chaos` did to a trial, and what it learned. A recipe is stored as the text that `--chaos=` takes.

use crate::Signature;
use crate::recipe::{Move, Place, Recipe, Sites, Turn, plain_name};
use crate::{Frame, Pid, RateEstimate, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a trial was given its recipe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChaosRole {
    /// The recipe was settled before this trial, which therefore measures it without bias.
    Measure,
    /// A search holds it fixed, in trials of which many are meant to pass.
    Hold,
    #[default]
    #[serde(other)]
    Explore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChaosRun {
    pub recipe: String,
    pub role: ChaosRole,
    pub stall_count: u64,
    /// The time in which at least one thread was stalled.
    pub stalled_seconds: f64,
    /// The last of them, for a trial whose evidence is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stalls: Vec<ChaosStall>,
    /// Where its last stalls were, each place once, for a trial that failed while recipes were being tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<StalledPlace>,
    /// The function and line of each instruction that the recipe names and that was reached.
    #[serde(skip_serializing_if = "Sites::is_empty")]
    pub sites: Sites,
    /// Under `hold`, the places that the others passed while its victim was held, in the order of their first passes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<String>,
    /// Under `hold` with `before`, the places that its victim passed next.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<String>,
    /// Under `hold` with `before` or `after`, who first came to each of its two places.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<RaceSide>,
    /// A victim of `spot` ran code of the user's own.
    #[serde(skip_serializing_if = "is_default")]
    pub has_own_code: bool,
    /// The victim of `hold` came to its place.
    #[serde(skip_serializing_if = "is_default")]
    pub has_held: bool,
    /// The shim showed lines of Python.
    #[serde(skip_serializing_if = "is_default")]
    pub has_lines: bool,
    /// The job's calls of MPI were recorded, so that its sends could be made synchronous.
    #[serde(skip_serializing_if = "is_default")]
    pub records_mpi: bool,
    /// The victims that a recipe could name, for a trial that was left alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cast: Vec<String>,
    /// System calls that a stall made return early.
    #[serde(skip_serializing_if = "is_default")]
    pub calls_cut_short: u64,
    /// Set where the trial's failure may be no fault of the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artefact: Option<Artefact>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChaosStall {
    pub pid: Pid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Since the start of the trial.
    pub at_seconds: f64,
    pub seconds: f64,
}

/// The victim and the place are written as in a recipe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StalledPlace {
    pub victim: String,
    pub place: String,
    pub seconds: f64,
}

/// One of the two threads of a race, at its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RaceSide {
    /// As in a recipe.
    pub place: String,
    /// Innermost first.
    pub stack: Vec<Frame>,
}

impl RaceSide {
    /// The innermost frame that has a line and is not inlined from a library's header.
    pub fn frame(&self) -> Option<&Frame> {
        self.stack.iter().find(|frame| frame.user || frame.python).or(self.stack.first())
    }

    /// `publish (ring.c:41)`
    pub fn site(&self) -> String {
        self.frame().map_or_else(|| self.place.clone(), Frame::site)
    }
}

/// One order of a race's two sides, and how it fared when it was forced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ForcedOrder {
    pub recipe: String,
    pub failures: u64,
    pub trials: u64,
}

/// Two places whose order decides whether the job fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Race {
    pub signature: Signature,
    /// The last thing that a thread does while its window is open.
    pub window: RaceSide,
    /// What another thread must not do in that window.
    pub intruder: RaceSide,
    /// The intruder goes first.
    pub failing: ForcedOrder,
    pub other: ForcedOrder,
}

impl Race {
    /// The failing order by lines of source, which `verify` can follow into a fix. `None` if a side has no line.
    pub fn failing_order_by_lines(&self) -> Option<Recipe> {
        let line_of = |side: &RaceSide| {
            let frame = side.stack.first().filter(|frame| frame.user || frame.python)?;
            Some(Place::Line(plain_name(frame.file_name()), frame.line?))
        };
        let step = self.failing.recipe.parse::<Recipe>().ok()?.0.pop()?;
        let (at, turn) = (Some(line_of(&self.window)?), Some(Turn::After(line_of(&self.intruder)?)));
        Some(Recipe(vec![Move { at, turn, ..step }]))
    }

    pub fn describe(&self) -> String {
        let (intruder, window) = (self.intruder.site(), self.window.site());
        let [failing, other] =
            [&self.failing, &self.other].map(|order| format!("{} of {}", order.failures, order.trials));
        format!("fails if {intruder} runs just before {window}: {failing}; in the other order, {other}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Artefact {
    /// A timeout of the job's own ran out under a stall.
    OwnTimeout,
    /// The job noticed the means of stalling it.
    #[serde(other)]
    Tracing,
}

/// The best recipe, or the one that was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChaosSummary {
    /// Left out if no recipe made a failure likelier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The failure that is counted here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    pub failures: u64,
    pub trials: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<RateEstimate>,
    /// Whether these trials came after the recipe was chosen. If not, they flatter it.
    pub fresh: bool,
    /// The same failure in the trials that were left alone.
    pub plain_failures: u64,
    pub plain_trials: u64,
    pub recipes_tried: u64,
    /// The recipe that was given never stalled anything, so its trials say nothing of it.
    #[serde(skip_serializing_if = "is_default")]
    pub never_stalled: bool,
    /// Failures that may be no fault of the job's.
    #[serde(skip_serializing_if = "is_default")]
    pub artefacts: u64,
    /// The two sides, once each order of them has been forced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    /// Trials that were still working at `--timeout` under chaos, while none that was left alone was.
    #[serde(skip_serializing_if = "is_default")]
    pub slow_trials: u64,
    /// The recipe of most of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_recipe: Option<String>,
}
