//! A commit graph that answers "which commits does this one contain?" quickly.

use std::ops::Range;

/// Commits are numbered so that parents come first.
#[derive(Clone, Debug)]
pub struct History {
    parents: Vec<Vec<usize>>,
    /// Each commit and its ancestors. In git's topological order these are a few runs, not a set the size of history.
    contained: Vec<Vec<Range<usize>>>,
}

impl History {
    /// # Panics
    /// If a commit comes before one of its parents.
    pub fn new(parents: Vec<Vec<usize>>) -> Self {
        let mut contained: Vec<Vec<Range<usize>>> = Vec::with_capacity(parents.len());
        for (commit, its_parents) in parents.iter().enumerate() {
            let mut runs: Vec<_> = its_parents.iter().flat_map(|&parent| contained[parent].iter().cloned()).collect();
            runs.push(commit..commit + 1);
            runs.sort_by_key(|run| run.start);
            runs.dedup_by(|next, kept| {
                let touches = next.start <= kept.end;
                if touches {
                    kept.end = kept.end.max(next.end);
                }
                touches
            });
            runs.shrink_to_fit();
            contained.push(runs);
        }
        Self { parents, contained }
    }

    pub fn linear(commits: usize) -> Self {
        Self::new((0..commits).map(|commit| commit.checked_sub(1).into_iter().collect()).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.parents.len()
    }

    pub(crate) fn parents(&self, commit: usize) -> &[usize] {
        &self.parents[commit]
    }

    pub(crate) fn contained_in(&self, commit: usize) -> &[Range<usize>] {
        &self.contained[commit]
    }

    pub fn contains(&self, commit: usize, ancestor: usize) -> bool {
        self.contained[commit].iter().any(|run| run.contains(&ancestor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_contains_both_sides_and_neither_side_contains_the_other() {
        let history = History::new(vec![vec![], vec![0], vec![1], vec![0], vec![3], vec![2, 4]]);
        let ancestors = |commit| (0..6).filter(|&other| history.contains(commit, other)).collect::<Vec<_>>();
        assert_eq!((ancestors(2), ancestors(4)), (vec![0, 1, 2], vec![0, 3, 4]));
        assert_eq!(history.contained_in(5).len(), 1);
        assert_eq!(ancestors(5).len(), 6);
    }
}
