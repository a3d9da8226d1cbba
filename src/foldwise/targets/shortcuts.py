"""How well a label can be told from what is not anatomy, and how well a model does among images alike in that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from foldwise.arrays import Bools, Floats, Ints
from foldwise.stats.bootstrap import Draws, Estimate, measure, quantile, spread, worth
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import mean_of_scored
from foldwise.stats.scales import SHARE
from foldwise.targets.cases import Cases
from foldwise.targets.metrics import METRICS
from foldwise.targets.variables import Variables

RISK = 0.01
"""Of reporting any shortcut where there is none, over all that are tried."""
GIVES_AWAY, _FEWEST = 0.97, 10
"""The AUROC from which a clinical variable gives a label away, and the cases that each side needs to show it."""
_REPLICATES = 200
_STEPS, _CATEGORIES, _PENALTY = 8, 40, 3.0
_COMPARABLE = 0.25
"""So many of a class's cases need a case of another class that is alike, or the two cannot be told apart."""


@dataclass(frozen=True)
class Clue:
    """Something about each image that should say nothing of its label."""

    name: str
    numbers: Floats | None = None
    """(images, measures)"""
    categories: Sequence[NDArray[Any]] = ()
    is_artefact: bool = True
    """False for a column that may be a clinical variable: that it goes with the label is then only a hint."""

    def __getitem__(self, which: Ints | Bools) -> "Clue":
        numbers = None if self.numbers is None else self.numbers[which]
        return replace(self, numbers=numbers, categories=[values[which] for values in self.categories])


@dataclass(frozen=True)
class Found:
    """A clue that beats chance."""

    clue: Clue
    auroc: Estimate
    risks: Floats = field(repr=False)
    """(cases, classes): what it says of each case, learned from all. Cases with equal risks are alike in it."""
    gives_away: bool = False
    """Whether it is a clinical variable of the model, and too good to be true."""


def find(
    clues: Sequence[Clue], cases: Cases, splits: Sequence[tuple[Cases, Cases]], seed: int, units: Ints | None = None
) -> list[Found]:
    """Score each clue on these training and validation sets. Those that beat chance come back, the best first.

    `units` has, for each row of the data set, what counts as independent in that test. The default is the groups.
    """
    cases, found = cases.ranked(), []
    designs = [(clue, design) for clue in clues if (design := _design(clue[cases.rows])).shape[1] > 1]
    needed = -ndtri(RISK / max(1, sum(clue.is_artefact for clue, _ in designs)))
    for clue, design in designs:
        folds = _cross_validated(design, cases, splits)
        tested_folds = folds if units is None else [replace(fold, groups=units[fold.rows]) for fold in folds]
        if _lead(tested_folds) >= needed:
            auroc = measure(cases.target.metrics["auroc"], folds, Draws.of([cases.groups], seed, _REPLICATES))
            found += [Found(clue, auroc, _risks(design, _marks(cases), design))] if auroc else []
    return sorted(found, key=lambda one: -one.auroc.value)


def giveaways(variables: Variables, cases: Cases, splits: Sequence[tuple[Cases, Cases]], seed: int) -> list[Found]:
    """The clinical variables that by themselves tell some class or label almost without fail."""
    cases, found, auroc = cases.ranked(), [], METRICS["auroc"]
    for name, values in variables[cases.rows].each().items():
        gaps = np.isnan(values)
        clue = Clue(name, np.where(gaps, np.nanmin(values, initial=0) - 1, values), [gaps[:, 0]], is_artefact=False)
        if (design := _design(clue)).shape[1] > 1:
            ranks = np.unique(np.nan_to_num(values[:, 0]), return_inverse=True)[1]  # A rare class lies within one step.
            folds = _cross_validated(np.column_stack([design, _STEPS * ranks / (1 + ranks.max())]), cases, splits)
            each = ([fold.against_rest(output) for fold in folds] for output in pool(folds).judged)
            enough = (own for own in each if np.bincount(pool(own).labels).min() >= _FEWEST)
            if (best := max(enough, key=auroc, default=None)) and auroc(best) >= GIVES_AWAY:
                score = measure(auroc, best, Draws.of([cases.groups], seed, _REPLICATES))
                found += [Found(clue, score, np.empty(0), gives_away=True)] if score else []
    return found


def _cross_validated(design: Floats, cases: Cases, splits: Sequence[tuple[Cases, Cases]]) -> list[Fold]:
    marks, folds = _marks(cases), []
    for parts in splits:
        known, asked = (np.searchsorted(cases.rows, part.rows) for part in parts)
        folds.append(cases[asked].predicted_as(_risks(design[known], marks[known], design[asked])))
    return folds


def _marks(cases: Cases) -> Floats:
    return cases.target.goals(cases.labels, 0, balanced=False)[:, : len(cases.classes)]


