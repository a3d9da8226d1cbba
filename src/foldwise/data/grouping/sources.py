"""Groupings of few, large groups. They are no patients, but may be sites, devices or batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Ints, Texts
from foldwise.data import sets
from foldwise.data.findings import Finding, finding
from foldwise.data.grouping.evidence import EvidenceScorer
from foldwise.data.grouping.ids import is_source_name
from foldwise.data.grouping.proposals import Grouping, of_column
from foldwise.data.table import Table
from foldwise.errors import listing
from foldwise.settings import DataOptions

_MOST_VALUES = 60
_MOST = 20
_DISTINCT_APPEARANCE = 0.25


class Suspect(NamedTuple):
    title: str
    values: Texts
    is_source: bool
    """True for a site by name, a folder, or a name part that shows in the pictures. Others may be clinical."""


def suspects(
    table: Table, scorer: EvidenceScorer, few: Sequence[Grouping], options: DataOptions, groups: Ints
) -> tuple[list[Suspect], list[Finding]]:
    """Those to try as shortcuts, and findings on the ones that may be sites."""
    develop = ~table.is_test
    labels = scorer.strata[develop]
    found = [
        Suspect(one.title, one.values, True)
        for key in [table.key(options.site)]
        if key
        for one in [of_column(table, key)]
    ]
    unstratified = replace(scorer, sources=np.zeros_like(scorer.sources))
    sites, repeats = [], []
    for grouping in few:
        values, is_column = grouping.values[develop], grouping.key in table.columns
        count = len(set(values) - {""})
        simple = is_column or not any(mark in grouping.key for mark in (":start", ":cut", ":path"))
        if not simple or not 1 < count <= min(_MOST_VALUES, len(values) / 5) or np.mean(values == "") > 0.5:
            continue
        is_folder = grouping.key.startswith("folder") and not is_column
        called_so = is_source_name(grouping.title if is_column else " ".join(set(values)))
        if len({*zip(values, labels, strict=True)}) == len(set(values)) and not called_so:  # Each value has one class.
            if grouping.key.startswith("name:"):
                repeats.append(grouping.title)
            if not is_folder or count <= sets.count(labels):
                continue
        if is_folder and not grouping.key.endswith(":whole"):
            continue
        distinct = unstratified.score_grouping(grouping.values, groups).appearance.size >= _DISTINCT_APPEARANCE
        found.append(Suspect(grouping.title, grouping.values, is_folder or called_so or (distinct and not is_column)))
        sites += [grouping.title] * (called_so or (distinct and not is_column) or (distinct and count > 2))
        if len(found) >= _MOST:
            break
    advice = "If so, --site holds out one at a time, and --pattern makes a column of a name's part."
    findings = [finding("note", "site", f"A possible site or batch, with few, large groups: {listing(sites)}.", advice)]
    text = (
        f"The class is repeated in {listing(repeats[:1])}. No model sees names, but if each class came from its own "
        "source, that is a shortcut."
    )
    return found, findings * bool(sites and not options.site) + [finding("note", "name-repeats-class", text)] * bool(
        repeats
    )
