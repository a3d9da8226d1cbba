"""The fits of a run's learning curve: a recipe trained again on parts of each training set."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from foldwise.search.protocols import Plan
from foldwise.search.search import Search
from foldwise.search.space import Portfolio, Space
from foldwise.search.splits import Split, halves, stream
from foldwise.search.trials import Examiner, Host, Trial
from foldwise.stats.growth import Curve


class Growth(NamedTuple):
    curve: Curve | None
    """None if training diverged."""
    keys: list[str]


def halvings(plan: Plan, space: Space) -> int:
    """How often the training sets are halved. Where fits are dear, only a race does, and only as its estimate needs.

    A holdout's few cases would add only noise, and the mean of the fold models is no fold model with more data.
    """
    options = plan.options
    if options.learning_curve == "off" or not plan.has_common_folds or options.final != "refit":
        return 0
    is_cheap = bool(space.cheap) if isinstance(space, Portfolio) else all(arm.cheap for arm in space)
    return 2 if is_cheap or options.learning_curve == "on" else int(options.protocol == "race")


def planned_growth(plan: Plan, space: Space) -> int:
    """At most so many fits, besides the search's own."""
    if not (times := halvings(plan, space)):
        return 0
    if isinstance(space, Portfolio):
        return 2 * times * len(space.cheap or space.members) * plan.folds
    return (2 * times + (not plan.racing)) * plan.folds


async def grow(search: Search, space: Space, host: Host) -> Growth | None:
    """A blend's curve is that of its cheap members. A winner's is on fresh folds, or on a race's final."""
    plan, seed = search.plan, search.plan.options.seed
    if isinstance(space, Portfolio):
        recipes = space.cheap or [params for params, _ in space.members]
        mixture, splits = [(params, 1 / len(recipes)) for params in recipes], plan.heats()
    else:
        mixture, splits = search.winner.mixture, plan.final()[: plan.folds]
    if len(stages := _stages(splits, halvings(plan, space), seed)) == 1:
        return None
    examiner = Examiner(host, seed)
    trials = [[(Trial(0, {}, members=mixture), own) for own in stage] for stage in stages]
    await asyncio.gather(*(examiner.start(trial, own, trial.folds) for stage in trials for trial, own in stage))
    if any(trial.state == "diverged" for stage in trials for trial, _ in stage):
        return Growth(None, list(examiner.keys))
    predictions = [[trial.folds for trial, _ in stage] for stage in trials]
    share = sum(len(part.train) for part in splits) / len(splits) / len(plan.cases)
    return Growth(Curve(predictions, share), list(examiner.keys))


def _stages(splits: list[Split], times: int, seed: int) -> list[list[list[Split]]]:
    """The splits, both their halves and then a half of each half, for as long as each can have every class."""
    rng, stages = stream(seed, "halves"), [[splits]]
    while len(stages) <= times:
        pairs = [[pair for part in own if (pair := halves(part.train, rng))] for own in stages[-1]]
        if any(len(own) < len(splits) for own in pairs):
            break
        sides = [(own, side) for own in pairs for side in range(2 // len(pairs))]
        stages.append(
            [[replace(part, train=pair[side]) for part, pair in zip(splits, own, strict=True)] for own, side in sides]
        )
    return stages
