//! The commits between a good and a bad one.

use super::{Repository, UNSHALLOW};
use hangdog_model::search::{Direction, short};
use hangdog_search::History;
use hangdog_sys::error::{Error, Result};
use std::collections::HashMap;

const MOST_COMMITS: usize = 200_000;

pub struct Range {
    /// The oldest end first and the newest last, in the order of `history`.
    pub commits: Vec<String>,
    pub history: History,
    /// What the commit being looked for did, if the ends are as the user says.
    pub presumed: Direction,
    /// The good commit is on another branch, so the range starts where that forked.
    pub starts_at_fork: bool,
}

impl Range {
    pub fn between(repository: &Repository, good: &str, bad: &str, first_parent: bool) -> Result<Self> {
        if good == bad {
            return Err(Error::usage(format!("--good and --bad are the same commit, {}", short(good)))
                .hint("give the two ends of a range"));
        }
        let fork = repository.git("merge-base").arg(good).arg(bad).text().map_err(|_| {
            let hint = if repository.is_shallow() { UNSHALLOW } else { "give two commits of one project" };
            Error::usage(format!("{} and {} have no history in common here", short(good), short(bad))).hint(hint)
        })?;
        let (new, presumed) = if fork == bad { (good, Direction::Fixed) } else { (bad, Direction::Broke) };
        let mut list = repository.git("rev-list --topo-order --reverse --parents");
        if first_parent {
            list = list.arg("--first-parent");
        }
        let list =
            list.arg(format!("--max-count={}", MOST_COMMITS + 1)).arg(format!("{fork}..{new}")).arg("--").text()?;
        if list.lines().count() > MOST_COMMITS {
            return Err(Error::usage(format!("the range holds more than {MOST_COMMITS} commits"))
                .hint("narrow it, or add --first-parent"));
        }
        if let Some(cut) = repository.shallow_ends().iter().find(|end| list.lines().any(|line| line.starts_with(*end)))
        {
            return Err(
                Error::usage(format!("the history before {} is missing from the range", short(cut))).hint(UNSHALLOW)
            );
        }
        let (commits, parents) = graph(&fork, &list, first_parent);
        Ok(Self { commits, history: History::new(parents), presumed, starts_at_fork: fork != good && fork != bad })
    }
}

/// Numbers the commits of `rev-list --parents`. A parent outside the list gets a number and no parents.
fn graph<'a>(old: &'a str, list: &'a str, first_parent: bool) -> (Vec<String>, Vec<Vec<usize>>) {
    let mut numbers = HashMap::from([(old, 0)]);
    let (mut commits, mut parents) = (vec![old.to_owned()], vec![Vec::new()]);
    for line in list.lines() {
        let mut names = line.split(' ');
        let commit = names.next().unwrap_or_default();
        let mut number = |name: &'a str, its_parents: Vec<usize>| {
            *numbers.entry(name).or_insert_with(|| {
                commits.push(name.to_owned());
                parents.push(its_parents);
                commits.len() - 1
            })
        };
        let mut its_parents: Vec<usize> =
            names.take(if first_parent { 1 } else { usize::MAX }).map(|parent| number(parent, Vec::new())).collect();
        if its_parents.is_empty() {
            // The first commit of a history that was merged in. It is a suspect like any other.
            its_parents.push(0);
        }
        number(commit, its_parents);
    }
    (commits, parents)
}
