//! How the ends find each other and agree on the test. All their TCP connections go to one address.

use super::Test;
use crate::burst::Action;
use crate::control::{Rendezvous, VERSION};
use crate::error::{Doing, Error, Result};
use crate::process::Identity;
use crate::transport::connection::{Connection, readable, send};
use crate::transport::listener::AuthenticatedListener;
use crate::transport::rdma::Endpoint;
use crate::transport::token::secret;
use hangdog_model::{LinkShape, LinkTransport, words};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// For each step once the ends have found each other.
const STEP_LIMIT: Duration = Duration::from_secs(30);
/// An end that cannot run waits this long for a peer to tell.
const COURTESY: Duration = Duration::from_secs(1);
/// A greeting has to be short.
const LONGEST_PROBLEM: usize = 500;

/// What an end says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Card {
    /// What has to be the same at both ends, as the user would write it.
    terms: BTreeMap<String, String>,
    /// Why it cannot run.
    problem: Option<String>,
    pub identity: Identity,
    pub endpoint: String,
    pub soak: Duration,
    pub deadline: Duration,
    /// The exchange that it is going to delay.
    pub delayed: Option<u64>,
    /// Of these three, rank 0's count.
    pub seed: u64,
    pub secret: u64,
    /// Where the data connection goes if the ends met at a Unix socket.
    loopback_port: Option<u16>,
}

#[derive(Serialize, Deserialize)]
enum Greeting {
    Control(Box<Card>),
    Data { secret: u64 },
}

pub(super) enum Path {
    Tcp(Connection),
    Rdma(Endpoint),
}

/// Two ends that have agreed.
pub struct Meeting {
    pub(super) test: Test,
    pub(super) rank: usize,
    /// By rank.
    pub(super) cards: [Card; 2],
    pub(super) control: Connection,
    pub(super) path: Path,
}

impl Meeting {
    /// The one that both ends use.
    pub fn seed(&self) -> u64 {
        self.cards[0].seed
    }
}

fn terms(test: &Test) -> BTreeMap<String, String> {
    let LinkShape { hidden, layers, gates, tokens, batch_rows, bulk_rows, bulk_rounds } = &test.shape;
    let list = |rows: &[u32]| Vec::from_iter(rows.iter().map(u32::to_string)).join(",");
    let terms = [
        ("the version of hangdog", VERSION.to_owned()),
        ("--transport", test.transport.to_string()),
        ("--hidden", hidden.to_string()),
        ("--layers", layers.to_string()),
        ("--gates", gates.to_string()),
        ("--tokens", tokens.to_string()),
        ("--batch-rows", list(batch_rows)),
        ("--bulk-rows", list(bulk_rows)),
        ("--bulk-rounds", bulk_rounds.to_string()),
        ("--skew", format!("{:?}", test.skew)),
    ];
    terms.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn agree(cards: &[Card; 2], rank: usize) -> Result<()> {
    let value =
        |rank: usize, name| cards[rank].terms.get(name).map_or("unknown".to_owned(), |is| words::clipped(is, 80));
    let differing = cards[rank].terms.keys().filter(|&name| cards[0].terms.get(name) != cards[1].terms.get(name));
    let difference = |name| format!("{name} is {} at rank 0 and {} at rank 1", value(0, name), value(1, name));
    let differences = Vec::from_iter(differing.map(difference));
    let disagreement = (!differences.is_empty()).then(|| format!("the ends differ: {}", differences.join("; ")));
    let theirs = cards[1 - rank].problem.as_ref().map(|problem| format!("rank {} cannot run: {problem}", 1 - rank));
    let problems = [disagreement, cards[rank].problem.clone().or(theirs)];
    problems.into_iter().flatten().reduce(|a, b| format!("{a}; and {b}")).map_or(Ok(()), |why| Err(Error::Usage(why)))
}

/// The first caller whose greeting is `wanted`. `say` hears of those that had another token.
fn admit<T>(
    listener: &mut AuthenticatedListener,
    limit: Duration,
    wanted: impl Fn(Greeting) -> Option<T>,
    say: &dyn Fn(&str),
) -> Result<(Connection, T)> {
    let (start, mut said) = (Instant::now(), false);
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        readable(listener.sockets(), left).doing("wait for rank 1")?;
        let mut callers = listener.greetings().into_iter();
        if let Some(peer) = callers.find_map(|(connection, greeting)| Some((connection, wanted(greeting)?))) {
            return Ok(peer);
        }
        if !said && !listener.refusals().is_empty() {
            say(&format!("still waiting for rank 1{}", listener.refusals()));
            said = true;
        }
    }
    let waited = words::duration(limit.as_secs_f64());
    Err(Error::Usage(format!("rank 1 did not join within {waited}{}", listener.refusals())))
}

fn left(cause: std::io::Error) -> Error {
    Error::Usage(format!("the other end left before the test began: {cause}"))
}

struct Found {
    cards: [Card; 2],
    control: Connection,
    /// Rank 0's, for the data connection.
    listener: Option<AuthenticatedListener>,
}

