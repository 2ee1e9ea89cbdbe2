//! Which few of a list's ops, tests or arguments does the failure need?

use super::answers::{self, MOST_SUSPECTS, confidence, sample};
use super::context::SearchContext;
use super::driver::{Subject, drive};
use super::items::command_with;
use super::lists::read_lines;
use super::past::Past;
use super::placeholders::mentions;
use super::pytest;
use crate::settings::SearchSettings;
use hangdog_model::Trial;
use hangdog_model::answer::{Answer, AnswerOutcome, Suspect};
use hangdog_model::search::{Outcome, Plan, Probe, Sublist};
use hangdog_model::words::{clipped, counted};
use hangdog_search::shrink::Shrink;
use hangdog_search::{Conclusion, Engine, Settings, Stage, Tally};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(crate) const SECOND_CAUSE: &str = "; there is a second cause";
const NAME: &str = "shrink";
/// The search over a whole test suite, until it is known which test is the victim.
const NAME_WITHOUT_VICTIM: &str = "shrink-suite";
/// Half of what Linux allows with its usual stack, leaving the rest to the environment and to launchers.
const MOST_ARGUMENT_BYTES: usize = 1 << 20;
const MOST_BYTES_IN_ONE_ARGUMENT: usize = (128 << 10) - 1;

/// What the flags of `hangdog shrink` say, by their names.
#[derive(Clone)]
pub struct ShrinkSettings {
    pub items: Option<PathBuf>,
    pub pytest: bool,
    pub victim: Option<String>,
}

pub enum Planned {
    Known(Plan),
    ToCollect { victim: Option<String> },
}

pub(super) fn recorded_plan(past: &Past) -> Option<Plan> {
    past.plan(NAME).or_else(|| past.plan(NAME_WITHOUT_VICTIM))
}

pub fn plan(settings: &ShrinkSettings, common: &SearchSettings, past: &Past) -> Result<Planned> {
    common.check_program(false)?;
    Ok(match (recorded_plan(past), &settings.items) {
        (Some(plan), _) => Planned::Known(plan),
        (None, Some(file)) => Planned::Known(Plan { items: read_items(file, &common.command)?, ..Plan::default() }),
        (None, None) => Planned::ToCollect { victim: settings.victim.clone() },
    })
}

pub fn run(planned: Planned, context: &mut SearchContext) -> Result<Answer> {
    let mut plan = match planned {
        Planned::Known(plan) => plan,
        Planned::ToCollect { victim } => pytest::collect(victim.as_deref(), context)?,
    };
    loop {
        let name = if plan.suite.is_some() && plan.victim.is_none() { NAME_WITHOUT_VICTIM } else { NAME };
        context.begin(name, &plan)?;
        let mut items = Items { name, plan, stage: Stage::with_slots(1), struck: Vec::new() };
        let mut engine = items.engine(context.settings());
        drive(&mut items, &mut engine, context)?;
        let Some(victim) = items.steady_victim().cloned() else { return items.answer(&engine, context) };
        context.say(&format!("the victim is {victim}; --victim chooses another"));
        plan = pytest::before(&victim, items.plan)?;
    }
}

