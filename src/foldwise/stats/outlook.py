"""A corrected score with its bootstrap: its interval today, and what more cases would make of both."""

import math
from dataclasses import dataclass, replace

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats.bootstrap import spread
from foldwise.stats.growth import FLATTENING, FLATTENING_ERROR, remaining
from foldwise.stats.metric import Scale

FORECASTS = (2, 4)
"""Times the cases."""
_MOST_DOUBLINGS = 10


@dataclass(frozen=True)
class Outlook:
    scale: Scale
    scores: Floats
    """The fold models' corrected score, and then its replicates."""
    observed: float
    """Before the correction."""
    worth: float
    """In independent cases."""
    z: float
    widening: float
    share: float
    """Of the final model's cases, that a fold's model has."""
    stages: Floats | None = None
    """A learning curve's scores and replicates, laid out as `scores`."""

    @property
    def delivered(self) -> Floats:
        """`scores`, carried on to all the data if there is a curve."""
        if self.stages is None:
            return self.scores
        return self._closer(self.scores, remaining(self.stages, self.scale.perfect) ** -math.log2(self.share))

    def interval(self, error: float | None = None, z: float | None = None) -> tuple[float, float, float]:
        """The delivered model's score and its limits, by the bootstrap's standard error unless another is given."""
        return replace(self, z=z or self.z)._around(self.delivered, self.observed, error)

    def measured(self) -> dict[float, tuple[float, float, float]]:
        """By the share of the cases. The curve is moved to pass through the winner's corrected score."""
        assert self.stages is not None
        moved = self.stages + (self.scores - self.stages[0])
        return {self.share / 2**stage: self._around(own) for stage, own in reversed(list(enumerate(moved)))}

    def forecast(self, times: float) -> tuple[float, float, float]:
        """With so many times the cases. A curve that falls is noise, so more cases are never forecast to harm."""
        assert self.stages is not None
        rate = remaining(self.stages, self.scale.perfect) ** (FLATTENING * math.log2(times))
        rate[0] = min(rate[0], 1)
        scores = self._closer(self.delivered, rate)
        doubt = (scores[0] - self.delivered[0]) * FLATTENING_ERROR / FLATTENING
        return self._around(scores, error=math.hypot(self._error(scores), doubt))

    def times_for(self, width: float) -> float | None:
        """How many times the cases an interval of this width needs, at today's score. None if over a thousand."""
        scores = self.delivered
        error = self._error(scores)
        for times in np.exp2(np.linspace(-_MOST_DOUBLINGS, _MOST_DOUBLINGS, 2001)).tolist():
            larger = replace(self, worth=self.worth * times)
            _, low, high = larger._around(scores[:1], self.observed, error / math.sqrt(times))
            if high - low <= width:
                return times
        return None

    def _closer(self, scores: Floats, rate: Floats) -> Floats:
        return self.scale.perfect + rate * (scores - self.scale.perfect)

    def _error(self, scores: Floats) -> float:
        return self.widening * spread(scores[1:])

    def _around(
        self, scores: Floats, observed: float | None = None, error: float | None = None
    ) -> tuple[float, float, float]:
        value = float(np.clip(scores[0], *self.scale.limits))
        observed, error = value if observed is None else observed, self._error(scores) if error is None else error
        return value, *self.scale.interval(value, observed, error, self.worth / self.widening**2, self.z)