fn find_peer(mut own: Card, rendezvous: &Rendezvous, limit: Duration, say: &dyn Fn(&str)) -> Result<Found> {
    if own.identity.rank == 1 {
        let mut control = rendezvous.call(&Greeting::Control(Box::new(own.clone())), limit)?;
        let unheard = |cause| Error::Usage(format!("rank 0 at {rendezvous} did not take this end on: {cause}"));
        return Ok(Found {
            cards: [control.await_message(STEP_LIMIT).map_err(unheard)?, own],
            control,
            listener: None,
        });
    }
    let mut listener = rendezvous.open()?;
    let card = |greeting| if let Greeting::Control(card) = greeting { Some(*card) } else { None };
    let (control, theirs) = admit(&mut listener, limit, card, say)?;
    if let Rendezvous::Local(_) = rendezvous {
        listener = Rendezvous::loopback(0).open()?;
        own.loopback_port = listener.address().doing("listen for rank 1")?.as_socket().map(|address| address.port());
    }
    send(&control.socket, &own).map_err(left)?;
    Ok(Found { cards: [own, theirs], control, listener: Some(listener) })
}

/// Waits up to `limit` for the other end. `seed` counts only at rank 0.
pub fn meet(
    test: Test,
    (rank, seed): (usize, u64),
    rendezvous: &Rendezvous,
    limit: Duration,
    say: &dyn Fn(&str),
) -> Result<Meeting> {
    let problem = test.check(rank, 1).err();
    let delay = test.injection.filter(|fault| fault.rank == rank && matches!(fault.action, Action::Delay(_)));
    let own = Card {
        terms: terms(&test),
        problem: problem.as_ref().map(|problem| words::clipped(&problem.to_string(), LONGEST_PROBLEM)),
        identity: Identity::own(rank),
        endpoint: String::new(),
        soak: test.soak,
        deadline: test.deadline,
        delayed: delay.map(|fault| fault.epoch),
        seed,
        secret: secret(),
        loopback_port: None,
    };
    let limit = if problem.is_some() { limit.min(COURTESY) } else { limit };
    let Found { mut cards, mut control, listener } =
        find_peer(own, rendezvous, limit, say).map_err(|error| problem.unwrap_or(error))?;
    agree(&cards, rank)?;
    let secret = cards[0].secret;
    let path = match (test.transport, listener) {
        (LinkTransport::Rdma, _) => Path::Rdma(test.endpoint(rank, Some(control.own_address()))?),
        (LinkTransport::Tcp, Some(mut listener)) => {
            let is_ours = |greeting| matches!(greeting, Greeting::Data { secret: its } if its == secret).then_some(());
            Path::Tcp(admit(&mut listener, STEP_LIMIT, is_ours, say)?.0)
        }
        (LinkTransport::Tcp, None) => {
            let place = cards[0].loopback_port.map_or_else(|| rendezvous.clone(), Rendezvous::loopback);
            Path::Tcp(place.call(&Greeting::Data { secret }, STEP_LIMIT)?)
        }
    };
    cards[rank].endpoint = match &path {
        Path::Tcp(data) => data.own_address().to_string(),
        Path::Rdma(endpoint) => endpoint.to_string(),
    };
    send(&control.socket, &cards[rank].endpoint).map_err(left)?;
    cards[1 - rank].endpoint = control.await_message(STEP_LIMIT).map_err(left)?;
    Ok(Meeting { test, rank, cards, control, path })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{damaged_json, seeded};
    use crate::link::outcome::{EndTotals, Ending, FinalReport, Finish, Standstill, Trouble};
    use crate::link::schedule::Schedule;
    use proptest::prelude::*;

    fn card(version: &str) -> Card {
        let terms = [("the version of hangdog".to_owned(), version.to_owned())].into();
        let (problem, endpoint, soak, deadline, delayed, seed, secret, loopback_port) = Default::default();
        let identity = Identity::own(0);
        Card { terms, problem, identity, endpoint, soak, deadline, delayed, seed, secret, loopback_port }
    }

    fn final_report() -> FinalReport {
        let mut account = EndTotals::default();
        account.add_time(Duration::from_micros(30), Duration::from_micros(20));
        (account.verified, account.spent) = (4, Duration::from_secs(1));
        let trouble = Some(Trouble::Stuck(Standstill::Blocked, Duration::from_secs(1)));
        FinalReport { trouble, epoch: 5, accounts: vec![account; 2], counters: [("retransmits".to_owned(), 0)].into() }
    }

    #[test]
    fn another_version_is_named_whatever_else_it_says() {
        assert!(agree(&[card("1.0"), card("1.0")], 1).is_ok());
        let refusal = agree(&[card("1.0"), card("1.1")], 1).unwrap_err().to_string();
        assert_eq!(refusal, "the ends differ: the version of hangdog is 1.0 at rank 0 and 1.1 at rank 1");
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn whatever_the_peer_says_first_and_last_gives_an_outcome(
            first in damaged_json(card("1.0")), last in damaged_json(final_report()),
        ) {
            let cards = [card("1.0"), serde_json::from_slice(&first).unwrap_or(card("1.0"))];
            prop_assert!(agree(&cards, 0).is_err() || cards[1].terms["the version of hangdog"] == "1.0");
            let (batch_rows, bulk_rows) = (vec![1], vec![9]);
            let shape = LinkShape { hidden: 8, layers: 2, gates: 2, tokens: 1, batch_rows, bulk_rows, bulk_rounds: 1 };
            let own = FinalReport { trouble: Some(Trouble::PeerGone), ..final_report() };
            let (schedule, final_reports) = (&Schedule::new(&shape).unwrap(), [Some(own), serde_json::from_slice(&last).ok()]);
            let outcome = Finish { rank: 0, schedule, cards: &cards, final_reports }.outcome(Default::default());
            prop_assert!(matches!(outcome.ending, Ending::Found(_)) && outcome.summary.verified_ops() <= 8);
        }
    }
}
