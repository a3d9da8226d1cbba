"""The scales of metrics: a share from 0 to 1, a loss from 0 up, and those two turned or stretched.

On all, what the final model may gain from more images is added in quadrature, so it shows only where it rivals the
sampling error: with few images in many classes.
"""

import math

import numpy as np


class Share:
    sign = 1
    limits, perfect = (0.0, 1.0), 1.0
    interval_name = "a Wilson interval at the effective sample size"

    def interval(self, value: float, observed: float, error: float, prior: float, z: float) -> tuple[float, float]:
        return wilson(value, effective_size(observed, error, prior), z)

    def with_headroom(self, value: float, low: float, high: float, share: float) -> tuple[float, float]:
        """At most, the odds are taken to grow in proportion to the images."""
        gain = value / (value + (1 - value) * share) - value
        return low, min(1.0, value + math.hypot(high - value, gain))


class Loss:
    sign = -1
    limits, perfect = (0.0, math.inf), 0.0
    interval_name = "a Student t interval on the log scale"

    def interval(self, value: float, observed: float, error: float, prior: float, z: float) -> tuple[float, float]:
        factor = float(np.exp(z * error / max(observed, 1e-12)))
        return value / factor, value * factor

    def with_headroom(self, value: float, low: float, high: float, share: float) -> tuple[float, float]:
        """At most, a loss is taken to fall with the root of the images."""
        return max(0.0, value - math.hypot(value - low, value * (1 - math.sqrt(share)))), high


class Mapped:
    """`offset + factor * x`, where x lies on another scale."""

    def __init__(self, inner: Share | Loss, offset: float, factor: float, interval_name: str) -> None:
        self.inner, self.offset, self.factor, self.interval_name = inner, offset, factor, interval_name
        self.sign, self.limits = inner.sign * int(np.sign(factor)), self._outer(inner.limits)
        self.perfect = offset + factor * inner.perfect

    def interval(self, value: float, observed: float, error: float, prior: float, z: float) -> tuple[float, float]:
        inner = self._inner(value), self._inner(observed), error / abs(self.factor)
        return self._outer(self.inner.interval(*inner, prior, z))

    def with_headroom(self, value: float, low: float, high: float, share: float) -> tuple[float, float]:
        low, high = sorted(map(self._inner, (low, high)))
        return self._outer(self.inner.with_headroom(self._inner(value), low, high, share))

    def _inner(self, value: float) -> float:
        return (value - self.offset) / self.factor

    def _outer(self, ends: tuple[float, float]) -> tuple[float, float]:
        low, high = sorted(self.offset + self.factor * end for end in ends)
        return low, high


SHARE, LOSS = Share(), Loss()
AGREEMENT = Mapped(SHARE, -1, 2, "a Wilson interval at the effective sample size, stretched to run from -1 to 1")
EXPLAINED = Mapped(LOSS, 1, -1, "a Student t interval on the log of the unexplained share")


def effective_size(observed: float, error: float, prior: float) -> float:
    """The number of coin flips whose mean would have this standard error.

    A score of 1 has no resampling error at all, so half a case's worth of belief goes to `prior`.
    """
    belief = 0.5 / prior
    return (observed * (1 - observed) + belief) / (error**2 + belief / prior)


def wilson(value: float, size: float, z: float) -> tuple[float, float]:
    """Wilson's score interval, which stays within 0 and 1 and leans away from the nearer end."""
    centre = value + z**2 / (2 * size)
    half = z * np.sqrt(value * (1 - value) / size + z**2 / (4 * size**2))
    low, high = (np.array([centre - half, centre + half]) / (1 + z**2 / size)).tolist()
    return max(0.0, min(low, value)), min(1.0, max(high, value))
