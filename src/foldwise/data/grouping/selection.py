"""Which candidate groupings are adopted. One rule decides: the evidence must exceed the cost of the groups.

Keeping together what is no patient costs a little precision, and splitting a patient makes the estimate wrong, so weak
evidence suffices for many small groups. Few or giant groups leave little to train and to validate on, so the required
evidence rises as the effective number of groups falls. docs/benchmarks.md measures the rule.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.arrays import Ints, Texts
from foldwise.data import sets
from foldwise.data.grouping.evidence import TESTS_PER_GROUPING, Evidence, EvidenceScorer
from foldwise.data.grouping.proposals import Grouping
from foldwise.data.table import objects

MIN_EVIDENCE = 0.2
"""What any grouping needs. Significance alone would adopt an age or a body site."""
SIGNIFICANCE_LEVEL = 0.01
"""Over all groupings that are tried."""
MANY_GROUPS = 20
"""From so many groups on, the folds can be balanced and the interval is usable."""
_GROUP_COST = 4.0
"""Divided by the effective number of groups, this is added to `MIN_EVIDENCE`."""
_UNSPLITTABLE_COST = 1.0
"""The least evidence for a grouping that stops the run, because the splitter cannot make two folds of it."""
_LABEL_WEIGHT = 0.6
"""Against 1 for appearance. Labels also agree within a finer diagnosis."""
_TIE_TOLERANCE = 0.1
_MIN_TESTABLE_UNITS = 5
"""A candidate that adds fewer units cannot be significant and costs little, so its effect size alone decides."""


@dataclass
class Selection:
    adopted: list[Grouping] = field(default_factory=list)
    unsplittable: list[Grouping] = field(default_factory=list)
    """Supported, but not strongly enough to stop the run for."""


def select_groupings(candidates: Sequence[Grouping], known_groups: Ints, scorer: EvidenceScorer) -> Selection:
    """Adopt the best supported candidate first, and judge each later one by the pairs that it would add.

    `candidates` come simplest first. `known_groups` has each image's group without them.
    """
    variants = [
        variant
        for candidate in candidates
        for variant in _list_variants(candidate)
        if _joins_groups(variant, known_groups) and sets.count(variant.sets) > scorer.class_count
    ]
    level = SIGNIFICANCE_LEVEL / max(1, TESTS_PER_GROUPING * len(variants))
    evidence = {variant: _measure_evidence(variant, known_groups, scorer) for variant in variants}
    supported = {
        variant: measured for variant, measured in evidence.items() if is_sufficient(measured, MIN_EVIDENCE, level)
    }

    added_level = SIGNIFICANCE_LEVEL / max(1, TESTS_PER_GROUPING * len(supported))
    selection = Selection()
    groups = known_groups
    for candidate in _order_by_support(supported):
        if not _joins_groups(candidate, groups):
            continue
        joined_groups = sets.union(groups, candidate.sets)
        cost = MIN_EVIDENCE + _GROUP_COST / sets.count_effective(joined_groups[~scorer.is_test])
        added = _measure_evidence(candidate, groups, scorer) if selection.adopted else supported[candidate]
        if not is_sufficient(added, cost, added_level if added.unit_count >= _MIN_TESTABLE_UNITS else 1):
            continue
        if sum_effects(added) < _UNSPLITTABLE_COST and not scorer.can_split(joined_groups):
            selection.unsplittable.append(candidate)
            continue
        selection.adopted.append(replace(candidate, why=_describe_evidence(supported[candidate])))
        groups = joined_groups
    selection.adopted = drop_implied(selection.adopted, known_groups)
    return selection


def drop_implied(groupings: Sequence[Grouping], known_groups: Ints) -> list[Grouping]:
    """Leave out each grouping that the others imply, as a patient implies that patient's left eye."""
    kept = list(groupings)
    for grouping in groupings:
        other_groups = sets.union(known_groups, *(other.sets for other in kept if other is not grouping))
        if not _joins_groups(grouping, other_groups):
            kept.remove(grouping)
    return kept


def _joins_groups(grouping: Grouping, groups: Ints) -> bool:
    return sets.count(sets.union(groups, grouping.sets)) < sets.count(groups)


def _measure_evidence(grouping: Grouping, known_groups: Ints, scorer: EvidenceScorer) -> Evidence:
    evidence = scorer.score_grouping(grouping.values, known_groups)
    return evidence if grouping.by_label else Evidence(evidence.appearance, unit_count=evidence.unit_count)


def sum_effects(evidence: Evidence) -> float:
    return max(0, evidence.appearance.size) + _LABEL_WEIGHT * evidence.label.size


def is_sufficient(evidence: Evidence, cost: float, level: float) -> bool:
    return sum_effects(evidence) >= cost and min(evidence.appearance.p_value, evidence.label.p_value) <= level


def _order_by_support(evidence: dict[Grouping, Evidence]) -> Iterator[Grouping]:
    """The best supported first. Of those with about as much support, the simplest, which was proposed earlier."""
    support = {grouping: sum_effects(measured) for grouping, measured in evidence.items()}
    while support:
        least = max(support.values()) - _TIE_TOLERANCE
        grouping = next(grouping for grouping, size in support.items() if size >= least)
        del support[grouping]
        yield grouping


def _describe_evidence(evidence: Evidence) -> str:
    effects = {"look alike": evidence.appearance.size, "share their label": _LABEL_WEIGHT * evidence.label.size}
    least = min(MIN_EVIDENCE, max(effects.values()))
    reasons = [reason for reason, size in effects.items() if size >= least]
    return f"its images {' and '.join(reasons)} far more often than others do"


def _list_variants(grouping: Grouping) -> list[Grouping]:
    """A value that is far commoner than the others may stand for no patient, so its pairs are judged separately.

    They must look alike, since a source of one class shares its label too.
    """
    outsize_values = _find_outsize_values(grouping.values)
    if not outsize_values:
        return [grouping]
    trimmed_values = objects("" if value in outsize_values else value for value in grouping.values)
    return [replace(grouping, values=trimmed_values), replace(grouping, by_label=False)]


def _find_outsize_values(values: Texts) -> set[str]:
    sizes = Counter(filter(None, values))
    typical_size = np.median([size for size in sizes.values() if size > 1] or [1])
    return {value for value, size in sizes.items() if size > max(len(values) / MANY_GROUPS, 10 * typical_size)}
