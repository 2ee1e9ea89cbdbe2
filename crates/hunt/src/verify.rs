//! Is it really fixed?

use super::answers::{self, sample};
use super::builds::Builds;
use super::context::{Environment, SearchContext};
use super::driver::{Subject, drive};
use super::past::Past;
use super::shell;
use super::source::{BuildSettings, Source};
use super::switch::Switch;
use crate::git::Repository;
use crate::settings::SearchSettings;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::{self, Kind, Move, Recipe};
use hangdog_model::search::{Outcome, Plan, Probe, Side, short};
use hangdog_model::{OsText, Trial};
use hangdog_runner::chaos::with_recipe;
use hangdog_search::verify::{Ruling, SMALLEST_FIX, Verify};
use hangdog_search::{Obstacle, Search, Stage};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use std::collections::BTreeMap;

const SIDES: [Side; 2] = [Side::Before, Side::After];

const NAME: &str = "verify";
const MISSED_THE_HOLD: &str = "trials that never came to the place of the hold are set aside";

/// What the flags of `hangdog verify` say, by their names.
#[derive(Clone)]
pub struct VerifySettings {
    pub before: Option<String>,
    pub after: Option<String>,
    pub before_env: Vec<(String, OsText)>,
    pub after_env: Vec<(String, OsText)>,
    pub below: f64,
    pub build: BuildSettings,
}

enum Place {
    Commits(Box<Builds<Side>>, [String; 2]),
    Here(Switch<Side>),
}

struct Sides<'a> {
    settings: &'a VerifySettings,
    place: Place,
    /// The order that is held, at the new side's lines.
    order_after: Option<Recipe>,
}

pub struct Planned {
    settings: VerifySettings,
    plan: Plan,
    commits: Option<(Source, [String; 2])>,
    order_after: Option<Recipe>,
}

pub fn plan(settings: &VerifySettings, common: &SearchSettings, past: &Past) -> Result<Planned> {
    let order = common.order_by_lines().cloned();
    let common = &SearchSettings { chaos: common.chaos.clone().filter(|_| order.is_none()), ..common.clone() };
    let Some(before) = &settings.before else {
        if settings.before_env.is_empty() && settings.after_env.is_empty() {
            return Err(Error::usage("there are no two sides to compare")
                .hint("give --before REV for commits, or --before-env and --after-env for settings"));
        } else if !settings.build.copy.is_empty() || !settings.build.patch.is_empty() {
            return Err(
                Error::usage("--copy and --patch need commits to compare").hint("add --before REV, or leave them out")
            );
        }
        if !settings.build.hooks().is_empty() {
            common.check_recipe_suits_any_build()?;
        }
        let sets_path = settings.before_env.iter().chain(&settings.after_env).any(|(name, _)| name == "PATH");
        common.check_program(sets_path || !settings.build.hooks().is_empty())?;
        return Ok(Planned { settings: settings.clone(), plan: Plan::default(), commits: None, order_after: None });
    };
    let source = Source::open(&settings.build, common)?;
    let after = settings.after.as_deref().unwrap_or("HEAD");
    let (plan, commits) = source.plan(past.plan(NAME), [("--before", before), ("--after", after)])?;
    let order_after = order.map(|order| moved(&order, &source.repository, &commits)).transpose()?;
    Ok(Planned { settings: settings.clone(), plan, commits: Some((source, commits)), order_after })
}

/// A recipe that names lines of the first commit, for the second.
fn moved(recipe: &Recipe, repository: &Repository, commits: &[String; 2]) -> Result<Recipe> {
    let mut places = BTreeMap::new();
    for place in recipe.0.iter().flat_map(Move::places) {
        if let recipe::Place::Line(file, line) = place {
            places.insert(place, recipe::Place::Line(file.clone(), repository.line_after(file, *line, commits)?));
        }
    }
    Ok(Recipe(
        recipe.0.iter().map(|step| step.with_places(|place| places.get(place).unwrap_or(place).clone())).collect(),
    ))
}

