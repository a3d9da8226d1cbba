"""Command-line arguments, made from the declarations in `settings`."""

import argparse
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from foldwise.settings import REPEATABLE, Options


def add_options(parser: argparse.ArgumentParser, *kinds: type[Options]) -> None:
    """Values stay text, and an option that is not given stays absent: `Options.gather` does the rest."""
    for kind in kinds:
        section = parser.add_argument_group((kind.__doc__ or "").rstrip("."))
        for name, field in kind.model_fields.items():
            if not field.description:
                continue
            how: dict[str, Any] = {"action": "store_true"}
            meaning = field.description
            if field.annotation is not bool:
                how = {
                    "action": "append" if REPEATABLE in field.metadata else "store",
                    "metavar": field.title or "NAME",
                }
                if choices := ", ".join(_choices(field.annotation)):
                    meaning += f" One of: {choices}."
                if field.default not in (None, ()):
                    meaning += f" Default: {field.default[0] if isinstance(field.default, tuple) else field.default}."
            section.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=meaning, **how)


def _choices(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for inner in get_args(annotation):
            yield from _choices(inner)
