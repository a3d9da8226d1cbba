"""How far some work has come."""

import time
from dataclasses import dataclass


@dataclass
class Tally:
    """A display may read it at any time."""

    planned: int = 0
    done: int = 0
    pending: int = 0
    seconds: float = 0.0
    """The workers' time in the fits that are done."""
    workers: int = 1
    best: tuple[int, float] | None = None
    """The number and score of the leading trial."""
    direction: int = 0
    """1 to follow the highest score, -1 the lowest, and 0 none."""
    deadline: float | None = None
    """On the clock of `time.monotonic`."""

    def seconds_left(self) -> float:
        needed = self.seconds_for(max(0, self.planned - self.done))
        return needed if self.deadline is None else min(needed, max(0, self.deadline - time.monotonic()))

    def seconds_for(self, fits: int) -> float:
        return self.seconds / max(1, self.done) * fits / self.workers
