"""Trials, and what a search needs from the world around it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from foldwise.arrays import Floats
from foldwise.search.fits import Fit, Outcome, Params
from foldwise.search.splits import Split, stream
from foldwise.stats.folds import Fold
from foldwise.targets import Cases

Mixture = list[tuple[Params, float]]
"""Recipes, each with its share of a prediction."""


@dataclass(eq=False)
class Trial:
    number: int
    params: Params
    default: bool = False
    state: Literal["complete", "dropped", "diverged", "member"] = "complete"
    folds: list[Fold] = field(default_factory=list)
    """Its predictions in the search."""
    final: list[Fold] = field(default_factory=list)
    """Its predictions in a race's final."""
    members: Mixture = field(default_factory=list)
    """If it is a blend."""
    by_fold: list[Mixture] = field(default_factory=list)
    """If its weights are learned, those that each fold got without its own cases."""

    @property
    def mixture(self) -> Mixture:
        return self.members or [(self.params, 1.0)]


class Host(Protocol):
    """Hides the store, the workers and the clock from a search."""

    def fit(self, fit: Fit) -> Awaitable[Outcome]:
        """Start a fit now, unless its outcome is known."""

    async def proposal(self, search: str, number: int, make: Callable[[], Params], closing: int) -> Params | None:
        """The stored proposal, or else a new one. None if there is just time left for `closing` more fits."""

    def scored(self, trial: Trial, score: float) -> None:
        """Hear of a trial's first score."""


def make_fit(params: Params, train: Cases, predict: Cases, seed: int, repeat: int, keep: bool = False) -> Fit:
    """Within a repeat, every trial and protocol gets the same initialisation and data order."""
    fit_seed = int(stream(seed, "fit", repeat).integers(2**31))
    return Fit(params, train.rows, train.labels, predict.rows, fit_seed, keep)


@dataclass
class Examiner:
    """Runs trials on splits for one search, and remembers which fits that search consists of."""

    host: Host
    seed: int
    keys: dict[str, None] = field(default_factory=dict)

    def start(self, trial: Trial, splits: Sequence[Split], into: list[Fold]) -> "asyncio.Future[None]":
        """Start the fits now. When all are done, their predictions are in `into`, or the trial has diverged."""
        mixtures = trial.by_fold or [trial.mixture] * len(splits)
        fits = [
            [make_fit(params, part.train, part.valid, self.seed, part.repeat) for params, _ in mixture]
            for part, mixture in zip(splits, mixtures, strict=True)
        ]
        self.keys.update(dict.fromkeys(fit.key for own in fits for fit in own))
        started = [asyncio.gather(*map(self.host.fit, own)) for own in fits]

        async def collect() -> None:
            for part, mixture, outcomes in zip(splits, mixtures, await asyncio.gather(*started), strict=True):
                if any(outcome.probabilities is None for outcome in outcomes):
                    trial.state = "diverged"
                    return
                mean = blended(outcomes, [share for _, share in mixture])
                into.append(part.valid.predicted_as(mean, part.repeat, part.number))

        return asyncio.ensure_future(collect())


def blended(outcomes: Sequence[Outcome], shares: Sequence[float]) -> Floats:
    parts = [
        share * one.probabilities for one, share in zip(outcomes, shares, strict=True) if one.probabilities is not None
    ]
    return sum(parts[1:], parts[0])
