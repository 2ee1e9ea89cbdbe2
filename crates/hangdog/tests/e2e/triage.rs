//! tt-metal's triage tool, with a mock of it and a plain file as the card.

use crate::support::Scratch;
use std::fs;

/// Maps the runtime's library, as if it had loaded it, opens what it is given, and hangs.
const JOB: &str = "
import mmap, os, sys, threading
library = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
card = open(sys.argv[2])
threading.Event().wait()
";
const WHEEL: [&str; 2] = ["site packages/ttnn/build/lib/libtt_metal.so", "site packages/triage/triage.py"];
const CHECKOUT: [&str; 2] = ["tt-metal/build_Release/lib/libtt_metal.so", "tt-metal/tools/tt-triage.py"];

/// Gives `triage.txt`, and the trial's notes. The job has a mount namespace of its own, with a card in it.
fn run(installation: [&str; 2], tool: &str, opened: &str, flags: &str) -> (String, String) {
    let scratch = Scratch::new();
    for file in installation {
        fs::create_dir_all(scratch.path(file).parent().unwrap()).unwrap();
        scratch.write(file, tool);
    }
    scratch.write("job.py", JOB);
    scratch.write(
        "job.sh",
        format!(
            "mount -t tmpfs none /dev && mkdir /dev/tenstorrent && touch /dev/tenstorrent/0\n\
             export TT_METAL_LOGS_PATH=logs TT_METAL_WATCHER=1 TT_METAL_INSPECTOR_RPC_SERVER_ADDRESS=127.0.0.1:7\n\
             exec python3 job.py '{}' {opened}",
            installation[0]
        ),
    );
    let namespace = if rustix::process::geteuid().is_root() { "-m" } else { "-rm" };
    let line = format!("run --json --patience 300ms {flags} -- unshare {namespace} sh job.sh");
    let summary = scratch.run(&line).json();
    assert_eq!(summary["counts"]["hang"], 1, "{summary:#}");
    (scratch.read(".hangdog/latest/trials/1/triage.txt"), summary["notes"].to_string())
}

#[test]
fn it_runs_on_a_hung_job_with_that_jobs_settings() {
    let tool = "import os, sys; print(*sys.argv[1:], *map(os.environ.get, ['TT_METAL_LOGS_PATH', 'TT_METAL_WATCHER']))";
    for installation in [WHEEL, CHECKOUT] {
        let (said, notes) = run(installation, tool, "/dev/tenstorrent/0", "");
        assert!(said.ends_with("--inspector-rpc-host=127.0.0.1 --inspector-rpc-port=7 logs None\n"), "{said}");
        assert!(!notes.contains("triage"), "{notes}");
    }
}

#[test]
fn it_is_left_alone_without_a_card() {
    let (said, notes) = run(WHEEL, "print('it ran')", "job.py", "");
    assert!(said.is_empty() && !notes.contains("triage"), "{said} {notes}");
}

#[test]
fn its_failure_is_a_note() {
    let (_, notes) = run(WHEEL, "exit('no tt-exalens')", "/dev/tenstorrent/0", "");
    assert!(notes.contains("tt-triage exited with status 1: no tt-exalens"), "{notes}");
    let (_, notes) = run(WHEEL, "import signal; signal.pause()", "/dev/tenstorrent/0", "--hook-timeout 500ms");
    assert!(notes.contains("tt-triage ran out of time"), "{notes}");
}