pub fn run(Planned { settings, plan, commits, order_after }: Planned, context: &mut SearchContext) -> Result<Answer> {
    context.begin(NAME, &plan)?;
    let place = match commits {
        Some((source, commits)) => {
            let builds = Builds::new(source, context)?;
            builds.warn_of_uncommitted_changes(&commits[1], context)?;
            Place::Commits(Box::new(builds), commits)
        }
        None => Place::Here(Switch::new(Some(settings.build.build_timeout))),
    };
    let mut sides = Sides { settings: &settings, place, order_after };
    if let Some(order) = &sides.order_after {
        context.say(&format!("the new side has {}", order.describe()));
    }
    if sides.commit(Side::Before) == sides.commit(Side::After) && !sides.settings_differ() {
        context.warn("the two sides have the same code and the same settings".into())?;
    }
    let mut verify = Verify::new(settings.below, context.settings());
    drive(&mut sides, &mut verify, context)?;
    let mut answer = sides.answer(&verify, context)?;
    if let Place::Commits(builds, [before, after]) = sides.place {
        builds.warn_of_patches(&[&before, &after], context)?;
        builds.close(&mut answer, context)?;
    }
    Ok(answer)
}

impl Subject for Sides<'_> {
    type Search = Verify;

    fn name(&self) -> &'static str {
        NAME
    }

    fn stage(&mut self) -> &mut Stage<Side> {
        match &mut self.place {
            Place::Commits(builds, _) => &mut builds.stage,
            Place::Here(switch) => &mut switch.stage,
        }
    }

    fn store(&self, &side: &Side) -> Probe {
        Probe::Side(side)
    }

    fn restore(&self, stored: Probe) -> Option<Side> {
        if let Probe::Side(side) = stored { Some(side) } else { None }
    }

    fn prepare(&mut self, side: &Side, context: &mut SearchContext) -> Result<Option<Job>> {
        let environment = self.environment(*side).clone();
        match &mut self.place {
            Place::Commits(builds, commits) => {
                let job = builds.prepare(side, &commits[*side as usize], environment, context)?;
                let order = self.order_after.as_ref().filter(|_| *side == Side::After);
                Ok(job.map(|job| order.map_or(job.clone(), |order| with_recipe(&job, order, ChaosRole::Hold))))
            }
            Place::Here(switch) => {
                switch.prepare(side, context.job(context.command(), environment), &self.settings.build.hooks(), context)
            }
        }
    }

    fn disturbs(&self, side: &Side, running: &[&Side]) -> bool {
        match &self.place {
            Place::Commits(builds, _) => builds.disturbs(side, running),
            Place::Here(switch) => !self.settings.build.hooks().is_empty() && switch.is_a_switch(side),
        }
    }

    fn judge(&mut self, trial: &Trial, context: &mut SearchContext) -> Result<Outcome> {
        if let Place::Commits(builds, _) = &mut self.place {
            builds.after_trial(context)?;
        }
        let outcome = context.outcome_of(trial)?;
        // A pass in which the order was not held is no evidence of a cure.
        let has_missed = context.given_recipe().is_some_and(|recipe| recipe.has(Kind::Hold))
            && trial.chaos.as_ref().is_some_and(|run| !run.has_held);
        if outcome == Outcome::Miss && has_missed {
            context.warn(MISSED_THE_HOLD.into())?;
            return Ok(Outcome::Other);
        }
        Ok(outcome)
    }

    fn progress(&self, verify: &Verify) -> String {
        let [before, after] = SIDES.map(|side| verify.tally(side));
        let fell = if verify.rate_fell() { "the rate fell" } else { "no fall shown yet" };
        format!("before {} of {}, after {} of {}: {fell}", before.hits, before.decided(), after.hits, after.decided())
    }
}

