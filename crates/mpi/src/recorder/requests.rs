//! Requests, from the call that makes one to the wait or the test that finishes it.

use super::abi::{self, Question};
use super::call::Call;
use super::messages::{count_receive, count_send, is_open_receive, is_send};
use super::{Open, system};
use crate::functions::{Among, Form};
use crate::ledger::{Books, Caller, MOST_REQUESTS, NULL_REQUEST, Request, UNKNOWN_REQUEST, action};

/// A thread's room for the requests of one call. Only the pages that are used cost anything.
#[repr(C)]
struct Room {
    places: [u32; MOST_REQUESTS],
    statuses: [[u64; 4]; MOST_REQUESTS],
}

fn places(caller: &Caller) -> &'static [u32] {
    match caller.request_count {
        0 => &[],
        // SAFETY: `claim` has filled in so many, and a room is never given back.
        count => unsafe { core::slice::from_raw_parts(caller.request_places as *const u32, count as usize) },
    }
}

/// Enters the request that a call has made, whose handle is behind `position`.
#[inline(always)]
pub fn add(ledger: Open, caller: &Caller, call: &Call, form: Form, position: usize) {
    if form != Form::Blocking
        && let Some(handle) = call.handle_behind(position, 0)
    {
        let is_persistent = u64::from(form == Form::Persistent);
        let operation = caller.operations[0];
        let request =
            Request { operation, is_persistent, is_active: 1 - is_persistent, is_cancelled: 0, awaited_by: 0 };
        ledger.with_books(|books| books.add_request(handle, caller.tid, request));
    }
}

/// How many requests a call is given, and the position of their array.
fn given(call: &Call, among: Among) -> (usize, usize) {
    if among == Among::One { (1, 0) } else { (call.int(0).max(0) as usize, 1) }
}

/// Looks the call's requests up, which cannot be done afterwards, since MPI overwrites their handles.
pub fn claim(ledger: Open, caller: &mut Caller, call: &Call, among: Among) {
    let (count, array) = given(call, among);
    if caller.request_places == 0 {
        caller.request_places = system::allocate(size_of::<Room>()).map_or(0, |room| room as u64);
    }
    // SAFETY: the room is this thread's own.
    let room = unsafe { (caller.request_places as *mut Room).as_mut() };
    let Some(places) = room.and_then(|room| room.places.get_mut(..count)) else {
        caller.request_count = 0;
        return ledger.mark_incomplete();
    };
    ledger.with_books(|books| {
        for (index, place) in places.iter_mut().enumerate() {
            let handle = call.handle_behind(array, index).filter(|&handle| handle != abi::get().null_request);
            *place = handle.map_or(NULL_REQUEST, |handle| {
                books.request_place(handle, caller.tid).filter(|_| handle != 0).map_or(UNKNOWN_REQUEST, |it| it as u32)
            });
            books.requests.get_mut(*place as usize).into_iter().for_each(|request| request.awaited_by = caller.tid);
        }
    });
    caller.request_count = count as u64;
}

fn release(books: &mut Books, caller: &Caller) {
    for &place in places(caller) {
        books.requests.get_mut(place as usize).into_iter().for_each(|request| request.awaited_by = 0);
    }
}

/// The position of a wait's statuses. A test has its flag just before them, unless it gives a count.
fn position_of_statuses(among: Among, only_tests: bool) -> usize {
    match among {
        Among::One => 1 + usize::from(only_tests),
        Among::All => 2 + usize::from(only_tests),
        Among::Any => 3 + usize::from(only_tests),
        Among::Some => 4,
    }
}

pub fn before_wait(ledger: Open, caller: &mut Caller, call: &mut Call, among: Among, only_tests: bool) {
    claim(ledger, caller, call, among);
    let position = position_of_statuses(among, only_tests);
    let needs_status = |request: &Request| is_open_receive(&request.operation) || request.is_cancelled == 1;
    let any_needs_one = |books: &mut Books| {
        places(caller).iter().filter_map(|&place| books.requests.get(place as usize)).any(needs_status)
    };
    if call.word(position) == abi::get().ignored_status && ledger.with_books(any_needs_one) {
        call.set(position, caller.request_places as usize + core::mem::offset_of!(Room, statuses));
    }
}

