//! A slot whose keeper Slurm has started on a node, and may take away again.

use super::Slot;
use crate::invocation::Message;
use hangdog_model::{Event, LostTrial};
use hangdog_sys::error::{Error, Result};
use std::time::{Duration, Instant};

const MOST_LOSSES_IN_A_ROW: u32 = 5;
/// For srun to notice that its step has ended.
const NOTICE: Duration = Duration::from_secs(3);

impl Slot<'_> {
    /// The node that it is on, with `--on slurm`.
    pub fn host(&self) -> Option<&str> {
        self.node.as_ref().map(|node| &*node.host)
    }

    pub(super) fn has_usable_node(&mut self) -> bool {
        let Some(placement) = self.placement else { return true };
        self.host().is_some_and(|host| !placement.is_set_aside(host))
            && self.keeper.as_mut().is_some_and(|keeper| !keeper.is_gone())
    }

    /// Waits for a node if it needs one. Says whether it can run a trial, which it cannot once that is not wanted.
    pub fn get_ready(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<bool> {
        let Some(placement) = self.placement.filter(|_| !self.has_usable_node()) else { return Ok(true) };
        self.leave();
        self.set_waiting(Some("waiting for Slurm".to_owned()));
        let placed = placement.place(&|| is_wanted() && !self.session.cancel().is_stopping());
        self.set_waiting(None);
        let Some((keeper, node)) = placed? else { return Ok(false) };
        self.session.cancel().register(&keeper.remote);
        (self.keeper, self.node) = (Some(keeper), Some(node));
        self.own_setup.clone().map_or(Ok(()), |place| self.set_up(&place))?;
        Ok(true)
    }

    /// Gives its node back.
    pub fn leave(&mut self) {
        if self.node.take().is_some() {
            for keeper in [self.hook_keeper.take(), self.keeper.take()].into_iter().flatten() {
                self.session.cancel().unregister(&keeper.remote);
            }
            self.activated = None;
        }
    }

    /// Whether a hook's failure is explained by the node having been taken away.
    pub(super) fn has_lost_its_node(&mut self) -> bool {
        let deadline = Instant::now() + NOTICE;
        while self.node.is_some() && self.has_usable_node() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.node.is_some() && !self.has_usable_node()
    }

    pub(super) fn lose(&mut self, number: u64, reason: String) -> Result<()> {
        let host = self.host().unwrap_or_default().to_owned();
        self.set_waiting(None);
        self.leave();
        self.session.tell(Message::Warning(&format!("trial {number} was lost on {host}: {reason}")));
        self.session.append(&Event::Lost(LostTrial { number, slot: self.index, host, reason }))?;
        self.losses_in_a_row += 1;
        if self.losses_in_a_row < MOST_LOSSES_IN_A_ROW {
            return Ok(());
        }
        Err(Error::internal(format!("slot {} has lost {MOST_LOSSES_IN_A_ROW} trials in a row", self.index))
            .hint("the time limit may be shorter than a trial; --slurm-args '--time=...' sets it"))
    }
}
