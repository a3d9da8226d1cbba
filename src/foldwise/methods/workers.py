"""Choosing the workers for a job."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from foldwise.runs.local import LocalPool, cores
from foldwise.runs.pool import Pool, T
from foldwise.settings import ComputeOptions, Recipe
from foldwise.vision import tasks
from foldwise.vision.assets import Backbone, Role

_PER_GPU = 4
"""At batch 32 one fit leaves most of a GPU idle."""
_FROZEN_BYTES, _WEIGHT_COPIES = 2**31, 3
"""What a worker takes for the libraries, a batch's activations and the probes' axes, and for each frozen network."""


@contextmanager
def open_pool(options: ComputeOptions) -> Iterator[Pool]:
    """Local workers start now and load torch, while the caller reads the data."""
    if options.cluster is None:
        pool: Pool = LocalPool(min(options.workers or cores(), 4), warm_up=tasks.warm_up)
    else:
        from foldwise.runs.cluster import ClusterPool

        pool = ClusterPool(options.cluster)
    with closing(pool):
        yield pool


async def find_hardware(pool: Pool, options: ComputeOptions) -> tasks.Hardware:
    measure = options.cluster is None and not options.workers
    return await pool.call(partial(_on_any_device, tasks.hardware, (options.device, measure)))


async def here(pool: Pool, task: Callable[..., T], *arguments: Any) -> T:
    """Run a task that needs torch and this machine's files, on whatever device."""
    return await pool.call_here(partial(_on_any_device, task, arguments))


def _on_any_device(task: Callable[..., T], arguments: Sequence[Any], device: str) -> T:
    return task(*arguments)


async def staff(
    pool: Pool,
    hardware: tasks.Hardware,
    loads: Sequence[tuple[Backbone, Role | None]],
    recipe: Recipe,
    options: ComputeOptions,
) -> None:
    """One worker for each core, or several for each GPU, as far as the free memory goes.

    `loads` are the backbones, each with what becomes of it.
    """
    devices = hardware.devices
    if options.cluster is not None:
        pool.assign(devices)
    elif options.workers:
        pool.assign([devices[number % len(devices)] for number in range(options.workers)])
    else:
        trained = (one for one, role in loads if role == "trained")
        others = sum(_WEIGHT_COPIES * one.weights.path.stat().st_size for one, role in loads if role != "trained")
        needs = [await here(pool, tasks.fit_bytes, one, recipe, devices[0]) for one in trained]
        pool.assign(placement(hardware, others + max(needs, default=_FROZEN_BYTES), cores()))


def placement(hardware: tasks.Hardware, need: int, n_cores: int) -> list[str]:
    """A device for each worker. Every worker also needs a core to itself."""
    kind = hardware.devices[0].partition(":")[0]
    most = {"cpu": n_cores, "mps": 1}.get(kind) or min(_PER_GPU, n_cores // len(hardware.devices))
    shares = [max(1, min(most, int(0.85 * free // need))) for free in hardware.free_bytes]
    turns = range(max(shares))
    return [device for turn in turns for device, share in zip(hardware.devices, shares, strict=True) if turn < share]
