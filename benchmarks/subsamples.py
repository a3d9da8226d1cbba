"""Whole searches on many subsamples of one data set, whose features are computed once. Resumable."""

import asyncio
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.data import read_dataset
from foldwise.files import digest, write
from foldwise.methods.lineup import line_up
from foldwise.methods.method import Work
from foldwise.methods.workers import open_pool
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress
from foldwise.runs.runner import Runner
from foldwise.runs.store import MemoryStore, Store
from foldwise.search.assess import assess
from foldwise.search.final import Searches
from foldwise.search.space import Portfolio
from foldwise.search.splits import set_aside, subsample
from foldwise.settings import ComputeOptions, Recipe, SearchOptions, TuneOptions
from foldwise.stats.bootstrap import Draws, spread

FIRST_SEED = 1000
"""Lower seeds were used in development."""


def read(config, most=None, **overrides):
    """A TOML file has `data` and options of tune. Returns those, the data set, and at most so many of its cases."""
    values = TuneOptions.read(config)
    data = config.parent / values.pop("data")
    options = TuneOptions.parse(values | overrides)
    dataset = read_dataset(data, options, strict=False)
    return options, dataset, subsample(dataset.cases, min(most or np.inf, len(dataset.cases)), FIRST_SEED)


def draw(cases, n, seed, test_fraction):
    """Each subsample has a test set of its own, so that no single test set's luck shows up as bias."""
    pool, test = set_aside(cases, test_fraction, seed)
    return subsample(pool, n, seed), test


@dataclass(frozen=True)
class Procedure:
    """What `tune` would search, ready to run on any of some cases."""

    learner: object
    space: object
    options: SearchOptions
    of_variables: dict | None = None

    @classmethod
    async def of(cls, options, dataset, rows, pool, quiet=False):
        with Progress(quiet) as progress:
            lineup = await line_up(options, dataset, pool, progress)
            work = await lineup.with_features(Work(dataset, rows, lineup.options.only(Recipe), pool, progress))
            learner = await lineup.learner(work)
        return cls(learner, lineup.space, options.only(SearchOptions), lineup.of_variables)

    async def scores(self, development, test, seed, pool, store=None):
        options = self.options.model_copy(update={"seed": seed})
        target = development.target.among(development.labels, development.groups, options.folds)
        development, test = replace(development, target=target), replace(test, target=target)
        searches = Searches(development, test, options, blends=isinstance(self.space, Portfolio))
        tuned = await searches.run(
            self.space, Runner(self.learner, pool, store or MemoryStore()), False, self.of_variables
        )
        assessed = assess(tuned)
        metric, tested = assessed.goal.metric, [assessed.held_out]
        found = {
            "winning": assessed.search.winning_score,
            "test": metric(tested),
            "test error": spread(Draws.of([test.groups], seed, replicates=200).scores(metric, tested, same_mix=True)),
            "accuracy": target.metrics["accuracy"](tested) if "accuracy" in target.metrics else None,
            "fits": len(tuned.keys),
            "widening": assessed.outlook.widening,
            "curve": list(map(dict, assessed.learning_curve or ())),
            **vars(assessed.nested_estimate or assessed.estimate),
        }
        if plain := target.baseline(assessed.held_out):
            found |= {
                "no model": metric([plain]),
                "interval holds": target.operating_point(tested, 0)["coverage"].value,
            }
        if added := assessed.added.get("added_value"):
            found |= {"added value": added.value, "added holds 0": float(added.low <= 0 <= added.high)}
        return found


@dataclass(frozen=True)
class Experiment:
    """One subsample, as a task for a worker."""

    procedure: Procedure
    cases: object
    n: int
    seed: int
    test_fraction: float
    shuffled: bool = False
    fits: Path | None = None
    """Where to keep fits that are dear, so that the protocols share them."""

    def drawn(self):
        parts, rng = draw(self.cases, self.n, self.seed, self.test_fraction), np.random.default_rng(self.seed)
        return [replace(part, labels=rng.permutation(part.labels)) if self.shuffled else part for part in parts]

    def __call__(self, device):
        return complete(self.procedure.scores(*self.drawn(), self.seed, Pool(), self.fits and Store(self.fits, "")))


async def lines(experiments, out, pool, whole=False):
    """Each experiment comes with a dict that names it. Few, slow ones are better spread `whole` over all workers."""

    async def line(about, experiment):
        stored = out / f"{digest(about, experiment.cases.labels.tolist(), experiment.test_fraction)}.json"
        if not stored.exists():
            spread_out = whole and experiment.procedure.scores(*experiment.drawn(), experiment.seed, pool)
            write(stored, json.dumps(about | await (spread_out or pool.call(experiment))))
        return json.loads(stored.read_text())

    return await asyncio.gather(*(line(*pair) for pair in experiments))


def for_each(measure, args):
    """The lines of `measure(config, args, pool)` for every config, on one pool of workers."""

    async def program(pool):
        return [line for config in args.configs for line in await measure(config, args, pool)]

    with open_pool(ComputeOptions()) as pool:
        return complete(program(pool))


def seeds(sizes, first=FIRST_SEED):
    """Each size and seed, from texts such as 100x20."""
    for size in sizes:
        n, count = map(int, size.split("x"))
        yield from ((n, seed) for seed in range(first, first + count))


def summarise(found, by):
    """Means, with standard errors in brackets."""
    table = pd.DataFrame(found)
    table["bias"] = table["value"] - table["test"]
    table["AEE"] = table["bias"].abs()
    table["coverage"] = table["test"].between(table["low"], table["high"]).astype(float)
    # The test score is itself an estimate. Its own 95% margin is added to the interval's, in quadrature.
    margin = table["high"].where(table["bias"] < 0, table["low"]) - table["value"]
    table["with test noise"] = (table["AEE"] <= np.hypot(margin, 1.96 * table["test error"])).astype(float)
    table["width"], table["winning bias"] = table["high"] - table["low"], table["winning"] - table["test"]
    table["winning AEE"] = table["winning bias"].abs()
    groups, plain = (
        table.groupby(by),
        ["value", "test", "winning bias", "winning AEE", "width", "widening", "no model", "interval holds"],
    )
    shown = groups[[name for name in (*plain, "added value", "added holds 0") if name in table]].mean().round(3)
    shown["SD"] = groups["value"].std().round(3)
    for name in ("bias", "AEE", "coverage", "with test noise"):
        shown[name] = [f"{m:.4f} ({se:.4f})" for m, se in zip(groups[name].mean(), groups[name].sem(), strict=True)]
    return shown.assign(fits=groups["fits"].max(), subsamples=groups.size()).to_string()
