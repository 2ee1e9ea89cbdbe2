//! Scenes saved from real jobs, so that a rule can be changed without running any.
//!
//! Each `scenes/NAME.json.gz` has what the judge makes of it in `scenes/NAME.txt`. `scenes/add` saves a new one.

use flate2::read::GzDecoder;
use hangdog_judge::{Assessment, ClassifiedScene, explain_slowness};
use hangdog_model::{Frame, Parting, Pid, Process, Scene, SlowCause, Thread, Wait, WaitKind};
use std::collections::BTreeMap;
use std::fs;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenes");

fn scene(name: &str) -> Scene {
    let file = fs::File::open(format!("{FOLDER}/{name}.json.gz")).unwrap();
    serde_json::from_str(&std::io::read_to_string(GzDecoder::new(file)).unwrap()).unwrap()
}

fn parting(parting: &Parting) -> Vec<String> {
    let certainty = if parting.is_at_branch { "at" } else { "perhaps at" };
    let lanes = parting.lanes.iter().map(|lane| format!("{}: {} in {}", lane.who, lane.call.what, lane.call.site));
    let branches =
        parting.branches.iter().map(|it| format!("{certainty} {}", it.source.as_deref().unwrap_or_default()));
    let values = parting.values.iter().map(|it| format!("{}: {} or {}", it.name, it.sides[0].value, it.sides[1].value));
    lanes.chain(branches).chain(values).map(|line| format!("parting: {line}")).collect()
}

/// The assessment and the culprits, and then each process with the rule that each of its threads falls under.
fn judgement(scene: &Scene) -> String {
    let case = ClassifiedScene::new(scene, &[]);
    let mut lines = match case.assess() {
        Assessment::Progress => vec![format!("progress: {}", case.sign_of_work().unwrap_or("nothing waits".into()))],
        Assessment::Undecided => vec!["undecided".to_owned()],
        Assessment::Stalled(_) => {
            let finding = case.diagnose();
            let mut lines = vec![format!("{} {}: {}", finding.certainty.unwrap(), finding.signature, finding.summary)];
            let who = |rank: Option<u32>| rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
            lines.extend(finding.culprits.iter().map(|it| format!("culprit: {}{}", who(it.rank), it.reason)));
            lines.extend(finding.parting.iter().flat_map(parting));
            lines.extend(finding.blind_spots.iter().map(|spot| format!("blind spot: {spot}")));
            lines
        }
    };
    for process in &scene.processes {
        lines.push(process.rank.map_or(process.name.clone(), |rank| format!("{} (rank {rank})", process.name)));
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for thread in &process.threads {
            let (activity, rule) = case.ruling(thread.tid);
            *counts.entry(format!("{}: {} [{rule}]", thread.name, activity.name())).or_default() += 1;
        }
        lines.extend(counts.iter().map(|(threads, count)| format!("  {count} x {threads}")));
    }
    lines.join("\n") + "\n"
}

#[test]
fn saved_scenes_are_judged_as_before() {
    let files = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(files.filter_map(|file| Some(file.strip_suffix(".json.gz")?.to_owned())));
    assert!(!names.is_empty(), "there are no scenes in {FOLDER}");

    let mut changed = Vec::new();
    for name in names {
        let (judged, snapshot) = (judgement(&scene(&name)), format!("{FOLDER}/{name}.txt"));
        if std::env::var_os("RENEW_SCENES").is_some() {
            fs::write(&snapshot, &judged).unwrap();
        }
        if fs::read_to_string(snapshot).unwrap_or_default() != judged {
            changed.push(name);
        }
    }
    let advice = "run `RENEW_SCENES=1 cargo test -p hangdog-judge --test saved_scenes`, and read `git diff`";
    assert!(changed.is_empty(), "{changed:?} are judged differently now: {advice}");
}

#[test]
fn each_kind_of_slowness_is_no_hang_and_has_its_cause() {
    use SlowCause::*;
    for cause in [Paging, Throttled, Starved, Io, Computing] {
        let scene = scene(&cause.to_string());
        let case = ClassifiedScene::new(&scene, &[]);
        // A starved thread may not get to stop for ptrace in time, and then stays undecided.
        assert!(!matches!(case.assess(), Assessment::Stalled(_)), "{cause}");
        assert_eq!(explain_slowness(&case).cause, Some(cause));
    }
}

