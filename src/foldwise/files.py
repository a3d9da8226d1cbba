"""How foldwise writes files: whole or not at all, and with users' text kept as text."""

import csv
import errno
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

import platformdirs

from foldwise.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts with one of these. Leading apostrophes count, so the guard can be undone.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)'*[=+\-@\t\r]")

OUTPUT_MARK = ".foldwise"
"""An empty file in each run folder, so that its figures are not taken for data when it lies among them."""


def cache_dir(part: str = "") -> Path:
    """The user's private cache, or a folder in it. FOLDWISE_CACHE names a folder to hold it, which may hold more."""
    chosen = os.environ.get("FOLDWISE_CACHE")
    root = Path(chosen, "foldwise-cache") if chosen else Path(platformdirs.user_cache_dir("foldwise"))
    for folder in (root, root / part):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / part


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values and bytes."""
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=repr).encode()
        state.update(len(data).to_bytes(8) + data)
    return state.hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a scratch file that becomes `path`, flushed to disk, if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def lock(file: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that the operating system frees however the process ends. Raises TimeoutError if it is taken."""
    import filelock

    try:
        # A soft lock is a marker file, which a killed process would leave behind.
        held = filelock.FileLock(file, thread_local=False, fallback_to_soft=False).acquire(blocking=wait)
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        raise UserError(
            f"The file system of {file.parent} has no locks, as with NFS without its lock service. Use a folder on "
            "another one."
        ) from None
    with held:
        yield


def to_csv(table: "pd.DataFrame | Mapping[str, Any]") -> str:
    """The columns as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def written(cell: Any) -> str:
        if isinstance(cell, str):
            return f"'{cell}" if _FORMULA.match(cell) else cell
        return "" if cell is None or str(cell) in ("nan", "<NA>") else str(cell)

    columns = [[written(name), *map(written, getattr(values, "values", values))] for name, values in table.items()]
    # The writer quotes only the line ending that it was given, and readers take either.
    ending = "\r\n" if any("\r" in cell for own in columns for cell in own) else "\n"
    csv.writer(text := io.StringIO(), lineterminator=ending).writerows(zip(*columns, strict=True))
    return text.getvalue()


def unguard(cell: str) -> str:
    """The text that `to_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Asset:
    """A large read-only file that workers need. A cluster's workers each get one copy."""

    origin: Path
    key: str
    """Names the content: equal keys mean equal files."""

    copies: ClassVar[dict[str, Path]] = {}
    """Where this process has been sent a copy, by key."""

    @property
    def path(self) -> Path:
        return self.copies.get(self.key, self.origin)
