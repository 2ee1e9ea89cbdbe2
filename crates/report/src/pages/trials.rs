//! How the trials went over time, by slot and by test.

use super::{findings, rate_rows, share_cell};
use crate::ReportData;
use crate::charts::Unit;
use crate::charts::columns::{Column, Columns, Parts};
use crate::charts::lines::{Lines, Point, Series};
use crate::course::Batch;
use crate::document::{Block, Cell, Section};
use crate::text;
use crate::wording;
use hangdog_model::{HostCounts, NoteGroup, Summary, TestRun, Verdict, words};
use std::collections::BTreeMap;

const MOST_PROCESSES: usize = 7;
const MOST_POINTS: usize = 600;
const MOST_GROWERS: usize = 8;
/// Less than this is an allocator's noise.
const LEAST_GROWTH_BYTES: i64 = 1 << 20;

fn mark(verdict: Verdict) -> String {
    if verdict == Verdict::Pass { String::new() } else { verdict.name()[..1].to_uppercase() }
}

fn over_time(data: &ReportData) -> Vec<Block> {
    let (course, counts) = (&data.course, data.summary.counts);
    let seen = Vec::from_iter(Verdict::MOST_SEVERE_FIRST.into_iter().filter(|&verdict| counts.of(verdict) > 0));
    let troubles = Vec::from_iter(seen.iter().copied().filter(|&verdict| verdict != Verdict::Pass));
    let key =
        |verdicts: &[Verdict]| verdicts.iter().map(|it| (it.name(), format!("{} {it}", counts.of(*it)))).collect();
    let mean = |batch: &Batch| batch.seconds / batch.counts.total() as f64;
    let chart = |unit, height, key, parts: &dyn Fn(&Batch) -> Parts| {
        let column = |batch: &Batch| Column {
            name: batch.first_trial.to_string(),
            parts: parts(batch),
            mark: if course.doublings == 0 && counts.total() <= 90 {
                mark(batch.counts.worst())
            } else {
                String::new()
            },
            tip: format!(
                "trial {}: {}, {}",
                batch.first_trial,
                wording::counts(batch.counts),
                words::duration(mean(batch))
            ),
        };
        let (columns, description) = (course.batches.iter().map(column).collect(), wording::counts(counts));
        Columns { columns, unit, height, x_title: "trial", description, key }.draw()
    };
    if course.doublings == 0 {
        let picture =
            chart(Unit::Seconds, 130.0, key(&seen), &|batch| vec![(batch.counts.worst().name(), batch.seconds)]);
        return vec![Block::picture("Outcomes over time", "Each column is a trial, as high as it was long.", picture)];
    }
    let each = format!("Each column is {} trials.", 1u64 << course.doublings);
    let failures = |batch: &Batch| troubles.iter().map(|&it| (it.name(), batch.counts.of(it) as f64)).collect();
    let outcomes = (!troubles.is_empty()).then(|| chart(Unit::Count, 130.0, key(&troubles), &failures));
    let lengths = chart(Unit::Seconds, 90.0, Vec::new(), &|batch| vec![("plain", mean(batch))]);
    let outcomes = outcomes.map(|picture| Block::picture("Trials that did not pass, over time", &each, picture));
    outcomes.into_iter().chain([Block::picture("Mean length of a trial", &each, lengths)]).collect()
}

fn note(note: &NoteGroup, is_loop: bool) -> Block {
    Block::Remark { label: "Note", text: note.first.summary.clone() + &text::note_trials(note, is_loop) }
}

fn hosts(summary: &Summary) -> Option<Block> {
    let hosts = summary.comparison.is_none().then(|| crate::hosts::worst_first(summary))?;
    let rate = |host: &HostCounts| host.failure_rate.filter(|_| summary.counts.total() > 1);
    let mut rows = rate_rows(hosts.iter().map(|host| (Cell::code(&host.host), host.counts, rate(host))));
    for (row, host) in rows.iter_mut().zip(hosts) {
        row.insert(2, Cell::or_empty((host.lost > 0).then(|| Cell::number(host.lost))));
    }
    Block::table("By host", &["Host", "Outcomes", "Lost", "Failure rate"], rows)
}

