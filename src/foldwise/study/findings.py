"""What an analysis says in words: its findings, and the notes that qualify them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from foldwise.errors import counted, listing
from foldwise.report import page
from foldwise.report.page import decimals, number
from foldwise.stats.crossed import Interval
from foldwise.study.conditions import Condition, in_order
from foldwise.study.contrasts import BONFERRONI, Contrast, family_of, pairs, side

FEW_LEVELS = 10
"""Below this many subsamples or seeds, users are warned of the intervals' coverage."""


def scope(conditions: Sequence[Condition]) -> str:
    runs = sum(len(condition.runs) for condition in conditions)
    protocols = in_order(name for condition in conditions for name in condition.protocols)
    datasets = dict.fromkeys(condition.dataset for condition in conditions)
    return (
        f"{counted(runs, 'run')} in {counted(len(conditions), 'condition')} of dataset, model and sample size. "
        f"Protocols: {listing(protocols)}. Data: {listing(datasets)}."
    )


def by_pair(contrasts: Sequence[Contrast], outcome: str) -> dict[tuple[str, str], list[Contrast]]:
    """An outcome's contrasts by their pair of protocols, in the order of the tables' columns."""
    chosen = [contrast for contrast in contrasts if contrast.outcome == outcome]
    order = pairs(in_order(name for contrast in chosen for name in contrast.pair))
    return {pair: found for pair in order if (found := [each for each in chosen if each.pair == pair])}


def findings(contrasts: Sequence[Contrast]) -> Iterator[str]:
    """One sentence for each contrast in AEE, and one for the Bonferroni family."""
    for (first, second), found in by_pair(contrasts, "aee").items():
        intervals = [contrast.shown for contrast in found]
        yield f"AEE, {first} minus {second}: {_size(intervals)}; {_verdict(intervals, first, second)}."
    family = family_of(contrasts)
    if any(contrast.is_crossed for contrast in family):
        verdict = _verdict([contrast.intervals[BONFERRONI] for contrast in family], "cv", "a holdout")
        yield f"With Bonferroni's correction for a family of {len(family)} (cv against a holdout): {verdict}."


def _size(intervals: Sequence[Interval]) -> str:
    if len(intervals) > 1:
        ends = min(intervals).value, max(intervals).value
        return "from " + " to ".join(number(end, decimals(end), signed=True) for end in ends)
    value, low, high = intervals[0]
    digits = decimals(value, low, high)
    return f"{number(value, digits, signed=True)} {page.interval(low, high, digits, signed=True)}".strip()


def _verdict(intervals: Sequence[Interval], first: str, second: str) -> str:
    sides = [side(interval) for interval in intervals if not math.isnan(interval.low)]
    if not sides:
        return "there is no interval"
    if len(sides) == 1:
        return f"the interval favours {({-1: first, 0: 'neither', 1: second})[sides[0]]}"
    return f"the intervals favour {first} in {sides.count(-1)} of {len(sides)} and {second} in {sides.count(1)}"


def caveats(conditions: Sequence[Condition], contrasts: Sequence[Contrast]) -> list[str]:
    """One note for each kind of trouble, with the places where it occurs."""
    places: dict[str, list[str]] = defaultdict(list)
    compared = {(contrast.condition, contrast.pair) for contrast in contrasts}
    for condition in conditions:
        if len(condition.protocols) == 1:
            places["With one protocol there is nothing to compare. Run a second one."].append(str(condition))
        if condition.missing:
            places[
                "Runs are missing. Each contrast uses the cells that both of its protocols have, so it can differ "
                "from the difference of their means."
            ].append(f"{condition} ({condition.missing:,} missing)")
        for pair in pairs(condition.protocols):
            if (condition, pair) not in compared:
                places[
                    "Protocols that share no subsample and seed cannot be paired, and are not compared. "
                    "Run them on the same subsamples and seeds."
                ].append(f"{condition} ({' - '.join(pair)})")
    for contrast in contrasts:
        if limit := _limit(contrast):
            places[limit].append(str(contrast.condition))
        elif contrast.fit.standard_error == 0:
            places[
                "A difference is the same in every cell, as when two protocols always pick the same winner. "
                "Its intervals have no width, which does not make it certain."
            ].append(f"{contrast.condition} ({contrast.outcome}, {contrast.name})")
    notes = [f"{note} This concerns {listing(dict.fromkeys(where), most=4)}." for note, where in places.items()]
    if any(contrast.is_crossed and min(contrast.differences.shape) < FEW_LEVELS for contrast in contrasts):
        notes.append(
            f"With fewer than {FEW_LEVELS} subsamples or seeds, the intervals tend to be too narrow. In simulated "
            "5 x 5 designs the crossed model's 95% interval held the true difference as little as 87% of the time. "
            "Do not rely on one that barely excludes zero."
        )
    return notes


def _limit(contrast: Contrast) -> str | None:
    """Why a contrast lacks some intervals, if it does."""
    subsamples, seeds = contrast.differences.shape
    if subsamples == 1:
        return "A single subsample gives differences but no intervals. Run at least two subsamples."
    if seeds == 1:
        return (
            "With a single seed only the t interval is given, and it holds for that seed alone. "
            "Run at least two seeds for the crossed model, its Bonferroni intervals and the cluster bootstrap."
        )
    if not contrast.is_crossed:
        return (
            "Too few seeds recur across subsamples to tell the two effects apart, so only the t interval is given. "
            "Run every subsample with the same seeds."
        )
    return None
