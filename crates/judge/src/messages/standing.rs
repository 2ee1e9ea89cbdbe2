//! What each operation still lacks, and so whether a wait can end.

use super::{Wait, World};
use hangdog_model::{MpiAction, MpiCall, MpiOperation, Pid};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Clone)]
pub enum Standing {
    Unknown,
    /// It has met these ranks' calls, and only the data has yet to move.
    Met(Rc<[u32]>),
    /// It cannot finish before all of these have acted.
    NeedsAll(Rc<[u32]>),
    /// It cannot finish before one of these has acted.
    NeedsOne(Rc<[u32]>),
    /// These have yet to act, but it may have finished without them, as a send that MPI has buffered.
    MayNeed(Rc<[u32]>),
}

/// Every member waits for the same collective, which is looked into once.
type Collectives = HashMap<(u64, u64, bool), Standing>;

impl<'a> World<'a> {
    pub(super) fn wait(&self, rank: u32, tid: Pid, call: &'a MpiCall, known: &mut Collectives) -> Wait<'a> {
        let standing = |operation: &MpiOperation| match operation.action {
            MpiAction::Collective { needs_all, .. } => {
                let key = (self.ranks[&rank].id_of(operation), operation.number, needs_all);
                known.entry(key).or_insert_with(|| self.of_collective(rank, operation, needs_all)).clone()
            }
            _ => self.of_message(rank, operation),
        };
        let standings = Vec::from_iter(call.operations.iter().map(standing));
        let is_held = !call.needs_only_one && standings.iter().any(Standing::is_sure_to_wait);
        let lacking = call.operations.iter().zip(&standings).filter_map(|(operation, standing)| match standing {
            Standing::NeedsAll(ranks) | Standing::NeedsOne(ranks) => Some((operation, ranks.clone())),
            Standing::MayNeed(ranks) if !is_held => Some((operation, ranks.clone())),
            _ => None,
        });
        Wait { rank, tid, call, lacking: lacking.collect(), standings }
    }

    /// Whether a rank's account of a communicator can be relied on.
    fn is_accounted(&self, rank: u32, communicator: u64) -> bool {
        self.ranks.get(&rank).is_some_and(|it| it.communicator(communicator).is_some() && !it.ledger.is_incomplete)
    }

    pub fn of_message(&self, rank: u32, operation: &MpiOperation) -> Standing {
        let (own, id) = (&self.ranks[&rank], self.ranks[&rank].id_of(operation));
        let peers: Rc<[u32]> = match operation.action {
            MpiAction::Send { to: peer, .. } | MpiAction::Receive { from: Some(peer), .. } => [peer].into(),
            _ => own.ledger.group(operation.communicator).ranks().collect(),
        };
        if self.mail.doubted.contains(&id) || !peers.iter().all(|&peer| self.is_accounted(peer, id)) {
            return Standing::Unknown;
        }
        match operation.action {
            MpiAction::Send { to, tag, is_synchronous } => {
                match self.mail.inbox(id, to).find(|it| it.may_fit(Some(rank), Some(tag))) {
                    None => Standing::Met(peers),
                    Some(left) if left.tag.is_none() => Standing::Unknown,
                    Some(_) if is_synchronous => Standing::NeedsOne(peers),
                    Some(_) => Standing::MayNeed(peers),
                }
            }
            MpiAction::Receive { from, tag, .. } => {
                let waiting = || self.mail.inbox(id, rank).find(|it| it.may_fit(from, tag)).map(|it| it.from);
                let sender = self.mail.found.get(&(rank, operation.number)).copied().or_else(waiting);
                sender.map_or(Standing::NeedsOne(peers), |sender| Standing::Met([sender].into()))
            }
            MpiAction::Collective { .. } => Standing::Unknown,
        }
    }

    fn of_collective(&self, rank: u32, operation: &MpiOperation, needs_all: bool) -> Standing {
        let (group, id) = (self.ranks[&rank].ledger.group(operation.communicator), self.ranks[&rank].id_of(operation));
        if !group.ranks().all(|member| self.is_accounted(member, id)) {
            return Standing::Unknown;
        }
        let is_absent =
            |member: &u32| self.ranks[member].communicator(id).is_some_and(|it| it.collectives < operation.number);
        let absent: Rc<[u32]> = group.ranks().filter(is_absent).collect();
        match needs_all {
            _ if absent.is_empty() => Standing::Met(group.ranks().collect()),
            true => Standing::NeedsAll(absent),
            false => Standing::MayNeed(absent),
        }
    }
}

impl Standing {
    fn is_sure_to_wait(&self) -> bool {
        matches!(self, Standing::NeedsAll(_) | Standing::NeedsOne(_))
    }

    /// Whether it could finish from now on, if these ranks can still act.
    fn can_finish(&self, is_able: &dyn Fn(u32) -> bool) -> bool {
        match self {
            Standing::Unknown | Standing::Met(_) => true,
            Standing::NeedsAll(ranks) => ranks.iter().copied().all(is_able),
            Standing::NeedsOne(ranks) | Standing::MayNeed(ranks) => ranks.iter().copied().any(is_able),
        }
    }
}

impl Wait<'_> {
    pub(super) fn can_end(&self, is_able: &dyn Fn(u32) -> bool) -> bool {
        let (all, has_unknown) = (&self.standings, self.call.has_unknown);
        if self.call.needs_only_one {
            has_unknown || all.iter().any(|it| it.can_finish(is_able))
        } else if all.iter().any(Standing::is_sure_to_wait) {
            all.iter().filter(|it| it.is_sure_to_wait()).all(|it| it.can_finish(is_able))
        } else {
            // The call is seen not to return, but not which of its parts is the cause.
            let may_free_it = |it: &Standing| match it {
                Standing::Met(peers) => peers.iter().copied().any(is_able),
                _ => it.can_finish(is_able),
            };
            has_unknown || self.lacking.is_empty() || all.iter().any(may_free_it)
        }
    }
}
