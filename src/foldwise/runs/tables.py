"""The tables of a run folder."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.data import Dataset
from foldwise.runs.cohort import Cohort
from foldwise.stats.folds import Fold


def predictions(dataset: Dataset, folds: Sequence[Fold], numbered: bool, decided: bool = False) -> pd.DataFrame:
    target = dataset.cases.target

    def table(fold: Fold) -> pd.DataFrame:
        about: dict[str, object] = {"id": dataset.ids[fold.rows], "group": dataset.group_names[fold.rows]}
        about["label"] = target.decode(fold.labels)
        about |= {"repeat": fold.repeat, "fold": fold.number} if numbered else {}
        about |= {"predicted": target.called(fold)} if decided else {}
        return pd.DataFrame(about | target.columns(fold.probabilities))

    return pd.concat(map(table, folds), ignore_index=True)


def cases(cohort: Cohort) -> pd.DataFrame:
    """Names the rows that stored fits refer to."""
    dataset, rows = cohort.dataset, cohort.rows
    return pd.DataFrame(
        {
            "row": rows,
            "id": dataset.ids[rows],
            "group": dataset.group_names[rows],
            "label": dataset.cases.target.decode(dataset.cases.labels[rows]),
            "role": np.where(np.isin(rows, cohort.development.rows), "development", "test"),
        }
    )
