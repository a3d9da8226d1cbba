"""The step that finds the groups: what the user, the names and the evidence say, brought together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Bools, Ints
from foldwise.data import sets
from foldwise.data.cases import case_column
from foldwise.data.classes import Labelled
from foldwise.data.findings import Finding, finding
from foldwise.data.grouping import proposals
from foldwise.data.grouping.discovery import Discovery, discover_groupings
from foldwise.data.grouping.evidence import EvidenceScorer
from foldwise.data.grouping.ids import answers_to, is_source_name, known_as
from foldwise.data.grouping.order import find_runs
from foldwise.data.grouping.proposals import Grouping
from foldwise.data.grouping.selection import MANY_GROUPS
from foldwise.data.grouping.sources import Suspect, suspects
from foldwise.data.subgroups import blocks
from foldwise.data.table import Table
from foldwise.errors import UserError, counted, joined, listing
from foldwise.settings import DataOptions
from foldwise.targets import Cases
from foldwise.text import fold

Claims = tuple[tuple[str, str], ...]
"""The kind and the id of each group that an image is said to be in."""

_NAME_THE_PATIENT = "If a patient can have several images, name the patient with --group or --pattern."
_MAX_TITLES = 2
_MIN_SOURCE_SIZE = 20
"""A column with fewer images to a value, such as `source_image`, names no site."""


@dataclass(frozen=True)
class Links:
    groups: Ints
    """Each image has the lowest row of its group."""
    fine_groups: Ints
    """The same, without runs of the order, and without few large groups that only evidence shows."""
    groupings: list[Grouping]
    claims: list[Claims]
    patientless: Bools
    """The images for which a table should name a patient, and does not."""
    suspects: list[Suspect]
    sentence: str
    findings: list[Finding]


def is_off(asked: Sequence[str]) -> bool:
    off = "none" in map(fold, asked)
    if off and len(asked) > 1:
        raise UserError("--group none switches grouping off, so it cannot stand with another --group.")
    return off


class _Choice(NamedTuple):
    used: list[Grouping]
    """What the development data are grouped by."""
    compared: list[Grouping]
    """What is only compared between the development data and other data."""
    findings: list[Finding]
    discovery: Discovery


def link(
    table: Table, classes: Labelled, options: DataOptions, inherited: Mapping[str, str] | None, copies: Ints
) -> Links:
    """`inherited` is None for development data. For a finished run's new data, it has that run's groupings' kinds.

    `copies` has each image's set of copies.
    """
    image_cases = Cases(np.arange(len(table)), classes.labels, np.arange(len(table)), classes.target)
    scorer = EvidenceScorer(table.facts, image_cases, classes.written, table.is_test, _encode_sources(table, options))
    cases = [proposals.of_column(table, key) for key in [case_column(table, options)] if key]
    used, compared, findings, discovery = _choose_groupings(table, options, inherited, cases, scorer)
    if options.distinct_patients:
        used = [_separate_test_ids(grouping, table.is_test) for grouping in used]
        compared = [_separate_test_ids(grouping, table.is_test) for grouping in compared]
    claims = _claims(compared + used, len(table))
    groups = sets.union(_across(claims, table.is_test), *(grouping.sets for grouping in used))
    patientless, missing_id_findings = _patientless(table, used, groups, options)
    findings += [
        *missing_id_findings,
        *_unchecked(used, claims, table.is_test),
        *map(_unworkable, discovery.unsplittable[:1]),
    ]

    runs = None
    if not options.group and table.has_images and not _has_patient_coverage(used, ~table.is_test):
        runs = find_runs(table, groups, copies, blocks(table, options) if options.site else None, scorer)
    if runs and options.fold:
        findings += _left_split([_asked(table, options.fold)], [runs], len(table))
        runs = None
    sentence, notes = _describe(used, runs, options.group, ~table.is_test & ~patientless)
    fine_groupings = [grouping for grouping in used if not grouping.why or sets.count(grouping.sets) >= MANY_GROUPS]
    if runs:
        used.append(runs)
        groups = runs.join(groups)
    if used == cases and cases and cases[0].kind != "patient":
        advice = "If a patient can have several cases, name the patient with --group."
        notes.append(finding("note", "case-is-patient", "Each case was taken for a patient of its own.", advice))
    sources, hints = suspects(table, scorer, discovery.coarse, options, groups)
    return Links(
        groups,
        proposals.join_all(len(table), fine_groupings),
        used,
        claims,
        patientless,
        sources,
        sentence,
        findings + notes + hints,
    )


def _choose_groupings(
    table: Table,
    options: DataOptions,
    inherited: Mapping[str, str] | None,
    cases: list[Grouping],
    scorer: EvidenceScorer,
) -> _Choice:
    """Take those of `--group`, or else all that are stated or discovered. `cases` are always among them."""
    named = list(proposals.plainly_named(table, checked=not options.group))
    if inherited and not options.group:
        missing_keys = inherited.keys() - {grouping.key for grouping in named}
        inherited_groupings = (grouping for grouping in proposals.every_grouping(table) if grouping.key in missing_keys)
        named += [replace(grouping, kind=inherited[grouping.key]) for grouping in inherited_groupings]
    stated, findings = _without_placeholders(named, table.is_test)
    exams = _without_placeholders(list(proposals.list_exams(table, options)), table.is_test)[0]
    discovery = discover_groupings(table, options, stated + cases, exams, scorer)
    automatic = stated + discovery.presumed + discovery.adopted
    # What looks like a placeholder on scored images may be one real patient, so it still counts for overlap.
    is_scored = table.is_test | (inherited is not None)

    if options.group:
        requested = [] if is_off(options.group) else [_asked(table, name) for name in options.group]
        used, findings = _without_placeholders(requested, table.is_test)
        if findings and inherited is None and len(used) < len(requested):
            raise UserError(f"--group cannot work. {findings[0]} Name another column, or give --group none.")
        findings += _left_split(used + cases, automatic, len(table))
        compared = [_only(grouping, is_scored) for grouping in requested]
        if requested:  # A test set that lacks the column may still name its patients in another way.
            compared += [_only(grouping, table.is_test) for grouping in named + discovery.presumed]
    else:
        used = automatic
        compared = [_only(grouping, is_scored) for grouping in named]
        compared += [exam for exam in exams if exam.key.endswith("instanceuid")]  # PatientID may be anonymised anew.
    used += [case for case in cases if case.key not in {grouping.key for grouping in used}]
    return _Choice(used, compared, findings, discovery)


def _encode_sources(table: Table, options: DataOptions) -> Ints:
    """Return a number for each image's `--site`, or else for its value in the first column that is named like one."""
    named_keys = (key for key, column in table.columns.items() if column.is_users and is_source_name(column.name))
    key = table.key(options.site) or next(named_keys, None)
    if key is None or sets.count_effective(sets.by_value(table.columns[key].values)) > len(table) / _MIN_SOURCE_SIZE:
        return np.zeros(len(table), np.int64)
    return np.unique(table.columns[key].values, return_inverse=True)[1]


