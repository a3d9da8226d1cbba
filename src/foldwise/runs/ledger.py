"""A local count of the runs scored on each test set. One that is consulted often has become development data."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs
from pydantic import BaseModel

from foldwise.files import digest, lock, write


class _Entry(BaseModel):
    runs: set[str] = set()
    images: set[str] = set()


def state_dir(part: str) -> Path:
    """A private folder for what foldwise remembers between runs."""
    folder = Path(os.environ.get("FOLDWISE_STATE") or platformdirs.user_state_dir("foldwise")) / part
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def record(run: str, images: Iterable[str]) -> int:
    """Note that this run was scored on these images. Returns the distinct runs so far on much the same images.

    Two sets count as the same when they share at least half of the smaller one, so dropping a few images does not
    reset the count. Only hashes are kept.
    """
    folder = state_dir("test-sets")
    marks = {image[:16] for image in images}
    own = folder / f"{digest(sorted(marks))}.json"
    with lock(folder / ".lock", wait=True):
        write(own, json.dumps({"runs": sorted({*_read(own).runs, run}), "images": sorted(marks)}))
        entries = map(_read, folder.glob("*.json"))
        alike = (one for one in entries if 2 * len(marks & one.images) >= min(len(marks), len(one.images)))
        return len(set().union(*(one.runs for one in alike)))


def _read(file: Path) -> _Entry:
    """A damaged entry has lost its count, and must not cost a run its result."""
    try:
        return _Entry.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return _Entry()
