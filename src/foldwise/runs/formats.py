"""The one migration: files of earlier formats, read as today's. Nothing on disk is changed by it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from foldwise.data.cache import Arrays
from foldwise.data.copies.prints import PRINT, SIDE, coarsened
from foldwise.data.recognition import hashed
from foldwise.errors import counted
from foldwise.files import digest
from foldwise.text import fold

FORMAT = 3

RENAMED_HYPERPARAMETERS = {"rate": "lr", "passes": "epochs"}
"""Of adapting, up to format 2."""

_ACCOUNTED_FOR = ("Left out as missing", "Set aside for sharing", "The grouping is the default")


def with_cases(stored: dict[str, Any]) -> dict[str, Any]:
    """A result. In format 1 every image was a case."""
    for part in (stored, stored.get("test") or {"n_images": 0}, *stored.get("external", ())):
        part.setdefault("n_cases", part["n_images"])
    return stored


def summary_from_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had sentences in place of findings, and did not look for hidden patients."""

    def entry(level: str, code: str, text: str, ids: Iterable[str] = ()) -> dict[str, Any]:
        return {"level": level, "code": code, "text": text, "ids": list(ids)}

    findings = [entry("note", "note", note) for note in stored["notes"] if not note.startswith(_ACCOUNTED_FOR)]
    for code, ids, why in (
        ("bad", stored["bad"], "as missing or unreadable"),
        ("overlap", stored["set_aside"], "of development for sharing a group or a picture with the test set"),
    ):
        text = f"{counted(len(ids), 'image was', 'images were')} left out {why}."
        findings += [entry("excluded", code, text, ids)] * bool(ids)
    text = "This run is from foldwise 0.1, which did not look for hidden patients, altered copies or shortcuts."
    findings.append(entry("warning", "format-1", text) | {"advice": "`foldwise check` on its data does."})
    grouping = re.sub(r" stay together\.$", " were kept together.", stored["grouping"])
    return stored | {"findings": findings, "grouping": grouping, "groupings": {}, "bins": {}}


def fingerprints_from_1(stored: Arrays, group_names: Iterable[str]) -> Arrays:
    """Format 1 had smaller thumbnails, and hashed each id as it was spelled. Its group names give the spellings."""
    old = stored["prints"]
    prints, side = np.ones(len(old), PRINT), old["grey"].shape[-1]
    prints["hash"], prints["grey"] = old["hash"], coarsened(old["grey"], side)
    known = set(stored["groups"].astype(str).tolist())
    claims = [
        (kind, name)
        for name in set(group_names)
        for kind in ("patient", "lesion")
        if digest(f"{kind}:{fold(name)}") in known
    ]
    return {"groups": np.union1d(stored["groups"], hashed(claims)), "prints": prints, "side": np.array(side)}


def complete_fingerprints(stored: Arrays) -> Arrays:
    """Formats 1 and 2 had no anchor frames of clips, and no hashes of single cells."""
    no_cells = np.empty((len(stored["prints"]), 0), np.uint64)
    return {"anchors": np.empty(0, np.bytes_), "columns": np.empty(0, np.str_), "cells": no_cells, **stored}


def build_test_fingerprints(group_names: Iterable[str], groupings: Mapping[str, str]) -> Arrays:
    """Formats 1 and 2 stored none for the test set. Its patients are known from its group names."""
    claims = [("patient", name) for name in group_names] if "patient" in groupings.values() else []
    return complete_fingerprints({"groups": hashed(claims), "prints": np.empty(0, PRINT), "side": np.array(SIDE)})


def migrate_options(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of settings.json."""
    space = {RENAMED_HYPERPARAMETERS.get(name, name): value for name, value in stored.get("space", {}).items()}
    return stored | {"space": space}


def migrate_identity(stored: dict[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a format-2 run.json. It named the versions of all methods, and the flip even where none was made.

    Such a run continues if today's rules give it the same groups and pixels, which the other entries show.
    """
    migrated = stored | {"format": FORMAT}
    if "algorithm" in current and set(current["algorithm"].split(", ")) <= set(stored["algorithm"].split(", ")):
        migrated["algorithm"] = current["algorithm"]
    if current.get("flip") == "auto" and stored["flip"] == "horizontal":
        migrated["flip"] = "auto"
    return migrated
