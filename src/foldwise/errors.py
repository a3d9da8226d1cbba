"""The errors that foldwise raises on purpose."""

from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the way out."""


class LeakError(RuntimeError):
    """A group informed a choice or a model that it also scores. This is a fault in foldwise."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items for a message: the first `most`, then how many more there are."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def joined(items: Iterable[str], word: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {word} {last}" if most else last


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
