//! Which commit brought the failure in, or fixed it?

use super::answers::{self, MOST_SUSPECTS, confidence, sample};
use super::builds::Builds;
use super::context::SearchContext;
use super::driver::{Subject, drive};
use super::past::Past;
use super::source::{BuildSettings, Source};
use crate::git::Range;
use crate::settings::SearchSettings;
use hangdog_model::Trial;
use hangdog_model::answer::{Answer, AnswerOutcome, Suspect};
use hangdog_model::search::{Direction, Outcome, Outlook, Plan, Probe, Stretch, short};
use hangdog_model::words::counted;
use hangdog_search::bisect::{Bisect, Change, Episode};
use hangdog_search::{Conclusion, Engine, History, Obstacle, Problem, SMALLEST_CHANGE, Settings, Stage, Tally};
use hangdog_sys::error::Result;
use hangdog_trial::Job;
use std::collections::{BTreeSet, HashMap};

const NAME: &str = "bisect";
const MOST_COMMITS_LISTED: usize = 500;
const MOST_STRETCHES: usize = 160;

/// What the flags of `hangdog bisect` say, by their names.
#[derive(Clone)]
pub struct BisectSettings {
    pub good: String,
    pub bad: String,
    pub first_parent: bool,
    pub build: BuildSettings,
}

pub struct Planned {
    source: Source,
    plan: Plan,
    range: Range,
}

pub fn plan(settings: &BisectSettings, common: &SearchSettings, past: &Past) -> Result<Planned> {
    let source = Source::open(&settings.build, common)?;
    let (plan, [good, bad]) = source.plan(past.plan(NAME), [("--good", &settings.good), ("--bad", &settings.bad)])?;
    let range = Range::between(&source.repository, &good, &bad, settings.first_parent)?;
    Ok(Planned { source, plan, range })
}

pub fn run(Planned { source, plan, range }: Planned, context: &mut SearchContext) -> Result<Answer> {
    let Range { commits: names, history, presumed, starts_at_fork } = range;
    context.begin(NAME, &plan)?;
    if starts_at_fork {
        context.warn(format!(
            "--good is on another branch, so the good end is {}, where that branch forked",
            short(&names[0])
        ))?;
    }
    let aim = if presumed == Direction::Broke { "brought the failure in" } else { "fixed the failure" };
    context.say(&format!(
        "looking for the commit that {aim}, from {} to {}",
        short(&names[0]),
        short(&names[names.len() - 1])
    ));

    let numbers = names.iter().cloned().zip(0..).collect();
    let has_builds = !source.settings.hooks().is_empty();
    let mut commits = Commits { builds: Builds::new(source, context)?, names, numbers, history, presumed, has_builds };
    commits.builds.warn_of_uncommitted_changes(&commits.names[commits.names.len() - 1], context)?;
    let mut engine = commits.engine(context.settings());
    drive(&mut commits, &mut engine, context)?;
    let mut answer = commits.answer(&engine, presumed, context)?;
    commits.builds.close(&mut answer, context)?;
    Ok(answer)
}

struct Commits {
    builds: Builds<usize>,
    names: Vec<String>,
    numbers: HashMap<String, usize>,
    history: History,
    presumed: Direction,
    has_builds: bool,
}

impl Subject for Commits {
    type Search = Engine<Bisect>;

    fn name(&self) -> &'static str {
        NAME
    }

    fn stage(&mut self) -> &mut Stage<usize> {
        &mut self.builds.stage
    }

    fn store(&self, &commit: &usize) -> Probe {
        Probe::Commit(self.names[commit].clone())
    }

    fn restore(&self, stored: Probe) -> Option<usize> {
        let Probe::Commit(name) = stored else { return None };
        self.numbers.get(&name).copied()
    }

    fn prepare(&mut self, commit: &usize, context: &mut SearchContext) -> Result<Option<Job>> {
        self.builds.prepare(commit, &self.names[*commit], Vec::new(), context)
    }

    fn disturbs(&self, commit: &usize, running: &[&usize]) -> bool {
        self.builds.disturbs(commit, running)
    }

    fn start_over(&self, settings: Settings) -> Option<Engine<Bisect>> {
        Some(self.engine(settings))
    }

    fn judge(&mut self, trial: &Trial, context: &mut SearchContext) -> Result<Outcome> {
        self.builds.after_trial(context)?;
        context.outcome_of(trial)
    }

    fn outlook(&self, engine: &Engine<Bisect>) -> Option<Outlook> {
        let (bisect, all) = (engine.problem(), Vec::from_iter(0..self.names.len()));
        let stretch = |commits: &[usize]| {
            let odds = || commits.iter().map(|&commit| (commit, bisect.probability(commit)));
            let (likeliest, most) = odds().max_by(|a, b| a.1.total_cmp(&b.1))?;
            let tallies = || commits.iter().map(|&commit| bisect.tally(commit));
            Some(Stretch {
                commit: self.short(likeliest).to_owned(),
                commits: commits.len() as u64,
                probability: (odds().map(|(_, share)| share).sum::<f64>() * 1e4).round() / 1e4,
                failures: tallies().map(|tally| u64::from(tally.hits)).sum(),
                trials: tallies().map(|tally| u64::from(tally.decided())).sum(),
                subject: (most >= 0.1).then(|| self.builds.repository.subject(&self.names[likeliest])),
            })
        };
        Some(Outlook { stretches: all.chunks(all.len().div_ceil(MOST_STRETCHES)).filter_map(stretch).collect() })
    }

    fn progress(&self, engine: &Engine<Bisect>) -> String {
        let name = |change: &Change| match change.span[..] {
            [first, .., last] => format!("{} to {}", self.short(first), self.short(last)),
            _ => self.short(change.commit).to_owned(),
        };
        answers::progress(
            engine,
            engine.problem().suspects(3).iter().map(|suspect| (name(&suspect.claim), suspect.probability)),
        )
    }
}

