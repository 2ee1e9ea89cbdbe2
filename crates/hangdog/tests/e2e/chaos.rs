//! `--chaos` fires real races, and leaves correct programs correct.

use crate::support::{Finished, Scratch, build_for, jobs, signal, state, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::Value;

fn with_jobs(job: &str) -> Scratch {
    let scratch = Scratch::new();
    build_for(&scratch, job, "-g -O1");
    scratch
}

pub fn line_with(text: &str, job: &str) -> usize {
    1 + std::fs::read_to_string(jobs().join(job)).unwrap().lines().position(|line| line.contains(text)).unwrap()
}

#[test]
fn each_kind_of_stall_fires_the_race_that_it_is_for() {
    let scratch = with_jobs("./races");
    for (recipe, race, code) in [
        ("stall:races@2,for=100ms,every=3ms", "overrun", 1),
        ("wake:races@2,for=50ms,every=1ms+wake:races@3,for=50ms,every=1ms", "both_replicas", 1),
        ("call:races@2,for=100ms,every=3ms", "overrun", 1),
        ("late:races@1,for=100ms", "early_connect", 1),
        ("preempt:races@1,for=30ms,every=1ms", "lost_update", 1),
        ("step:thread1,for=30ms,every=1ms", "lost_wakeup", 3),
        ("rare:races@2,for=30ms,every=100us", "one_step_of_many", 1),
        ("spot:thread0,for=30ms,every=1ms", "early_publish", 1),
        ("call:thread1,at=after-close,for=100ms", "double_close", 1),
        ("late:thread1,for=200ms", "thread_start", 1),
    ] {
        let line = format!("run --chaos={recipe} --until-fail --patience 300ms --json -- ./races {race}");
        let summary = scratch.run(&line).exits(code).json();
        assert_eq!(
            (&summary["chaos"]["recipe"], &summary["chaos"]["failures"]),
            (&recipe.into(), &1.into()),
            "{summary:#}"
        );
    }
}

#[test]
fn a_recipe_is_learned_then_measured_and_a_resumed_run_goes_on_with_it() {
    let scratch = with_jobs("./races");
    scratch.run("run --chaos --until-fail -- ./races overrun_of_the_held").exits(1).says("not yet measured");
    let mut trials = scratch.trials().len();
    let chaos = wait_for("a recipe to be measured", || {
        trials += 15;
        let summary = scratch
            .run(&format!("run --chaos --resume -n {trials} --json -- ./races overrun_of_the_held"))
            .exits(1)
            .json();
        Some(summary["chaos"].clone()).filter(|chaos| chaos["fresh"] == true && chaos["failures"] != 0)
    });
    let measured: Vec<_> = scratch.trials().into_iter().filter(|trial| trial["chaos"]["role"] == "measure").collect();
    assert_eq!(measured.iter().filter(|trial| trial["chaos"]["recipe"] == chaos["recipe"]).count(), chaos["trials"]);
    let replay = format!("--chaos={}", chaos["recipe"].as_str().unwrap());
    scratch.run("report").says(&replay);
    scratch
        .run(&format!("run {replay} --until-fail -- ./races overrun_of_the_held"))
        .exits(1)
        .says("a slot was overwritten");
}

#[test]
fn a_window_of_one_instruction_is_named_by_its_line_and_its_recipe_is_for_that_build_alone() {
    let scratch = with_jobs("./races");
    let line = line_with("published = &is_ready", "races.c");
    let learning = scratch.hangdog("run --chaos --for 1h -- ./races early_publish").spawn().unwrap();
    let chaos = wait_for("a recipe that names the window", || {
        let log = std::fs::read_to_string(scratch.path(".hangdog/latest/events.jsonl")).ok()?;
        let mut trials = log.lines().flat_map(serde_json::from_str::<Value>).filter(|event| event["verdict"] == "fail");
        let site = format!("early_publish (races.c:{line})");
        trials.find(|trial| trial["chaos"]["sites"].to_string().contains(&site)).map(|mut trial| trial["chaos"].take())
    });
    signal(learning.id(), Signal::INT);
    Finished::of(learning);
    let replay = format!("--chaos={}", chaos["recipe"].as_str().unwrap());
    // On a busy machine, the job can fail and be gone before the stall has been noted.
    wait_until("a replay to name the line", || {
        let replayed = scratch.run(&format!("run {replay} --until-fail -- ./races early_publish")).exits(1);
        (replayed.stdout + &replayed.stderr).contains(&format!("at early_publish (races.c:{line})"))
    });
    scratch.run(&format!("run {replay} -- true")).exits(0).says("nothing was stalled");
    scratch.run(&format!("verify {replay} --before HEAD~ -- ./races")).exits(2).says("another build");
}

#[test]
fn a_line_of_python_is_a_place_to_stall() {
    let scratch = Scratch::new();
    for (race, text, code) in [("flag_before_data", "page[1] = 42", 1), ("cleared_too_late", "bell.clear()", 3)] {
        let place = format!("races.py:{}", line_with(text, "races.py"));
        let chaos = format!("--chaos=spot:threads,at={place},for=300ms,every=1ms");
        let ran = scratch.run(&format!("run {chaos} --until-fail --patience 300ms -- python3 JOBS/races.py {race}"));
        ran.exits(code).says(&format!("before {place}"));
    }
}

#[test]
fn a_program_cannot_tell_that_it_was_stalled() {
    let scratch = with_jobs("./touchy");
    let repeated = ["stall", "wake", "call", "preempt", "step", "rare", "spot"]
        .map(|kind| format!("{kind}:threads,for=500us,every=100us"));
    for scenario in
        "sees_no_stop sees_no_eintr sees_no_trap writes_whole sends_whole reads_whole loses_no_signal starts_many"
            .split(' ')
    {
        let mut stalls = 0;
        for recipe in
            repeated.iter().map(String::as_str).chain(["late:threads,for=3ms", "order:threads,for=1ms", "squeeze:each"])
        {
            scratch.run(&format!("run --chaos={recipe} -- ./touchy {scenario}")).exits(0);
            stalls += scratch.trials()[0]["chaos"]["stall_count"].as_u64().unwrap();
        }
        assert!(stalls > 0, "{scenario}");
    }
}

#[test]
fn a_stall_is_no_hang_and_does_not_count_towards_the_timeout() {
    let scratch = Scratch::new();
    scratch.run("run --chaos=late:rank1,for=6s --patience 300ms --timeout 5s --ranks 2 -- sleep 1").exits(0);
    let trial = &scratch.trials()[0];
    assert!(trial["seconds"].as_f64().unwrap() > 6.0 && trial["chaos"]["stall_count"] == 1, "{trial:#}");
}

#[test]
fn a_jobs_own_timeout_is_marked_as_such() {
    let scratch = with_jobs("./touchy");
    let line = "run --chaos=wake:touchy@1,for=2s --until-fail --json -- ./touchy impatient";
    let summary = scratch.run(line).exits(1).json();
    assert_eq!(summary["findings"][0]["signature"], "fail:own-timeout-under-chaos", "{summary:#}");
    assert_eq!((&summary["chaos"]["failures"], &summary["chaos"]["artefacts"]), (&0.into(), &1.into()));
}

#[test]
fn nothing_stays_stopped_when_hangdog_and_its_keeper_are_both_killed() {
    let scratch = Scratch::new();
    let hangdog = scratch.hangdog("run --chaos=stall:sleep@0,for=60s -- sleep 1000").spawn().unwrap();
    let victim = wait_for("the stall", || scratch.processes().into_iter().find(|&pid| state(pid) == Some('t')));
    let ours: Vec<i32> = scratch.processes().into_iter().filter(|&pid| pid != victim).collect();
    for end in [Signal::STOP, Signal::KILL] {
        ours.iter().for_each(|&pid| signal(pid, end));
    }
    Finished::of(hangdog);
    wait_until("the job to run again", || !matches!(state(victim), Some('t' | 'T')));
}

#[test]
fn the_scheduler_moves_reach_their_victim_and_no_other() {
    let scratch = Scratch::new();
    let job = "until [ -e seen ]; do [ $RANK = 1 -a $(nice) = 19 -a $(nproc) = 1 ] && touch seen; sleep 0.01; done; nice > nice$RANK";
    scratch.run(&format!("run --chaos=nice:rank1+squeeze:rank1 --ranks 2 -- sh -c '{job}'")).exits(0);
    assert_ne!(scratch.read("nice0"), scratch.read("nice1"));
}

#[test]
fn a_search_learns_one_recipe_and_holds_it() {
    let scratch = with_jobs("./races");
    scratch.write("items", "0\n1\noverrun\n3\n");
    let job = r#"sh -c 'case "$*" in *overrun*) exec ./races overrun_of_the_held; esac' sh {items}"#;
    let summary = scratch.run(&format!("shrink --chaos --items items --json -- {job}")).exits(0).json();
    assert_eq!(summary["answer"]["items"], serde_json::json!(["overrun"]));
    let (recipe, trials) = (&summary["chaos"]["recipe"], scratch.trials());
    let searched = scratch.events().into_iter().filter(|event| event["kind"] == "step");
    assert!(
        searched
            .map(|step| step["trial"].as_u64().unwrap())
            .all(|number| trials[number as usize - 1]["chaos"]["recipe"] == *recipe)
    );
    assert!(
        summary["answer"]["reproduce"].as_str().unwrap().contains(&format!("--chaos={}", recipe.as_str().unwrap()))
    );
}

#[test]
fn a_bad_recipe_is_refused_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.run("run --chaos=stall:rank1 -- touch ran").exits(2).says("needs a length");
    assert!(!scratch.path("ran").exists());
}
