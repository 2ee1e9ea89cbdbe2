//! The real searches against simulated jobs. Everything is seeded, so no test can fail by chance.

mod simulated;

use hangdog_search::bisect::{Bisect, Change, Direction};
use hangdog_search::isolate::{Cause, Config, Isolate};
use hangdog_search::shrink::{Shrink, Sublist};
use hangdog_search::verify::{Ruling, Side, Verify};
use hangdog_search::{Conclusion, Engine, History, Obstacle, Outcome, Problem, Search, Stage};
use simulated::{Grade, LAB, Lab, Spent, settings, world_rng};

const NOISY: Lab = Lab { rates: [0.01, 0.3], ..LAB };
const FLAT: Lab = Lab { rates: [0.2, 0.2], ..LAB };
const CERTAIN: Lab = Lab { rates: [0.0, 1.0], ..LAB };
const OFTEN: Lab = Lab { rates: [0.0, 0.6], ..LAB };

#[track_caller]
fn assert_mostly_right(seeds: u64, most_mean_cost: f64, simulate: impl Fn(u64) -> (Grade, Spent)) {
    let results: Vec<_> = (0..seeds).map(simulate).collect();
    let not_right = results.iter().filter(|(grade, _)| *grade != Grade::Right).count() as u64;
    let mean_cost = results.iter().map(|(_, spent)| spent.cost).sum::<f64>() / seeds as f64;
    assert!(
        not_right <= seeds.div_ceil(15) && mean_cost <= most_mean_cost,
        "{not_right} not right, at cost {mean_cost}"
    );
}

fn solve<P: Problem>(lab: Lab, problem: P, job: impl Fn(&P::Probe) -> Result<bool, Outcome>) -> Engine<P> {
    let mut engine = Engine::new(problem, settings(7));
    lab.run(&mut engine, 7, job);
    engine
}

#[track_caller]
fn found<P: Problem<Claim: std::fmt::Debug>>(engine: &Engine<P>) -> P::Claim {
    match engine.conclusion() {
        Some(Conclusion::Found { claim, .. }) => claim.clone(),
        other => panic!("{other:?} after {:?}", engine.tally()),
    }
}

fn line(commits: usize) -> Bisect {
    Bisect::new(History::linear(commits), 0, Direction::Broke)
}

fn levels(cause: &Cause) -> Vec<(usize, Vec<usize>)> {
    cause.0.iter().map(|on| (on.factor, on.levels().collect())).collect()
}

#[test]
fn bisect_finds_the_commit_and_weighs_builds() {
    assert_mostly_right(30, 300.0, |seed| Lab { build_cost: 10.0, ..LAB }.bisect(256, seed));
    assert_mostly_right(30, 550.0, |seed| Lab { rates: [0.05, 0.3], build_cost: 10.0, ..LAB }.bisect(256, seed));
    assert_mostly_right(15, 420.0, |seed| Lab { build_cost: 10.0, builds_kept: 1, ..LAB }.bisect(256, seed));
}

#[test]
fn every_search_says_when_nothing_matters_even_under_drift() {
    let lab = Lab { drift: true, ..FLAT };
    assert_mostly_right(30, 450.0, |seed| lab.bisect(256, seed));
    assert_mostly_right(4, 1200.0, |seed| lab.isolate(2, true, seed));
    assert_mostly_right(4, 1200.0, |seed| lab.shrink(64, 2, seed));
    assert_mostly_right(100, 250.0, |seed| lab.verify(0.05, seed));
}

#[test]
fn every_search_works_with_trials_in_flight_told_out_of_order() {
    let lab = Lab { in_flight: 6, ..NOISY };
    assert_mostly_right(15, 250.0, |seed| lab.bisect(64, seed));
    assert_mostly_right(10, 180.0, |seed| lab.isolate(2, true, seed));
    assert_mostly_right(10, 280.0, |seed| lab.shrink(64, 2, seed));
    assert_mostly_right(30, 170.0, |seed| Lab { rates: [0.0, 0.15], ..lab }.verify(0.05, seed));
}

