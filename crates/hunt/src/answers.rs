//! The answers that all searches share: those that name nothing.

use super::context::SearchContext;
use hangdog_model::answer::{Answer, AnswerOutcome, RESUME_HINT, Sample};
use hangdog_model::words::counted;
use hangdog_report::text;
use hangdog_search::{Conclusion, Engine, Obstacle, Phase, Problem, Rate, Tally};

/// The model behind a probability is never quite the truth, so none is given as higher than this.
const MOST_CONFIDENCE: f64 = 0.99;
pub const MOST_SUSPECTS: usize = 5;

pub fn confidence(probability: f64) -> Option<f64> {
    Some(probability.min(MOST_CONFIDENCE))
}

pub fn sample(of: impl Into<String>, tally: Tally) -> Sample {
    Sample {
        of: of.into(),
        failures: tally.hits.into(),
        trials: tally.decided().into(),
        set_aside: tally.undecided().into(),
    }
}

/// The confirming trials alone can look too few for the confidence, which rests on all that the search ran.
pub fn totals(names: [&str; 2], support: [Rate; 2]) -> impl Iterator<Item = Sample> {
    let total =
        |(of, rate): (&str, Rate)| Sample { of: of.into(), failures: rate.failures, trials: rate.trials, set_aside: 0 };
    names.into_iter().zip(support).filter(|(_, rate)| rate.trials > 0).map(total)
}

pub fn inconclusive(summary: String, hints: &[&str]) -> Answer {
    Answer {
        hints: hints.iter().map(|&hint| hint.to_owned()).collect(),
        ..Answer::new(AnswerOutcome::Inconclusive, summary)
    }
}

/// `place` is where the failure should have shown, such as "the whole list".
pub fn not_reproduced(place: &str, tally: Tally) -> Answer {
    let bound = tally.rate().upper_bound();
    let summary = format!(
        "{place} did not show the failure in {}: its rate there is under {} at 95%",
        counted(tally.decided().into(), "trial"),
        text::bound(bound)
    );
    let hints = vec!["a lower --min-rate looks for a rarer failure".to_owned()];
    Answer {
        rate_bound: Some(bound),
        evidence: vec![sample(place, tally)],
        hints,
        ..Answer::new(AnswerOutcome::NotReproduced, summary)
    }
}

pub fn vanished() -> Answer {
    inconclusive(
        "the failure was seen and then stopped, so it is too rare, or depends on something that has changed".into(),
        &["a lower --min-rate waits longer for it"],
    )
}

pub fn blocked(place: &str, obstacle: Obstacle, why_skipped: Option<&str>) -> Answer {
    match obstacle {
        Obstacle::TooSlow => inconclusive(
            format!("--timeout is shorter than a healthy run: {place} was still working each time it ran out"),
            &["raise --timeout, or leave it out: hangs are called without it"],
        ),
        Obstacle::Skipped => {
            inconclusive(format!("{place} cannot be tested: {}", why_skipped.unwrap_or("the job exits 125")), &[])
        }
        Obstacle::FailsOtherwise => inconclusive(
            format!("{place} nearly always fails in another way, which hides the hunted failure"),
            &["mend that failure first"],
        ),
    }
}

/// For a search that was stopped before it was over. `reference` holds the trials at `place`.
pub fn unfinished(place: &str, reference: Tally, seen: bool, context: &SearchContext) -> Answer {
    if !seen && reference.slow > reference.decided() + reference.others {
        return blocked(place, Obstacle::TooSlow, None);
    } else if !seen && reference.decided() > 0 && !context.is_interrupted() {
        let mut answer = not_reproduced(place, reference);
        answer.hints.pop();
        answer.hints.push(RESUME_HINT.into());
        return answer;
    }
    inconclusive(format!("{} before the search was over", context.stop().unwrap_or_default()), &[RESUME_HINT])
}

/// The answer of a search that has neither found a cause nor shown that there is none.
pub fn without_cause<P: Problem>(engine: &Engine<P>, place: &str, reference: Tally, context: &SearchContext) -> Answer {
    match engine.conclusion() {
        Some(Conclusion::NotReproduced) => not_reproduced(place, reference),
        Some(Conclusion::Vanished) => vanished(),
        Some(&Conclusion::Blocked(obstacle)) => blocked(place, obstacle, None),
        Some(_) => inconclusive(
            "no single cause explains these failures; there may be several, or one with a small effect".into(),
            &[],
        ),
        None => unfinished(place, reference, engine.tally().hits > 0, context),
    }
}

/// Whether there is any ground to name suspects.
pub fn has_leads<P: Problem>(engine: &Engine<P>) -> bool {
    engine.tally().hits > 0 && matches!(engine.conclusion(), None | Some(Conclusion::NoFit))
}

pub fn progress<P: Problem>(engine: &Engine<P>, leaders: impl IntoIterator<Item = (String, f64)>) -> String {
    let doing = match engine.phase() {
        Phase::Reproducing => return "waiting for the first failure".into(),
        Phase::ComparingEnds => "comparing the ends",
        Phase::Exploring => "searching",
        Phase::Confirming | Phase::Completing => "confirming",
    };
    let mut leaders: Vec<_> =
        leaders.into_iter().chain([("no change".to_owned(), engine.problem().no_change_probability())]).collect();
    leaders.sort_by(|a, b| b.1.total_cmp(&a.1));
    let shown =
        leaders.iter().take(3).enumerate().filter(|&(rank, &(_, probability))| rank == 0 || probability >= 0.005);
    let shown: Vec<_> = shown
        .map(|(_, (name, probability))| format!("{name} {:.0}%", probability.min(MOST_CONFIDENCE) * 100.0))
        .collect();
    format!("{doing}: {}", shown.join(", "))
}
