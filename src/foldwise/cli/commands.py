"""What each command calls and prints. Results go to stdout, all else to stderr."""

import json as json_format
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import foldwise
from foldwise.errors import UserError
from foldwise.files import cache_dir, to_csv


def version() -> None:
    print(f"foldwise {metadata.version('foldwise')}")


def tune(data: Path, out: Path, **options: Any) -> None:
    print(foldwise.tune(data, out, **options))


def check(data: Path, json: bool, **options: Any) -> None:
    findings = foldwise.check(data, **options)
    print(json_format.dumps(findings.facts, indent=2) if json else findings.text)


def predict(run: Path, data: list[Path], **options: Any) -> None:
    table = foldwise.load(run).predict_columns(data[0] if len(data) == 1 else data, quiet=False, **options)
    marks = [None if mark is None else str(mark).lower() for mark in table["unfamiliar"]]
    sys.stdout.write(to_csv(table | {"unfamiliar": marks}))


def evaluate(run: Path, data: Path, **options: Any) -> None:
    from foldwise.report.terminal import describe_test
    from foldwise.report.words import describe_constant_decisions

    loaded = foldwise.load(run)
    test = loaded.evaluate(data, **options)
    print(describe_test(test, loaded.result))
    if caution := describe_constant_decisions(test, "new data"):
        print(f"  Caution: {caution}")
    print(f"Report: {run / 'report.html'}")


def compare(first: Path, second: Path) -> None:
    print(*foldwise.compare(first, second), sep="\n")


def report(run: Path, thumbnails: bool) -> None:
    print(foldwise.load(run).report(thumbnails))


def export(run: Path, onnx: Path) -> None:
    foldwise.load(run).export(onnx)
    print(onnx)


def study(design: Path, out: Path | None, dry_run: bool, **options: Any) -> None:
    if dry_run:
        from foldwise.settings import StudyOptions
        from foldwise.study.forecast import forecast

        for line in forecast(StudyOptions.gather(design, **options)):
            print(line, flush=True)
        return
    if out is None:
        raise UserError("Give the study's folder with --out DIR, or ask for --dry-run.")
    results = foldwise.run_study(design, out, **options)
    print(f"Results: {out / 'results.csv'}")
    if results["protocol"].nunique() > 1:
        analyze([out / "results.csv"], out, seed=0)


def analyze(results: list[Path], out: Path, seed: int) -> None:
    analysis = foldwise.analyze(results, out, seed)
    for note in analysis.notes:
        print(note, file=sys.stderr)
    print(analysis.summary())


def demo(out: Path, **options: Any) -> None:
    from foldwise.commands.demo import demo
    from foldwise.runs.progress import Progress

    with Progress() as progress:
        demo(out, progress, **options)
    print(foldwise.load(out / "run"))


def cache(clear: bool) -> None:
    from foldwise.data import clear_cache

    print(f"Freed {clear_cache() / 2**20:,.0f} MB in {cache_dir()}" if clear else cache_dir())
