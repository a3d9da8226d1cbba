"""The unit of work: one model, trained on some rows and asked about others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foldwise.arrays import Floats, Ints, Labels
from foldwise.files import digest

Params = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fit:
    """All that decides a model and its predictions. It carries no label but those it trains on."""

    params: Params
    train: Ints
    labels: Labels
    """That of each row in `train`."""
    predict: Ints
    seed: int
    keep: bool = False
    """Whether the trained model is wanted too."""

    @property
    def bag(self) -> str:
        """How a case's pictures are pooled."""
        return self.params.get("bag", "mean")

    @property
    def takes_variables(self) -> bool:
        """False where the images are tried without the clinical variables."""
        return self.params.get("covariates", True)

    @cached_property
    def key(self) -> str:
        arrays = (self.train, self.labels, self.predict)
        return digest(self.params, self.seed, self.keep, *(array.tobytes() for array in arrays))


@dataclass(frozen=True, eq=False)
class Outcome:
    probabilities: Floats | None
    """float32, with a row for each of `Fit.predict` and a column for each output. None if training diverged."""
    model: Any = None
    """With `Fit.keep`, the trained model: safetensors bytes from an image learner."""
    seconds: float = 0.0


Learner = Callable[[Fit, str], Outcome]
"""Computes a fit on the named device, in a worker."""
