"""Workers on a Dask cluster. They need neither this machine's files nor a model hub."""

import asyncio
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldwise.errors import UserError
from foldwise.files import Asset
from foldwise.runs.local import LocalPool
from foldwise.runs.pool import RETRIES, Pool, T

try:
    import distributed
except ImportError:
    raise UserError("--cluster needs Dask. Install foldwise with its `cluster` extra.") from None

_PIECE = 64 * 2**20
_IN_TURN, _PLACE = "cuda@", "foldwise_place"
"""Where a node has several GPUs, each of its workers has a place, and takes the GPU of that number."""
_one_at_a_time = threading.Lock()  # fits share a worker's network and random state


@dataclass(frozen=True)
class _Lacking:
    """A worker's answer when it does not have the task's files, or its place, yet."""

    address: str


def _attempt(task: Callable[[str], T], device: str, keys: Sequence[str]) -> T | _Lacking:
    worker = distributed.get_worker()
    if _missing(keys) or (device == _IN_TURN and not hasattr(worker, _PLACE)):
        return _Lacking(worker.address)
    if device == _IN_TURN:
        device += str(getattr(worker, _PLACE))
    with _one_at_a_time, threadpool_limits(1):
        return task(device)


def _missing(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key not in Asset.copies]


def _take_place(place: int, dask_worker: Any) -> None:
    setattr(dask_worker, _PLACE, place)


def _receive(key: str, offset: int, piece: bytes, dask_worker: Any) -> None:
    """Add a piece to this worker's private copy of a file. An empty piece ends it."""
    path = Path(dask_worker.local_directory) / f"foldwise-{key}"
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(piece)
    if not piece:
        Asset.copies[key] = path


def _forget(keys: Sequence[str]) -> None:
    for key in keys:
        if path := Asset.copies.pop(key, None):
            path.unlink(missing_ok=True)


class ClusterPool(Pool):
    """A worker asks for files by declining a task, so those that join late or restart are served like the first."""

    def __init__(self, cluster: Any) -> None:
        self._borrowed = isinstance(cluster, distributed.Client)
        try:
            self._client = cluster if self._borrowed else distributed.Client(cluster, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"Cannot reach a Dask scheduler at {cluster}: {error}") from None
        self._executor = self._client.get_executor(pure=False)
        self._assets: dict[str, Asset] = {}
        self._sending: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._device = "cpu"
        self._places: dict[str, int] = {}
        self._placing = threading.Lock()
        self._here = LocalPool(1)

    async def call(self, task: Callable[[str], T]) -> T:
        failures = 0
        while True:
            try:
                future = self._executor.submit(_attempt, task, self._device, list(self._assets))
                result = await asyncio.wrap_future(future)
            except (MemoryError, distributed.KilledWorker) as error:
                failures += 1
                if failures > RETRIES:
                    raise UserError(
                        f"A task keeps exhausting or killing its worker. Give workers more memory. ({error})"
                    ) from error
                continue
            if not isinstance(result, _Lacking):
                self.size = max(1, len(await asyncio.to_thread(self._client.nthreads)))
                return result
            async with self._sending[result.address]:
                await asyncio.to_thread(self._send, result.address)

    def _send(self, address: str) -> None:
        """A worker that has left needs nothing: its tasks go to another. Calling it would take a whole timeout."""
        if address not in (present := self._client.nthreads()):
            return
        try:
            if self._device == _IN_TURN:
                self._client.run(_take_place, self._place(address, present), workers=[address])
            for key in self._client.run(_missing, list(self._assets), workers=[address])[address]:
                with self._assets[key].origin.open("rb") as file:
                    piece = b"start"
                    while piece:
                        offset, piece = file.tell(), file.read(_PIECE)
                        self._client.run(_receive, key, offset, piece, workers=[address])
        except OSError:
            if address in self._client.nthreads():
                raise

    def _place(self, address: str, present: Collection[str]) -> int:
        """The lowest that no other worker on that node has. One that replaces a lost worker gets its GPU."""
        with self._placing:
            node = address.rpartition(":")[0]
            taken = {
                place for other, place in self._places.items() if other in present and other.rpartition(":")[0] == node
            }
            return self._places.setdefault(address, min(set(range(len(taken) + 1)) - taken))

    async def call_here(self, task: Callable[[str], T]) -> T:
        return await self._here.call(task)

    def assign(self, devices: Sequence[str]) -> None:
        """The cluster has its own workers, which see devices like these."""
        self._device = _IN_TURN if len(devices) > 1 else devices[0]

    def share(self, *assets: Asset) -> None:
        self._assets.update({asset.key: asset for asset in assets})

    def close(self) -> None:
        self._here.close()
        self._executor.shutdown(wait=False)
        self._client.run(_forget, list(self._assets), on_error="ignore")
        if not self._borrowed:
            self._client.close()
