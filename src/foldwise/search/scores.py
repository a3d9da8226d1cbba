"""The figures that assessing a search gives, as result.json holds them."""

from typing import Any

from pydantic import BaseModel

from foldwise.stats.bootstrap import Estimate


class Subgroup(BaseModel):
    column: str
    name: str
    n_images: int
    """Or cases, where a case is more than one image."""
    n_groups: int
    score: Estimate | None
    """By the run's metric. None where the subgroup lacks a class that the metric needs."""


class OneLabel(BaseModel):
    """One of several labels, by itself. Not corrected for selection."""

    n_present: int
    n_known: int
    metrics: dict[str, Estimate]
    operating_point: dict[str, Estimate | None] | None


class Breakdown(BaseModel):
    """A closer look at one set of predictions."""

    metrics: dict[str, Estimate]
    """Every metric of the target that the cases allow, for the calibrated model with its threshold."""
    operating_point: dict[str, Estimate | None] | None
    """sensitivity, specificity, ppv and npv. For a measurement, its prediction intervals' `coverage`. Else None."""
    per_group: Estimate | None
    """The run's metric with the probabilities of each group's images of one label averaged, where there are several."""
    subgroups: list[Subgroup]
    labels: dict[str, OneLabel] = {}
    baseline: dict[str, Estimate] = {}
    """For a measurement, the metrics of predicting the development median for everyone."""
    constant_decisions: list[str] = []
    """What the delivered model predicts for every one of these cases, if it never predicts anything else."""


class Size(BaseModel):
    n: int
    """Cases."""
    n_groups: int


class CurvePoint(Size):
    """The score to expect of a model that is developed on so many."""

    value: float
    low: float
    high: float
    forecast: bool
    """Whether it lies beyond the data."""


class SampleSize(Size):
    """What the estimate's interval needs to be this wide."""

    width: float


class OuterFold(BaseModel):
    fold: int
    sites: list[str] | None
    n_images: int
    score: float
    winning_score: float
    best_params: dict[str, Any]


class Nested(BaseModel):
    """Estimates the procedure at `share` of the data, not the final model."""

    value: float
    low: float
    high: float
    folds: list[OuterFold]
    spread: float
    """The standard deviation of the folds' scores."""
    gap: float
    """The mean inner winning score minus `value`."""
    share: float