#[test]
fn a_search_told_the_trials_of_another_comes_to_the_same_end() {
    let (mut original, mut resumed) = (Engine::new(line(40), settings(1)), Engine::new(line(40), settings(2)));
    let (mut rng, mut stage) = (world_rng(1, 1), Stage::with_slots(1));
    stage.built(0, 0, 20.0);
    for number in 1.. {
        let trial = original.ask(number, &stage);
        let outcome = if trial.probe >= 17 && rng.f64() < 0.3 { Outcome::Hit } else { Outcome::Miss };
        original.tell(&trial, outcome, 1.0);
        resumed.tell(&trial, outcome, 1.0);
        assert_eq!(original.phase(), resumed.phase());
        if original.is_over() {
            break;
        }
    }
    assert_eq!((found(&original).span, original.conclusion()), (vec![17], resumed.conclusion()));
}

#[test]
fn commits_that_cannot_be_tested_stay_suspects() {
    for trouble in [Outcome::Skip, Outcome::Other, Outcome::Slow] {
        let engine =
            solve(LAB, line(60), |&commit| if (20..24).contains(&commit) { Err(trouble) } else { Ok(commit >= 22) });
        let span = vec![20, 21, 22, 23, 24];
        assert_eq!(found(&engine), Change { direction: Direction::Broke, commit: 24, parents: vec![19], span });
    }
    let engine =
        solve(
            LAB,
            line(200),
            |&commit| if (20..150).contains(&commit) { Err(Outcome::Skip) } else { Ok(commit >= 160) },
        );
    assert_eq!(found(&engine).span, [160]);
    assert!((20..150).filter(|&commit| engine.problem().tally(commit).skips > 0).count() < 20);
}

#[test]
fn bisect_looks_inside_merged_branches_and_at_the_merge_itself() {
    // 0 is the good end. 1 is an older commit that the branch 4-5-6 forked from, and 7 merges it.
    let history = History::new(vec![vec![], vec![], vec![0], vec![2], vec![1], vec![4], vec![5], vec![3, 6], vec![7]]);
    for culprit in 2..=8 {
        let bisect = Bisect::new(history.clone(), 0, Direction::Broke);
        let change = found(&solve(OFTEN, bisect, |&commit| Ok(history.contains(commit, culprit))));
        assert_eq!((change.span, change.parents.len()), (vec![culprit], if culprit == 7 { 2 } else { 1 }));
    }
}

#[test]
fn bisect_finds_a_fix_whichever_way_the_ends_were_named() {
    for (presumed, rates) in
        [(Direction::Fixed, [0.0, 0.3]), (Direction::Broke, [0.0, 0.3]), (Direction::Broke, [0.05, 0.5])]
    {
        let bisect = Bisect::new(History::linear(50), 0, presumed);
        let change = found(&solve(Lab { rates, ..LAB }, bisect, |&commit| Ok(commit < 31)));
        assert_eq!((change.direction, change.span), (Direction::Fixed, vec![31]));
    }
}

#[test]
fn a_failure_that_never_shows_is_not_reproduced_once_the_bound_is_proven() {
    let engine = solve(LAB, Shrink::new(10, false), |_| Ok(false));
    assert_eq!((engine.conclusion(), engine.tally().misses), (Some(&Conclusion::NotReproduced), 299));
    assert_eq!(solve(LAB, line(10), |_| Ok(false)).conclusion(), Some(&Conclusion::NotReproduced));
}

#[test]
fn a_failure_seen_only_once_does_not_keep_a_search_going_for_ever() {
    let (lab, fresh) = (Lab { max_trials: 10_000, ..CERTAIN }, std::cell::Cell::new(true));
    assert_eq!(solve(lab, line(10), |_| Ok(fresh.replace(false))).conclusion(), Some(&Conclusion::Vanished));
    let mut verify = Verify::new(0.05, settings(3));
    fresh.set(true);
    lab.run(&mut verify, 3, |_| Ok(fresh.replace(false)));
    assert_eq!(verify.ruling(), Some(Ruling::Vanished));
}

