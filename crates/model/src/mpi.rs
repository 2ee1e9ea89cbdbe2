//! What the recorder in a rank of MPI says of its calls. All ranks are numbered as in `MPI_COMM_WORLD`.

use crate::{Frame, Group, History, is_default, user_frame, words};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MpiRank {
    pub rank: u32,
    pub stage: MpiStage,
    /// Something has happened that the recorder could not follow, so its counts prove nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
    /// Chaos makes its standard sends synchronous.
    #[serde(skip_serializing_if = "is_default")]
    pub forces_sync: bool,
    /// How many sends, receives and collectives it has begun.
    pub operations_begun: u64,
    /// Those that it has, and a few that it has freed. Each is also the group at the same place in `history`.
    pub communicators: Vec<Communicator>,
    /// Those that no wait or test has finished.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<MpiOperation>,
    /// Its last collectives, and every site that is named here.
    pub history: History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MpiStage {
    #[default]
    Running,
    Finalizing,
    Finalized,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    /// It is the same on all its members.
    pub id: u64,
    /// How many collectives the rank has begun on it.
    pub collectives: u64,
    /// Some of its messages have gone uncounted.
    #[serde(skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<Flow>,
}

/// All the messages that a rank has sent to one peer and received from it, whose tags are of one class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    pub peer: u32,
    /// The remainder that their tags leave when divided by `TAG_CLASSES`.
    pub class: u32,
    pub sent: TagSums,
    pub received: TagSums,
    /// The place of the last send's site in the history.
    pub last_sent_at: usize,
}

impl Flow {
    pub const TAG_CLASSES: u32 = 61;
}

/// The number of some messages, the sum of their tags and the sum of their tags' squares. The sums wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TagSums(pub u64, pub u64, pub u64);

impl TagSums {
    /// The sums of the messages that remain once some are taken away. It is `None` if more are taken than there are.
    pub fn without(self, taken: TagSums) -> Option<TagSums> {
        Some(TagSums(self.0.checked_sub(taken.0)?, self.1.wrapping_sub(taken.1), self.2.wrapping_sub(taken.2)))
    }

    /// The tag of the messages, if they all have the same. Only then is the mean of the squares the square of the mean.
    pub fn only_tag(self) -> Option<u32> {
        let TagSums(count, tags, squares) = self;
        let mean = tags.checked_div(count)?;
        (mean * count == tags && mean.wrapping_mul(tags) == squares).then(|| mean.try_into().ok())?
    }
}

/// One send, receive, probe or collective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MpiOperation {
    /// The function that began it, such as `MPI_Irecv`.
    pub function: String,
    /// Its place among the rank's `communicators`.
    pub communicator: usize,
    pub action: MpiAction,
    /// For a collective, its number on its communicator, from 1. Else its place in the order of the rank's operations.
    pub number: u64,
    /// The place of its site in the history.
    pub site: usize,
    /// It is a persistent request that has not been started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_inactive: bool,
}

/// A source or a tag of `None` is any.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MpiAction {
    /// One that is not synchronous may finish although nobody has received it.
    Send { to: u32, tag: u32, is_synchronous: bool },
    /// One that only probes leaves the message where it is.
    Receive { from: Option<u32>, tag: Option<u32>, only_probes: bool },
    /// With `needs_all`, no member can finish it before all have begun it.
    Collective { root: Option<u32>, needs_all: bool },
}

/// The call of MPI that a thread is in, or the test that it keeps making in vain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MpiCall {
    pub function: String,
    pub operations: Vec<MpiOperation>,
    /// Any one of them would end it.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_only_one: bool,
    /// It also waits for something that the recorder does not know.
    #[serde(skip_serializing_if = "is_default")]
    pub has_unknown: bool,
    /// It returns at once, and the program may not ask again.
    #[serde(skip_serializing_if = "is_default")]
    pub only_tests: bool,
    /// How many times in a row it has found nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub tests_in_vain: u64,
}

impl MpiRank {
    pub fn group(&self, communicator: usize) -> &Group {
        &self.history.groups[communicator]
    }

    pub fn frame(&self, site: usize) -> Option<&Frame> {
        user_frame(&self.history.sites.get(site)?.frames)
    }

    /// ` at halo.c:9`, or nothing where the place is unknown.
    pub fn at(&self, site: usize) -> String {
        let place = |frame: &Frame| match frame.line {
            Some(_) => format!(" at {}", frame.place()),
            None => format!(" in {}", frame.function),
        };
        self.frame(site).map(place).unwrap_or_default()
    }

    /// `MPI_COMM_WORLD`, or `communicator rows (ranks 0-1)`.
    pub fn name_of(&self, communicator: usize) -> String {
        match self.group(communicator) {
            Group { label: Some(label), .. } if label.starts_with("MPI_COMM_") => label.clone(),
            group => format!(
                "communicator {} ({})",
                group.label.as_ref().unwrap_or(&group.name),
                words::ranks(group.ranks())
            ),
        }
    }

    /// ` on communicator rows (ranks 0-1)`, or nothing for the world.
    pub fn on(&self, communicator: usize) -> String {
        let is_world = self.group(communicator).name == Group::DEFAULT;
        if is_world { String::new() } else { format!(" on {}", self.name_of(communicator)) }
    }

    /// `tag 42 from rank 0`, `tag 41 to rank 1` or `MPI_Gather #3 with root 2`, without its communicator.
    pub fn envelope(operation: &MpiOperation) -> String {
        match operation.action {
            MpiAction::Send { to, tag, .. } => format!("tag {tag} to rank {to}"),
            MpiAction::Receive { from, tag, .. } => format!(
                "{} from {}",
                tag.map_or("any tag".to_owned(), |tag| format!("tag {tag}")),
                from.map_or("any rank".to_owned(), |from| format!("rank {from}"))
            ),
            MpiAction::Collective { root, .. } => {
                let root = root.map(|root| format!(" with root {root}")).unwrap_or_default();
                format!("{} #{}{root}", operation.function, operation.number)
            }
        }
    }

    /// `MPI_Irecv of tag 42 from rank 0 at halo.c:9`
    pub fn describe(&self, operation: &MpiOperation) -> String {
        let (envelope, on, at) =
            (MpiRank::envelope(operation), self.on(operation.communicator), self.at(operation.site));
        match operation.action {
            MpiAction::Collective { .. } => format!("{envelope}{on}{at}"),
            _ => format!("{} of {envelope}{on}{at}", operation.function),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(tags: &[u64]) -> TagSums {
        let squares = tags.iter().fold(0, |sum: u64, tag| sum.wrapping_add(tag * tag));
        TagSums(tags.len() as u64, tags.iter().sum(), squares)
    }

    #[test]
    fn the_tag_of_what_is_left_is_known_only_if_there_is_one() {
        let big = i32::MAX as u64;
        assert_eq!(sums(&[big, big, big, big, big, 7, 7]).without(sums(&[big; 5])).unwrap().only_tag(), Some(7));
        assert_eq!(sums(&[big; 9]).only_tag(), Some(big as u32));
        assert_eq!(sums(&[0, 61, 122]).only_tag(), None);
        assert_eq!(sums(&[]).only_tag(), None);
        assert_eq!(sums(&[1]).without(sums(&[1, 1])), None);
    }
}