pub fn section(data: &ReportData) -> Option<Section> {
    let (summary, is_loop) = (&data.summary, data.summary.counts.total() > 1);
    let slots = summary.slots.iter().map(|it| (Cell::Text(it.name()), it.counts, it.failure_rate));
    let pass = data.course.first_pass.filter(|_| !data.has_own_ranks());
    let blocks = (summary.notes.iter().map(|each| note(each, is_loop)))
        .chain(if is_loop && summary.comparison.is_none() { over_time(data) } else { Vec::new() })
        .chain(pass.and_then(|trial| findings::timeline(trial, None, data)))
        .chain(
            hosts(summary).or_else(|| Block::table("By slot", &["Slot", "Outcomes", "Failure rate"], rate_rows(slots))),
        )
        .chain(super::devices::rates(summary).filter(|_| summary.comparison.is_none()));
    Section::of(if is_loop { "Trials" } else { "The trial" }, blocks)
}

fn memory(trial: u64, tests: &[TestRun]) -> Option<Block> {
    let mut by_process: BTreeMap<_, Vec<&TestRun>> = BTreeMap::new();
    tests
        .iter()
        .filter(|test| test.memory_bytes > 0)
        .for_each(|test| by_process.entry(test.pid).or_default().push(test));
    let series = |(pid, tests): (_, Vec<&TestRun>)| {
        let point = |(index, test): (usize, &&TestRun)| Point {
            x: (index + 1) as f64,
            y: test.memory_bytes as f64,
            tip: format!("{}: {}", test.id, words::bytes(test.memory_bytes)),
        };
        let points = tests.iter().enumerate().step_by(tests.len().div_ceil(MOST_POINTS)).map(point).collect();
        Series { name: format!("pid {pid}"), points, is_joined: true }
    };
    let peak = tests.iter().max_by_key(|test| test.memory_bytes).filter(|test| test.memory_bytes > 0)?;
    let chart = Lines {
        series: by_process.into_iter().take(MOST_PROCESSES).map(series).collect(),
        units: (Unit::Count, Unit::Bytes),
        is_logarithmic: false,
        x_title: "tests, in the order in which they ran",
        description: format!("Memory peaked at {}, after {}", words::bytes(peak.memory_bytes), peak.id),
    };
    let caption = format!("Anonymous memory, resident or swapped, in trial {trial}, in which it grew most.");
    Some(Block::picture("Memory after each test", caption, chart.draw()))
}

fn growers(tests: &[TestRun]) -> Option<Block> {
    let mut growers = Vec::from_iter(tests.iter().filter(|test| test.growth_bytes >= LEAST_GROWTH_BYTES));
    growers.sort_by_key(|test| std::cmp::Reverse(test.growth_bytes));
    let most = growers.first()?.growth_bytes as f64;
    let row = |test: &&TestRun| {
        let growth = share_cell(test.growth_bytes as f64 / most, words::bytes(test.growth_bytes as u64));
        vec![Cell::code(&test.id), growth, Cell::Number(words::duration(test.seconds))]
    };
    Block::table(
        "Tests that kept the most memory",
        &["Test", "Growth", "Time"],
        growers.iter().take(MOST_GROWERS).map(row),
    )
}

pub fn tests(data: &ReportData) -> Option<Section> {
    let tests = &data.summary.tests;
    let troubled = Vec::from_iter(tests.iter().filter(|test| test.counts.worst() != Verdict::Pass));
    let passed = Some(tests.len() - troubled.len()).filter(|&count| count > 0);
    let rows = rate_rows(troubled.iter().map(|test| (Cell::code(&test.test), test.counts, test.failure_rate)));
    let greediest = data.course.greediest.as_ref();
    let blocks = [
        passed.map(|count| Block::Text(format!("{} passed every time.", words::counted(count as u64, "test")))),
        Block::table("Tests that did not always pass", &["Test", "Outcomes", "Failure rate"], rows),
        greediest.and_then(|(trial, tests)| memory(*trial, tests)),
        greediest.and_then(|(_, tests)| growers(tests)),
    ];
    Section::of("Tests", blocks.into_iter().flatten())
}