def _has_patient_coverage(groupings: Sequence[Grouping], is_development: Bools) -> bool:
    """Whether most development images have a patient or lesion. A DICOM PatientID that never repeats is none."""
    patients = [
        grouping.values[is_development] != ""
        for grouping in groupings
        if (grouping.kind in ("patient", "lesion") or grouping.why)
        and (sets.members(grouping.sets) or not grouping.key.startswith("dicom:"))
    ]
    return bool(patients) and np.any(patients, axis=0).mean() > 0.5


def _separate_test_ids(grouping: Grouping, is_test: Bools) -> Grouping:
    """For `--distinct-patients`: no id of a test image equals that of a development image."""
    is_renamed = is_test & (grouping.values != "")
    return replace(grouping, values=np.where(is_renamed, grouping.values + " (test)", grouping.values))


def _asked(table: Table, name: str) -> Grouping:
    return proposals.of_column(table, table.required(name, "--group"), checked=True)


def _only(grouping: Grouping, which: Bools) -> Grouping:
    return replace(grouping, values=np.where(which, grouping.values, ""))


def _without_placeholders(groupings: Sequence[Grouping], is_test: Bools) -> tuple[list[Grouping], list[Finding]]:
    """Blank a value that stands on every development image, or on every test image."""
    kept, findings = [], []
    for grouping in groupings:
        for part, name in ((~is_test, "image"), (is_test, "test image")):
            given = grouping.values[part][grouping.values[part] != ""]
            if len(given) > max(1, part.sum() / 2) and len(set(map(fold, given))) == 1:
                text = f"Every {name} has the same value in {grouping.title}: a placeholder, and not a group."
                findings.append(finding("note", "placeholder", text))
                grouping = _only(grouping, ~part)
        kept += [grouping] * any(grouping.values)
    return kept, findings


def _claims(groupings: Sequence[Grouping], count: int) -> list[Claims]:
    claims: list[dict[tuple[str, str], None]] = [{} for _ in range(count)]
    for grouping in groupings:
        for row in np.flatnonzero(grouping.values != "").tolist():
            claims[row][grouping.kind, grouping.values[row]] = None
    return list(map(tuple, claims))


def _across(claims: Sequence[Claims], is_test: Bools) -> Ints:
    """Join development and test images that name one patient, even in columns that are called differently."""
    sought = {
        key: row for row in np.flatnonzero(is_test).tolist() for claim in claims[row] for key in answers_to(*claim)
    }
    developed = np.flatnonzero(~is_test).tolist() if sought else []
    pairs = [
        (row, sought[key]) for row in developed for claim in claims[row] for key in known_as(*claim) if key in sought
    ]
    return sets.components(len(claims), np.array(pairs, np.int64).reshape(-1, 2))


