"""Figures of how well a set of predictions does. Each target names those that suit it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldwise.arrays import Bools, Floats
from foldwise.report import agreement, curves
from foldwise.report.curves import GRID, THRESHOLDS
from foldwise.report.plot import plot
from foldwise.report.stored import Sample
from foldwise.report.style import COLOURS, GREY, INK, Chart, wrap
from foldwise.stats.folds import Fold, pool

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED = 12
"""Figures name up to this many classes along an axis."""

_UNIT = (-0.02, 1.02)
_DASHES = ("-", "--", "-.", ":")
_BINS = (
    "Each point is a bin of about equally many predictions{}. Probabilities that can be taken at face value lie on the "
    "dotted line."
)

Lines = Callable[["Axes"], object]


class Drawing(NamedTuple):
    draw: Callable[[Sample], Chart]
    for_every_set: bool = False
    """Whether each external set gets it too."""


def roc(sample: Sample) -> Chart:
    point = sample.scores.operating_point or {}
    sensitivity, specificity = point.get("sensitivity"), point.get("specificity")

    def draw(axes: "Axes") -> None:
        _positive(axes, sample, curves.roc)
        if sensitivity and specificity:
            axes.plot(1 - specificity.value, sensitivity.value, "o", color=COLOURS[1], label="At the threshold")

    return _roc(sample, draw, "")


def class_roc(sample: Sample) -> Chart:
    return _roc(sample, lambda axes: _classes(axes, sample, GRID, curves.roc), _each(sample))


def _roc(sample: Sample, lines: Lines, reading: str) -> Chart:
    def draw(axes: "Axes") -> None:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        lines(axes)
        axes.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity", xlim=_UNIT, ylim=_UNIT)

    return plot("roc", f"ROC curve on {sample.source}.{reading}{_folds(sample)} The dotted line is chance.", draw)


def precision_recall(sample: Sample) -> Chart:
    def draw(axes: "Axes") -> None:
        _positive(axes, sample, curves.precision)
        axes.axhline(sample.pooled.labels.mean(), ls=":", color=GREY, label="Prevalence")

    return _precision_recall(sample, draw, "")


def class_precision_recall(sample: Sample) -> Chart:
    return _precision_recall(sample, lambda axes: _classes(axes, sample, GRID, curves.precision), _each(sample))


def _precision_recall(sample: Sample, lines: Lines, reading: str) -> Chart:
    def draw(axes: "Axes") -> None:
        lines(axes)
        axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)", xlim=_UNIT, ylim=_UNIT)

    return plot("precision_recall", f"Precision and recall on {sample.source}.{reading}{_folds(sample)}", draw)


def risk_calibration(sample: Sample) -> Chart:
    fold = sample.pooled
    return _calibration(sample, fold, fold.probabilities[:, 1], fold.labels == 1, _risk_label(sample), "Observed share")


def confidence_calibration(sample: Sample) -> Chart:
    fold, labels = sample.pooled, ("Probability of the predicted class", "Share predicted correctly")
    return _calibration(sample, fold, fold.probabilities.max(axis=1), fold.labels == fold.predicted, *labels)


def _calibration(sample: Sample, fold: Fold, risks: Floats, hits: Bools, xlabel: str, ylabel: str) -> Chart:
    bins = curves.reliability(risks, hits, fold.groups, sample.seed)
    means, values, lows, highs = np.array([(mean, share.value, share.low, share.high) for mean, share in bins]).T

    def draw(axes: "Axes") -> None:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        axes.vlines(means, lows, highs, lw=0.7)
        axes.plot(means, values, "o-")
        axes.set(xlim=_UNIT, ylim=_UNIT, xlabel=xlabel, ylabel=ylabel)

    return plot("calibration", f"Calibration on {sample.source}. {_BINS.format(', with its 95% interval')}", draw)


def label_calibration(sample: Sample) -> Chart:
    """Past the number of colours, all labels' predictions are binned together."""
    pairs = {sample.classes[label]: sample.pooled.against_rest(label) for label in sample.present}
    if len(sample.classes) > len(COLOURS):
        two = pool(list(pairs.values()))
        return _calibration(
            sample, two, two.probabilities[:, 1], two.labels == 1, "Predicted probability", "Observed share"
        )

    def draw(axes: "Axes") -> None:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        for label, (name, two) in zip(sample.present, pairs.items(), strict=True):
            bins = curves.reliability(two.probabilities[:, 1], two.labels == 1, two.groups, sample.seed)
            look = f"o{_DASHES[label % len(_DASHES)]}"
            axes.plot(
                *np.array([(mean, share.value) for mean, share in bins]).T,
                look,
                color=COLOURS[label],
                lw=1,
                ms=2.5,
                label=wrap(name, 14),
            )
        axes.set(xlim=_UNIT, ylim=_UNIT, xlabel="Predicted probability", ylabel="Observed share")

    return plot("calibration", f"Calibration of each label on {sample.source}. {_BINS.format('')}", draw)


