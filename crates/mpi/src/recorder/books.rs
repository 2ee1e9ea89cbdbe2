//! The hash tables in the books. Each looks at a few places only, so no call ever costs much.

use super::abi::Handle;
use crate::ledger::*;
use core::mem::zeroed;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

const PLACES_FOR_A_FLOW: usize = 32;
const PLACES_FOR_A_REQUEST: usize = 16;

/// By the hash of a handle, the place at which such a communicator was last found.
static HINTS: [AtomicU16; 256] = [const { AtomicU16::new(0) }; _];

pub fn mix(a: u64, b: u64) -> u64 {
    let product = (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// What does not fit is left out.
pub fn set_text(words: &mut [u64], mut bytes: impl Iterator<Item = u8>) {
    for word in words {
        *word = u64::from_ne_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0)));
    }
}

impl Books {
    pub(super) fn at(&mut self, place: u64) -> &mut Communicator {
        &mut self.communicators[place as usize % MOST_COMMUNICATORS]
    }

    #[inline(always)]
    pub(super) fn place_of(&mut self, handle: Handle) -> Option<u64> {
        let hint = &HINTS[mix(0, handle) as usize % HINTS.len()];
        if self.at(hint.load(Relaxed).into()).handle != handle {
            let mut used = self.communicators.iter().take(self.communicators_used as usize);
            hint.store(used.position(|it| it.handle == handle)? as u16, Relaxed);
        }
        Some(hint.load(Relaxed).into()).filter(|_| handle != 0)
    }

    /// Notes that some messages of a communicator have gone uncounted.
    pub(super) fn lose_count(&mut self, id: u64, place: u64) {
        let communicator = self.at(place);
        communicator.is_incomplete |= u64::from(communicator.id == id);
    }

    /// The flow that a message on the communicator of `operation` is counted in.
    #[inline(always)]
    pub(super) fn flow(&mut self, operation: &Operation, peer: i64, class: u64) -> Option<&mut Flow> {
        let key = (operation.communicator, peer, class);
        let first = mix(operation.communicator, (peer as u64) << 8 | class) as usize % MOST_FLOWS;
        let known = &self.flows[first];
        let is_it = (known.communicator, known.peer, known.class) == key;
        let place = if is_it { first } else { self.find_or_make_flow(first, key, operation.place)? };
        self.flows.get_mut(place)
    }

    #[inline(never)]
    fn find_or_make_flow(&mut self, first: usize, key: (u64, i64, u64), communicator_place: u64) -> Option<usize> {
        let mut vacant = None;
        for place in (first..first + PLACES_FOR_A_FLOW).map(|place| place % MOST_FLOWS) {
            let Flow { communicator, peer, class, place: owner, .. } = self.flows[place];
            if (communicator, peer, class) == key {
                return Some(place);
            } else if communicator == 0 {
                vacant = vacant.or(Some(place));
                break;
            } else if self.at(owner).id != communicator || self.at(owner).handle == 0 {
                vacant = vacant.or(Some(place));
            }
        }
        let Some(vacant) = vacant.map(|place| place % MOST_FLOWS) else {
            self.lose_count(key.0, communicator_place);
            return None;
        };
        self.lose_count(self.flows[vacant].communicator, self.flows[vacant].place);
        // SAFETY: zeros are an empty flow.
        let empty = unsafe { zeroed() };
        self.flows[vacant] =
            Flow { communicator: key.0, peer: key.1, class: key.2, place: communicator_place, ..empty };
        Some(vacant)
    }

    fn places_for(handle: Handle) -> core::ops::Range<usize> {
        let first = mix(0, handle) as usize % (MOST_REQUESTS / PLACES_FOR_A_REQUEST) * PLACES_FOR_A_REQUEST;
        first..first + PLACES_FOR_A_REQUEST
    }

    /// MPI may hand a handle out again before the thread that has finished with it has told us, so a request that
    /// another thread is waiting for is passed over.
    pub(super) fn request_place(&self, handle: Handle, tid: u64) -> Option<usize> {
        Books::places_for(handle)
            .map(|place| place % MOST_REQUESTS)
            .find(|&place| self.request_handles[place] == handle && [0, tid].contains(&self.requests[place].awaited_by))
    }

    pub(super) fn any_request_place(&self, handle: Handle) -> Option<usize> {
        Books::places_for(handle).find(|&place| self.request_handles[place % MOST_REQUESTS] == handle)
    }

    /// Sends that were done at once may all share one handle, and the last then takes the place of the others.
    pub(super) fn add_request(&mut self, handle: Handle, tid: u64, request: Request) {
        let vacant = || Books::places_for(handle).find(|&place| self.request_handles[place % MOST_REQUESTS] == 0);
        let Some(place) = self.request_place(handle, tid).or_else(vacant).map(|place| place % MOST_REQUESTS) else {
            return self.lose_count(request.operation.communicator, request.operation.place);
        };
        self.drop_request(place);
        (self.request_handles[place], self.requests[place]) = (handle, request);
    }

    /// A receive that is dropped while it is active takes a message that will never be counted.
    pub(super) fn drop_request(&mut self, place: usize) {
        let place = place % MOST_REQUESTS;
        let Request { operation, is_active, .. } = self.requests[place];
        if self.request_handles[place] != 0 && is_active == 1 && operation.action == action::RECEIVE {
            self.lose_count(operation.communicator, operation.place);
        }
        self.request_handles[place] = 0;
    }
}
