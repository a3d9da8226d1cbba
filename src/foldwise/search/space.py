"""What can be searched, and the proposal of the next trial."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.search.fits import Params
from foldwise.search.splits import stream
from foldwise.settings import SearchOptions


@dataclass(frozen=True)
class Arm:
    """One learner in a search, such as one backbone with one method."""

    ranges: Mapping[str, BaseDistribution]
    default: Params
    """The recipe that a race starts from."""
    name: Params = field(default_factory=dict)
    """Parameters that tell this arm from the others. Each of its trials carries them."""
    cheap: bool = False
    """Whether its fits cost so little that a learning curve goes unnoticed."""


@dataclass(frozen=True)
class Portfolio:
    """Fixed recipes to blend, in place of ranges to search."""

    name: Params
    """What its blends are called."""
    members: Sequence[tuple[Params, float]]
    """The default blend, with its weights."""
    variants: Sequence[Params]
    cheap: Sequence[Params] = ()
    """The members that are fitted again on less data, for the learning curve."""


Space = Sequence[Arm] | Portfolio
History = Sequence[tuple[Params, float | None]]
"""Earlier trials with their scores, larger being better. None stands for divergence."""


def propose(space: Sequence[Arm], history: History, number: int, options: SearchOptions) -> Params:
    """A pure function of its arguments: a fresh sampler, seeded by trial number, is shown just this history."""
    seed = int(stream(options.seed, "proposal", number).integers(2**31))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler: optuna.samplers.BaseSampler = (
                optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True, constant_liar=False)
                if options.sampler == "tpe"
                else optuna.samplers.RandomSampler(seed)
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(told for params, value in history if (told := _told(space, params, value)))
        trial = study.ask()
        index = _suggest(trial, "arm", _arms(space))
        ranges = space[index].ranges.items()
        return space[index].name | {name: _suggest(trial, f"{index}/{name}", values) for name, values in ranges}
    finally:
        optuna.logging.set_verbosity(verbosity)


def _arms(space: Sequence[Arm]) -> CategoricalDistribution:
    return CategoricalDistribution(range(len(space)))


def _told(space: Sequence[Arm], params: Params, value: float | None) -> optuna.trial.FrozenTrial | None:
    """A past trial as Optuna wants it. TPE ignores failed trials but avoids pruned ones, so divergence is pruning."""
    index, arm = next((index, arm) for index, arm in enumerate(space) if arm.name.items() <= params.items())
    if not arm.ranges.keys() <= params.keys():
        return None  # a default that lies outside the ranges
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState.PRUNED if value is None else optuna.trial.TrialState.COMPLETE,
        value=value,
        params={"arm": index} | {f"{index}/{name}": params[name] for name in arm.ranges},
        distributions={"arm": _arms(space)} | {f"{index}/{name}": values for name, values in arm.ranges.items()},
    )


def _suggest(trial: optuna.Trial, name: str, values: BaseDistribution) -> Any:
    if isinstance(values, FloatDistribution):
        return trial.suggest_float(name, values.low, values.high, step=values.step, log=values.log)
    if isinstance(values, IntDistribution):
        return trial.suggest_int(name, values.low, values.high, step=values.step, log=values.log)
    assert isinstance(values, CategoricalDistribution)
    return trial.suggest_categorical(name, values.choices)
