"""The search. It is never handed outer or test cases, so it cannot leak them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from foldwise.errors import UserError
from foldwise.files import digest
from foldwise.search import race
from foldwise.search.fits import Params
from foldwise.search.protocols import Plan
from foldwise.search.space import Arm, propose
from foldwise.search.splits import Split
from foldwise.search.trials import Examiner, Host, Trial
from foldwise.stats.contest import Contest
from foldwise.stats.folds import Fold


@dataclass(frozen=True)
class Search:
    plan: Plan
    trials: list[Trial]
    finishers: list[Trial]
    """The trials that ran to the end: the candidates of `contest`, in order."""
    contest: Contest
    keys: list[str]
    """The fits that the choice rests on."""

    @property
    def winner(self) -> Trial:
        return self.finishers[self.contest.winner]

    @property
    def predictions(self) -> list[Fold]:
        """The validation predictions that the winner won with."""
        return list(self.contest.candidates[self.contest.winner])

    @property
    def splits(self) -> list[Split]:
        """Those of `predictions`."""
        return (
            self.plan.final()
            if self.winner.final
            else self.plan.splits(0 if self.winner.members else self.winner.number)
        )

    @property
    def winning_score(self) -> float:
        return float(self.contest.scores[self.contest.winner])


def planned_fits(plan: Plan, space: Sequence[Arm], trials: int) -> int:
    """The fits of a search of so many trials. Divergence and repeated proposals make it fewer."""
    return trials * plan.first_fits + (race.closing_fits(plan, trials, len(space)) if plan.racing else 0)


async def search(plan: Plan, space: Sequence[Arm], host: Host, later: int = 0) -> Search:
    """Trial n is proposed from the trials up to n - lookahead, even when later ones are done.

    So the result does not depend on the number of workers, nor on the order in which fits end. A time limit
    keeps room for so many `later` fits.
    """
    options, metric = plan.options, plan.metric
    defaults = [arm.name | arm.default for arm in space] if options.protocol == "race" else []
    lookahead = options.lookahead or (12 if plan.racing else 2)
    name = digest(plan.cases.rows.tobytes(), options.model_dump(include={"protocol", "seed"}))
    examiner, trials = Examiner(host, options.seed), list[Trial]()
    running: list[asyncio.Task[tuple[Params, float | None]]] = []

    async def first_score(trial: Trial, started: "asyncio.Future[None]") -> tuple[Params, float | None]:
        await started
        if len(trial.folds) < plan.first_fits:
            return trial.params, None
        host.scored(trial, value := metric(trial.folds))
        return trial.params, metric.sign * value

    for number in range(max(options.trials, len(defaults))):
        if number < len(defaults):
            params: Params | None = defaults[number]
        else:
            history = [await task for task in running[: max(0, number + 1 - lookahead)]]
            closing = planned_fits(plan, space, number + 1) - number * plan.first_fits + later
            params = await host.proposal(name, number, partial(propose, space, history, number, options), closing)
        if params is None:
            break
        trials.append(trial := Trial(number, params, default=number < len(defaults)))
        running.append(asyncio.create_task(first_score(trial, examiner.start(trial, plan.splits(number), trial.folds))))

    scored = asyncio.gather(*running)
    await (race.finish(trials, scored, plan, examiner) if plan.racing else scored)
    return conclude(plan, trials, examiner)


def conclude(plan: Plan, trials: list[Trial], examiner: Examiner) -> Search:
    """The contest among the trials that ran to the end."""
    finishers = [trial for trial in trials if trial.state == "complete"]
    if not finishers:
        raise UserError(
            f"Training diverged in every trial that could have won ({len(trials)} were tried). "
            "Lower the range of the learning rate, or check the data and the weights."
        )
    candidates = [trial.final or trial.folds for trial in finishers]
    n_defaults = sum(trial.default for trial in finishers)
    pools_folds = not plan.population_splits
    contest = Contest(
        candidates, plan.metric, plan.options.seed, n_defaults, plan.sites, 1 - 1 / plan.folds, pools_folds
    )
    return Search(plan, trials, finishers, contest, list(examiner.keys))


def trials_table(search: Search, settings: Callable[[Params], Params] = dict) -> pd.DataFrame:
    """A line for each trial. `score` is the mean of the folds that it ran, and `final_score` that of a race's final.

    In a portfolio, `share` is its weight in the winner.
    """
    metric, trials = search.contest.metric, search.trials

    def by_fold(folds: list[Fold]) -> dict[int, float]:
        return {number: metric([fold]) for number, fold in enumerate(folds)}

    states = pd.DataFrame(
        {"trial": trial.number, "state": trial.state, "default": trial.default, "winner": trial is search.winner}
        for trial in trials
    )
    if any(trial.members for trial in trials):
        shares = {digest(params): share for params, share in search.winner.mixture}
        states["share"] = [None if trial.members else shares.get(digest(trial.params), 0.0) for trial in trials]
    folds = pd.DataFrame(by_fold(trial.folds) for trial in trials).add_prefix("fold_")
    final = pd.DataFrame(by_fold(trial.final) for trial in trials).add_prefix("final_")
    means = pd.DataFrame({"score": folds.mean(axis=1), "final_score": final.mean(axis=1)}, dtype=float)
    means.loc[states["state"] == "diverged"] = None
    return pd.concat([states, means, pd.DataFrame(settings(trial.params) for trial in trials), folds, final], axis=1)
