"""`study`: every run of a design on one pool of workers."""

import asyncio
import json
import time
from collections.abc import Coroutine, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.files import digest, to_csv, write
from foldwise.methods.applicability import check_options_apply
from foldwise.methods.lineup import Lineup, line_up
from foldwise.methods.method import Work
from foldwise.methods.saving import pack
from foldwise.methods.workers import open_pool
from foldwise.runs import ledger
from foldwise.runs.audit import audit
from foldwise.runs.cohort import Cohort
from foldwise.runs.folder import claim, locked
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress
from foldwise.runs.runner import Runner
from foldwise.runs.store import Store
from foldwise.runs.tally import Tally
from foldwise.search.assess import assess
from foldwise.search.fits import Learner
from foldwise.settings import Protocol, Recipe, StudyOptions
from foldwise.study.design import Cell, by_model, cells, read_cohort

_ORDER = ["model", "n", "subsample", "seed", "protocol"]


def run(design: StudyOptions, out: Path, progress: Progress) -> pd.DataFrame:
    """With a time limit, no cell is started after it. The runs that were started keep all their trials."""
    deadline = time.monotonic() + (design.time_limit or np.inf)
    with locked(out), open_pool(design) as pool:
        cohort = read_cohort(design)
        design = cohort.settled(design)
        progress.say(cohort.describe([]))
        planned = list(cells(design, cohort.development, cohort.test, cohort.dataset.inputs.images))
        claim(out, {"trials": design.trials, "keep_models": design.keep_models} | cohort.identity())

        async def program() -> None:
            for options in by_model(design):
                lineup = await line_up(options, cohort.dataset, pool, progress)
                check_options_apply(options, options.model_fields_set, lineup.methods, cohort.dataset.inputs.several)
                lineup = lineup.with_flip(cohort, progress)
                await _Block(options, cohort, lineup, out, pool).run(planned, deadline, progress)

        try:
            complete(program())
        finally:
            results = _collect(out)
    return results


async def in_turn(programs: Iterable[Coroutine[Any, Any, None]], at_once: int) -> None:
    """Cells end in turn, so that a stopped study has results, but enough run at once to keep every worker busy."""
    running: set[asyncio.Task[None]] = set()
    for program in programs:
        running.add(asyncio.create_task(program))
        while len(running) >= at_once:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
    await asyncio.gather(*running)


@dataclass
class _Block:
    """The cells of one model."""

    options: StudyOptions
    cohort: Cohort
    lineup: Lineup
    out: Path
    pool: Pool

    def __post_init__(self) -> None:
        self.model = "+".join(dict.fromkeys(arm.name["model"] for arm in self.lineup.arms))
        self.folder = self.out / "runs" / digest(self.model)[:12]
        self.tally = Tally()

    async def run(self, planned: list[Cell], deadline: float, progress: Progress) -> None:
        identity = self.lineup.identity()
        claim(self.folder, {name: value for name, value in identity.items() if name != "protocol"})
        waiting = [cell for cell in planned if self._unfinished(cell)]
        if not waiting:
            return
        searches = [cell.searches[protocol] for cell in waiting for protocol in self._unfinished(cell)]
        rows = np.unique(np.concatenate([searches[0].test.rows, *(one.plan.cases.rows for one in searches)]))
        work = Work(self.cohort.dataset, rows, self.lineup.options.only(Recipe), self.pool, progress)
        self.work = await self.lineup.with_features(work)
        learner = await self.lineup.learner(self.work)
        self.tally.planned = sum(one.planned_fits(self.lineup.space) for one in searches)
        progress.follow(self.model, self.tally)

        def programs() -> Iterator[Coroutine[Any, Any, None]]:
            for number, cell in enumerate(waiting):
                if number and time.monotonic() > deadline:
                    progress.say(f"Time is up, with {len(waiting) - number} cells to go. Run the study again to go on.")
                    return
                yield self._run_cell(cell, learner)

        await in_turn(programs(), self.pool.size)

    def _place(self, cell: Cell) -> Path:
        return self.folder / f"n{cell.n}-subsample{cell.subsample}-seed{cell.seed}"

    def _unfinished(self, cell: Cell) -> list[Protocol]:
        return [protocol for protocol in cell.searches if not (self._place(cell) / f"{protocol}.json").exists()]

    async def _run_cell(self, cell: Cell, learner: Learner) -> None:
        """The protocols share a store, so a fit that several of them ask for is computed once."""
        runner = Runner(learner, self.pool, Store(self._place(cell) / "fits", self.lineup.algorithm), self.tally)
        protocols = self._unfinished(cell)
        await asyncio.gather(*(self._run_one(cell, protocol, runner) for protocol in protocols))
        planned = sum(cell.searches[protocol].planned_fits(self.lineup.space) for protocol in protocols)
        self.tally.planned -= planned - len(runner.outcomes)

    async def _run_one(self, cell: Cell, protocol: Protocol, runner: Runner) -> None:
        options, dataset = self.options, self.cohort.dataset
        models = await cell.searches[protocol].run(self.lineup.space, runner, options.keep_models)
        audit(models, runner.store, dataset.cases.groups)
        assessed = assess(models, options.sensitivity, options.specificity)
        search, estimate = assessed.search, assessed.estimate
        # The paper scores the model as it was trained. A threshold that the design asks for is part of the model.
        # So is the rule of any target but classes.
        target = dataset.cases.target
        ruled = options.sensitivity or options.specificity or target.task != "classes"
        tested = [assessed.held_out if ruled else models.main.fold()]
        line: dict[str, Any] = {
            "dataset": options.name or options.data.stem,
            **dict(zip(_ORDER, (self.model, cell.n, cell.subsample, cell.seed, protocol), strict=True)),
            "winning_score": search.winning_score,
            "estimate": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
            "test": assessed.goal.metric(tested),
            "accuracy": target.metrics["accuracy"](tested) if "accuracy" in target.metrics else None,
            "fits": len(models.keys),
            "seconds": sum(runner.outcomes[key].result().seconds for key in models.keys),
            "metric": options.metric,
            **({"nested": assessed.nested.value} if assessed.nested else {}),
            "best_params": json.dumps(search.winner.params),
        }
        assert self.cohort.test is not None
        model = digest(sorted(models.main.final_keys), self.lineup.identity(), self.cohort.identity())
        ledger.record(model, dataset.digests[self.cohort.test.rows])
        if options.keep_models:
            packed = await pack(models.main, self.lineup, self.work)
            packed.save(self._place(cell) / f"{protocol}-model", assessed.rule, dataset)
        write(self._place(cell) / f"{protocol}.json", json.dumps(line))


def _collect(out: Path) -> pd.DataFrame:
    """Write results.csv from the runs that are finished."""
    results = pd.DataFrame([json.loads(file.read_bytes()) for file in out.glob("runs/*/n*/*.json")])
    if len(results):
        results = results.sort_values(_ORDER, ignore_index=True)
        write(out / "results.csv", to_csv(results))
    return results
