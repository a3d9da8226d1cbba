"""A run's result in a few lines."""

from pathlib import Path

from foldwise.data.summary import DataSummary
from foldwise.report import growth, words
from foldwise.report.phrases import learner, settings
from foldwise.runs.record import Result, Test


def describe_result(result: Result, summary: DataSummary, folder: Path, width: float | None = None) -> str:
    name, best, digits = result.measure.title, result.best_params, result.estimate.digits
    lines = [f"Estimated {name}: {result.estimate}", f"  {words.estimate_meaning(result)}"]
    lines += [f"  Caution: {threat}" for threat in words.threats(result, summary)]
    lines += [f"  {line}" for line in words.context(result)]
    if nested := result.nested:
        scores = ", ".join(f"{fold.score:.{digits}f}" for fold in nested.folds)
        lines.append(f"Nested {name}: {words.with_interval(nested, digits)}, from folds of {scores}")
        lines.append(f"  {words.nested_sentence(result)}")
    if result.test:
        lines.append(describe_test(result.test, result))
    if more := [*growth.forecast_sentence(result), *(growth.width_sentence(result, width) if width else ())]:
        lines.append(f"More data: {' '.join(more)}")
    error = f"; {result.test.aee:.{digits}f} from the test score (AEE)" if result.test else ""
    lines += [
        f"Winning score: {result.winning_score:.{digits}f} (optimistic: do not report it){error}",
        *(f"  {line}" for line in words.winning_sentence(result)),
        f"Winner: trial {result.best_trial} of {result.trials} ({result.fits} fits): {learner(best)}, {settings(best)}",
        *([f"  {words.gain_sentence(result)}"] if result.gain else []),
        f"Report: {folder / 'report.html'}",
    ]
    return "\n".join(lines)


def describe_test(test: Test, result: Result) -> str:
    line = f"Test {result.measure.title}: {test.metrics[result.metric]} on {test.n_cases:,} {result.unit}s"
    line += "" if test.accuracy is None else f", accuracy {test.accuracy:.3f}{words.at_threshold(result)}"
    point = test.operating_point or {}
    if shares := [f"{name} {share.value:.2f}" for name in ("sensitivity", "specificity") if (share := point.get(name))]:
        line += f" ({', '.join(shares)})"
    if held := point.get("coverage"):
        line += f", of which {held.value:.0%} lay within their 95% prediction interval"
    line += f"\n  {words.unfamiliar_sentence(test, result.unit)}" * (test.unfamiliar is not None)
    return line + (f"\n  {words.reuse_sentence(test)}" if test.runs_scored > 1 else "")
