//! Scenes saved from real jobs, some under pressure that most machines cannot stage.

use hangdog_judge::{Assessment, Case, explain_slowness};
use hangdog_model::{Frame, Pid, Process, Scene, SlowCause, Thread, Wait, WaitKind};

fn scene(name: &str) -> Scene {
    let path = format!("{}/tests/scenes/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn each_kind_of_slowness_is_no_hang_and_has_its_cause() {
    use SlowCause::*;
    for cause in [Paging, Throttled, Starved, Io, Computing] {
        let scene = scene(&cause.to_string());
        let case = Case::new(&scene, &[]);
        // A starved thread may not get to stop for ptrace in time, and then stays undecided.
        assert!(!matches!(case.assess(), Assessment::Stalled(_)), "{cause}");
        assert_eq!(explain_slowness(&case).cause, Some(cause));
    }
}

#[test]
fn of_mpi_ranks_that_all_use_a_core_only_the_straggler_is_named() {
    let scene = scene("computing");
    let finding = explain_slowness(&Case::new(&scene, &[]));
    assert_eq!(finding.culprits.iter().map(|culprit| culprit.rank).collect::<Vec<_>>(), [Some(1)]);
}

#[test]
fn a_mismatch_is_proof_only_where_every_rank_is_seen() {
    let mut scene = scene("mpi-mismatch");
    assert_eq!(Case::new(&scene, &[]).diagnose().signature, "hang:collective-mismatch");
    scene.processes.iter_mut().for_each(|process| process.world_size = process.world_size.map(|size| 2 * size));
    let case = Case::new(&scene, &[]);
    assert!(matches!(case.assess(), Assessment::Stalled(stall) if stall.on_unseen));
    assert_eq!(case.diagnose().signature, "hang:stall");
}

#[test]
fn a_culprit_on_another_host_has_its_own_pid_and_a_missing_host_acquits() {
    let mut scene = scene("torch-two-hosts");
    let culprit = Case::new(&scene, &[]).diagnose().culprits.remove(0);
    assert_eq!((culprit.host.as_str(), culprit.rank, culprit.pid), ("n2", Some(2), 28));
    let elsewhere = scene.elsewhere.clone();
    scene.processes.retain(|process| elsewhere.locate(process.pid).is_none_or(|(host, _)| host == "n1"));
    assert!(matches!(Case::new(&scene, &[]).assess(), Assessment::Progress));
}

#[test]
fn those_at_a_barrier_wait_for_the_rank_that_is_not() {
    let scene = scene("absent-from-barrier");
    let finding = Case::new(&scene, &[]).diagnose();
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
        let finding = Case::new(&crowd(10_000, wait), &[]).diagnose();
        assert_eq!(finding.signature, signature);
        assert!(finding.culprits.len() >= 9_999);
    }
}
