"""The Python interface. Keywords are the command line's options, with underscores for dashes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.commands.predict import Predictor
from foldwise.data import Data
from foldwise.data.layouts.memory import hold
from foldwise.errors import UserError
from foldwise.runs.progress import Progress
from foldwise.settings import PredictOptions, StudyOptions, TuneOptions

if TYPE_CHECKING:  # Predicting needs none of these, and starts sooner without them.
    import pandas as pd

    from foldwise.commands.check import Checked
    from foldwise.commands.compare import Comparison
    from foldwise.runs.folder import RunFolder
    from foldwise.runs.record import Result, Test
    from foldwise.search.scores import Nested
    from foldwise.stats.bootstrap import Estimate
    from foldwise.study.analyze import Analysis

Location = str | PathLike[str]


class Run:
    """A finished run. A model folder alone is one too, as far as `predict` and `export` go."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path).absolute()
        self._predictor = Predictor(self.path)
        self.classes = tuple(self._predictor.card.classes)

    @property
    def _folder(self) -> RunFolder:
        from foldwise.runs.folder import RunFolder

        return RunFolder(self.path)

    @property
    def result(self) -> Result:
        """All of result.json."""
        return self._folder.result()

    @property
    def estimate(self) -> Estimate:
        """The score to expect on new patients, with its 95% interval."""
        return self.result.estimate

    @property
    def winning_score(self) -> float:
        """The validation score that the winner was chosen on. Optimistic."""
        return self.result.winning_score

    @property
    def best_params(self) -> dict[str, Any]:
        return self.result.best_params

    @property
    def nested(self) -> Nested | None:
        return self.result.nested

    @property
    def test(self) -> Test | None:
        return self.result.test

    @property
    def trials(self) -> pd.DataFrame:
        return self._folder.table("trials.csv")

    def audit(self) -> pd.DataFrame:
        """For each fit of the run, its settings and the ids of the images that it trained on and predicted."""
        import pandas as pd

        folder = self._folder
        ids, fits = folder.table("cases.csv").set_index("row")["id"], folder.table("audit.csv")

        def details(key: str) -> dict[str, Any]:
            with np.load(self.path / "fits" / f"{key}.npz") as stored:
                named = {side: ids[stored[side]].tolist() for side in ("train", "predict")}
                return {"params": json.loads(str(stored["params"])), **named}

        return fits.join(pd.DataFrame(map(details, fits["key"])))

    def predict(self, data: Any, quiet: bool = True, **options: Any) -> pd.DataFrame:
        """`id`, `predicted` and the calibrated probabilities or interval, for each case.

        Takes a file, a folder, a table, a list of files, a DataFrame, an array, or PIL images.
        """
        import pandas as pd

        return pd.DataFrame(self.predict_columns(data, quiet, **options))

    def predict_columns(self, data: Any, quiet: bool = True, **options: Any) -> dict[str, Any]:
        """As `predict`, without pandas."""
        files = isinstance(data, list | tuple) and all(isinstance(item, str | PathLike) for item in data)
        given = [Path(item) for item in data] if files else _data(data)
        with Progress(quiet) as progress:
            return self._predictor.predict(given, PredictOptions.gather(**options), progress)

    def evaluate(self, data: Any, quiet: bool = False, labels: Any = None, groups: Any = None, **options: Any) -> Test:
        """Score the model on new labelled data, and add that to the result and the report."""
        from foldwise.commands.evaluate import evaluate

        given = _data(data, labels, groups, options)
        with Progress(quiet) as progress:
            return evaluate(self.path, given, PredictOptions.gather(**options), progress)

    def report(self, thumbnails: bool = False) -> Path:
        """Rebuild the report from what is stored."""
        from foldwise.commands.report import report
        from foldwise.runs.folder import locked

        self._folder.result()
        with locked(self.path):
            return report(self.path, thumbnails)

    def export(self, onnx: Location) -> None:
        """Write the model as one ONNX file."""
        from foldwise.vision.export import export_onnx

        export_onnx(self._predictor.folder, Path(onnx))

    def __repr__(self) -> str:
        from foldwise.report.terminal import describe_result

        folder = self._folder
        return (
            describe_result(self.result, folder.summary(), self.path, folder.settings().width)
            if folder.is_finished
            else f"Run({str(self.path)!r})"
        )


def load(run: Location) -> Run:
    """Open a run folder or a model folder."""
    return Run(run)


def tune(data: Any, out: Location, quiet: bool = False, labels: Any = None, groups: Any = None, **options: Any) -> Run:
    """Read, search, assess and report. Calling it again resumes.

    `data` is a path, a DataFrame, or an array or list of images with their `labels` and, if known, patients' `groups`.
    """
    from foldwise.commands.tune import tune

    given = _data(data, labels, groups, options)
    with Progress(quiet) as progress:
        tune(given, Path(out), TuneOptions.gather(**options), progress)
    return Run(out)


def check(data: Any, labels: Any = None, groups: Any = None, **options: Any) -> Checked:
    """Read and audit the data, without training. Takes every option of `tune`, so one config serves both."""
    from foldwise.commands.check import check

    return check(_data(data, labels, groups, options), TuneOptions.gather(**options))


def _data(data: Any, labels: Any = None, groups: Any = None, options: dict[str, Any] | None = None) -> Data:
    """A path, or what is held in memory. The columns that `labels` make are entered in the options."""
    if isinstance(data, str | PathLike):
        if labels is not None or groups is not None:
            raise UserError(
                "`labels` and `groups` go with images in memory. For a table, name its `label` and `group`."
            )
        return Path(data)
    held = hold(data, labels, groups)
    if options is not None and held.labels:
        options.setdefault("label", held.labels)
    return held


def compare(first: Location, second: Location) -> list[Comparison]:
    """The paired difference between two runs, on each test set that they share."""
    from foldwise.commands.compare import compare

    return compare(Path(first), Path(second))


def run_study(design: Location, out: Location, quiet: bool = False, **options: Any) -> pd.DataFrame:
    """Run or resume the study in a TOML file, and return its results table. Keywords override the file."""
    from foldwise.study.run import run

    with Progress(quiet) as progress:
        return run(StudyOptions.gather(Path(design), **options), Path(out), progress)


def analyze(results: Location | Sequence[Location], out: Location, seed: int = 0) -> Analysis:
    """The statistics, tables and report for one or several results tables."""
    from foldwise.study.analyze import analyze

    tables = [results] if isinstance(results, str | PathLike) else results
    return analyze([Path(table) for table in tables], Path(out), seed)
