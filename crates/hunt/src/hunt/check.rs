//! Checks on the original command what was found on a smaller one, and measures its rate on fresh trials.

use super::plan::Planned;
use super::reproducer::Reproducer;
use crate::answers::{self, sample};
use crate::builds::Builds;
use crate::context::SearchContext;
use crate::driver::{Subject, drive};
use crate::isolate::Levels;
use crate::source::Source;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::search::{Direction, Probe, short};
use hangdog_search::{Contrast, Search, Stage};
use hangdog_sys::error::Result;
use hangdog_trial::Job;

/// Of more needed items, only these first ones are left out in turn.
const MOST_ITEMS_CHECKED: usize = 4;

struct Arm {
    name: String,
    reproducer: Reproducer,
    has_chaos: bool,
    /// The one whose level differs from the subject's.
    factor: Option<String>,
}

enum Place {
    Home(Box<Levels>),
    /// A commit for each arm.
    Commits(Box<Builds<usize>>, Vec<String>),
}

struct Arms {
    name: &'static str,
    arms: Vec<Arm>,
    place: Place,
    stage: Stage<usize>,
}

impl Subject for Arms {
    type Search = Contrast;

    fn name(&self) -> &'static str {
        self.name
    }

    fn stage(&mut self) -> &mut Stage<usize> {
        &mut self.stage
    }

    fn store(&self, &arm: &usize) -> Probe {
        Probe::Arm(arm)
    }

    fn restore(&self, stored: Probe) -> Option<usize> {
        let Probe::Arm(arm) = stored else { return None };
        (arm < self.arms.len()).then_some(arm)
    }

    fn prepare(&mut self, &arm: &usize, context: &mut SearchContext) -> Result<Option<Job>> {
        let Arm { reproducer, has_chaos, .. } = &self.arms[arm];
        reproducer.with_all(context)?;
        let job = match &mut self.place {
            Place::Commits(builds, commits) => builds.prepare(&arm, &commits[arm], Vec::new(), context)?,
            Place::Home(levels) => {
                levels.activate_for(&reproducer.config, context.job(context.command(), Vec::new()), context)?
            }
        };
        Ok(job.map(|job| Job { chaos: job.chaos.filter(|_| *has_chaos), ..job }))
    }

    fn disturbs(&self, arm: &usize, running: &[&usize]) -> bool {
        match &self.place {
            Place::Commits(builds, _) => builds.disturbs(arm, running),
            Place::Home(levels) => levels.disturbs(&self.arms[*arm].reproducer.config, &[]),
        }
    }

    fn progress(&self, contrast: &Contrast) -> String {
        let subject = contrast.tallies()[0];
        format!("the original command has failed in {} of {}", subject.hits, subject.decided())
    }
}

impl Arms {
    /// The first `controls` arms after the subject should not fail.
    fn compare(&mut self, controls: usize, context: &mut SearchContext) -> Result<Answer> {
        let mut contrast = Contrast::new(controls, self.arms.len() - 1 - controls, context.settings());
        drive(self, &mut contrast, context)?;
        let tallies = contrast.tallies();
        let evidence = self.arms.iter().zip(tallies).map(|(arm, &tally)| sample(&arm.name, tally)).collect();
        let failing: Vec<usize> = (1..=controls).filter(|&arm| contrast.still_fails(arm)).collect();
        let untestable: Vec<usize> = (1..=controls).filter(|&arm| contrast.is_untestable(arm)).collect();
        let names = |arms: &[usize]| arms.iter().map(|&arm| &*self.arms[arm].name).collect::<Vec<_>>().join(", nor ");
        let answer = if !contrast.is_over() && failing.is_empty() {
            answers::inconclusive(format!("{} before the check was over", context.stop().unwrap_or_default()), &[])
        } else if !contrast.has_reproduced() && failing.is_empty() {
            answers::inconclusive("the original command failed too rarely to be checked".into(), &[])
        } else if !failing.is_empty() {
            let summary = format!(
                "the original command is not cured {}, so that is either not needed or not the only cause",
                names(&failing)
            );
            context.warn(summary.clone())?;
            let undetermined_factors = failing.iter().filter_map(|&arm| self.arms[arm].factor.clone()).collect();
            Answer { undetermined_factors, ..Answer::new(AnswerOutcome::NotFixed, summary) }
        } else if !untestable.is_empty() {
            answers::inconclusive(format!("the original command cannot be run {}", names(&untestable)), &[])
        } else if controls == 0 {
            Answer::new(AnswerOutcome::Found, "the original command fails on fresh trials too")
        } else {
            Answer::new(AnswerOutcome::Found, "the original command bears the answer out")
        };
        Ok(Answer { evidence, ..answer })
    }
}

pub fn settings_and_items(
    smallest: &Reproducer,
    isolated: Option<&Answer>,
    context: &mut SearchContext,
) -> Result<Answer> {
    let original = smallest.unshrunk();
    let arm = |name: String, reproducer| Arm { name, reproducer, has_chaos: true, factor: None };
    let mut arms =
        vec![arm(if context.recipe().is_some() { "under chaos" } else { "as it is" }.into(), original.clone())];
    let needed = smallest.items.iter().filter(|item| smallest.is_shrunk() && smallest.victim.as_ref() != Some(item));
    for item in needed.take(MOST_ITEMS_CHECKED) {
        let mut without = smallest.clone();
        without.items = smallest.all_items.iter().filter(|other| *other != item).cloned().collect();
        arms.push(arm(format!("without {item}"), without));
    }
    // Isolate has ended on just this comparison, unless it ran fewer items.
    let mut ways: Vec<_> =
        isolated.iter().filter(|_| smallest.is_shrunk()).flat_map(|answer| &answer.workarounds).collect();
    ways.dedup_by_key(|way| &way.changed);
    for (way, level) in ways.into_iter().filter_map(|way| Some((way, way.factors.get(&way.changed)?))) {
        let mut changed = original.clone();
        changed.config = original.config_with(&[(way.changed.clone(), level.clone())].into());
        arms.push(Arm { factor: Some(way.changed.clone()), ..arm(format!("with {}={level}", way.changed), changed) });
    }
    let controls = arms.len() - 1;
    arms.extend(context.recipe().map(|_| Arm { has_chaos: false, ..arm("left alone".into(), original) }));
    Arms { name: "check", arms, place: Place::Home(Box::new(smallest.levels())), stage: Stage::with_slots(1) }
        .compare(controls, context)
}

pub fn commit(
    planned: &Planned,
    original: &Reproducer,
    bisected: &Answer,
    context: &mut SearchContext,
) -> Result<Answer> {
    original.with_all(context)?;
    let source = Source::open(&planned.build_for(original), &planned.common)?;
    let (first, last) = (&bisected.commits[0], &bisected.commits[bisected.commits.len() - 1]);
    let mut commits = vec![last.clone(), source.repository.commit("--good", &format!("{first}^"))?];
    if bisected.direction == Some(Direction::Fixed) {
        commits.reverse();
    }
    let arm = |commit: &String| Arm {
        name: format!("at {}", short(commit)),
        reproducer: original.clone(),
        has_chaos: true,
        factor: None,
    };
    let arms = commits.iter().map(arm).collect();
    let place = Place::Commits(Box::new(Builds::new(source, context)?), commits);
    let mut arms = Arms { name: "check-commit", arms, place, stage: Stage::with_slots(1) };
    let answer = arms.compare(1, context)?;
    if let Place::Commits(builds, _) = arms.place {
        builds.close(&mut Answer::default(), context)?;
    }
    Ok(answer)
}
