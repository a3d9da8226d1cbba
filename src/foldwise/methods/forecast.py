"""How long a lineup will take on these workers, from a few images of noise through each backbone."""

import asyncio
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.methods import METHODS
from foldwise.methods.features import missing_pictures
from foldwise.methods.lineup import Lineup
from foldwise.methods.method import Load, Reader, Rehearsal, Work, timed
from foldwise.runs.pool import Pool
from foldwise.search.final import Searches
from foldwise.search.space import Arm
from foldwise.settings import Recipe
from foldwise.vision import tasks
from foldwise.vision.assets import PICTURES, Backbone

_LEAST_SECONDS = 0.01
"""For a fit without images."""
_TOKENS = 0.75
"""The share of a transformer that lies before its last blocks."""


async def arm_seconds(lineup: Lineup, loads: list[Load], pictures: dict[Reader, int], pool: Pool) -> list[float]:
    """The time on the clock for each arm's load, with the pictures of any reader that it is the first to need."""
    pool.share(*(backbone.weights for backbone in lineup.backbones.values()))
    recipe, due, seconds = lineup.options.only(Recipe), dict(pictures), []
    calls = (
        pool.call(partial(_rehearse, arm, lineup.backbones.get(arm.name["model"]), recipe, load))
        for arm, load in zip(lineup.arms, loads, strict=True)
    )
    for arm, (predicting, fitting) in zip(lineup.arms, await asyncio.gather(*calls), strict=True):
        reading = sum(due.pop(reader, 0) * (_TOKENS if reader.tokens else 1) for reader in lineup.readers(arm))
        seconds.append((predicting * reading + fitting) / pool.size)
    return seconds


async def portfolio_seconds(lineup: Lineup, searches: Searches, work: Work) -> list[float]:
    """For each arm of a blend. Features that are in the cache cost nothing."""
    sizes, plan, loads = work.dataset.sizes, searches.plan, []
    for arm in lineup.arms:
        members, is_probe = len(lineup.members(arm)), not lineup.readers(arm)[-1].tokens
        count = (members + len(lineup.variants(arm))) * plan.first_fits + members + members * plan.folds * is_probe * 2
        count += members * plan.first_fits * bool(lineup.of_variables)
        n = len(plan.cases) if is_probe else int(np.minimum(sizes[plan.cases.rows], PICTURES).sum())
        fits = {n * (plan.folds - 1) // plan.folds: count * (1 + len(searches.outer))}
        loads.append(Load(fits, int(sizes[work.rows].sum()), plan.cases.target, plan.folds))
    readers = {reader for arm in lineup.arms for reader in lineup.readers(arm)}
    return await arm_seconds(lineup, loads, {reader: missing_pictures(reader, work) for reader in readers}, work.pool)


def within(lineup: Lineup, seconds: list[float], limit: float, kept: list[dict[str, str]]) -> tuple[Lineup, float]:
    """The most promising arms that fit the limit, and their time. The first always runs, and so do those to be kept."""
    arms, total = list[Arm](), 0.0
    for arm, own in zip(lineup.arms, seconds, strict=True):
        rests_on_others = arm.name["method"] == "adapt" and arm.name["model"] not in (one.name["model"] for one in arms)
        if not arms or arm.name in kept or (total + own <= limit and not rests_on_others):
            arms.append(arm)
            total += own
    return replace(lineup, arms=arms), total


def _rehearse(arm: Arm, backbone: Backbone | None, recipe: Recipe, load: Load, device: str) -> tuple[float, float]:
    """One worker's seconds to predict a picture, and for the load's fits."""
    if backbone is None:
        return 0.0, _LEAST_SECONDS * sum(load.fits.values())
    shape = (2 if device == "cpu" else 32, backbone.shape.size, backbone.shape.size, 3)
    embed = partial(
        tasks.embed, backbone, np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), False, device
    )
    embed()  # loads the network
    predicting = timed(embed) / shape[0]
    return predicting, METHODS[arm.name["method"]].seconds(arm, load, Rehearsal(backbone, recipe, device, predicting))
