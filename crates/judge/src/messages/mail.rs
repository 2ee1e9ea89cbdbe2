//! Works out which messages have been sent and not received, and which posted receives have found one.

use super::Rank;
use hangdog_model::{Flow, MpiAction, MpiOperation};
use std::collections::{BTreeMap, HashMap, HashSet};

/// Messages from one rank to another.
pub struct Unreceived {
    pub communicator: u64,
    pub from: u32,
    pub to: u32,
    /// It is `None` where they have several tags, of which only the class is known.
    pub tag: Option<u32>,
    class: u32,
    pub count: u64,
    /// In the sender's history, the site of the last.
    pub site: usize,
}

impl Unreceived {
    /// Whether one of them may fit this source and tag, where `None` is any.
    pub fn may_fit(&self, from: Option<u32>, tag: Option<u32>) -> bool {
        let has_tag = |tag: u32| self.tag.map_or(tag % Flow::TAG_CLASSES == self.class, |own| own == tag);
        self.count > 0 && from.is_none_or(|from| from == self.from) && tag.is_none_or(has_tag)
    }
}

#[derive(Default)]
pub struct Mail {
    pub unreceived: Vec<Unreceived>,
    /// By communicator and receiver, places in `unreceived`.
    inboxes: HashMap<(u64, u32), Vec<usize>>,
    /// By its rank and its number, the sender whose message a receive has found.
    pub found: HashMap<(u32, u64), u32>,
    /// The communicators whose counts do not add up, or are known to be incomplete.
    pub doubted: HashSet<u64>,
}

impl Mail {
    pub fn sort(ranks: &BTreeMap<u32, Rank>) -> Mail {
        let mut mail = Mail::default();
        mail.compare_counts(ranks);
        for (&number, rank) in ranks {
            let calls = rank.process.threads.iter().flat_map(|thread| &thread.mpi).filter(|call| !call.only_tests);
            let mut posted = Vec::from_iter(calls.flat_map(|call| &call.operations).chain(&rank.ledger.requests));
            posted.retain(|it| !it.is_inactive && matches!(it.action, MpiAction::Receive { only_probes: false, .. }));
            // MPI gives a message to the first receive that fits it.
            posted.sort_by_key(|receive| receive.number);
            posted.dedup_by_key(|receive| receive.number);
            posted.into_iter().for_each(|receive| mail.deliver(number, rank.id_of(receive), receive));
        }
        mail
    }

    fn compare_counts(&mut self, ranks: &BTreeMap<u32, Rank>) {
        let mut flows = BTreeMap::new();
        for (&number, rank) in ranks {
            for communicator in &rank.ledger.communicators {
                self.doubted
                    .extend((communicator.is_incomplete || rank.ledger.is_incomplete).then_some(communicator.id));
                flows.extend(communicator.flows.iter().map(|it| ((communicator.id, number, it.peer, it.class), it)));
            }
        }
        for (&(communicator, own, peer, class), flow) in &flows {
            // Nothing can be said of a peer that has no account of this communicator.
            let Some(_) = ranks.get(&peer).and_then(|it| it.communicator(communicator)) else { continue };
            let theirs = flows.get(&(communicator, peer, own, class));
            let (sent, received) = theirs.map(|it| (it.sent, it.received)).unwrap_or_default();
            match flow.sent.without(received).filter(|_| sent.without(flow.received).is_some()) {
                None => drop(self.doubted.insert(communicator)),
                Some(left) if left.0 > 0 => {
                    self.inboxes.entry((communicator, peer)).or_default().push(self.unreceived.len());
                    let (tag, count, site) = (left.only_tag(), left.0, flow.last_sent_at);
                    self.unreceived.push(Unreceived { communicator, from: own, to: peer, tag, class, count, site });
                }
                Some(_) => {}
            }
        }
    }

    pub fn inbox(&self, communicator: u64, rank: u32) -> impl Iterator<Item = &Unreceived> {
        self.inboxes.get(&(communicator, rank)).into_iter().flatten().map(|&place| &self.unreceived[place])
    }

    fn deliver(&mut self, rank: u32, communicator: u64, receive: &MpiOperation) {
        let MpiAction::Receive { from, tag, .. } = receive.action else { return };
        let mut inbox = self.inboxes.get(&(communicator, rank)).into_iter().flatten();
        if let Some(&place) = inbox.find(|&&place| self.unreceived[place].may_fit(from, tag)) {
            self.unreceived[place].count -= 1;
            self.found.insert((rank, receive.number), self.unreceived[place].from);
        }
    }
}