def risks(sample: Sample) -> Chart:
    fold = sample.pooled

    def draw(axes: "Axes") -> None:
        for label in sample.present:
            counts, edges = np.histogram(fold.probabilities[fold.labels == label, 1], bins=20, range=(0, 1))
            shares, colour = 100 * counts / counts.sum(), COLOURS[label]
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.2)
            axes.stairs(shares, edges, color=colour, ls=_DASHES[label], label=wrap(sample.classes[label], 18))
        axes.axvline(sample.rule.threshold or 0, ls=":", color=INK, label="Threshold")
        axes.set(xlabel=_risk_label(sample), ylabel="Share of the class (%)", xlim=_UNIT)

    return _risks(sample, draw, " The less they overlap, the better.")


def class_risks(sample: Sample) -> Chart:
    fold, present = sample.pooled, sample.present
    given = [fold.probabilities[fold.labels == label, label] for label in present]
    whisker_low, low, median, high, whisker_high = np.array([np.percentile(r, [5, 25, 50, 75, 95]) for r in given]).T
    own = "Probability given to the true class"

    def boxes(axes: "Axes") -> None:
        places = np.arange(len(present))
        axes.hlines(places, whisker_low, whisker_high, lw=0.7)
        axes.hlines(places, low, high, lw=6, alpha=0.45)
        axes.plot(median, places, "|", color=INK, ms=8)
        axes.set_yticks(places, [wrap(sample.classes[label], 18) for label in present])
        axes.set(xlabel=own, xlim=_UNIT, ylim=(len(present) - 0.5, -0.5))

    def band(axes: "Axes") -> None:
        order, places = np.argsort(-median), np.arange(1, len(present) + 1)
        axes.fill_between(places, low[order], high[order], step="mid", alpha=0.25, lw=0, label="Middle half")
        axes.plot(places, median[order], label="Median")
        axes.set(xlabel="Classes, from the highest median down", ylabel=own, ylim=_UNIT)

    reading = " Marks are medians, bars hold the middle half, and lines run from the 5th to the 95th percentile."
    return _risks(sample, boxes, reading) if len(present) <= NAMED else _risks(sample, band, "")


def _risks(sample: Sample, draw: Lines, reading: str) -> Chart:
    return plot("risk_distribution", f"Predicted probabilities in each true class, on {sample.source}.{reading}", draw)


def decision_curve(sample: Sample) -> Chart:
    fold = sample.pooled

    def draw(axes: "Axes") -> None:
        truth = fold.labels == 1
        axes.plot(THRESHOLDS, curves.net_benefit(fold.probabilities[:, 1], truth), label="Model")
        axes.plot(THRESHOLDS, curves.benefit_of_all(truth), "--", color=GREY, label="Act on all")
        axes.axhline(0, ls=":", color=INK, label="Act on none")
        axes.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=_UNIT)
        axes.set_ylim(truth.mean() * np.array([-0.25, 1.05]))

    return _decision_curve(sample, draw, "The model helps at the thresholds where it lies above both other lines.")


def class_decision_curve(sample: Sample) -> Chart:
    def draw(axes: "Axes") -> None:
        axes.axhline(0, ls=":", color=INK)
        _classes(axes, sample, THRESHOLDS, curves.added_benefit)
        axes.set(xlabel="Threshold probability", ylabel="Added net benefit\nper case of the class", xlim=_UNIT)
        axes.set_ylim(-0.25, 1.02)

    reading = f"{_each(sample).strip()} Above zero, the model beats acting on all cases and on none."
    return _decision_curve(sample, draw, reading)


