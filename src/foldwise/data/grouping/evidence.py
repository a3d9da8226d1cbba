"""Measures how much more alike some pairs of images are than control pairs, in appearance and in label.

A pair from one group is compared with pairs in which one image is replaced by one from the groups with the next lower
and higher values. Whatever changes slowly with the value, such as an age, a date or a batch, is then shared by both,
and only what is particular to the group is left.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from foldwise.arrays import Bools, Floats, Ints, Texts
from foldwise.data import sets
from foldwise.data.grouping.looks import VIEWS, Looks
from foldwise.search.splits import count_feasible_folds
from foldwise.targets import Cases
from foldwise.text import natural

TESTS_PER_GROUPING = VIEWS + 1
_MAX_PAIRS = 1500
_FEW_VALUES = 12
"""Among so few, labels are compared with all other groups: patients are often numbered class by class."""
_CONTROL_OFFSETS = np.array([[-2], [-1], [1], [2]])


class Effect(NamedTuple):
    size: float = 0.0
    """0 if the pairs are no more alike than their controls, and 1 if they always are."""
    p_value: float = 1.0


class Evidence(NamedTuple):
    appearance: Effect = Effect()
    label: Effect = Effect()
    unit_count: int = 0
    """The number of independent units behind the effects."""


@dataclass(frozen=True, eq=False)
class EvidenceScorer:
    """Every array has an entry for each image. The labels of test images are never read."""

    facts: NDArray[np.void]
    cases: Cases
    strata: Ints
    """Each image's class as it is written, or its stratum for another target."""
    is_test: Bools
    sources: Ints
    """Each image's site or device. Controls come from the same one, whose images are alike anyway."""

    @cached_property
    def looks(self) -> Looks:
        return Looks(self.facts)

    @property
    def class_count(self) -> int:
        """The number of classes that every fold needs, or 1 for a target without such classes."""
        return sets.count(self.strata[~self.is_test]) if self.cases.target.every_stratum else 1

    def can_split(self, groups: Ints, folds: int = 2) -> bool:
        """Whether the splitter can deal these groups of development images into `folds` folds."""
        return count_feasible_folds(replace(self.cases, groups=groups)[~self.is_test], folds) == folds

    def score_grouping(self, values: Texts, known_groups: Ints) -> Evidence:
        """Return the evidence in the pairs that share a value, and are not in one of `known_groups` already."""
        ranks = {value: rank for rank, value in enumerate(sorted(set(values) - {""}, key=natural))}
        groups = np.array([ranks.get(value, -1) for value in values], np.int64)
        rng = np.random.default_rng(0)
        first, second = self._sample_pairs(groups, known_groups, rng)
        if not len(first):
            return Evidence()
        units = known_groups[first]

        controls, is_usable = self._sample_adjacent_controls(groups, self.strata, second, rng)
        if self.class_count == 1 and is_usable.any(axis=0).mean() < 0.5:  # With few patients, each has its own stratum.
            controls, is_usable = self._sample_adjacent_controls(groups, np.zeros_like(groups), second, rng)
        is_usable &= known_groups[controls] != units
        appearance = _select_strongest(self._compare_appearance(first, second, controls, is_usable, units))

        if len(ranks) <= _FEW_VALUES:
            controls = self._sample_random_controls(np.zeros_like(groups), second, rng)
            is_usable = groups[controls] != groups[first]
        else:
            controls, is_usable = self._sample_adjacent_controls(groups, np.zeros_like(groups), second, rng)
        is_usable &= (known_groups[controls] != units) & ~self.is_test[first]
        return Evidence(appearance, self.compare_labels(first, second, controls, is_usable, units), sets.count(units))

    def compare_labels(self, first: Ints, second: Ints, controls: Ints, is_usable: Bools, units: Ints) -> Effect:
        """Return how much more often `first` shares its label with `second` than with `controls` (controls, pairs)."""
        shares = np.bincount(self.strata[~self.is_test]) / np.sum(~self.is_test)
        agreement = (self.strata[first] == self.strata[second]).astype(float)
        leads = (agreement - (self.strata[first] == self.strata[controls])) / max(1 - shares @ shares, 1e-9)
        return _test_leads(leads, is_usable, units)

    def score_pairs(self, first: Ints, second: Ints) -> list[Effect]:
        """Return, for each of the `VIEWS`, the effect in these development pairs against others of the same class."""
        rng = np.random.default_rng(0)
        if len(first) > _MAX_PAIRS:
            sampled = rng.choice(len(first), _MAX_PAIRS, replace=False)
            first, second = first[sampled], second[sampled]
        classes = self.strata if self.class_count > 1 else np.zeros_like(self.strata)
        controls = self._sample_random_controls(classes, second, rng)
        return self._compare_appearance(first, second, controls, (controls != first) & (controls != second), first)

    def _stratify_by_source(self, strata: Ints) -> Ints:
        return strata * (self.sources.max() + 1) + self.sources

    def _compare_appearance(
        self, first: Ints, second: Ints, controls: Ints, is_usable: Bools, units: Ints
    ) -> list[Effect]:
        distances = self.looks.distances(first, second)
        leads = np.sign([self.looks.distances(first, control) - distances for control in controls])
        return [_test_leads(leads[:, view], is_usable, units) for view in range(VIEWS)]

    def _sample_pairs(self, groups: Ints, known_groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Distinct pairs within groups. The second of each is a development image, so that its class is known."""
        rows = rng.permutation(np.flatnonzero(groups >= 0))
        rows = rows[np.argsort(groups[rows], kind="stable")]
        starts, ends = (np.searchsorted(groups[rows], groups[rows], side) for side in ("left", "right"))
        offsets = np.arange(len(rows)) - starts
        first = np.tile(rows, 2)
        second = np.concatenate([rows[starts + (offsets + step) % (ends - starts)] for step in (1, 2)])
        eligible = np.flatnonzero((known_groups[first] != known_groups[second]) & ~self.is_test[second])
        pair_keys = np.minimum(first, second) * len(groups) + np.maximum(first, second)
        eligible = eligible[np.unique(pair_keys[eligible], return_index=True)[1]]
        sampled = eligible if len(eligible) <= _MAX_PAIRS else rng.choice(eligible, _MAX_PAIRS, replace=False)
        return first[sampled], second[sampled]

    def _sample_random_controls(self, strata: Ints, replaced: Ints, rng: np.random.Generator) -> Ints:
        """(4, len(replaced)): development images of the same stratum and source."""
        strata = self._stratify_by_source(strata)
        pool = np.flatnonzero(~self.is_test)
        pool = pool[np.argsort(strata[pool], kind="stable")]
        starts, ends = (np.searchsorted(strata[pool], strata[replaced], side) for side in ("left", "right"))
        return pool[rng.integers(starts, ends, (len(_CONTROL_OFFSETS), len(replaced)))]

    def _sample_adjacent_controls(
        self, groups: Ints, strata: Ints, replaced: Ints, rng: np.random.Generator
    ) -> tuple[Ints, Bools]:
        """(4, len(replaced)): development images of the same stratum from the two groups on either side, if any."""
        strata = self._stratify_by_source(strata)
        pool = np.flatnonzero((groups >= 0) & ~self.is_test)
        cells = strata * (groups.max() + 1) + groups
        pool = pool[np.argsort(cells[pool], kind="stable")]
        distinct_cells, starts, sizes = np.unique(cells[pool], return_index=True, return_counts=True)
        cell_indices = np.searchsorted(distinct_cells, cells[replaced])
        adjacent_cells = np.clip(cell_indices + _CONTROL_OFFSETS, 0, len(distinct_cells) - 1)
        controls = pool[starts[adjacent_cells] + rng.integers(sizes[adjacent_cells])]
        return controls, (adjacent_cells != cell_indices) & (strata[controls] == strata[replaced])


def _select_strongest(effects: list[Effect]) -> Effect:
    return max(effects, key=lambda effect: effect.size)


def _test_leads(leads: Floats, is_usable: Bools, units: Ints) -> Effect:
    """Student's one-sided test on each unit's mean lead. `leads` and `is_usable` have the shape (controls, pairs)."""
    counts = np.bincount(units, is_usable.sum(axis=0))
    means = np.bincount(units, (leads * is_usable).sum(axis=0))[counts > 0] / counts[counts > 0]
    if len(means) < 3:
        return Effect(float(means.mean()) if len(means) else 0.0)
    # The added term keeps the variance above 0 where a few units happen to agree.
    standard_error = np.sqrt((means.var() + 1 / len(means)) / (len(means) - 1))
    return Effect(float(means.mean()), float(stdtr(len(means) - 1, -means.mean() / standard_error)))
