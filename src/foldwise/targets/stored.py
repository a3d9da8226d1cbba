"""A target and its rule, as result.json and model.json both hold them."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, TypeAdapter

from foldwise.settings import Task
from foldwise.stats.calibration import Calibration
from foldwise.targets import Rule, Target, target_of


class Delivered(BaseModel):
    task: Task = "classes"
    classes: list[str]
    rare: list[str] = []
    """The labels that were too rare to estimate."""
    calibration: Calibration = Calibration()
    threshold: float | None = None
    """With two classes, the calibrated probability from which a case is positive. None picks the likeliest class."""
    decision: dict[str, Any] = {}
    """The rest of the rule, for the tasks that have more: each label's own, the cuts between grades, or a margin."""

    @property
    def target(self) -> Target:
        return target_of(self.classes, self.task, self.rare)

    @property
    def rule(self) -> Rule:
        fields = {"calibration": self.calibration, "threshold": self.threshold, **self.decision}
        return TypeAdapter(self.target.rule_type).validate_python(fields)


def delivered(target: Target, rule: Rule) -> dict[str, Any]:
    """The fields of `Delivered`."""
    decision = asdict(rule)
    common = {name: decision.pop(name) for name in ("calibration", "threshold")}
    return {"task": target.task, "classes": target.classes, "rare": target.rare, "decision": decision, **common}
