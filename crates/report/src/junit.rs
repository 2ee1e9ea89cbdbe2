//! JUnit XML in the Jenkins dialect. Trouble of the job's is a failure, and trouble of hangdog's is an error.

use crate::pages::opening;
use crate::text;
use crate::wording;
use crate::wording::{plain, plain_lines};
use crate::{ReportData, answer};
use hangdog_model::answer::AnswerOutcome;
use hangdog_model::{CaseResult, FindingGroup, TestCounts, Unfinished, Verdict, words};
use maud::{Markup, PreEscaped, html};

enum TestResult {
    Pass,
    Failure { kind: String, message: String },
    Error(String),
    Skipped(String),
}

struct TestCase {
    class: String,
    name: String,
    seconds: f64,
    outcome: TestResult,
    details: String,
}

impl TestCase {
    fn new(class: &str, name: &str, outcome: TestResult) -> TestCase {
        TestCase { class: class.to_owned(), name: name.to_owned(), seconds: 0.0, outcome, details: String::new() }
    }
}

fn of_finding(class: &str, group: &FindingGroup, data: &ReportData) -> TestCase {
    let outcome = TestResult::Failure { kind: group.first.verdict.to_string(), message: group.first.summary.clone() };
    TestCase { details: text::finding(group, &data.summary), ..TestCase::new(class, &group.first.signature, outcome) }
}

fn class_and_name(test: &str) -> (&str, &str) {
    test.split_once("::").unwrap_or(("tests", test))
}

fn of_unrun_test(test: &str) -> TestCase {
    let (class, name) = class_and_name(test);
    TestCase::new(class, name, TestResult::Skipped("never ran, since the job ended first".to_owned()))
}

fn of_test(test: &TestCounts, data: &ReportData) -> TestCase {
    let (class, name) = class_and_name(&test.test);
    let verdict = test.counts.worst();
    if verdict == Verdict::Pass {
        return TestCase::new(class, name, TestResult::Pass);
    }
    let struck = data.summary.findings.iter().find(|group| group.first.position.test.as_ref() == Some(&test.test));
    let counts = Some(wording::counts(test.counts)).filter(|_| test.counts.total() > 1 || test.message.is_none());
    let message = Vec::from_iter(test.message.clone().into_iter().chain(counts)).join("; ");
    TestCase {
        details: struck.map(|group| text::finding(group, &data.summary)).unwrap_or_default(),
        ..TestCase::new(class, name, TestResult::Failure { kind: verdict.to_string(), message })
    }
}

fn of_row(class: &str, name: &str, wrong: u64, seconds: f64) -> TestCase {
    let outcome = match wrong {
        0 => TestResult::Pass,
        wrong => TestResult::Failure { kind: "wrong".into(), message: words::counted(wrong, "wrong result") },
    };
    TestCase { seconds, ..TestCase::new(class, name, outcome) }
}

fn of_link(data: &ReportData) -> impl Iterator<Item = TestCase> {
    let cases = data.summary.link.iter().flat_map(|link| &link.cases);
    cases.map(|case| of_row(case.workload.name(), &words::counted(case.rows.into(), "row"), case.wrong, case.seconds))
}

fn of_stress(data: &ReportData) -> Vec<TestCase> {
    let Some(stress) = &data.summary.stress else { return Vec::new() };
    let row = |case: &CaseResult| {
        let name = format!("{} bytes of {} {}", case.bytes, case.dtype, case.detail);
        of_row(case.workload.name(), name.trim_end(), case.tally.wrong, case.tally.seconds)
    };
    let skipped = stress.skipped.iter().flat_map(|group| {
        group.cases.iter().map(|case| TestCase::new("skipped", case, TestResult::Skipped(group.reason.clone())))
    });
    let mixed = stress.mixed.iter().map(|tally| of_row("mixed", "all cases, back to back", tally.wrong, tally.seconds));
    stress.cases.iter().map(row).chain(mixed).chain(skipped).collect()
}

