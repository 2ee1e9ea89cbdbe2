//! Ranks that someone else starts.

use super::{WORKLOADS, assert_mentions, blamed, free_address, wait_for_rows, workloads_verified};
use crate::support::{Finished, HANGDOG, MPIRUN, Scratch, TORCHRUN, signal, wait_for, wait_until, words};
use rustix::process::Signal;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Child, Command};

const QUICK: &str = "--json --sizes 3000 --rounds 5 --for 1ms";

fn start_rank(scratch: &Scratch, rank: usize, ranks: usize, arguments: &str) -> Child {
    rank_command(scratch, rank, ranks, arguments).spawn().unwrap()
}

fn rank_command(scratch: &Scratch, rank: usize, ranks: usize, arguments: &str) -> Command {
    let mut command = scratch.hangdog(&format!("stress {arguments}"));
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", ranks.to_string()).env("MASTER_PORT", job(scratch));
    command
}

/// For `MASTER_PORT`, where it only tells jobs apart; nothing listens there.
fn job(scratch: &Scratch) -> String {
    scratch.path("").to_string_lossy().replace('/', "").chars().rev().collect()
}

/// A stall has all that is below the launcher inspected. Without a shell in between, that would be the other tests.
fn start_rank_below_a_shell(scratch: &Scratch, rank: usize, ranks: usize, arguments: &str) -> Child {
    let variables = format!("RANK={rank} WORLD_SIZE={ranks} MASTER_PORT='{}'", job(scratch));
    let script = format!("{variables} \"$0\" stress {arguments}; exit $?");
    scratch.command("sh").args(["-c", &script, HANGDOG]).spawn().unwrap()
}

pub fn under(scratch: &Scratch, launcher: &str, arguments: &str) -> Finished {
    let words = words(&format!("{launcher} '{HANGDOG}' stress {arguments}"));
    Finished::of(scratch.command(&words[0]).args(&words[1..]).spawn().unwrap())
}

#[test]
fn every_ranks_verdict_counts_and_only_rank_0_prints() {
    let scratch = Scratch::new();
    let ranks =
        [2, 1, 0].map(|rank| start_rank(&scratch, rank, 3, "all-gather --sizes 4K --plant bit-flip --json --for 100s"));
    let [last, middle, first] = ranks.map(|rank| Finished::of(rank).exits(1));
    assert_eq!(first.json()["findings"][0]["mismatch"]["rank"], 2);
    assert_eq!([last.stdout, middle.stdout], ["", ""]);
}

#[test]
fn the_ranks_of_every_launcher_that_run_knows_make_one_test() {
    for [rank_name, size_name] in [["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"], ["PALS_RANKID", "PALS_SIZE"]] {
        let (scratch, address) = (Scratch::new(), free_address(82));
        let start = |rank: &str| {
            let mut command = scratch.hangdog(&format!("stress broadcast {QUICK} --coordinator {address}"));
            command.envs([(rank_name, rank), (size_name, "2")]).spawn().unwrap()
        };
        let [first, second] = ["0", "1"].map(start).map(|rank| Finished::of(rank).exits(0));
        assert_eq!((&first.json()["ranks"], &*second.stdout), (&2.into(), ""), "{rank_name}");
    }
}

#[test]
fn rank_0_reports_any_rank_that_dies_or_stops_itself_included() {
    for (fault, rank, code, verdict) in [("kill", 1, 1, "crash"), ("kill", 0, 1, "crash"), ("stop", 0, 3, "hang")] {
        let scratch = Scratch::new();
        let arguments = format!("--backend tcp --sizes 8 --inject {fault}:{rank} --patience 1s --json --for 1h");
        let [first, _, last] =
            [0, 1, 2].map(|rank| start_rank_below_a_shell(&scratch, rank, 3, &arguments)).map(Finished::of);
        let finding = &first.exits(code).json()["findings"][0];
        assert_eq!((&finding["verdict"], blamed(finding)), (&verdict.into(), vec![rank]), "{finding:#}");
        assert_eq!(last.exits(code).stdout, "");
    }
}

/// Two ranks that are well into a soak.
fn soak(scratch: &Scratch) -> [Child; 2] {
    let ranks = [0, 1].map(|rank| start_rank(scratch, rank, 2, "broadcast --sizes 8 --patience 1s --for 1h --json"));
    wait_for_rows(scratch, "stress");
    ranks
}

