"""Racing: every trial runs one fold, the promising ones a few more, and the best a final on a fresh partition.

The cuts are by rank, so the number of fits is known beforehand, and the fits of a round can all run at once.
"""

import asyncio
import math
from collections.abc import Awaitable, Sequence

from foldwise.files import digest
from foldwise.search.protocols import Plan
from foldwise.search.trials import Examiner, Trial

SURVIVING = 1 / 6
"""The share of challengers that go on after the first fold."""
FINALISTS = 3
"""The challengers that meet the default recipes in the final."""


def survivors(challengers: int) -> int:
    """How many run the further heats. None do where all can go to the final."""
    return 0 if challengers <= FINALISTS else max(FINALISTS + 1, int(challengers * SURVIVING))


def further_heats(folds: int) -> int:
    return math.ceil(0.4 * folds)


def closing_fits(plan: Plan, trials: int, defaults: int) -> int:
    """The fits of a race after every trial has had its first fold."""
    challengers = max(0, trials - defaults)
    finalists = min(trials, defaults) + min(challengers, FINALISTS)
    return survivors(challengers) * further_heats(plan.folds) + finalists * plan.folds * plan.options.repeats


def best(trials: Sequence[Trial], count: int, plan: Plan, taken: Sequence[Trial] = ()) -> list[Trial]:
    """The leading trials that have distinct settings. Ties, common on a small fold, go by a finer metric."""
    alive = [trial for trial in trials if trial.state != "diverged"]
    metric, finer = plan.metric, plan.cases.target.tie_breaker
    alive.sort(key=lambda trial: (-metric.sign * round(metric(trial.folds), 12), -finer.sign * finer(trial.folds)))
    distinct: dict[str, Trial] = {}
    for trial in (*taken, *alive):
        distinct.setdefault(digest(trial.params), trial)
    return [trial for trial in distinct.values() if trial not in taken][:count]


async def finish(trials: Sequence[Trial], first_fold: Awaitable[object], plan: Plan, examiner: Examiner) -> None:
    """Run the further heats and the final, and mark the trials that were dropped."""
    final = plan.final()
    defaults = [trial for trial in trials if trial.default]
    challengers = [trial for trial in trials if not trial.default]
    # The defaults are in the final whatever happens, so their fits can fill the workers while the first round drains.
    early = [examiner.start(trial, final, trial.final) for trial in defaults]
    await first_fold
    if count := survivors(len(challengers)):
        heats = plan.heats()[1 : 1 + further_heats(plan.folds)]
        challengers = best(challengers, count, plan, defaults)
        await asyncio.gather(*(examiner.start(trial, heats, trial.folds) for trial in challengers))
    finalists = best(challengers, FINALISTS, plan, defaults)
    await asyncio.gather(*early, *(examiner.start(trial, final, trial.final) for trial in finalists))
    for trial in trials:
        if trial.state == "complete" and not trial.final:
            trial.state = "dropped"
