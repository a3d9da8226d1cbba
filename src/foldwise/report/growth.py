"""Would more data help? The learning curve as a figure, a table and sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from foldwise.errors import counted, joined
from foldwise.report.page import PageCell, PageTable, interval, number
from foldwise.report.phrases import capital
from foldwise.report.plot import plot
from foldwise.report.stored import StoredRun
from foldwise.report.style import COLOURS, Chart
from foldwise.runs.record import Result
from foldwise.search.scores import Size
from foldwise.stats.growth import FLATTENING, FLATTENING_ERROR

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def learning_curve(run: StoredRun) -> Chart | None:
    if not (points := run.result.learning_curve):
        return None
    sizes, values, lows, highs = np.array([(one.n, one.value, one.low, one.high) for one in points]).T
    now = sum(not one.forecast for one in points) - 1

    def draw(axes: "Axes") -> None:
        axes.fill_between(sizes, lows, highs, alpha=0.12, lw=0, label="95% interval")
        axes.plot(sizes[: now + 1], values[: now + 1], "o-", color=COLOURS[0], label="Measured")
        axes.plot(sizes[now:], values[now:], "o--", color=COLOURS[0], mfc="white", label="Forecast")
        axes.plot(sizes[now], values[now], "D", color=COLOURS[1], ms=5, label="This model")
        axes.set(xscale="log", xlabel=f"Development {run.result.unit}s", ylabel=capital(run.metric))
        ticks = np.delete(sizes, now - 1)  # The fold models' size lies too near to this model's.
        axes.set_xticks(ticks, [f"{size:,.0f}" for size in ticks])
        axes.minorticks_off()

    caption = "The score to expect by the size of the development data, with the same kinds of patients and labels."
    return plot("learning_curve", caption, draw, 2.6)


def table(run: StoredRun) -> PageTable | None:
    result, digits = run.result, run.result.estimate.digits
    rows: list[list[str | PageCell]] = [
        [
            "Forecast" if one.forecast else "This model" if one.n == result.n_cases else "Measured",
            f"{one.n:,}",
            f"{one.n_groups:,}",
            PageCell(number(one.value, digits), interval(one.low, one.high, digits), one.n == result.n_cases),
        ]
        for one in result.learning_curve or ()
    ]
    header = ["", capital(f"{result.unit}s"), "Groups", capital(run.metric)]
    return PageTable("The learning curve, with 95% intervals.", header, rows) if rows else None


def forecast_sentence(result: Result) -> Iterator[str]:
    digits = result.estimate.digits
    ahead = [
        f"{one.value:z.{digits}f} ({one.low:z.{digits}f} to {one.high:z.{digits}f}) with {one.n:,}"
        for one in result.learning_curve or ()
        if one.forecast
    ]
    if ahead:
        yield f"The {result.measure.title} is forecast at {joined(ahead)} {result.unit}s."


def width_sentence(result: Result, wanted: float | None) -> Iterator[str]:
    """Of the wanted width alone, if there is one."""
    sizes = [one for one in result.sample_sizes if wanted in (None, one.width)]
    if sizes:
        needs = joined(f"{_about(one, result)} for a width of {one.width:g}" for one in sizes)
        yield f"The estimate's interval would need about {needs}."
    elif wanted and "sites" in result.estimate.method:
        yield f"A width of {wanted:g} depends on the number of sites, so no number of {result.unit}s can be given."
    elif wanted:
        yield f"An interval of width {wanted:g} would need over a thousand times as many {result.unit}s."


def _about(size: Size, result: Result) -> str:
    cases, groups = (int(float(f"{count:.2g}")) for count in (size.n, size.n_groups))
    return counted(cases, result.unit) + f" in {counted(groups, 'group')}" * (groups < cases)


def method(result: Result) -> Iterator[str]:
    """Of the curve, and of the estimate's step along it."""
    assert result.learning_curve
    parts = "each half" + ", and two quarters," * (sum(not one.forecast for one in result.learning_curve) > 3)
    yield (
        "Each fold's model lacked that fold's cases, which the final model has. So "
        f"{'the default probes were' if result.effort else 'the winning configuration was'} also trained on {parts} "
        "of every training set, in whole groups, and the score's distance from perfect was extrapolated to all the "
        "data along a power law, in each resample too."
    )


def forecast_method(result: Result, wanted: float | None) -> Iterator[str]:
    if result.learning_curve:
        yield (
            f"The learning curve was continued beyond the data with {FLATTENING:g} times its exponent, a factor whose "
            f"standard error was taken as {FLATTENING_ERROR:g}."
        )
    yield from forecast_sentence(result)
    if result.sample_sizes:
        yield "Sample sizes assume the present score, and a standard error that falls with the root of the cases."
        yield from width_sentence(result, wanted)
