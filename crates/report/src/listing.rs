//! A record's row in `hangdog list`.

use crate::data::ReportData;
use hangdog_model::inventory::Listed;

impl ReportData {
    pub fn listed(&self) -> Listed {
        let (summary, (_, sentence)) = (&self.summary, crate::pages::opening::verdict(self));
        let verdict = match &summary.answer {
            Some(answer) if self.expects_failures() => answer.outcome.name(),
            None if self.expects_failures() => "no-answer",
            _ if summary.counts.total() == 0 => "no-verdict",
            _ => summary.counts.worst().name(),
        };
        Listed {
            record: summary.record.clone(),
            command: summary.command.clone(),
            started: self.start.started.clone(),
            verdict: verdict.to_owned(),
            summary: sentence,
            counts: summary.counts,
            unfinished: summary.unfinished,
            interrupted_by: summary.end.interrupted_by,
            error: summary.end.error.clone(),
            job: self.job(),
        }
    }
}
