//! What the searches found: the commit, the settings, the items, and the trials behind the answer.

use super::{rate_cells, share_cell};
use crate::charts::Unit;
use crate::charts::columns::{Column, Columns, Parts};
use crate::charts::lines::{Lines, Point, Series};
use crate::document::{Badge, Block, Cell, Section, Tone};
use crate::wording;
use crate::{ReportData, shares};
use hangdog_model::answer::{Answer, AnswerOutcome, StepName, Suspect, Workaround};
use hangdog_model::search::{Factor, Outlook, Stretch, short};
use hangdog_model::words;
use std::collections::BTreeSet;

const MOST_POINTS: usize = 400;

/// The model behind a probability is never quite the truth.
fn chance(probability: f64) -> String {
    if probability > 0.99 { "over 99%".to_owned() } else { format!("{:.0}%", probability * 100.0) }
}

fn commit_charts(Outlook { stretches }: &Outlook) -> Vec<Block> {
    let Some(best) = stretches.iter().max_by(|a, b| a.probability.total_cmp(&b.probability)) else { return Vec::new() };
    let chart = |unit, height, key, parts: &dyn Fn(&Stretch) -> (Parts, String)| {
        let column = |stretch: &Stretch| {
            let (parts, mark) = parts(stretch);
            let Stretch { commit, failures, trials, .. } = stretch;
            let subject = stretch.subject.as_deref().unwrap_or_default();
            let tip = format!("{commit}: {}; {failures} of {trials} failed. {subject}", chance(stretch.probability));
            Column { name: commit.chars().take(7).collect(), parts, mark, tip }
        };
        let description = format!("The likeliest commit is {}, at {}", best.commit, chance(best.probability));
        let columns = stretches.iter().map(column).collect();
        Columns { columns, unit, height, x_title: "commits, oldest first", description, key }.draw()
    };
    let probability = chart(Unit::Share, 130.0, Vec::new(), &|stretch| {
        let mark = (stretch == best && best.probability > 0.2).then(|| best.commit.clone());
        (
            Vec::from_iter((stretch.probability >= 1e-3).then_some(("likely", stretch.probability))),
            mark.unwrap_or_default(),
        )
    });
    let key = vec![("faulty", "showed the failure".to_owned()), ("pass", "passed".to_owned())];
    let trials = chart(Unit::Count, 110.0, key, &|stretch| {
        let passes = stretch.trials.saturating_sub(stretch.failures);
        (vec![("faulty", stretch.failures as f64), ("pass", passes as f64)], String::new())
    });
    let each =
        Some(stretches[0].commits).filter(|&each| each > 1).map(|each| format!(" Each column is {each} commits."));
    let caption = format!("The chance that each is the one that changed the failure rate.{}", each.unwrap_or_default());
    vec![
        Block::picture("Probability over commits", caption, probability),
        Block::picture("Trials at each commit", "", trials),
    ]
}

fn commits(data: &ReportData, answer: &Answer) -> Option<Section> {
    let outlook = data.course.outlook.as_ref();
    let row = |commit: &str, probability: Option<f64>, subject: &Option<String>| {
        let probability = probability.map(|share| share_cell(share, chance(share)));
        vec![Cell::code(commit), Cell::or_empty(probability), Cell::or_empty(subject.as_ref().map(Cell::prose))]
    };
    let named = answer.suspects.iter().filter(|suspect| answer.commits.contains(&suspect.name));
    let mut rows = Vec::from_iter(named.map(|suspect| row(&suspect.name, suspect.probability, &suspect.note)));
    if data.answer_of(StepName::Bisect).is_none() {
        let leads = outlook.iter().flat_map(|outlook| &outlook.stretches).filter(|stretch| stretch.subject.is_some());
        rows.extend(leads.map(|stretch| row(&stretch.commit, Some(stretch.probability), &stretch.subject)));
    }
    let table = Block::table("", &["Commit", "Probability", "Subject"], rows);
    Section::of("Commit", table.into_iter().chain(outlook.map(commit_charts).unwrap_or_default()))
}

