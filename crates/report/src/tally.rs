//! Adds up a record's events, one at a time and in bounded memory.

use crate::course::Course;
use crate::secrets::Secrets;
use crate::shares::{failure_rate, rate};
use hangdog_model::Signature;
use hangdog_model::answer::Answer;
use hangdog_model::search::SearchEvent;
use hangdog_model::{
    Counts, End, Event, FORMAT, Finding, FindingGroup, Note, NoteGroup, NoteKind, Site, SlotCounts, SlowCause, Spread,
    Start, StressSummary, Summary, TestCounts, Trial, Verdict, telling_frame,
};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const MOST_SITES: usize = 200;
const MOST_ITERATIONS: usize = 100_000;
const MOST_INTERRUPTED: usize = 8;
const MOST_NOTES: usize = 50;
const MOST_TESTS: usize = 100_000;
#[derive(Default)]
struct Group {
    group: FindingGroup,
    sites: BTreeMap<String, u64>,
    iterations: Vec<u64>,
}

#[derive(Default)]
pub struct Tally {
    /// The first.
    pub start: Option<Start>,
    pub counts: Counts,
    pub last_number: u64,
    pub elapsed_seconds: f64,
    pub has_ended: bool,
    pub(crate) course: Course,
    pub chaos: hangdog_search::chaos::Scores,
    pub secrets: Secrets,
    end: End,
    answer: Option<Answer>,
    stress: Option<StressSummary>,
    link: Option<hangdog_model::LinkSummary>,
    groups: BTreeMap<Signature, Group>,
    /// The stalls of trials that were interrupted.
    interrupted: Vec<FindingGroup>,
    slots: BTreeMap<u32, Counts>,
    slot_environments: BTreeMap<u32, BTreeMap<String, String>>,
    hosts: crate::hosts::HostTally,
    devices: crate::devices::DeviceTally,
    tests: BTreeMap<String, Counts>,
    test_messages: BTreeMap<String, String>,
    /// Those that the first trial did not come to, less those that a later one did.
    unrun_tests: Vec<String>,
    notes: Vec<NoteGroup>,
}

/// The finest account of where a finding struck that does not vary by chance.
fn site(finding: &Finding) -> Option<String> {
    let frames: BTreeSet<String> =
        finding.culprits.iter().filter_map(|culprit| Some(telling_frame(&culprit.stack)?.site())).collect();
    let frames = frames.into_iter().take(3).collect::<Vec<_>>().join(", ");
    let parts = [
        finding.position.test.clone(),
        finding.position.step.clone(),
        Some(frames).filter(|frames| !frames.is_empty()),
    ];
    parts.into_iter().flatten().reduce(|outer, inner| format!("{outer}: {inner}"))
}

/// Some kinds cover several matters, which only their words tell apart.
fn are_alike(one: &Note, other: &Note) -> bool {
    let is_broad = matches!(one.kind, NoteKind::Evidence | NoteKind::Chaos | NoteKind::Other);
    let [words, other_words] = [one, other].map(|note| note.summary.chars().filter(|it| !it.is_ascii_digit()));
    (one.kind, &one.test) == (other.kind, &other.test) && (!is_broad || words.eq(other_words))
}

