"""Paired differences between protocols, each with its intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from foldwise.arrays import Floats
from foldwise.stats import crossed
from foldwise.stats.crossed import Crossed, Interval
from foldwise.study.conditions import PAPER_PROTOCOLS, Condition

OUTCOMES = ("aee", "aee_corrected", "test")
POINTWISE = ("crossed", "cluster", "t")
BONFERRONI = "crossed-bonferroni"


def side(interval: Interval) -> int:
    """-1 for an interval below zero, 1 for one above, and otherwise 0."""
    return (interval.low > 0) - (interval.high < 0)


def primary(modelled: Interval, table: Floats) -> Interval:
    """The interval to show for a table's mean: the crossed model's, or Student's where that has no limits."""
    return crossed.t_interval(table) if math.isnan(modelled.low) else modelled


@dataclass(frozen=True)
class Contrast:
    """One protocol minus another, in one outcome and condition."""

    condition: Condition
    outcome: str
    pair: tuple[str, str]
    differences: Floats
    fit: Crossed
    intervals: dict[str, Interval]
    """By method."""

    @property
    def name(self) -> str:
        return " - ".join(self.pair)

    @property
    def key(self) -> dict[str, str | int]:
        return {**self.condition.key, "outcome": self.outcome, "contrast": self.name}

    @property
    def is_crossed(self) -> bool:
        return not math.isnan(self.fit.standard_error)

    @property
    def shown(self) -> Interval:
        return primary(self.intervals["crossed"], self.differences)

    @property
    def sides(self) -> set[int]:
        """What the three pointwise methods say of the sign. They agree if this has one member."""
        return {side(self.intervals[method]) for method in POINTWISE}


def pairs(protocols: Sequence[str]) -> list[tuple[str, str]]:
    """The paper's contrasts, then each further protocol minus each one before it. `protocols` must be in order."""
    paper = [name for name in protocols if name in PAPER_PROTOCOLS]
    further = [(protocols[at], other) for at in range(len(paper), len(protocols)) for other in protocols[:at]]
    return [*combinations(paper, 2), *further]


def compare(conditions: Sequence[Condition], seed: int) -> list[Contrast]:
    """Every contrast that has a paired cell. All start from `seed`, so no pointwise interval depends on the others."""
    tables = {
        (condition, outcome, pair): table
        for condition in conditions
        for outcome in OUTCOMES
        for pair in pairs(condition.protocols)
        if (table := condition.table(outcome, *pair)).size
    }
    # In the order of `pairs`, cv comes first only against holdout and reshuffle.
    family = {(condition, outcome, pair) for condition, outcome, pair in tables if (outcome, pair[0]) == ("aee", "cv")}
    contrasts = []
    for key, table in tables.items():
        fit = crossed.fit(table)
        intervals = {
            "crossed": fit.interval(seed),
            **({BONFERRONI: fit.simultaneous(seed, len(family))} if key in family else {}),
            "cluster": crossed.cluster_interval(table, seed),
            "t": crossed.t_interval(table),
        }
        contrasts.append(Contrast(*key, table, fit, intervals))
    return contrasts


def family_of(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """The Bonferroni family: the AEE contrasts of cv with holdout and with reshuffle."""
    return [contrast for contrast in contrasts if BONFERRONI in contrast.intervals]