#[test]
fn rank_1_gives_the_verdict_when_the_coordinator_itself_is_stopped_or_dead() {
    let soaks =
        [(Signal::STOP, 3, "is stopped"), (Signal::KILL, 1, "ended without a word")].map(|(fault, code, fate)| {
            std::thread::spawn(move || {
                let scratch = Scratch::new();
                let [mut first, second] = soak(&scratch);
                signal(first.id(), fault);
                let finding = &Finished::of(second).exits(code).json()["findings"][0];
                assert_eq!((blamed(finding), &finding["culprits"][0]["pid"]), (vec![0], &first.id().into()));
                assert_mentions(&finding["summary"], &format!("rank 0, which keeps the record, {fate}"));
                first.kill().and_then(|()| first.wait()).unwrap();
                wait_until("every process to end", || scratch.processes().is_empty());
            })
        });
    soaks.into_iter().for_each(|soak| soak.join().unwrap());
}

#[test]
fn an_interrupt_that_reaches_every_rank_is_no_crash() {
    let scratch = Scratch::new();
    let [first, second] = soak(&scratch);
    [&first, &second].iter().for_each(|rank| signal(rank.id(), Signal::TERM));
    assert_eq!(Finished::of(first).exits(143).json()["findings"], serde_json::json!([]));
    assert_eq!(Finished::of(second).stdout, "");
}

#[test]
fn more_ranks_than_a_back_end_or_the_limit_on_open_files_allows_are_refused() {
    let refused = |ranks, wrapper: &str| {
        let launcher = format!("env RANK=0 WORLD_SIZE={ranks} {wrapper}");
        under(&Scratch::new(), &launcher, "broadcast --sizes 8 --backend mpi").exits(2)
    };
    refused(4096, "").says("at most 4095 ranks");
    refused(1000, "sh -c 'ulimit -n 500 && exec \"$@\"' sh").says("raise `ulimit -Hn`");
}

#[test]
fn strangers_at_the_coordinators_port_neither_join_nor_end_the_run() {
    let scratch = Scratch::new();
    let address = free_address(83);
    let arguments = format!("{QUICK} --backend tcp --coordinator {address}");
    let first = start_rank(&scratch, 0, 2, &arguments);
    let header = |length: u32| [&b"hdg1"[..], &length.to_le_bytes(), &[0; 8], &[255; 4], &[0; 44]].concat();
    let greetings = [
        vec![],
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        header(u32::MAX),
        [header(2), b"{}".to_vec()].concat(),
    ];
    let _strangers = greetings.map(|greeting| {
        let mut stranger = wait_for("the coordinator", || TcpStream::connect(address).ok());
        stranger.write_all(&greeting).unwrap();
        stranger
    });
    Finished::of(start_rank(&scratch, 1, 3, &arguments)).exits(1).says("turned this rank away");
    Finished::of(start_rank(&scratch, 1, 2, &arguments)).exits(0);
    assert_eq!(workloads_verified(&Finished::of(first).exits(0).json()), WORKLOADS);
}

#[test]
fn a_rank_without_the_token_is_refused() {
    let (scratch, address) = (Scratch::new(), free_address(84));
    let arguments = format!("{QUICK} --backend tcp --coordinator {address}");
    let start = |rank, token| rank_command(&scratch, rank, 2, &arguments).env("HANGDOG_TOKEN", token).spawn().unwrap();
    let first = start(0, "ours");
    Finished::of(start(1, "")).exits(2).says("HANGDOG_TOKEN is set there and not here");
    Finished::of(start(1, "ours")).exits(0);
    Finished::of(first).exits(0);
}

#[test]
#[ignore = "needs Open MPI, MPICH and torch"]
fn real_launchers_make_one_job_of_their_processes() {
    for launcher in
        [format!("{MPIRUN} -n 3"), "mpirun.mpich -n 3".to_owned(), format!("{TORCHRUN} --nproc-per-node 3 --no-python")]
    {
        let report = under(&Scratch::new(), &launcher, QUICK).exits(0).json();
        assert_eq!(workloads_verified(&report), WORKLOADS, "{launcher}");
        assert_mentions(&report["rerun"], "--ranks 3");
    }
}
