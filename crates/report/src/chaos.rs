//! What `--chaos` has learned, as a summary and as text for a terminal.

use crate::wording;
use crate::wording::{BOLD, plain};
use hangdog_model::Frame;
use hangdog_model::chaos::{ChaosSummary, Race, RaceSide};
use hangdog_model::recipe::{Kind, Recipe};
use hangdog_model::words::counted;
use hangdog_search::Rate;
use hangdog_search::chaos::Scores;

pub fn sum_up(scores: &Scores) -> Option<ChaosSummary> {
    let mut summary =
        ChaosSummary { recipes_tried: scores.recipes_tried(), artefacts: scores.artefacts, ..ChaosSummary::default() };
    let measured = scores.measured().map(|(recipe, signature, rate)| (recipe.clone(), signature.cloned(), rate));
    summary.fresh = measured.is_some();
    let best = measured.or_else(|| scores.best().map(|lead| (lead.recipe, Some(lead.signature), lead.rate)));
    let (recipe, signature, rate) = best.unwrap_or_default();
    summary.race = signature.as_ref().and_then(|signature| scores.race(signature));
    if let Some((trials, recipe)) = scores.slowed() {
        (summary.slow_trials, summary.slow_recipe) = (trials, Some(recipe.to_string()));
    }
    let alone = scores.rate(&Recipe::default(), &signature.clone().unwrap_or_default());
    (summary.plain_failures, summary.plain_trials, summary.signature) = (alone.failures, alone.trials, signature);
    if !recipe.is_plain() {
        (summary.recipe, summary.description) = (Some(recipe.to_string()), Some(recipe.describe_with(&scores.sites)));
        summary.never_stalled =
            scores.stalls == 0 && !recipe.can_be_seen() && !(recipe.has(Kind::Sync) && scores.records_mpi);
        (summary.failures, summary.trials) = (rate.failures, rate.trials);
        summary.rate = crate::shares::rate(rate.failures, rate.trials).filter(|_| summary.fresh);
    }
    scores.has_scored().then_some(summary)
}

/// Whether the trials that were left alone failed about as often.
fn is_no_better(chaos: &ChaosSummary) -> bool {
    let alone = Rate { failures: chaos.plain_failures, trials: chaos.plain_trials };
    alone.failures > 0 && Rate { failures: chaos.failures, trials: chaos.trials }.interval().0 <= alone.estimate()
}

/// One sentence, such as `10 ms stalls of rank 1: 57 of 60`.
pub fn finding(chaos: &ChaosSummary) -> String {
    let (failures, trials) = (chaos.failures, chaos.trials);
    match (&chaos.description, &chaos.signature) {
        (Some(what), _) if chaos.never_stalled => {
            format!("{what}: nothing was stalled, so this job or this build may lack that victim or place")
        }
        (Some(what), _) if !chaos.fresh => format!("{what}: {failures} of {trials}, not yet measured on fresh trials"),
        (Some(what), _) if is_no_better(chaos) => format!("{what}: {failures} of {trials}, which is no clear gain"),
        (Some(what), _) => format!("{what}: {failures} of {trials}"),
        (None, Some(_)) => "no recipe did better than leaving the job alone".to_owned(),
        (None, None) => format!("{} made nothing fail", counted(chaos.recipes_tried, "recipe")),
    }
}

/// Says that trials were slow, which may be a livelock or a lost wake-up that polling hides.
pub fn slowed(chaos: &ChaosSummary) -> Option<String> {
    let (trials, recipe) = (counted(chaos.slow_trials, "trial"), chaos.slow_recipe.as_ref()?);
    Some(format!(
        "{trials} under chaos ran into --timeout, though stalls do not count towards it; --chaos={recipe} may show why"
    ))
}

/// `push (ring.c:12) < main (ring.c:80)`
pub fn stack(side: &RaceSide) -> String {
    side.stack.iter().map(Frame::site).reduce(|all, next| format!("{all} < {next}")).unwrap_or(side.place.clone())
}

/// The two stacks and the recipes, each with its label.
pub fn race_facts(race: &Race) -> Vec<(&'static str, String)> {
    let facts = [
        ("window", stack(&race.window)),
        ("intruder", stack(&race.intruder)),
        ("failing order", format!("--chaos={}", race.failing.recipe)),
        ("other order", format!("--chaos={}", race.other.recipe)),
    ];
    facts
        .into_iter()
        .chain(race.failing_order_by_lines().map(|order| ("for verify", format!("--chaos={order}"))))
        .collect()
}

pub fn text(chaos: &ChaosSummary) -> String {
    let mut rows = vec![vec!["chaos".to_owned(), format!("{BOLD}{}{BOLD:#}", plain(&finding(chaos)))]];
    let mut row = |label: &str, text: String| rows.push(vec![label.to_owned(), plain(&text)]);
    if let Some(signature) = &chaos.signature {
        let rate = chaos.rate.map(|rate| format!(" at {}", wording::rate(&rate))).unwrap_or_default();
        let alone = Some(chaos.plain_trials).filter(|&trials| trials > 0);
        let alone =
            alone.map(|trials| format!("; left alone, {} of {trials}", chaos.plain_failures)).unwrap_or_default();
        row("", format!("{signature}{rate}{alone}"));
    }
    let can_be_seen =
        chaos.recipe.as_ref().is_some_and(|recipe| recipe.parse().is_ok_and(|recipe: Recipe| recipe.can_be_seen()));
    if can_be_seen && chaos.failures > 0 {
        row("", "a job can see its cores and its priority, so this may be no race".to_owned());
    }
    if chaos.artefacts > 0 {
        row("", format!("{} may be the doing of chaos, and count for no recipe", counted(chaos.artefacts, "failure")));
    }
    if let Some(slowed) = slowed(chaos) {
        row("slow", slowed);
    }
    if let Some(race) = &chaos.race {
        row("race", race.describe());
        race_facts(race).into_iter().for_each(|(label, fact)| row("", format!("{label:15}{fact}")));
    }
    if let Some(recipe) = chaos.recipe.as_ref().filter(|_| chaos.signature.is_some()) {
        row("replay", format!("--chaos={recipe}"));
    }
    wording::table("", &rows)
}
