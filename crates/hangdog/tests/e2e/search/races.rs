//! Searches that force the order of a race's two sides.

use super::project::{Project, assert_mentions};
use crate::chaos::line_with;
use crate::support::jobs;

const BUILD: &str = "--build 'cc -g -pthread -o orders orders.c'";

fn project() -> Project {
    let folder = jobs().display().to_string();
    Project::with_commits(1, &format!("cp '{folder}/orders.c' '{folder}/scenario.h' .; echo .hangdog > .gitignore"))
}

#[test]
fn verify_follows_a_held_order_into_the_fix_and_trusts_no_pass_that_missed_it() {
    let project = project();
    let [store, load] = ["table = &is_open", "if (!table)"].map(|text| line_with(text, "orders.c"));
    let chaos = format!("--chaos=hold:threads,at=orders.c:{store},after=orders.c:{load},for=1s");
    let verify_after = |change: &str| {
        project.sh(&format!(
            "git checkout -q c0 .; sed -i -e '1i /* moved */' -e '{change}' orders.c; git commit -qam Change"
        ));
        project.hangdog(&format!("verify --before c0 {BUILD} {chaos} --below 30% -- ./orders crowd"))
    };
    verify_after("").answer("not-fixed", 1);
    verify_after("s/int is_locking,/int is_locking = 1,/").answer("fixed", 0);
    let answer = verify_after("s/CROWD 12/CROWD 0/").answer("inconclusive", 4);
    assert_mentions(&answer["summary"], "its order was not forced");
}

#[test]
fn a_hunt_names_the_two_sides() {
    let project = project();
    // The race may show by itself, or a hunt may settle for a recipe that names no place.
    let is_named = |seed: u32| {
        let line = format!("hangdog hunt --json --seed {seed} {BUILD} -- ./orders counter");
        let answer = project.try_sh_for_long(&line).json()["answer"].take();
        let lines = ["window", "intruder"].map(|side| answer["race"][side]["stack"][0]["line"].as_u64());
        lines == ["*count = seen + 1", "int seen = *count"].map(|text| Some(line_with(text, "orders.c") as u64))
            && answer["summary"].as_str().unwrap().contains("in the other order")
    };
    assert!((1..=5).any(is_named));
}
