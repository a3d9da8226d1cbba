"""Tables of results, from foldwise or from any other tool, checked and joined into one."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from foldwise.data.numbers import read_number
from foldwise.data.sheets import Row, read_sheet
from foldwise.errors import UserError, counted, listing
from foldwise.study.conditions import KNOWN_PROTOCOLS
from foldwise.targets import METRICS
from foldwise.text import column_key, fold, is_empty, spellings, value_key

RUN = ["dataset", "model", "n", "subsample", "seed", "protocol"]
SCORES = ["winning_score", "test"]
OPTIONAL = ["estimate", "low", "high", "accuracy", "fits", "seconds"]

_PROTOCOLS = {"f": "holdout", "r": "reshuffle", "c": "cv", **{name: name for name in KNOWN_PROTOCOLS}}
_METRICS = {"": "auroc", **{column_key(name): name for name in METRICS}}
_SHARES = [name for name, metric in METRICS.items() if metric.scale.limits == (0, 1)]
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "-")


def read_results(paths: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """One row for each finished run, with every column, and notes on the rows that were left out."""
    if not paths:
        raise UserError("Give at least one table of results, such as a study's results.csv.")
    rows = pd.DataFrame(run for path in paths for run in _runs(path))
    for column in ("dataset", "model", "protocol"):
        rows[column] = rows[column].map(value_key).map(spellings(rows[column]))
    _check_metrics(rows)

    unfinished = rows[SCORES].isna().any(axis="columns")
    if unfinished.all():
        raise UserError(
            "No run has both a winning_score and a test score. Analyse runs that were scored on a test set."
        )
    repeated = rows.duplicated([*RUN, *SCORES, *OPTIONAL]) & ~unfinished
    results = rows[~unfinished & ~repeated]
    _check_distinct(results)
    notes = [
        f"Left out {counted(which.sum(), 'row')} {reason}: {listing(rows['place'][which], most=3)}."
        for which, reason in ((unfinished, "without a winning or test score"), (repeated, "already listed"))
        if which.any()
    ]
    return results.drop(columns="place").sort_values(RUN, ignore_index=True), notes


def _runs(path: Path) -> Iterator[dict[str, object]]:
    table = read_sheet(path)
    if absent := [column for column in (*RUN, *SCORES) if column_key(column) not in table.columns]:
        raise UserError(
            f"{path.name} lacks {counted(len(absent), 'column')}: {listing(absent)}. It has "
            f"{listing(table.columns.values(), most=20)}. A table of results needs {listing([*RUN, *SCORES])}."
        )
    # Scores are too small to have thousands, so they show which mark this table has for decimals.
    decimal = "," if any("," in _text(row, column) for row in table.rows for column in SCORES) else "."
    for row in table.rows:
        # Studies all call their table results.csv, so only its path tells one from another.
        yield _run(Row(row.cells, row.place.removesuffix(path.name) + str(path)), decimal)


def _run(row: Row, decimal: str) -> dict[str, object]:
    names = {column: _text(row, column) for column in RUN}
    if empty := [column for column, name in names.items() if not name]:
        raise UserError(f"In {row.place}, nothing is given for {listing(empty)}. Fill that in, or delete the row.")
    numbers = {column: _number(row, column, decimal) for column in ("n", *SCORES, *OPTIONAL)}
    if not (numbers["n"] >= 1 and numbers["n"].is_integer()):
        raise UserError(f"In {row.place}, n is {names['n']!r}. Give the sample size as a whole number of cases.")
    metric = _METRICS.get(column_key(_text(row, "metric")), fold(_text(row, "metric")))
    for column in ["accuracy", *SCORES, "estimate"] if metric in _SHARES else ["accuracy"]:
        if numbers[column] < 0 or numbers[column] > 1:
            raise UserError(
                f"In {row.place}, {column} is {_text(row, column)}, but must lie between 0 and 1. Write 84% as 0.84, "
                "or name another metric than AUROC, such as log_loss, in a column called metric."
            )
    return {
        **names,
        **numbers,
        "n": int(numbers["n"]),
        "subsample": value_key(names["subsample"]),
        "seed": value_key(names["seed"]),
        "protocol": _PROTOCOLS.get(column_key(names["protocol"]), names["protocol"]),
        "metric": metric,
        "place": row.place,
    }


def _text(row: Row, column: str) -> str:
    return row.cells.get(column_key(column), "")


def _number(row: Row, column: str, decimal: str) -> float:
    """The cell as a spreadsheet would read it, or NaN if it is blank."""
    text = _text(row, column)
    if is_empty(text) or text.casefold() in _BLANKS:
        return math.nan
    if not math.isnan(value := read_number(" ".join(text.removesuffix("%").split()), decimal)):
        return value / 100 if text.endswith("%") else value
    raise UserError(
        f"In {row.place}, {column} is {text!r}. Write a number such as 0{decimal}84, with the same decimal mark "
        "throughout, or leave the cell empty."
    )


def _check_metrics(rows: pd.DataFrame) -> None:
    for dataset, metrics in rows.groupby("dataset")["metric"].unique().items():
        if len(metrics) > 1:
            raise UserError(
                f"The runs on {dataset} are scored in different metrics: {listing(metrics)}. Analyse each metric on "
                "its own. A row that names no metric counts as auroc."
            )


def _check_distinct(results: pd.DataFrame) -> None:
    clashes = results[results.duplicated(RUN, keep=False)]
    if len(clashes):
        run, rows = next(iter(clashes.groupby(RUN)))
        which = listing(f"{column} {value}" for column, value in zip(RUN, run, strict=True))
        raise UserError(
            f"The same run ({which}) has different results in {listing(rows['place'])}. "
            "Keep one, or give separate studies different dataset or model names."
        )
