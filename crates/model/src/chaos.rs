//! What `--chaos` did to a trial, and what it learned. A recipe is stored as the text that `--chaos=` takes.

use crate::Signature;
use crate::recipe::Sites;
use crate::{Pid, RateEstimate, is_default};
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
    /// A victim of `spot` ran code of the user's own.
    #[serde(skip_serializing_if = "is_default")]
    pub has_own_code: bool,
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
}
