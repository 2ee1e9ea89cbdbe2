//! Is it really fixed?

use super::answers::{self, sample};
use super::builds::Builds;
use super::driver::{Subject, drive};
use super::lab::{Environment, Lab, SearchOptions};
use super::past::Past;
use super::shell;
use super::source::{BuildOptions, Source};
use super::switch::Switch;
use crate::error::{Error, Result};
use crate::units;
use hangdog_model::OsText;
use hangdog_model::Trial;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::search::{Outcome, Plan, Probe, Side, short};
use hangdog_search::verify::{Ruling, SMALLEST_FIX, Verify};
use hangdog_search::{Search, Stage};
use hangdog_trial::Job;

const SIDES: [Side; 2] = [Side::Before, Side::After];

const NAME: &str = "verify";

#[derive(clap::Args, Clone, Debug)]
pub struct VerifyOptions {
    /// The commit that fails
    #[arg(long, value_name = "REV")]
    pub before: Option<String>,
    /// The commit that should not [default: HEAD]
    #[arg(long, value_name = "REV", requires = "before")]
    pub after: Option<String>,
    /// A setting of the side that fails. Without --before, both sides run in this folder as it is
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub before_env: Vec<(String, OsText)>,
    /// A setting of the side that should not
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub after_env: Vec<(String, OsText)>,
    /// The rate that the new side must be shown to be under
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = units::rate)]
    pub below: f64,
    #[command(flatten)]
    pub build: BuildOptions,
}

fn parse_setting(text: &str) -> Result<(String, OsText)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(|| Error::usage(format!("`{text}` is not NAME=VALUE")).hint("write it like USE_WORKAROUND=1"))?;
    Ok((name.to_owned(), OsText::new(value)))
}

enum Place {
    Commits(Box<Builds<Side>>, [String; 2]),
    Here(Switch<Side>),
}

struct Sides<'a> {
    options: &'a VerifyOptions,
    place: Place,
}

pub struct Planned<'a> {
    options: &'a VerifyOptions,
    plan: Plan,
    commits: Option<(Source, [String; 2])>,
}

pub fn plan<'a>(options: &'a VerifyOptions, common: &SearchOptions, past: &Past) -> Result<Planned<'a>> {
    let Some(before) = &options.before else {
        if options.before_env.is_empty() && options.after_env.is_empty() {
            return Err(Error::usage("there are no two sides to compare")
                .hint("give --before REV for commits, or --before-env and --after-env for settings"));
        } else if !options.build.copy.is_empty() || !options.build.patch.is_empty() {
            return Err(
                Error::usage("--copy and --patch need commits to compare").hint("add --before REV, or leave them out")
            );
        }
        if !options.build.hooks().is_empty() {
            common.check_recipe_suits_any_build()?;
        }
        let sets_path = options.before_env.iter().chain(&options.after_env).any(|(name, _)| name == "PATH");
        common.check_program(sets_path || !options.build.hooks().is_empty())?;
        return Ok(Planned { options, plan: Plan::default(), commits: None });
    };
    let source = Source::open(&options.build, common)?;
    let after = options.after.as_deref().unwrap_or("HEAD");
    let (plan, commits) = source.plan(past.plan(NAME), [("--before", before), ("--after", after)])?;
    Ok(Planned { options, plan, commits: Some((source, commits)) })
}

