//! SIGKILL at random moments, of every verb. `HANGDOG_KILLS=200` is the full measure.

use crate::abuse::PROJECT;
use crate::support::{Finished, Scratch, build_for, wait_until};
use hangdog_sys::proc;
use rustix::process::{Pid, Signal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

/// Leaves a child in a session of its own, says where its keeper's files are, and passes two times in three.
const NOISE: &str = r#"setsid sleep 1000 > /dev/null 2>&1 &
    echo $HANGDOG_BEAT >> $HANGDOG_TEST_FOLDER/channels; [ $((HANGDOG_TRIAL % 3)) = 0 ] || exit 0"#;

const RESUMED: [&str; 9] = [
    "run -n 100000 --jobs 2 -- sh job b",
    "run -n 100000 --chaos --ranks 3 -- sh job b",
    "run -n 100000 --patience 50ms --on-hang true --reset true -- sh -c 'kill -STOP $$'",
    "bisect --good HEAD~3 --build true -- sh job b",
    "bisect --good HEAD~3 --in-place -- sh job b",
    "isolate --factor A=1,2 --factor B=1,2,3 --chaos -- sh job b",
    "shrink --items items -- sh job {items}",
    "verify --before HEAD --after HEAD~3 -- sh job b",
    "hunt --good HEAD~3 --build true --items items --factor A=1,2 -- sh job {items}",
];
const OTHERS: [&str; 6] = [
    "stress --ranks 3 --sizes 4K --for 1h",
    "stress --backend tcp --ranks 2 --sizes 4K --for 1h",
    "link --for 1h",
    "inspect --patience 100ms",
    "doctor",
    "clean --all",
];

/// Most kills wait for the record to begin, or for its first trial, which on a loaded machine they would all precede.
fn kill_at_random(scratch: &Scratch, line: &str, rng: &mut fastrand::Rng) -> String {
    let mut hangdog = scratch.hangdog(line).env("NOISE", NOISE).spawn().unwrap();
    let is_brief = line == "doctor" || line.starts_with("clean");
    let events =
        if is_brief { 0 } else { [0, 1, 1, 3, 3][rng.usize(..5)].min(if RESUMED.contains(&line) { 3 } else { 1 }) };
    wait_until("its first events", || scratch.events().len() >= events || hangdog.try_wait().unwrap().is_some());
    // Any moment will do, so this waits for nothing.
    let delay = Duration::from_secs_f64(0.002 * 400f64.powf(rng.f64()));
    std::thread::sleep(delay);
    hangdog.kill().unwrap();
    Finished::of(hangdog);
    let moment = format!("`{line}`, killed {delay:?} after {events} events");
    wait_until(&format!("the end of all that was started by {moment}"), || scratch.processes().is_empty());
    moment
}

fn check_resumed(scratch: &Scratch, verb: &str, moment: &str) {
    let (before, line) = (scratch.trials(), format!("{verb} --resume --json -n {}", scratch.trials().len() + 2));
    let resumed = Finished::of(scratch.hangdog(&line).env("NOISE", NOISE).spawn().unwrap());
    assert!(matches!(resumed.code, Some(0 | 1 | 3 | 4)), "{moment}: {resumed:?}");
    assert!(scratch.trials().starts_with(&before), "{moment}");
    assert!(verb != "run" || scratch.trials().len() == before.len() + 2, "{moment}");
    // The checkout is on its branch, as it was, and the only one.
    scratch.prepare("sh -c 'git symbolic-ref HEAD && git diff --quiet HEAD && [ $(git worktree list | wc -l) = 1 ]'");
}

/// A spinning job, in a folder of its own.
fn start_spinning() -> (Scratch, Child) {
    let place = Scratch::new();
    build_for(&place, "./hung", "-g");
    let job = place.command("./hung").arg("spins_with_backoff").spawn().unwrap();
    (place, job)
}

/// It would die of a single step that nobody awaits at its very next instruction.
fn check_spins_on(mut job: Child, moment: &str) {
    let ticks = || proc::stat(job.id() as i32).map(|stat| (stat.state == 'Z', stat.utime + stat.stime)).unwrap();
    let before = ticks().1;
    wait_until(&format!("the job to go on after {moment}"), || ticks().0 || ticks().1 > before + 1);
    assert_eq!(job.try_wait().unwrap(), None, "{moment}");
    job.kill().unwrap();
    job.wait().unwrap();
}

#[test]
fn a_job_outlives_an_inspect_that_is_killed_while_tracing_it() {
    let (scratch, (_place, job)) = (Scratch::new(), start_spinning());
    let mut hangdog =
        scratch.hangdog(&format!("inspect --patience 100ms {}", job.id())).process_group(0).spawn().unwrap();
    let switches =
        || proc::number(&proc::read_text(format!("/proc/{}/status", job.id())).unwrap(), "voluntary_ctxt_switches");
    // Each step is a switch, and it makes no others.
    wait_until("some steps", || switches() > Some(100) || hangdog.try_wait().unwrap().is_some());
    let _ = rustix::process::kill_process_group(Pid::from_child(&hangdog), Signal::KILL);
    Finished::of(hangdog);
    wait_until("the end of the inspection", || scratch.processes().is_empty());
    check_spins_on(job, "the kill");
}

#[test]
fn nothing_is_left_and_the_record_opens_and_resumes() {
    let commands = [&RESUMED[..], &OTHERS].concat();
    let kills = std::env::var("HANGDOG_KILLS").map_or(commands.len(), |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(kills as u64);
    for line in commands.into_iter().cycle().take(kills) {
        let (scratch, verb) = (Scratch::new(), line.split(' ').next().unwrap());
        scratch.prepare(PROJECT);
        if verb == "clean" {
            scratch.run("run -n 20 -- sh -c 'echo said; false'").exits(1);
        }
        let moment = match verb {
            "inspect" => {
                let (_place, job) = start_spinning();
                let moment = kill_at_random(&scratch, &format!("{line} {}", job.id()), &mut rng);
                check_spins_on(job, &moment);
                moment
            }
            _ => kill_at_random(&scratch, line, &mut rng),
        };
        let is_tidy = || scratch.read("channels").lines().all(|channel| !Path::new(channel).exists());
        wait_until(&format!("the keepers of {moment} to remove their files"), is_tidy);
        if hangdog_record::list(&scratch.path(".hangdog")).is_empty() {
            continue;
        }
        scratch.run("report --format html").exits(0);
        if RESUMED.contains(&line) {
            check_resumed(&scratch, verb, &moment);
        }
        scratch.run("clean --all").exits(0).says("removed 1 record");
    }
}
