"""Figures of how well predicted measurements agree with the true ones."""

from typing import TYPE_CHECKING

import numpy as np

from foldwise.arrays import Floats
from foldwise.report.page import amount
from foldwise.report.plot import plot
from foldwise.report.stored import Sample
from foldwise.report.style import COLOURS, GREY, INK, Chart, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000


def agreement(sample: Sample) -> Chart:
    true, predicted = _values(sample)

    def draw(axes: "Axes") -> None:
        ends = [min(true.min(), predicted.min()), max(true.max(), predicted.max())]
        axes.plot(ends, ends, ":", color=GREY)
        _points(axes, true, predicted)
        axes.set(xlabel=wrap(f"Measured: {sample.classes[0]}", 48), ylabel="Predicted")

    return plot(
        "agreement", f"Predicted against measured values on {sample.source}. They agree on the dotted line.", draw
    )


def bland_altman(sample: Sample) -> Chart:
    true, predicted = _values(sample)
    errors = predicted - true
    low, high = errors.mean() + 1.96 * errors.std(ddof=1) * np.array([-1, 1])

    def draw(axes: "Axes") -> None:
        _points(axes, (true + predicted) / 2, errors)
        axes.axhline(errors.mean(), color=INK, lw=0.9, label="Mean difference")
        axes.axhline(low, ls="--", color=COLOURS[1], lw=0.9, label="Limits of agreement")
        axes.axhline(high, ls="--", color=COLOURS[1], lw=0.9)
        axes.set(xlabel="Mean of predicted and measured", ylabel="Predicted \N{MINUS SIGN} measured")

    caption = (
        f"Bland-Altman plot on {sample.source}. The mean difference is {amount(errors.mean(), high - low)}, and "
        "the 95% "
        f"limits of agreement are {amount(low, high - low)} and {amount(high, high - low)}."
    )
    return plot("bland_altman", caption, draw)


def residuals(sample: Sample) -> Chart:
    true, predicted = _values(sample)

    def draw(axes: "Axes") -> None:
        _, low, high = sample.target.answers(np.zeros((1, 1)), sample.rule).values()
        axes.axhspan(low[0], high[0], alpha=0.12, lw=0)
        axes.axhline(0, ls=":", color=GREY)
        _points(axes, predicted, true - predicted)
        axes.set(xlabel="Predicted", ylabel="Measured \N{MINUS SIGN} predicted")

    caption = (
        f"Errors on {sample.source}, with the prediction interval shaded. It has one width, so where the errors fan "
        "out it holds fewer than 95% of the cases, and elsewhere more."
    )
    return plot("residuals", caption, draw)


def _values(sample: Sample) -> tuple[Floats, Floats]:
    return sample.pooled.labels, sample.pooled.probabilities[:, 0]


def _points(axes: "Axes", x: Floats, y: Floats) -> None:
    axes.plot(x, y, "o", ms=2.5, alpha=0.45, mew=0, rasterized=len(x) > _MOST_POINTS)
