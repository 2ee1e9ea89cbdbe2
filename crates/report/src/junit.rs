//! JUnit XML in the Jenkins dialect. Trouble of the job's is a failure, and trouble of hangdog's is an error.

use crate::pages::opening;
use crate::text;
use crate::wording;
use crate::wording::{plain, plain_lines};
use crate::{Dossier, answer};
use hangdog_model::answer::AnswerOutcome;
use hangdog_model::{CaseResult, FindingGroup, TestCounts, Unfinished, Verdict, words};
use maud::{Markup, PreEscaped, html};

enum Outcome {
    Pass,
    Failure { kind: String, message: String },
    Error(String),
    Skipped(String),
}

struct Case {
    class: String,
    name: String,
    seconds: f64,
    outcome: Outcome,
    details: String,
}

impl Case {
    fn new(class: &str, name: &str, outcome: Outcome) -> Case {
        Case { class: class.to_owned(), name: name.to_owned(), seconds: 0.0, outcome, details: String::new() }
    }
}

fn of_finding(class: &str, group: &FindingGroup, dossier: &Dossier) -> Case {
    let outcome = Outcome::Failure { kind: group.first.verdict.to_string(), message: group.first.summary.clone() };
    Case { details: text::finding(group, &dossier.summary), ..Case::new(class, &group.first.signature, outcome) }
}

fn of_test(test: &TestCounts, dossier: &Dossier) -> Case {
    let (class, name) = test.test.split_once("::").unwrap_or(("tests", &test.test));
    let verdict = test.counts.worst();
    if verdict == Verdict::Pass {
        return Case::new(class, name, Outcome::Pass);
    }
    let struck = dossier.summary.findings.iter().find(|group| group.first.position.test.as_ref() == Some(&test.test));
    Case {
        details: struck.map(|group| text::finding(group, &dossier.summary)).unwrap_or_default(),
        ..Case::new(class, name, Outcome::Failure { kind: verdict.to_string(), message: wording::counts(test.counts) })
    }
}

fn of_row(class: &str, name: &str, wrong: u64, seconds: f64) -> Case {
    let outcome = match wrong {
        0 => Outcome::Pass,
        wrong => Outcome::Failure { kind: "wrong".into(), message: words::counted(wrong, "wrong result") },
    };
    Case { seconds, ..Case::new(class, name, outcome) }
}

fn of_link(dossier: &Dossier) -> impl Iterator<Item = Case> {
    let cases = dossier.summary.link.iter().flat_map(|link| &link.cases);
    cases.map(|case| of_row(case.workload.name(), &words::counted(case.rows.into(), "row"), case.wrong, case.seconds))
}

fn of_stress(dossier: &Dossier) -> Vec<Case> {
    let Some(stress) = &dossier.summary.stress else { return Vec::new() };
    let row = |case: &CaseResult| {
        let name = format!("{} bytes of {} {}", case.bytes, case.dtype, case.detail);
        of_row(case.workload.name(), name.trim_end(), case.tally.wrong, case.tally.seconds)
    };
    let skipped = stress.skipped.iter().flat_map(|group| {
        group.cases.iter().map(|case| Case::new("skipped", case, Outcome::Skipped(group.reason.clone())))
    });
    let mixed = stress.mixed.iter().map(|tally| of_row("mixed", "all cases, back to back", tally.wrong, tally.seconds));
    stress.cases.iter().map(row).chain(mixed).chain(skipped).collect()
}

