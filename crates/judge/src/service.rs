//! When a server is hung: it owes an answer, and has been seen again and again with nothing at work.
//!
//! Other requests may be answered meanwhile, as a health check's are. So a waking does not end the stall, as it does a job's.

use crate::assess::Stall;
use hangdog_model::{Certainty, Finding, Request, Scene, words};
use hangdog_runtimes::{Role, any_has};
use std::collections::{HashMap, HashSet};

/// For a server that is given no patience.
pub const USUAL_PATIENCE_SECONDS: f64 = 8.0;
const BETWEEN_LOOKS_SECONDS: f64 = 1.5;
/// A device that is not seen to be still may be at work on one request for this long.
const ON_DEVICE_SECONDS: f64 = 300.0;

/// A look that found everything waiting.
struct Standstill {
    at: f64,
    owed: HashSet<u64>,
    is_proven: bool,
}

#[derive(Default)]
pub struct Debts {
    /// By its socket, each request that is owed now, with when it came.
    owed: HashMap<u64, (Request, f64)>,
    /// Since when something has been owed without a break.
    since: Option<f64>,
    /// The sockets through which a library speaks to its own peers. They carry no requests.
    internal: HashSet<u64>,
    first_standstill: Option<Standstill>,
    /// The requests that the hang was called for, and whether it was proven.
    hung_on: Option<(HashSet<u64>, bool)>,
    last_look: f64,
    rest_seconds: f64,
}

impl Debts {
    pub fn update(&mut self, now: f64, mut requests: Vec<Request>) {
        /// The kernel's clock and ours are not read at the same instant.
        const SLACK_SECONDS: f64 = 0.5;
        let mut before = std::mem::take(&mut self.owed);
        requests.retain(|it| !it.is_passed_on && !self.internal.contains(&it.socket_id));
        for request in requests {
            let came = now - request.seconds;
            let earlier = before.remove(&request.socket_id).map(|it| it.1);
            let same = earlier.filter(|&earlier| request.client.is_none() || came < earlier + SLACK_SECONDS);
            if same.is_none() {
                self.settle(request.socket_id);
            }
            self.owed.insert(request.socket_id, (request, same.unwrap_or(came)));
        }
        before.into_keys().for_each(|socket| self.settle(socket));
        self.since = self.owed.values().map(|it| it.1).reduce(f64::min).map(|first| self.since.unwrap_or(first));
        self.first_standstill.take_if(|_| self.since.is_none());
    }

    fn settle(&mut self, socket: u64) {
        let sets =
            self.first_standstill.iter_mut().map(|it| &mut it.owed).chain(self.hung_on.iter_mut().map(|it| &mut it.0));
        sets.for_each(|set| _ = set.remove(&socket));
    }

    pub fn is_idle(&self) -> bool {
        self.owed.is_empty()
    }

    /// A proven hang lasts until a look no longer finds it, since clients that give up do not mend a server.
    pub fn is_hung(&self) -> bool {
        self.hung_on.as_ref().is_some_and(|(owed, is_proven)| *is_proven || !owed.is_empty())
    }

    pub fn is_look_due(&self, now: f64, patience: f64) -> bool {
        let has_owed = self.since.is_some_and(|since| now - since >= patience / 2.0);
        (has_owed || self.is_hung()) && now - self.last_look >= self.rest_seconds.max(BETWEEN_LOOKS_SECONDS)
    }

    /// A look has found work, or a proof that no longer stands. A busy server is looked at less and less often.
    pub fn acquit(&mut self, now: f64, patience: f64) {
        (self.last_look, self.rest_seconds) = (now, (self.rest_seconds + BETWEEN_LOOKS_SECONDS).min(patience / 2.0));
        self.hung_on.iter_mut().for_each(|(_, is_proven)| *is_proven = false);
    }

    /// A look has found everything waiting. Gives the finding of a hang, if it is one.
    pub fn consider(
        &mut self,
        now: f64,
        patience: f64,
        (stall, finding, scene): (&Stall, Finding, &Scene),
    ) -> Option<Finding> {
        let roles = [Role::Helper, Role::KeepsAlive, Role::RecordedBackend];
        let of_libraries = scene.threads().filter(|(_, it)| roles.iter().any(|&role| any_has(&it.stack, role)));
        self.internal = of_libraries.flat_map(|(_, it)| &it.wait).flat_map(|wait| &wait.sockets).copied().collect();
        self.owed.retain(|socket, _| !self.internal.contains(socket));
        let is_proven = finding.certainty == Some(Certainty::Proven);
        (self.last_look, self.rest_seconds) = (now, if self.is_hung() { patience / 2.0 } else { 0.0 });
        self.hung_on.iter_mut().for_each(|(_, was_proven)| *was_proven &= is_proven);

        self.first_standstill.take_if(|first| first.owed.is_empty() && !(first.is_proven && is_proven));
        let first = self.first_standstill.get_or_insert_with(|| Standstill {
            at: now,
            owed: self.owed.keys().copied().collect(),
            is_proven,
        });
        let counts = |(socket, _): &(&u64, _)| is_proven || first.owed.contains(socket);
        let (request, came) = self.owed.iter().filter(counts).map(|it| it.1).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let may_be_at_work = stall.on_device && !stall.devices_are_still && !is_proven;
        let limit = if may_be_at_work { patience.max(ON_DEVICE_SECONDS) } else { patience };
        let since = if is_proven { self.since.unwrap_or(*came) } else { *came };
        let grace = if is_proven { 0.0 } else { stall.grace_seconds };
        (now - since >= limit && now - first.at >= grace.max(1.0)).then_some(())?;

        let what = match request.client {
            Some(client) => format!("a request from {client} to port {} has gone unanswered", request.port),
            None => format!("a connection to port {} has not been accepted", request.port),
        };
        let summary =
            format!("{what} for {}, and nothing is at work on it: {}", words::duration(now - came), finding.summary);
        self.hung_on = Some((first.owed.clone(), is_proven));
        Some(Finding { summary, stalled_seconds: Some(now - since), ..finding })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a hang is first called, for a server that owes these requests each second, and where everything waits.
    fn called_at(owed_at: impl Fn(u32) -> Vec<(u64, f64)>, certainty: Certainty) -> Option<u32> {
        let (mut debts, client) = (Debts::default(), "127.0.0.1:9".parse().ok());
        let finding = Finding { certainty: Some(certainty), ..Finding::default() };
        (1..100).find(|&second| {
            let request = |(socket_id, seconds)| Request { socket_id, port: 80, client, seconds, is_passed_on: false };
            let now = f64::from(second);
            debts.update(now, owed_at(second).into_iter().map(request).collect());
            let seen = (&Stall::default(), finding.clone(), &Scene::default());
            debts.is_look_due(now, 8.0) && debts.consider(now, 8.0, seen).is_some()
        })
    }

    #[test]
    fn only_one_and_the_same_request_convicts_unless_the_hang_is_proven() {
        assert_eq!(called_at(|_| Vec::new(), Certainty::Proven), None);
        assert_eq!(called_at(|second| vec![(1, f64::from(second))], Certainty::Suspected), Some(8));
        let one_after_another = |second: u32| vec![(1, f64::from(second % 5))];
        assert_eq!(called_at(one_after_another, Certainty::Suspected), None);
        assert_eq!(called_at(one_after_another, Certainty::Proven), Some(8));
    }
}
