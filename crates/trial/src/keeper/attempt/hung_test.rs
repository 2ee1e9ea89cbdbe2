//! Fails a hung test, so that the rest of its suite can run. `python/hangdog/_failing.py` is the other end.
//!
//! The diagnosis is left in a file, and a signal has the plugin raise it in the test. The plugin removes the file, and
//! waits while a second one is there. A test that does not take the signal is in native code, and its process is killed.

use super::Attempt;
use crate::job_state::Shared;
use crate::keeper::marks::Marks;
use crate::protocol::News;
use crate::sweep;
use hangdog_model::Pid;
use hangdog_probe::namespaces::inner_pid;
use hangdog_sys::{proc, signals};
use rustix::process::Signal;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A real-time signal, which no test is likely to use.
const SIGNAL: i32 = 43;
/// For the test to unwind, through all its `finally` blocks.
const TIME_TO_FAIL: Duration = Duration::from_secs(5);

pub(super) struct HungTest {
    test: String,
    pid: Pid,
    verdict: PathBuf,
    hold: PathBuf,
    /// When its process is killed. It is `None` once the test has ended.
    deadline: Option<Instant>,
}

/// The processes that a test has started in its present phase, `seconds` long. A fixture's were started before, and may
/// serve other tests.
fn children(pid: Pid, test: &str, seconds: f64) -> Vec<(Pid, Pid)> {
    /// A process's start is known only to the kernel's tick.
    const SLACK_SECONDS: f64 = 0.02;
    let (mut family, began) = (HashSet::from([pid]), proc::uptime() - seconds - SLACK_SECONDS);
    let names_it = |orphan: Pid| {
        let variables = proc::read_text(format!("/proc/{orphan}/environ")).unwrap_or_default();
        variables.contains(&format!("PYTEST_CURRENT_TEST={test} ("))
    };
    let mut tree = sweep::job_tree();
    tree.retain(|&(child, parent)| {
        (family.contains(&parent) || parent == sweep::own_pid() && names_it(child)) && family.insert(child)
    });
    tree.retain(|&(child, _)| proc::stat(child).is_some_and(|stat| proc::start_of(&stat) >= began));
    tree
}

impl HungTest {
    /// Gives nothing where no plugin has told of this test.
    pub fn interrupt(test: &str, words: &str, channel: &Path, shared: &Shared, marks: &Marks) -> Option<HungTest> {
        let (pid, phase_began) = marks.runner_of(test)?;
        let own_pid = inner_pid(pid).unwrap_or(pid);
        let [verdict, hold] = ["verdict", "hold"].map(|kind| channel.join(format!("{own_pid}.{kind}")));
        std::fs::write(&hold, "").ok()?;
        std::fs::write(&verdict, serde_json::json!({ "test": test, "words": words }).to_string()).ok()?;
        let children = children(pid, test, shared.now() - phase_began);
        shared.state().clock.pause();
        if proc::read_text(format!("/proc/{pid}/status"))
            .is_some_and(|status| proc::mask_has(&status, "SigCgt", SIGNAL))
        {
            signals::send_to_main_thread(pid, SIGNAL);
        }
        sweep::signal_all(&children, &[Signal::KILL]);
        Some(HungTest { test: test.to_owned(), pid, verdict, hold, deadline: Some(Instant::now() + TIME_TO_FAIL) })
    }
}

impl Attempt<'_> {
    pub(super) fn follow_hung_test(&mut self) {
        let Some(hung) = &mut self.vigil.hung_test else { return };
        let has_failed = !hung.verdict.exists();
        if hung.deadline.take_if(|deadline| has_failed || Instant::now() > *deadline).is_some() {
            if !has_failed {
                // The whole process goes, and its fixtures with it.
                let mut tree = sweep::job_tree();
                tree.retain(|&(pid, _)| pid == hung.pid);
                sweep::signal_all(&[proc::descendants(hung.pid), tree].concat(), &[Signal::KILL]);
            }
            let test = hung.test.clone();
            self.tell(News::TestEnded(test));
        } else if std::mem::take(&mut self.vigil.may_go_on) {
            let _ = std::fs::remove_file(&hung.hold);
            self.vigil.hung_test = None;
            self.shared.state().start_afresh();
        }
    }
}