fn role(factor: &Factor, level: &String, answer: &Answer) -> Cell {
    let others = answer.other_levels.get(&factor.name);
    let triggers =
        answer.factors.get(&factor.name) == Some(level) || others.is_some_and(|others| others.contains(level));
    match () {
        _ if triggers && answer.outcome == AnswerOutcome::Inconclusive => {
            Cell::Badge(Badge { word: "suspected".into(), tone: Tone::Unsure })
        }
        _ if triggers => Cell::Badge(Badge { word: "needed".into(), tone: Tone::Bad }),
        _ if *level != factor.levels[0] => Cell::prose(""),
        _ if answer.irrelevant_factors.contains(&factor.name) => Cell::prose("irrelevant"),
        _ if answer.undetermined_factors.contains(&factor.name) => Cell::prose("not settled"),
        _ => Cell::prose(""),
    }
}

fn factor_table(data: &ReportData, factors: &[Factor], answer: &Answer) -> Option<Block> {
    let row = |(index, factor): (usize, &Factor), (position, level): (usize, &String)| {
        let rate = data.course.rate_at(index, position);
        let seen = share_cell(rate.estimate(), format!("{} of {}", rate.failures, rate.trials));
        let name = if position == 0 { &factor.name } else { "" };
        vec![Cell::code(name), Cell::code(level), role(factor, level, answer), seen]
    };
    let rows = factors
        .iter()
        .enumerate()
        .flat_map(|factor| factor.1.levels.iter().enumerate().map(move |level| row(factor, level)));
    Block::table("", &["Factor", "Level", "Role", "Failed, of the trials that the search chose"], rows)
}

fn workarounds(ways: &[Workaround]) -> Option<Block> {
    let rates = rate_cells(ways.iter().map(|way| shares::rate(way.failures, way.trials)));
    let row = |(way, rate): (&Workaround, Cell)| {
        let change = format!("{}={}", way.changed, way.factors.get(&way.changed).map_or("", |level| level));
        let cost = way.slowdown.map(|times| Cell::Text(format!("{times:.1}x slower: it may only hide the race")));
        vec![Cell::Code(change), Cell::fraction(way.failures, way.trials), rate, Cell::or_empty(cost)]
    };
    Block::table("Ways around it", &["Change", "Failed", "Failure rate", "Cost"], ways.iter().zip(rates).map(row))
}

/// What is left of a hunt's isolated settings once they have been checked on the original command.
fn standing(isolated: &Answer, checked: &Answer) -> Answer {
    let mut answer = isolated.clone();
    checked.undetermined_factors.iter().for_each(|factor| answer.withdraw(factor));
    answer
}

fn settings(data: &ReportData, answer: &Answer) -> Option<Section> {
    let factors = &data.course.plans.iter().find(|plan| plan.search == StepName::Isolate.name())?.factors;
    Section::of("Settings", factor_table(data, factors, answer).into_iter().chain(workarounds(&answer.workarounds)))
}

fn lengths(lengths: &[(usize, bool)]) -> Option<Block> {
    let series = |name: &str, failed: bool| {
        let steps = Vec::from_iter((1..).zip(lengths).filter(|(_, list)| list.1 == failed));
        let point = |&(step, &(length, _)): &(u32, _)| Point { x: step.into(), y: length as f64, tip: String::new() };
        let points = steps.iter().step_by(steps.len().div_ceil(MOST_POINTS).max(1)).map(point).collect();
        Series { name: name.to_owned(), points, is_joined: false }
    };
    let shortest = lengths.iter().filter(|list| list.1).map(|list| list.0).min()?;
    let chart = Lines {
        series: vec![series("passed", false), series("showed the failure", true)],
        units: (Unit::Count, Unit::Count),
        is_logarithmic: false,
        x_title: "trial",
        description: format!("The shortest list that failed had {}", words::counted(shortest as u64, "item")),
    };
    Some(Block::picture("Items in each trial", "", chart.draw()))
}

