"""Finds the groupings of a table without `--group`: what it states, what evidence supports, and what is presumed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.arrays import Ints
from foldwise.data import sets
from foldwise.data.grouping import proposals
from foldwise.data.grouping.evidence import EvidenceScorer
from foldwise.data.grouping.ids import is_source_name
from foldwise.data.grouping.proposals import Grouping
from foldwise.data.grouping.selection import MANY_GROUPS, MIN_EVIDENCE, drop_implied, select_groupings
from foldwise.data.levels import level_key
from foldwise.data.table import Table
from foldwise.settings import DataOptions
from foldwise.text import words

_MAX_PATIENTS_PER_VALUE = 3
"""A value on more patients is a counter or a batch. On so many, it may show one patient under several ids."""
_MIN_LARGE_DIRECTORY = 10
"""Directories with fewer images than this, on average, are no sites or batches."""
_DEFAULT_FOLDS = 5
_PATIENT_WORD = re.compile(r"p|pt|pat|pa[ct]ient\w*|sub|subj|subject|participant|case|id")


@dataclass(frozen=True)
class Discovery:
    presumed: list[Grouping]
    """Examinations and patient directories. They need no evidence."""
    adopted: list[Grouping]
    """On evidence."""
    unsplittable: list[Grouping]
    coarse: list[Grouping]
    """Candidates that were not adopted and may be sites or batches."""


def discover_groupings(
    table: Table, options: DataOptions, stated: Sequence[Grouping], exams: Sequence[Grouping], scorer: EvidenceScorer
) -> Discovery:
    """`stated` are the named patients, lesions and cases, and `exams` the named studies, series and slides."""
    patients = [grouping for grouping in stated if grouping.kind == "patient"]
    repeated_patients = [grouping for grouping in patients if sets.members(grouping.sets)]
    exams = [_drop_shared_values(exam, repeated_patients, _MAX_PATIENTS_PER_VALUE) for exam in exams]
    certain_exams = [exam for exam in exams if not _is_possible_counter(exam, scorer)]
    known_groups = proposals.join_all(len(table), [*stated, *certain_exams])

    proposed = list(proposals.distinct(proposals.candidates(table, options)))
    candidates = {
        grouping: _defer_to_patients(grouping, patients, table)
        for grouping in proposed
        if not (grouping.key in table.columns and is_source_name(grouping.title))
    }
    selection = select_groupings(list(candidates.values()), known_groups, scorer)

    patient_groups = proposals.join_all(len(table), [*patients, *selection.adopted])
    directories = _find_patient_directories(table, patient_groups, scorer)
    exams = [exam for exam in exams if exam in certain_exams or _is_consistent_with_patients(exam.sets, patient_groups)]
    presumed = directories + drop_implied(exams[::-1], proposals.join_all(len(table), [*stated, *directories]))
    adopted = drop_implied(selection.adopted, proposals.join_all(len(table), [*stated, *presumed]))
    if not repeated_patients and not directories:
        adopted = _mark_coarsest_as_patient(adopted)

    groups = proposals.join_all(len(table), [*stated, *presumed, *adopted])
    coarse = [
        grouping
        for grouping in proposed
        if sets.count(grouping.join(groups)) < sets.count(groups)
        and (len(set(grouping.values)) < MANY_GROUPS or candidates.get(grouping) is not grouping)
    ]
    return Discovery(presumed, adopted, selection.unsplittable, coarse)


def _defer_to_patients(candidate: Grouping, patients: Sequence[Grouping], table: Table) -> Grouping:
    """Evidence never joins the patients of a stated column. One with a value for each image may name images instead."""
    for patient in patients:
        is_column = patient.key in table.columns and table.columns[patient.key].is_users
        if sets.members(patient.sets):
            candidate = _drop_shared_values(candidate, [patient], 1 if is_column else _MAX_PATIENTS_PER_VALUE)
        elif is_column and candidate.key not in table.columns and patient.key != table.roles.get("id"):
            candidate = _drop_shared_values(candidate, [patient], 1)
    return candidate


def _drop_shared_values(grouping: Grouping, patients: Sequence[Grouping], max_patients: int) -> Grouping:
    """Blank each value of `grouping` that stands on the images of more than `max_patients` patients."""
    if not patients:
        return grouping
    is_named = np.any([patient.values != "" for patient in patients], axis=0)
    pairs = np.unique(np.column_stack([grouping.sets, proposals.join_all(len(is_named), patients)])[is_named], axis=0)
    is_shared = np.bincount(pairs[:, 0], minlength=len(is_named))[grouping.sets] > max_patients
    return replace(grouping, values=np.where(is_shared, "", grouping.values)) if is_shared.any() else grouping


def _is_possible_counter(exam: Grouping, scorer: EvidenceScorer) -> bool:
    """Whether its values may count each patient's examinations, as in `series1`. Those say nothing of the label."""
    if exam.key.startswith("dicom:") or sets.count_effective(exam.sets) >= MANY_GROUPS:
        return False
    return scorer.score_grouping(exam.values, np.arange(len(exam.values))).label.size < 2 * MIN_EVIDENCE