def _decision_curve(sample: Sample, draw: Lines, reading: str) -> Chart:
    caption = f"Decision curve on {sample.source}. {reading} This holds at these data's prevalence."
    return plot("decision_curve", caption, draw)


def confusion(sample: Sample) -> Chart:
    counts = curves.confusion(sample.pooled)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def named(axes: "Axes") -> None:
        places, names = range(len(counts)), [wrap(name, 14) for name in sample.classes]
        axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            text = f"{count:,}\n({shares[row, column]:.0%})" if len(counts) <= 3 else f"{count or ''}"
            colour, size = "white" if shares[row, column] > 0.6 else INK, min(8, 56 / len(counts))
            axes.text(column, row, text, ha="center", va="center", color=colour, size=size, in_layout=False)
        crowded = len(names) * max(len(line) for name in names for line in name.split("\n")) > 36
        axes.set_xticks(places, names, rotation=90 * crowded)
        axes.set_yticks(places, names)
        axes.set(xlabel="Predicted class", ylabel="True class", ylim=(len(counts) - 0.5, -0.5))

    def many(axes: "Axes") -> None:
        from matplotlib.colors import PowerNorm

        order = np.argsort(-shares.diagonal(), kind="stable")
        ends = (0.5, len(counts) + 0.5)
        ordered = 100 * shares[np.ix_(order, order)]
        image = axes.imshow(ordered, "Blues", PowerNorm(0.5, 0), interpolation="none", extent=(*ends, *ends[::-1]))
        axes.figure.colorbar(image, label="Share of the true class (%)", shrink=0.8)
        axes.set(xlabel="Predicted class", ylabel="True class", aspect="auto")

    caption = f"Confusion matrix on {sample.source}. Shading is the share of each true class."
    if len(counts) <= NAMED:
        return plot("confusion", caption, named)
    return plot("confusion", f"{caption} Classes are numbered from the best recognised to the worst.", many)


FIGURES = {
    draw.__name__: Drawing(draw, True)
    for draw in (roc, class_roc, risk_calibration, confidence_calibration, label_calibration, agreement.agreement)
}
FIGURES |= {
    draw.__name__: Drawing(draw)
    for draw in (
        precision_recall,
        class_precision_recall,
        risks,
        class_risks,
        decision_curve,
        class_decision_curve,
        confusion,
        agreement.bland_altman,
        agreement.residuals,
    )
}


def _positive(axes: "Axes", sample: Sample, curve: curves.Curve) -> None:
    if len(sample.folds) == 1:
        axes.plot(GRID, curves.averaged(curve, sample.folds, 1), label="Model")
    else:
        each = np.array([curves.averaged(curve, [fold], 1) for fold in sample.folds])
        axes.plot(GRID, each.T, color=COLOURS[0], lw=0.5, alpha=0.3)[0].set_label("Folds")
        axes.plot(GRID, each.mean(axis=0), color=COLOURS[0], lw=1.6, label="Their mean")


def _classes(axes: "Axes", sample: Sample, grid: Floats, curve: curves.Curve) -> None:
    """A line for each class while colours last, and beyond that their mean and spread."""
    each = np.array([curves.averaged(curve, sample.folds, label) for label in sample.present])
    if len(sample.classes) <= len(COLOURS):
        for label, values in zip(sample.present, each, strict=True):
            name = wrap(sample.classes[label], 14)
            axes.plot(grid, values, color=COLOURS[label], ls=_DASHES[label % len(_DASHES)], lw=1, label=name)
    else:
        low, high = np.percentile(each, [10, 90], axis=0)
        axes.plot(grid, each.mean(axis=0), label=f"Mean of {len(each):,} classes")
        axes.fill_between(grid, low, high, alpha=0.2, lw=0, label="Middle 80% of them")


def _each(sample: Sample) -> str:
    return " Each label is judged where it is known." if sample.target.parts else " Each class is set against the rest."


def _folds(sample: Sample) -> str:
    return " Curves are averaged over folds, never pooled." if len(sample.folds) > 1 else ""


def _risk_label(sample: Sample) -> str:
    return wrap(f"Predicted probability of “{sample.classes[1]}”", 48)