fn items(data: &ReportData, answer: &Answer) -> Option<Section> {
    let all = &data.course.plans.iter().find(|plan| !plan.items.is_empty())?.items;
    let so_far = if answer.outcome == AnswerOutcome::Inconclusive { "Left so far" } else { "Needed" };
    let row = |item: &String| {
        let role = (answer.victim.as_ref() == Some(item)).then(|| Cell::prose("the test that fails"));
        vec![Cell::code(item), Cell::or_empty(role)]
    };
    let title = format!("{so_far}, of {}", words::counted(all.len() as u64, "item"));
    let table = Block::table(title, &["Item", "Role"], answer.items.iter().map(row));
    Section::of("Items", table.into_iter().chain(lengths(&data.course.lengths())))
}

/// A hunt's steps, each under its name, and then the answer of the whole.
fn all_answers(data: &ReportData) -> impl Iterator<Item = (&'static str, &Answer)> {
    let steps = data.steps().iter().map(|step| (step.step.name(), &step.answer));
    steps.chain(data.summary.answer.iter().filter(|answer| answer.steps.len() != 1).map(|answer| ("", answer)))
}

fn evidence(data: &ReportData, answer: &Answer) -> Option<Section> {
    // The samples of a diagnosis are votes on who is to blame, and no failure rates.
    let weighed = all_answers(data).filter(|(step, _)| *step != StepName::Diagnose.name());
    let samples =
        Vec::from_iter(weighed.flat_map(|(step, answer)| answer.evidence.iter().map(move |sample| (step, sample))));
    let rates = rate_cells(samples.iter().map(|(_, sample)| shares::rate(sample.failures, sample.trials)));
    let samples = samples.into_iter().zip(rates).map(|((step, sample), rate)| {
        let set_aside = Cell::or_empty((sample.set_aside > 0).then(|| Cell::number(sample.set_aside)));
        vec![
            Cell::prose(step),
            Cell::prose(&sample.of),
            Cell::fraction(sample.failures, sample.trials),
            rate,
            set_aside,
        ]
    });
    let suspect = |suspect: &Suspect| {
        let probability = suspect.probability.map(|share| share_cell(share, chance(share)));
        vec![
            Cell::code(&suspect.name),
            Cell::or_empty(probability),
            Cell::or_empty(suspect.note.as_ref().map(Cell::prose)),
        ]
    };
    let suspects = all_answers(data)
        .flat_map(|(_, answer)| answer.suspects.iter().filter(|it| !answer.commits.contains(&it.name)));
    let suspects = suspects.map(suspect);
    let ends = data.course.plans.iter().find_map(|plan| match &plan.commits[..] {
        [first, second] => Some(format!("{} and {}", short(first), short(second))),
        _ => None,
    });
    let blocks = [
        Block::table("", &["Step", "Trials of", "Failed", "Failure rate", "Set aside"], samples),
        Block::facts([
            ("Hunted", (!answer.hunted.is_empty()).then(|| Cell::Code(answer.hunted.join(", ")))),
            ("Between", ends.map(Cell::Text)),
            (
                "Rate shown",
                answer.rate_bound.map(|bound| Cell::Text(format!("under {} at 95%", wording::bound(bound)))),
            ),
        ]),
        Block::table("Suspects", &["Suspect", "Probability", "Note"], suspects),
    ];
    let warnings = if data.summary.answer.is_some() { &answer.warnings } else { &data.course.warnings };
    let hints = BTreeSet::from_iter(all_answers(data).flat_map(|(_, answer)| &answer.hints).chain(&answer.hints));
    let remarks = Block::remarks("Warning", warnings).chain(Block::remarks("Hint", hints));
    Section::of("Grounds", remarks.chain(blocks.into_iter().flatten()))
}

pub fn sections(data: &ReportData) -> Vec<Section> {
    let none = Answer::default();
    let of = |search| data.answer_of(search).unwrap_or(&none);
    let sections = [
        commits(data, of(StepName::Bisect)),
        settings(data, &standing(of(StepName::Isolate), of(StepName::Check))),
        items(data, of(StepName::Shrink)),
        evidence(data, data.summary.answer.as_ref().unwrap_or(&none)),
    ];
    sections.into_iter().flatten().collect()
}
