//! A hunt's step that names the two sides of the race, on the smallest reproducer.

use super::reproducer::Reproducer;
use crate::answers;
use crate::context::SearchContext;
use crate::driver::Subject;
use hangdog_model::Signature;
use hangdog_model::answer::{Answer, AnswerOutcome};
use hangdog_model::chaos::{ChaosRole, Race};
use hangdog_runner::chaos::with_recipe;
use hangdog_search::chaos::Learner;
use hangdog_sys::error::Result;

const MOST_TRIALS: u64 = 200;
/// It gives up sooner if no single place has been found at which a stall brings the failure.
const MOST_TRIALS_WITHOUT_A_PLACE: u64 = 80;
const TRIALS_OF_AN_ORDER: u64 = 10;

pub fn run(reproducer: &Reproducer, context: &mut SearchContext) -> Result<Answer> {
    reproducer.with_items_only(context)?;
    let (mut learner, held) = (Learner::new(false), context.recipe().cloned().unwrap_or_default());
    let mut race = None;
    for number in 1..=MOST_TRIALS {
        let is_hunted = |signature: &Signature| context.is_hunted(signature);
        let signature = learner.scores.winner(is_hunted).map(|lead| lead.signature);
        let forced = signature.as_ref().and_then(|signature| learner.order_to_force(signature));
        race = signature.as_ref().and_then(|signature| learner.scores.race(signature));
        let is_measured = |race: &Race| race.failing.trials.min(race.other.trials) >= TRIALS_OF_AN_ORDER;
        let is_hopeless = forced.is_none()
            && (number > MOST_TRIALS_WITHOUT_A_PLACE
                || signature.as_ref().is_some_and(|it| learner.has_given_up_on_sides(it)));
        if context.stop().is_some() || race.as_ref().is_some_and(is_measured) || is_hopeless {
            break;
        }
        let recipe = match forced {
            Some(forced) => forced,
            None if signature.is_none() && number % 2 == 0 => held.clone(),
            None => learner.ask(context.settings().seed, number, is_hunted).recipe,
        };
        let Some(job) = reproducer.levels().prepare(&reproducer.config, context)? else { break };
        context.show_progress(format!("trying {}", recipe.describe_with(&learner.scores.sites)));
        context.run_trial(&with_recipe(&job, &recipe, ChaosRole::Explore))?.inspect(|trial| learner.tell(trial));
    }
    Ok(match race {
        Some(race) => {
            Answer { race: Some(race.clone()), ..Answer::new(AnswerOutcome::Found, format!("it {}", race.describe())) }
        }
        None => {
            let why = context.stop().map(|why| format!(" before {why}")).unwrap_or_default();
            answers::inconclusive(format!("no two places were found whose order decides{why}"), &[])
        }
    })
}