impl Commits {
    fn engine(&self, settings: Settings) -> Engine<Bisect> {
        let bisect = Bisect::new(self.history.clone(), 0, self.presumed);
        Engine::new(if self.has_builds { bisect } else { bisect.without_builds() }, settings)
    }

    fn short(&self, commit: usize) -> &str {
        short(&self.names[commit])
    }

    fn suspect(&self, commit: usize, probability: Option<f64>, bisect: &Bisect) -> Suspect {
        let name = self.names[commit].clone();
        let untested = bisect.obstacle_at(commit).map(|obstacle| match obstacle {
            Obstacle::Skipped => self.builds.failure(&name).unwrap_or("the job exits 125"),
            Obstacle::TooSlow => "it is slower than --timeout",
            Obstacle::FailsOtherwise => "it fails in another way",
        });
        let subject = self.builds.repository.subject(&name);
        let note = untested.map_or(subject.clone(), |why| format!("{subject} (untested: {why})"));
        Suspect { name, probability, note: Some(note) }
    }

    fn answer(&self, engine: &Engine<Bisect>, presumed: Direction, context: &mut SearchContext) -> Result<Answer> {
        let bisect = engine.problem();
        let [bad, good] = bisect.bad_and_good();
        let end = |commit| format!("the {} end {}", if commit == bad { "bad" } else { "good" }, self.short(commit));
        let (mut failing, mut compared) = (bad, Vec::new());
        let mut answer = match engine.conclusion() {
            Some(Conclusion::Found { claim, confidence, confirmation }) => {
                failing = if claim.direction == Direction::Broke { claim.commit } else { claim.parents[0] };
                compared.extend([claim.commit].iter().chain(&claim.parents).map(|&commit| &*self.names[commit]));
                if claim.direction != presumed {
                    context.warn("the end given as --good fails more often than the one given as --bad".into())?;
                }
                self.found(claim, *confidence, confirmation, bisect)
            }
            Some(Conclusion::NoChange { confidence: probability, ends }) => {
                let summary =
                    format!("both ends fail, and the bad one not {SMALLEST_CHANGE} times as often as the good one");
                let hints = ["try an older --good", "check that the job runs the code of the tree it is started in"];
                let evidence = vec![sample(end(bad), ends[0]), sample(end(good), ends[1])];
                let base = answers::inconclusive(summary, &hints);
                Answer { outcome: AnswerOutcome::NoChange, confidence: confidence(*probability), evidence, ..base }
            }
            Some(&Conclusion::Blocked(obstacle)) => {
                let commit = if bisect.obstacle_at(bad).is_some() { bad } else { good };
                let mut answer = answers::blocked(&end(commit), obstacle, self.builds.failure(&self.names[commit]));
                if obstacle != Obstacle::TooSlow {
                    let remedy = self.builds.remedy();
                    answer
                        .hints
                        .push(format!("if that commit is at fault, choose another for that end, or use {remedy}"));
                }
                answer
            }
            _ => answers::without_cause(engine, &end(bad), bisect.tally(bad), context),
        };
        if answer.outcome == AnswerOutcome::Inconclusive {
            answer.evidence = [bad, good].map(|commit| sample(end(commit), bisect.tally(commit))).into();
        }
        if answers::has_leads(engine) {
            self.add_leads(&mut answer, bisect);
        }
        self.builds.warn_of_patches(&compared, context)?;
        answer.reproduce = Some(context.reproduce(
            self.builds.steps_to(&self.names[failing], &Vec::new()),
            &Vec::new(),
            context.command(),
        )?);
        Ok(answer)
    }

