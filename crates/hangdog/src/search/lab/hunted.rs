//! Which failure is hunted, and what a trial says of it.

use super::Lab;
use crate::error::Result;
use crate::search::answers;
use crate::search::doubts::Circumstances;
use crate::search::shell;
use hangdog_judge::is_artefact;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::search::{Outcome, SearchEvent};
use hangdog_model::{Exit, Trial, Verdict, exit_code, words};
use regex::Regex;

/// As for `git bisect run`.
const CANNOT_BE_TESTED: Exit = Exit::Code(125);
const SIGNATURE_OF_A_SKIP: &str = "fail:exit-125";

impl Lab<'_> {
    pub fn is_hunted(&self, signature: &str) -> bool {
        match &self.options.hunted {
            // A pattern as loose as `.` must not turn slow trials into failures.
            Some(pattern) => {
                pattern.is_match(signature) && (!signature.starts_with("slow:") || pattern.as_str().contains("slow"))
            }
            None => self.past.hunted.as_deref() == Some(signature),
        }
    }

    /// Whether a failure is the hunted one, or could yet become so.
    pub fn may_hunt(&self, signature: &str) -> bool {
        let is_open = self.options.hunted.is_none() && self.past.hunted.is_none();
        signature != SIGNATURE_OF_A_SKIP && !is_artefact(signature) && (is_open || self.is_hunted(signature))
    }

    /// Makes it the hunted one, unless there is one.
    pub fn hunt(&mut self, signature: &str) -> Result<()> {
        if self.options.hunted.is_some() || self.past.hunted.is_some() {
            return Ok(());
        }
        self.past.hunted = Some(signature.to_owned());
        self.record(SearchEvent::Hunting { signature: signature.to_owned() })
    }

    pub fn is_skipped(trial: &Trial) -> bool {
        // A launcher hides the status of its ranks, which the signature still shows.
        trial.exit == Some(CANNOT_BE_TESTED)
            || trial.finding.as_ref().is_some_and(|finding| finding.signature == SIGNATURE_OF_A_SKIP)
    }

    /// The first failure becomes the hunted one, unless one was asked for.
    pub fn outcome_of(&mut self, trial: &Trial) -> Result<Outcome> {
        let Some(finding) = &trial.finding else { return Ok(Outcome::Miss) };
        // The job's own timeouts run on while it is suspended. hangdog's do not, so a hang stands.
        let may_be_our_doing = trial.disturbed && matches!(trial.verdict, Verdict::Fail | Verdict::Crash);
        if Self::is_skipped(trial) {
            return Ok(Outcome::Skip);
        } else if is_artefact(&finding.signature) || may_be_our_doing {
            return Ok(Outcome::Other);
        }
        let (signature, is_failure) = (&finding.signature, trial.verdict.is_failure());
        if is_failure && self.options.hunted.is_none() && self.past.hunted.is_none() {
            self.hunt(signature)?;
            self.say(&format!(
                "hunting {signature}, the first failure seen ({}); --match chooses another",
                finding.summary
            ));
        } else if self.session.state().tally.count_of(signature) == 1 {
            let role = if self.is_hunted(signature) { "hunting" } else { "counting apart" };
            self.say(&format!("{role} {signature}: {}", finding.summary));
        }
        if is_failure {
            self.warn_if_commoner(signature)?;
        }
        Ok(match (self.is_hunted(signature), is_failure) {
            (true, _) => Outcome::Hit,
            (false, true) => Outcome::Other,
            (false, false) => Outcome::Slow,
        })
    }

    /// The first failure may have been a rare bystander, which would take very long to come to nothing.
    fn warn_if_commoner(&mut self, signature: &str) -> Result<()> {
        let Some(hunted) = &self.past.hunted else { return Ok(()) };
        let [hits, others] = [hunted, signature].map(|signature| self.session.state().tally.count_of(signature));
        if others < 5 * hits {
            return Ok(());
        }
        self.warn(format!(
            "{signature} is far commoner than the hunted {hunted}; if you meant that, start again with --match {}",
            shell::quoted(signature)
        ))
    }

    /// As `--match` takes it.
    pub fn hunted_pattern(&self) -> Option<String> {
        let exactly = |signature: &String| format!("^{}$", regex::escape(signature).replace(r"\-", "-"));
        self.options.hunted.as_ref().map(Regex::to_string).or(self.past.hunted.as_ref().map(exactly))
    }

    /// A failure cannot be called absent while a trial was ended in a stall that may have been it.
    pub fn unless_left_hanging(&self, answer: Answer) -> Answer {
        let stalled = self.session.state().tally.trials_left_waiting();
        if answer.outcome != AnswerOutcome::NotReproduced || stalled == 0 {
            return answer;
        }
        let summary = format!(
            "no trial failed, but hangdog ended {} in which nothing was at work, too soon to call a hang",
            words::counted(stalled, "trial")
        );
        answers::inconclusive(summary, &["a shorter --patience, or a longer --timeout, lets such a stall be called"])
    }

    /// Records the answer, with all that should be said beside it.
    pub(super) fn publish(&self, answer: Answer) -> Result<()> {
        let mut answer = self.unless_left_hanging(answer);
        let mut findings = self.session.state().tally.summary("").findings;
        findings.retain(|group| !group.interrupted);
        let (hunted, others): (Vec<_>, Vec<_>) =
            findings.iter().partition(|group| self.is_hunted(&group.first.signature));
        let rivals = others.iter().filter(|other| {
            other.first.verdict.is_failure()
                && other.first.signature != SIGNATURE_OF_A_SKIP
                && !is_artefact(&other.first.signature)
        });
        if let Some(rival) =
            rivals.max_by_key(|other| other.count).filter(|_| answer.outcome.exit_code() == exit_code::UNDECIDED)
        {
            let (signature, trials) = (&rival.first.signature, words::counted(rival.count, "trial"));
            answer.hints.push(format!(
                "{signature} was counted apart, in {trials}; to hunt that, give --match {}",
                shell::quoted(signature)
            ));
        }
        answer.hunted = hunted.iter().map(|group| group.first.signature.clone()).collect();
        answer.warnings = self.past.warnings.clone();
        let slow: u64 = others.iter().filter(|other| !other.first.verdict.is_failure()).map(|other| other.count).sum();
        if slow * 10 > self.trials_run() && slow < self.trials_run() {
            answer.warnings.push(format!(
                "{} still working at --timeout, and not counted as hangs",
                words::counted(slow, "trial")
            ));
        }
        Circumstances::read(self)?.qualify(&mut answer, self.options.trial.reset.is_some());
        self.record(SearchEvent::Answer(Box::new(answer)))
    }
}
