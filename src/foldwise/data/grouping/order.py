"""Groups that only the order of the images shows: where neighbours are alike, whole runs of that order are held out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Bools, Floats, Ints, Texts
from foldwise.data import sets
from foldwise.data.grouping.evidence import TESTS_PER_GROUPING, Effect, Evidence, EvidenceScorer
from foldwise.data.grouping.looks import VIEWS
from foldwise.data.grouping.proposals import Grouping
from foldwise.data.grouping.selection import MANY_GROUPS, MIN_EVIDENCE, SIGNIFICANCE_LEVEL, is_sufficient, sum_effects
from foldwise.data.table import Table
from foldwise.data.walk import stem
from foldwise.text import natural

ORDER_KEY = "order"
_TIE_TOLERANCE = 0.1
_MIN_APPEARANCE = 0.1
"""Labels alone show nothing here, since a table may list them in any pattern."""
_CONTROL_LAGS = np.array([[3], [4], [5], [6]])
_RUNS_PER_CLASS = 5
_MIN_RUN_SPAN = 3
"""In group lengths. A run is cut only if it is this long, so that it holds a boundary between groups."""
_END_MARGIN = 1 / 8
_MIN_BOUNDARY_SHARE = 0.6
"""A boundary with less than this share of the earlier cuts' median score lies within a group, and is not cut."""
_MAX_GROUP_SHARE = 1 / 12
"""A longer similarity is that of a site or a period. With this limit, no run has over a quarter of the images."""
_MAX_WINDOW = 8
_MAX_LABEL_WEIGHT = 0.75
"""Of equal labels, against 1 for appearance, in the similarity that places a cut."""
_REFERENCE_PAIRS = 2000


class _Order(NamedTuple):
    title: str
    rows: Ints
    """The development images, in this order."""


def find_runs(
    table: Table, named_groups: Ints, copies: Ints, sites: Texts | None, scorer: EvidenceScorer
) -> Grouping | None:
    """Return runs of the order in which neighbours are most alike, if they are far more than other images.

    Neighbours within one of `named_groups` are no evidence. A run never splits `copies`, nor spans two `sites`.
    """
    orders = list(_list_orders(table))
    level = SIGNIFICANCE_LEVEL / max(1, TESTS_PER_GROUPING * len(orders))
    supported = []
    for order in orders:
        appearances = _score_lag(order.rows, 1, named_groups, scorer)
        view = int(np.argmax([effect.size for effect in appearances]))
        evidence = Evidence(appearances[view], _score_neighbours_labels(order.rows, named_groups, scorer))
        if evidence.appearance.size >= _MIN_APPEARANCE and is_sufficient(evidence, MIN_EVIDENCE, level):
            supported.append((order, view, evidence))
    if not supported:
        return None
    least = max(sum_effects(evidence) for _, _, evidence in supported) - _TIE_TOLERANCE
    order, view, evidence = next(entry for entry in supported if sum_effects(entry[2]) >= least)

    known_groups = sets.union(named_groups, copies)
    group_length = _estimate_group_length(order.rows, view, evidence.appearance.size, named_groups, scorer)
    boundary_scores = _score_boundaries(order.rows, view, group_length, scorer)
    strata = scorer.strata[order.rows]
    cuts = _choose_cuts(boundary_scores, group_length, strata, scorer.class_count)
    for _ in range(MANY_GROUPS + _RUNS_PER_CLASS * scorer.class_count):
        runs = _build_grouping(order, cuts, known_groups, sites)
        if scorer.can_split(runs.join(known_groups)):
            return runs
        eligible_scores = np.where(_find_scarcest_stratum(cuts, strata, group_length), boundary_scores, -np.inf)
        if eligible_scores.max() == -np.inf:
            break
        cuts = np.sort(np.append(cuts, eligible_scores.argmax()))
    return None


def _build_grouping(order: _Order, cuts: Ints, known_groups: Ints, sites: Texts | None) -> Grouping:
    """A known group goes wholly to the run of its first image. Otherwise such groups would chain all runs together."""
    run_names = np.repeat([f"run {number}" for number in range(1, len(cuts))], np.diff(cuts)).astype(object)
    _, first_members, members = np.unique(known_groups[order.rows], return_index=True, return_inverse=True)
    values = np.full(len(known_groups), "", object)
    values[order.rows] = run_names[first_members[members]]
    if sites is not None:
        values[order.rows] += " at " + sites[order.rows[first_members[members]]]
    return Grouping(ORDER_KEY, order.title, values, ORDER_KEY, "neighbours in that order look alike")


def _list_orders(table: Table) -> Iterator[_Order]:
    """Those that all classes share come first. Cut for each class, a group would train under one label only."""
    rows = np.flatnonzero(~table.is_test).tolist()
    names = [stem(path).rpartition("/")[2].casefold() for path in table.paths]
    sort_keys = {
        "the file names": [natural(name) for name in names],
        "the numbers in the file names": [natural("_" + "_".join(re.findall(r"\d+", name))) for name in names],
        "the table's rows": table.positions.tolist() if any(table.rows) else [],
        "the paths": [natural(path.casefold()) for path in table.paths],
    }
    seen = set()
    for title, keys in sort_keys.items():
        if keys and (ordered := tuple(sorted(rows, key=keys.__getitem__))) not in seen:
            seen.add(ordered)
            yield _Order(f"a run in the order of {title}", np.array(ordered, np.int64))


