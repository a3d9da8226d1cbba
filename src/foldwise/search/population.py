"""A recipe's predictions on folds across all sites, from which a model of all sites gets its calibration."""

from typing import NamedTuple

from foldwise.errors import UserError
from foldwise.search.protocols import Plan
from foldwise.search.trials import Examiner, Host, Mixture, Trial
from foldwise.stats.folds import Fold


class Predictions(NamedTuple):
    folds: list[Fold]
    keys: list[str]
    """Of the fits that made them."""


async def predict_population(mixture: Mixture, plan: Plan, host: Host) -> Predictions | None:
    """Cross-validate `mixture` on `plan.population_splits`. Returns None if the plan needs none."""
    if not plan.population_splits:
        return None
    examiner = Examiner(host, plan.options.seed)
    trials = [Trial(0, {}, members=mixture) for _ in plan.population_splits]
    started = [
        examiner.start(trial, [part], trial.folds) for trial, part in zip(trials, plan.population_splits, strict=True)
    ]
    for fits in started:
        await fits
    folds = [fold for trial in trials for fold in trial.folds]
    if not folds:
        raise UserError(f"Training on all sites diverged in every fold, at {mixture[0][0]}. Narrow the ranges.")
    return Predictions(folds, list(examiner.keys))
