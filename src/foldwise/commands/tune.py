"""`tune`: read, search, assess and report."""

import asyncio
import math
import time
from dataclasses import dataclass
from pathlib import Path

from foldwise.commands.report import report
from foldwise.data import Data
from foldwise.errors import UserError, joined, listing
from foldwise.methods.applicability import check_options_apply, list_possible_methods
from foldwise.methods.entries import entries
from foldwise.methods.forecast import portfolio_seconds, within
from foldwise.methods.lineup import Lineup, line_up
from foldwise.methods.method import Work
from foldwise.methods.saving import Packed, pack
from foldwise.methods.workers import open_pool
from foldwise.report.run import draw_charts
from foldwise.report.stored import StoredRun
from foldwise.report.style import Chart
from foldwise.runs.audit import audit
from foldwise.runs.cohort import Cohort
from foldwise.runs.folder import RunFolder, cannot_continue, claim, locked
from foldwise.runs.formats import FORMAT
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress, duration
from foldwise.runs.record import Result
from foldwise.runs.resume import list_command_changes, with_stored
from foldwise.runs.runner import Runner
from foldwise.runs.store import Store
from foldwise.runs.tally import Tally
from foldwise.runs.writing import result_of, write_tables
from foldwise.search.assess import assess
from foldwise.search.final import FinalModels, Searches
from foldwise.search.fits import Params
from foldwise.settings import Recipe, TuneOptions
from foldwise.targets.shortcuts import Found

_CLOSING_SECONDS = 10
"""Kept back from a time limit, for the estimate and the report."""


def tune(data: Data, out: Path, options: TuneOptions, progress: Progress) -> Result:
    deadline = options.time_limit and time.monotonic() + options.time_limit - _CLOSING_SECONDS
    entries(options)
    folder = RunFolder(out)
    with locked(out):
        given_names = frozenset(options.model_fields_set)
        options = with_stored(options, folder)
        if folder.format not in (None, FORMAT) and _is_unchanged(folder, data, options):
            report(out, options.thumbnails)
            return folder.result()
        check_options_apply(options, given_names, list_possible_methods(options))
        with open_pool(options) as pool:
            cohort, searches, found = _read(data, options, progress)
            job = _Job(data, folder, cohort, searches, found, pool, progress, deadline, given_names)
            packed, (result, charts) = complete(job.run(cohort.settled(options)))
        packed.save(out / "model", result.rule, cohort.dataset)
        folder.write_result(result)
        report(out, options.thumbnails, cohort.dataset, charts)
    return result


def _is_unchanged(run_directory: RunFolder, data: Data, options: TuneOptions) -> bool:
    """Whether this is the own command of a finished run of an earlier format. Any other is refused for format 1."""
    changes = list_command_changes(run_directory, data, options) if run_directory.is_finished else None
    if run_directory.format == 2:
        return changes == [] and not (run_directory.read_options()["time_limit"] and not options.time_limit)
    if changes is None:
        raise UserError(cannot_continue(run_directory.path))
    if changes:
        raise UserError(
            f"This command differs from the run's own in: {listing(changes)}. {cannot_continue(run_directory.path)}"
        )
    return True


def _read(data: Data, options: TuneOptions, progress: Progress) -> tuple[Cohort, Searches, list[Found]]:
    cohort, found = Cohort.read(data, options), []
    try:
        searches = cohort.searches(options)
        found = cohort.shortcuts(searches.plan)
    finally:  # If the groups cannot be split, this shows how they came about.
        progress.say(cohort.describe(found))
    return cohort, searches, found