def _score_lag(rows: Ints, lag: int, known_groups: Ints, scorer: EvidenceScorer) -> list[Effect]:
    first, second = rows[:-lag], rows[lag:]
    is_new = known_groups[first] != known_groups[second]
    return scorer.score_pairs(first[is_new], second[is_new]) if is_new.any() else [Effect()] * VIEWS


def _score_neighbours_labels(rows: Ints, named_groups: Ints, scorer: EvidenceScorer) -> Effect:
    """Compare neighbours with images a few steps on. This shows small groups, and no long blocks of one label."""
    indices = np.flatnonzero(named_groups[rows[:-1]] != named_groups[rows[1:]])
    is_sorted_by_class = np.count_nonzero(np.diff(scorer.strata[rows])) < scorer.class_count
    if is_sorted_by_class or not len(indices):
        return Effect()
    control_indices = indices + _CONTROL_LAGS
    controls = rows[np.minimum(control_indices, len(rows) - 1)]
    effect = scorer.compare_labels(rows[indices], rows[indices + 1], controls, control_indices < len(rows), indices)
    return effect if effect.size > 0 else Effect()


def _estimate_group_length(
    rows: Ints, view: int, neighbour_effect: float, known_groups: Ints, scorer: EvidenceScorer
) -> float:
    """Among groups of length L, the effect falls linearly with the lag, and has halved at about L / 2."""
    max_length = max(1.0, _MAX_GROUP_SHARE * len(rows))
    lag = 2
    while 2 * lag < max_length and _score_lag(rows, lag, known_groups, scorer)[view].size > neighbour_effect / 2:
        lag = max(lag + 1, round(1.25 * lag))
    return min(2.0 * lag, max_length)


def _score_boundaries(rows: Ints, view: int, group_length: float, scorer: EvidenceScorer) -> Floats:
    """For a cut before each image: the similarity within the windows on either side, less that between them.

    This is Foote's (2000) novelty score.
    """
    window = int(np.clip(group_length / 2, 2, _MAX_WINDOW))
    random_pairs = np.random.default_rng(0).choice(rows, (2, _REFERENCE_PAIRS))
    reference_distances = np.sort(scorer.looks.distances(*random_pairs)[view])
    labels = np.unique(scorer.cases.labels[rows], axis=0, return_inverse=True)[1].ravel()
    label_weight = _compute_label_weight(labels, scorer.class_count)

    scores = np.zeros(len(rows))
    for lag in range(1, min(2 * window, len(rows))):
        distances = scorer.looks.distances(rows[:-lag], rows[lag:])[view]
        similarities = 1 - np.searchsorted(reference_distances, distances) / _REFERENCE_PAIRS
        similarities += label_weight * (labels[:-lag] == labels[lag:])
        padded = np.pad(similarities, (window, window + lag), mode="mean")
        for offset in range(2 * window - lag):
            spans_cut = offset < window <= offset + lag
            weight = -1 / window**2 if spans_cut else 1 / (window * (window - 1))
            scores += weight * padded[offset : offset + len(rows)]
    return scores


def _compute_label_weight(labels: Ints, class_count: int) -> float:
    """A change of label marks a boundary if neighbours nearly always share theirs, unless the order is by class."""
    is_changed = labels[1:] != labels[:-1]
    if is_changed.sum() < class_count:
        return 0.0
    shares = np.bincount(labels) / len(labels)
    persistence = 1 - is_changed.mean() / max(1 - shares @ shares, 1e-9)
    return _MAX_LABEL_WEIGHT * max(0.0, float(persistence)) ** 4


def _choose_cuts(boundary_scores: Floats, group_length: float, strata: Ints, class_count: int) -> Ints:
    """Return the index at which each run starts, and the end. The heaviest run is cut at its best boundary, repeatedly.

    Every class has the same total weight, so that a rare one gets runs for each fold too.
    """
    weights = 1 / np.bincount(strata)[strata] if class_count > 1 else np.ones(len(strata))
    cuts = [0, len(strata)]
    open_runs = [(0, len(strata))]
    while open_runs and len(cuts) <= max(MANY_GROUPS, _RUNS_PER_CLASS * class_count):
        start, end = max(open_runs, key=lambda run: weights[slice(*run)].sum())
        open_runs.remove((start, end))
        if end - start < _MIN_RUN_SPAN * group_length:
            continue
        margin = max(1, round(_END_MARGIN * (end - start)))
        cut = start + margin + int(np.argmax(boundary_scores[start + margin : end - margin + 1]))
        is_oversized = end - start > _MIN_RUN_SPAN * _MAX_GROUP_SHARE * len(strata)
        if is_oversized or boundary_scores[cut] >= _MIN_BOUNDARY_SHARE * np.median(boundary_scores[cuts[2:]]):
            cuts.append(cut)
            open_runs += [(start, cut), (cut, end)]
    return np.sort(cuts)


def _find_scarcest_stratum(cuts: Ints, strata: Ints, group_length: float) -> Bools:
    """Return where a cut could give one more run to the stratum that has the fewest, away from the present cuts."""
    indices = np.arange(len(strata))
    run_strata = np.unique([np.searchsorted(cuts, indices, "right"), strata], axis=1)[1]
    present_strata, run_counts = np.unique(run_strata, return_counts=True)
    is_far_from_cuts = np.abs(indices[:, None] - cuts).min(axis=1) >= max(1, group_length / 4)
    return is_far_from_cuts & (strata == present_strata[run_counts.argmin()])
