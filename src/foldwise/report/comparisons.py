"""Figures that compare trials, settings, folds and subgroups. Each is None where there is nothing to compare."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from foldwise.errors import counted
from foldwise.report import curves
from foldwise.report.phrases import capital, learner
from foldwise.report.plot import plot
from foldwise.report.stored import StoredRun
from foldwise.report.style import COLOURS, FAINT, GREY, INK, Chart, wrap
from foldwise.search.scores import Nested
from foldwise.stats.bootstrap import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ENOUGH_TRIALS = 12
_MOST_ROWS = 30


def history(run: StoredRun) -> Chart | None:
    trials, scores, direction = run.trials, run.first_scores, run.result.measure.sign
    if len(trials) < 2 or run.result.effort:
        return None
    racing = run.result.racing
    finalist = (trials["state"] == "complete") & racing

    def draw(axes: "Axes") -> None:
        best = direction * (direction * scores).cummax().ffill()
        axes.step(trials["trial"], best, where="post", color=GREY, lw=0.8, label="Best so far")
        for label, which, look in (
            ("Dropped" if racing else "Trial", ~finalist, {"marker": "o", "color": GREY, "ms": 2.5}),
            ("Finalist", finalist & ~trials["default"], {"marker": "o", "color": COLOURS[0]}),
            ("Default", trials["default"], {"marker": "s", "color": COLOURS[2]}),
            ("Winner", trials["winner"], {"marker": "o", "color": COLOURS[1], "mfc": "none", "ms": 9}),
        ):
            if which.any():
                axes.plot(trials["trial"][which], scores[which], ls="", label=label, **look)
        axes.locator_params("x", integer=True)
        axes.set(xlabel="Trial", ylabel=f"{'First-fold' if racing else 'Validation'} {run.metric}")

    caption = "Every trial's score, in the order of proposal. The best of many noisy scores is optimistic."
    caption += " One fold is noisy, so the winner was chosen in a final on fresh folds." if racing else ""
    if diverged := int((trials["state"] == "diverged").sum()):
        caption += f" {counted(diverged, 'trial')} diverged and cannot be shown."
    return plot("history", caption, draw)


def influences(run: StoredRun) -> dict[str, tuple[float, float]]:
    """`curves.influence` for the choice of learner, and for each setting among the trials of the winning learner."""
    merits = run.result.measure.sign * run.first_scores
    learners = pd.Series([learner(params) for params in run.trials.to_dict("records")])
    rivals = run.trials[learners == learner(run.result.best_params)]
    columns = {"method and model": learners} | {name: rivals[name] for name in run.settings}
    varied = {name: values for name, values in columns.items() if values.nunique() > 1 and len(values) >= ENOUGH_TRIALS}
    found = {
        name: curves.influence(values, merits[values.index], 0.05 / len(varied)) for name, values in varied.items()
    }
    return dict(sorted(found.items(), key=lambda item: -item[1][0]))


def settings(run: StoredRun) -> Chart | None:
    if run.result.effort or not (found := influences(run)):
        return None
    shares, chance = 100 * np.array(list(found.values())).T

    def draw(axes: "Axes") -> None:
        places = _rows(axes, list(found))
        axes.hlines(places, 0, chance, color=FAINT, lw=9, label="Within chance")
        axes.plot(shares, places, "o", label="Observed", clip_on=False)
        axes.set(xlabel="Variation in rank explained (%)", xlim=(0, 100))

    clear = [name for name, (share, limit) in found.items() if share > limit]
    caption = (
        f"Which settings mattered. {'Beyond chance: ' + ', '.join(clear) if clear else 'None stands out from chance'}. "
        "Each setting is taken alone, and the bars show what shuffled scores reach, at 5% over all settings. Trials "
        "are few and noisy, and later ones copy good settings together, so this is a hint, not an experiment."
    )
    return plot("settings", caption, draw, _height(len(found)))


def fold_scores(run: StoredRun) -> Chart | None:
    scores = run.result.fold_scores
    if len(scores) < 2:
        return None
    unit = "site" if run.options.site else "fold"
    names = [name if run.options.site else f"Fold {name}" for name in scores]

    def draw(axes: "Axes") -> None:
        _band(axes, run.result.estimate, "Estimate")
        axes.plot(list(scores.values()), _rows(axes, names), "o", color=INK, label="Winner")
        axes.set_xlabel(capital(run.metric))

    caption = f"The winner's score in each {unit}. These chose it, and so are optimistic. The estimate allows for that."
    return plot("folds", caption, draw, _height(len(scores)))


def nested(run: StoredRun) -> Chart | None:
    if (outer := run.result.nested) is None:
        return None

    def draw(axes: "Axes") -> None:
        places = _rows(axes, [f"Outer fold {fold.fold}" for fold in outer.folds])
        _band(axes, outer, "Nested estimate")
        axes.plot([fold.score for fold in outer.folds], places, "o", color=INK, label="Outer score")
        inner = [fold.winning_score for fold in outer.folds]
        axes.plot(inner, places, "x", color=COLOURS[1], label="Inner (optimistic)")
        axes.set_xlabel(capital(run.metric))

    caption = "Each outer fold's score, beside the winning score of the search that never saw that fold."
    return plot("nested", caption, draw, _height(len(outer.folds)) + 0.2)


def subgroups(run: StoredRun) -> Chart | None:
    sample = run.shown
    scored = {f"{part.column}: {part.name}": part.score for part in sample.scores.subgroups if part.score}
    if not 0 < len(scored) <= _MOST_ROWS:
        return None
    values, lows, highs = np.array([(score.value, score.low, score.high) for score in scored.values()]).T

    def draw(axes: "Axes") -> None:
        places = _rows(axes, list(scored))
        _band(axes, sample.scores.metrics[run.result.metric], "All cases")
        axes.hlines(places, lows, highs, color=INK, lw=0.9)
        axes.plot(values, places, "o", color=INK, label="Subgroup")
        axes.set_xlabel(capital(run.metric))

    caption = f"{capital(run.metric)} by subgroup on {sample.source}, with 95% intervals."
    return plot("subgroups", caption, draw, _height(len(scored)))


def _rows(axes: "Axes", names: Sequence[str]) -> range:
    """Put these names down the side, and return their places."""
    places = range(len(names))
    axes.set_yticks(places, [wrap(name, 22) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    return places


def _band(axes: "Axes", estimate: Estimate | Nested, label: str) -> None:
    axes.axvspan(estimate.low, estimate.high, alpha=0.12, lw=0, label="95% interval")
    axes.axvline(estimate.value, label=label)
    axes.use_sticky_edges = False
    axes.locator_params("x", nbins=5)


def _height(rows: int) -> float:
    return 0.9 + 0.26 * rows
