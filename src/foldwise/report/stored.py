"""What a report reads from a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.arrays import Ints
from foldwise.data.summary import DataSummary
from foldwise.report.page import number
from foldwise.runs.folder import RunFolder
from foldwise.runs.record import Result, Settings, Test
from foldwise.search.scores import Breakdown
from foldwise.stats.folds import Fold, pool
from foldwise.targets import Rule, Target

_NOT_SETTINGS = r"trial|state|default|winner|share|score|final_score|(fold|final)_\d+"


@dataclass(frozen=True)
class Sample:
    """One set of calibrated predictions, with what the run computed from it."""

    title: str
    source: str
    """Completes "ROC curve on ..."."""
    target: Target
    counts: dict[str, int]
    n_cases: int
    n_groups: int
    rule: Rule
    scores: Breakdown
    ids: list[str]
    """Indexed by the folds' `rows`. Shown only on request."""
    folds: list[Fold]
    seed: int

    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.classes

    @property
    def test(self) -> Test | None:
        return self.scores if isinstance(self.scores, Test) else None

    @cached_property
    def pooled(self) -> Fold:
        """All folds in one: right for counts and calibration, wrong for ranking."""
        return pool(self.folds)

    @property
    def present(self) -> Ints:
        """The classes that have cases here, or the labels that can be scored."""
        if self.target.parts:
            return np.array([at for at in self.pooled.judged if self.classes[at] not in self.target.rare], np.int64)
        return np.unique(self.pooled.labels)


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    result: Result
    options: Settings
    summary: DataSummary
    trials: pd.DataFrame

    @classmethod
    def read(cls, folder: RunFolder, result: Result | None = None) -> Self:
        """`result` stands for a result.json that is yet to be written."""
        return cls(folder, result or folder.result(), folder.settings(), folder.summary(), folder.table("trials.csv"))

    @property
    def metric(self) -> str:
        """Its name in a sentence."""
        return self.result.measure.title

    def shown_as(self, score: float | None) -> str:
        """A score by the run's metric, with as many decimals as the estimate."""
        return number(score, self.result.estimate.digits)

    @property
    def settings(self) -> list[str]:
        """The columns of `trials` that hold searched settings."""
        return list(self.trials.columns[~self.trials.columns.str.fullmatch(_NOT_SETTINGS)])

    def recipe(self, trial: Mapping[Any, Any]) -> dict[str, Any]:
        """The settings in a row of `trials`."""
        return {name: trial[name] for name in self.settings if not pd.isna(trial[name])}

    @property
    def first_scores(self) -> pd.Series:
        """A score that every trial has on equal terms, unless it diverged. In a race that is the first fold's."""
        return self.trials["fold_0" if self.result.racing else "score"].where(self.trials["state"] != "diverged")

    @cached_property
    def development(self) -> Sample:
        result, repeats = self.result, self.options.repeats
        table, folds = self.folder.predictions("calibrated_predictions.csv", result.target)
        kind = "held-out" if result.population_folds else "cross-fitted"
        source = f"the winner's {len(table):,} {kind} development predictions"
        source += f" from {repeats} repeats" if repeats > 1 else ""
        about = result.target, result.counts, result.n_cases, result.n_groups, result.rule
        return Sample("Development", source, *about, result.development, table["id"].tolist(), folds, self.options.seed)

    @cached_property
    def tests(self) -> list[Sample]:
        """The run's own test set, then those that `evaluate` added."""
        own = [self._tested(self.result.test, "Test", "the test set")] if self.result.test else []
        external = enumerate(self.result.external, 1)
        return own + [self._tested(test, f"External {number}", f"external set {number}") for number, test in external]

    @property
    def samples(self) -> list[Sample]:
        return [self.development, *self.tests]

    @property
    def shown(self) -> Sample:
        """The predictions that the main figures draw."""
        return self.tests[0] if self.tests else self.development

    @property
    def own(self) -> Sample:
        """The best predictions for images of the run's own data, which can be read again."""
        return self.tests[0] if self.result.test else self.development

    def _tested(self, test: Test, title: str, name: str) -> Sample:
        result = self.result
        table, folds = self.folder.predictions(test.predictions, result.target)
        decided = [result.rule.decided(fold) for fold in folds]
        about = result.target, test.counts, test.n_cases, test.n_groups, result.rule
        return Sample(
            title,
            f"{name} ({test.n_cases:,} {result.unit}s)",
            *about,
            test,
            table["id"].tolist(),
            decided,
            self.options.seed,
        )
