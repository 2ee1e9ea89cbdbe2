//! Jobs of MPI with their calls recorded: who waits for which message, in each kind of MPI and from each language.

use crate::support::{Finished, MPIRUN, Scratch};
use serde_json::Value;

const FLAGS: &str = "--patience 500ms --timeout 40s";

struct Mpi {
    scratch: Scratch,
    launcher: String,
}

/// The folder of an MPICH that has the ABI of MPI 5.
fn folder_of_the_standard_abi() -> String {
    std::env::var("MPI_ABI_LIBRARY").unwrap().rsplit_once("/lib/").unwrap().0.to_owned()
}

impl Mpi {
    /// Builds `./messages`, with these further flags.
    fn new(kind: &str, flags: &str) -> Mpi {
        let (compiler, launcher) = match kind {
            "openmpi" => ("mpicc.openmpi".to_owned(), MPIRUN.to_owned()),
            "mpich" => ("mpicc.mpich".to_owned(), "mpirun.mpich".to_owned()),
            _ => {
                let folder = folder_of_the_standard_abi();
                (format!("{folder}/bin/mpicc_abi"), format!("{folder}/bin/mpiexec"))
            }
        };
        let scratch = Scratch::new();
        scratch.prepare(&format!("{compiler} -g -pthread -o messages JOBS/messages.c {flags}"));
        Mpi { scratch, launcher }
    }

    fn run(&self, flags: &str, ranks: u32, job: &str) -> Finished {
        self.scratch.run(&format!("run {FLAGS} {flags} -- {} -n {ranks} {job}", self.launcher))
    }

    /// The job hangs as `verdict` says, with just these culprits, and each of `patterns` matches the first screen.
    #[track_caller]
    fn hangs(&self, ranks: u32, job: &str, verdict: &str, culprits: &[u64], patterns: &[&str]) {
        let finding = self.run("--json", ranks, job).exits(3).json()["findings"][0].take();
        self.has_told(&finding, verdict, culprits, patterns);
    }

    #[track_caller]
    fn has_told(&self, finding: &Value, verdict: &str, culprits: &[u64], patterns: &[&str]) {
        let screen = self.scratch.run("report").stdout;
        let told = format!("{} {}", finding["certainty"].as_str().unwrap(), finding["signature"].as_str().unwrap());
        let mut blamed =
            Vec::from_iter(finding["culprits"].as_array().unwrap().iter().flat_map(|it| it["rank"].as_u64()));
        blamed.sort_unstable();
        assert_eq!((&*told, &*blamed), (verdict, culprits), "\n{screen}");
        for pattern in patterns {
            assert!(regex::Regex::new(pattern).unwrap().is_match(&screen), "no /{pattern}/ in\n{screen}");
        }
        self.scratch.save_scene();
    }

    #[track_caller]
    fn misses_the_tag(&self, job: &str, place: &str) {
        let near_miss = format!("rank 1 waits for tag 42 from rank 0, which sent tag 41 at {place}");
        self.hangs(2, job, "proven hang:dead-peer", &[0, 1], &[&near_miss, "rank 0 has reached MPI_Finalize"]);
    }
}

/// The line of `messages.c` from which its messages are sent.
fn place_of_the_send() -> String {
    let line = include_str!("../jobs/messages.c").lines().position(|line| line.contains("/* the send */")).unwrap();
    format!("messages.c:{}", line + 1)
}

