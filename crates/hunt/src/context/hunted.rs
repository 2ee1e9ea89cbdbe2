//! Which failure is hunted, and what a trial says of it.

use super::SearchContext;
use crate::shell;
use hangdog_model::Signature;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::search::{Outcome, SearchEvent};
use hangdog_model::{Event, Exit, Trial, Verdict, exit_code, words};
use hangdog_search::Circumstances;
use hangdog_sys::error::Result;
use regex::Regex;

/// The exit status with which a job says that it cannot be tested, as for `git bisect run`.
const CANNOT_BE_TESTED: i32 = 125;

/// Whether a failure says something of the job, and is neither a skip nor the doing of chaos.
fn is_telling(signature: &Signature) -> bool {
    signature.exit_code() != Some(CANNOT_BE_TESTED) && !signature.is_artefact()
}

impl SearchContext<'_> {
    pub fn is_hunted(&self, signature: &Signature) -> bool {
        match &self.settings.hunted {
            // A pattern as loose as `.` must not turn slow trials into failures.
            Some(pattern) => {
                pattern.is_match(signature) && (!signature.is_of(Verdict::Slow) || pattern.as_str().contains("slow"))
            }
            None => self.past.hunted.as_ref() == Some(signature),
        }
    }

    /// Whether a failure is the hunted one, or could yet become so.
    pub fn may_hunt(&self, signature: &Signature) -> bool {
        let is_open = self.settings.hunted.is_none() && self.past.hunted.is_none();
        is_telling(signature) && (is_open || self.is_hunted(signature))
    }

    /// Makes it the hunted one, unless there is one.
    pub fn hunt(&mut self, signature: &Signature) -> Result<()> {
        if self.settings.hunted.is_some() || self.past.hunted.is_some() {
            return Ok(());
        }
        self.past.hunted = Some(signature.to_owned());
        self.record(SearchEvent::Hunting { signature: signature.to_owned() })
    }

    pub fn is_skipped(trial: &Trial) -> bool {
        // A launcher hides the status of its ranks, which the signature still shows.
        trial.exit == Some(Exit::Code(CANNOT_BE_TESTED))
            || trial.finding.as_ref().is_some_and(|finding| finding.signature.exit_code() == Some(CANNOT_BE_TESTED))
    }

    /// The first failure becomes the hunted one, unless one was asked for.
    pub fn outcome_of(&mut self, trial: &Trial) -> Result<Outcome> {
        let Some(finding) = &trial.finding else { return Ok(Outcome::Miss) };
        // The job's own timeouts run on while it is suspended. hangdog's do not, so a hang stands.
        let may_be_our_doing = trial.disturbed && matches!(trial.verdict, Verdict::Fail | Verdict::Crash);
        if Self::is_skipped(trial) {
            return Ok(Outcome::Skip);
        } else if finding.signature.is_artefact() || may_be_our_doing {
            return Ok(Outcome::Other);
        }
        let (signature, is_failure) = (&finding.signature, trial.verdict.is_failure());
        if is_failure && self.settings.hunted.is_none() && self.past.hunted.is_none() {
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
    fn warn_if_commoner(&mut self, signature: &Signature) -> Result<()> {
        let Some(hunted) = &self.past.hunted else { return Ok(()) };
        let [hits, others] = [hunted, signature].map(|signature| self.session.state().tally.count_of(signature));
        if others < 5 * hits {
            return Ok(());
        }
        self.warn(format!(
            "{signature} is far commoner than the hunted {hunted}; if you meant that, start again with --match {}",
            shell::quoted(&**signature)
        ))
    }

    /// As `--match` takes it.
    pub fn hunted_pattern(&self) -> Option<String> {
        let exactly = |signature: &Signature| format!("^{}$", regex::escape(signature).replace(r"\-", "-"));
        self.settings.hunted.as_ref().map(Regex::to_string).or(self.past.hunted.as_ref().map(exactly))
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
        let hints = vec!["a shorter --patience, or a longer --timeout, lets such a stall be called".to_owned()];
        Answer { hints, ..Answer::new(AnswerOutcome::Inconclusive, summary) }
    }

    /// Where and when the record's trials passed, or showed the hunted failure.
    pub(super) fn circumstances(&self) -> Result<Circumstances> {
        let mut circumstances = Circumstances::default();
        hangdog_record::read(self.record_folder(), |event| {
            let Event::Trial(trial) = event else { return };
            let is_hunted = trial.finding.as_ref().is_some_and(|finding| self.may_hunt(&finding.signature));
            if trial.verdict == Verdict::Pass || trial.verdict.is_failure() && is_hunted {
                circumstances.tell(&trial, self.place_of(&trial));
            }
        })?;
        Ok(circumstances)
    }

    /// Records the answer, with all that should be said beside it.
    pub(super) fn publish(&self, answer: Answer) -> Result<()> {
        let mut answer = self.unless_left_hanging(answer);
        let mut findings = self.session.state().tally.summary("").findings;
        findings.retain(|group| !group.interrupted);
        let (hunted, others): (Vec<_>, Vec<_>) =
            findings.iter().partition(|group| self.is_hunted(&group.first.signature));
        let rivals =
            others.iter().filter(|other| other.first.verdict.is_failure() && is_telling(&other.first.signature));
        if let Some(rival) =
            rivals.max_by_key(|other| other.count).filter(|_| answer.outcome.exit_code() == exit_code::UNDECIDED)
        {
            let (signature, trials) = (&rival.first.signature, words::counted(rival.count, "trial"));
            answer.hints.push(format!(
                "{signature} was counted apart, in {trials}; to hunt that, give --match {}",
                shell::quoted(&**signature)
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
        self.circumstances()?.qualify(&mut answer, self.settings.trial.reset.is_some());
        self.record(SearchEvent::Answer(Box::new(answer)))
    }
}
