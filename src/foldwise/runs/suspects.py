"""The labels to look at again, and a local record by which a later run that has removed them is recognised."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import gammaincc

from foldwise.arrays import Floats, Ints
from foldwise.data import Dataset, Finding
from foldwise.data.findings import finding
from foldwise.errors import counted
from foldwise.files import digest, write
from foldwise.runs.ledger import state_dir
from foldwise.stats.folds import Fold, pool

_RISK = 1e-3
"""Of taking cases that were dropped for another reason for suspects."""
_TOP = 0.2
"""At least half of the dropped cases must have been among this share of the most doubtful."""


class _Ranking(BaseModel):
    cases: list[str] = []
    """A hash of each case's content and label, the most doubtful first."""


def ranked(dataset: Dataset, folds: Sequence[Fold]) -> pd.DataFrame:
    """Each validated case by its row, with its mean doubt over the repeats. The most doubtful is first."""
    target, cases = dataset.cases.target, pool(folds)
    columns = {"id": dataset.ids[cases.rows], "label": target.decode(cases.labels), "predicted": target.called(cases)}
    table = pd.DataFrame(columns | {"doubt": target.doubts(cases)}, index=cases.rows)
    table = table[~table.index.duplicated()].assign(doubt=table.groupby(level=0)["doubt"].mean())
    return table.sort_values("doubt", ascending=False, kind="stable")


def remember(dataset: Dataset, rows: Ints) -> None:
    """`rows` are in the order of doubt. Only hashes are kept."""
    marks = _marks(dataset, rows)
    write(state_dir("suspects") / f"{digest(sorted(marks))}.json", json.dumps({"cases": marks}))


def cleaned(dataset: Dataset, rows: Ints) -> Iterator[Finding]:
    """A warning if these cases are an earlier run's, but for some that it doubted, which are gone or relabelled."""
    own = set(_marks(dataset, rows))
    for file in sorted(state_dir("suspects").glob("*.json")):
        try:
            earlier = _Ranking.model_validate_json(file.read_bytes()).cases
        except (OSError, ValueError):
            continue
        shares = np.array([(place + 1) / len(earlier) for place, mark in enumerate(earlier) if mark not in own])
        if 0 < len(shares) <= len(earlier) / 2 and np.median(shares) <= _TOP and _chance(shares) < _RISK:
            text = (
                f"These data are an earlier run's, except that {counted(len(shares), dataset.inputs.unit)} which were "
                "mostly among its suspects are gone or relabelled. That removes the hard cases along with the wrong "
                "labels, so the estimate is too high."
            )
            yield finding(
                "warning", "cleaned", text, "Report the earlier estimate, or use a test set that was left alone."
            )
            return


def _chance(shares: Floats) -> float:
    """That cases drawn at random would rank so high, by Fisher's method."""
    return float(gammaincc(len(shares), -np.log(shares).sum()))


def _marks(dataset: Dataset, rows: Ints) -> list[str]:
    labels = dataset.cases.target.decode(dataset.cases.labels[rows])
    return [
        digest(content, str(label))[:16] for content, label in zip(dataset.digests[rows].tolist(), labels, strict=True)
    ]