fn tells_the_wrong_argument(kind: &str) {
    let mpi = Mpi::new(kind, "");
    mpi.misses_the_tag("./messages wrong_tag", &place_of_the_send());
    let told =
        r"tag 5 from rank 0 on MPI_COMM_WORLD, which sent tag 5 on communicator made at messages.c:\d+ \(ranks 0-2\)";
    mpi.hangs(3, "./messages wrong_communicator", "proven hang:wait-cycle", &[0, 1], &[told]);
    let told = "rank 2 called MPI_Gather #1 with root 2 at .*, where ranks 0-1 called MPI_Gather #1 with root 0";
    mpi.hangs(3, "./messages wrong_root", "proven hang:collective-mismatch", &[2], &[told]);
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi_has_the_wrong_argument_told() {
    tells_the_wrong_argument("openmpi");
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_has_the_wrong_argument_told() {
    tells_the_wrong_argument("mpich");
}

#[test]
#[ignore = "needs an MPI with the standard ABI"]
fn the_standard_abi_has_the_wrong_argument_told() {
    tells_the_wrong_argument("standard");
}

#[test]
#[ignore = "needs Open MPI"]
fn cycles_are_proven() {
    let mpi = Mpi::new("openmpi", "");
    let told = "they wait for each other: rank 0 is in MPI_Recv for tag 3 from rank 1";
    mpi.hangs(3, "./messages ring_of_receives", "proven hang:wait-cycle", &[0, 1, 2], &[told]);
    mpi.hangs(2, "./messages ring_of_large_sends", "proven hang:wait-cycle", &[0, 1], &["need not buffer"]);
    mpi.hangs(3, "./messages never_started", "proven hang:wait-cycle", &[0, 1], &["has not started its MPI_Send_init"]);
    let stacks = mpi.scratch.read(".hangdog/latest/trials/1/stacks.txt");
    assert!(
        stacks.contains("request: MPI_Send_init of tag 6 to rank 1") && stacks.contains("1 collective,"),
        "{stacks}"
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn a_wait_that_any_of_several_can_end_is_proven_only_if_none_can() {
    let mpi = Mpi::new("openmpi", "");
    let told = "MPI_Waitany for tag 1 from rank 1 or for tag 1 from rank 2";
    mpi.hangs(3, "./messages the_third_has_left", "proven hang:wait-cycle", &[0, 1, 2], &[told]);
    mpi.hangs(3, "./messages the_third_is_stuck", "suspected hang:stall", &[2], &[told, "stay_away"]);
    mpi.hangs(3, "./messages one_answer_is_missing", "proven hang:dead-peer", &[0, 2], &["tag 1 from any rank"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_poll_is_explained_but_not_proven_and_a_skipped_collective_has_its_parting() {
    let mpi = Mpi::new("openmpi", "");
    mpi.hangs(2, "./messages polls_for_the_wrong_tag", "suspected hang:stall", &[0, 1], &["which sent tag 41"]);
    let told = ["MPI_Barrier #8 on communicator rows", "parted after MPI_Barrier #7"];
    mpi.hangs(3, "./messages one_skips_a_collective", "proven hang:collective-mismatch", &[1], &told);
}

#[test]
#[ignore = "needs Open MPI"]
fn ranks_that_a_late_rank_or_a_second_thread_will_free_pass() {
    let mpi = Mpi::new("openmpi", "");
    for (ranks, job) in [(3, "./messages the_third_is_late"), (2, "./messages a_thread_answers")] {
        mpi.run("", ranks, job).exits(0);
        mpi.scratch.assert_examined();
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn ranks_that_a_timer_a_callback_or_shared_memory_will_free_pass() {
    let mpi = Mpi::new("openmpi", "");
    for job in ["a_timers_thread_answers", "reduces_slowly", "counts_in_a_window"] {
        mpi.run("", 2, &format!("./messages {job}")).exits(0);
        mpi.scratch.assert_examined();
    }
}

#[test]
#[ignore = "needs Open MPI, MPICH and gfortran"]
fn fortran_has_its_own_lines() {
    for (kind, module) in [("openmpi", "mpi"), ("openmpi", "mpi_f08"), ("mpich", "mpi"), ("mpich", "mpi_f08")] {
        let mpi = Mpi::new(kind, "");
        mpi.scratch.prepare(&format!("mpif90.{kind} -g -cpp -DMODULE={module} -o fortran JOBS/messages.f90"));
        mpi.misses_the_tag("./fortran", "messages.f90:7");
    }
}

#[test]
#[ignore = "needs Open MPI and mpi4py"]
fn mpi4py_has_its_own_lines() {
    Mpi::new("openmpi", "").misses_the_tag("python3 JOBS/messages.py", "messages.py:8");
}

#[test]
#[ignore = "needs Open MPI"]
fn another_profiling_tool_and_a_sanitizer_work_as_they_do_alone() {
    let mpi = Mpi::new("openmpi", "");
    mpi.scratch.prepare("mpicc.openmpi -shared -fPIC -o profiler.so JOBS/profiler.c");
    let line = format!("run {FLAGS} -- {MPIRUN} -n 2 ./messages wrong_tag");
    let run = mpi.scratch.hangdog(&line).env("LD_PRELOAD", mpi.scratch.path("profiler.so")).spawn().unwrap();
    Finished::of(run).exits(3).says("the profiler saw 2 sends").says("which sent tag 41");

    let sanitized = Mpi::new("openmpi", "-fsanitize=address JOBS/profiler.c");
    let job = "-x ASAN_OPTIONS=detect_leaks=0 ./messages use_everything";
    sanitized.run("", 2, job).exits(0).says("the profiler saw 1 sends");
}

#[test]
fn a_program_without_mpi_does_not_seem_to_have_one() {
    let scratch = Scratch::new();
    let job = "import ctypes, os; print('hangdog' in os.environ['LD_PRELOAD'], hasattr(ctypes.CDLL(None), 'MPI_Send'))";
    scratch.write("job.py", job);
    scratch.run("run --mpi on -- python3 job.py").exits(0).says("True False");
    scratch.run("run -- python3 job.py").exits(1).says("KeyError");
    scratch.write("job.py", format!("{job} # mpirun"));
    scratch.write("job.sh", "python3 job.py");
    scratch.run("run -- sh job.sh").exits(0).says("True False");
    scratch.run("run --mpi off -- sh job.sh").exits(1).says("KeyError");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn without_the_recorder_no_more_is_claimed_than_the_stacks_show() {
    let told = ["were not recorded", "rank 1 is in MPI_Recv"];
    let mpi = Mpi::new("openmpi", "");
    let finding = mpi.run("--json --mpi off", 2, "./messages wrong_tag").exits(3).json()["findings"][0].take();
    mpi.has_told(&finding, "suspected hang:stall", &[0, 1], &told);
    Mpi::new("mpich", "-static-mpi").hangs(2, "./messages wrong_tag", "suspected hang:stall", &[0, 1], &told);
}

#[test]
#[ignore = "needs Open MPI"]
fn chaos_finds_a_program_that_lives_on_buffering() {
    let mpi = Mpi::new("openmpi", "");
    mpi.run("", 2, "./messages lives_on_buffering").exits(0);
    mpi.run("--chaos=sync", 2, "./messages use_everything").exits(0);
    let learned = mpi.run("--json --chaos -n 2", 2, "./messages lives_on_buffering").exits(3).json();
    assert_eq!(learned["chaos"]["recipe"], "sync:each");
    mpi.has_told(&learned["findings"][0], "proven hang:wait-cycle", &[0, 1], &["made standard sends synchronous"]);
}
