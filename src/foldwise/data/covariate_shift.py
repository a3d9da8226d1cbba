"""Finds clinical variables whose values in new data lie outside what a model learned from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Bools
from foldwise.errors import counted
from foldwise.targets.variables import Variables

_SYSTEMATIC_SHARE = 0.25
"""If more of a variable's values are out of range, its unit or coding differs, and so the others are wrong too."""
_MIN_SYSTEMATIC_COUNT = 3


class CovariateShift(NamedTuple):
    text: str
    """It names the variable and no patient's value."""
    is_affected: Bools
    """For each case."""
    is_systematic: bool


def find_covariate_shifts(variables: Variables) -> Iterator[CovariateShift]:
    """Yield an entry for each variable that has a number out of range, or a category that the model does not know."""
    for index, (variable, values) in enumerate(zip(variables.known, variables.each().values(), strict=True)):
        numbers = values[:, 0]
        if variable.levels and variables.is_unknown_category is not None:
            is_outside = variables.is_unknown_category[:, index]
            problem = f"a category other than {', '.join(map(repr, variable.levels))}"
        elif variable.limits:
            low, high = variable.limits
            is_outside = (numbers < low) | (numbers > high)
            problem = f"a value outside {low:g} to {high:g}, the development range with a margin"
        else:
            continue
        if not is_outside.any():
            continue
        is_given = is_outside | ~np.isnan(numbers)
        is_common = is_outside.sum() >= max(_MIN_SYSTEMATIC_COUNT, _SYSTEMATIC_SHARE * is_given.sum())
        is_recoded = variable.is_binary and len(np.unique(numbers[is_given])) <= 2
        is_systematic = bool(is_common or is_recoded)
        text = f"{variable.name!r} has {problem}, in {counted(int(is_outside.sum()), 'case')} of {is_given.sum():,}."
        if is_systematic:
            text += " Its unit or coding may differ from that of the development data."
        yield CovariateShift(text, is_given if is_systematic and not variable.levels else is_outside, is_systematic)
