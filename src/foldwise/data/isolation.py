"""Runs a decoder that aborts its process on a damaged file in a process that can be spared."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

import loky

from foldwise.errors import UserError
from foldwise.processes import start_process

T = TypeVar("T")

_IDLE_SECONDS = 10
_idle: SimpleQueue[loky.ProcessPoolExecutor] = SimpleQueue()


def isolated(task: Callable[[], T]) -> T:
    """Each calling thread has a process to itself, so a death is that of its own task."""
    try:
        process = _idle.get_nowait()
    except Empty:
        process = start_process(quiet=True, timeout=_IDLE_SECONDS)
    done = process.submit(task)
    if isinstance(done.exception(), loky.BrokenProcessPool):
        process.shutdown(kill_workers=True)
        raise UserError("its compressed pixels are damaged; export it again")
    _idle.put(process)
    return done.result()
