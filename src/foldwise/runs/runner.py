"""Serves searches: each fit comes from the store or goes to a worker, within the time limit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from foldwise.runs.pool import Pool
from foldwise.runs.store import MemoryStore
from foldwise.runs.tally import Tally
from foldwise.search.fits import Fit, Learner, Outcome, Params
from foldwise.search.trials import Trial


@dataclass
class Runner:
    """The `Host` of all searches that share one learner and one store."""

    learner: Learner
    pool: Pool
    store: MemoryStore = field(default_factory=MemoryStore)
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.outcomes: dict[str, asyncio.Task[Outcome]] = {}
        self._proposals: dict[str, dict[str, Params]] = {}
        self._closing: dict[str, int] = {}
        self._progress = asyncio.Event()

    def fit(self, fit: Fit) -> Awaitable[Outcome]:
        if fit.key not in self.outcomes:
            self.tally.pending += 1
            self.outcomes[fit.key] = asyncio.create_task(self._obtain(fit))
        return self.outcomes[fit.key]

    async def _obtain(self, fit: Fit) -> Outcome:
        try:
            outcome = self.store.get(fit)
            if outcome is None:
                outcome = await self.pool.call(partial(_timed, self.learner, fit))
                await asyncio.sleep(0)  # the worker gets its next fit before this one is written
                self.store.put(fit, outcome)
            self.tally.done += 1
            self.tally.seconds += outcome.seconds
            self.tally.workers = self.pool.size
            return outcome
        finally:
            self.tally.pending -= 1
            self._progress.set()

    async def proposal(self, search: str, number: int, make: Callable[[], Params], closing: int) -> Params | None:
        if search not in self._proposals:
            self._proposals[search] = self.store.proposals(search)
        proposals = self._proposals[search]
        self._closing[search] = closing
        if str(number) not in proposals:
            if number and not await self._time_for_more():
                return None
            proposals[str(number)] = make()
            self.store.put_proposals(search, proposals)
        return proposals[str(number)]

    async def _time_for_more(self) -> bool:
        """Decides as late as it can, when a worker is about to fall idle and fit times are known best."""
        if self.tally.deadline is None:
            return True
        while self.tally.pending >= self.pool.size:
            self._progress.clear()
            await self._progress.wait()
        # A final model trains on more images than a fold does, and leaves the other workers idle.
        final_models = 2 * max(self.pool.size, len(self._closing))
        fits = self.tally.pending + sum(self._closing.values()) + final_models
        return time.monotonic() + self.tally.seconds_for(fits) < self.tally.deadline

    def scored(self, trial: Trial, score: float) -> None:
        best = self.tally.best
        if self.tally.direction and (best is None or self.tally.direction * (score - best[1]) > 0):
            self.tally.best = trial.number, score


def _timed(learner: Learner, fit: Fit, device: str) -> Outcome:
    start = time.perf_counter()
    outcome = learner(fit, device)
    return replace(outcome, seconds=time.perf_counter() - start)