impl Tally {
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Start(start) => {
                let words = start.arguments.iter().map(|word| word.to_os_string().to_string_lossy().into_owned());
                self.secrets.learn_from_words(&Vec::from_iter(words));
            }
            Event::Slot { environment, .. } => {
                environment.iter().for_each(|(name, value)| self.secrets.learn(name, value))
            }
            _ => {}
        }
        self.add_masked(self.secrets.mask(event).as_ref().unwrap_or(event));
    }

    fn add_masked(&mut self, event: &Event) {
        match event {
            Event::Start(start) => {
                self.start.get_or_insert_with(|| (**start).clone());
                (self.end, self.answer, self.has_ended) = Default::default();
            }
            Event::Trial(trial) => self.add_trial(trial),
            Event::Interrupted(trial) => self.add_interrupted(trial),
            Event::Lost(lost) => {
                self.last_number = self.last_number.max(lost.number);
                self.hosts.add_lost(lost);
            }
            Event::Note { note, .. } => self.add_note(note, self.last_number.max(1)),
            Event::Slot { slot, environment } => drop(self.slot_environments.insert(*slot, environment.clone())),
            Event::Clock { elapsed_seconds } => self.elapsed_seconds = *elapsed_seconds,
            Event::Stress(stress) => self.stress = Some((**stress).clone()),
            Event::Link(link) => self.link = Some((**link).clone()),
            Event::End(end) => (self.end, self.has_ended) = (end.clone(), true),
            Event::Search(SearchEvent::Answer(answer)) => self.answer = Some((**answer).clone()),
            Event::Search(event) => self.course.add_search(event),
            Event::Unknown => {}
        }
    }

    /// How many trials have had this signature.
    pub fn count_of(&self, signature: &Signature) -> u64 {
        self.groups.get(signature).map_or(0, |group| group.group.count)
    }

    pub fn has_failure(&self, is_such: impl Fn(&Signature) -> bool) -> bool {
        self.groups.iter().any(|(signature, group)| group.group.first.verdict.is_failure() && is_such(signature))
    }

    /// Those at which the trials of a signature struck, sorted.
    pub(crate) fn iterations_of(&self, signature: &Signature) -> Vec<u64> {
        let mut sorted = self.groups.get(signature).map(|group| group.iterations.clone()).unwrap_or_default();
        sorted.sort_unstable();
        sorted
    }

    /// How many trials hangdog ended while nothing was seen at work in them, without calling them hung.
    pub fn trials_left_waiting(&self) -> u64 {
        let is_waiting = |group: &&FindingGroup| group.first.cause == Some(SlowCause::Unknown);
        let timed_out = self.groups.values().map(|group| &group.group).filter(is_waiting).map(|group| group.count);
        self.interrupted.len() as u64 + timed_out.sum::<u64>()
    }

    fn add_note(&mut self, note: &Note, trial: u64) {
        let has_room = self.notes.len() < MOST_NOTES;
        match self.notes.iter_mut().find(|known| are_alike(&known.first, note)) {
            Some(known) => known.count += 1,
            None if has_room => self.notes.push(NoteGroup { first: note.clone(), count: 1, first_trial: trial }),
            None => {}
        }
    }

    fn add_interrupted(&mut self, trial: &Trial) {
        self.last_number = self.last_number.max(trial.number);
        for note in &trial.notes {
            self.add_note(note, trial.number);
        }
        if let Some(finding) = trial.finding.clone().filter(|_| self.interrupted.len() < MOST_INTERRUPTED) {
            let (first_trial, evidence) = (trial.number, trial.evidence.clone());
            let group = FindingGroup { first: finding, first_trial, evidence, ..FindingGroup::default() };
            self.interrupted.push(FindingGroup { interrupted: true, ..group });
        }
    }

    fn add_trial(&mut self, trial: &Trial) {
        self.course.add_trial(trial);
        self.counts.add(trial.verdict);
        self.chaos.add(trial);
        self.last_number = self.last_number.max(trial.number);
        self.slots.entry(trial.slot).or_default().add(trial.verdict);
        self.hosts.add(trial);
        self.devices.add(trial);
        if self.counts.total() == 1 {
            self.unrun_tests.clone_from(&trial.unrun_tests);
        } else if !trial.tests.is_empty() {
            let still = BTreeSet::from_iter(&trial.unrun_tests);
            self.unrun_tests.retain(|test| still.contains(test));
        }
        let mut overflow = None;
        for test in &trial.tests {
            if self.tests.len() < MOST_TESTS || self.tests.contains_key(test.key()) {
                self.tests.entry(test.key().to_owned()).or_default().add(test.verdict);
                let is_struck =
                    |it: &&Finding| it.position.test.as_ref() == Some(&test.id) && it.verdict != Verdict::Fail;
                let message = trial.finding.as_ref().filter(is_struck).map(|it| &it.summary).or(test.message.as_ref());
                if let Some(message) = message {
                    self.test_messages.entry(test.key().to_owned()).or_insert_with(|| message.clone());
                }
            } else {
                let note = || Note::new(NoteKind::Other, format!("only the first {MOST_TESTS} tests have rates"));
                overflow.get_or_insert_with(note);
            }
        }
        for note in trial.notes.iter().chain(&overflow) {
            self.add_note(note, trial.number);
        }
        let Some(finding) = &trial.finding else { return };
        let Group { group, sites, iterations } = self.groups.entry(finding.signature.clone()).or_default();
        if group.count == 0 {
            self.course.add_first(trial);
            (group.first, group.first_trial, group.evidence) = (finding.clone(), trial.number, trial.evidence.clone());
        }
        group.count += 1;
        if let Some(site) = site(finding).filter(|site| sites.len() < MOST_SITES || sites.contains_key(site)) {
            *sites.entry(site).or_default() += 1;
        }
        iterations.extend(finding.position.iteration.filter(|_| iterations.len() < MOST_ITERATIONS));
    }

    pub fn summary(&self, record: &str) -> Summary {
        let mut findings: Vec<FindingGroup> = self.groups.values().map(|group| self.sum_up(group)).collect();
        findings.sort_by_key(|group| {
            (Reverse((group.first.verdict, group.first.certainty, group.count)), group.first_trial)
        });
        let slots = self.slots.iter().filter(|_| self.slots.len() > 1);
        // Most of a large suite's tests have the same counts, and an exact interval is dear.
        let mut rates = BTreeMap::new();
        let of_test = |(test, &counts): (&String, &Counts)| {
            let rate = rates.entry((counts.failures(), counts.decided())).or_insert_with(|| failure_rate(counts));
            TestCounts {
                test: test.clone(),
                counts,
                failure_rate: *rate,
                message: self.test_messages.get(test).cloned(),
            }
        };
        let mut tests: Vec<TestCounts> = self.tests.iter().map(of_test).collect();
        tests.sort_by_key(|test| Reverse((test.counts.failures(), test.counts.slow)));
        let start = self.start.clone().unwrap_or_default();
        let mut summary = Summary {
            format: FORMAT,
            command: start.command,
            record: record.to_owned(),
            seed: start.seed,
            counts: self.counts,
            failure_rate: failure_rate(self.counts),
            findings,
            slots: slots
                .map(|(&slot, &counts)| SlotCounts {
                    slot,
                    environment: self.slot_environments.get(&slot).cloned().unwrap_or_default(),
                    counts,
                    failure_rate: failure_rate(counts),
                })
                .collect(),
            tests,
            unrun_tests: self.unrun_tests.clone(),
            notes: self.notes.clone(),
            answer: self.answer.clone(),
            chaos: crate::chaos::sum_up(&self.chaos),
            stress: self.stress.clone(),
            link: self.link.clone(),
            end: self.end.clone(),
            ..Summary::default()
        };
        // The hangs of one watched job are no trials of it, and so have no rate.
        if summary.command == "watch" {
            summary.failure_rate = None;
            summary.findings.iter_mut().for_each(|group| group.rate = None);
        }
        self.hosts.complete(&mut summary);
        self.devices.complete(&mut summary);
        summary.findings.extend(self.interrupted.iter().cloned());
        summary
    }

    fn sum_up(&self, Group { group, sites, .. }: &Group) -> FindingGroup {
        let mut sites: Vec<Site> = sites.iter().map(|(site, &count)| Site { site: site.clone(), count }).collect();
        sites.sort_by_key(|site| Reverse(site.count));
        let sorted = self.iterations_of(&group.first.signature);
        let iterations = sorted.last().map(|&max| Spread { min: sorted[0], median: sorted[sorted.len() / 2], max });
        let trials = self.counts.chances_of(group.first.verdict);
        FindingGroup { rate: rate(group.count, trials), sites, iterations, ..group.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::TestRun;

    #[test]
    fn tests_past_the_limit_are_said_to_have_no_rates() {
        let tests = (0..=MOST_TESTS).map(|id| TestRun { id: id.to_string(), ..TestRun::default() }).collect();
        let mut tally = Tally::default();
        tally.add_trial(&Trial { tests, ..Trial::default() });
        assert_eq!(tally.tests.len(), MOST_TESTS);
        assert_eq!(tally.notes[0].first.summary, "only the first 100000 tests have rates");
    }

    #[test]
    fn one_note_does_not_hide_another_of_its_kind() {
        let said = ["--on-hang exited with status 1", "--collect a matched no file", "--on-hang exited with status 20"];
        let notes = said.map(|summary| Note::new(NoteKind::Evidence, summary.to_owned())).into();
        let mut tally = Tally::default();
        tally.add_trial(&Trial { notes, ..Trial::default() });
        let groups = Vec::from_iter(tally.notes.iter().map(|note| (&*note.first.summary, note.count)));
        assert_eq!(groups, [(said[0], 2), (said[1], 1)]);
    }

    #[test]
    fn an_impossible_count_gets_no_interval() {
        assert_eq!(rate(5, u64::MAX), None);
    }
}