#[test]
fn of_mpi_ranks_that_all_use_a_core_only_the_straggler_is_named() {
    let scene = scene("computing");
    let finding = explain_slowness(&ClassifiedScene::new(&scene, &[]));
    assert_eq!(finding.culprits.iter().map(|culprit| culprit.rank).collect::<Vec<_>>(), [Some(1)]);
}

#[test]
fn a_mismatch_is_proof_only_where_every_rank_is_seen() {
    let mut scene = scene("mpi-mismatch");
    assert_eq!(ClassifiedScene::new(&scene, &[]).diagnose().signature, "hang:collective-mismatch");
    scene.processes.iter_mut().for_each(|process| process.world_size = process.world_size.map(|size| 2 * size));
    let case = ClassifiedScene::new(&scene, &[]);
    assert!(matches!(case.assess(), Assessment::Stalled(stall) if stall.on_unseen));
    assert_eq!(case.diagnose().signature, "hang:stall");
}

#[test]
fn a_culprit_on_another_host_has_its_own_pid_and_a_missing_host_acquits() {
    let mut scene = scene("torch-two-hosts");
    let culprit = ClassifiedScene::new(&scene, &[]).diagnose().culprits.remove(0);
    assert_eq!((culprit.host.as_str(), culprit.rank, culprit.pid), ("n2", Some(2), 28));
    let elsewhere = scene.elsewhere.clone();
    scene.processes.retain(|process| elsewhere.locate(process.pid).is_none_or(|(host, _)| host == "n1"));
    assert!(matches!(ClassifiedScene::new(&scene, &[]).assess(), Assessment::Progress));
}

#[test]
fn those_at_a_barrier_wait_for_the_rank_that_is_not() {
    let scene = scene("absent-from-barrier");
    let finding = ClassifiedScene::new(&scene, &[]).diagnose();
    assert_eq!(finding.culprits.iter().map(|culprit| culprit.rank).collect::<Vec<_>>(), [Some(2)]);
}

/// A parent and its children, each of which waits for a signal, or else for the process before it.
fn crowd(size: Pid, wait: WaitKind) -> Scene {
    let stack: std::sync::Arc<[Frame]> = [Frame { user: true, ..Frame::default() }].into();
    let process = |pid: Pid| {
        let (on, peers) = if pid == 1 { (WaitKind::Child, (2..=size).collect()) } else { (wait, vec![pid - 1]) };
        let peers = if on == WaitKind::Signal { Vec::new() } else { peers };
        let wait = Some(Wait { on, peers, ..Wait::default() });
        let threads = vec![Thread { tid: pid, wait, stack: stack.clone(), ..Thread::default() }];
        Process { pid, parent: Pid::from(pid > 1), threads, ..Process::default() }
    };
    Scene { processes: (1..=size).map(process).collect(), ..Scene::default() }
}

/// Work that grew with the square of this size would not end in a test's time.
#[test]
fn a_crowd_is_judged_whole() {
    for (wait, signature) in [(WaitKind::Signal, "hang:stall"), (WaitKind::Read, "hang:wait-cycle")] {
        let finding = ClassifiedScene::new(&crowd(10_000, wait), &[]).diagnose();
        assert_eq!(finding.signature, signature);
        assert!(finding.culprits.len() >= 9_999);
    }
}

#[test]
fn the_deaths_of_a_pools_workers_wake_its_owner_and_do_not_restart_the_stall() {
    let mut scene = scene("reasons-python-its_workers_cannot_start");
    scene.processes.iter_mut().flat_map(|process| &mut process.threads).for_each(|thread| thread.idle_seconds = 0.0);
    let Assessment::Stalled(stall) = ClassifiedScene::new(&scene, &[]).assess() else { panic!("it is not stalled") };
    assert_eq!(stall.quiet_seconds, f64::INFINITY);
}

#[test]
fn beside_such_a_pool_a_thread_that_is_woken_from_another_wait_restarts_the_stall() {
    let mut scene = scene("reasons-python-its_workers_cannot_start");
    let main = &mut scene.processes[0].threads[0];
    main.idle_seconds = 0.0;
    for frame in std::sync::Arc::make_mut(&mut main.stack).iter_mut().filter(|it| it.is_in("multiprocessing/pool.py")) {
        frame.file = Some("/usr/lib/python3.12/concurrent/futures/_base.py".into());
    }
    let Assessment::Stalled(stall) = ClassifiedScene::new(&scene, &[]).assess() else { panic!("it is not stalled") };
    assert_eq!(stall.quiet_seconds, 0.0);
}
