"""Which splits each protocol gives to each trial. The paper's three differ in nothing else."""

from functools import cached_property
from itertools import repeat as forever

import numpy as np

from foldwise.arrays import Ints
from foldwise.errors import UserError
from foldwise.search.sites import has_population_mix
from foldwise.search.splits import Split, draw_partitions, given_folds, partitions, split, stream
from foldwise.settings import SearchOptions
from foldwise.targets import Cases

_HOLDOUTS = ("holdout", "reshuffle")


class Plan:
    """The splits of one search. Making it checks that every fold can be scored."""

    def __init__(self, cases: Cases, options: SearchOptions, blends: bool = False, sites: bool = False) -> None:
        self.cases, self.options = cases, options
        self.sites = sites
        """Whether the given folds are sites."""
        self.metric = cases.target.metric(options.metric)
        rng = stream(options.seed, "folds")
        given = cases.blocks is not None
        self._source = (
            forever(given_folds(cases, None, rng)) if given else draw_partitions(cases, options.folds, options.seed)
        )
        self._drawn = [next(self._source)]
        self._splits: dict[int, list[Split]] = {}
        self.folds = int(self._drawn[0].max()) + 1
        self.racing = options.protocol == "race" and not given and not blends
        """Given folds have no fresh partition for a final. There a race runs every trial on every fold."""
        self.has_common_folds = options.protocol not in _HOLDOUTS

    @property
    def first_fits(self) -> int:
        """The number of splits that a trial is first scored on."""
        return 1 if self.racing else self.options.repeats * (self.folds if self.has_common_folds else 1)

    def splits(self, trial: int) -> list[Split]:
        """The splits that a trial is first scored on."""
        repeats = range(self.options.repeats)
        if self.racing:
            return self.heats()[:1]
        if self.options.protocol == "holdout":
            return [self._holdout(repeat, repeat) for repeat in repeats]
        if self.options.protocol == "reshuffle":
            return [self._holdout(trial * len(repeats) + repeat, repeat) for repeat in repeats]
        return [part for repeat in repeats for part in self._all(repeat)]

    def heats(self) -> list[Split]:
        """The folds of a race before its final."""
        return self._all(0)

    @cached_property
    def population_splits(self) -> list[Split]:
        """Stratified folds across all sites. Empty where the plan's own folds each represent the population.

        A model that lacks one site has an offset that runs against that site's prevalence, while the final model
        trains on all sites. So its calibration, threshold and shortcuts are judged on these folds.
        """
        if self.cases.blocks is None or (not self.sites and has_population_mix(self.cases)):
            return []
        assignment = next(draw_partitions(self.cases, self.options.folds, self.options.seed))
        return [split(self.cases, assignment == fold, 0, fold) for fold in range(int(assignment.max()) + 1)]

    def final(self) -> list[Split]:
        """The folds of a race's final: partitions that no trial has seen."""
        return [part for repeat in range(self.options.repeats) for part in self._all(1 + repeat)]

    def _partition(self, index: int) -> Ints:
        while len(self._drawn) <= index:
            self._drawn.append(next(self._source))
        return self._drawn[index]

    def _all(self, repeat: int) -> list[Split]:
        if repeat not in self._splits:
            assignment = self._partition(repeat)
            self._splits[repeat] = [split(self.cases, assignment == fold, repeat, fold) for fold in range(self.folds)]
        return self._splits[repeat]

    def _holdout(self, index: int, repeat: int) -> Split:
        fold = 0 if self.cases.blocks is None else (self.options.seed + index) % self.folds
        return split(self.cases, self._partition(index) == fold, repeat, fold)


def outer_plans(
    cases: Cases, options: SearchOptions, blends: bool = False, sites: bool = False
) -> list[tuple[Plan, Cases]]:
    """For each outer fold, the plan of the search inside its training set, and the cases that it holds out."""
    if not options.nested:
        return []
    rng = stream(options.seed, "outer")
    try:
        if cases.blocks is None:
            assignment = next(partitions(cases, options.nested, rng))
        else:
            assignment = given_folds(cases, min(options.nested, max(3, len(set(cases.blocks)))), rng)
    except UserError as error:
        raise UserError(str(error).replace("--folds", "--nested")) from None
    outer = [split(cases, assignment == fold, 0, fold) for fold in np.unique(assignment)]
    try:
        return [(Plan(part.train, options, blends, sites), part.valid) for part in outer]
    except UserError as error:
        raise UserError(f"Inside an outer fold of --nested {options.nested}: {error}") from None
