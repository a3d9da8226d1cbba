"""What is predicted, and how it is judged. No other package asks what kind of target it has."""

from collections.abc import Sequence

from foldwise.targets.binary import Binary
from foldwise.targets.cases import Cases
from foldwise.targets.classes import Classes
from foldwise.targets.findings import Findings
from foldwise.targets.grades import Grades
from foldwise.targets.measurement import Measurement
from foldwise.targets.metrics import METRICS
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Target

__all__ = ["METRICS", "TARGETS", "Cases", "Goal", "Rule", "Target", "target_of"]

TARGETS: tuple[type[Target], ...] = (Binary, Classes, Findings, Grades, Measurement)
"""The first of a task that suits is taken."""


def target_of(classes: Sequence[str], task: str = "classes", rare: Sequence[str] = ()) -> Target:
    """The target with these classes, in this order."""
    return next(kind for kind in TARGETS if kind.task == task and kind.suits(classes))(tuple(classes), tuple(rare))