impl Sides<'_> {
    fn environment(&self, side: Side) -> &Environment {
        if side == Side::Before { &self.settings.before_env } else { &self.settings.after_env }
    }

    /// A variable given for one side only may have that value on the other too, from hangdog's own environment.
    fn settings_differ(&self) -> bool {
        let value = |side, name: &str| {
            let given = self.environment(side).iter().rfind(|(given, _)| given == name);
            given.map(|(_, value)| value.to_os_string()).or_else(|| std::env::var_os(name))
        };
        SIDES
            .iter()
            .flat_map(|&side| self.environment(side))
            .any(|(name, _)| value(Side::Before, name) != value(Side::After, name))
    }

    fn commit(&self, side: Side) -> Option<&str> {
        match &self.place {
            Place::Commits(_, commits) => Some(&commits[side as usize]),
            Place::Here(_) => None,
        }
    }

    fn describe(&self, side: Side) -> String {
        let settings =
            self.environment(side).iter().map(|(name, value)| format!("{name}={}", value.to_os_string().display()));
        let parts: Vec<_> =
            self.commit(side).map(|commit| short(commit).to_owned()).into_iter().chain(settings).collect();
        let name = if side == Side::Before { "the old side" } else { "the new side" };
        if parts.is_empty() { name.to_owned() } else { format!("{name} ({})", parts.join(" ")) }
    }

    fn answer(&self, verify: &Verify, context: &mut SearchContext) -> Result<Answer> {
        let [before, after] = SIDES.map(|side| verify.tally(side));
        let below = format!("{}%", (self.settings.below * 1e8).round() / 1e6);
        let ruled = |outcome, summary: String| Answer { confidence: Some(0.95), ..Answer::new(outcome, summary) };
        let mut answer = match verify.ruling() {
            Some(Ruling::Fixed) => {
                let remains = if after.hits > 0 { ", though it is not gone" } else { "" };
                let summary = format!("the old side still fails here, and on the new side the rate fell to under {below}{remains}");
                Answer { rate_bound: Some(self.settings.below), ..ruled(AnswerOutcome::Fixed, summary) }
            }
            Some(Ruling::Improved) if after.rate().interval().1 < self.settings.below => ruled(AnswerOutcome::Improved, format!("the rate fell, but is not shown to be cut {SMALLEST_FIX}-fold: there may be a second cause")),
            Some(Ruling::Improved) => ruled(AnswerOutcome::Improved, format!("the rate fell, but the new side still fails and is not shown to be under {below}")),
            Some(Ruling::NotFixed) if verify.is_over() => ruled(AnswerOutcome::NotFixed, format!("the new side still fails, and its rate was not cut {SMALLEST_FIX}-fold")),
            Some(Ruling::NotFixed) => ruled(AnswerOutcome::NotFixed, format!("the new side still fails more than {below} of the time")),
            Some(Ruling::NotReproduced) => answers::not_reproduced(&self.describe(Side::Before), before),
            Some(Ruling::Vanished) => answers::vanished(),
            Some(Ruling::Replaced) => answers::inconclusive(
                "the hunted failure is rarer, but the new side fails in other ways or is slow more often than the old: it may only look different".into(),
                &["a --match that covers both failures compares them as one"],
            ),
            Some(Ruling::Blocked(side, Obstacle::FailsOtherwise)) if context.past.warnings.iter().any(|text| text == MISSED_THE_HOLD) => answers::inconclusive(
                format!("{} hardly ever came to the place of the hold, so its order was not forced", self.describe(side)),
                &["build with -g; or give a bare --chaos, and the search learns a recipe that suits every build"],
            ),
            Some(Ruling::Blocked(side, obstacle)) => answers::blocked(&self.describe(side), obstacle, match &self.place {
                Place::Commits(builds, commits) => builds.failure(&commits[side as usize]),
                Place::Here(switch) => switch.last_failure.as_deref(),
            }),
            None => answers::unfinished(&self.describe(Side::Before), before, before.hits > 0, context),
        };
        if answer.outcome == AnswerOutcome::NotReproduced {
            answer.summary += "; so nothing can be said of the new side";
        } else if let Some(times) = verify.slowdown().filter(|_| verify.rate_fell()) {
            context.warn(format!("the new side takes {times:.1} times as long, so it may only hide the race"))?;
        }
        answer.evidence = SIDES.map(|side| sample(self.describe(side), verify.tally(side))).into();
        let failing = if after.hits > 0 { Side::After } else { Side::Before };
        let environment = self.environment(failing);
        let steps = match &self.place {
            Place::Commits(builds, commits) => builds.steps_to(&commits[failing as usize], environment),
            Place::Here(_) => {
                self.settings.build.hooks().iter().map(|(_, script)| shell::hook(script, environment)).collect()
            }
        };
        Ok(Answer { reproduce: Some(context.reproduce(steps, environment, context.command())?), ..answer })
    }
}
