//! Which settings, together, trigger the failure?

use super::answers::{self, MOST_SUSPECTS, confidence, sample};
use super::context::{Environment, SearchContext};
use super::driver::{Subject, drive};
use super::factors::{read_factors, read_failing};
use super::past::Past;
use super::placeholders::fill;
use super::shell;
use super::switch::Switch;
use crate::settings::SearchSettings;
use hangdog_model::OsText;
use hangdog_model::answer::{Answer, AnswerOutcome, Suspect, Workaround};
use hangdog_model::search::{Factor, Plan, Probe};
use hangdog_search::isolate::{Cause, Condition, Config, Isolate};
use hangdog_search::{Conclusion, Engine, Problem, Settings, Stage, Tally};
use hangdog_sys::error::Result;
use hangdog_trial::Job;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

const NAME: &str = "isolate";

/// What the flags of `hangdog isolate` say, by their names.
#[derive(Clone)]
pub struct IsolateSettings {
    pub factor: Vec<String>,
    pub factors: Option<PathBuf>,
    pub failing: Option<String>,
    pub activate: Option<String>,
}

pub struct Planned {
    pub(super) plan: Plan,
    pub(super) failing: Option<Config>,
    pub(super) activate: Option<String>,
}

pub fn plan(settings: &IsolateSettings, common: &SearchSettings, past: &Past) -> Result<Planned> {
    let plan = match past.plan(NAME) {
        Some(plan) => plan,
        None => Plan { factors: read_factors(&settings.factor, settings.factors.as_deref())?, ..Plan::default() },
    };
    let failing = settings.failing.as_ref().map(|text| read_failing(text, &plan.factors)).transpose()?;
    common.check_program(settings.activate.is_some() || plan.factors.iter().any(|factor| factor.name == "PATH"))?;
    Ok(Planned { plan, failing, activate: settings.activate.clone() })
}

pub fn run(Planned { plan, failing, activate }: Planned, context: &mut SearchContext) -> Result<Answer> {
    context.begin(NAME, &plan)?;
    for factor in plan.factors.iter().filter(|factor| factor.levels.len() == 1) {
        context.warn(format!(
            "{} has the one level `{}`, so it is not varied; commas separate levels",
            factor.name, factor.levels[0]
        ))?;
    }
    let mut misspelt = BTreeMap::new();
    for argument in context.command() {
        fill(argument, |name| {
            let alike = plan.factors.iter().find(|factor| factor.name.eq_ignore_ascii_case(name))?;
            misspelt.insert(name.to_owned(), &alike.name);
            None
        });
    }
    for (name, alike) in misspelt.into_iter().filter(|(name, _)| plan.factors.iter().all(|factor| factor.name != *name))
    {
        context.warn(format!("{{{name}}} in the command is left as it is; did you mean {{{alike}}}?"))?;
    }
    let mut levels = Levels { failing: failing.clone(), ..Levels::new(plan.factors, activate) };
    let mut engine = levels.engine(context.settings());
    drive(&mut levels, &mut engine, context)?;
    levels.answer(&engine, failing.is_some(), context)
}

pub(super) struct Levels {
    factors: Vec<Factor>,
    activate: Option<String>,
    switch: Switch<Config>,
    failing: Option<Config>,
}

impl Subject for Levels {
    type Search = Engine<Isolate>;

    fn name(&self) -> &'static str {
        NAME
    }

    fn stage(&mut self) -> &mut Stage<Config> {
        &mut self.switch.stage
    }

    fn store(&self, config: &Config) -> Probe {
        Probe::Levels(config.clone())
    }

    fn restore(&self, stored: Probe) -> Option<Config> {
        let Probe::Levels(config) = stored else { return None };
        let exists = |(&level, factor): (&usize, &Factor)| level < factor.levels.len();
        (config.len() == self.factors.len() && config.iter().zip(&self.factors).all(exists)).then_some(config)
    }

    fn prepare(&mut self, config: &Config, context: &mut SearchContext) -> Result<Option<Job>> {
        let (command, environment) = self.command(config, context.command());
        self.activate_for(config, context.job(&command, environment), context)
    }

    fn disturbs(&self, config: &Config, _: &[&Config]) -> bool {
        self.activate.is_some() && self.switch.is_a_switch(config)
    }

    fn start_over(&self, settings: Settings) -> Option<Engine<Isolate>> {
        Some(self.engine(settings))
    }

    fn progress(&self, engine: &Engine<Isolate>) -> String {
        answers::progress(
            engine,
            engine.problem().suspects(3).iter().map(|suspect| (self.describe(&suspect.claim), suspect.probability)),
        )
    }
}