/// A case for the answer or for each signature, and one for an end that was not the planned one.
fn of_command(class: &str, data: &ReportData) -> Vec<TestCase> {
    let summary = &data.summary;
    let findings = summary.findings.iter().filter(|_| !data.expects_failures());
    let mut cases = Vec::from_iter(findings.map(|group| of_finding(class, group, data)));
    if let Some(found) = summary.answer.as_ref().filter(|_| data.expects_failures()) {
        let outcome = match found.outcome.exit_code() {
            0 => TestResult::Pass,
            _ => TestResult::Failure { kind: opening::answer_badge(found).word, message: found.summary.clone() },
        };
        cases.push(TestCase { details: answer::answer(found), ..TestCase::new(class, "answer", outcome) });
    } else if cases.is_empty() && summary.counts.pass > 0 && !data.expects_failures() {
        let details = text::totals(summary);
        cases.push(TestCase { details, seconds: data.seconds, ..TestCase::new(class, "job", TestResult::Pass) });
    }
    cases.extend(data.steps().iter().map(|step| {
        let is_settled = step.answer.outcome != AnswerOutcome::Inconclusive;
        let outcome = if is_settled { TestResult::Pass } else { TestResult::Skipped(step.answer.summary.clone()) };
        TestCase { details: answer::answer(&step.answer), ..TestCase::new(class, step.step.name(), outcome) }
    }));
    let caution = crate::wording::cautions(summary).join(" ");
    if summary.end.error.is_some() || summary.unfinished == Some(Unfinished::Killed) {
        cases.push(TestCase::new(class, "finished", TestResult::Error(caution)));
    } else if !caution.is_empty() || cases.is_empty() {
        cases.push(TestCase::new(class, "finished", TestResult::Skipped(caution)));
    }
    cases
}

fn case(case: &TestCase) -> Markup {
    let details = plain_lines(&case.details);
    html! {
        "    "
        testcase classname=(plain(&case.class)) name=(plain(&case.name)) time=(format!("{:.3}", case.seconds)) {
            @match &case.outcome {
                TestResult::Pass => @if !details.is_empty() { system-out { (details) } },
                TestResult::Failure { kind, message } => failure type=(plain(kind)) message=(plain(message)) { (details) },
                TestResult::Error(message) => error type="hangdog" message=(plain(message)) {},
                TestResult::Skipped(message) => skipped message=(plain(message)) {},
            }
        }
        "\n"
    }
}

/// How many cases there are, and how many of them are failures, errors and skipped.
fn counts<'a>(cases: impl Iterator<Item = &'a TestCase>) -> [usize; 4] {
    cases.fold([0; 4], |mut counts, case| {
        counts[0] += 1;
        match case.outcome {
            TestResult::Pass => {}
            TestResult::Failure { .. } => counts[1] += 1,
            TestResult::Error(_) => counts[2] += 1,
            TestResult::Skipped(_) => counts[3] += 1,
        }
        counts
    })
}

pub fn junit(data: &ReportData) -> String {
    let (start, class) = (&data.start, format!("hangdog.{}", plain(&data.summary.command)));
    let tests = data.summary.tests.iter().filter(|_| !data.expects_failures());
    let unrun = data.summary.unrun_tests.iter().filter(|_| !data.expects_failures()).map(|test| of_unrun_test(test));
    let suites = [
        (class.clone(), data.seconds, of_command(&class, data)),
        (format!("{class}.tests"), 0.0, tests.map(|test| of_test(test, data)).chain(unrun).collect()),
        (format!("{class}.cases"), 0.0, of_link(data).chain(of_stress(data)).collect()),
    ];
    let properties = [
        ("command", Some(data.rerun())),
        ("commit", start.commit.clone()),
        ("record", Some(data.summary.record.clone())),
        ("seed", Some(start.seed.clone())),
    ];
    let [tests, failures, errors, _] = counts(suites.iter().flat_map(|(_, _, cases)| cases));
    let xml = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="hangdog" tests=(tests) failures=(failures) errors=(errors) time=(format!("{:.3}", data.seconds)) {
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
