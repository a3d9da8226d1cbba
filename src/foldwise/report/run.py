"""A run's report.html, methods.md and figures/, from its folder alone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from foldwise.files import write
from foldwise.report import comparisons, growth, methods, networks, page, performance, tables, words
from foldwise.report.checklist import methods_page
from foldwise.report.mistakes import Picture, most_confident
from foldwise.report.phrases import capital, learner
from foldwise.report.stored import Sample, StoredRun
from foldwise.report.style import Chart

_COMPARISONS = {
    "learning_curve": growth.learning_curve,
    "history": comparisons.history,
    "settings": comparisons.settings,
    "folds": comparisons.fold_scores,
    "nested": comparisons.nested,
    "subgroups": comparisons.subgroups,
}


def write_report(run: StoredRun, charts: Mapping[str, Chart], pictures: Mapping[str, Picture] | None = None) -> Path:
    """`pictures` are those of `most_confident(run.own)`, by id. Without them, the report names no image or group."""
    folder = run.folder
    paragraphs, worst = methods.paragraphs(run), most_confident(run.own)
    html = page.render(
        "run.html",
        run=run,
        result=run.result,
        metric=capital(run.metric),
        learner=learner(run.result.best_params),
        words=words,
        pretraining=networks.PRETRAINING,
        calibration=methods.calibration_sentence(run),
        threshold=methods.threshold_sentence(run),
        paragraphs=paragraphs,
        prospects=[*growth.forecast_sentence(run.result), *growth.width_sentence(run.result, run.options.width)],
        charts=charts,
        others=[(sample, _prefix(sample)) for sample in run.tests[1:]],
        many=len(run.result.classes) > performance.NAMED,
        worst=worst,
        pictures=pictures,
        audited=folder.table("audit.csv")["key"].nunique(),
        tables={
            "scores": tables.scores(run),
            **{name: tables.OF_TARGETS[name](run) for name in run.result.target.tables},
            "shortcuts": tables.shortcuts(run),
            "subgroups": tables.subgroups(run),
            "mistakes": tables.mistakes(run.own, worst),
            "leaders": networks.members(run) or tables.leaders(run),
            "licences": networks.licences(run),
            "added_value": tables.added_value(run),
            "learning_curve": growth.table(run),
            "space": tables.space(run),
            "nested": tables.nested(run),
            "counts": tables.counts(run),
        },
    )
    _save(charts, folder.path / "figures")
    write(folder.path / "methods.md", methods_page(run, paragraphs))
    write(report := folder.path / "report.html", html)
    return report


def draw_charts(run: StoredRun) -> dict[str, Chart]:
    figures = [performance.FIGURES[name] for name in run.result.target.figures]
    charts = [figure.draw(run.shown) for figure in figures]
    for sample in run.tests[1:]:
        again = (figure.draw(sample) for figure in figures if figure.for_every_set)
        charts += [replace(chart, name=_prefix(sample) + chart.name) for chart in again]
    charts += [chart for draw in _COMPARISONS.values() if (chart := draw(run))]
    return {chart.name: chart for chart in charts}


def _prefix(sample: Sample) -> str:
    return sample.title.lower().replace(" ", "_") + "_"


def _save(charts: Mapping[str, Chart], figures: Path) -> None:
    """Figures that no longer apply go. Any other file is the user's, and stays."""
    for pattern in (*_COMPARISONS, "external_*_roc", "external_*_calibration", "external_*_agreement"):
        for file in (*figures.glob(f"{pattern}.pdf"), *figures.glob(f"{pattern}.png")):
            if file.stem not in charts:
                file.unlink()
    for chart in charts.values():
        chart.save(figures)
