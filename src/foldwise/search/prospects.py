"""Would more data help? The learning curve, and the cases that a narrower interval needs."""

import math
from collections.abc import Iterator

from foldwise.search.scores import CurvePoint, SampleSize
from foldwise.stats.bootstrap import Estimate
from foldwise.stats.outlook import FORECASTS, Outlook
from foldwise.targets import Cases


def learning_curve(outlook: Outlook, estimate: Estimate, cases: Cases) -> list[CurvePoint]:
    """Through the estimate. More cases of the same sites leave the doubt about new sites as it is."""
    _, low, high = outlook.interval()
    below, above = low - estimate.low, estimate.high - high
    least, most = outlook.scale.limits
    points = outlook.measured() | {1: outlook.interval()} | {times: outlook.forecast(times) for times in FORECASTS}
    return [
        CurvePoint(
            **_size(cases, times),
            value=value,
            low=max(least, low - below),
            high=min(most, high + above),
            forecast=times > 1,
        )
        for times, (value, low, high) in points.items()
    ]


def sample_sizes(outlook: Outlook, cases: Cases, wanted: float | None) -> list[SampleSize]:
    """For the wanted width first, and for the next round ones below today's."""
    _, low, high = outlook.interval()
    widths = dict.fromkeys([*([wanted] if wanted else []), *_round_below(0.9 * (high - low))])
    needed = {width: outlook.times_for(width) for width in widths}
    return [SampleSize(**_size(cases, times), width=width) for width, times in needed.items() if times]


def _round_below(width: float) -> Iterator[float]:
    if 0 < width < math.inf:
        top = math.floor(math.log10(width))
        rounded = [float(f"{digit}e{power}") for power in (top, top - 1) for digit in (5, 2, 1)]
        yield from [one for one in rounded if one < width][:2]


def _size(cases: Cases, times: float) -> dict[str, int]:
    return {"n": round(times * len(cases)), "n_groups": round(times * cases.n_groups)}