def _patientless(
    table: Table, used: Sequence[Grouping], groups: Ints, options: DataOptions
) -> tuple[Bools, list[Finding]]:
    """A gap in a patient column could hide anyone, so the user decides what becomes of those images."""
    leading = [one for one in used if options.group or one.kind == "patient"] or list(used)
    columns = [
        one for one in leading if not one.why and one.key in table.columns and table.columns[one.key].origin == "table"
    ]
    covered = np.isin(groups, groups[np.any([one.values != "" for one in leading], axis=0)]) if columns else np.True_
    due = np.zeros(len(table), bool)
    for part in (table.is_test, ~table.is_test):
        due |= part & any(any(one.values[part]) for one in columns)
    missing = due & ~covered
    if not missing.any() or options.unknown_patients == "drop":
        return missing, []
    if options.unknown_patients == "alone":
        text = (
            f"No patient is known for {counted(int(missing.sum()), 'image')}, and each was taken as a patient of its "
            "own. If they share patients, the estimate is too high."
        )
        return missing, [finding("warning", "patientless", text, ids=table.ids[missing])]
    key = next(
        one.key
        for one in columns
        if all(any(one.values[part]) for part in (table.is_test, ~table.is_test) if missing[part].any())
        or one is columns[-1]
    )
    advice = (
        "Those images may be of any patient. Fill it in, leave them out with --unknown-patients drop, or take each "
        "as a patient of its own with --unknown-patients alone, which the report will then say."
    )
    return missing, [finding("stop", "patientless", f"{table.lacking(key, missing)}.", advice, table.ids[missing])]


def _describe(
    used: Sequence[Grouping], runs: Grouping | None, group_option: Sequence[str], develop: Bools
) -> tuple[str, list[Finding]]:
    """A sentence on what the groups are and why, and findings on groupings that protect less than they seem to."""
    if runs:
        titles = [grouping.title for grouping in used if sets.members(grouping.sets[develop])]
        sentence = (
            f"Images that share {joined([*titles[:_MAX_TITLES], runs.title], 'or')} were kept together. "
            f"That order was cut into {len(set(runs.values[develop]))} runs, because {runs.why} far more often than "
            "others of their class."
        )
        text = "No patient is known. Whole runs of the images' order stood in for patients, and a cut may split one."
        return sentence, [finding("warning", "runs", text, "Name the patient with --group or --pattern.")]
    used = [one for one in used if any(one.values[develop])]
    unique = [one for one in used if not sets.members(one.sets[develop]) and np.sum(one.values[develop] != "") > 1]
    findings = [
        finding("note", "unique", f"The values of {one.title} are unique per image, so they keep nothing together.")
        for one in unique
    ]
    if not used:
        why = "Grouping was switched off" if is_off(group_option) else "No patient is known"
        text = f"{why}. If a patient has several images, the estimate may be too high."
        findings.append(
            finding(
                "warning",
                "no-patients",
                text,
                "" if is_off(group_option) else "Name the patient with --group or --pattern.",
            )
        )
        return f"{why}, so only copies of a picture were kept together.", findings
    if len(unique) == len(used):
        findings.append(finding("note", "no-repeats", "No patient is known to have several images.", _NAME_THE_PATIENT))
    if alone := int(np.all([one.values[develop] == "" for one in used], axis=0).sum()):
        text = f"No patient is known for {counted(alone, 'image')}, so each stood alone unless it had copies."
        findings.append(finding("warning", "patientless", text, _NAME_THE_PATIENT))
    found = [one for one in used if one.why]
    reasons = [f"{one.title[0].upper()}{one.title[1:]} was taken for a patient because {one.why}." for one in found[:1]]
    reasons += [
        f"Such evidence also joined images by {listing((one.title for one in found[1:]), _MAX_TITLES)}."
    ] * bool(found[1:])
    titles = [one.title for one in used if one not in found[1:]]
    return " ".join([f"Images that share {joined(titles, 'or')} were kept together.", *reasons]), findings


def _left_split(used: Sequence[Grouping], others: Sequence[Grouping], count: int) -> Iterator[Finding]:
    groups = sets.union(np.arange(count), *(one.sets for one in used))
    for other in others:
        if split := sum(sets.count(groups[rows]) > 1 for rows in sets.members(other.sets)):
            because = f", although {other.why}" if other.why else ""
            text = (
                f"The chosen grouping left split {counted(split, 'set')} of images that share {other.title}{because}. "
                "If those are patients, the estimate is too high."
            )
            yield finding("warning", "left-split", text, "Without --group and --fold they stay together.")


def _unchecked(used: Sequence[Grouping], claims: Sequence[Claims], is_test: Bools) -> Iterator[Finding]:
    kinds = {kind for row in np.flatnonzero(is_test).tolist() for kind, _ in claims[row]}
    if titles := [one.title for one in used if is_test.any() and one.kind not in kinds]:
        text = f"The test set has nothing like {listing(titles)}, so overlap by that is unchecked."
        yield finding("warning", "unchecked", text)


def _unworkable(grouping: Grouping) -> Finding:
    text = (
        f"Images that share {grouping.title} are alike, but keeping them together would leave too few groups to "
        "split. If they are one patient's, the estimate is too high."
    )
    return finding("warning", "unworkable", text, "--group decides.")