pub(super) fn read_items(file: &Path, command: &[OsString]) -> Result<Vec<String>> {
    if let Some(argument) = command.iter().find(|&argument| argument != "{items}" && mentions(argument, "items")) {
        let problem = format!(
            "{{items}} must be an argument of its own, not part of `{}`, so that no shell reads the items",
            argument.display()
        );
        return Err(Error::usage(problem).hint(r#"write sh -c '... "$@"' sh {items}, or use {items_file}"#));
    }
    let as_arguments = command.iter().any(|argument| argument == "{items}");
    if !as_arguments && !command.iter().any(|argument| mentions(argument, "items_file")) {
        return Err(Error::usage("the command has neither {items} nor {items_file}")
            .hint("put one of them where the list belongs"));
    }
    let items: Vec<String> = read_lines("--items", file)?.into_iter().map(|(_, item)| item).collect();
    let bytes: usize = items.iter().map(|item| item.len() + 1 + size_of::<usize>()).sum();
    if as_arguments && (bytes > MOST_ARGUMENT_BYTES || items.iter().any(|item| item.len() > MOST_BYTES_IN_ONE_ARGUMENT))
    {
        return Err(
            Error::usage("the items are too long for a command line").hint("let the job read them from {items_file}")
        );
    }
    Ok(items)
}

struct Items {
    name: &'static str,
    plan: Plan,
    stage: Stage<Sublist>,
    /// The tests in which the first two failures struck.
    struck: Vec<Option<String>>,
}

impl Subject for Items {
    type Search = Engine<Shrink>;

    fn name(&self) -> &'static str {
        self.name
    }

    fn stage(&mut self) -> &mut Stage<Sublist> {
        &mut self.stage
    }

    fn store(&self, list: &Sublist) -> Probe {
        Probe::Items(list.clone())
    }

    fn restore(&self, stored: Probe) -> Option<Sublist> {
        let Probe::Items(list) = stored else { return None };
        let exists = list.positions().all(|item| item < self.plan.items.len());
        exists.then(|| Sublist::new(list.prefix, list.extra))
    }

    fn prepare(&mut self, list: &Sublist, context: &mut SearchContext) -> Result<Option<Job>> {
        let slot = context.pool.next_slot().unwrap_or(0);
        let (items, file) = (self.named(list), context.record_folder().join(format!("items-in-trial-{slot}.txt")));
        let job = match self.plan.suite {
            Some(_) => pytest::running(&items, &file, context)?,
            None => context.job(&command_with(&items, &file, context.command())?, Vec::new()),
        };
        Ok(Some(job))
    }

    fn disturbs(&self, _: &Sublist, _: &[&Sublist]) -> bool {
        false
    }

    fn start_over(&self, settings: Settings) -> Option<Engine<Shrink>> {
        Some(self.engine(settings))
    }

    fn judge(&mut self, trial: &Trial, context: &mut SearchContext) -> Result<Outcome> {
        if let Some(victim) = &self.plan.victim {
            return pytest::outcome_for(victim, trial, context);
        }
        let outcome = context.outcome_of(trial)?;
        if outcome == Outcome::Hit && self.name == NAME_WITHOUT_VICTIM && self.struck.len() < 2 {
            self.struck.push(pytest::struck_test(trial).cloned());
        }
        Ok(outcome)
    }

    fn has_enough(&self) -> bool {
        self.steady_victim().is_some()
    }

    fn progress(&self, engine: &Engine<Shrink>) -> String {
        let name = |item: usize| clipped(self.plan.items[item].rsplit('/').next().unwrap_or_default(), 30);
        answers::progress(
            engine,
            engine.problem().likely_items(3).into_iter().map(|(item, probability)| (name(item), probability)),
        )
    }
}

impl Items {
    fn engine(&self, settings: Settings) -> Engine<Shrink> {
        Engine::new(Shrink::new(self.plan.items.len(), self.plan.victim.is_some()), settings)
    }

    /// A failure that moves from test to test has no victim, and the suite is then shrunk as any list is.
    fn steady_victim(&self) -> Option<&String> {
        let [Some(first), Some(second)] = &self.struck[..] else { return None };
        (first == second && self.plan.items.contains(first)).then_some(first)
    }

    fn named(&self, list: &Sublist) -> Vec<String> {
        list.positions().map(|item| &self.plan.items[item]).chain(&self.plan.victim).cloned().collect()
    }

    fn answer(&self, engine: &Engine<Shrink>, context: &SearchContext) -> Result<Answer> {
        let shrink = engine.problem();
        let place = if self.plan.suite.is_some() { "the whole suite" } else { "the whole list" };
        let mut failing = shrink.shortest_hit().cloned();
        let mut answer = match (engine.conclusion(), &self.plan.victim) {
            (Some(Conclusion::Found { claim, confidence, confirmation }), _) => {
                failing = Some(Sublist::new(0, claim.iter().copied()));
                let mut answer = self.found(claim, *confidence, confirmation);
                if let Some(&item) = shrink.replaceable(claim).first() {
                    let item = clipped(&self.plan.items[item], 60);
                    answer.summary += &format!("{SECOND_CAUSE}, since {place} also fails without {item}");
                    answer.hints.push(format!("to find the second cause, shrink again without {item}"));
                }
                answer.evidence.extend(answers::totals(["all lists with these", "all others"], shrink.support(claim)));
                answer
            }
            (Some(Conclusion::NoChange { confidence, ends }), Some(_)) => {
                failing = Some(Sublist::default());
                Answer {
                    evidence: vec![sample("after all the others", ends[0]), sample("alone", ends[1])],
                    ..self.found(&[], *confidence, &[])
                }
            }
            (Some(Conclusion::NoChange { confidence: probability, ends }), None) => Answer {
                confidence: confidence(*probability),
                evidence: vec![sample(place, ends[0]), sample("one item at random", ends[1])],
                ..Answer::new(
                    AnswerOutcome::NoChange,
                    "no particular item is needed: any single one fails about as often as the whole list",
                )
            },
            (Some(Conclusion::NoFit), _) if shrink.follows_length() => {
                let summary = "no particular item stands out: the longer the list, the more often it fails, as if it could strike anywhere";
                answers::inconclusive(
                    summary.into(),
                    &["look for the cause in what the items share; `hangdog isolate` tests settings"],
                )
            }
            _ => answers::without_cause(engine, place, shrink.whole(), context),
        };
        if answer.evidence.is_empty() {
            answer.evidence.push(sample(place, shrink.whole()));
        }
        if answers::has_leads(engine) && !shrink.follows_length() {
            failing = Some(shrink.shortest_sure());
            let suspect = |(item, probability): (usize, f64)| Suspect {
                name: self.plan.items[item].clone(),
                probability: confidence(probability),
                note: None,
            };
            answer.suspects = shrink.likely_items(MOST_SUSPECTS).into_iter().map(suspect).collect();
            answer.items = failing.iter().flat_map(|list| self.named(list)).collect();
        }
        if let Some(list) = failing {
            answer.reproduce = Some(self.reproduce(&self.named(&list), context)?);
        }
        Ok(Answer { victim: self.plan.victim.clone(), ..answer })
    }

    fn reproduce(&self, items: &[String], context: &SearchContext) -> Result<String> {
        let command = match &self.plan.suite {
            Some(suite) => pytest::plain_command(suite, items),
            None => command_with(items, &context.record_folder().join("items.txt"), context.command())?,
        };
        context.reproduce(Vec::new(), &Vec::new(), &command)
    }

    fn found(&self, needed: &[usize], probability: f64, confirmation: &[Tally]) -> Answer {
        let (count, among) = (needed.len() as u64, self.plan.items.len());
        let summary = match &self.plan.victim {
            Some(victim) if needed.is_empty() => format!("{victim} fails on its own: no test needs to run before it"),
            Some(victim) => format!("{victim} fails after {}, of the {among} before it", counted(count, "test")),
            None => format!("the failure needs just {}, of {among}", counted(count, "item")),
        };
        let without = needed.iter().map(|&item| format!("without {}", self.plan.items[item]));
        let arms = ["just these".to_owned()].into_iter().chain(without);
        Answer {
            confidence: confidence(probability),
            items: self.named(&Sublist::new(0, needed.iter().copied())),
            evidence: arms
                .zip(confirmation)
                .filter(|(_, tally)| tally.decided() > 0)
                .map(|(arm, &tally)| sample(arm, tally))
                .collect(),
            ..Answer::new(AnswerOutcome::Found, summary)
        }
    }
}
