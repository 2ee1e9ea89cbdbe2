//! The name under which findings of one kind are counted.

use crate::{Verdict, named_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

named_enum! {
    /// The kinds of finding that hangdog itself names. Others are named for a signal, an exception or a cause.
    Kind as "kind" {
        Stall = "stall",
        Stopped = "stopped",
        LockCycle = "lock-cycle",
        WaitCycle = "wait-cycle",
        DeadPeer = "dead-peer",
        CollectiveMismatch = "collective-mismatch",
        LostHost = "lost-host",
        /// This one and the next three are the hangs of `stress`, whose ranks say where they are.
        Unreachable = "unreachable",
        Mismatch = "mismatch",
        Cycle = "cycle",
        Stuck = "stuck",
        Link = "link",
        /// A rank of `stress` ended without a word.
        Vanished = "vanished",
        /// The job's own timeout ran out because chaos had stalled it.
        OwnTimeoutUnderChaos = "own-timeout-under-chaos",
        /// The job noticed that it was being traced.
        CausedByChaos = "caused-by-chaos",
    }
}

/// `VERDICT:KIND`. It is kept as text, since a record of a later release may hold kinds that this one lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Signature(String);

impl Signature {
    pub fn new(verdict: Verdict, kind: impl fmt::Display) -> Signature {
        Signature(format!("{verdict}:{kind}"))
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    pub fn is_of(&self, verdict: Verdict) -> bool {
        self.parts().0 == verdict.name()
    }

    pub fn kind(&self) -> Option<Kind> {
        self.parts().1.parse().ok()
    }

    /// The status of a job that failed with nothing else to show.
    pub fn exit_code(&self) -> Option<i32> {
        self.parts().1.strip_prefix("exit-")?.parse().ok()
    }

    /// Whether chaos may have caused the failure, and not merely exposed it.
    pub fn is_artefact(&self) -> bool {
        matches!(self.kind(), Some(Kind::OwnTimeoutUnderChaos | Kind::CausedByChaos))
    }
}

impl std::ops::Deref for Signature {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Lets a list of signatures be joined as text.
impl std::borrow::Borrow<str> for Signature {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl PartialEq<&str> for Signature {
    fn eq(&self, text: &&str) -> bool {
        self.0 == *text
    }
}
