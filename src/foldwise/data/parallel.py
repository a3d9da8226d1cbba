"""An ordered, bounded map over threads. The decoders release the GIL, and threads die with their process."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def ordered_map(
    function: Callable[[Item], Result], items: Sequence[Item], ahead: int = 0, chunk: int = 16
) -> Iterator[Result]:
    """Yield `function(item)` in order, working a few chunks, and `ahead` more items, ahead of the consumer."""
    workers = min(os.cpu_count() or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(workers, "foldwise-decode")
    pending: deque[Future[list[Result]]] = deque()
    try:
        for start in range(0, len(items), chunk):
            pending.append(pool.submit(list, map(function, items[start : start + chunk])))
            if len(pending) > 2 * workers + ahead // chunk:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
