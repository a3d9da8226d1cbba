"""What reading the data brings to light. The terminal, `check`, data.json and the report all show the same list."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Level = Literal["note", "excluded", "warning", "stop"]


@dataclass(frozen=True)
class Finding:
    level: Level
    """`excluded` accounts for images that were left out, `warning` threatens the estimate, and `stop` ends a run."""
    code: str
    text: str
    """A sentence of fact. It goes into reports, so it names no image or patient unless it is a `stop`."""
    advice: str = ""
    """What the user can do about it. The methods text leaves this out."""
    ids: tuple[str, ...] = ()
    """The images or files that it is about."""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


def finding(level: Level, code: str, text: str, advice: str = "", ids: Iterable[str] = ()) -> Finding:
    return Finding(level, code, text, advice, tuple(ids))
