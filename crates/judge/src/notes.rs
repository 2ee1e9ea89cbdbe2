//! What is worth saying about a trial whatever its verdict: outlier stalls, and memory that grows from test to test.

use crate::phrases::grouped;
use crate::slow::{self, Ledger};
use hangdog_model::{Note, NoteKind, Position, TestRun, words};

const MOST_STALLS: usize = 3;
const SHORTEST_STALL_SECONDS: f64 = 1.0;
const SMALLEST_GROWTH_BYTES: i64 = 32 << 20;

/// The time from one mark of progress to the next.
#[derive(Clone, Debug)]
pub struct Gap {
    pub from: f64,
    pub seconds: f64,
    /// What began at `from`.
    pub position: Position,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A gap is compared with others of its kind only: the same test function and phase, or the same step.
pub fn outlier_stalls(gaps: &[Gap], ledger: &Ledger) -> Vec<Note> {
    let kind = |gap: &&Gap| {
        let function = gap.position.test.as_deref().filter(|_| gap.position.is_in_test()).map(test_function);
        (function.map(str::to_owned), gap.position.phase.clone(), gap.position.step.clone())
    };
    let mut outliers = Vec::new();
    for (_, alike) in grouped(gaps, kind).into_iter().filter(|(_, alike)| alike.len() >= 3) {
        let usual = median(alike.iter().map(|gap| gap.seconds).collect());
        let spread = median(alike.iter().map(|gap| (gap.seconds - usual).abs()).collect());
        let bar = (usual + 15.0 * spread).max(5.0 * usual).max(SHORTEST_STALL_SECONDS);
        outliers.extend(alike.into_iter().filter(|gap| gap.seconds > bar).map(|gap| (gap, usual)));
    }
    outliers.sort_by(|a, b| b.0.seconds.total_cmp(&a.0.seconds));
    let note = |(gap, usual): (&Gap, f64)| {
        let cause = ledger.cause(gap.from, gap.from + gap.seconds);
        let why = cause.as_ref().map(|(cause, figures)| format!("; it was {} ({figures})", slow::in_words(*cause)));
        let (long, usual) = (words::duration(gap.seconds), words::duration(usual));
        let place = gap.position.describe().unwrap_or_else(|| "between two marks of progress".to_owned());
        let summary = format!("{long} passed {place}, where {usual} is usual{}", why.unwrap_or_default());
        Note { kind: NoteKind::Stall, summary, test: gap.position.test.clone(), cause: cause.map(|(cause, _)| cause) }
    };
    outliers.into_iter().take(MOST_STALLS).map(note).collect()
}

/// The id without its parameters.
fn test_function(id: &str) -> &str {
    id.split('[').next().unwrap_or(id)
}

/// Growth counts only as far as it was still there at the end. A process's first test is left out unless the same
/// function goes on growing, since it pays for imports and caches.
pub fn memory_growth(tests: &[TestRun]) -> Option<Note> {
    let per_process = grouped(tests, |test| test.pid).into_iter().filter_map(|(_, tests)| {
        let mut floor = i64::MAX;
        let mut kept: Vec<(&TestRun, i64)> = Vec::new();
        for &test in tests.iter().rev() {
            floor = floor.min(test.memory_bytes as i64);
            kept.push((test, (floor - (test.memory_bytes as i64 - test.growth_bytes)).max(0)));
        }
        let total: i64 = kept.iter().map(|(_, bytes)| bytes).sum();
        let functions =
            grouped(kept.into_iter().rev().filter(|&(_, bytes)| bytes > 0), |(test, _)| test_function(&test.id));
        let is_warm_up = |runs: &[(&TestRun, i64)]| matches!(runs, [(only, _)] if std::ptr::eq(*only, tests[0]));
        let sums = functions
            .into_iter()
            .filter(|(_, runs)| !is_warm_up(runs))
            .map(|(_, runs)| (runs.iter().map(|run| run.1).sum::<i64>(), runs));
        let (most, runs) = sums.max_by_key(|(sum, _)| *sum)?;
        (most >= SMALLEST_GROWTH_BYTES).then_some((total, most, runs, tests.len()))
    });
    let (total, most, runs, count) = per_process.max_by_key(|&(_, most, ..)| most)?;
    let (largest, bytes) = runs.iter().max_by_key(|(_, bytes)| *bytes)?;
    let test = if 2 * bytes > most { &largest.id } else { test_function(&largest.id) };
    let (total, most, count) =
        (words::bytes(total as u64), words::bytes(most as u64), words::counted(count as u64, "test"));
    let summary = format!("memory grew by {total} over {count}; {test} left {most} of it behind");
    Some(Note { test: Some(test.to_owned()), ..Note::new(NoteKind::MemoryGrowth, summary) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(sizes_mib: &[(&str, u64)]) -> Vec<TestRun> {
        let mut before = 50;
        let run = |&(id, after): &(&str, u64)| {
            let growth_bytes = (after as i64 - std::mem::replace(&mut before, after) as i64) << 20;
            TestRun { id: id.to_owned(), memory_bytes: after << 20, growth_bytes, ..TestRun::default() }
        };
        sizes_mib.iter().map(run).collect()
    }

    #[test]
    fn the_test_whose_memory_stays_is_named() {
        let note =
            memory_growth(&runs(&[("a", 50), ("big", 900), ("b", 50), ("leak[1]", 70), ("c", 70), ("leak[2]", 90)]));
        assert_eq!(note.unwrap().test.as_deref(), Some("leak"));
    }

    #[test]
    fn warming_up_and_passing_peaks_are_no_leak() {
        assert_eq!(memory_growth(&runs(&[("first", 400), ("big", 900), ("b", 401), ("c", 402)])), None);
    }

    #[test]
    fn a_gap_is_an_outlier_only_among_its_kind() {
        let gap = |test: &str, seconds| {
            let position =
                Position { test: Some(test.to_owned()), phase: Some("call".to_owned()), ..Position::default() };
            Gap { from: 0.0, seconds, position }
        };
        let gaps = [
            gap("a[1]", 0.1),
            gap("a[2]", 9.0),
            gap("a[3]", 0.1),
            gap("long[1]", 20.0),
            gap("long[2]", 22.0),
            gap("long[3]", 21.0),
        ];
        let notes = outlier_stalls(&gaps, &Ledger::default());
        assert_eq!(notes.iter().map(|note| note.test.as_deref()).collect::<Vec<_>>(), [Some("a[2]")]);
    }
}