    fn found(&self, change: &Change, probability: f64, confirmation: &[Tally], bisect: &Bisect) -> Answer {
        let did = match change.direction {
            Direction::Broke if change.parents.iter().any(|&parent| bisect.tally(parent).hits > 0) => {
                "made the failure more frequent"
            }
            Direction::Broke => "brought the failure in",
            Direction::Fixed if bisect.tally(change.commit).hits > 0 => "made the failure rarer",
            Direction::Fixed => "fixed the failure",
        };
        let is_slow = |&commit: &usize| bisect.obstacle_at(commit) == Some(Obstacle::TooSlow);
        let remedy = if change.span.iter().any(is_slow) { "a longer --timeout" } else { self.builds.remedy() };
        let mut answer = match change.span.len() {
            1 if change.parents.len() > 1 => Answer::new(
                AnswerOutcome::Found,
                format!("the merge {} {did}, which neither side did alone", self.short(change.commit)),
            ),
            1 => Answer::new(AnswerOutcome::Found, format!("commit {} {did}", self.short(change.commit))),
            count => Answer {
                hints: vec![format!("to make the untested commits run, use {remedy}")],
                ..Answer::new(
                    AnswerOutcome::Range,
                    format!("one of {} {did}; all but the last cannot be tested", counted(count as u64, "commit")),
                )
            },
        };
        answer.summary += &self.earlier_episodes(change, bisect);
        if let count @ 2.. = bisect.longest_unchecked(change) {
            let hint =
                format!("had that been undone and redone within {count} commits, the search could have missed it");
            answer.hints.extend((count * 16 > self.names.len()).then_some(hint));
        }
        let parents = change.parents.iter().map(|&parent| format!("{} before it", self.short(parent)));
        let arms = [self.short(change.commit).to_owned()].into_iter().chain(parents);
        answer.evidence = arms.zip(confirmation).map(|(name, &tally)| sample(name, tally)).collect();
        let sides = ["all commits that hold it", "all that do not"];
        answer.evidence.extend(answers::totals(sides, bisect.support(change)));
        answer.commits = change.span.iter().map(|&commit| self.names[commit].clone()).collect();
        answer.suspects = change.span.iter().map(|&commit| self.suspect(commit, None, bisect)).collect();
        Answer { confidence: confidence(probability), direction: Some(change.direction), ..answer }
    }

    fn earlier_episodes(&self, change: &Change, bisect: &Bisect) -> String {
        let tell = |Episode { began, over_by }: &Episode| {
            let (first, last) = (self.short(began.commit), self.short(*over_by));
            match began.direction {
                Direction::Broke => format!("; it had come before, with {first}, and was gone by {last}"),
                Direction::Fixed => format!("; it had gone before, with {first}, and was back by {last}"),
            }
        };
        match bisect.earlier_failure(change).filter(|_| bisect.episodes().is_empty()) {
            Some(commit) => format!("; it had been there before, at {}, and had gone again", self.short(commit)),
            None => bisect.episodes().iter().map(tell).collect(),
        }
    }

    /// Early on, no commit stands out, so the stretch that holds most of the suspicion is given too.
    fn add_leads(&self, answer: &mut Answer, bisect: &Bisect) {
        let (mut commits, mut probability) = (BTreeSet::new(), 0.0);
        let leads = bisect.suspects(usize::MAX);
        for lead in leads.iter().take_while(|lead| lead.claim.direction == leads[0].claim.direction) {
            if probability < 0.95 * (1.0 - bisect.no_change_probability()) {
                probability += lead.probability;
                commits.extend(&lead.claim.span);
                if answer.suspects.len() < MOST_SUSPECTS {
                    answer.suspects.push(self.suspect(lead.claim.commit, confidence(lead.probability), bisect));
                }
            }
        }
        if let (Some(&first), Some(&last), 2..) = (commits.first(), commits.last(), commits.len()) {
            let (count, from, to) = (commits.len(), self.short(first), self.short(last));
            let chance = (probability.min(0.99) * 100.0).floor();
            answer.summary +=
                &format!("; the chance is {chance}% that it is one of {count} commits from {from} to {to}");
        }
        if commits.len() > MOST_COMMITS_LISTED {
            answer.commits = answer.suspects.iter().map(|suspect| suspect.name.clone()).collect();
        } else {
            answer.commits = commits.into_iter().map(|commit| self.names[commit].clone()).collect();
            answer.confidence = confidence(probability);
        }
    }
}