def _is_consistent_with_patients(groups: Ints, patient_groups: Ints) -> bool:
    """False if the groups recur across these patients, as visits do, or each gather many of them, as batches do."""
    patient_count = len(sets.members(patient_groups))
    group_count = sets.count(groups)
    if patient_count <= group_count or patient_count < _DEFAULT_FOLDS:
        return True
    recurs = sets.count(sets.union(groups, patient_groups)) <= group_count / 2
    gathers = sets.count_effective(groups) < MANY_GROUPS and patient_count >= _MAX_PATIENTS_PER_VALUE * group_count
    return not recurs and not gathers


def _find_patient_directories(table: Table, patient_groups: Ints, scorer: EvidenceScorer) -> list[Grouping]:
    """Return the first level of directories below the class that can be patients, if any."""
    top_key = table.roles.get("patients", "")
    if top_key not in table.columns:
        return []
    keys = [top_key, *(key for key in map(level_key, range(2, len(table.columns))) if key in table.columns)]
    levels = [replace(proposals.of_column(table, key), kind="patient") for key in keys]
    for level, deeper_level in zip(levels, [*levels[1:], None], strict=True):
        names = set(level.values[~table.is_test])
        is_site = sets.count(scorer.sources) > 1 and sets.count(level.join(scorer.sources)) == sets.count(level.sets)
        if is_site or (len(names) == 1 and "" not in names):
            continue
        if any(_PATIENT_WORD.fullmatch(word) for name in names for word in words(name)):
            return [level]
        is_recurring = deeper_level and sets.count(level.join(deeper_level.sets)) == 1 < len(names)
        if is_recurring and deeper_level and len(sets.members(deeper_level.sets)) > max(len(names), _DEFAULT_FOLDS):
            continue
        if _is_consistent_with_patients(level.sets, patient_groups) and not _is_batch_level(level, scorer):
            return [level]
    return []


def _is_batch_level(level: Grouping, scorer: EvidenceScorer) -> bool:
    """Whether the directories are too few and large for the default folds, and nothing shows that they are patients."""
    names = set(level.values) - {""}
    if np.sum(level.values != "") < _MIN_LARGE_DIRECTORY * len(names) or scorer.can_split(level.sets, _DEFAULT_FOLDS):
        return False
    class_count = sets.count(scorer.strata)
    is_in_every_class = len({*zip(level.values, scorer.strata, strict=True)}) >= len(names) * class_count
    is_alike = scorer.score_grouping(level.values, np.arange(len(level.values))).appearance.size >= MIN_EVIDENCE
    return is_in_every_class or not is_alike or is_source_name(" ".join(names))


def _mark_coarsest_as_patient(adopted: Sequence[Grouping]) -> list[Grouping]:
    """The coarsest grouping stands for the patient when ids are compared with those of other data."""
    eligible = [grouping for grouping in adopted if not grouping.key.startswith("dicom:")]
    coarsest = min(eligible, key=lambda grouping: sets.count(grouping.sets), default=None)
    return [replace(grouping, kind="patient") if grouping is coarsest else grouping for grouping in adopted]
