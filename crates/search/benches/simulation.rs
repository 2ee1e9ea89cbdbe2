//! Runs the real searches on simulated jobs and prints the tables of docs/search.md.
//!
//! `cargo bench -p hangdog-search --bench simulation -- [FIRST_SEED..END] [WORD]` keeps the rows whose name holds WORD.
//! The searches were tuned on seeds below 1000, apart from the default ones. Only the audit's thresholds were tuned on those.
#![allow(clippy::print_stdout, reason = "a benchmark prints its table")]

#[path = "../tests/simulated/mod.rs"]
mod simulated;

use fastrand::Rng;
use hangdog_search::bisect::{Bisect, Direction};
use hangdog_search::isolate::Isolate;
use hangdog_search::shrink::Shrink;
use hangdog_search::{Engine, History, Outcome, Search, Stage, Trial};
use simulated::{Grade, LAB, Lab, Spent, settings};
use std::ops::Range;
use std::time::{Duration, Instant};

type Row = (&'static str, Box<dyn Fn(u64) -> (Grade, Spent)>);

fn rows() -> Vec<Row> {
    let building = |rates| Lab { rates, build_cost: 10.0, ..LAB };
    let drifting = |rates| Lab { drift: true, ..building(rates) };
    let bisect = |name, lab: Lab| -> Row { (name, Box::new(move |seed| lab.bisect(256, seed))) };
    let isolate =
        |name, lab: Lab, needed, known| -> Row { (name, Box::new(move |seed| lab.isolate(needed, known, seed))) };
    let shrink =
        |name, lab: Lab, items, needed| -> Row { (name, Box::new(move |seed| lab.shrink(items, needed, seed))) };
    let relapse = |name, lab: Lab| -> Row { (name, Box::new(move |seed| lab.bisect_relapse(64, 10..30, 50, seed))) };
    let verify = |name, lab: Lab| -> Row { (name, Box::new(move |seed| lab.verify(0.05, seed))) };
    let (noisy, flat) = (Lab { rates: [0.01, 0.3], ..LAB }, Lab { rates: [0.2, 0.2], ..LAB });
    vec![
        bisect("bisect 0 to 30%", building([0.0, 0.3])),
        bisect("bisect 5% to 30%", building([0.05, 0.3])),
        bisect("bisect 20% throughout", building([0.2, 0.2])),
        bisect("bisect 0 to 30%, drift", drifting([0.0, 0.3])),
        bisect("bisect 5% to 30%, drift", drifting([0.05, 0.3])),
        bisect("bisect 20% throughout, drift", drifting([0.2, 0.2])),
        bisect("bisect 0 to 100%", building([0.0, 1.0])),
        bisect("bisect 0 to 5%", building([0.0, 0.05])),
        bisect("bisect 0 to 30%, in place", Lab { builds_kept: 1, ..building([0.0, 0.3]) }),
        bisect("bisect 20% throughout, in place", Lab { builds_kept: 1, ..building([0.2, 0.2]) }),
        relapse("relapse in 10 to 29 and 50 to 63", building([0.0, 0.4])),
        relapse("relapse in 10 to 29 and 50 to 63, no builds", Lab { rates: [0.0, 0.4], ..LAB }),
        relapse("relapse in 10 to 29 and 50 to 63, over 5%", building([0.05, 0.4])),
        relapse("relapse in 10 to 29 and 50 to 63, drift", drifting([0.0, 0.4])),
        ("relapse after 52 to 128 of 256", Box::new(move |seed| building([0.0, 0.3]).bisect_random_relapse(52, seed))),
        ("relapse after 17 to 128 of 256, no builds", Box::new(move |seed| LAB.bisect_random_relapse(17, seed))),
        ("two causes, isolate, failing known", Box::new(move |seed| noisy.isolate_two_causes(true, seed))),
        ("two causes, isolate, failing unknown", Box::new(move |seed| noisy.isolate_two_causes(false, seed))),
        ("two causes, shrink 64", Box::new(move |seed| noisy.shrink_two_causes(64, seed))),
        ("two causes, verify 30% to 15%", Box::new(|seed| Lab { rates: [0.15, 0.3], ..LAB }.verify_two_causes(seed))),
        ("two causes, verify 6% to 3%", Box::new(|seed| Lab { rates: [0.03, 0.06], ..LAB }.verify_two_causes(seed))),
        isolate("isolate 2 of 8, failing known", noisy, 2, true),
        isolate("isolate 2 of 8, failing unknown", noisy, 2, false),
        isolate("isolate 2 of 8, failing known, drift", Lab { drift: true, ..noisy }, 2, true),
        isolate("isolate 5 of 8, failing known", noisy, 5, true),
        isolate("isolate 20% throughout", flat, 2, true),
        shrink("shrink 64 to 2", noisy, 64, 2),
        shrink("shrink 64 to 5", noisy, 64, 5),
        shrink("shrink 64 to 2, drift", Lab { drift: true, ..noisy }, 64, 2),
        shrink("shrink 64 to 12", noisy, 64, 12),
        shrink("shrink 10,000 to 3", noisy, 10_000, 3),
        shrink("shrink 20% throughout", flat, 64, 2),
        verify("verify 15% throughout", Lab { rates: [0.15, 0.15], ..LAB }),
        verify("verify 15% throughout, drift", Lab { rates: [0.15, 0.15], drift: true, ..LAB }),
        verify("verify 15% to 0", Lab { rates: [0.0, 0.15], ..LAB }),
        verify("verify 60% to 15%", Lab { rates: [0.15, 0.6], ..LAB }),
    ]
}

fn print_row((name, simulate): &Row, seeds: Range<u64>) {
    let results: Vec<(Grade, Spent)> = seeds.map(simulate).collect();
    let mean = |of: &dyn Fn(&(Grade, Spent)) -> f64| results.iter().map(of).sum::<f64>() / results.len() as f64;
    let [right, wrong, unanswered] = [Grade::Right, Grade::Wrong, Grade::Unanswered]
        .map(|grade| mean(&|result| f64::from(result.0 == grade) * 100.0));
    let mut trials: Vec<u64> = results.iter().map(|(_, spent)| spent.trials).collect();
    trials.sort_unstable();
    let (mean_trials, cost) = (mean(&|result| result.1.trials as f64), mean(&|result| result.1.cost));
    let most = trials[trials.len() * 95 / 100];
    println!("| {name} | {right:.1}% | {wrong:.1}% | {unanswered:.1}% | {mean_trials:.0} | {most} | {cost:.0} |");
}

/// Times all that a search does between one trial's end and the next one's start.
struct Timed<S> {
    search: S,
    telling: Duration,
    steps: Vec<Duration>,
}

impl<S: Search> Search for Timed<S> {
    type Probe = S::Probe;

    fn ask(&mut self, number: u64, stage: &Stage<S::Probe>) -> Trial<S::Probe> {
        let start = Instant::now();
        let trial = self.search.ask(number, stage);
        self.steps.push(self.telling + start.elapsed());
        trial
    }

    fn tell(&mut self, trial: &Trial<S::Probe>, outcome: Outcome, seconds: f64) {
        let start = Instant::now();
        self.search.tell(trial, outcome, seconds);
        self.telling = start.elapsed();
    }

    fn is_over(&self) -> bool {
        self.search.is_over()
    }
}

fn print_timing<S: Search>(name: &str, search: S, job: impl Fn(&S::Probe) -> Result<bool, Outcome>) {
    let mut timed = Timed { search, telling: Duration::ZERO, steps: Vec::new() };
    Lab { rates: [0.01, 0.3], build_cost: 10.0, ..LAB }.run(&mut timed, 1, job);
    timed.steps.sort_unstable();
    println!("| {name} | {:.1?} | {:.1?} |", timed.steps[timed.steps.len() / 2], timed.steps[timed.steps.len() - 1]);
}

/// Twenty branches that grow side by side and merge into each other at random: far more tangled than git's own order.
fn tangled_history(commits: usize) -> History {
    let (mut rng, mut tips) = (Rng::with_seed(1), [0; 20]);
    let mut parents = vec![Vec::new()];
    for commit in 1..commits {
        let (branch, other) = (rng.usize(..tips.len()), rng.usize(..tips.len()));
        let merged = (rng.f64() < 0.2 && tips[other] != tips[branch]).then_some(tips[other]);
        parents.push([tips[branch]].into_iter().chain(merged).collect());
        tips[branch] = commit;
    }
    parents.push(tips.to_vec());
    History::new(parents)
}

fn print_timings() {
    println!("\n| Choosing a trial | Median | Longest |\n|---|---|---|");
    for (name, history) in [("in a line", History::linear(10_001)), ("with 2,000 merges", tangled_history(10_000))] {
        let engine = Engine::new(Bisect::new(history.clone(), 0, Direction::Broke), settings(1));
        let job =
            |&commit: &usize| if commit % 7 == 3 { Err(Outcome::Skip) } else { Ok(history.contains(commit, 6180)) };
        print_timing(&format!("10,000 commits {name}"), engine, job);
    }
    let shrink = Engine::new(Shrink::new(10_000, false), settings(1));
    print_timing("10,000 items, 10 needed", shrink, |list| Ok((1..=10).all(|item| list.contains(item * 937))));
    let isolate = Engine::new(Isolate::new(vec![4; 32], Some(vec![0; 32])), settings(1));
    print_timing("32 factors of 4 levels", isolate, |config| Ok(config[3] + config[17] + config[30] == 0));
}

fn main() {
    let (mut seeds, mut word) = (1_000_000..1_000_200, String::new());
    for argument in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        match argument.split_once("..").map(|(first, end)| (first.parse(), end.parse())) {
            Some((Ok(first), Ok(end))) => seeds = first..end,
            _ => word = argument,
        }
    }
    println!(
        "| Problem | Right | Wrong | Unanswered | Mean trials | 95th percentile | Mean cost |\n|---|---|---|---|---|---|---|"
    );
    rows().iter().filter(|(name, _)| name.contains(&word)).for_each(|row| print_row(row, seeds.clone()));
    if "timing".contains(&word) {
        print_timings();
    }
}
