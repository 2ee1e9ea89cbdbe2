//! Sends, receives and probes. A send is counted when it begins, and a receive when it has finished.

use super::call::Call;
use super::{Open, abi, requests, sites};
use crate::functions::{Form, Mode, Shape};
use crate::ledger::{ANY, Books, Caller, Operation, TAG_CLASSES, action};

/// Fills in an operation whose peer and tag are at `position` and after it.
#[inline(always)]
fn describe(books: &mut Books, to: &mut Operation, call: &Call, action: u64, position: usize, communicator: usize) {
    let (abi, peer, tag) = (abi::get(), call.int(position), call.int(position + 1));
    if peer == abi.nobody {
        return to.action = action::NONE;
    }
    // A loop that finds nothing must leave the count as it is, or it would seem to get somewhere.
    let only_tests = matches!(call.shape(), Shape::Probe { only_tests: true, .. });
    books.operations_begun += u64::from(!only_tests);
    let Some(place) = books.place_of(call.handle(communicator)) else { return to.action = action::UNKNOWN };
    *to = Operation {
        action,
        function: call.function() as u64,
        communicator: books.at(place).id,
        place,
        peer: if peer == abi.any_source { ANY } else { peer.into() },
        tag: if tag == abi.any_tag { ANY } else { tag.into() },
        number: if only_tests { u64::MAX } else { books.operations_begun },
        site: sites::of(books, call),
    };
}

pub fn is_send(operation: &Operation) -> bool {
    matches!(operation.action, action::SEND | action::SYNCHRONOUS_SEND)
}

/// Only its status can say which message such a receive has taken.
pub fn is_open_receive(operation: &Operation) -> bool {
    operation.action == action::RECEIVE && (operation.peer == ANY || operation.tag == ANY)
}

#[inline(always)]
pub fn count_send(books: &mut Books, send: &Operation) {
    if is_send(send)
        && let Some(flow) = books.flow(send, send.peer, send.tag as u64 % TAG_CLASSES)
    {
        flow.sent.add(1, send.tag);
        flow.last_sent_at = send.site;
    }
}

/// `status` is the address of that of the receive, if it is an open one.
#[inline(always)]
pub fn count_receive(books: &mut Books, receive: &Operation, status: usize) {
    let [peer, tag] = match receive.action {
        // SAFETY: MPI has filled it in.
        _ if is_open_receive(receive) => unsafe {
            ((status + abi::get().source_offset) as *const [i32; 2]).read_unaligned().map(i64::from)
        },
        action::RECEIVE => [receive.peer, receive.tag],
        _ => return,
    };
    if let Some(flow) = books.flow(receive, peer, tag as u64 % TAG_CLASSES) {
        flow.received.add(1, tag);
    }
}

fn ask_for_status(receive: &Operation, call: &mut Call, position: usize) {
    if is_open_receive(receive) && call.word(position) == abi::get().ignored_status {
        let spare = &raw mut call.spare_status as usize;
        call.set(position, spare);
    }
}

#[inline(always)]
pub fn before_send(ledger: Open, caller: &mut Caller, call: &mut Call, mode: Mode, form: Form) {
    let action = match mode {
        Mode::Standard(synchronous) if ledger.forces_sync() && call.turn_into(synchronous) => action::SYNCHRONOUS_SEND,
        Mode::Synchronous => action::SYNCHRONOUS_SEND,
        _ => action::SEND,
    };
    ledger.with_books(|books| {
        describe(books, &mut caller.operations[0], call, action, 3, 5);
        if form != Form::Persistent {
            count_send(books, &caller.operations[0]);
        }
    });
}

#[inline(always)]
pub fn before_receive(ledger: Open, caller: &mut Caller, call: &mut Call, form: Form) {
    ledger.with_books(|books| describe(books, &mut caller.operations[0], call, action::RECEIVE, 3, 5));
    if form == Form::Blocking {
        ask_for_status(&caller.operations[0], call, 6);
    }
}

#[inline(always)]
pub fn after_receive(ledger: Open, caller: &Caller, call: &Call, form: Form) {
    match form {
        Form::Blocking => count_receipt(ledger, caller, call, 6),
        _ => requests::add(ledger, caller, call, form, 6),
    }
}

/// Counts what the call's first operation has received. `status` is the position of its status.
#[inline(always)]
pub fn count_receipt(ledger: Open, caller: &Caller, call: &Call, status: usize) {
    ledger.with_books(|books| count_receive(books, &caller.operations[0], call.word(status)));
}

pub fn before_exchange(ledger: Open, caller: &mut Caller, call: &mut Call, source: usize) {
    let [receive, send] = &mut caller.operations;
    ledger.with_books(|books| {
        describe(books, receive, call, action::RECEIVE, source, source + 2);
        describe(books, send, call, action::SEND, 3, source + 2);
        count_send(books, send);
    });
    ask_for_status(receive, call, source + 3);
}

fn status_of_probe(only_tests: bool, takes: bool) -> usize {
    3 + usize::from(only_tests) + usize::from(takes)
}

pub fn before_probe(ledger: Open, caller: &mut Caller, call: &mut Call, only_tests: bool, takes: bool) {
    let action = if takes { action::RECEIVE } else { action::PROBE };
    ledger.with_books(|books| describe(books, &mut caller.operations[0], call, action, 0, 2));
    ask_for_status(&caller.operations[0], call, status_of_probe(only_tests, takes));
}

pub fn after_probe(ledger: Open, caller: &mut Caller, call: &Call, only_tests: bool, takes: bool) {
    if only_tests && call.int_behind(3, 0) == Some(0) {
        caller.tests_in_vain += 1;
    } else {
        caller.tests_in_vain = 0;
        ledger.with_books(|books| books.operations_begun += u64::from(only_tests && takes));
        count_receipt(ledger, caller, call, status_of_probe(only_tests, takes));
    }
}
