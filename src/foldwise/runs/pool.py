"""The seam between a run and whatever computes its fits."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from foldwise.files import Asset

T = TypeVar("T")

RETRIES = 3
"""How often a task is started again after its worker died or ran out of memory. Neither is ever scored."""


class Pool:
    """Computes each task at once, in this process. The other pools have workers."""

    size = 1
    """How many tasks can run at the same time."""

    async def call(self, task: Callable[[str], T]) -> T:
        """Run `task(device)` on a worker."""
        await asyncio.sleep(0)  # lets a cancellation through between tasks
        return task("cpu")

    async def call_here(self, task: Callable[[str], T]) -> T:
        """Run a task that needs this machine's files or network."""
        return await self.call(task)

    def assign(self, devices: Sequence[str]) -> None:
        """Have one worker for each entry, where this pool makes its own workers."""

    def share(self, *assets: Asset) -> None:
        """Let the workers have these files."""

    def close(self) -> None:
        """Stop all work."""


def complete(program: Coroutine[Any, Any, T]) -> T:
    """Run a program to its end. Its own thread lets this work in a notebook, where a loop is running already."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    # The first failure is raised below. Others like it, in fits that were in flight, would only be noise.
    loop.set_exception_handler(lambda loop, context: None)
    task = loop.create_task(program)

    def drive() -> T:
        with runner:
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(drive)
        try:
            while not wait([result], timeout=0.2).done:  # On Windows, Ctrl-C cannot end a wait that has no limit.
                pass
            return result.result()
        except KeyboardInterrupt:
            if not result.done():
                loop.call_soon_threadsafe(task.cancel)
            raise
