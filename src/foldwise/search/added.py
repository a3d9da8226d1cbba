"""What the images add to the clinical variables: each alone, on the very folds that the winner was scored on."""

import asyncio
from dataclasses import dataclass, replace

from foldwise.search.fits import Params
from foldwise.search.population import Predictions, predict_population
from foldwise.search.search import Search
from foldwise.search.trials import Examiner, Host, Mixture, Trial
from foldwise.stats.folds import Fold


@dataclass(frozen=True)
class Alone:
    """Validation predictions. A list is empty if its training diverged."""

    images: list[Fold]
    variables: list[Fold]
    keys: list[str]
    images_population: Predictions | None = None
    variables_population: Predictions | None = None


async def each_alone(search: Search, of_variables: Params, host: Host) -> Alone:
    """The images get the winner's own recipe. The variables get a fixed one, so that no choice flatters them."""
    winner, examiner = search.winner, Examiner(host, search.plan.options.seed)

    def without_variables(mixture: Mixture) -> Mixture:
        return [(params | {"covariates": False}, share) for params, share in mixture]

    images = replace(winner, members=without_variables(winner.mixture), folds=[])
    images.by_fold = list(map(without_variables, winner.by_fold))
    trials = images, Trial(0, of_variables)
    await asyncio.gather(*(examiner.start(trial, search.splits, trial.folds) for trial in trials))
    first, second = (trial.folds if trial.state != "diverged" else [] for trial in trials)
    populations = await asyncio.gather(*(predict_population(trial.mixture, search.plan, host) for trial in trials))
    keys = [*examiner.keys, *(key for population in populations if population for key in population.keys)]
    return Alone(first, second, keys, *populations)
