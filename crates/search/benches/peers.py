"""Measures git_bayesect and plain bisection on the bisect problems of the simulation benchmark.

Needs `pip install git-bayesect`. Prints the comparison table of docs/search.md.
"""

import random
import statistics
from collections import deque
from collections.abc import Callable

import numpy
from git_bayesect import Bisector

COMMITS = 256
BUILD_COST = 10
MAX_TRIALS = 3000
SEEDS = range(200)
PROBLEMS = [(0.0, 0.3, False), (0.05, 0.3, False), (0.2, 0.2, False), (0.05, 0.3, True), (0.2, 0.2, True)]


class Job:
    """Commit 0 is the good end. Drift is as in tests/simulated."""

    def __init__(self, seed: int, old: float, new: float, drift: bool) -> None:
        self.random = random.Random(seed)
        self.culprit = self.random.randint(1, COMMITS)
        self.rates, self.drift, self.stormy = (old, new), drift, self.random.random() < 0.5
        self.tried: list[int] = []

    def fails(self, commit: int) -> bool:
        self.tried.append(commit)
        self.stormy ^= self.random.random() < 1 / 50
        scale = (5 / 3 if self.stormy else 1 / 3) if self.drift else 1
        return self.random.random() < self.rates[commit >= self.culprit] * scale

    def cost(self, builds_kept: int) -> int:
        kept: deque[int] = deque(maxlen=builds_kept)
        builds = 0
        for commit in self.tried:
            if commit in kept:
                kept.remove(commit)
            else:
                builds += 1
            kept.append(commit)
        return len(self.tried) + BUILD_COST * builds


def bayesect(job: Job) -> int | None:
    """As `git bayesect run` does it, until one commit has 95%. Naming the good end is taken as "no change"."""
    bisector = Bisector([1.0] * (COMMITS + 1))
    while len(job.tried) < MAX_TRIALS:
        index = bisector.select()
        bisector.record(index, job.fails(COMMITS - index))
        if bisector.distribution.max() >= 0.95:
            return COMMITS - int(bisector.distribution.argmax())
    return None


def plain(runs: int) -> Callable[[Job], int | None]:
    def bisect(job: Job) -> int:
        good, bad = 0, COMMITS
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if any(job.fails(middle) for _ in range(runs)) else (middle, bad)
        return bad

    return bisect


def main() -> None:
    numpy.seterr(divide="ignore", invalid="ignore")
    print("| Problem | Method | Right | Wrong | Mean trials | Mean cost | With 4 builds kept |\n" + "|---" * 7 + "|")
    for old, new, drift in PROBLEMS:
        for name, method in [("git_bayesect", bayesect), ("1 run", plain(1)), ("13 runs", plain(13))]:
            jobs = [Job(seed, old, new, drift) for seed in SEEDS]
            answers = [(method(job), job.culprit if old != new else 0) for job in jobs]
            right = statistics.mean(answer == truth for answer, truth in answers)
            wrong = statistics.mean(answer not in (truth, None) for answer, truth in answers)
            trials = statistics.mean(len(job.tried) for job in jobs)
            cost, kept = (statistics.mean(job.cost(builds) for job in jobs) for builds in (1, 4))
            problem = f"{old:.0%} to {new:.0%}" + ", drift" * drift
            print(
                f"| {problem} | {name} | {right:.1%} | {wrong:.1%} | {trials:.0f} | {cost:.0f} | {kept:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
