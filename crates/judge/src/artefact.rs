//! Tells a failure that chaos exposed from one that it may have caused.

use hangdog_model::Kind;
use hangdog_model::Signature;
use hangdog_model::chaos::{Artefact, ChaosRun};
use hangdog_model::recipe::{LONG_STALL, Recipe};
use hangdog_model::{Certainty, Finding, Trial, Verdict, words};
use regex::Regex;
use std::sync::LazyLock;

/// How much longer than a healthy run a job may take to wind down after giving up.
const WINDING_DOWN_SECONDS: f64 = 0.5;

/// What the job said of its failure.
fn last_words(finding: &Finding, output: &[u8]) -> String {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"--[\w-]+|\w+\s*=|(?i:timeout:\s*\d)").expect("a valid pattern"));
    let output = String::from_utf8_lossy(&output[output.len().saturating_sub(4096)..]);
    let has_raised = finding.culprits.iter().any(|culprit| culprit.exception.is_some());
    let lines: Vec<&str> = match finding.verdict {
        // An exception says it all, and the lines around it quote source.
        _ if has_raised => Vec::new(),
        Verdict::Hang => output.lines().rev().filter(|line| !line.trim().is_empty()).take(3).collect(),
        _ => finding.last_lines.iter().map(String::as_str).collect(),
    };
    // A hang's summary is our own account, which names the job's functions and their timeouts.
    let is_told = finding.verdict != Verdict::Hang || has_raised;
    let summary = if is_told { &*finding.summary } else { finding.ended_by.as_deref().unwrap_or_default() };
    format!("{}\n{summary}\n{}", finding.signature, SETTING.replace_all(&lines.join("\n"), ""))
}

fn speaks_of_a_timeout(words: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?imx) time[d\ _-]*out | deadline | expired | watchdog | heartbeat | g[ai]v(e|ing)\ up | too\ (long|slow|late)
            | (no|not|never|n't)\ (answer|repl[yi]e?d?\b|respon) | unresponsive | in\ time\b | within\ \d | alarm\ clock
            | ^crash:SIGALRM | ^fail:(exit-124|Empty|Full|BrokenBarrierError)$",
        )
        .expect("a valid pattern")
    });
    WORDS.is_match(words)
}

/// A deadlock that the job's timeout caught speaks of a timeout too. That job had time enough of its own.
fn stalls_used_up_its_time(run: &ChaosRun, seconds: f64, healthy_seconds: f64) -> bool {
    let is_recent = |ended: f64, length: f64| seconds - ended <= healthy_seconds + length + WINDING_DOWN_SECONDS;
    let mut long = run.stalls.iter().filter(|stall| stall.seconds >= LONG_STALL.as_secs_f64());
    let was_slowed = run.stalled_seconds >= seconds / 4.0 && seconds - run.stalled_seconds <= 1.5 * healthy_seconds;
    // The scheduler's moves slow a job by an amount that we cannot see.
    let was_restricted = run.recipe.parse().is_ok_and(|recipe: Recipe| recipe.can_be_seen());
    long.any(|stall| is_recent(stall.at_seconds + stall.seconds, stall.seconds)) || was_slowed || was_restricted
}

/// Gives such a failure a signature of its own, so that it is counted apart and never hunted.
/// `healthy_seconds` is the longest that a passing trial has run, stalls aside.
pub fn mark_artefact(trial: &mut Trial, output: &[u8], healthy_seconds: Option<f64>) {
    static TRACING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)ptrace|effective uid|debugger|interrupted system call|\bEINTR\b|InterruptedError")
            .expect("a valid pattern")
    });
    let (Some(run), Some(finding)) = (&mut trial.chaos, &mut trial.finding) else { return };

    let (said, failed_at) = (last_words(finding, output), trial.seconds - finding.stalled_seconds.unwrap_or(0.0));
    // A deadlock that was seen is no artefact, whoever ended it.
    let is_proven_by_hindsight = finding.ended_by.is_some() && finding.certainty == Some(Certainty::Proven);
    let (artefact, kind, why) =
        if !trial.verdict.is_failure() || run.recipe.parse().is_ok_and(|recipe: Recipe| recipe.is_plain()) {
            return;
        } else if speaks_of_a_timeout(&said)
            && !is_proven_by_hindsight
            && stalls_used_up_its_time(run, failed_at, healthy_seconds.unwrap_or(f64::INFINITY))
        {
            let longest = run.stalls.iter().map(|stall| stall.seconds).reduce(f64::max);
            let under =
                longest.map_or("chaos".to_owned(), |seconds| format!("stalls of up to {}", words::duration(seconds)));
            (
                Artefact::OwnTimeout,
                Kind::OwnTimeoutUnderChaos,
                format!("only the job's own timeout, expiring under {under}"),
            )
        } else if run.calls_cut_short > 0 {
            (
                Artefact::Tracing,
                Kind::CausedByChaos,
                "a stall made a system call return early, which may be all there is to it".to_owned(),
            )
        } else if TRACING.is_match(&said) {
            (Artefact::Tracing, Kind::CausedByChaos, "the job seems to have noticed that chaos traces it".to_owned())
        } else {
            return;
        };
    run.artefact = Some(artefact);
    finding.signature = Signature::new(finding.verdict, kind);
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
        mark_artefact(&mut trial, summary.as_bytes(), Some(1.0));
        trial.chaos?.artefact
    }

    #[test]
    fn a_setting_is_no_complaint_and_a_peer_that_gave_up_explains_a_hang() {
        let speaks = |verdict, output: &str| {
            let finding = Finding { last_lines: vec![output.to_owned()], ..Finding::new(verdict, "x", String::new()) };
            speaks_of_a_timeout(&last_words(&finding, output.as_bytes()))
        };
        assert!(!speaks(Verdict::Fail, "config: timeout=30s --timeout 5 timeout: 300s"));
        assert!(speaks(Verdict::Fail, "timeout: no word from rank 0") && speaks(Verdict::Hang, "worker timed out\n"));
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
