//! The recipes of `docs/cases` and `docs/guides`: their commands are taken from the pages and run, and must print what the pages show.
//!
//! A page's line must begin a line of the real output, in order. Numbers may differ there, so those that matter are
//! checked here.

use crate::stress::free_address;
use crate::support::{Finished, HANGDOG, Scratch, wait_until};
use regex::Regex;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Printed after each command, with its exit status.
const END: &str = "@@ ended with ";

struct Step {
    command: String,
    shown: Vec<String>,
}

/// The commands of a page's `console` blocks.
fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.split("```").next().unwrap().replace("\\\n", "").lines() {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push(Step { command: command.to_owned(), shown: Vec::new() }),
                None => steps.last_mut().unwrap().shown.push(line.to_owned()),
            }
        }
    }
    steps
}

/// Replaces what varies from run to run: commit names, tallies of verdicts, numbers with their units, and padding.
fn steady(line: &str) -> String {
    let tally = r"\d+ (pass|fail|crash|hang)\b";
    let varying = format!(r"\b[0-9a-f]{{10}}\b|{tally}(, {tally})*|\d+([.,]\d+)*( ms\b| s\b)?");
    Regex::new(&varying).unwrap().replace_all(line, "#").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_shown(step: &Step, output: &str) {
    let mut lines = output.lines().map(steady);
    for shown in &step.shown {
        let parts: Vec<_> = steady(shown).split("...").map(|part| regex::escape(part.trim())).collect();
        let pattern = Regex::new(&format!("^{}", parts.join(".*"))).unwrap();
        assert!(lines.any(|line| pattern.is_match(&line)), "$ {}\nprinted no `{shown}`:\n{output}", step.command);
    }
}

/// Types a page into one shell, in a copy of `examples`. Gives the results of the hangdog commands that it waits for.
#[track_caller]
fn follow<const COMMANDS: usize>(scratch: &Scratch, name: &str) -> [Finished; COMMANDS] {
    follow_in("env", scratch, name)
}

/// The same, with the shell started by `lab`.
#[track_caller]
fn follow_in<const COMMANDS: usize>(lab: &str, scratch: &Scratch, name: &str) -> [Finished; COMMANDS] {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/{name}.md")).unwrap();
    let steps = steps(&page.replace("127.0.0.1:7470", &free_address(70).to_string()));
    let typed: String = steps.iter().map(|step| format!("{}\necho \"{END}$?\"\n", step.command)).collect();
    // Not what git ignores, which a reader who has followed the pages has left there.
    let copy = r#"(cd "$2" && tar -c --exclude-vcs-ignores --exclude=.hangdog examples lab/jobs) | tar -x"#;
    let script = format!("exec 2>&1\nPATH=$1:$PATH\n{copy}\n{typed}wait");
    let mut shell = scratch.command(lab);
    shell.args(["sh", "-c", &script, "sh"]).arg(Path::new(HANGDOG).parent().unwrap()).arg(ROOT);
    let mut rest = &Finished::of(shell.spawn().unwrap()).exits(0).stdout[..];

    let mut results = Vec::new();
    for step in &steps {
        let (output, after) = rest.split_once(END).unwrap();
        let (code, after) = after.split_once('\n').unwrap();
        rest = after;
        assert_shown(step, output);
        let finished = Finished { code: code.parse().ok(), stdout: output.to_owned(), stderr: String::new() };
        if step.command.contains("hangdog ") && !step.command.ends_with('&') {
            results.push(finished);
        } else {
            finished.exits(0);
        }
    }
    results.try_into().unwrap()
}

#[test]
#[ignore = "needs numpy"]
fn a_race_that_the_unit_test_cannot_see() {
    let [synchronised, burst, raising, harness, grid] = follow(&Scratch::new(), "cases/hidden-race");
    synchronised.exits(0);
    burst.exits(1);
    raising.exits(1).says("rank 2 failed in combine of epoch 5");
    harness.exits(3).says("raised ValueError in run_rank (spawning.py:12)");
    grid.exits(1).says("8 ranks").says("x7168, top 8 of 256");
}

#[test]
#[ignore = "needs pytest"]
fn a_hang_that_is_not_one() {
    let scratch = Scratch::new();
    let [slow, soak, held] = follow(&scratch, "cases/slow-suite");
    slow.exits(0).says("[3-row-bf16] (call)");
    soak.exits(0).says("2 trials: 2 pass");
    let held = held.exits(3).says("[3-row-bf16] (call)");
    assert!(!scratch.processes().is_empty());
    let ending = held.stdout.lines().find_map(|line| line.strip_prefix("end it")).unwrap();
    scratch.prepare(&format!("sh -c '{ending}'"));
    wait_until("the held job to end", || scratch.processes().is_empty());
}

#[test]
fn the_link_between_two_hosts() {
    let scratch = Scratch::new();
    let [whole, reshaped, stopped] = follow(&scratch, "cases/two-hosts");
    whole.exits(0).says("832 exchanges");
    assert!(scratch.read("examples/two_hosts/rank-1.log").contains("pass: 832 exchanges"));
    reshaped.exits(0).says("hidden 4096, 32 layers").says("672 exchanges");
    stopped.exits(3).says("phase 1, decode layer 0 gate 1, sequence 2");
}

#[test]
fn a_hang_that_moves() {
    let [moving, fixed, ops, settings] = follow(&Scratch::new(), "cases/moving-hang");
    moving.exits(3).says("in 6 of 8").says("at iterations 44 to 164");
    fixed.exits(3).says("always at iteration 150");
    ops.exits(0).says("needs just 2 items, of 7");
    settings.exits(0).says("FIDELITY=hifi with ACCUMULATE=32 triggers");
}

#[test]
fn two_hangs_at_once() {
    let [rates, commit, hurried, small, full, workaround] = follow(&Scratch::new(), "cases/two-hangs");
    rates.exits(3);
    commit.exits(0).says("git apply");
    hurried.exits(4);
    small.exits(0);
    full.exits(4).says("in 29 trials");
    workaround.exits(0);
}

#[test]
fn a_first_hang() {
    let [hung, report, mended] = follow(&Scratch::new(), "guides/first-hang");
    hung.exits(3).says("raised ZeroDivisionError in work (thumbnails.py:13)");
    report.exits(0);
    mended.exits(0);
}

#[test]
fn a_hang_of_one_time_in_fifty() {
    let [caught, rate, fixed] = follow(&Scratch::new(), "guides/rare-hang");
    caught.exits(3).says("each holds what another needs");
    rate.exits(3);
    fixed.exits(0);
}

#[test]
#[ignore = "needs pytest"]
fn leaving_it_on() {
    let [ended, status, suite] = follow(&Scratch::new(), "guides/production");
    ended.exits(3);
    status.exits(0);
    suite.exits(1).says("1 failed, 1 passed");
}

#[test]
#[ignore = "needs the GPU lab"]
fn an_nccl_job_that_timed_out() {
    let [hung] = follow_in(&format!("{ROOT}/lab/gpu/gpu-lab"), &Scratch::new(), "guides/nccl");
    hung.exits(3).says("loss is 512.0 on rank 1");
}

#[test]
#[ignore = "needs the Tenstorrent lab"]
fn a_tenstorrent_test_that_hangs() {
    let [hung] = follow_in(&format!("{ROOT}/lab/tenstorrent/ttnn-lab"), &Scratch::new(), "guides/tenstorrent");
    hung.exits(3).says("read_back (test_unet.py:6)");
}
