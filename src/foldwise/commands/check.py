"""`check`: what `tune` would find in the data, without training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from foldwise.data import Data, Dataset, read_dataset
from foldwise.errors import UserError, counted, listing
from foldwise.runs.cohort import Cohort, describe_cases
from foldwise.search.protocols import Plan
from foldwise.search.splits import groups_by_class
from foldwise.settings import CheckOptions, TuneOptions
from foldwise.stats.contest import expected_interval
from foldwise.targets import Cases

_TYPICAL_AUROC = 0.8


@dataclass(frozen=True)
class Checked:
    facts: dict[str, Any]
    """What `--json` prints. The counts cover every usable image, test set included."""
    text: str
    ready: bool
    """Whether `tune` would go on."""


def check(data: Data, options: TuneOptions) -> Checked:
    dataset = read_dataset(data, options, test=options.test, strict=False)
    obstacles = list(map(str, dataset.summary.at("stop")))
    if (bad := dataset.summary.bad) and not options.skip_bad:
        obstacles.insert(0, f"{counted(len(bad), 'image')} cannot be used. Mend them, or go on with --skip-bad.")
    cohort, plan = Cohort(dataset, dataset.cases[~dataset.is_test], None), None
    with _noting(obstacles):
        cohort = Cohort.divide(dataset, options)
    with _noting(obstacles):
        plan = cohort.searches(options).plan
    if options.model_fields_set - CheckOptions.model_fields.keys():
        from foldwise.methods.applicability import check_options_apply, list_possible_methods
        from foldwise.methods.entries import check_models

        with _noting(obstacles):
            check_models(options)
            check_options_apply(options, options.model_fields_set, list_possible_methods(options))

    found, folds = (cohort.shortcuts(plan), [part.valid for part in plan.heats()]) if plan else ([], [])
    summary, (low, high) = cohort.summary(found), _forecast(cohort.development, plan, options)
    conflicts = [f"One picture has different labels: {', '.join(ids)}" for ids in summary.conflicts]
    unusable = [f"{name}: {cause}" for name, cause in summary.bad.items()]
    counts = partial(_counts, dataset)
    facts = {
        **counts(dataset.cases),
        "task": dataset.cases.target.task,
        "problems": obstacles + conflicts + unusable,
        "shortcuts": [{"name": one.clue.name, **asdict(one.auroc)} for one in found if one.clue.is_artefact],
        **summary.model_dump(mode="json"),
        **{name: getattr(summary, name) for name in ("notes", "ignored", "set_aside")},
        "grouping": summary.grouping_with_examples,
        "development": counts(cohort.development),
        "test": None if cohort.test is None else counts(cohort.test),
        "folds": [counts(fold) for fold in folds],
        "expected_interval": {"auroc": _TYPICAL_AUROC, "low": low, "high": high},
    }
    lines = [
        cohort.describe(found),
        *(["No shortcut beats chance."] if plan and not facts["shortcuts"] else []),
        *[f"Sizes: {listing((f'{size} ({count:,})' for size, count in summary.sizes.items()), 5)}"]
        * bool(summary.sizes),
        *_section("Sets of copies, each kept together", [", ".join(ids) for ids in summary.duplicates]),
        *_section("Copies with conflicting labels", [", ".join(ids) for ids in summary.conflicts]),
        *_section("Set aside for overlap with the test set", summary.set_aside),
        *_section("Masks and annotations", summary.ids("masks")),
        *_section("Blank", summary.ids("blank")),
        *_section("Ignored", summary.ids("ignored")),
        *_section("Missing or unreadable", unusable),
        *_section("Planned folds", [describe_cases(fold, cohort.unit) for fold in folds]),
        *[
            f"With this many groups, an AUROC of {_TYPICAL_AUROC} would get an interval of about {low:.2f} to "
            f"{high:.2f}."
        ]
        * ("auroc" in dataset.cases.target.metrics),
        *(_section("`tune` would stop", obstacles) or ["Ready to tune."]),
    ]
    return Checked(facts, "\n".join(lines), not obstacles)


@contextmanager
def _noting(obstacles: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if str(error) not in obstacles:
            obstacles.append(str(error))


def _forecast(cases: Cases, plan: Plan | None, options: TuneOptions) -> tuple[float, float]:
    """The interval rests on the cases that the protocol validates on, and on as many folds as the run has."""
    if plan is not None:
        splits = plan.final() if plan.racing else plan.splits(0)
        cases = cases[np.isin(cases.rows, np.concatenate([part.valid.rows for part in splits]))]
    sites = len({part.number for part in splits}) if plan and options.site else 0
    whole, folds = (
        cases.ranked().predicted_as(np.zeros((len(cases), len(cases.target.ranked.classes)))),
        plan.folds if plan else options.folds,
    )
    # Several labels are averaged, which narrows the interval as far as they are independent. Their mean one is given.
    parts = [whole.against_rest(at) for at, name in enumerate(cases.target.parts) if name not in cases.target.rare]
    sizes = [groups_by_class(one.groups, one.labels, one.probabilities.shape[1]) for one in parts or [whole]]
    low, high = np.mean([expected_interval(_TYPICAL_AUROC, np.maximum(one, 1), folds, sites) for one in sizes], axis=0)
    return float(low), float(high)


def _counts(dataset: Dataset, cases: Cases) -> dict[str, Any]:
    return {
        "n_images": dataset.n_images(cases.rows),
        "n_cases": len(cases),
        "n_groups": cases.n_groups,
        "classes": cases.counts,
    }


def _section(title: str, items: list[str], most: int = 10) -> list[str]:
    rest = [f"  and {len(items) - most:,} more (see --json)"] if len(items) > most else []
    return [f"{title} ({len(items):,}):", *(f"  {item}" for item in items[:most]), *rest] if items else []
