"""Where an image is, and its stored bytes."""

import gzip
import hashlib
import os
import threading
import zipfile
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from foldwise.data.cache import cache_file, is_whole, store
from foldwise.data.limits import check_expansion
from foldwise.files import digest

_unpacking = threading.Lock()
_checked: dict[Path, tuple[int, ...]] = {}
"""The stamp that each unpacked archive had when this process found it whole."""


class Source(NamedTuple):
    """A file, or a run of bytes in an archive."""

    path: str
    member: str = ""
    """The image's name in a tar, or its array's name in an npz."""
    offset: int = 0
    length: int = -1
    shape: tuple[int, ...] = ()
    """With `dtype`, describes the raw pixels of an array."""
    dtype: str = ""
    slices: tuple[str, ...] = ()
    """The files of a DICOM series, of which `path` is one."""

    @property
    def is_part(self) -> bool:
        """Whether it is less than a whole file."""
        return bool(self.member or self.shape)

    @property
    def is_volume(self) -> bool:
        return self.shape[2:] not in ((), (3,))

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else self.path

    def read(self) -> bytes:
        stored = unpacked(self.path, self.member if self.shape else "") if self.member else self.path
        with open(stored, "rb") as file:  # noqa: PTH123 (a Path for each of a million files is slow)
            file.seek(self.offset)
            return file.read(self.length)

    def digest(self, content: bytes) -> str:
        """Names the content that `read` gave, wherever it lies."""
        return digest(content, repr((self.shape, self.dtype)).encode())

    def stack_digest(self) -> str:
        """As `digest`, for a file that may be too large to hold."""
        if self.is_part:
            return self.digest(self.read())
        with Path(self.path).open("rb") as file:
            return self.digest(hashlib.file_digest(file, "sha256").digest())


class View(NamedTuple):
    """A source, as a case uses it."""

    source: Source
    digest: str = ""
    """Names the pictures that it gives. Empty where the file has not been looked at."""
    frames: int = 0
    """How many pictures are taken from a clip or volume. 0 for a single image."""
    is_stack: bool = False
    """Whether the source has several frames, however many are taken."""

    @property
    def size(self) -> int:
        return self.frames or 1


def stamp(path: str | Path) -> tuple[int, ...]:
    """Changes when the file is edited or replaced, even if its modification time is put back."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unpacked(archive: str, array: str = "") -> Path:
    """A seekable file with an npz's array or a tar's content. What is compressed is unpacked once, into the cache."""
    if not array and archive.lower().endswith(".tar"):
        return Path(archive)
    size, *_ = state = stamp(archive)

    def unpack(out: BinaryIO) -> None:
        with _packed(archive, array) as packed:
            while block := packed.read(2**20):
                out.write(block)
                check_expansion(size, out.tell(), "it")

    target = cache_file("archives", archive, array, state, suffix=".bin")
    with _unpacking:
        if not target.exists() or _checked.get(target) != stamp(target):
            if not is_whole(target):
                store(target, unpack)
            _checked[target] = stamp(target)
    return target


def check_zip(archive: zipfile.ZipFile) -> None:
    """Refuse at once an npz file or a workbook that would unpack past the limit."""
    members = archive.infolist()
    check_expansion(sum(one.compress_size for one in members), sum(one.file_size for one in members), "it")


def _packed(archive: str, array: str) -> IO[bytes] | gzip.GzipFile:
    if not array:
        return gzip.open(archive)
    with zipfile.ZipFile(archive) as npz:
        return npz.open(array)  # It keeps the file open for itself.
