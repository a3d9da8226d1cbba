"""The questions that every target answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from foldwise.arrays import Floats, Ints, Labels, Tensors, Texts
from foldwise.errors import UserError, listing
from foldwise.stats.bootstrap import Estimate
from foldwise.stats.folds import Fold
from foldwise.stats.metric import Metric
from foldwise.targets.rules import Goal, Rule


class Objective(NamedTuple):
    """The loss of a linear head on some cases, for a solver."""

    evaluate: Callable[[Floats], tuple[float, Floats]]
    """From logits (outputs, cases) to the loss and its gradient in them."""
    start: Floats
    """The best constant logits."""
    curvature: float
    """Roughly the loss's second derivative in a logit."""


class Remark(NamedTuple):
    """What a user should know about how the labels were understood."""

    text: str
    advice: str


@dataclass(frozen=True)
class Target(ABC):
    classes: tuple[str, ...]
    """The name of each of a model's outputs."""
    rare: tuple[str, ...] = ()
    """Outputs with too few cases to estimate. They are predicted, and left out of every average."""

    task: ClassVar[str]
    """Its value of `--task`."""
    rule_type: ClassVar[type[Rule]] = Rule
    every_stratum: ClassVar[bool] = False
    """Whether a fold can be scored only if it holds each stratum. Otherwise two will do."""
    mistake_detail: ClassVar[str] = "Probability"
    figures: ClassVar[tuple[str, ...]]
    tables: ClassVar[tuple[str, ...]]
    """The report's figures and tables that suit it, by their names in `report`."""

    # Labels

    @classmethod
    def suits(cls, classes: Sequence[str]) -> bool:
        return True

    def ordered(self) -> Self:
        """The same target, with its classes in the order that their names call for."""
        return self

    def remarks(self) -> list[Remark]:
        return []

    def among(self, labels: Labels, groups: Ints, folds: int) -> Self:
        """The same target, as far as these development cases can estimate it."""
        return self

    @abstractmethod
    def encode(self, texts: Texts) -> Labels: ...

    @abstractmethod
    def decode(self, labels: Labels) -> Texts: ...

    @abstractmethod
    def strata(self, labels: Labels) -> Ints:
        """One stratum for each case. A subsample holds them in proportion."""

    def memberships(self, labels: Labels) -> tuple[Ints, Ints]:
        """Cases and their strata, where a case may be in several. Every fold gets its share of each."""
        return np.arange(len(labels)), self.strata(labels)

    @abstractmethod
    def counts(self, labels: Labels) -> Ints:
        """The cases of each of `classes`."""

    # Learning

    def units(self, labels: Labels) -> tuple[float, float]:
        """The shift and the scale that turn a head's logits, learned from these labels, into the user's units."""
        return 0.0, 1.0

    @abstractmethod
    def goals(self, labels: Labels, smoothing: float, balanced: bool) -> Floats:
        """A row for each case that `loss` holds the logits to. The loss is linear in them, so they can be mixed."""

    @abstractmethod
    def loss(self, logits: Tensors, goals: Tensors) -> Tensors:
        """The mean over a batch of tensors."""

    @abstractmethod
    def objective(self, labels: Labels, balanced: bool) -> Objective:
        """The same loss, in NumPy."""

    @abstractmethod
    def link(self, logits: Tensors) -> Tensors:
        """From logits (cases, outputs) to uncalibrated predictions."""

    # Judging

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, Metric]:
        """All that are reported for it. The first is the default."""

    @property
    @abstractmethod
    def tie_breaker(self) -> Metric:
        """A smooth metric. It ranks trials whose scores are equal, and weighs a blend's members."""

    def metric(self, name: str | None) -> Metric:
        if name and name not in self.metrics:
            raise UserError(
                f"The metric {name} does not suit these labels ({self.title}). Choose from {listing(self.metrics)}, "
                "or say with --task what the labels are: kappa needs ordinal, and mae, rmse and r2 need regression."
            )
        return self.metrics[name or next(iter(self.metrics))]

    @property
    def ranked(self) -> "Target":
        """The target that has an AUROC, for the search for shortcuts. `as_ranked` gives its predictions."""
        return self

    def as_ranked(self, fold: Fold, development: Labels) -> Fold:
        return fold

    @property
    def parts(self) -> Mapping[str, "Target"]:
        """The targets of two classes that it consists of, one for each output, if each has figures of its own."""
        return {}

    def baseline(self, fold: Fold) -> Fold | None:
        """What would be predicted for these decided cases with no model, where a score means little without that."""
        return None

    # Deciding

    def check(self, goal: Goal) -> None:
        """Refuse a goal that cannot be met, or that depends on something that is not known."""
        if goal.sensitivity or goal.specificity:
            raise UserError("--sensitivity and --specificity need two classes. Name the positive ones with --positive.")

    @abstractmethod
    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        """The calibration and threshold, from validation predictions."""

    def fit_interval(self, rule: Rule, folds: Sequence[Fold]) -> Rule:
        """Return `rule` with its prediction interval, if it has one, fitted to its errors on these raw predictions."""
        return rule

    def find_harmful_calibrations(self, raw: Fold, calibrated: Fold, goal: Goal) -> frozenset[int]:
        """Return `Goal.uncalibrated`, from raw and cross-fitted predictions for the same cases."""
        metric = self.metrics.get("brier", goal.metric)
        return frozenset([0] if metric.sign * (metric([calibrated]) - metric([raw])) < 0 else [])

    @abstractmethod
    def remove_offsets(self, folds: Sequence[Fold]) -> list[Fold]:
        """Calibrate raw predictions with one slope, and for each fold the intercept that fits its own labels."""

    def find_constant_decisions(self, fold: Fold) -> list[str]:
        """Return what was predicted for every one of these decided cases, if all got the same."""
        return [str(self.called(fold)[0])] if len(np.unique(fold.predicted)) == 1 else []

    def operating_point(self, folds: Sequence[Fold], seed: int) -> dict[str, Estimate | None] | None:
        """What its decisions achieve, where one threshold or interval makes them."""
        return None

    def by_group(self, fold: Fold, rule: Rule) -> Fold:
        """One case for each group, with its mean predictions. A group with several labels is one case for each."""
        cells = np.column_stack([fold.groups, fold.labels])
        _, first, member, sizes = np.unique(cells, return_index=True, return_inverse=True, return_counts=True, axis=0)
        means = np.zeros((len(first), len(self.classes)))
        np.add.at(means, member.ravel(), fold.probabilities / sizes[member.ravel(), None])
        return replace(fold[first], probabilities=means, decisions=rule.decide(means))

    # Showing

    def columns(self, predictions: Floats) -> dict[str, Any]:
        """Predictions as the columns of a table."""
        return {f"p_{name}": column for name, column in zip(self.classes, predictions.T, strict=True)}

    def read_columns(self, table: Mapping[str, Any]) -> Floats:
        return np.column_stack([table[f"p_{name}"] for name in self.classes])

    def answers(self, predictions: Floats, rule: Rule) -> dict[str, Any]:
        """The columns that `predict` gives, from calibrated predictions."""
        return {"predicted": self.decode(rule.decide(predictions)), **self.columns(predictions)}

    def called(self, fold: Fold) -> Texts:
        """What was predicted for decided cases, as a table shows it."""
        return self.decode(fold.predicted)

    @abstractmethod
    def doubts(self, fold: Fold) -> Floats:
        """How hard each decided case's label is to believe, given its prediction."""

    @abstractmethod
    def errors(self, fold: Fold) -> tuple[Floats, Ints]:
        """How badly each decided case is wrong, with 0 for right, and the output that it is most wrong in."""

    @abstractmethod
    def mistake(self, case: Fold, output: int) -> tuple[str, str, str]:
        """In words: one case's label, its prediction, and what `mistake_detail` names."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What is told from what."""

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """Completes "The model minimised ..."."""

    def describe(self, counts: Mapping[str, int], most: int = 10) -> str:
        """The labels of some cases, to stand in brackets."""
        return listing((f"{name}: {count:,}" for name, count in counts.items()), most)

    def averaging(self, metric: Metric) -> str:
        """How the metric is combined over classes, or nothing."""
        return ""

    @abstractmethod
    def calibration_sentence(self, rule: Rule, metric: Metric) -> str: ...

    @abstractmethod
    def decision_sentence(self, rule: Rule, goal: Goal) -> str: ...
