"""The numbers of an analysis, as the tables that are written to CSV."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.stats.crossed import Interval, fit
from foldwise.study.conditions import Condition
from foldwise.study.contrasts import BONFERRONI, OUTCOMES, Contrast, family_of, primary
from foldwise.study.findings import by_pair

CONTRAST_COLUMNS = ["dataset", "model", "n", "outcome", "contrast", "method", "difference", "low", "high"]
PLOTTED = (*OUTCOMES, "accuracy")
AVERAGED = ["winning_score", "bias", "estimate", "bias_corrected", "coverage", "width", "fits", "seconds"]


def contrasts_sheet(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    rows = [
        (*contrast.key.values(), method, *interval)
        for contrast in contrasts
        for method, interval in contrast.intervals.items()
    ]
    return pd.DataFrame(rows, columns=CONTRAST_COLUMNS)


def protocols_sheet(conditions: Sequence[Condition], seed: int) -> pd.DataFrame:
    """Each protocol's means in each condition. Those that are plotted have limits too."""
    rows = []
    for condition in conditions:
        for protocol in condition.protocols:
            runs = condition.runs[condition.runs["protocol"] == protocol]
            row: dict[str, object] = {"metric": condition.metric, "protocol": protocol, "runs": len(runs)}
            for column in PLOTTED:
                table = condition.table(column, protocol)
                mean = primary(fit(table).interval(seed), table) if table.size else Interval(np.nan)
                row |= _spread(column, mean)
            rows.append({**condition.key, **row, **runs[AVERAGED].mean()})
    return pd.DataFrame(rows)


def paper_sheets(conditions: Sequence[Condition], contrasts: Sequence[Contrast]) -> dict[str, pd.DataFrame]:
    """The paper's tables and the fitted models, by file name. A table with nothing to show is empty."""
    return {
        "design": design_sheet(conditions),
        **{outcome: _outcome_sheet(contrasts, outcome) for outcome in OUTCOMES},
        "bonferroni": pd.DataFrame(
            each.key | _spread("difference", each.intervals[BONFERRONI]) for each in family_of(contrasts)
        ),
        "agreement": agreement_sheet(contrasts),
        "variances": pd.DataFrame(map(_variances, contrasts)),
    }


def design_sheet(conditions: Sequence[Condition]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **condition.key,
            "metric": condition.metric,
            "subsamples": condition.shape[0],
            "seeds": condition.shape[1],
            "protocols": len(condition.protocols),
            "runs": len(condition.runs),
            "missing": condition.missing,
        }
        for condition in conditions
    )


def agreement_sheet(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """How often the three pointwise intervals say the same of the sign, among the contrasts that have all three."""

    def rows() -> Iterator[dict[str, object]]:
        for outcome in OUTCOMES:
            for found in by_pair([each for each in contrasts if each.is_crossed], outcome).values():
                sides = [contrast.sides for contrast in found]
                yield {
                    "outcome": outcome,
                    "contrast": found[0].name,
                    "comparisons": len(found),
                    "all_exclude_zero": sides.count({-1}) + sides.count({1}),
                    "all_include_zero": sides.count({0}),
                    "disagree": sum(len(each) > 1 for each in sides),
                }

    return pd.DataFrame(rows())


def _outcome_sheet(contrasts: Sequence[Contrast], outcome: str) -> pd.DataFrame:
    """A row for each condition, with its contrasts side by side."""
    rows: dict[Condition, dict[str, object]] = {}
    for each in contrasts:
        if each.outcome == outcome:
            rows.setdefault(each.condition, {**each.condition.key}).update(_spread(each.name, each.shown))
    return pd.DataFrame(rows.values())


def _variances(contrast: Contrast) -> dict[str, object]:
    return {
        **contrast.key,
        "cells": np.isfinite(contrast.differences).sum(),
        "standard_error": contrast.fit.standard_error,
        "subsample_variance": contrast.fit.row_variance,
        "seed_variance": contrast.fit.column_variance,
        "residual_variance": contrast.fit.residual_variance,
    }


def _spread(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
