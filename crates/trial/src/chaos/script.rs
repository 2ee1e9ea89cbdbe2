//! What the conductor asks of a move that orders threads: where they stop, and who goes on.

use super::lull::Lull;
use hangdog_model::Pid;
use hangdog_model::recipe::Place;

/// A thread that has come to a place, and has not yet done what is there.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub tid: Pid,
    pub place: Place,
    /// Tells the place from all others, and is cheaper to come by.
    pub key: u64,
    /// The recipe's victim stands for this thread.
    pub is_victim: bool,
}

pub trait Script {
    /// The places at which this thread is to stop, wherever it is now.
    fn named_places(&self, _tid: Pid) -> Vec<Place> {
        Vec::new()
    }

    /// Whether this thread is to stop at places ahead of it.
    fn looks_ahead(&self, tid: Pid) -> bool;

    /// Whether that goes for this place.
    fn wants(&self, tid: Pid, key: u64) -> bool;

    /// Says whether the thread is to be held.
    fn arrive(&mut self, arrival: &Arrival) -> bool;

    /// Who goes on now, of those that are held, the longest held first. Naming anyone begins a new wait.
    fn release(&mut self, held: &[&Arrival], lull: Lull) -> Vec<Pid>;

    /// Whether threads that are running have other places to stop at than when they were let go.
    fn take_change_of_aim(&mut self) -> bool {
        false
    }
}
