"""Self-contained HTML pages, and how numbers read on them.

A page's template extends `base.html` and imports `parts.html`. Every value is escaped, so users' text stays text.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from foldwise.errors import counted
from foldwise.report.style import data_uri
from foldwise.stats.bootstrap import digits_for

MISSING = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class PageCell:
    """A table cell with more than plain text."""

    text: str
    detail: str = ""
    """Smaller and below the text: an interval, or a count."""
    strong: bool = False


@dataclass(frozen=True)
class PageTable:
    """Text in rows. The template macro `table` shows it."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | PageCell]]
    labels: int = 1
    """This many leading columns hold words, and the rest hold numbers."""
    sections: Sequence[str] = ()
    """If given, a heading for each row. It is printed where it changes."""


def number(value: float | None, digits: int = 3, signed: bool = False) -> str:
    if value is None or math.isnan(value):
        return MISSING
    return f"{value:{'+' if signed and value else 'z'},.{digits}f}".replace("-", MINUS)


def amount(value: float | None, size: float) -> str:
    """With the decimals that suit values of this size, which for a share are three."""
    return number(value, digits_for(size))


def percent(value: float | None, digits: int = 0) -> str:
    return MISSING if value is None or math.isnan(value) else f"{number(100 * value, digits)}%"


def interval(low: float, high: float, digits: int = 3, signed: bool = False) -> str:
    """The limits in brackets, or nothing if there are none."""
    return "" if math.isnan(low) else f"[{number(low, digits, signed)}, {number(high, digits, signed)}]"


def decimals(*values: float) -> int:
    """Three, or four if three would show one of these as a zero that it is not."""
    return 4 if any(0 < abs(value) < 0.0005 for value in values) else 3


def render(template: str, **values: object) -> str:
    """Fill a template from `report/templates`. The functions above are its filters: `{{ x | number(2) }}`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foldwise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, interval=interval, counted=counted, data_uri=data_uri)
    return environment.get_template(template).render(version=version("foldwise"), **values)
