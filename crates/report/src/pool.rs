//! Adds up several records of one job, and keeps their counts apart by commit, host and record.

use crate::shares::failure_rate;
use crate::wording;
use crate::wording::{BOLD, plain};
use crate::{ReportData, Tally};
use hangdog_model::search::short;
use hangdog_model::{Comparison, Event, NamedCounts, Summary, Verdict, words};
use std::path::Path;

#[derive(Default)]
pub struct Pool {
    tally: Tally,
    comparison: Comparison,
    /// Of the latest start, since a record can be resumed on another commit or host.
    commit: String,
    host: String,
}

fn count(rows: &mut Vec<NamedCounts>, name: &str, verdict: Verdict) {
    let at = rows.iter().rposition(|row| row.name == name).unwrap_or(rows.len());
    rows.resize_with(rows.len().max(at + 1), || NamedCounts { name: name.to_owned(), ..NamedCounts::default() });
    rows[at].counts.add(verdict);
}

impl Pool {
    pub fn add(&mut self, record: &Path, mut event: Event) {
        match &mut event {
            Event::Start(start) => {
                let modified = if start.dirty { ", modified" } else { "" };
                self.commit = format!("{}{modified}", start.commit.as_deref().map_or("no commit", short));
                self.host.clone_from(&start.host);
            }
            Event::Trial(trial) => {
                let Comparison { records, commits, hosts } = &mut self.comparison;
                count(records, &record.file_name().unwrap_or_default().to_string_lossy(), trial.verdict);
                count(commits, &self.commit, trial.verdict);
                let own = if trial.hosts.is_empty() { std::slice::from_ref(&self.host) } else { &trial.hosts };
                own.iter().for_each(|host| count(hosts, host, trial.verdict));
                trial.evidence =
                    trial.evidence.as_ref().map(|folder| record.join(folder).to_string_lossy().into_owned());
            }
            Event::Lost(_) | Event::Interrupted(_) | Event::Slot { .. } => {}
            _ => return,
        }
        self.tally.add(&event);
    }

    /// `folder` is the one that the records are in.
    pub fn finish(mut self, folder: &Path) -> ReportData {
        let Comparison { records, commits, hosts } = &mut self.comparison;
        [records, commits, hosts].into_iter().flatten().for_each(|row| row.failure_rate = failure_rate(row.counts));
        let summary = Summary { comparison: Some(self.comparison), ..self.tally.summary(&folder.to_string_lossy()) };
        ReportData::new(&self.tally, summary)
    }
}

/// For a terminal.
pub(crate) fn rates(comparison: &Comparison) -> String {
    let part = |noun: &str, rows: &[NamedCounts]| {
        let row = |row: &NamedCounts| wording::rate_row(plain(&row.name), row.counts, row.failure_rate);
        let table = wording::table("  ", &rows.iter().map(row).collect::<Vec<_>>());
        format!("\n{BOLD}{}{BOLD:#}\n{table}", words::counted(rows.len() as u64, noun))
    };
    part("commit", &comparison.commits) + &part("host", &comparison.hosts) + &part("record", &comparison.records)
}
