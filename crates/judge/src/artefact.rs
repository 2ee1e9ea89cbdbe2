//! Tells a failure that chaos exposed from one that it may have caused.

use hangdog_model::chaos::{Artefact, ChaosRun};
use hangdog_model::recipe::{LONG_STALL, Recipe};
use hangdog_model::{Finding, Trial, Verdict, words};
use regex::Regex;
use std::sync::LazyLock;

/// How much longer than a healthy run a job may take to wind down after giving up.
const WINDING_DOWN_SECONDS: f64 = 0.5;

const OWN_TIMEOUT: &str = "own-timeout-under-chaos";
const TRACED: &str = "caused-by-chaos";

pub fn is_artefact(signature: &str) -> bool {
    signature.split_once(':').is_some_and(|(_, kind)| [OWN_TIMEOUT, TRACED].contains(&kind))
}

fn says(finding: &Finding, pattern: &Regex) -> bool {
    // An exception says it all, and the lines around it quote source and settings.
    let lines = finding.last_lines.iter().filter(|_| !finding.summary.contains(" raised "));
    [&finding.signature, &finding.summary].into_iter().chain(lines).any(|line| pattern.is_match(line))
}

fn speaks_of_a_timeout(finding: &Finding) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?ix) time[d\ _-]*out | deadline | expired | watchdog | heartbeat | g[ai]v(e|ing)\ up | too\ (long|slow|late)
            | (no|not|never|n't)\ (answer|repl[yi]e?d?\b|respon) | unresponsive | in\ time\b | within\ \d | alarm\ clock
            | ^crash:SIGALRM | ^fail:(exit-124|Empty|Full|BrokenBarrierError)$",
        )
        .expect("a valid pattern")
    });
    says(finding, &WORDS)
}

/// A deadlock that the job's timeout caught speaks of a timeout too. That job had time enough of its own.
fn stalls_used_up_its_time(run: &ChaosRun, seconds: f64, healthy_seconds: f64) -> bool {
    let is_recent = |ended: f64, length: f64| seconds - ended <= healthy_seconds + length + WINDING_DOWN_SECONDS;
    let mut long = run.stalls.iter().filter(|stall| stall.seconds >= LONG_STALL.as_secs_f64());
    let was_slowed = run.stalled_seconds >= seconds / 4.0 && seconds - run.stalled_seconds <= 1.5 * healthy_seconds;
    // The scheduler's moves slow a job by an amount that we cannot see.
    let was_restricted = ["squeeze:", "nice:"].iter().any(|kind| run.recipe.contains(kind));
    long.any(|stall| is_recent(stall.at_seconds + stall.seconds, stall.seconds)) || was_slowed || was_restricted
}

/// Gives such a failure a signature of its own, so that it is counted apart and never hunted.
/// `healthy_seconds` is the longest that a passing trial has run, stalls aside.
pub fn mark_artefact(trial: &mut Trial, healthy_seconds: Option<f64>) {
    static TRACING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)ptrace|effective uid|debugger|interrupted system call|\bEINTR\b|InterruptedError")
            .expect("a valid pattern")
    });
    let (Some(run), Some(finding)) = (&mut trial.chaos, &mut trial.finding) else { return };

    let (artefact, kind, why) =
        if !trial.verdict.is_failure() || run.recipe.parse().is_ok_and(|recipe: Recipe| recipe.is_plain()) {
            return;
        } else if trial.verdict != Verdict::Hang
            && speaks_of_a_timeout(finding)
            && stalls_used_up_its_time(run, trial.seconds, healthy_seconds.unwrap_or(f64::INFINITY))
        {
            let longest = run.stalls.iter().map(|stall| stall.seconds).reduce(f64::max);
            let under =
                longest.map_or("chaos".to_owned(), |seconds| format!("stalls of up to {}", words::duration(seconds)));
            (Artefact::OwnTimeout, OWN_TIMEOUT, format!("only the job's own timeout, expiring under {under}"))
        } else if run.calls_cut_short > 0 {
            (
                Artefact::Tracing,
                TRACED,
                "a stall made a system call return early, which may be all there is to it".to_owned(),
            )
        } else if says(finding, &TRACING) {
            (Artefact::Tracing, TRACED, "the job seems to have noticed that chaos traces it".to_owned())
        } else {
            return;
        };
    run.artefact = Some(artefact);
    finding.signature = format!("{}:{kind}", finding.verdict);
    finding.summary = format!("{}; {why}", finding.summary);
    finding.culprits.clear();
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::chaos::ChaosStall;

    fn artefact(summary: &str, seconds: f64, stalls: &[(f64, f64)]) -> Option<Artefact> {
        let stall = |&(at_seconds, seconds): &(f64, f64)| ChaosStall { at_seconds, seconds, ..ChaosStall::default() };
        let run = ChaosRun {
            recipe: "stall:each,for=1ms".into(),
            stalled_seconds: stalls.iter().map(|stall| stall.1).sum(),
            stalls: stalls.iter().map(stall).collect(),
            ..ChaosRun::default()
        };
        let finding = Some(Finding::new(Verdict::Fail, "exit-1", summary.into()));
        let mut trial = Trial { verdict: Verdict::Fail, seconds, finding, chaos: Some(run), ..Trial::default() };
        mark_artefact(&mut trial, Some(1.0));
        trial.chaos?.artefact
    }

    #[test]
    fn a_timeout_is_excused_only_where_stalls_account_for_it() {
        assert_eq!(artefact("raised TimeoutError", 2.5, &[(0.5, 3.0)]), Some(Artefact::OwnTimeout));
        assert_eq!(artefact("deadline passed", 2.0, &[(0.5, 0.01); 120]), Some(Artefact::OwnTimeout));
        assert_eq!(artefact("raised TimeoutError", 31.0, &[(0.5, 0.3)]), None);
        assert_eq!(artefact("timed out", 10.0, &[(0.5, 0.01); 600]), None);
        assert_eq!(artefact("raised FileNotFoundError", 2.5, &[(0.5, 3.0)]), None);
    }
}
