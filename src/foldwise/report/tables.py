"""The tables of a run's report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from foldwise.errors import joined
from foldwise.report import curves, words
from foldwise.report.mistakes import Mistake
from foldwise.report.page import MISSING, PageCell, PageTable, interval, number, percent
from foldwise.report.phrases import capital, learner, setting, settings
from foldwise.report.stored import Sample, StoredRun
from foldwise.search.scores import Subgroup
from foldwise.stats.bootstrap import Estimate
from foldwise.targets.findings import FindingRules

_POINT = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}
_LEADERS = 6
_PAIRS = 10

Row = Sequence[str | PageCell]


def scores(run: StoredRun) -> PageTable:
    found, target = [sample.scores for sample in run.samples], run.result.target
    rows: list[Row] = [
        [
            PageCell(capital(metric.title), strong=name == run.result.metric),
            *_cells(one.metrics.get(name) for one in found),
        ]
        for name, metric in target.metrics.items()
    ]
    metrics = target.metrics.values()
    caption = f"Scores with 95% intervals. Lower is better for {joined(one.title for one in metrics if one.sign < 0)}."
    if averaged := [one.title for one in metrics if target.averaging(one)]:
        caption += f" {capital(joined(averaged))} are means over {'labels' if target.parts else 'classes'}."
    if threshold := words.at_threshold(run.result):
        caption += (
            f" {capital(joined(one.title for one in metrics if one.judges == 'decisions'))} are taken{threshold}."
        )
    if found[0].baseline:
        rows += [
            [f"{capital(metric.title)} of predicting the median", *_cells(one.baseline.get(name) for one in found)]
            for name, metric in target.metrics.items()
        ]
        caption += " The median is that of the development labels, and needs no model."
    caption += " Development scores are corrected for selection"
    if any(one.per_group for one in found):
        rows.append([f"{capital(run.metric)} per group", *_cells(one.per_group for one in found)])
        caption += ", except the last, which averages the predictions of each group (such as a patient) first."
        caption += " A group with two labels counts once for each"
    return PageTable(f"{caption}.", ["Measure", *_titles(run)], rows)


def shortcuts(run: StoredRun) -> PageTable | None:
    if not run.result.shortcuts:
        return None
    rows: list[Row] = [
        [
            PageCell(capital(one.name), "rivals the model" * one.rivals, one.rivals),
            PageCell(number(one.value), interval(one.low, one.high)),
            _cell(one.adjusted) if one.adjusted else PageCell(MISSING, "cannot be told apart"),
        ]
        for one in run.result.shortcuts
    ]
    caption = (
        "AUROC with 95% intervals, on the development data. The last column compares only images that are alike in "
        "the shortcut, and is not corrected for selection. If it lies near 0.5, the model knows little else."
    )
    return PageTable(caption, ["Shortcut", "By itself", "The model, among alike images"], rows)


def operating_point(run: StoredRun) -> PageTable:
    points = [sample.scores.operating_point or {} for sample in run.samples]
    caption = (
        "At the threshold, with 95% intervals. Development values are not corrected for selection. Predictive values "
        "hold only at each set's prevalence."
    )
    rows: list[Row] = [[name, *_cells(point[key] for point in points)] for key, name in _POINT.items()]
    return PageTable(caption, ["Measure", *_titles(run)], rows)


def prediction_interval(run: StoredRun) -> PageTable:
    held = _cells((sample.scores.operating_point or {}).get("coverage") for sample in run.samples)
    caption = "The share of cases whose true value lay within its 95% prediction interval, with 95% intervals."
    return PageTable(caption, ["Measure", *_titles(run)], [["Within the interval", *held]])


def labels(run: StoredRun) -> PageTable:
    rule, rows, sections = run.result.rule, list[Row](), []
    assert isinstance(rule, FindingRules)
    for sample in run.samples:
        for (name, one), own in zip(sample.scores.labels.items(), rule.each, strict=True):
            scores = [one.metrics.get(key) for key in ("auroc", "average_precision", "brier")]
            scores += [(one.operating_point or {}).get(key) for key in ("sensitivity", "specificity")]
            named = PageCell(name, "too rare to estimate" * (name in run.result.rare))
            cases = PageCell(f"{one.n_present:,}", f"of {one.n_known:,}")
            rows.append([named, cases, *(_cell(score, 2) for score in scores), number(own.threshold, 2)])
            sections.append(sample.title)
    header = [
        "Label",
        "Present",
        "AUROC",
        "Average precision",
        "Brier score",
        "Sensitivity",
        "Specificity",
        "Threshold",
    ]
    caption = "Each label by itself, with 95% intervals. Development values are not corrected for selection."
    return PageTable(caption, header, rows, sections=sections)


def added_value(run: StoredRun) -> PageTable | None:
    result = run.result
    if result.added_value is None:
        return None
    rows: list[Row] = [
        ["The clinical variables alone", _cell(result.covariates_only)],
        ["The images alone", _cell(result.images_only)],
        [PageCell("Both: the delivered model", strong=True), _cell(result.estimate)],
        ["What the images add to the variables", _cell(result.added_value, result.estimate.digits)],
    ]
    caption = (
        "On the same development folds, with 95% intervals. The last is a paired difference, positive if they help."
    )
    return PageTable(caption, ["From", capital(run.metric)], rows)


def classes(run: StoredRun) -> PageTable:
    sample = run.shown
    counts = curves.confusion(sample.pooled)
    rows = []
    for label in sample.present:
        area = float(np.trapezoid(curves.averaged(curves.roc, sample.folds, label), curves.GRID))
        right, cases, called = counts[label, label], counts[label].sum(), counts[:, label].sum()
        shares = percent(right / cases), percent(right / called if called else None)
        rows.append([sample.classes[label], f"{cases:,}", number(area, 2), *shares])
    caption = f"Each class against the rest, on {sample.source}. Values for small classes are rough."
    return PageTable(caption, ["Class", "Cases", "AUROC", "Sensitivity", "PPV"], rows)


def confusions(run: StoredRun) -> PageTable | None:
    sample = run.shown
    counts = curves.confusion(sample.pooled)
    wrong = counts - np.diag(counts.diagonal())
    if not wrong.any():
        return None
    pairs = np.transpose(np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:_PAIRS], wrong.shape))
    rows = [
        [sample.classes[true], sample.classes[taken], f"{count:,}", percent(count / counts[true].sum())]
        for true, taken in pairs
        if (count := wrong[true, taken])
    ]
    header = ["True class", "Taken for", "Cases", "Of the class"]
    return PageTable(f"The commonest confusions, on {sample.source}.", header, rows, labels=2)


def mistakes(sample: Sample, worst: Sequence[Mistake]) -> PageTable:
    rows = [[one.label, one.predicted, one.detail] for one in worst[:_LEADERS]]
    caption = f"The worst mistakes on {sample.source}, one for each group."
    return PageTable(caption, ["True", "Predicted", sample.target.mistake_detail], rows, labels=2)


def subgroups(run: StoredRun) -> PageTable | None:
    found = [{(part.column, part.name): part for part in sample.scores.subgroups} for sample in run.samples]
    keys = sorted({key for parts in found for key in parts})
    if not keys:
        return None

    def cell(part: Subgroup | None) -> PageCell:
        if part is None:
            return PageCell(MISSING)
        score = _cell(part.score)
        return PageCell(score.text, f"{score.detail} n = {part.n_images:,}".strip())

    caption = (
        f"{capital(run.metric)} by subgroup, with 95% intervals and numbers of {run.result.unit}s. Development "
        "values are not "
        "corrected for selection. A dash marks too few different labels to score."
    )
    caption += " Each is scored on the classes that it has." if run.result.target.averaging(run.result.measure) else ""
    rows: list[Row] = [[key[1], *(cell(parts.get(key)) for parts in found)] for key in keys]
    return PageTable(caption, ["Subgroup", *_titles(run)], rows, sections=[column for column, _ in keys])


def leaders(run: StoredRun) -> PageTable:
    racing = run.result.racing
    stage = "final_score" if racing else "score"
    finishers = run.trials[run.trials["state"] == "complete"]
    ranked = finishers.sort_values(["winner", stage], ascending=[False, run.result.measure.sign < 0], kind="stable")
    rows: list[Row] = []
    for trial in ranked[(np.arange(len(ranked)) < _LEADERS) | ranked["default"]].to_dict("records"):
        params = run.recipe(trial)
        roles = ", ".join(role for role in ("winner", "default") if trial[role])
        rows.append(
            [PageCell(str(trial["trial"]), roles, trial["winner"]), _recipe(run, params), run.shown_as(trial[stage])]
        )
    caption = f"The {'finalists' if racing else 'leading trials'}. Their scores chose the winner: do not quote them."
    if finishers["default"].nunique() == 2:
        caption += " A challenger's lead over the default counts only beyond its noise, so the best score need not win."
    return PageTable(caption, ["Trial", "Settings", f"{capital(run.metric)} (optimistic)"], rows, labels=2)


def space(run: StoredRun) -> PageTable | None:
    if run.result.effort:
        return None
    best, rows, sections = run.result.best_params, [], []
    for arm in run.result.space:
        won = learner(arm) == learner(best)
        for name, values in arm["ranges"].items():
            rows.append([name, values, setting(arm["default"][name]), setting(best[name]) if won else MISSING])
            sections.append(capital(learner(arm)))
    return PageTable("What was searched.", ["Setting", "Range", "Default", "Chosen"], rows, labels=2, sections=sections)


def nested(run: StoredRun) -> PageTable | None:
    if run.result.nested is None:
        return None
    rows: list[Row] = [
        [
            PageCell(str(fold.fold), ", ".join(fold.sites or []) if run.options.site else ""),
            _recipe(run, fold.best_params),
            f"{fold.n_images:,}",
            run.shown_as(fold.winning_score),
            run.shown_as(fold.score),
        ]
        for fold in run.result.nested.folds
    ]
    header = ["Outer fold", "Chosen settings", f"{capital(run.result.unit)}s", "Inner (optimistic)", "Outer"]
    return PageTable(f"Each outer fold's own search, and its {run.metric}.", header, rows, labels=2)


def counts(run: StoredRun) -> PageTable:
    result, totals = run.result, [sample.n_cases for sample in run.samples]
    rows: list[Row] = [[f"{capital(result.unit)}s", *(f"{total:,}" for total in totals)]]
    if result.inputs.several:
        rows.append(["Images", *(f"{(sample.test or result).n_images:,}" for sample in run.samples)])
    rows.append(["Groups", *(f"{sample.n_groups:,}" for sample in run.samples)])
    sections = ["In all"] * len(rows)
    for name in result.classes if "auroc" in result.target.metrics else ():
        sizes = zip((sample.counts[name] for sample in run.samples), totals, strict=True)
        rows.append([name, *(f"{count:,} ({percent(count / total, 1)})" for count, total in sizes)])
        sections.append(f"{capital(result.unit)}s by {'label' if result.target.parts else 'class'}")
    return PageTable("The cases.", ["", *_titles(run)], rows, sections=sections)


OF_TARGETS: dict[str, Callable[[StoredRun], PageTable | None]] = {
    table.__name__: table for table in (operating_point, prediction_interval, labels, classes, confusions)
}
"""The tables that a target may ask for."""


def _recipe(run: StoredRun, params: Mapping[str, Any]) -> str:
    return (
        f"{capital(learner(params))}: {settings(params)}"
        if run.result.space[1:] and params["method"] != "blend"
        else settings(params)
    )


def _titles(run: StoredRun) -> list[str]:
    return [sample.title for sample in run.samples]


def _cell(estimate: Estimate | None, digits: int | None = None) -> PageCell:
    if estimate is None:
        return PageCell(MISSING)
    digits = estimate.digits if digits is None else digits
    return PageCell(number(estimate.value, digits), interval(estimate.low, estimate.high, digits))


def _cells(estimates: Iterable[Estimate | None]) -> list[PageCell]:
    return [_cell(estimate) for estimate in estimates]
