"""Tune an image classifier and get a performance estimate that holds on new patients."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldwise.errors import UserError
from foldwise.telemetry import disable_telemetry

if TYPE_CHECKING:
    from foldwise.api import Run, analyze, check, compare, load, run_study, tune
    from foldwise.estimator import SearchCV

__all__ = ["Run", "SearchCV", "UserError", "analyze", "check", "compare", "load", "run_study", "tune"]

disable_telemetry()


def __getattr__(name: str) -> Any:
    """Import on first use: `--help` needs none of it, and `SearchCV` no image library."""
    if name not in __all__:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    return getattr(import_module("foldwise.estimator" if name == "SearchCV" else "foldwise.api"), name)


def __dir__() -> list[str]:
    return __all__
