//! Finds what a rank has done in place of what another waits for.

use super::{Standing, Unreceived, Wait, World};
use crate::phrases::grouped;
use hangdog_model::{MpiAction, MpiOperation, MpiRank, words};

/// A message and a receive that would have met but for one argument.
pub struct NearMiss {
    pub receiver: u32,
    pub sender: u32,
    pub words: String,
}

impl World<'_> {
    /// `tag 41`, or `3 messages of tag 41`.
    fn messages(unreceived: &Unreceived) -> String {
        match (unreceived.count, unreceived.tag) {
            (1, Some(tag)) => format!("tag {tag}"),
            (count, Some(tag)) => format!("{count} messages of tag {tag}"),
            (count, None) => format!("{} of several tags", words::counted(count, "message")),
        }
    }

    /// `rank 0 sent tag 41 to rank 1 at halo.c:9`
    pub fn account_of(&self, it: &Unreceived) -> String {
        let (sender, what) = (&self.ranks[&it.from], World::messages(it));
        let on = sender.ledger.on(sender.places[&it.communicator]);
        format!("rank {} sent {what} to rank {}{on}{}", it.from, it.to, sender.ledger.at(it.site))
    }

    /// For a receive that has found nothing.
    fn near_receive(&self, rank: u32, receive: &MpiOperation) -> Option<NearMiss> {
        let MpiAction::Receive { from, tag, .. } = receive.action else { return None };
        let (own, id) = (&self.ranks[&rank], self.ranks[&rank].id_of(receive));
        // A message to another rank is astray only if that rank will never take it.
        let distance = |it: &Unreceived| match (it.to == rank, it.communicator == id, it.may_fit(from, tag)) {
            _ if !it.may_fit(from, None) || it.tag.is_none() => None,
            (true, true, _) => Some((0, tag.zip(it.tag).map(|(wanted, sent)| wanted.abs_diff(sent)))),
            (true, false, true) => Some((1, None)),
            (false, true, true) if self.has_left(it.to) => Some((2, None)),
            _ => None,
        };
        let (_, miss) = self.unreceived().filter_map(|it| Some((distance(it)?, it))).min_by_key(|it| it.0)?;
        let sender = &self.ranks[&miss.from];
        let [awaited_on, sent_on] = match miss.communicator == id {
            true => [own.ledger.on(receive.communicator), String::new()],
            false => {
                [own.ledger.name_of(receive.communicator), sender.ledger.name_of(sender.places[&miss.communicator])]
                    .map(|name| format!(" on {name}"))
            }
        };
        let who = if from.is_some() { "which".to_owned() } else { format!("and rank {}", miss.from) };
        let to = if miss.to == rank { String::new() } else { format!(" to rank {}", miss.to) };
        let (awaited, sent, at) = (MpiRank::envelope(receive), World::messages(miss), sender.ledger.at(miss.site));
        let words = format!("rank {rank} waits for {awaited}{awaited_on}, {who} sent {sent}{to}{sent_on}{at}");
        Some(NearMiss { receiver: rank, sender: miss.from, words })
    }

    /// For a send whose receiver has posted some other receive, and is not waiting in that one.
    fn near_send(&self, rank: u32, to: u32) -> Option<NearMiss> {
        let posted = self.ranks.get(&to)?.ledger.requests.iter().filter(|it| !it.is_inactive);
        let unmet = posted.filter(|it| matches!(self.of_message(to, it), Standing::NeedsOne(_)));
        unmet.filter_map(|receive| self.near_receive(to, receive)).find(|miss| miss.sender == rank)
    }

    /// For a peer that has the very counterpart of an operation, as a persistent request.
    fn never_started(&self, rank: u32, operation: &MpiOperation, peer: u32) -> Option<NearMiss> {
        let (own, other) = (&self.ranks[&rank], self.ranks.get(&peer)?);
        let meet = |send: MpiAction, receive: MpiAction, sender: u32, receiver: u32| match (send, receive) {
            (MpiAction::Send { to, tag: sent, .. }, MpiAction::Receive { from, tag, .. }) => {
                to == receiver && from.is_none_or(|from| from == sender) && tag.is_none_or(|tag| tag == sent)
            }
            _ => false,
        };
        let is_it = |it: &&MpiOperation| {
            let fits = meet(it.action, operation.action, peer, rank) || meet(operation.action, it.action, rank, peer);
            it.is_inactive && other.id_of(it) == own.id_of(operation) && fits
        };
        let request = other.ledger.describe(other.ledger.requests.iter().find(is_it)?);
        let words = format!(
            "rank {rank} waits in {}, and rank {peer} has not started its {request}",
            own.ledger.describe(operation)
        );
        Some(NearMiss { receiver: rank, sender: peer, words })
    }

    /// For a member whose last collective was the same one on another communicator.
    fn on_another_communicator(&self, rank: u32, collective: &MpiOperation, absent: u32) -> Option<NearMiss> {
        let (own, other) = (&self.ranks[&rank], self.ranks.get(&absent)?);
        let last = other.ledger.history.calls.last()?;
        let kind = other.ledger.history.kind(last);
        let id = other.ledger.communicators[kind.group].id;
        let is_shared = own.communicator(id).is_some_and(|it| it.collectives >= last.number);
        // A collective on some smaller communicator may well be meant, unless it is made from the very same line.
        let is_same_line =
            own.ledger.frame(collective.site).is_some_and(|it| other.ledger.frame(kind.site) == Some(it));
        let is_astray = kind.op == collective.function && id != own.id_of(collective) && !is_shared;
        (is_astray && (is_same_line || !last.finished)).then_some(())?;
        let (awaited_on, made_on) = (own.ledger.name_of(collective.communicator), other.ledger.name_of(kind.group));
        let (call, at) = (&kind.op, other.ledger.at(kind.site));
        let words =
            format!("rank {rank} waits in {call} on {awaited_on} for rank {absent}, which called it on {made_on}{at}");
        Some(NearMiss { receiver: rank, sender: absent, words })
    }

    pub fn near_miss(&self, wait: &Wait) -> Option<NearMiss> {
        wait.lacking.iter().find_map(|(operation, peers)| {
            let unstarted = || peers.iter().find_map(|&peer| self.never_started(wait.rank, operation, peer));
            match operation.action {
                MpiAction::Receive { .. } => self.near_receive(wait.rank, operation).or_else(unstarted),
                MpiAction::Send { to, .. } => self.near_send(wait.rank, to).or_else(unstarted),
                MpiAction::Collective { .. } => self.on_another_communicator(wait.rank, operation, *peers.first()?),
            }
        })
    }

    /// For a receive from any rank, the few that have sent it less than the others have, if there are such.
    pub fn shortest_senders(&self, rank: u32, receive: &MpiOperation, peers: &[u32]) -> Option<Vec<u32>> {
        let MpiAction::Receive { from: None, tag, .. } = receive.action else { return None };
        let flows = &self.ranks[&rank].ledger.communicators[receive.communicator].flows;
        let of_its_class =
            flows.iter().filter(|it| tag.is_none_or(|tag| tag % hangdog_model::Flow::TAG_CLASSES == it.class));
        let by_peer = std::collections::HashMap::<_, _>::from_iter(grouped(of_its_class, |flow| flow.peer));
        let received = |peer: &u32| by_peer.get(peer).into_iter().flatten().map(|flow| flow.received.0).sum::<u64>();
        let mut classes = grouped(peers.iter().copied().filter(|&peer| peer != rank), received);
        classes.sort_by_key(|(count, _)| *count);
        let [(_, fewest), (_, rest)] = <[_; 2]>::try_from(classes).ok()?;
        (fewest.len() <= rest.len()).then_some(fewest)
    }
}
