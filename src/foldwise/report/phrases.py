"""Phrases that the page and the methods share."""

from collections.abc import Mapping
from typing import Any

from foldwise.errors import joined
from foldwise.methods import METHODS
from foldwise.targets import METRICS


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def metric_title(name: str) -> str:
    """A table from another tool may name a metric that foldwise lacks."""
    return METRICS[name].title if name in METRICS else name


def learner(params: Mapping[str, Any]) -> str:
    if params["method"] == "blend":
        return f"a blend on {joined(params['model'].split(' + '))}"
    return METHODS[params["method"]].title(params["model"])


def setting(value: object) -> str:
    """Three significant digits, with no exponent on large numbers."""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def settings(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in params.items() if name not in ("method", "model"))
