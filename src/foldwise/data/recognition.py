"""Recognise a run's own cases in data that is read later."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Bools, Ints
from foldwise.data.cache import Arrays
from foldwise.data.copies import families
from foldwise.data.copies.clips import link_clips
from foldwise.data.copies.prints import SIDE, coarsened, is_blank
from foldwise.data.copies.rows import Cells, find_repeated_rows, find_repeats
from foldwise.data.dataset import Dataset
from foldwise.data.grouping.ids import answers_to, known_as
from foldwise.files import digest


class OverlapKind(StrEnum):
    IDENTICAL_IMAGE = "identical picture"
    IDENTICAL_ROW = "identical row"
    NEAR_COPY = "near copy"
    SAME_ID = "same group id"


class Overlap(NamedTuple):
    kind: OverlapKind
    claim: tuple[str, str] | None = None
    """For `SAME_ID`: the kind of group, and its id as the new data spell it."""
    matched_id: str = ""
    """For `SAME_ID`: the form in which the two ids are equal."""


def fingerprints(dataset: Dataset, rows: Ints) -> Arrays:
    """Arrays for `np.savez`: the hashed group ids of these rows, and what recognises their pictures or cells."""
    images = np.flatnonzero(np.isin(dataset.owners, rows))
    claims = {claim for image in images.tolist() for claim in dataset.claims[image]}
    return {
        "groups": hashed(claims),
        "prints": dataset.prints[images],
        "side": np.array(SIDE),
        "anchors": np.array(list(filter(None, dataset.anchors[images])), np.bytes_),
        "columns": np.array(dataset.cells.columns, np.str_),
        "cells": dataset.cells.hashes[images],
    }


def hashed(claims: Iterable[tuple[str, str]]) -> np.typing.NDArray[np.bytes_]:
    return np.array(sorted({digest(key) for claim in claims for key in known_as(*claim)}), "S32")


def find_overlap(stored: Arrays, dataset: Dataset, distinct_patients: bool = False) -> dict[str, Overlap]:
    """Return how each case overlaps with the stored `fingerprints`, by id. `distinct_patients` compares no ids."""
    if dataset.inputs.images:
        is_identical = np.isin(dataset.prints["hash"], stored["prints"]["hash"]) & ~is_blank(dataset.prints)
        copies = {
            OverlapKind.IDENTICAL_IMAGE: is_identical,
            OverlapKind.NEAR_COPY: _find_near_copies(stored, dataset),
        }
    else:
        copies = {OverlapKind.IDENTICAL_ROW: _find_identical_rows(stored, dataset)}
    stored_keys = set() if distinct_patients else set(stored["groups"].astype(str).tolist())
    overlaps = {}
    for image, name in enumerate(dataset.ids[dataset.owners]):
        matches = [Overlap(kind) for kind, is_copy in copies.items() if is_copy[image]]
        for claim in dataset.claims[image]:
            matched_keys = sorted(key for key in answers_to(*claim) if digest(key) in stored_keys)
            matches += [Overlap(OverlapKind.SAME_ID, claim, key.rpartition(":")[2].lstrip("~")) for key in matched_keys]
        if matches:
            overlaps[name] = matches[0]
    return overlaps


def _find_near_copies(stored: Arrays, dataset: Dataset) -> Bools:
    earlier, new = stored["prints"], dataset.prints.copy()
    if stored["side"] < SIDE:  # Detail that one side lacks would count against a copy.
        new["grey"] = coarsened(new["grey"], int(stored["side"]))
    earlier_anchors = stored["anchors"].astype(str).astype(object)
    clips = link_clips(np.concatenate([earlier_anchors, dataset.anchors]))[len(earlier_anchors) :]
    return (families(new, earlier) < len(earlier)) | (clips < len(earlier_anchors))


def _find_identical_rows(stored: Arrays, dataset: Dataset) -> Bools:
    """A row is recognised by the hash of all its cells, or by those of the columns that both tables have."""
    is_identical = find_repeats(
        stored["prints"]["hash"][:, None].astype(str), dataset.prints["hash"][:, None].astype(str)
    )
    return is_identical | find_repeated_rows(Cells(stored["columns"].tolist(), stored["cells"]), dataset.cells)
