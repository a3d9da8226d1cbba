"""What a finished run says about itself: the content of result.json and settings.json."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from foldwise.data.inputs import Inputs
from foldwise.data.preprocessing import PreprocessingConfig
from foldwise.runs.formats import FORMAT
from foldwise.search.scores import Breakdown, CurvePoint, Nested, SampleSize
from foldwise.settings import DataOptions, several
from foldwise.stats.bootstrap import Estimate
from foldwise.stats.metric import Metric
from foldwise.targets.stored import Delivered


class Test(Breakdown):
    """The final model on cases that played no part in its making."""

    name: str
    checksum: str
    """Of the images with their ids and labels."""
    n_images: int
    n_cases: int
    n_groups: int
    counts: dict[str, int]
    value: float
    low: float
    high: float
    accuracy: float | None
    aee: float
    """The distance of the winning score from `value`."""
    aee_corrected: float
    """The distance of the estimate from `value`."""
    uncalibrated_brier: float | None
    unfamiliar: float | None = None
    """The share of cases that look unlike the development data. Only `evaluate` finds it, and not in format 1."""
    runs_scored: int
    """The distinct runs that this user had scored on these images by then, this one included."""
    predictions: str
    """The file in the run folder."""


class Shortcut(BaseModel):
    """Something other than anatomy that tells the classes apart, with its AUROC on the run's own folds."""

    name: str
    value: float
    low: float
    high: float
    adjusted: Estimate | None
    """The model's AUROC among images that are alike in it. None where the two cannot be told apart."""
    rivals: bool
    """Whether it does about as well as the model."""


class Result(Delivered):
    format: int = FORMAT
    counts: dict[str, int]
    n_images: int
    n_cases: int
    n_groups: int
    inputs: Inputs = Inputs()
    preprocessing: PreprocessingConfig | None = None
    """As in the model. Formats 1 and 2 lack it."""
    metric: str
    effort: str | None = None
    """None unless the model is a blend."""
    left_out: list[dict[str, str]] = []
    """The `method` and `model` of what a time limit kept out of the blend."""
    protocol: str
    folds: int
    population_folds: int = 0
    """The folds across all sites from which the calibration and the threshold come. 0 where none were needed."""
    racing: bool
    """False in a race on given folds, where every trial runs every fold."""
    trials: int
    """Those that ran: a time limit can make them fewer than were asked for."""
    best_trial: int
    best_params: dict[str, Any]
    winning_score: float
    """The validation score that the winner was chosen on. Optimistic."""
    fold_scores: dict[str, float]
    """The parts of `winning_score`, by fold number or site."""
    fits: int
    curve_fits: int = 0
    """Those of the learning curve, besides `fits`."""
    estimate: Estimate
    learning_curve: list[CurvePoint] | None = None
    sample_sizes: list[SampleSize] = []
    shortcuts: list[Shortcut] | None = None
    """Those that beat chance, the best first. None in format 1, which did not look."""
    covariates_only: Estimate | None = None
    images_only: Estimate | None = None
    added_value: Estimate | None = None
    """The lead of the delivered model over the clinical variables alone: positive when the images help."""
    gain: Estimate | None
    """Over the default recipe, positive when better. All zero if that was kept, None if it was not tried."""
    margin: float
    """By how many standard errors a challenger had to lead."""
    widening: float
    """Of the bootstrap's standard error: measured with the learning curve, or else assumed."""
    development: Breakdown
    """From the winner's validation predictions, each calibrated and thresholded without its own fold.

    Only `metrics` is corrected for selection.
    """
    model_id: str
    """A hash of the weights, the calibration and the threshold."""
    nested: Nested | None
    test: Test | None
    external: list[Test] = []
    """Added by `evaluate`."""
    space: list[dict[str, Any]]
    """For each learner: `method`, `model`, `weights` (their full name), `licence`, `size`, `ranges` and `default`."""
    device: str
    fit_seconds: float
    software: dict[str, str]

    @property
    def measure(self) -> Metric:
        """The metric that `metric` names."""
        return self.target.metrics[self.metric]

    @property
    def unit(self) -> str:
        return self.inputs.unit


class Settings(BaseModel):
    """The options that a run was made with, as a record. Today's defaults and limits have no say in it."""

    model_config = ConfigDict(extra="allow")

    data: Path
    positive: list[str]
    window: tuple[float, float] | None
    site: str | None
    fold: str | None
    subgroup: list[str]
    test: Path | None
    test_fraction: float | None
    sample: int | None
    protocol: str
    trials: int
    repeats: int
    sampler: str
    final: str
    seed: int
    weights: Path | None
    size: int
    batch_size: int
    crop: float
    flip: str
    normalize: str
    class_weight: str
    freeze: float
    warmup: float
    sensitivity: float | None
    specificity: float | None
    thumbnails: bool
    width: float | None = None

    def for_reading(self) -> DataOptions:
        """To read the run's data again, or new data in the same way."""
        stored: dict[str, Any] = {name: value for name, value in self if name in DataOptions.model_fields}
        stored |= {name: Path(stored[name]) for name in ("images", "metadata") if stored.get(name)}
        stored |= {name: several(stored.get(name)) for name in ("id", "label", "covariate")}
        return DataOptions.model_construct(**stored)