impl Levels {
    fn engine(&self, settings: Settings) -> Engine<Isolate> {
        let level_counts = self.factors.iter().map(|factor| factor.levels.len()).collect();
        Engine::new(Isolate::new(level_counts, self.failing.clone()), settings)
    }

    pub fn new(factors: Vec<Factor>, activate: Option<String>) -> Levels {
        Levels { factors, activate, failing: None, switch: Switch::new(None) }
    }

    /// Gives the job back unless `--activate` fails.
    pub fn activate_for(&mut self, config: &Config, job: Job, context: &mut SearchContext) -> Result<Option<Job>> {
        let script = self.activation(config);
        let hooks: Vec<_> = script.iter().map(|script| ("activate", &**script)).collect();
        self.switch.prepare(config, job, &hooks, context)
    }

    pub fn last_failure(&self) -> Option<&str> {
        self.switch.last_failure.as_deref()
    }

    pub fn named(&self, config: &Config) -> BTreeMap<String, String> {
        self.factors
            .iter()
            .zip(config)
            .map(|(factor, &level)| (factor.name.clone(), factor.levels[level].clone()))
            .collect()
    }

    pub fn command(&self, config: &Config, command: &[OsString]) -> (Vec<OsString>, Environment) {
        let levels = self.named(config);
        let command = command.iter().map(|argument| fill(argument, |name| levels.get(name).map(OsStr::new))).collect();
        (command, levels.into_iter().map(|(name, level)| (name, OsText::new(level))).collect())
    }

    /// A level that the shell would read as more than a word reaches the script by its variable.
    pub fn activation(&self, config: &Config) -> Option<String> {
        let as_word = |(name, level): (String, String)| {
            let word = if shell::quoted(&level) == level { level } else { format!("\"$(printenv {name})\"") };
            (name, OsString::from(word))
        };
        let words: BTreeMap<_, _> = self.named(config).into_iter().map(as_word).collect();
        Some(
            fill(self.activate.as_ref()?.as_ref(), |name| words.get(name).map(|word| &**word))
                .to_string_lossy()
                .into_owned(),
        )
    }

    fn levels_of(&self, condition: Condition) -> impl Iterator<Item = &String> {
        condition.levels().map(move |level| &self.factors[condition.factor].levels[level])
    }

    fn describe(&self, cause: &Cause) -> String {
        let describe = |&on: &Condition| {
            format!("{}={}", self.factors[on.factor].name, self.levels_of(on).cloned().collect::<Vec<_>>().join(" or "))
        };
        cause.0.iter().map(describe).collect::<Vec<_>>().join(" with ")
    }