pub fn run(Planned { options, plan, commits }: Planned, lab: &mut Lab) -> Result<Answer> {
    lab.begin(NAME, &plan)?;
    let place = match commits {
        Some((source, commits)) => {
            let builds = Builds::new(source, lab)?;
            builds.warn_of_uncommitted_changes(&commits[1], lab)?;
            Place::Commits(Box::new(builds), commits)
        }
        None => Place::Here(Switch::new(Some(options.build.build_timeout))),
    };
    let mut sides = Sides { options, place };
    if sides.commit(Side::Before) == sides.commit(Side::After) && !sides.settings_differ() {
        lab.warn("the two sides have the same code and the same settings".into())?;
    }
    let mut verify = Verify::new(options.below, lab.settings());
    drive(&mut sides, &mut verify, lab)?;
    let mut answer = sides.answer(&verify, lab)?;
    if let Place::Commits(builds, [before, after]) = sides.place {
        builds.warn_of_patches(&[&before, &after], lab)?;
        builds.close(&mut answer, lab)?;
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

    fn prepare(&mut self, side: &Side, lab: &mut Lab) -> Result<Option<Job>> {
        let environment = self.environment(*side).clone();
        match &mut self.place {
            Place::Commits(builds, commits) => builds.prepare(side, &commits[*side as usize], environment, lab),
            Place::Here(switch) => {
                switch.prepare(side, lab.job(lab.command(), environment), &self.options.build.hooks(), lab)
            }
        }
    }

    fn disturbs(&self, side: &Side, running: &[&Side]) -> bool {
        match &self.place {
            Place::Commits(builds, _) => builds.disturbs(side, running),
            Place::Here(switch) => !self.options.build.hooks().is_empty() && switch.is_a_switch(side),
        }
    }

    fn judge(&mut self, trial: &Trial, lab: &mut Lab) -> Result<Outcome> {
        if let Place::Commits(builds, _) = &mut self.place {
            builds.after_trial(lab)?;
        }
        lab.outcome_of(trial)
    }

    fn progress(&self, verify: &Verify) -> String {
        let [before, after] = SIDES.map(|side| verify.tally(side));
        let fell = if verify.rate_fell() { "the rate fell" } else { "no fall shown yet" };
        format!("before {} of {}, after {} of {}: {fell}", before.hits, before.decided(), after.hits, after.decided())
    }
}

impl Sides<'_> {
    fn environment(&self, side: Side) -> &Environment {
        if side == Side::Before { &self.options.before_env } else { &self.options.after_env }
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

    fn answer(&self, verify: &Verify, lab: &mut Lab) -> Result<Answer> {
        let [before, after] = SIDES.map(|side| verify.tally(side));
        let below = format!("{}%", (self.options.below * 1e8).round() / 1e6);
        let ruled = |outcome, summary: String| Answer { confidence: Some(0.95), ..Answer::new(outcome, summary) };
        let mut answer = match verify.ruling() {
            Some(Ruling::Fixed) => {
                let remains = if after.hits > 0 { ", though it is not gone" } else { "" };
                let summary = format!("the old side still fails here, and on the new side the rate fell to under {below}{remains}");
                Answer { rate_bound: Some(self.options.below), ..ruled(AnswerOutcome::Fixed, summary) }
            }
            Some(Ruling::Improved) => ruled(AnswerOutcome::Improved, format!("the rate fell, but the new side still fails and is not shown to be under {below}")),
            Some(Ruling::NotFixed) if verify.is_over() => ruled(AnswerOutcome::NotFixed, format!("the new side still fails, and its rate was not cut {SMALLEST_FIX}-fold")),
            Some(Ruling::NotFixed) => ruled(AnswerOutcome::NotFixed, format!("the new side still fails more than {below} of the time")),
            Some(Ruling::NotReproduced) => answers::not_reproduced(&self.describe(Side::Before), before),
            Some(Ruling::Vanished) => answers::vanished(),
            Some(Ruling::Replaced) => answers::inconclusive(
                "the hunted failure is rarer, but the new side fails in other ways or is slow more often than the old: it may only look different".into(),
                &["a --match that covers both failures compares them as one"],
            ),
            Some(Ruling::Blocked(side, obstacle)) => answers::blocked(&self.describe(side), obstacle, match &self.place {
                Place::Commits(builds, commits) => builds.failure(&commits[side as usize]),
                Place::Here(switch) => switch.last_failure.as_deref(),
            }),
            None => answers::unfinished(&self.describe(Side::Before), before, before.hits > 0, lab),
        };
        if answer.outcome == AnswerOutcome::NotReproduced {
            answer.summary += "; so nothing can be said of the new side";
        } else if let Some(times) = verify.slowdown().filter(|_| verify.rate_fell()) {
            lab.warn(format!("the new side takes {times:.1} times as long, so it may only hide the race"))?;
        }
        answer.evidence = SIDES.map(|side| sample(self.describe(side), verify.tally(side))).into();
        let failing = if after.hits > 0 { Side::After } else { Side::Before };
        let environment = self.environment(failing);
        let steps = match &self.place {
            Place::Commits(builds, commits) => builds.steps_to(&commits[failing as usize], environment),
            Place::Here(_) => {
                self.options.build.hooks().iter().map(|(_, script)| shell::hook(script, environment)).collect()
            }
        };
        Ok(Answer { reproduce: Some(lab.reproduce(steps, environment, lab.command())?), ..answer })
    }
}
