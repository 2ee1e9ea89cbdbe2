//! The finding for a host that is gone.

use hangdog_model::{Certainty, Culprit, Finding, Pid, Verdict, words};

/// A host on which the job had processes, and that has stopped answering.
#[derive(Clone, Debug)]
pub struct LostHost {
    pub host: String,
    pub silent_seconds: f64,
    /// Those that were last known to be there.
    pub processes: Vec<(Pid, Option<u32>)>,
}

/// `verdict` is a hang for a job that still waits, and a crash for one that has ended.
pub fn explain_loss(verdict: Verdict, lost: &[LostHost]) -> Finding {
    let hosts = crate::phrases::listed(&lost.iter().map(|lost| lost.host.clone()).collect::<Vec<_>>());
    let ranks: Vec<u32> = lost.iter().flat_map(|lost| &lost.processes).filter_map(|&(_, rank)| rank).collect();
    let with = if ranks.is_empty() { String::new() } else { format!(", with {}", words::ranks(ranks)) };
    let silence = words::duration(lost.iter().map(|lost| lost.silent_seconds).fold(f64::INFINITY, f64::min));
    let culprits = lost.iter().flat_map(|lost| {
        let reason = || format!("on {}, which stopped answering", lost.host);
        let culprit =
            move |&(pid, rank)| Culprit { host: lost.host.clone(), rank, pid, reason: reason(), ..Culprit::default() };
        lost.processes.iter().map(culprit)
    });
    Finding {
        certainty: (verdict == Verdict::Hang).then_some(Certainty::Proven),
        culprits: culprits.collect(),
        ..Finding::new(verdict, hangdog_model::Kind::LostHost, format!("{hosts} stopped answering {silence} ago{with}"))
    }
}
