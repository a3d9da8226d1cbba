"""The user's changes to the ranges that the methods search."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.errors import UserError, listing
from foldwise.methods import METHODS
from foldwise.methods.method import Method
from foldwise.runs.formats import RENAMED_HYPERPARAMETERS
from foldwise.search.space import Arm
from foldwise.settings import ModelOptions
from foldwise.vision.head import BAGS

_OF_CASES: dict[str, BaseDistribution] = {"bag": CategoricalDistribution(BAGS)}


def changed_ranges(options: ModelOptions) -> dict[str, BaseDistribution]:
    """The user's `[space]` and `--epochs`, checked."""
    known = {name: values for method in METHODS.values() for name, values in method.ranges.items()} | _OF_CASES
    limits = {name: ends for method in METHODS.values() for name, ends in method.limits.items()}
    if renamed := options.space.keys() & RENAMED_HYPERPARAMETERS.keys():
        name = min(renamed)
        raise UserError(f"[space] {name} is now called {RENAMED_HYPERPARAMETERS[name]}. Rename it in the config file.")
    if unknown := options.space.keys() - known.keys():
        raise UserError(f"Unknown key in [space]: {listing(sorted(unknown))}. It takes {listing(known, len(known))}.")
    given = options.space | ({"epochs": list(options.epochs)} if options.epochs else {})
    changed = {}
    for name, value in given.items():
        try:
            changed[name] = _range(value, known[name], limits.get(name, (0, math.inf)))
        except ValueError as error:
            raise UserError(f"Cannot search {name} = {value!r}: {error}") from None
    return changed


def arm(
    method: Method,
    model: str,
    changed: Mapping[str, BaseDistribution],
    weights: str = "",
    idle: Mapping[str, Any] | None = None,
    several: bool = False,
) -> Arm:
    """The default recipe is moved into the user's ranges. `several` says that a case may have several pictures."""
    ranges = {
        name: changed.get(name, values) for name, values in {**method.ranges, **(_OF_CASES if several else {})}.items()
    }
    ranges |= {name: CategoricalDistribution([value]) for name, value in (idle or {}).items()}
    recipe = method.default(weights or model) | {"bag": BAGS[0]}
    default = {name: _nearest(recipe[name], values) for name, values in ranges.items()}
    return Arm(ranges, default, {"method": method.name, "model": model}, method.cheap)


def describe_values(values: Iterable[Any]) -> str:
    return " or ".join(f"{value:.12g}" if isinstance(value, float) else str(value) for value in sorted(set(values)))


def describe(values: BaseDistribution) -> str:
    if isinstance(values, FloatDistribution | IntDistribution):
        span = f"{values.low:.12g} to {values.high:.12g}" + (" (log)" if values.log else "")
        return f"{values.low:.12g}" if values.single() else span
    assert isinstance(values, CategoricalDistribution)
    return " or ".join(map(str, values.choices))


def _range(value: Any, usual: BaseDistribution, limits: tuple[float, float]) -> BaseDistribution:
    """A value fixes a setting. `[low, high]` or `{low, high, log}` is a range, and a list of names a choice."""
    listed = list(value) if isinstance(value, list | tuple) else [value]
    if isinstance(usual, CategoricalDistribution):
        if not listed or any(choice not in usual.choices for choice in listed):
            raise ValueError(f"choose from {listing(usual.choices)}.")
        return CategoricalDistribution(listed)
    assert isinstance(usual, FloatDistribution | IntDistribution)
    log = usual.log
    if isinstance(value, Mapping) and value.keys() - {"log"} == {"low", "high"}:
        listed, log = [value["low"], value["high"]], bool(value.get("log", log))
    whole = isinstance(usual, IntDistribution)
    if len(listed) not in (1, 2) or any(type(end) not in ((int,) if whole else (int, float)) for end in listed):
        raise ValueError(f"give a {'whole ' * whole}number, [low, high] or {{low, high, log}}.")
    (low, high), (least, most) = (listed[0], listed[-1]), limits
    if not (least <= low <= high <= most and math.isfinite(high)):
        raise ValueError(f"it must lie between {least:g} and {most:g}, the lower end first.")
    if log and low == 0 < high:
        raise ValueError("a logarithmic range cannot start at 0. Write {low = 0, high = ..., log = false}.")
    return type(usual)(low, high, log=log and low < high)


def _nearest(value: Any, values: BaseDistribution) -> Any:
    if isinstance(values, FloatDistribution | IntDistribution):
        return min(max(value, values.low), values.high)
    assert isinstance(values, CategoricalDistribution)
    return value if value in values.choices else values.choices[0]
