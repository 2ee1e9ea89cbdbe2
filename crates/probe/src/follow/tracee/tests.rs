//! A real process is traced and let go at an awkward moment, and must then run on as if it had not been.

use super::{Resume, Stop, Tracee};
use crate::follow::Tracer;
use hangdog_model::Pid;
use hangdog_sys::{proc, signals};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// Starts Python code that prints the id of the thread to be traced, and seizes that thread.
fn traced(code: &str) -> (Child, Tracee) {
    let mut command = Command::new("python3");
    command.args(["-u", "-c", &format!("import ctypes, os, select, signal, threading\n{code}")]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let tracee = Tracee::seize(child.id() as Pid, line.parse().unwrap()).unwrap();
    (child, tracee)
}

fn next_stop(tracee: &mut Tracee) -> Stop {
    std::iter::repeat_with(|| tracee.poll()).flatten().next().unwrap()
}

fn release(tracee: Tracee) {
    let mut tracer = Tracer { leaving: vec![tracee], ..Tracer::default() };
    while !tracer.release_stragglers() {}
}

/// The end of its input is what each of these programs waits for.
fn assert_ends_well(mut child: Child) {
    child.stdin = None;
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_parent_that_asks_for_terminal_stops_leaves_the_tracer_its_own() {
    let (child, mut tracee) = traced("print(os.getpid()); os.read(0, 1)");
    while proc::state(tracee.pid) != Some('t') {}
    assert_eq!(signals::take_terminal_stop(tracee.pid), None);
    assert_eq!(tracee.poll(), Some(Stop::Interrupted));
    release(tracee);
    assert_ends_well(child);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_that_is_let_go_on_its_way_into_a_wait_is_not_interrupted() {
    let (child, mut tracee) = traced(
        "poller = select.epoll(); poller.register(0); print(os.getpid())
assert ctypes.CDLL(None).epoll_wait(poller.fileno(), ctypes.create_string_buffer(16), 1, -1) == 1",
    );
    let is_at_the_wait = |it: &Tracee| it.is_in_call && it.call().unwrap().number == libc::SYS_epoll_wait;
    while next_stop(&mut tracee) != Stop::Syscall || !is_at_the_wait(&tracee) {
        tracee.resume(Resume::ToSyscall);
    }
    release(tracee);
    while !matches!(proc::state(child.id() as Pid), Some('S' | 'Z')) {}
    assert_ends_well(child);
}

#[test]
fn a_side_thread_that_starts_another_program_is_let_go_under_its_new_id() {
    let (mut child, mut tracee) = traced(
        "def restart(): print(threading.get_native_id()); os.read(0, 1); os.execv('/bin/sleep', ['sleep', '600'])
threading.Thread(target=restart).start()",
    );
    child.stdin = None;
    while next_stop(&mut tracee) != Stop::Gone {
        tracee.resume(Resume::Run);
    }
    release(tracee);
    let status = proc::read_text(format!("/proc/{}/status", child.id())).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(proc::number(&status, "TracerPid"), Some(0));
}

#[test]
fn a_trap_would_cost_only_a_job_that_ignores_it_or_blocks_its_handler() {
    let (catch, block) = ("signal.signal(5, print)", "signal.pthread_sigmask(signal.SIG_BLOCK, [5])");
    let ignore = "signal.signal(5, signal.SIG_IGN)";
    for (choice, is_lost) in [(catch, false), (block, false), (ignore, true), (&format!("{catch}; {block}"), true)] {
        let (child, tracee) = traced(&format!("{choice}; print(os.getpid()); os.read(0, 1)"));
        assert_eq!(tracee.would_lose_trap_action(), is_lost, "{choice}");
        release(tracee);
        assert_ends_well(child);
    }
}
