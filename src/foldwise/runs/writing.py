"""From an assessed search to the figures and tables of a run folder."""

import platform
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from foldwise.arrays import Ints
from foldwise.data import Dataset, fingerprints
from foldwise.files import digest
from foldwise.runs import ledger, suspects, tables
from foldwise.runs.audit import Audited
from foldwise.runs.cohort import Cohort
from foldwise.runs.folder import RunFolder
from foldwise.runs.record import Result, Shortcut, Test
from foldwise.search.assess import Assessment, Scoring
from foldwise.search.prospects import sample_sizes
from foldwise.search.scores import Breakdown
from foldwise.search.search import trials_table
from foldwise.stats.contest import MARGIN
from foldwise.stats.folds import Fold
from foldwise.targets.shortcuts import Found, adjusted_auroc
from foldwise.targets.stored import delivered

_SOFTWARE = ("foldwise", "torch", "timm", "optuna", "scikit-learn", "numpy", "scipy", "pillow")


def result_of(assessed: Assessment, cohort: Cohort, found: list[Found], width: float | None, **about: Any) -> Result:
    """`about` are the fields of `Result` that say what was computed, and where."""
    search, cases, rule = assessed.search, cohort.development, assessed.rule
    blocks = search.plan.cases.blocks
    names = range(search.plan.folds) if blocks is None else np.unique(blocks).tolist()
    development = assessed.breakdown(cohort.dataset.columns)
    if cohort.dataset.has_runs:
        development.per_group = None
    result = Result(
        **delivered(cases.target, rule),
        counts=cases.counts,
        n_images=cohort.dataset.n_images(cases.rows),
        n_cases=len(cases),
        inputs=cohort.dataset.inputs,
        n_groups=cases.n_groups,
        metric=assessed.goal.metric.name,
        protocol=search.plan.options.protocol,
        folds=search.plan.folds,
        population_folds=len(search.plan.population_splits),
        preprocessing=cohort.dataset.preprocessing.with_size(max(arm.get("size", 1) for arm in about["space"])),
        racing=search.plan.racing,
        trials=len(search.trials),
        best_trial=search.winner.number,
        best_params=search.winner.params,
        winning_score=search.winning_score,
        fold_scores={
            str(names[number]): one for number, one in assessed.goal.metric.by_number(search.predictions).items()
        },
        curve_fits=len(assessed.model.curve_keys),
        estimate=assessed.estimate,
        learning_curve=assessed.learning_curve,
        sample_sizes=[] if search.contest.sites else sample_sizes(assessed.outlook, cases, width),
        shortcuts=[_shortcut(one, assessed, development) for one in found if one.clue.is_artefact],
        gain=assessed.gain,
        margin=MARGIN,
        widening=assessed.outlook.widening,
        development=development,
        **assessed.added,
        model_id=digest(
            *(own for part in assessed.model.members for own in (part.params, part.share, part.outcome.model)),
            asdict(rule),
        ),
        nested=assessed.nested,
        test=None,
        software={"python": platform.python_version()} | {name: version(name) for name in _SOFTWARE},
        **about,
    )
    if cohort.test is not None:
        result.test = test_of(
            assessed.model.fold(), cohort.dataset, assessed.scoring, result, "test", "test_predictions.csv"
        )
    return result


def compute_checksum(dataset: Dataset, rows: Ints) -> str:
    """Return `Test.checksum` for these cases."""
    columns = dataset.ids[rows], dataset.digests[rows], dataset.cases.labels[rows]
    return digest(sorted(zip(*(column.tolist() for column in columns), strict=True)))


def test_of(raw: Fold, dataset: Dataset, scoring: Scoring, result: Result, name: str, file: str) -> Test:
    """Score a run's model on cases that it has not met. This counts as a look at them."""
    fold, cases = scoring.rule(raw), dataset.cases[raw.rows]
    metrics = scoring.metrics(fold)
    main = metrics[result.metric]
    breakdown = scoring.breakdown([fold], metrics, dataset.columns)
    if dataset.has_runs:
        breakdown.per_group = None
    return Test(
        **dict(breakdown),
        name=name,
        checksum=compute_checksum(dataset, fold.rows),
        n_images=dataset.n_images(cases.rows),
        n_cases=len(cases),
        n_groups=cases.n_groups,
        counts=cases.counts,
        value=main.value,
        low=main.low,
        high=main.high,
        accuracy=metrics["accuracy"].value if "accuracy" in metrics else None,
        aee=abs(result.winning_score - main.value),
        aee_corrected=abs(result.estimate.value - main.value),
        uncalibrated_brier=scoring.target.metrics["brier"]([raw]) if "brier" in metrics else None,
        runs_scored=ledger.record(result.model_id, dataset.digests[fold.rows]),
        predictions=file,
    )


def write_tables(
    folder: RunFolder, assessed: Assessment, cohort: Cohort, found: list[Found], audited: list[Audited]
) -> None:
    """All of a run folder that follows from the data and the predictions, but for result.json."""
    dataset, search = cohort.dataset, assessed.search
    written = {
        "calibrated_predictions.csv": tables.predictions(dataset, assessed.validation, numbered=True, decided=True),
        "predictions.csv": tables.predictions(dataset, search.predictions, numbered=True),
        "suspects.csv": (doubted := suspects.ranked(dataset, assessed.within_folds)),
        "trials.csv": trials_table(search),
        "audit.csv": pd.DataFrame(audited),
        "cases.csv": tables.cases(cohort),
    }
    if cohort.test is not None:
        written["test_predictions.csv"] = tables.predictions(dataset, [assessed.held_out], numbered=False)
    for name, table in written.items():
        folder.write_table(name, table)
    suspects.remember(dataset, doubted.index.to_numpy())
    folder.write_summary(cohort.summary(found))
    folder.write_fingerprints("development", fingerprints(dataset, cohort.development.rows))
    if cohort.test is not None:
        folder.write_fingerprints("test", fingerprints(dataset, cohort.test.rows))


def _shortcut(found: Found, assessed: Assessment, development: Breakdown) -> Shortcut:
    """It rivals the model if it lies within the model's interval, or has most of the model's lead over chance."""
    auroc, search = found.auroc, assessed.search
    cases = search.plan.cases
    folds = [cases.target.as_ranked(fold, cases.labels) for fold in assessed.population_folds]
    ranking = replace(search.contest.single(folds), metric=cases.target.ranked.metrics["auroc"], sites=False)
    model = (None if assessed.model.population else development.metrics.get("auroc")) or ranking.estimate()
    return Shortcut(
        name=found.clue.name,
        value=auroc.value,
        low=auroc.low,
        high=auroc.high,
        adjusted=adjusted_auroc(folds, cases, found.risks, search.contest.seed),
        rivals=auroc.value >= min(model.low, 0.5 + 0.75 * (model.value - 0.5)),
    )