#[test]
fn a_timeout_shorter_than_a_healthy_run_at_either_end_stops_the_search() {
    let blocked = Some(Conclusion::Blocked(Obstacle::TooSlow));
    assert_eq!(solve(LAB, line(10), |_| Err(Outcome::Slow)).conclusion().cloned(), blocked);
    assert_eq!(
        solve(LAB, line(10), |&commit| if commit < 5 { Err(Outcome::Slow) } else { Ok(true) }).conclusion().cloned(),
        blocked
    );
    assert_eq!(
        solve(LAB, Isolate::new(vec![2, 2], None), |_| Err(Outcome::Slow))
            .conclusion()
            .map(|end| matches!(end, Conclusion::Blocked(_))),
        Some(true)
    );
}

#[test]
fn isolate_finds_causes_of_any_size() {
    assert_mostly_right(20, 140.0, |seed| NOISY.isolate(2, true, seed));
    assert_mostly_right(10, 200.0, |seed| NOISY.isolate(2, false, seed));
    for needed in [1, 5, 8] {
        assert_mostly_right(3, 400.0, |seed| OFTEN.isolate(needed, true, seed));
    }
}

#[test]
fn isolate_finds_a_factor_that_fails_at_several_levels_and_offers_none_of_them_as_a_way_out() {
    let engine =
        solve(LAB, Isolate::new(vec![4, 2, 3], Some(vec![3, 1, 0])), |config| Ok(config[0] >= 2 && config[1] == 1));
    let cause = found(&engine);
    assert_eq!(levels(&cause), [(0, vec![2, 3]), (1, vec![1])]);
    let explanation = engine.problem().explain(&cause);
    let mut ways_out: Vec<_> = explanation.workarounds.iter().map(|way| (way.factor, way.level)).collect();
    ways_out.sort_unstable();
    assert_eq!((ways_out, explanation.irrelevant), (vec![(0, 0), (0, 1), (1, 0)], vec![2]));
}

#[test]
fn a_level_that_cannot_run_is_neither_blamed_nor_cleared() {
    let job = |config: &Config| if config[2] == 1 { Err(Outcome::Other) } else { Ok(config[0] == 1 && config[1] == 1) };
    for failing in [Some(vec![1, 1, 0, 0]), None] {
        let engine = solve(OFTEN, Isolate::new(vec![2, 2, 2, 3], failing), job);
        let cause = found(&engine);
        assert_eq!(levels(&cause), [(0, vec![1]), (1, vec![1])]);
        assert_eq!(engine.problem().explain(&cause).undetermined, [2]);
    }
}

#[test]
fn of_two_separate_causes_one_is_named() {
    let job = |config: &Config| Ok(config[0] + config[1] == 2 || config[2] + config[3] == 2);
    let cause = levels(&found(&solve(OFTEN, Isolate::new(vec![2; 5], None), job)));
    assert!(cause == [(0, vec![1]), (1, vec![1])] || cause == [(2, vec![1]), (3, vec![1])], "{cause:?}");
    let job = |list: &Sublist| Ok(list.contains(40) && (list.contains(9) || list.contains(25)));
    let needed = found(&solve(OFTEN, Shrink::new(50, false), job));
    assert!(needed == [9, 40] || needed == [25, 40], "{needed:?}");
}

#[test]
fn a_bug_that_came_back_is_blamed_on_its_return_and_its_first_coming_is_told() {
    let lab = Lab { rates: [0.0, 0.4], build_cost: 10.0, ..LAB };
    assert_mostly_right(30, 600.0, |seed| lab.bisect_relapse(64, 10..30, 50, seed));
    assert_mostly_right(15, 600.0, |seed| LAB.bisect_random_relapse(17, seed));
    let engine = solve(lab, line(64), |commit| Ok((10..30).contains(commit) || *commit >= 50));
    let (change, bisect) = (found(&engine), engine.problem());
    let told = bisect.episodes().first().map(|episode| episode.began.commit).or(bisect.earlier_failure(&change));
    assert!(change.span == [50] && told.is_some_and(|commit| (10..30).contains(&commit)), "{change:?} {told:?}");
}

#[test]
fn a_fix_that_was_undone_is_not_the_fix() {
    let bisect = Bisect::new(History::linear(64), 0, Direction::Fixed);
    let change = found(&solve(OFTEN, bisect, |commit| Ok(*commit < 10 || (36..55).contains(commit))));
    assert_eq!((change.direction, change.span), (Direction::Fixed, vec![55]));
}

