"""The private cache. An entry is named by what it was made from, and one that is damaged is made again."""

import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from foldwise.files import cache_dir, digest, replacing, write

Part = Literal["scans", "copies", "archives", "pixels", "features", "graphs"]
Arrays = Mapping[str, NDArray[Any]]

_FORMAT = 2  # Raise this when decoding changes, so that old entries are not found.
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.(npy|npz|bin|sqlite(-journal)?)(\.crc)?|\.[0-9a-f]{32}\.part")


def cache_file(part: Part, *key: object, suffix: str) -> Path:
    """Where the entry with this key lies, or would lie."""
    return cache_dir(part) / f"{digest(_FORMAT, *key)}{suffix}"


def is_whole(file: Path) -> bool:
    """Whether the entry is there, and still as it was stored."""
    try:
        return _seal(file).read_bytes() == _checksum(file)
    except FileNotFoundError:
        return False


def store(file: Path, fill: Callable[[BinaryIO], object]) -> None:
    with replacing(file) as out:
        fill(out)
    write(_seal(file), _checksum(file))


def load_arrays(file: Path) -> Arrays | None:
    if not is_whole(file):
        return None
    with np.load(file) as stored:
        return dict(stored)


def save_arrays(file: Path, arrays: Arrays) -> None:
    store(file, lambda out: np.savez(out, allow_pickle=False, **arrays))


def clear_cache() -> int:
    """Remove what foldwise has cached, and nothing else in that folder. Return the bytes freed."""
    freed = 0
    for folder in map(cache_dir, get_args(Part)):
        for file in folder.iterdir():
            if _OWN_NAME.fullmatch(file.name) and file.is_file():
                freed += file.stat().st_size
                file.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()
    return freed


def _seal(file: Path) -> Path:
    return file.with_name(f"{file.name}.crc")


def _checksum(file: Path) -> bytes:
    total = 0
    with file.open("rb") as opened:
        while block := opened.read(2**20):
            total = zlib.crc32(block, total)
        return f"{opened.tell()} {total}".encode()
