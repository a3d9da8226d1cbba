"""Checks that each training option reaches the chosen methods, so that none is accepted and then ignored."""

from collections.abc import Collection, Sequence

from foldwise.errors import UserError, joined
from foldwise.methods import METHODS
from foldwise.methods.entries import entries
from foldwise.methods.method import Method
from foldwise.settings import TuneOptions

_NEUTRAL_VALUES = {"flip": ("auto", "none"), "crop": (1,), "freeze": (0,)}
"""These ask for nothing, which every method can do."""


def list_possible_methods(options: TuneOptions) -> list[Method]:
    """Return the methods that may run, before the hardware and the data are known."""
    methods = [entry.method for entry in entries(options, gpu=options.device != "cpu")]
    return [*methods, METHODS["covariates"]] if options.covariate else methods


def check_options_apply(
    options: TuneOptions, given_names: Collection[str], methods: Sequence[Method], has_bags: bool = True
) -> None:
    """Raise `UserError` for an option in `given_names` that `methods` would ignore.

    `has_bags` says whether a case may have several pictures.
    """
    hyperparameters = {name: f"[space] {name}" for name in options.space if "space" in given_names}
    if "epochs" in given_names and options.epochs:
        hyperparameters["epochs"] = "--epochs"
    for name, shown in hyperparameters.items():
        if name == "bag":
            if not has_bags:
                raise UserError("[space] bag pools the pictures of a case, and each case here has one. Leave it out.")
        elif not any(name in method.ranges for method in methods):
            raise _build_error(shown, methods, [method for method in METHODS.values() if name in method.ranges])

    # A method that trains a network has batches and a schedule, so each of them must take such an option.
    trained_methods = [method for method in methods if not method.cheap]
    for name in sorted(METHODS["finetune"].recipe_options & set(given_names)):
        if getattr(options, name) in _NEUTRAL_VALUES.get(name, ()):
            continue
        if ignoring := [method for method in trained_methods or methods if name not in method.recipe_options]:
            owners = [method for method in METHODS.values() if name in method.recipe_options]
            raise _build_error(f"--{name.replace('_', '-')}", ignoring, owners)


def _build_error(option: str, ignoring: Sequence[Method], owners: Sequence[Method]) -> UserError:
    ignoring_names = joined(dict.fromkeys(method.name for method in ignoring))
    choices = [f"--method {method.name}" if method.role else "--covariate" for method in owners]
    return UserError(
        f"{option} does not apply to the method {ignoring_names}. Leave it out, or use {joined(choices, 'or')}."
    )
