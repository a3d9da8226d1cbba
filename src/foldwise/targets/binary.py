"""Two classes, of which the second is the positive one, and a threshold between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.arrays import Floats, Ints
from foldwise.errors import UserError
from foldwise.stats.bootstrap import Estimate, proportion
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric
from foldwise.targets.classes import Classes
from foldwise.targets.polarity import positive_of
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Remark


class Binary(Classes):
    figures = ("roc", "precision_recall", "risk_calibration", "risks", "decision_curve", "confusion")
    tables = ("operating_point",)

    @classmethod
    def suits(cls, classes: Sequence[str]) -> bool:
        return len(classes) == 2

    def ordered(self) -> Self:
        return replace(self, classes=self.classes[::-1]) if positive_of(*self.classes) == self.classes[0] else self

    def remarks(self) -> list[Remark]:
        text = f"{self.classes[1]!r} counts as the positive class"
        if positive_of(*self.classes):
            return [Remark(f"{text}.", "--positive chooses otherwise.")]
        advice = "If it is not the finding, sensitivity and specificity are swapped: name the finding with --positive."
        return [Remark(f"{text}, only because it is the later name.", advice)]

    def check(self, goal: Goal) -> None:
        has_aim = goal.sensitivity or goal.specificity
        if (has_aim or goal.metric.one_sided) and not positive_of(*self.classes):
            raise UserError(
                f"The {'threshold' if has_aim else 'metric'} depends on which of {self.classes[0]!r} and "
                f"{self.classes[1]!r} is the finding, and their names do not say. Name it with --positive."
            )

    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        calibration, cases = super().learn_rule(folds, goal).calibration, pool(folds)
        return Rule(calibration, _threshold(calibration(cases.probabilities)[:, 1], cases.labels, goal))

    def operating_point(self, folds: Sequence[Fold], seed: int) -> dict[str, Estimate | None]:
        cases = pool(folds)
        labels, predicted = cases.labels, cases.predicted
        among = {"sensitivity": labels == 1, "specificity": labels == 0, "ppv": predicted == 1, "npv": predicted == 0}
        return {name: proportion((labels == predicted)[some], cases.groups[some], seed) for name, some in among.items()}

    @property
    def title(self) -> str:
        return f"{self.classes[1]} against {self.classes[0]}"

    def averaging(self, metric: Metric) -> str:
        return ""

    def calibration_name(self, rule: Rule) -> str:
        return "Platt scaling" if rule.calibration.intercepts else "temperature scaling"

    def decision_sentence(self, rule: Rule, goal: Goal) -> str:
        called = f"A case was called “{self.classes[1]}” at a probability of {rule.threshold:.3g} or more"
        return f"{called}, {self.threshold_origin(goal)}."

    def threshold_origin(self, goal: Goal) -> str:
        for name, aim in (("sensitivity", goal.sensitivity), ("specificity", goal.specificity)):
            if aim:
                return f"chosen on the winner's validation predictions for a {name} of {100 * aim:g}%"
        return "a threshold that was fixed beforehand"


def _threshold(risks: Floats, labels: Ints, goal: Goal) -> float:
    """A new case falls below the k-th of n old ones with probability k / (n + 1), which is Weibull's quantile."""
    if goal.sensitivity and (labels == 1).any():
        return float(np.quantile(risks[labels == 1], 1 - goal.sensitivity, method="weibull"))
    if goal.specificity and (labels == 0).any():
        return float(np.nextafter(np.quantile(risks[labels == 0], goal.specificity, method="weibull"), 2))
    return 0.5
