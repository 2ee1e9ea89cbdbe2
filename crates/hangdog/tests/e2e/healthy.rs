//! Calling a healthy job hung is the worst error. Each of these is silent for eight times its patience.

use crate::support::{Finished, MPIRUN, Scratch, TORCHRUN, build_for};
use std::io::Write;

fn passes(job: &str) {
    let scratch = Scratch::new();
    build_for(&scratch, job, "-g -O2");
    scratch.run(&format!("run --json --patience 500ms -- {job}")).exits(0);
    scratch.assert_examined();
    scratch.save_scene();
}

macro_rules! healthy {
    ($module:ident, $job:literal: $($name:ident)*) => {
        mod $module {
            $(#[test]
            fn $name() {
                super::passes(concat!($job, " ", stringify!($name)));
            })*
        }
    };
}

healthy!(c, "./healthy":
    hashes_in_registers converges_in_floats scans_zeroes watches_the_clock yields_until_a_time sleeps_once
    sleeps_in_a_row paces_itself paces_its_reading ticks_on_a_timer waits_in_epoll pauses_for_an_alarm
    counts_until_an_alarm spins_for_a_sleeper waits_for_a_sleeper plays_ping_pong spins_in_lockstep
    is_stopped_and_continued takes_ticks_from_a_child is_starved works_beside_a_deadlock counts_in_long_laps
    cools_at_a_pace fills_a_pipe steps_through_a_table waits_for_the_next_slot polls_a_timer
    fills_the_buffer_of_a_stream);

healthy!(python, "python3 JOBS/healthy.py":
    computes_on_one_line computes_in_one_call paces_itself says_that_it_waits polls_a_device waits_out_a_timeout
    waits_for_a_timer polls_seldom waits_for_a_pool waits_for_a_process_pool waits_for_a_slow_producer
    polls_for_its_own_checkpoint continues_its_child_at_an_alarm
    polls_a_growing_list polls_in_lockstep runs_an_event_loop waits_for_a_child);

#[test]
fn a_shell_loop_that_counts() {
    passes("sh -c 'i=0; while [ $i -lt 20 ]; do sleep 0.2; i=$((i+1)); done | cat'");
}

/// These only sleep, so they run side by side.
#[test]
fn lookalikes_of_hangs() {
    let names = "deadline_in_a_package consumer_is_told_to_stop monitor_is_told_to_stop backs_out_of_a_deadlock \
        gets_over_a_failed_rank";
    let in_python =
        names.split(' ').map(|name| format!("python3 JOBS/../../../../benches/healthy_jobs/lookalikes.py {name}"));
    let in_shell = ["mkfifo never; timeout 4 cat never", "exec 9> lock; flock 9; flock -w 4 lock true"];
    let start = |job: String| {
        let scratch = Scratch::new();
        (scratch.hangdog(&format!("run --patience 500ms -- {job}")).spawn().unwrap(), scratch)
    };
    let started: Vec<_> =
        in_python.chain(in_shell.map(|script| format!("sh -c '{script}; true'"))).map(start).collect();
    for (hangdog, scratch) in started {
        Finished::of(hangdog).exits(0);
        scratch.assert_examined();
    }
}

#[test]
fn a_task_that_waits_for_another_under_the_launcher_that_started_hangdog() {
    let (scratch, peer) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let job = format!("bash -c 'read < /dev/tcp/127.0.0.1/{}'", peer.local_addr().unwrap().port());
    let mut hangdog = scratch.hangdog(&format!("run --patience 200ms --timeout 3s -- {job}"));
    let hangdog = hangdog.envs([("RANK", "0"), ("WORLD_SIZE", "2")]).spawn().unwrap();
    Finished::of(hangdog).exits(4).says("put hangdog before the launcher");
}

#[test]
fn a_download_from_a_server_outside_the_job() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        for _ in 0..150 {
            client.write_all(b".").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(40));
        }
    });
    let job = format!("run --patience 2s -- python3 JOBS/healthy.py downloads_slowly {port}");
    let scratch = Scratch::new();
    scratch.run(&job).exits(0);
    scratch.assert_examined();
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn mpi_ranks_that_poll() {
    for scenario in ["only_communicates", "has_a_straggler", "tests_while_one_sleeps"] {
        passes(&format!("{MPIRUN} -n 2 ./collectives {scenario}"));
    }
    passes("mpirun.mpich -n 2 ./collectives only_communicates");
}

/// The main threads alone would prove a mismatch.
#[test]
#[ignore = "needs Open MPI"]
fn a_side_thread_that_computes_what_a_rank_awaits() {
    passes(&format!("{MPIRUN} -n 2 ./collectives overlaps"));
}

#[test]
#[ignore = "needs torch"]
fn torch_ranks_with_a_straggler() {
    passes(&format!("{TORCHRUN} --nproc-per-node 2 JOBS/distributed.py trains"));
}

#[test]
fn a_side_thread_whose_garbage_brings_on_a_finaliser() {
    let scratch = Scratch::new();
    let job = "import gc, threading, time\n\
        freed = threading.Event()\n\
        class Knot:\n def __init__(self): self.own = self\n\
        class Last(Knot):\n def __del__(self): freed.set()\n\
        def litter():\n while True: Knot(); time.sleep(0.01)\n\
        threading.Thread(target=litter, daemon=True).start()\n\
        gc.set_threshold(500); gc.collect(); Last(); freed.wait()\n";
    scratch.write("job.py", job);
    scratch.run("run --patience 500ms -- python3 job.py").exits(0);
    scratch.assert_examined();
}

#[test]
fn a_socket_lingers_for_as_long_as_it_was_told_to() {
    let scratch = Scratch::new();
    let job = "import socket, struct, time\n\
        server = socket.create_server(('127.0.0.1', 0))\n\
        client = socket.create_connection(server.getsockname())\n\
        client.send(bytes(1 << 24), socket.MSG_DONTWAIT)\n\
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 4))\n\
        began = time.monotonic(); client.close(); assert time.monotonic() - began > 3.9\n";
    scratch.write("job.py", job);
    scratch.run("run --patience 500ms -- python3 job.py").exits(0);
    scratch.assert_examined();
}
