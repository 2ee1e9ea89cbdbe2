//! The places at which a job was stalled before it failed. A stall at the right one alone turns luck into a recipe.

use super::menu::{Menu, choose};
use fastrand::Rng;
use hangdog_model::Signature;
use hangdog_model::chaos::{ChaosRun, StalledPlace};
use hangdog_model::recipe::{Kind, Move, Recipe, Victim};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MOST_FAILURES: usize = 12;
const MOST_VICTIMS_AT_ONCE: usize = 3;

#[derive(Default)]
pub struct Suspects {
    /// Each with its signature, and with the stalls that came before it, the latest last.
    failures: VecDeque<(Signature, Vec<Move>)>,
}

impl Suspects {
    pub fn add(&mut self, signature: &Signature, recipe: &Recipe, run: &ChaosRun, menu: &Menu) {
        let kind = if recipe.has(Kind::Order) { Kind::Hold } else { Kind::Spot };
        let mut moves: Vec<Move> = run.places.iter().filter_map(|place| menu.pinned(place, kind)).collect();
        // It may have taken all the stalls together, and then one as long as their sum does it every time.
        let longest = recipe.longest_stall().max(menu.healthy() / 4).as_secs_f64();
        if run.stalled_seconds > 2.0 * longest && !recipe.0.iter().any(|step| step.kind.conducts() || step.at.is_some())
        {
            let victims = moves.iter().chain(&recipe.0).map(|step| step.victim.clone());
            let late =
                BTreeSet::from_iter(victims).into_iter().filter_map(|victim| menu.late(victim, run.stalled_seconds));
            let last = run.places.last().map(|last| StalledPlace { seconds: run.stalled_seconds, ..last.clone() });
            moves.splice(..0, Vec::from_iter(late.chain(last.and_then(|last| menu.pinned(&last, kind)))));
        }
        if !moves.is_empty() {
            self.failures.push_back((signature.to_owned(), moves));
        }
        self.failures.drain(..self.failures.len().saturating_sub(MOST_FAILURES));
    }

    /// For a victim that was never stalled at its place. Only the other stalls had brought it there, or it is past
    /// the place before it is traced. So whoever comes there is held instead, which acts from a thread's birth.
    pub fn widen(&mut self, unreached: &Move) {
        let group = if matches!(unreached.victim, Victim::Thread(_)) { Victim::Threads } else { Victim::Each };
        let steps = self.failures.iter_mut().flat_map(|(_, moves)| moves);
        for step in steps.filter(|step| step.at == unreached.at && step.victim == unreached.victim) {
            step.victim = group.clone();
            if step.kind == Kind::Spot {
                (step.kind, step.every) = (Kind::Hold, None);
            }
        }
    }

    /// Each failure has one vote to share, and the later stalls get more of it. A failure may also have needed several
    /// victims at once, which the second list is for.
    pub fn recipes(&self, is_wanted: impl Fn(&Signature) -> bool, rng: &mut Rng) -> [Vec<(Recipe, f64)>; 2] {
        let (mut singles, mut several) = (BTreeMap::new(), Vec::new());
        for (_, moves) in self.failures.iter().filter(|(signature, _)| is_wanted(signature)) {
            let count = moves.len() as f64;
            let mut by_victim: BTreeMap<&Victim, Vec<(Move, f64)>> = BTreeMap::new();
            for (at, step) in moves.iter().enumerate() {
                let vote = (0.5 + at as f64 / count) / count;
                *singles.entry(Recipe(vec![step.clone()])).or_insert(0.0) += vote;
                by_victim.entry(&step.victim).or_default().push((step.clone(), vote));
            }
            let mut together: Vec<Move> = by_victim.into_values().filter_map(|moves| choose(moves, rng)).collect();
            rng.shuffle(&mut together);
            together.truncate(MOST_VICTIMS_AT_ONCE);
            together.sort();
            several.extend((together.len() > 1).then_some((Recipe(together), 1.0 / count)));
        }
        // What many failures have in common is worth more than its share.
        [singles.into_iter().map(|(recipe, votes): (Recipe, f64)| (recipe, votes.powi(2))).collect(), several]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_that_its_victim_never_reached_is_tried_for_everyone() {
        let step = |text: &str| text.parse::<Recipe>().unwrap().0.remove(0);
        let [reached, unreached] =
            ["spot:rank0,at=job.py:3,for=1s,every=30ms", "spot:rank1,at=job.py:7,for=1s,every=30ms"].map(step);
        let mut suspects = Suspects::default();
        suspects.failures.push_back((Signature::default(), vec![reached.clone(), unreached.clone()]));
        suspects.widen(&unreached);
        let [singles, _] = suspects.recipes(|_| true, &mut Rng::with_seed(0));
        let offered = BTreeSet::from_iter(singles.into_iter().flat_map(|(recipe, _)| recipe.0));
        assert_eq!(offered, BTreeSet::from([reached, step("hold:each,at=job.py:7,for=1s")]));
    }
}