#[test]
fn no_search_takes_one_of_two_causes_for_the_only_one() {
    assert_mostly_right(8, 600.0, |seed| NOISY.isolate_two_causes(true, seed));
    assert_mostly_right(10, 500.0, |seed| NOISY.shrink_two_causes(64, seed));
    assert_mostly_right(150, 2500.0, |seed| {
        Lab { rates: [0.03, 0.06], max_trials: 10_000, ..LAB }.verify_two_causes(seed)
    });
}

#[test]
fn shrink_keeps_as_many_items_as_are_needed() {
    assert_mostly_right(20, 230.0, |seed| NOISY.shrink(64, 2, seed));
    assert_mostly_right(3, 1300.0, |seed| NOISY.shrink(64, 12, seed));
    assert_mostly_right(2, 300.0, |seed| OFTEN.shrink(10_000, 3, seed));
    for (items, needed) in [(1, 1), (2, 1), (2, 2), (9, 9), (100, 40)] {
        assert_eq!(CERTAIN.shrink(items, needed, 1).0, Grade::Right, "{needed} of {items}");
    }
}

#[test]
fn shrink_keeps_what_the_list_cannot_run_without_and_never_runs_an_empty_one() {
    let job = |list: &Sublist| {
        assert!(!list.is_empty());
        if list.contains(3) { Ok(list.contains(17)) } else { Err(Outcome::Other) }
    };
    assert_eq!(found(&solve(LAB, Shrink::new(30, false), job)), [3, 17]);
}

#[test]
fn shrink_names_no_item_when_each_is_as_risky_as_the_next() {
    let rng = std::cell::RefCell::new(world_rng(3, 3));
    let job = |list: &Sublist| Ok(list.positions().any(|_| rng.borrow_mut().f64() < 0.03));
    let engine = solve(CERTAIN, Shrink::new(20, false), job);
    assert!(engine.conclusion() == Some(&Conclusion::NoFit) && engine.problem().follows_length());
}

#[test]
fn verify_tells_fixed_from_improved() {
    assert_mostly_right(100, 170.0, |seed| Lab { rates: [0.0, 0.15], ..LAB }.verify(0.05, seed));
    assert_mostly_right(50, 170.0, |seed| Lab { rates: [0.15, 0.6], ..LAB }.verify(0.05, seed));
}

#[test]
fn verify_needs_the_old_side_to_fail_and_the_new_one_to_pass() {
    let ruling = |job: &dyn Fn(&Side) -> Result<bool, Outcome>| {
        let mut verify = Verify::new(0.05, settings(3));
        LAB.run(&mut verify, 3, job);
        verify.ruling()
    };
    assert_eq!(ruling(&|_| Ok(false)), Some(Ruling::NotReproduced));
    let always = |outcome| move |&side: &Side| if side == Side::After { Err(outcome) } else { Ok(true) };
    assert_eq!(ruling(&always(Outcome::Slow)), Some(Ruling::Blocked(Side::After, Obstacle::TooSlow)));
    assert_eq!(ruling(&always(Outcome::Other)), Some(Ruling::Blocked(Side::After, Obstacle::FailsOtherwise)));
    let rng = std::cell::RefCell::new(world_rng(3, 3));
    let hang_became_crash = |&side: &Side| match side {
        Side::After if rng.borrow_mut().f64() < 0.3 => Err(Outcome::Other),
        side => Ok(side == Side::Before),
    };
    assert_eq!(ruling(&hang_became_crash), Some(Ruling::Replaced));
    let crashes_on_both_sides =
        |&side: &Side| if rng.borrow_mut().f64() < 0.1 { Err(Outcome::Other) } else { Ok(side == Side::Before) };
    assert_eq!(ruling(&crashes_on_both_sides), Some(Ruling::Fixed));
    let crashes = std::cell::Cell::new(0);
    let crashes_only_at_first = |&side: &Side| match side {
        Side::After if crashes.replace(crashes.get() + 1) < 3 => Err(Outcome::Other),
        side => Ok(side == Side::Before),
    };
    assert_eq!(ruling(&crashes_only_at_first), Some(Ruling::Fixed));
}
