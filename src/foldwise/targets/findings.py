"""Several labels for each case, each of which is present, absent or unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.arrays import Floats, Ints, Labels, Tensors, Texts, library
from foldwise.errors import UserError, counted, listing
from foldwise.stats.folds import UNKNOWN, Fold, pool
from foldwise.stats.metric import Metric
from foldwise.targets.binary import Binary
from foldwise.targets.metrics import OF_CLASSES, averaged
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Objective, Remark, Target

_ONE = Binary(("absent", "present"))
_GAIN = 2**0.5
"""Two classes have two logits, which share their penalty. With this factor, one logit is penalised as they are."""


@dataclass(frozen=True)
class FindingRules(Rule):
    each: tuple[Rule, ...] = ()
    """The calibration and threshold of each label. With none, probabilities stay as they are."""

    def calibrated(self, predictions: Tensors) -> Tensors:
        if not self.each:
            return predictions
        stack = library(predictions).stack
        risks = [predictions[:, at] for at in range(len(self.each))]
        return stack([one.calibrated(stack([1 - p, p], 1))[:, 1] for one, p in zip(self.each, risks, strict=True)], 1)

    def decide(self, probabilities: Floats) -> Labels:
        return (probabilities >= np.array([one.threshold for one in self.each] or 0.5)).astype(np.int64)


class Findings(Target):
    task = "multilabel"
    rule_type = FindingRules
    figures = ("class_roc", "class_precision_recall", "label_calibration", "class_decision_curve")
    tables = ("labels",)

    def among(self, labels: Labels, groups: Ints, folds: int) -> Self:
        fewest = [min(len(np.unique(groups[own == value])) for value in (0, 1)) for own in labels.T]
        if max(fewest) < 2:
            raise UserError("No label is both present and absent in at least 2 groups. An estimate needs more cases.")
        folds = min(folds, max(fewest))
        return replace(self, rare=tuple(name for name, n in zip(self.classes, fewest, strict=True) if n < folds))

    def remarks(self) -> list[Remark]:
        text = (
            f"Too rare to estimate, being present or absent in fewer groups than there are folds: "
            f"{listing(self.rare, 20)}. The model predicts such a label, and the averages leave it out."
        )
        return [Remark(text, "Do not rely on it.")] * bool(self.rare)

    def encode(self, texts: Texts) -> Labels:
        """`a|?b` says that a is present, b unknown, and all others absent."""
        marks = {f"?{name}": (at, UNKNOWN) for at, name in enumerate(self.classes)}
        marks |= {name: (at, 1) for at, name in enumerate(self.classes)}
        labels = np.zeros((len(texts), len(self.classes)), np.int64)
        for row, text in enumerate(texts):
            for at, value in map(marks.__getitem__, filter(None, text.split("|"))):
                labels[row, at] = value
        return labels

    def decode(self, labels: Labels) -> Texts:
        said = ([f"{'?' * (own[at] < 0)}{self.classes[at]}" for at in np.flatnonzero(own)] for own in labels.tolist())
        return np.fromiter(map("|".join, said), object)

    def strata(self, labels: Labels) -> Ints:
        """A case's rarest label, or one more stratum if it has none."""
        rarity = np.where(labels == 1, self.counts(labels), len(labels) + 2)
        return np.column_stack([rarity, np.full(len(labels), len(labels) + 1)]).argmin(axis=1)

    def memberships(self, labels: Labels) -> tuple[Ints, Ints]:
        cases, strata = np.nonzero(np.column_stack([labels == 1, labels == 0, (labels == UNKNOWN).all(axis=1)]))
        return cases, strata

    def counts(self, labels: Labels) -> Ints:
        return (labels == 1).sum(axis=0)

    def goals(self, labels: Labels, smoothing: float, balanced: bool) -> Floats:
        """The weights of the present side of each label, and then those of the absent side."""
        present, absent = labels == 1, labels == 0
        weights = (present | absent).astype(np.float32)
        if balanced:
            sizes = np.where(present, present.sum(axis=0), absent.sum(axis=0))
            weights *= weights.sum(axis=0) / 2 / np.maximum(sizes, 1)
        share = present * (1 - smoothing) + smoothing / 2
        return np.hstack([weights * share, weights * (1 - share)]).astype(np.float32)

    def loss(self, logits: Tensors, goals: Tensors) -> Tensors:
        torch = library(logits)
        sides = torch.nn.functional.logsigmoid(_GAIN * torch.cat([logits, -logits], dim=1))
        return -(sides * goals).sum() / len(logits)

    def objective(self, labels: Labels, balanced: bool) -> Objective:
        present, absent = np.split(self.goals(labels, 0, balanced).T / np.float32(len(labels)), 2)

        def evaluate(logits: Floats) -> tuple[float, Floats]:
            odds = _GAIN * logits
            value = ((present + absent) * np.logaddexp(0, odds) - present * odds).sum(dtype=np.float64)
            return float(value), _GAIN * ((present + absent) * self.link(logits) - present)

        odds = np.maximum(present.sum(axis=1), 1e-9) / np.maximum(absent.sum(axis=1), 1e-9)
        return Objective(evaluate, np.log(odds) / _GAIN, 0.25)

    def link(self, logits: Tensors) -> Tensors:
        """The logistic function, in a form that cannot overflow."""
        both = library(logits)
        below = both.exp(both.clip(_GAIN * logits, None, 0))
        return below / (below + both.exp(both.clip(-_GAIN * logits, None, 0)))

    @cached_property
    def metrics(self) -> Mapping[str, Metric]:
        scored = tuple(at for at, name in enumerate(self.classes) if name not in self.rare)
        return {name: averaged(metric, scored) for name, metric in OF_CLASSES.items()}

    @property
    def tie_breaker(self) -> Metric:
        return self.metrics["log_loss"]

    @property
    def parts(self) -> Mapping[str, Target]:
        return dict.fromkeys(self.classes, _ONE)

    def check(self, goal: Goal) -> None:
        """Each label has a threshold of its own."""

    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        rules = []
        for output in range(len(self.classes)):
            known = [fold.against_rest(output) for fold in folds]
            label_goal = replace(goal, uncalibrated=frozenset([0] if output in goal.uncalibrated else []))
            rules.append(
                _ONE.learn_rule(known, label_goal) if len(set(pool(known).labels)) == 2 else Rule(threshold=0.5)
            )
        return FindingRules(each=tuple(rules))

    def find_harmful_calibrations(self, raw: Fold, calibrated: Fold, goal: Goal) -> frozenset[int]:
        return frozenset(
            output
            for output in raw.judged.tolist()
            if _ONE.find_harmful_calibrations(raw.against_rest(output), calibrated.against_rest(output), goal)
        )

    def remove_offsets(self, folds: Sequence[Fold]) -> list[Fold]:
        adjusted = [replace(fold, probabilities=fold.probabilities.copy()) for fold in folds]
        for output in pool(folds).judged:
            labelled = [fold for fold in adjusted if (fold.labels[:, output] != UNKNOWN).any()]
            binary_folds = _ONE.remove_offsets([fold.against_rest(output) for fold in labelled])
            for fold, binary_fold in zip(labelled, binary_folds, strict=True):
                fold.probabilities[fold.labels[:, output] != UNKNOWN, output] = binary_fold.probabilities[:, 1]
        return adjusted

    def find_constant_decisions(self, fold: Fold) -> list[str]:
        return [
            f"{name}: {_ONE.classes[decisions[0]]}"
            for name, decisions in zip(self.classes, fold.predicted.T, strict=True)
            if name not in self.rare and len(set(decisions)) == 1
        ]

    def doubts(self, fold: Fold) -> Floats:
        """That of its least likely label."""
        return (np.abs(fold.labels - fold.probabilities) * (fold.labels != UNKNOWN)).max(axis=1)

    def errors(self, fold: Fold) -> tuple[Floats, Ints]:
        wrong = np.abs(fold.labels - fold.probabilities) * ((fold.labels != UNKNOWN) & (fold.predicted != fold.labels))
        return wrong.max(axis=1), wrong.argmax(axis=1)

    def mistake(self, case: Fold, output: int) -> tuple[str, str, str]:
        true, called = (
            f"{self.classes[output]}: {_ONE.classes[own[0, output]]}" for own in (case.labels, case.predicted)
        )
        return true, called, f"{case.probabilities[0, output]:.3f}"

    @property
    def title(self) -> str:
        return counted(len(self.classes), "label")

    @property
    def loss_name(self) -> str:
        return "the binary cross-entropy of each label that was known"

    def averaging(self, metric: Metric) -> str:
        return "macro average over the labels"

    def calibration_sentence(self, rule: Rule, metric: Metric) -> str:
        assert isinstance(rule, FindingRules)
        fitted = max(rule.each, key=lambda one: one.calibration != Rule().calibration)
        return f"Each label was treated separately. {_ONE.calibration_sentence(fitted, metric)}"

    def decision_sentence(self, rule: Rule, goal: Goal) -> str:
        at = "a probability of its own" if goal.sensitivity or goal.specificity else "a probability of 0.5"
        return f"Each label was called present from {at}, {_ONE.threshold_origin(goal)}."
