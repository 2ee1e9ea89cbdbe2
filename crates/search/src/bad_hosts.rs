//! Notices a host that fails whatever it is given, which would drown the difference that a search looks for.

use crate::excess::chance_of_excess;
use crate::rate::Rate;
use hangdog_model::search::{Outcome, Probe, SetAside, Step};
use std::collections::{BTreeMap, HashMap};

/// Of setting aside a host that is like the others: at each of a search's many looks, and once it has come to nothing.
const CHANCE_MIDWAY: f64 = 1e-4;
const CHANCE_AT_THE_END: f64 = 0.01;
/// A failure that the other hosts have shown this often can be hunted on them alone.
const HITS_ELSEWHERE: u64 = 2;
/// A host that has only ever failed may run this many trials more than the others together.
const HEAD_START: u64 = 3;

#[derive(Clone, Copy, Default)]
struct Record {
    /// Failures of any kind.
    rate: Rate,
    hits: u64,
}

impl Record {
    fn add(&mut self, outcome: Outcome) {
        self.rate.trials += 1;
        self.rate.failures += u64::from(outcome != Outcome::Miss);
        self.hits += u64::from(outcome == Outcome::Hit);
    }

    fn less(self, part: Record) -> Record {
        let rate =
            Rate { failures: self.rate.failures - part.rate.failures, trials: self.rate.trials - part.rate.trials };
        Record { rate, hits: self.hits - part.hits }
    }
}

/// The records of each host, and of all together.
#[derive(Default)]
struct Table {
    hosts: BTreeMap<String, Record>,
    all: Record,
}

impl Table {
    fn add(&mut self, host: &str, outcome: Outcome) {
        self.hosts.entry(host.to_owned()).or_default().add(outcome);
        self.all.add(outcome);
    }

    fn here_and_elsewhere(&self, host: &str) -> (Record, Record) {
        let here = self.hosts.get(host).copied().unwrap_or_default();
        (here, self.all.less(here))
    }
}

#[derive(Default)]
pub struct BadHosts {
    overall: Table,
    /// Hosts are compared only on the same commit, levels or list.
    by_probe: HashMap<Probe, Table>,
}

impl BadHosts {
    pub fn tell(&mut self, step: &Step) {
        let Some(host) = step.host.as_ref().filter(|_| !matches!(step.outcome, Outcome::Slow | Outcome::Skip)) else {
            return;
        };
        self.overall.add(host, step.outcome);
        self.by_probe.entry(step.probe.clone()).or_default().add(host, step.outcome);
    }

    /// A broken host often fails at once, and would run most of the trials before it could be compared with any other.
    pub fn should_wait(&self, host: &str) -> bool {
        let (here, elsewhere) = self.overall.here_and_elsewhere(host);
        here.rate.failures == here.rate.trials && here.rate.trials >= elsewhere.rate.trials + HEAD_START
    }

    /// Finds a bad host, and the words for it. One that alone shows the failure is kept until the search `has_failed`
    /// with it.
    pub fn find(&self, search: &str, has_failed: bool) -> Option<(SetAside, String)> {
        let chance = if has_failed { CHANCE_AT_THE_END } else { CHANCE_MIDWAY } / self.overall.hosts.len() as f64;
        self.overall.hosts.keys().find_map(|host| {
            let (here, elsewhere) = self.overall.here_and_elsewhere(host);
            let is_dispensable = has_failed || here.hits == 0 || elsewhere.hits >= HITS_ELSEWHERE;
            let pairs =
                self.by_probe.values().map(|table| table.here_and_elsewhere(host)).map(|(a, b)| (a.rate, b.rate));
            if !is_dispensable || here.rate.estimate() <= elsewhere.rate.estimate() || chance_of_excess(pairs) >= chance
            {
                return None;
            }
            let why = format!(
                "{host} failed in {} of {} trials, and the other hosts in {} of {}; it is set aside, with its trials",
                here.rate.failures, here.rate.trials, elsewhere.rate.failures, elsewhere.rate.trials
            );
            let restarts = here.hits > 0 && elsewhere.hits == 0;
            Some((SetAside { search: search.to_owned(), host: host.clone(), restarts }, why))
        })
    }
}

/// Leaves the steps that still count. None belongs to a confirmation any more, since those begin anew.
pub fn apply(decision: &SetAside, steps: &mut Vec<Step>) {
    steps.retain(|step| !decision.voids(&step.search, step.host.as_deref()));
    steps.iter_mut().filter(|step| step.search == decision.search).for_each(|step| step.block = None);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a host, a commit, and its hits and misses there.
    fn after(rows: &[(&str, &str, usize, usize)]) -> BadHosts {
        let mut hosts = BadHosts::default();
        for &(host, commit, hits, misses) in rows {
            for outcome in [vec![Outcome::Hit; hits], vec![Outcome::Miss; misses]].concat() {
                let (search, host, probe) = (String::new(), Some(host.to_owned()), Probe::Commit(commit.to_owned()));
                hosts.tell(&Step { search, number: 0, trial: None, host, probe, outcome, seconds: 0.0, block: None });
            }
        }
        hosts
    }

    fn found(hosts: &BadHosts, has_failed: bool) -> Option<(String, bool)> {
        hosts.find("", has_failed).map(|(decision, _)| (decision.host, decision.restarts))
    }

    #[test]
    fn a_host_that_fails_where_others_pass_is_set_aside() {
        let hosts = after(&[("a", "good", 0, 10), ("a", "bad", 5, 5), ("b", "good", 10, 0), ("b", "bad", 10, 0)]);
        assert_eq!(found(&hosts, false), Some(("b".to_owned(), false)));
    }

    #[test]
    fn a_host_that_drew_the_bad_commit_is_not() {
        assert_eq!(found(&after(&[("a", "good", 0, 30), ("a", "bad", 2, 0), ("b", "bad", 30, 0)]), true), None);
    }

    #[test]
    fn the_only_host_that_shows_the_failure_is_kept_while_there_is_hope() {
        let hosts = after(&[("a", "bad", 0, 30), ("b", "bad", 20, 10)]);
        assert_eq!((found(&hosts, false), found(&hosts, true)), (None, Some(("b".to_owned(), true))));
    }
}