fn finish(books: &mut Books, place: u32, status: Option<usize>) {
    let Some(request) = books.requests.get_mut(place as usize).filter(|request| request.is_active == 1) else { return };
    let Request { operation, is_cancelled, is_persistent, .. } = *request;
    (request.is_active, request.is_cancelled) = (0, 0);
    // SAFETY: MPI has filled the status in.
    let took_effect = |status| unsafe { abi::number(Question::IsCancelled, status) } == Some(0);
    match status {
        // Another thread has cancelled it during the wait.
        None if is_cancelled == 1 || is_open_receive(&operation) => {
            books.lose_count(operation.communicator, operation.place)
        }
        Some(status) if is_cancelled == 1 && !took_effect(status) => {
            if is_send(&operation) {
                books.lose_count(operation.communicator, operation.place);
            }
        }
        _ => count_receive(books, &operation, status.unwrap_or(0)),
    }
    if is_persistent == 0 {
        books.drop_request(place as usize);
    }
}

pub fn after_wait(ledger: Open, caller: &mut Caller, call: &Call, among: Among, only_tests: bool) {
    let (abi, places, position) = (abi::get(), places(caller), position_of_statuses(among, only_tests));
    let has_failed_test = only_tests && among != Among::Some && call.int_behind(position - 1, 0) == Some(0);
    let finished = match among {
        _ if has_failed_test => 0,
        Among::One | Among::All => places.len(),
        Among::Any => 1,
        Among::Some => call.int_behind(2, 0).unwrap_or(0).max(0) as usize,
    };
    let statuses = Some(call.word(position)).filter(|&statuses| statuses != abi.ignored_status);
    ledger.with_books(|books| {
        for turn in 0..finished {
            let index = match among {
                Among::One | Among::All => Some(turn),
                Among::Any => call.int_behind(2, 0).map(|index| index as usize),
                Among::Some => call.int_behind(3, turn).map(|index| index as usize),
            };
            if let Some(&place) = index.and_then(|index| places.get(index)) {
                finish(books, place, statuses.map(|first| first + turn * abi.status_bytes));
            }
        }
        release(books, caller);
    });
    caller.tests_in_vain = if only_tests && finished == 0 { caller.tests_in_vain + 1 } else { 0 };
}

pub fn after_start(ledger: Open, caller: &Caller, call: &Call, among: Among) {
    ledger.with_books(|books| {
        release(books, caller);
        for (index, &place) in places(caller).iter().enumerate() {
            let Some(&(mut request)) = books.requests.get(place as usize) else { continue };
            books.operations_begun += 1;
            (request.is_active, request.operation.number) = (1, books.operations_begun);
            count_send(books, &request.operation);
            // Open MPI may have given it a new handle.
            books.drop_request(place as usize);
            books.add_request(call.handle_behind(given(call, among).1, index).unwrap_or(0), caller.tid, request);
        }
    });
}

pub fn cancel(ledger: Open, call: &Call) {
    let handle = call.handle_behind(0, 0).filter(|&handle| handle != 0);
    ledger.with_books(|books| {
        let place = handle.and_then(|handle| books.any_request_place(handle));
        let request = place.and_then(|place| books.requests.get_mut(place));
        request.into_iter().filter(|it| it.operation.action != action::NONE).for_each(|it| it.is_cancelled = 1);
    });
}

pub fn free(ledger: Open, caller: &Caller, call: &Call) {
    let handle = call.handle_behind(0, 0).filter(|&handle| handle != 0);
    ledger.with_books(|books| {
        if let Some(place) = handle.and_then(|handle| books.request_place(handle, caller.tid)) {
            books.drop_request(place);
        }
    });
}