def adjusted_auroc(folds: Sequence[Fold], cases: Cases, risks: Floats, seed: int) -> Estimate | None:
    """The covariate-adjusted AUROC of Janes and Pepe (2009), or None where the classes hardly overlap in the risks.

    Each case is ranked only against cases of other classes in its own fold and stratum of risk.
    """
    draws = Draws.of([fold.groups for fold in folds], seed, _REPLICATES)
    whole = pool(folds)
    groups = whole.groups
    weights = np.column_stack([np.ones(len(groups)), draws.counts[np.searchsorted(draws.groups, groups)]]).astype(
        np.float32
    )
    rows = np.searchsorted(cases.rows, whole.rows)
    number = np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])
    count = int(np.clip(len(rows) / len(folds) // 8, 4, 10))
    scores, shares = [], []
    for label in whole.judged:
        cuts = np.unique(np.quantile(risks[:, label], np.linspace(0, 1, count + 1)[1:-1], method="lower"))
        # A value that many cases share is a stratum of its own.
        tied = cuts[[np.mean(risks[:, label] == cut) > 0.5 / count for cut in cuts]]
        strata = np.searchsorted(cuts, risks[rows, label]) + np.searchsorted(tied, risks[rows, label], "right")
        two = replace(whole, rows=np.arange(len(rows))).against_rest(label)
        cells = (number * 2 * count + strata)[two.rows]
        score, share = _placements(two.probabilities[:, 1], two.labels == 1, cells, weights[two.rows])
        scores.append(score)
        shares.append(share)
    value, *replicates = mean_of_scored(np.array(scores)).tolist()
    if np.mean(shares) < _COMPARABLE or np.isnan(value):
        return None
    prior = worth(folds) * float(np.mean(shares))
    low, high = SHARE.interval(value, value, spread(np.array(replicates)), prior, quantile(len(draws.groups)))
    return Estimate(value, low, high, "covariate-adjusted, group bootstrap")


def _placements(scores: Floats, is_case: Bools, strata: Ints, weights: Floats) -> tuple[Floats, float]:
    """For each column of weights, the cases' mean share of outranked controls. Also how far cases have controls."""
    key = strata * len(scores) + np.unique(scores, return_inverse=True)[1]
    controls = np.flatnonzero(~is_case)[np.argsort(key[~is_case])]
    running = np.vstack([np.zeros(weights.shape[1], np.float32), np.cumsum(weights[controls], axis=0)])
    start = strata[is_case] * len(scores)
    first, below, level, end = (
        running[np.searchsorted(key[controls], edge)]
        for edge in (start, key[is_case], key[is_case] + 1, start + len(scores))
    )
    own = weights[is_case] * (end > first)
    placed = (own * ((below + level) / 2 - first) / np.maximum(end - first, 1)).sum(axis=0, dtype=np.float64)
    means = np.divide(placed, own.sum(axis=0), out=np.full(len(placed), np.nan), where=own.any(axis=0))
    # One stray control among many cases compares little, so it counts for one pair.
    pairs = np.minimum(*(np.bincount(strata[side], minlength=strata.max() + 1) for side in (is_case, ~is_case))).sum()
    return means, pairs / max(1, min(is_case.sum(), len(controls)))


def _design(clue: Clue) -> Floats:
    """A constant, a step at each of a number's quantiles, and a mark for each common category."""

    def columns() -> Iterator[Bools]:
        for values in () if clue.numbers is None else clue.numbers.T:
            cuts = np.quantile(values, np.linspace(0, 1, _STEPS + 1), method="lower")
            yield from (values > cut for cut in np.unique(cuts)[:-1])
            yield from [values >= cuts[-1]] * bool(cuts[-2] == cuts[-1] > cuts[0])
        for values in clue.categories:
            _, kinds, counts = np.unique(values.astype(str), return_inverse=True, return_counts=True)
            yield from (
                kinds == kind
                for kind in np.argsort(-counts, kind="stable")[:_CATEGORIES]
                if 1 < counts[kind] < len(kinds)
            )

    marks = list(columns())
    return np.array([np.ones(len(marks[0]) if marks else 0), *marks], np.float32).T


def _risks(known: Floats, targets: Floats, asked: Floats) -> Floats:
    """Ridge regression of the classes' marks. Rounded, so that cases with the same marks tie."""
    penalties = np.diag([0] + [_PENALTY] * (known.shape[1] - 1))
    return (asked @ np.linalg.solve((known.T @ known) + penalties, (known.T @ targets).astype(float))).round(9)


def _lead(folds: Sequence[Fold]) -> float:
    """How many standard errors the ranking lies above chance, with groups as the independent units.

    Each fold's model learned from the other folds' cases, so every pair of cases counts twice, and the variance is up
    to twice that of a fixed score. The doubled one is taken.
    """
    terms = []
    for fold in folds:
        term = np.zeros(len(fold.rows))
        for two in map(replace(fold, rows=np.arange(len(term))).against_rest, fold.judged):
            risks, truth = two.probabilities[:, 1], two.labels == 1
            ordered = np.sort(risks)
            ranks = (np.searchsorted(ordered, risks, "left") + np.searchsorted(ordered, risks, "right")) / len(
                risks
            ) - 1
            term[two.rows] += (truth - truth.mean()) * ranks / max(truth.std(), 1e-9)
        terms.append(term)
    sums = np.bincount(np.concatenate([fold.groups for fold in folds]), np.concatenate(terms))
    return float(sums.sum() / np.sqrt(2 * sums @ sums + 1e-12))