@dataclass(frozen=True)
class _Job:
    """All that needs the workers."""

    data: Data
    folder: RunFolder
    cohort: Cohort
    searches: Searches
    found: list[Found]
    pool: Pool
    progress: Progress
    deadline: float | None
    given_names: frozenset[str]
    """The options that this command gave, as opposed to stored ones."""

    async def run(self, options: TuneOptions) -> tuple[Packed, tuple[Result, dict[str, Chart]]]:
        cohort, searches, pool, progress = self.cohort, self.searches, self.pool, self.progress
        whole = await line_up(options, cohort.dataset, pool, progress)
        check_options_apply(options, self.given_names, whole.methods, cohort.dataset.inputs.several)
        whole = whole.with_flip(cohort, progress)
        self._claim(whole)
        work = Work(cohort.dataset, cohort.rows, whole.options.only(Recipe), pool, progress)
        lineup = await self._in_time(whole, work) if whole.blends else whole
        learner = await lineup.learner(work := await lineup.with_features(work))
        planned = searches.planned_fits(lineup.space, bool(lineup.of_variables))
        tally = Tally(planned=planned, direction=searches.plan.metric.sign, deadline=self.deadline)
        progress.say(f"Running up to {planned:,} fits on {pool.size} worker(s): {lineup.hardware.names[0]}.")
        progress.follow("Searching", tally)
        runner = Runner(learner, pool, Store(self.folder.path / "fits", lineup.algorithm), tally)
        models = await searches.run(lineup.space, runner, keep=True, of_variables=lineup.of_variables)
        progress.rest()
        left_out = [arm.name for arm in whole.arms if arm not in lineup.arms]
        assessing = asyncio.to_thread(self._assess, models, lineup, runner, left_out)
        return await asyncio.gather(pack(models.main, lineup, work), assessing)

    def _claim(self, lineup: Lineup) -> None:
        folder, options = self.folder, lineup.options
        sampling = options.model_dump(include={"sample", "test_fraction"})
        claim(folder.path, lineup.identity() | sampling | self.cohort.identity())
        if not folder.is_finished:
            folder.write_settings(self.data, options)
        elif options.trials < (before := folder.settings().trials):
            raise UserError(
                f"{folder.path} holds a finished run of {before} trials. --trials can be raised, but not lowered."
            )

    async def _in_time(self, whole: Lineup, work: Work) -> Lineup:
        """Say how long a blend will take, and leave out what a time limit has no room for, unless it is done."""
        seconds = await portfolio_seconds(whole, self.searches, work)
        before = self.folder.result().space if self.folder.is_finished else []
        limit = self.deadline - time.monotonic() if self.deadline else math.inf
        lineup, total = within(
            whole, seconds, limit, [{key: arm[key] for key in ("method", "model")} for arm in before]
        )
        effort, models = whole.options.effort or "standard", dict.fromkeys(arm.name["model"] for arm in lineup.arms)
        self.progress.say(f"Effort {effort}, with {joined(models)}: about {duration(total + _CLOSING_SECONDS / 2)}.")
        if lacking := len(whole.arms) - len(lineup.arms):
            needed = duration(sum(seconds) + _CLOSING_SECONDS)
            self.progress.say(
                f"--time-limit leaves out {lacking} of {len(whole.arms)} networks. All need about {needed}."
            )
        return lineup

    def _assess(
        self, models: FinalModels, lineup: Lineup, runner: Runner, left_out: list[Params]
    ) -> tuple[Result, dict[str, Chart]]:
        """Write the tables and draw the figures, while the workers pack the model."""
        folder, cohort, options = self.folder, self.cohort, lineup.options
        audited = audit(models, runner.store, cohort.dataset.cases.groups)
        assessed = assess(models, options.sensitivity, options.specificity)
        cost = {"fits": len(models.keys), "fit_seconds": runner.tally.seconds, "device": lineup.hardware.names[0]}
        tried = {"space": lineup.record(), "effort": lineup.identity()["effort"], "left_out": left_out}
        result = result_of(assessed, cohort, self.found, options.width, **tried, **cost)
        folder.make_way_for(result)
        write_tables(folder, assessed, cohort, self.found, audited)
        folder.write_settings(self.data, options)
        return result, draw_charts(StoredRun.read(folder, result))
