//! Ends one slot's trial from another thread.

use hangdog_trial::{Remote, Request};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
struct State {
    /// The keeper of the slot's latest trial.
    keeper: Option<Remote>,
    is_requested: bool,
}

#[derive(Clone, Default)]
pub struct Abort(Arc<Mutex<State>>);

impl Abort {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `request` is one that ends a trial.
    pub fn request(&self, request: &Request) {
        let mut state = self.state();
        state.is_requested = true;
        if let Some(keeper) = &state.keeper {
            keeper.send(request);
        }
    }

    pub fn reset(&self) {
        *self.state() = State::default();
    }

    /// To be called once the trial has been asked for.
    pub(super) fn aim_at(&self, keeper: &Remote) {
        self.state().keeper = Some(keeper.clone());
        if self.is_requested() {
            self.request(&Request::End);
        }
    }

    pub(super) fn is_requested(&self) -> bool {
        self.state().is_requested
    }
}
