"""A study's figures: each outcome against sample size, and forest plots of the contrasts."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.report import style
from foldwise.report.page import MINUS
from foldwise.report.phrases import capital, metric_title
from foldwise.report.style import COLOURS, COLUMN, GREY, INK, MARKERS, PAGE, Chart
from foldwise.study.conditions import KNOWN_PROTOCOLS, Condition, in_order
from foldwise.study.contrasts import BONFERRONI, Contrast, family_of, side
from foldwise.study.findings import by_pair

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABELS = {"aee": "AEE ({})", "aee_corrected": "corrected AEE ({})", "test": "test {}", "accuracy": "top-1 accuracy"}


def label(outcome: str, metrics: Iterable[str]) -> str:
    """What to call an outcome that is measured in these metrics."""
    return _LABELS[outcome].format(" or ".join(map(metric_title, dict.fromkeys(metrics))))


def pair_label(pair: tuple[str, str]) -> str:
    return f" {MINUS} ".join(pair)


def curves(name: str, protocols: pd.DataFrame, outcome: str) -> Chart:
    """An outcome against sample size, by protocol, with a panel for each dataset and model."""
    means = protocols.dropna(subset=outcome)
    panels = [rows for _, rows in means.groupby(["dataset", "model"])]
    caption = (
        f"{capital(label(outcome, means['metric']))} against the size of the development sample, by protocol. "
        "Points are means over subsamples and seeds, and bars are their 95% intervals. Differences between protocols "
        "are paired, so overlapping bars do not rule one out."
    )
    # A protocol keeps its colour and marker in every figure, and a known one in every study.
    looks = in_order([*KNOWN_PROTOCOLS, *protocols["protocol"]])
    draw = partial(_draw_curves, panels=panels, outcome=outcome, looks=looks)
    return style.chart(name, caption, draw, PAGE if len(panels) > 1 else COLUMN, reflow=True)


def forest(name: str, contrasts: Sequence[Contrast], outcome: str) -> Chart:
    """An outcome's contrasts, with a panel for each pair of protocols and a line for each condition."""
    chosen = [contrast for contrast in contrasts if contrast.outcome == outcome]
    quantity = label(outcome, (contrast.condition.metric for contrast in chosen))
    caption = (
        f"Paired differences in {quantity}, with 95% intervals. A point is filled where its interval excludes zero."
    )
    if any(contrast.is_crossed for contrast in family_of(chosen)):
        caption += f" Thin lines are Bonferroni intervals for a family of {len(family_of(chosen))}."
    panels = by_pair(chosen, outcome)
    conditions = list(dict.fromkeys(contrast.condition for contrast in chosen))
    draw = partial(_draw_forest, panels=panels, conditions=conditions, quantity=quantity)
    return style.chart(name, caption, draw, PAGE if len(panels) > 1 else COLUMN, reflow=True)


def _panels(figure: "Figure", count: int, across: int, height: float) -> list["Axes"]:
    """Axes in rows of `across`, or stacked in a narrow figure, which is made tall enough for them."""
    columns = min(across, count) if figure.get_figwidth() > COLUMN else 1
    rows = math.ceil(count / columns)
    figure.set_figheight(0.4 + rows * height)
    grid = figure.add_gridspec(rows, columns, hspace=0.06, wspace=0.08)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def _draw_curves(figure: "Figure", panels: list[pd.DataFrame], outcome: str, looks: list[str]) -> None:
    handles = {}
    for axes, means in zip(_panels(figure, len(panels), across=2, height=2.2), panels, strict=True):
        sizes, protocols = np.unique(means["n"]), in_order(means["protocol"])
        # Sizes lie on a log scale, and protocols stand a little apart so that their bars can be seen.
        places = np.log(sizes)
        span = np.ptp(places) or 1.0
        for rank, protocol in enumerate(protocols):
            rows, look = means[means["protocol"] == protocol], looks.index(protocol) % len(COLOURS)
            x = np.log(rows["n"]) + 0.025 * span * (rank - (len(protocols) - 1) / 2)
            axes.vlines(x, rows[f"{outcome}_low"], rows[f"{outcome}_high"], color=COLOURS[look], linewidth=0.8)
            (handles[protocol],) = axes.plot(x, rows[outcome], color=COLOURS[look], marker=MARKERS[look])
        first = means.iloc[0]
        axes.set_title(style.wrap(f"{first['dataset']}, {first['model']}", 42))
        axes.set_xticks(places, [f"{size:,}" for size in sizes], rotation=45 if len(sizes) > 6 else 0)
        axes.set_xlim(places[0] - 0.12 * span, places[-1] + 0.12 * span)
        axes.set(xlabel="Development sample size, n", ylabel=capital(label(outcome, [first["metric"]])))
        axes.locator_params(axis="y", nbins=5)
        axes.grid(axis="y")
        if outcome.startswith("aee"):
            axes.set_ylim(bottom=0)
    names = in_order(handles)
    labels = [style.wrap(name, 14) for name in names]
    figure.legend(
        [handles[name] for name in names],
        labels,
        loc="outside upper center",
        ncols=4,
        columnspacing=1,
        handlelength=1.6,
    )


def _draw_forest(
    figure: "Figure", panels: dict[tuple[str, str], list[Contrast]], conditions: list[Condition], quantity: str
) -> None:
    headings, lines = _forest_lines(conditions)
    depth = max(lines.values()) + 0.7
    all_axes = _panels(figure, len(panels), across=3, height=0.7 + 0.15 * depth)
    for axes, (pair, contrasts) in zip(all_axes, panels.items(), strict=True):
        y = np.array([lines[contrast.condition] for contrast in contrasts])
        value, low, high = np.transpose([contrast.shown for contrast in contrasts])
        _, wide_low, wide_high = np.transpose([each.intervals.get(BONFERRONI, each.shown) for each in contrasts])
        faces = [INK if side(contrast.shown) else "white" for contrast in contrasts]
        axes.axvline(0, color=GREY, linewidth=0.6, linestyle="--")
        axes.hlines(y, wide_low, wide_high, color=GREY, linewidth=0.6)
        axes.hlines(y, low, high, color=INK, linewidth=1.5)
        axes.scatter(value, y, s=14, facecolors=faces, edgecolors=INK, linewidths=0.8, zorder=3)
        axes.set_title(style.wrap(pair_label(pair), 26), loc="center")
        axes.set(ylim=(depth, -0.7), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        axes.grid(axis="x")
        if axes is not all_axes[0]:
            axes.sharex(all_axes[0])
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            # Plain text is several times quicker to lay out than tick labels.
            beside: dict[str, Any] = {
                "xycoords": ("axes fraction", "data"),
                "xytext": (-5, 0),
                "textcoords": "offset points",
            }
            write = partial(axes.annotate, ha="right", va="center", **beside)
            for at, heading in headings.items():
                write(text=heading, xy=(0, at), size=8.5)
            for condition, at in lines.items():
                write(text=f"n = {condition.n:,}", xy=(0, at), size=7.5, color=GREY)
    all_axes[0].autoscale(axis="x")
    figure.supxlabel(style.wrap(f"Difference in {quantity}", 50))


def _forest_lines(conditions: list[Condition]) -> tuple[dict[float, str], dict[Condition, float]]:
    """The heading at each height, and the height of each condition, counted in lines from the top."""
    headings, lines, at = {}, {}, 0.0
    for series, members in groupby(conditions, lambda condition: condition.series):
        heading = style.wrap(series, 22)
        extra = heading.count("\n")
        headings[at + extra / 2] = heading
        at += extra
        for condition in members:
            lines[condition] = at = at + 1
        at += 1.4
    return headings, lines
