//! One rank's trail, in a form in which its calls can be compared with those of other ranks.

use hangdog_model::{CallKind, Exchange, Frame, Group, History, LaneCall, Trail, user_frame, words};
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

static NO_HISTORY: History =
    History { groups: Vec::new(), sites: Vec::new(), kinds: Vec::new(), calls: Vec::new(), is_whole: false };

/// What a rank has done since the last call in its history.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Since {
    /// Nothing that says it will make no more calls.
    Nothing,
    /// That call has failed, and so the rank has.
    Failed,
    /// It has left its peers, in these words.
    Left(String),
    /// It has gone into this call, which no recorder shows.
    Unrecorded(String),
}

/// A kind of call, in digests that mean the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The very group, and its series of numbers.
    pub group: u64,
    /// What the group is for. The groups of one dimension of a mesh have the same.
    pub role: u64,
    pub op: u64,
    /// The operation with its size and its peer.
    pub what: u64,
    pub site: u64,
}

/// One call of a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub kind: Identity,
    pub number: u64,
}

impl Call {
    /// Whether two ranks' calls complete each other.
    pub fn meets(self, other: Call) -> bool {
        (self.kind.group, self.number, self.kind.what) == (other.kind.group, other.number, other.kind.what)
    }

    /// Whether two calls are at the same point of the same program, in whichever group of a kind.
    pub fn is_like(self, other: Call) -> bool {
        let point = |call: Call| (call.kind.role, call.number, call.kind.what, call.kind.site);
        point(self) == point(other)
    }
}

pub struct Witness<'a> {
    pub rank: u32,
    pub trail: &'a Trail,
    pub history: &'a History,
    pub since: Since,
    identities: Vec<Identity>,
    /// The places in its history of the calls that have not finished, in order.
    pub pending: Vec<usize>,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl<'a> Witness<'a> {
    pub fn new(rank: u32, trail: &'a Trail, since: Since) -> Witness<'a> {
        let history = trail.history.as_ref().unwrap_or(&NO_HISTORY);
        let identity = |kind: &CallKind| {
            let group = &history.groups[kind.group];
            let is_for_all = [Group::DEFAULT, Group::OF_MAKING_GROUPS].contains(&&*group.name);
            Identity {
                // Groups that share no rank may share a name.
                group: digest((&group.name, group.members.first(), kind.is_on_device)),
                role: digest((is_for_all.then_some(&group.name), &group.label, group.made_at, kind.is_on_device)),
                op: digest(&kind.op),
                what: digest((&kind.op, &kind.size, kind.exchange, kind.root)),
                site: history.sites[kind.site].id,
            }
        };
        let identities = Vec::from_iter(history.kinds.iter().map(identity));
        let pending = pending(history, since == Since::Failed);
        Witness { rank, trail, history, since, identities, pending }
    }

    pub fn len(&self) -> usize {
        self.history.calls.len()
    }

    pub fn call(&self, at: usize) -> Call {
        let call = self.history.calls[at];
        Call { kind: self.identities[call.kind as usize], number: call.number }
    }

    pub fn kind(&self, at: usize) -> &'a CallKind {
        self.history.kind(&self.history.calls[at])
    }

    pub fn group(&self, at: usize) -> &'a Group {
        &self.history.groups[self.kind(at).group]
    }

    pub fn is_pending(&self, at: usize) -> bool {
        self.pending.binary_search(&at).is_ok()
    }

    pub fn has_used(&self, site: u64) -> bool {
        self.identities.iter().any(|identity| identity.site == site)
    }

    /// The place of its latest call that is `wanted`.
    pub fn find(&self, wanted: impl Fn(Call) -> bool) -> Option<usize> {
        (0..self.len()).rfind(|&at| wanted(self.call(at)))
    }

    /// The frames from which a call was made, or for `None` those that the rank is in now.
    pub fn frames(&self, at: Option<usize>) -> Vec<Frame> {
        match at {
            Some(at) => self.history.sites[self.kind(at).site].frames.clone(),
            None => self.trail.scopes.iter().map(|scope| scope.frame.clone()).collect(),
        }
    }

    /// A call in words, or for `None` what the rank has done since its last.
    pub fn describe(&self, at: Option<usize>, with_size: bool) -> LaneCall {
        let site =
            user_frame(&self.frames(at)).filter(|frame| frame.line.is_some()).map(Frame::site).unwrap_or_default();
        let what = match (at, &self.since) {
            (Some(at), _) => self.words(at, with_size),
            (None, Since::Left(words) | Since::Unrecorded(words)) => words.clone(),
            (None, _) => "no further call".to_owned(),
        };
        LaneCall { what, site }
    }

    fn words(&self, at: usize, with_size: bool) -> String {
        const LONGEST_NAME: usize = 12;
        let (kind, group) = (self.kind(at), self.group(at));
        let call = match kind.exchange {
            Some(exchange) => return exchange_in_words(exchange),
            None => format!("{} #{}", kind.op, self.history.calls[at].number),
        };
        let call = call + &kind.root.filter(|_| with_size).map(|root| format!(" with root {root}")).unwrap_or_default();
        let size = if with_size && !kind.size.is_empty() { format!(" on {}", kind.size) } else { String::new() };
        match &*group.name {
            Group::OF_MAKING_GROUPS => format!("{call} for {}", kind.size),
            Group::DEFAULT => call + &size,
            name => {
                let name = group.label.clone().unwrap_or_else(|| words::clipped(name, LONGEST_NAME));
                format!("{call}{size} of group {name} ({})", words::ranks(group.ranks()))
            }
        }
    }
}

pub fn exchange_in_words(exchange: Exchange) -> String {
    match exchange {
        Exchange::SendTo(peer) => format!("a send to rank {peer}"),
        Exchange::ReceiveFrom(peer) => format!("a receive from rank {peer}"),
        Exchange::ReceiveFromAny => "a receive from any rank".to_owned(),
    }
}

/// The places of the calls that have not finished. gloo marks one that has failed as finished.
pub fn pending(history: &History, has_failed: bool) -> Vec<usize> {
    let (mut pending, mut overtaken) = (Vec::new(), HashSet::new());
    for (at, call) in history.calls.iter().enumerate().rev() {
        let kind = history.kind(call);
        // A device runs a group's calls in order, whatever their entries say.
        let is_finished = call.finished || kind.is_on_device && overtaken.contains(&kind.group);
        if !is_finished || has_failed && at + 1 == history.calls.len() {
            pending.push(at);
        } else if kind.is_on_device && kind.exchange.is_none() {
            overtaken.insert(kind.group);
        }
    }
    pending.reverse();
    pending
}
