//! Stops or suspends the trials and hooks of one command, from any thread.
//!
//! Keepers are in process groups of their own, so what the user signals reaches them only as a request from here.

use hangdog_trial::{Remote, Request};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    keepers: Vec<Remote>,
    signal: Option<i32>,
    is_stopping: bool,
    suspended: Duration,
}

#[derive(Clone, Default)]
pub struct Cancel(Arc<Mutex<State>>);

impl Cancel {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn broadcast(&self, request: &Request) {
        let keepers = self.state().keepers.clone();
        for keeper in keepers {
            keeper.send(request);
        }
    }

    /// The first signal takes a last look and ends each job with a grace period. Any other kills it.
    pub fn interrupt(&self, signal: i32) {
        let is_first = self.signal().is_none();
        self.state().signal.get_or_insert(signal);
        self.state().is_stopping = true;
        self.broadcast(if is_first { &Request::Interrupt } else { &Request::Kill });
    }

    /// Stops every job and its clock for as long as `wait` takes.
    pub fn suspend_during(&self, wait: impl FnOnce()) {
        self.broadcast(&Request::Pause);
        let since = Instant::now();
        wait();
        self.state().suspended += since.elapsed();
        self.broadcast(&Request::Resume);
    }

    /// Ends every trial and hook in flight, and lets no other start.
    pub fn stop_all(&self) {
        self.state().is_stopping = true;
        self.broadcast(&Request::End);
    }

    /// Lets no trial or hook start, and says whether that is news. Those in flight go on until `stop_all`.
    pub(crate) fn be_first_to_stop(&self) -> bool {
        !std::mem::replace(&mut self.state().is_stopping, true)
    }

    pub fn is_stopping(&self) -> bool {
        self.state().is_stopping
    }

    pub fn signal(&self) -> Option<i32> {
        self.state().signal
    }

    pub fn suspended(&self) -> Duration {
        self.state().suspended
    }

    pub(crate) fn register(&self, keeper: &Remote) {
        self.state().keepers.push(keeper.clone());
    }

    pub(crate) fn unregister(&self, keeper: &Remote) {
        self.state().keepers.retain(|other| other != keeper);
    }

    /// Sends a request that starts something. An interrupt that came just before it would have found nothing to end.
    pub(crate) fn begin(&self, keeper: &Remote, request: &Request) {
        keeper.send(request);
        if self.is_stopping() {
            keeper.send(&Request::End);
        }
    }
}
