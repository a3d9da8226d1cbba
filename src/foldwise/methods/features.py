"""Frozen features: computed once for each picture and backbone, and kept in the user's cache."""

import asyncio
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import IO, BinaryIO, TypeVar

import numpy as np
from numpy.lib import format as npy

from foldwise.arrays import Floats
from foldwise.data import Batch, View, load_cases
from foldwise.data.cache import cache_file, is_whole, store
from foldwise.files import Asset, cache_dir
from foldwise.methods.method import Reader, Work
from foldwise.runs.tally import Tally
from foldwise.vision import tasks
from foldwise.vision.assets import CaseFile, Images

T = TypeVar("T")

_FEATURES = 3
"""Raise this when a frozen network computes something else."""
_BUSY_TIMEOUT_SECONDS = 20
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""SQLITE_ERROR is a schema that the fixed statements do not fit. Any other code means busy, full or unreachable."""


class _Shelf:
    """One reader's lines for some views: a database of every view that it has met, and one .npy file of these."""

    def __init__(self, reader: Reader, work: Work) -> None:
        self.reader, backbone = reader, reader.backbone
        self.views = [view for row in work.rows.tolist() for view in work.dataset.views[row]]
        preprocessing = work.dataset.preprocessing.model_dump(exclude={"size", "requires_stack"})
        key = _FEATURES, backbone.shape.model_dump(), backbone.weights.key, reader.tokens, preprocessing
        self.database = cache_file("features", key, suffix=".sqlite")
        self.file = cache_file("features", key, [view.digest for view in self.views], suffix=".npy")
        self._is_unavailable = False
        self._places, self._lines = defaultdict(list), 0
        for view in self.views:
            self._places[view.digest].append((self._lines, view.size))
            self._lines += view.size

    def recall(self, use: Callable[[str, bytes], object]) -> set[str]:
        """Use each view's stored lines, if they are whole. Returns the views that are still wanted."""
        wanted = set(self._places)

        def read(stored: sqlite3.Connection) -> None:
            for name in self._places:
                line = stored.execute("SELECT vector, seal FROM features WHERE image = ?", (name,)).fetchone()
                if line and isinstance(line[0], bytes) and line[1] == _seal(name, line[0]):
                    use(name, line[0])
                    wanted.remove(name)

        self._query(read)
        return wanted

    def remember(self, vectors: dict[str, bytes]) -> None:
        lines = [(name, vector, _seal(name, vector)) for name, vector in vectors.items()]
        self._query(lambda stored: stored.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", lines))

    def place(self, scratch: IO[bytes], name: str, vector: bytes) -> None:
        for line, size in self._places[name]:
            scratch.seek(line * len(vector) // size)
            scratch.write(vector)

    def finish(self, scratch: IO[bytes]) -> None:
        kind, width = "<f2" if self.reader.tokens else "<f4", self.reader.backbone.blocks[0].width
        numbers = scratch.seek(0, 2) // np.dtype(kind).itemsize // self._lines
        shape = (self._lines, numbers // width, width) if self.reader.tokens else (self._lines, numbers)

        def fill(out: BinaryIO) -> None:
            npy.write_array_header_1_0(out, {"descr": kind, "fortran_order": False, "shape": shape})
            scratch.seek(0)
            shutil.copyfileobj(scratch, out)

        store(self.file, fill)

    def _query(self, ask: Callable[[sqlite3.Connection], T]) -> T | None:
        """Return None if the database fails, since a run needs none. Only a damaged database is deleted."""
        if self._is_unavailable:
            return None
        try:
            with closing(sqlite3.connect(self.database, timeout=_BUSY_TIMEOUT_SECONDS)) as stored, stored:
                stored.execute("PRAGMA synchronous = OFF")
                stored.execute(
                    "CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, vector BLOB, seal INTEGER)"
                )
                return ask(stored)
        except (sqlite3.DatabaseError, ValueError) as error:
            primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if primary_code in _DAMAGE_CODES:
                self.database.unlink(missing_ok=True)
            else:
                self._is_unavailable = True
            return None


def _seal(name: str, vector: bytes) -> int:
    return zlib.crc32(vector, zlib.crc32(name.encode()))


def missing_pictures(reader: Reader, work: Work) -> int:
    if is_whole((shelf := _Shelf(reader, work)).file):
        return 0
    wanted = shelf.recall(lambda name, vector: None)
    return sum(view.size for view in shelf.views if view.digest in wanted)


async def feature_files(readers: Sequence[Reader], work: Work, at_once: int) -> dict[Reader, CaseFile]:
    """Each picture is decoded once for all readers, while the workers compute those before it."""
    shelves = [_Shelf(reader, work) for reader in dict.fromkeys(readers)]
    work.pool.share(*(shelf.reader.backbone.weights for shelf in shelves))
    with ExitStack() as held:
        unfinished = [shelf for shelf in shelves if not is_whole(shelf.file)]
        scratch = {shelf: held.enter_context(tempfile.TemporaryFile(dir=cache_dir("features"))) for shelf in unfinished}
        wanted = {shelf: shelf.recall(partial(shelf.place, scratch[shelf])) for shelf in unfinished}
        views = {view.digest: view for shelf in unfinished for view in shelf.views if view.digest in wanted[shelf]}
        tally, start = Tally(planned=sum(view.size for view in views.values())), time.monotonic()
        work.progress.follow("Features", tally, "images")

        async def add(batch: Batch, own: list[View]) -> None:
            due = [shelf for shelf in unfinished if any(view.digest in wanted[shelf] for view in own)]
            found = await work.pool.call(partial(_embed, [shelf.reader for shelf in due], batch.pixels))
            for shelf, lines in zip(due, found, strict=True):
                parts = np.split(lines, np.cumsum([view.size for view in own])[:-1])
                new = {view.digest: part.tobytes() for view, part in zip(own, parts, strict=True)}
                shelf.remember(new := {name: vector for name, vector in new.items() if name in wanted[shelf]})
                for name, vector in new.items():
                    shelf.place(scratch[shelf], name, vector)
            tally.done, tally.seconds = tally.done + len(batch.pixels), time.monotonic() - start

        if listed := list(views.values()):
            names, size = [str(view.source) for view in listed], unfinished[0].reader.backbone.shape.size
            each = [(view,) for view in listed]
            batches = load_cases(names, each, work.dataset.preprocessing.with_size(size), skip_bad=False, batch=at_once)
            running: set[asyncio.Task[None]] = set()
            while batch := await asyncio.to_thread(next, batches, None):
                running.add(asyncio.create_task(add(batch, [listed[at] for at in np.unique(batch.owners)])))
                if len(running) > work.pool.size + 1:
                    done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    await asyncio.gather(*done)
            await asyncio.gather(*running)
        for shelf in unfinished:
            shelf.finish(scratch[shelf])
    files = {shelf.reader: work.case_file(Asset(shelf.file, shelf.file.stem)) for shelf in shelves}
    work.pool.share(*(one.file for one in files.values()))
    return files


def _embed(readers: Sequence[Reader], images: Images, device: str) -> list[Floats]:
    return [tasks.embed(reader.backbone, images, reader.tokens, device) for reader in readers]
