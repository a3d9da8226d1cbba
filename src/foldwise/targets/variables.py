"""Clinical variables as numbers, and their encoding for a linear head, which each fit learns for itself."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from foldwise.arrays import Bools, Floats, Ints, Tensors, library, like

_KNOTS = (-1.0, 0.0, 1.0)
"""Where a number's effect may bend, in standard deviations from its mean."""
CURVATURE = 0.5
"""How freely it may bend there, against 1 for its straight part."""
_FURTHEST = 6.0
"""A typing error such as an age of 600 counts as this many standard deviations."""


class Variable(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    levels: tuple[str, ...] = ()
    """Its categories. A number has none."""
    limits: tuple[float, float] | None = None
    """A number's range in the development data, with a margin. Formats 1 and 2 lack it."""
    is_binary: bool = False
    """Whether it is a number that takes two values."""

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels] or [self.name]


@dataclass(frozen=True)
class Variables:
    known: tuple[Variable, ...]
    values: Floats = field(repr=False)
    """(cases, columns), with NaN for a gap."""
    is_unknown_category: Bools | None = field(default=None, repr=False)
    """(cases, variables): whether the gap stands for a category that is not among the variable's `levels`."""

    @classmethod
    def none(cls, cases: int) -> Self:
        return cls((), np.empty((cases, 0)))

    def __getitem__(self, rows: Ints | Bools) -> Self:
        is_unknown = None if self.is_unknown_category is None else self.is_unknown_category[rows]
        return replace(self, values=self.values[rows], is_unknown_category=is_unknown)

    def __bool__(self) -> bool:
        return bool(self.known)

    def each(self) -> dict[str, Floats]:
        """The columns of each variable."""
        ends = np.cumsum([len(one.columns) for one in self.known], dtype=np.int64)
        return {one.name: own for one, own in zip(self.known, np.split(self.values, ends, axis=1), strict=False)}

    @property
    def is_number(self) -> Bools:
        """For each column."""
        return np.repeat([not one.levels for one in self.known], [len(one.columns) for one in self.known])

    def weights(self, curvature: float = CURVATURE) -> Floats:
        """How freely each term of the design may act. A category has no bends, and one mark for its gaps."""
        first = np.concatenate([np.arange(len(one.columns)) == 0 for one in self.known])
        return np.concatenate([np.ones(len(first)), first, *[curvature * self.is_number] * len(_KNOTS)])


@dataclass(frozen=True)
class Encoding:
    centre: Floats
    scale: Floats

    @classmethod
    def learn(cls, training: Variables) -> Self:
        """A category's marks keep their scale, so that a rare one is not blown up."""
        values = np.ma.masked_invalid(training.values)
        spread = np.where(training.is_number, values.std(axis=0).filled(0), 1 / 2)
        return cls(values.mean(axis=0).filled(0), np.where(spread > 0, spread, np.inf))

    def design(self, values: Tensors) -> Tensors:
        """Each column standardised, with its mean for a gap; a mark for each gap; and the bends."""
        both = library(values)
        gaps = both.isnan(values)
        scores = (values - like(self.centre, values)) / like(self.scale, values)
        scores = both.clip(both.where(gaps, both.zeros_like(values), scores), -_FURTHEST, _FURTHEST)
        bends = (both.clip(scores - knot, 0, None) for knot in _KNOTS)
        return both.concatenate([scores, gaps * both.ones_like(values), *bends], 1)