/// A case for the answer or for each signature, and one for an end that was not the planned one.
fn of_command(class: &str, dossier: &Dossier) -> Vec<Case> {
    let summary = &dossier.summary;
    let findings = summary.findings.iter().filter(|_| !dossier.expects_failures());
    let mut cases = Vec::from_iter(findings.map(|group| of_finding(class, group, dossier)));
    if let Some(found) = summary.answer.as_ref().filter(|_| dossier.expects_failures()) {
        let outcome = match found.outcome.exit_code() {
            0 => Outcome::Pass,
            _ => Outcome::Failure { kind: opening::answer_badge(found).word, message: found.summary.clone() },
        };
        cases.push(Case { details: answer::answer(found), ..Case::new(class, "answer", outcome) });
    } else if cases.is_empty() && summary.counts.pass > 0 && !dossier.expects_failures() {
        let details = text::totals(summary);
        cases.push(Case { details, seconds: dossier.seconds, ..Case::new(class, "job", Outcome::Pass) });
    }
    cases.extend(dossier.steps().iter().map(|step| {
        let is_settled = step.answer.outcome != AnswerOutcome::Inconclusive;
        let outcome = if is_settled { Outcome::Pass } else { Outcome::Skipped(step.answer.summary.clone()) };
        Case { details: answer::answer(&step.answer), ..Case::new(class, step.step.name(), outcome) }
    }));
    let caution = crate::wording::cautions(summary).join(" ");
    if summary.end.error.is_some() || summary.unfinished == Some(Unfinished::Killed) {
        cases.push(Case::new(class, "finished", Outcome::Error(caution)));
    } else if !caution.is_empty() || cases.is_empty() {
        cases.push(Case::new(class, "finished", Outcome::Skipped(caution)));
    }
    cases
}

fn case(case: &Case) -> Markup {
    let details = plain_lines(&case.details);
    html! {
        "    "
        testcase classname=(plain(&case.class)) name=(plain(&case.name)) time=(format!("{:.3}", case.seconds)) {
            @match &case.outcome {
                Outcome::Pass => @if !details.is_empty() { system-out { (details) } },
                Outcome::Failure { kind, message } => failure type=(plain(kind)) message=(plain(message)) { (details) },
                Outcome::Error(message) => error type="hangdog" message=(plain(message)) {},
                Outcome::Skipped(message) => skipped message=(plain(message)) {},
            }
        }
        "\n"
    }
}

/// How many cases there are, and how many of them are failures, errors and skipped.
fn counts<'a>(cases: impl Iterator<Item = &'a Case>) -> [usize; 4] {
    cases.fold([0; 4], |mut counts, case| {
        counts[0] += 1;
        match case.outcome {
            Outcome::Pass => {}
            Outcome::Failure { .. } => counts[1] += 1,
            Outcome::Error(_) => counts[2] += 1,
            Outcome::Skipped(_) => counts[3] += 1,
        }
        counts
    })
}

pub fn junit(dossier: &Dossier) -> String {
    let (start, class) = (&dossier.start, format!("hangdog.{}", plain(&dossier.summary.command)));
    let tests = dossier.summary.tests.iter().filter(|_| !dossier.expects_failures());
    let suites = [
        (class.clone(), dossier.seconds, of_command(&class, dossier)),
        (format!("{class}.tests"), 0.0, tests.map(|test| of_test(test, dossier)).collect()),
        (format!("{class}.cases"), 0.0, of_link(dossier).chain(of_stress(dossier)).collect()),
    ];
    let properties = [
        ("command", Some(dossier.rerun())),
        ("commit", start.commit.clone()),
        ("record", Some(dossier.summary.record.clone())),
        ("seed", Some(start.seed.clone())),
    ];
    let [tests, failures, errors, _] = counts(suites.iter().flat_map(|(_, _, cases)| cases));
    let xml = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="hangdog" tests=(tests) failures=(failures) errors=(errors) time=(format!("{:.3}", dossier.seconds)) {
            "\n"
            @for (name, seconds, cases) in suites.iter().filter(|(_, _, cases)| !cases.is_empty()) {
                @let [tests, failures, errors, skipped] = counts(cases.iter());
                "  "
                testsuite name=(name) tests=(tests) failures=(failures) errors=(errors) skipped=(skipped)
                    time=(format!("{seconds:.3}")) timestamp=[start.started.get(..19).map(plain)] hostname=(plain(&start.host))
                {
                    "\n    "
                    properties { @for (name, value) in &properties { @if let Some(value) = value {
                        property name=(name) value=(plain(value)) {}
                    } } }
                    "\n"
                    @for each in cases { (case(each)) }
                    "  "
                }
                "\n"
            }
        }
        "\n"
    };
    xml.into_string()
}
