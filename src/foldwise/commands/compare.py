"""`compare`: the paired difference between two runs, on a test set that both were scored on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldwise.errors import UserError
from foldwise.runs.folder import RunFolder
from foldwise.runs.record import Result, Test
from foldwise.stats.bootstrap import Draws, Estimate, difference, measure
from foldwise.stats.folds import Fold
from foldwise.targets import METRICS


@dataclass(frozen=True)
class Comparison:
    name: str
    """What the first run calls the test set."""
    metric: str
    n_images: int
    first: Estimate
    second: Estimate
    difference: Estimate
    """The first minus the second."""
    unit: str = "image"
    """What `n_images` counts."""

    def __str__(self) -> str:
        gap = self.difference
        verdict = "within noise" if gap.low <= 0 <= gap.high else "beyond noise"
        return (
            f"{METRICS[self.metric].title} on the same {self.n_images:,} {self.unit}s ({self.name})\n"
            f"  first:  {self.first}\n  second: {self.second}\n"
            f"  first - second: {gap.value:+.3f} (95% interval {gap.low:+.3f} to {gap.high:+.3f}), {verdict}"
        )


def compare(first: Path, second: Path) -> list[Comparison]:
    """One comparison for each shared test set, by the first run's metric."""
    folders = RunFolder(first), RunFolder(second)
    results = [folder.result() for folder in folders]
    if (results[0].task, results[0].classes) != (results[1].task, results[1].classes):
        raise UserError(f"These runs predict different classes: {results[0].classes} and {results[1].classes}.")
    ours, theirs = ({test.checksum: test for test in (one.test, *one.external) if test} for one in results)
    comparisons, metric = [], results[0].measure
    for checksum in (checksum for checksum in ours if checksum in theirs):
        tests = ours[checksum], theirs[checksum]
        a, b = map(_predictions, folders, results, tests)
        # The run with the coarser grouping knows more about which images belong together.
        draws_on = min(a, b, key=lambda fold: len(np.unique(fold.groups))).groups
        a, b = replace(a, groups=draws_on), replace(b, groups=draws_on)
        gap = difference(metric, [a], [b], Draws.of([draws_on], seed=0))
        scores = tests[0].metrics[metric.name], tests[1].metrics[metric.name]
        if results[0].rare != results[1].rare:  # Both are averaged over the first run's labels.
            scores = scores[0], measure(metric, [b], Draws.of([draws_on], seed=0)) or scores[1]
        comparisons.append(Comparison(tests[0].name, metric.name, len(a.rows), *scores, gap, results[0].unit))
    if not comparisons:
        raise UserError(
            "These runs share no test set with the same images, ids and labels. "
            "Score both on one with `foldwise evaluate`, or tune both with the same --test."
        )
    return comparisons


def _predictions(folder: RunFolder, result: Result, test: Test) -> Fold:
    table, (fold,) = folder.predictions(test.predictions, result.target)
    return result.rule.decided(fold)[table["id"].to_numpy().argsort()]
