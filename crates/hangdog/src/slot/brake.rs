//! Ending one slot's trial from another thread.

use hangdog_trial::{Remote, Request};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Holds the keeper of the slot's latest trial, and whether it has been pulled.
#[derive(Clone, Default)]
pub struct Brake(Arc<Mutex<(Option<Remote>, bool)>>);

impl Brake {
    fn state(&self) -> MutexGuard<'_, (Option<Remote>, bool)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pull(&self) {
        self.pull_with(&Request::End);
    }

    /// `request` is one that ends a trial.
    pub fn pull_with(&self, request: &Request) {
        let (remote, is_pulled) = &mut *self.state();
        *is_pulled = true;
        remote.iter().for_each(|remote| remote.send(request));
    }

    pub fn release(&self) {
        *self.state() = (None, false);
    }

    /// To be called once the trial has been asked for.
    pub(super) fn hold(&self, remote: &Remote) {
        self.state().0 = Some(remote.clone());
        if self.is_pulled() {
            self.pull();
        }
    }

    pub(super) fn is_pulled(&self) -> bool {
        self.state().1
    }
}
