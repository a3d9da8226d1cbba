"""Long-lived worker processes on this machine."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import loky

from foldwise.errors import UserError
from foldwise.processes import start_process
from foldwise.runs.pool import RETRIES, Pool, T

_ENVIRONMENT = {
    # One thread to a fit is fastest overall, and keeps results independent of the number of workers.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    # glibc would hand each step's activations back to the kernel, and fault them in again at the next step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    # loky would take a loaded model for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


def cores() -> int:
    """The physical cores that this process may use."""
    return loky.cpu_count(only_physical_cores=True)


class _Worker:
    """One process, started on first use."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._process: loky.ProcessPoolExecutor | None = None

    def submit(self, task: Callable[[str], T]) -> Future[T]:
        if self._process is None:
            self._process = start_process(env=_ENVIRONMENT)
        return self._process.submit(task, self.device)

    def stop(self) -> None:
        if self._process is not None:
            self._process.shutdown(kill_workers=True)
            self._process = None


class LocalPool(Pool):
    def __init__(self, workers: int, warm_up: Callable[[str], object] | None = None) -> None:
        self._workers: list[_Worker] = []
        self._idle: asyncio.LifoQueue[_Worker] = asyncio.LifoQueue()
        self.assign(["cpu"] * workers)
        if warm_up:
            for worker in self._workers:
                worker.submit(warm_up)

    def assign(self, devices: Sequence[str]) -> None:
        """Call this while no task is running."""
        while not self._idle.empty():
            self._idle.get_nowait()
        # Among several GPUs all start afresh, since one has measured them all, and holds a context on each.
        for spare in self._workers[0 if len(set(devices)) > 1 else len(devices) :]:
            spare.stop()
        self._workers = self._workers[: len(devices)] + [_Worker(device) for device in devices[len(self._workers) :]]
        for worker, device in zip(self._workers, devices, strict=True):
            worker.device = device
            self._idle.put_nowait(worker)
        self.size = len(devices)

    async def call(self, task: Callable[[str], T]) -> T:
        deaths = 0
        while True:
            worker = await self._idle.get()
            try:
                # Shielded, since loky fails if it is shut down while it holds a cancelled future.
                return await asyncio.shield(asyncio.wrap_future(worker.submit(task)))
            except (MemoryError, loky.BrokenProcessPool) as error:
                worker.stop()
                # A second death is most likely the kernel's answer to a lack of memory.
                if (isinstance(error, MemoryError) or deaths) and self._retire(worker):
                    continue
                deaths += 1
                if deaths > RETRIES:
                    cause = "ran out of memory" if isinstance(error, MemoryError) else "died"
                    raise UserError(
                        f"A worker {cause} {deaths} times on one task, with the device to itself. Finished fits are "
                        f"kept. Free some memory, or start a run with a smaller --batch-size or --size. ({error})"
                    ) from error
            finally:
                if worker in self._workers:
                    self._idle.put_nowait(worker)

    def _retire(self, worker: _Worker) -> bool:
        """Go on without this worker, if another one shares its device."""
        if sum(other.device == worker.device for other in self._workers) < 2:
            return False
        self._workers.remove(worker)
        self.size -= 1
        return True

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
