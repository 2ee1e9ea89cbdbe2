//! Rates for each host, and the hosts that a finding keeps to.

use crate::shares::failure_rate;
use crate::shares::{Share, chance_for_each, excess};
use crate::wording;
use crate::wording::plain;
use hangdog_model::{FindingGroup, HostCounts, LostTrial, Summary, SuspectHost, Trial, words};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SHOWN_HOSTS: usize = 8;

#[derive(Default)]
pub(crate) struct HostTally {
    hosts: BTreeMap<String, Share>,
    /// The trials whose hosts are known.
    all: Share,
    lost: BTreeMap<String, u64>,
    has_trials_on_several: bool,
}

impl HostTally {
    pub fn add(&mut self, trial: &Trial) {
        if !trial.hosts.is_empty() {
            self.all.add(trial);
        }
        self.has_trials_on_several |= trial.hosts.len() > 1;
        trial.hosts.iter().for_each(|host| self.hosts.entry(host.clone()).or_default().add(trial));
    }

    pub fn add_lost(&mut self, lost: &LostTrial) {
        self.hosts.entry(lost.host.clone()).or_default();
        *self.lost.entry(lost.host.clone()).or_default() += 1;
    }

    pub fn complete(&self, summary: &mut Summary) {
        let counts = |(host, share): (&String, &Share)| HostCounts {
            host: host.clone(),
            counts: share.counts,
            lost: self.lost.get(host).copied().unwrap_or(0),
            failure_rate: failure_rate(share.counts),
        };
        (summary.hosts, summary.lost) = (self.hosts.iter().map(counts).collect(), self.lost.values().sum());
        let chance = chance_for_each(summary, self.hosts.len());
        summary.findings.iter_mut().for_each(|group| self.attribute(group, chance));
    }

    fn attribute(&self, group: &mut FindingGroup, chance: f64) {
        let suspect = |(host, share): (&String, &Share)| {
            let (here, elsewhere) = excess(&[share.against(&self.all, group)], chance)?;
            Some(SuspectHost {
                host: host.clone(),
                failures: here.failures,
                trials: here.trials,
                failures_elsewhere: elsewhere.failures,
                trials_elsewhere: elsewhere.trials,
            })
        };
        group.suspect_hosts = self.hosts.iter().filter_map(suspect).collect();
        let failures = group.suspect_hosts.iter().map(|suspect| suspect.failures);
        // A trial on several hosts is counted on each.
        let confined = if self.has_trials_on_several { failures.max().unwrap_or(0) } else { failures.sum() };
        if confined == group.count {
            group.only_on = group.suspect_hosts.iter().map(|suspect| suspect.host.clone()).collect();
        }
    }
}

/// `only on n2: 9 of 10 trials there, 0 of 14 elsewhere`, one for each host that stands out.
pub fn attributions(group: &FindingGroup) -> Vec<String> {
    let how = if group.only_on.is_empty() { "more often" } else { "only" };
    let line = |suspect: &SuspectHost| {
        let SuspectHost { failures, trials, failures_elsewhere, trials_elsewhere, .. } = suspect;
        match group.only_on.len() {
            2.. => format!("{failures} of {trials} trials on {}", plain(&suspect.host)),
            _ => format!(
                "{how} on {}: {failures} of {trials} trials there, {failures_elsewhere} of {trials_elsewhere} elsewhere",
                plain(&suspect.host)
            ),
        }
    };
    let lines = group.suspect_hosts.iter().take(SHOWN_HOSTS).map(line);
    match group.only_on.len() {
        count @ 2.. => vec![format!("only on {count} hosts: {}", lines.collect::<Vec<_>>().join(", "))],
        _ => lines.collect(),
    }
}

pub(crate) fn worst_first(summary: &Summary) -> Vec<&HostCounts> {
    let mut hosts = Vec::from_iter(&summary.hosts);
    hosts.sort_by_key(|host| Reverse((1000 * host.counts.failures() / host.counts.decided().max(1), host.lost)));
    hosts
}

/// The hosts that fail most, unless every trial ran on all of them, and the trials that were lost.
pub(crate) fn breakdown(summary: &Summary) -> String {
    let mut hosts = worst_first(summary);
    if hosts.len() > 1 && hosts.iter().all(|host| host.counts == summary.counts) {
        hosts.clear();
    }
    let row = |host: &&HostCounts| {
        let counts =
            [wording::counts(host.counts), if host.lost > 0 { format!("{} lost", host.lost) } else { "".into() }];
        let counts: Vec<String> = counts.into_iter().filter(|part| !part.is_empty()).collect();
        let rate = host.failure_rate.filter(|_| summary.counts.total() > 1);
        vec![
            format!("on {}", plain(&host.host)),
            counts.join(", "),
            rate.as_ref().map(wording::rate).unwrap_or_default(),
        ]
    };
    let mut rows: Vec<Vec<String>> = hosts.iter().take(SHOWN_HOSTS).map(row).collect();
    if let more @ 1.. = hosts.len().saturating_sub(SHOWN_HOSTS) {
        rows.push(vec![format!("and {}", words::counted(more as u64, "more host"))]);
    }
    let lost = (summary.lost > 0)
        .then(|| format!("{} lost, and counted as neither pass nor failure\n", words::counted(summary.lost, "trial")));
    wording::table("  ", &rows) + &lost.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::Tally;
    use hangdog_model::{Event, Finding, FindingGroup, Start, Trial, Verdict};

    /// Each row is the hosts of some trials, how many of them hang, and how many there are.
    fn finding(rows: &[(&str, u64, u64)]) -> FindingGroup {
        let mut tally = Tally::default();
        tally.add(&Event::Start(Box::new(Start { command: "run".into(), ..Start::default() })));
        for &(hosts, hangs, trials) in rows {
            for index in 0..trials {
                let finding = (index < hangs).then(|| Finding::new(Verdict::Hang, "stall", String::new()));
                let verdict = if index < hangs { Verdict::Hang } else { Verdict::Pass };
                let hosts = hosts.split(' ').map(str::to_owned).collect();
                tally.add(&Event::Trial(Box::new(Trial { verdict, finding, hosts, ..Trial::default() })));
            }
        }
        tally.summary("").findings.remove(0)
    }

    #[test]
    fn a_host_is_named_only_when_the_counts_show_it() {
        let said = |rows| super::attributions(&finding(rows));
        assert_eq!(said(&[("n1", 0, 14), ("n2", 9, 10)]), ["only on n2: 9 of 10 trials there, 0 of 14 elsewhere"]);
        assert!(said(&[("n1", 1, 40), ("n2", 20, 40)])[0].starts_with("more often on n2"));
        assert!(said(&[("n1", 0, 10), ("n2", 3, 10)]).is_empty());
        assert!(said(&[("n2", 30, 30)]).is_empty());
        assert!(said(&[("n1 n2", 15, 30)]).is_empty());
    }

    #[test]
    fn hosts_are_told_apart_by_the_company_they_keep() {
        assert_eq!(finding(&[("a b", 8, 8), ("a c", 0, 8), ("b c", 8, 8)]).only_on, ["b"]);
        assert_eq!(finding(&[("a", 0, 40), ("b", 20, 20), ("c", 20, 20)]).only_on, ["b", "c"]);
    }
}
