//! What a watcher tells, and the policy that decides what comes of it.

use super::{WatchSettings, Watcher};
use crate::job_state::Shared;
use hangdog_model::{Finding, Note, Scene};
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

/// A watcher that keeps failing rests for this long, times the number of its failures.
const REST_SECONDS: f64 = 0.5;

/// Each of `Suspected` and `Hung` comes at most once for a stall, and `Recovered` follows if that stall ends.
pub enum Event {
    /// What the job is waiting on, in one line, or nothing once that no longer holds.
    Status(Option<String>),
    /// A stall has lasted long enough to be shown, but is not yet a hang.
    Suspected(Finding),
    Hung(Finding, Scene),
    Recovered,
    /// The job has long been at one place, but is not shown to wait.
    AtOnePlace(Finding),
    /// What the job was doing when its timeout came. No event follows.
    OutOfTime(Finding, Scene),
    /// What the job was doing when hangdog was signalled.
    Interrupted(Finding, Scene),
    /// A watched job has slowed down or has a straggler. With `false`, it no longer has.
    Pace(Note, bool),
    /// hangdog's own code has panicked with these words, which has cost one look.
    Fault(String),
}

/// Decides what comes of each event, and whether the job is watched any longer.
pub trait Policy: Send {
    fn on(&mut self, event: Event) -> ControlFlow<()>;
}

impl<F: FnMut(Event) -> ControlFlow<()> + Send> Policy for F {
    fn on(&mut self, event: Event) -> ControlFlow<()> {
        self(event)
    }
}

/// Watches until the job is over or the policy has had enough. It fails only if no thread can be started.
///
/// The looking is done on a thread that is replaced after a panic, since the end of a thread frees all that it traced.
pub fn watch(settings: &WatchSettings, shared: &Arc<Shared>, policy: &mut dyn Policy) -> io::Result<()> {
    let mut faults = 0.0;
    loop {
        let look = || Watcher::new(settings, shared.clone(), policy).run();
        let ended =
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, look).map(|it| it.join()));
        let Err(panic) = ended? else { return Ok(()) };
        let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        if policy.on(Event::Fault(words.unwrap_or_default().to_owned())).is_break() {
            return Ok(());
        }
        shared.sleep(REST_SECONDS * faults);
        faults += 1.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examiner::Subject;
    use hangdog_judge::Patience;
    use rustix::process::{Pid, Signal, kill_process};

    #[test]
    fn a_policy_that_goes_on_hears_of_each_hang_once_and_of_its_end() {
        let mut job = std::process::Command::new("sha256sum").arg("/dev/zero").spawn().unwrap();
        let pid = Pid::from_child(&job);
        let settings = WatchSettings::of(Subject::Foreign(pid.as_raw_pid()), Patience::new(Some(0.2)));
        let mut heard = Vec::new();
        let mut policy = |event| {
            let (word, signal) = match event {
                Event::Hung(..) => ("hung", Signal::CONT),
                Event::Recovered => ("recovered", Signal::STOP),
                _ => return ControlFlow::Continue(()),
            };
            heard.push(word);
            kill_process(pid, signal).unwrap();
            if heard.len() < 3 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        kill_process(pid, Signal::STOP).unwrap();
        watch(&settings, &Shared::new(), &mut policy).unwrap();
        job.kill().and_then(|()| job.wait()).unwrap();
        assert_eq!(heard, ["hung", "recovered", "hung"]);
    }
}
