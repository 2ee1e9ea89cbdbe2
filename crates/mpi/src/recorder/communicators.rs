//! Communicators, and the collectives that are made on them.
//!
//! The ranks exchange nothing for the recorder's sake. Each works a new communicator's id out for itself, from what
//! all its members know alike: its parent, the number of the call that made it, and who they are.

use super::abi::{self, Handle, Question};
use super::books::{mix, set_text};
use super::call::Call;
use super::{Open, requests, sites, system};
use crate::functions::Collective;
use crate::ledger::*;
use core::mem::zeroed;

/// The room for a communicator's members: their ranks in the world, and then their own.
fn bytes_for(size: u64) -> usize {
    2 * size as usize * size_of::<i32>()
}

/// Asks MPI about a valid communicator. The id is left as a digest of its members.
fn describe(handle: Handle) -> Option<Communicator> {
    let is_world = handle == abi::get().world;
    // SAFETY: the handle is valid, zeros are an empty entry, and the room holds both lists.
    unsafe {
        let size = abi::number(Question::Size, handle as usize)? as u64;
        let own_rank = abi::number(Question::Rank, handle as usize)? as u64;
        let mut made = Communicator { id: WORLD_ID, handle, size, own_rank, ..zeroed() };
        if !is_world {
            let (in_world, mut groups) = (system::allocate(bytes_for(size))?.cast::<i32>(), [0usize; 2]);
            let own = in_world.add(size as usize);
            (0..size as usize).for_each(|rank| *own.add(rank) = rank as i32);
            abi::ask(Question::Group, [handle as usize, &raw mut groups[0] as usize])?;
            abi::ask(Question::Group, [abi::get().world as usize, &raw mut groups[1] as usize])?;
            abi::ask(Question::TranslateRanks, [groups[0], size as usize, own as usize, groups[1], in_world as usize])?;
            groups.iter_mut().try_for_each(|group| abi::ask(Question::FreeGroup, [&raw mut *group as usize]))?;
            made.id = (0..size as usize).fold(size, |digest, rank| mix(digest, *in_world.add(rank) as u64));
            made.members = in_world as u64;
        }
        Some(made)
    }
}

/// Takes a fresh place while there is one, and then that of a communicator which has been freed.
fn add(books: &mut Books, made: Communicator) {
    let used = books.communicators_used as usize;
    let turns = (0..MOST_COMMUNICATORS).map(|turn| (books.collectives_made as usize + turn) % MOST_COMMUNICATORS);
    let freed = || turns.into_iter().find(|&place| books.communicators[place % MOST_COMMUNICATORS].handle == 0);
    let dropped = match if used < MOST_COMMUNICATORS { Some(used) } else { freed() } {
        Some(place) => core::mem::replace(books.at(place as u64), made),
        None => made,
    };
    books.communicators_used = MOST_COMMUNICATORS.min(used + 1) as u64;
    if dropped.members != 0 {
        // SAFETY: its entry is gone.
        unsafe { system::release(dropped.members as usize, bytes_for(dropped.size)) };
    }
}

pub fn add_predefined(ledger: Open) -> Option<()> {
    for (handle, name) in [(abi::get().world, "MPI_COMM_WORLD"), (abi::get().own, "MPI_COMM_SELF")] {
        let mut made = describe(handle)?;
        set_text(&mut made.name, name.bytes());
        ledger.with_books(|books| add(books, made));
    }
    Some(())
}

/// The communicator that a call has given behind `position`, if this rank is a member.
fn made_by(call: &Call, position: usize) -> Option<Communicator> {
    describe(call.handle_behind(position, 0).filter(|&handle| handle != abi::get().null_communicator)?)
}

pub fn before_collective(ledger: Open, caller: &mut Caller, call: &Call, collective: Collective) {
    ledger.with_books(|books| {
        books.operations_begun += 1;
        let Some(place) = books.place_of(call.handle(collective.communicator)) else {
            return caller.operations[0].action = action::UNKNOWN;
        };
        let site = sites::of(books, call);
        let communicator = books.at(place);
        communicator.collectives += 1;
        let root = if collective.has_root { call.int(collective.communicator - 1).into() } else { ANY };
        let is_root = root == communicator.own_rank as i64;
        caller.operations[0] = Operation {
            action: action::COLLECTIVE,
            function: call.function() as u64,
            communicator: communicator.id,
            place,
            peer: root,
            tag: ANY,
            number: communicator.collectives,
            site,
        };
        let position = collective.counts.map(|(at_root, elsewhere)| if is_root { at_root } else { elsewhere });
        let (count, datatype) = position.map_or((ANY, 0), |it| (call.count(it), call.handle(it + 1)));
        let past = PastCollective { operation: caller.operations[0], count, datatype };
        books.collectives[books.collectives_made as usize % RECENT_COLLECTIVES] = past;
        books.collectives_made += 1;
    });
}

pub fn after_collective(ledger: Open, caller: &Caller, call: &Call, collective: Collective) {
    requests::add(ledger, caller, call, collective.form, collective.communicator + 1);
    let operation = &caller.operations[0];
    if operation.action == action::COLLECTIVE
        && let Some(made) = collective.makes.and_then(|position| made_by(call, position))
    {
        let id = mix(mix(operation.communicator, operation.number), made.id) | 2;
        ledger.with_books(|books| add(books, Communicator { id, made_at: operation.site, ..made }));
    }
}

/// Such a call has no number that its members share, so those of each group and tag are counted in a flow of their own.
pub fn after_create_group(ledger: Open, call: &Call) {
    let Some(place) = ledger.with_books(|books| books.place_of(call.handle(0))) else { return };
    let Some(made) = made_by(call, 3) else { return };
    ledger.with_books(|books| {
        // SAFETY: zeros are an empty operation.
        let on_parent = Operation { communicator: books.at(place).id, place, ..unsafe { zeroed() } };
        let key = mix(made.id, call.int(2) as u64);
        let Some(flow) = books.flow(&on_parent, key as i64, TAG_CLASSES) else { return };
        flow.sent.count += 1;
        let id = mix(mix(on_parent.communicator, flow.sent.count), key) | 2;
        let made_at = sites::of(books, call);
        add(books, Communicator { id, made_at, ..made });
    });
}

pub fn name(ledger: Open, call: &Call) {
    // SAFETY: MPI has accepted the name.
    let name = unsafe { core::ffi::CStr::from_ptr(call.word(1) as *const _) };
    ledger.with_books(|books| {
        if let Some(place) = books.place_of(call.handle(0)) {
            set_text(&mut books.at(place).name, name.to_bytes().iter().copied());
        }
    });
}

/// It is done before the call, after which another thread may be given the same handle.
pub fn free(ledger: Open, call: &Call) {
    ledger.with_books(|books| {
        if let Some(place) = call.handle_behind(0, 0).and_then(|handle| books.place_of(handle)) {
            books.at(place).handle = 0;
        }
    });
}