    fn answer(&self, engine: &Engine<Isolate>, failing_is_known: bool, context: &SearchContext) -> Result<Answer> {
        let isolate = engine.problem();
        let place = if failing_is_known { "the --failing configuration" } else { "a random configuration" };
        let mut failing = isolate.known_to_fail().cloned();
        let mut answer = match engine.conclusion() {
            Some(Conclusion::Found { claim, confidence, confirmation }) => {
                failing = Some(isolate.explain(claim).failing);
                self.found(claim, *confidence, confirmation, isolate)
            }
            Some(Conclusion::NoChange { confidence: probability, ends }) => Answer {
                confidence: confidence(*probability),
                evidence: vec![sample("a configuration that failed", ends[0]), sample("every factor changed", ends[1])],
                ..Answer::new(
                    AnswerOutcome::NoChange,
                    "none of these factors matters: it fails about as often at every level",
                )
            },
            Some(&Conclusion::Blocked(obstacle)) => answers::blocked(place, obstacle, self.last_failure()),
            _ => answers::without_cause(engine, place, engine.tally(), context),
        };
        if answer.evidence.is_empty() {
            answer.evidence.push(sample("all configurations", engine.tally()));
        }
        let leads = if answers::has_leads(engine) { isolate.suspects(MOST_SUSPECTS) } else { Vec::new() };
        if let Some(leader) = leads.first() {
            let config = failing.insert(isolate.explain(&leader.claim).failing);
            (answer.factors, answer.confidence) =
                (self.named_within(&leader.claim, config), confidence(leader.probability));
            let suspect = |lead: &hangdog_search::Suspect<Cause>| Suspect {
                name: self.describe(&lead.claim),
                probability: confidence(lead.probability),
                note: None,
            };
            answer.suspects =
                leads.iter().filter(|lead| lead.probability >= leader.probability / 100.0).map(suspect).collect();
        }
        if let Some(config) = failing {
            let (command, environment) = self.command(&config, context.command());
            let activation = self.activation(&config).map(|script| shell::hook(&script, &environment));
            answer.reproduce = Some(context.reproduce(activation.into_iter().collect(), &environment, &command)?);
        }
        Ok(answer)
    }

    fn named_within(&self, cause: &Cause, config: &Config) -> BTreeMap<String, String> {
        let mut levels = self.named(config);
        levels.retain(|name, _| cause.0.iter().any(|on| self.factors[on.factor].name == *name));
        levels
    }

    fn found(&self, cause: &Cause, probability: f64, confirmation: &[Tally], isolate: &Isolate) -> Answer {
        let explanation = isolate.explain(cause);
        let name = |factor: usize| self.factors[factor].name.clone();
        let factors = self.named_within(cause, &explanation.failing);
        let others = |&on: &Condition| {
            (
                name(on.factor),
                self.levels_of(on).filter(|&level| *level != factors[&name(on.factor)]).cloned().collect::<Vec<_>>(),
            )
        };
        let workarounds = explanation.workarounds.iter().map(|way| {
            let mut config = explanation.failing.clone();
            config[way.factor] = way.level;
            let (failures, trials) = (way.tally.hits.into(), way.tally.decided().into());
            Workaround {
                changed: name(way.factor),
                factors: self.named(&config),
                failures,
                trials,
                slowdown: way.slowdown,
            }
        });
        let arms =
            [self.describe(cause)].into_iter().chain(cause.0.iter().map(|on| format!("another {}", name(on.factor))));
        let is_varied = |factor: &usize| self.factors[*factor].levels.len() > 1;
        let second = isolate.second_cause(cause).map(|config| {
            let levels = Vec::from_iter(self.named(config).into_iter().map(|(name, level)| format!("{name}={level}")));
            format!("; there is a second cause, since it also fails at {}", levels.join(","))
        });
        Answer {
            hints: second.iter().map(|_| "to find the second cause, give those levels as --failing".into()).collect(),
            confidence: confidence(probability),
            other_levels: cause.0.iter().map(others).filter(|(_, levels)| !levels.is_empty()).collect(),
            irrelevant_factors: explanation.irrelevant.iter().copied().map(name).collect(),
            undetermined_factors: explanation.undetermined.iter().copied().filter(is_varied).map(name).collect(),
            workarounds: workarounds.collect(),
            evidence: (arms.zip(confirmation).map(|(arm, &tally)| sample(arm, tally)))
                .chain(answers::totals(["all trials at those levels", "all other trials"], isolate.support(cause)))
                .collect(),
            factors,
            ..Answer::new(
                AnswerOutcome::Found,
                format!("{} triggers the failure{}", self.describe(cause), second.unwrap_or_default()),
            )
        }
    }
}
