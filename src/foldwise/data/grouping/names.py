"""The ways in which a file's name or path can be cut so that one piece may name a patient."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Texts
from foldwise.data.grouping.ids import EXAM_WORDS
from foldwise.data.table import objects
from foldwise.data.walk import stem

_CHUNKS = re.compile(r"[^\W_]+")
_RUNS = re.compile(r"(?<![^\W_])(?=[0-9a-f]*\d[a-f]+\d)[0-9a-f]{8,}(?![^\W_])|\d+|[^\W\d_]+", re.IGNORECASE)
"""Runs of digits or letters. A hash is one run."""
_SAYS_WHO = re.compile(
    r"(?<![^\W\d_])(patient|subject|participant|lesion)[ _-]?(?:id|no|nr)?[ _#-]*(\d+)(?![^\W_]*[a-f]\d)"
)
_SAYS_EXAM = re.compile(
    rf"(?<![^\W\d_])({EXAM_WORDS})[ _-]?(?:id|no|nr)?[ _#-]*(\d+|(?<=[ _#-])[a-z](?![^\W_]))(?![^\W_]*[a-f]\d)"
)
_FROM_END, _DIGITS, _LEVELS = 3, 4, 4
_WIDTH = 10
_LOW = 0.38
_FROM_START = 6
_SHOWN_ENDS = 10
"""Of a long stretch of an example name, so many characters at each end are shown."""


Span = tuple[int, int]


class Piece(NamedTuple):
    key: str
    """The same cut has the same key in any data."""
    title: str
    values: Texts
    single: bool
    """Whether it is one word or number. A longer piece may hold the class, and then its labels agree of themselves."""
    example: str = ""
    """A real name with the piece in brackets. In `title`, all that differs between names is masked."""


def plainly_named(paths: Texts) -> Iterator[tuple[str, Piece]]:
    """Numbers that follow a word such as `patient`, anywhere in the path, with the kind of group that they name."""
    for word, piece in _find_numbers_after(_SAYS_WHO, paths):
        yield "lesion" if word == "lesion" else "patient", piece


def find_exam_numbers(paths: Texts) -> Iterator[Piece]:
    """Numbers that follow a word such as `slide` or `series`, anywhere in the path."""
    return (piece for _, piece in _find_numbers_after(_SAYS_EXAM, paths))


def _find_numbers_after(pattern: re.Pattern[str], paths: Texts) -> Iterator[tuple[str, Piece]]:
    numbers_by_path = [dict(pattern.findall(path.casefold())) for path in paths]
    for word in sorted(set().union(*numbers_by_path)):
        values = objects(numbers.get(word, "") for numbers in numbers_by_path)
        yield word, Piece(f"name:{word}", f"the number after {word!r} in the path", values, True)


def pieces(paths: Texts) -> Iterator[Piece]:
    """The simplest first."""
    steps = [stem(path).split("/") for path in paths]
    directories = objects("/".join(parts[:-1]).casefold() for parts in steps)
    starts = []
    for piece in _list_cuts(objects(parts[-1] for parts in steps), "name", "the file name"):
        yield piece
        starts += [piece] * (":start" in piece.key)
    for up in range(1, min(max(map(len, steps)), _LEVELS + 1)):
        place = "the image's folder" if up == 1 else f"the folder {up} levels above the image"
        yield from _list_cuts(
            objects(parts[-1 - up] if len(parts) > up else "" for parts in steps), f"folder{up}", place
        )
        above = objects("/".join(parts[:-up]).casefold() for parts in steps)
        yield Piece(f"folder{up}:path", f"the path of {place}", above, False)
    for piece in starts if len(set(directories)) > 1 else []:
        within = np.where(piece.values == "", "", directories + "/" + piece.values)
        yield Piece(f"{piece.key}:within", f"{piece.title} in one folder", within, False, piece.example)


def _list_cuts(names: Texts, key: str, description: str) -> Iterator[Piece]:
    """Yield every piece of these names. `description` says what they are the names of."""
    distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
    indices = np.array([distinct[name] for name in names])
    token_counts = Counter(token for name in distinct for token in set(_RUNS.findall(name.casefold())))
    common_tokens = {token for token, count in token_counts.items() if count > max(1, len(distinct) / 2)}

    def build_piece(suffix: str, spans: list[Span], single: bool) -> Piece:
        values = objects(name[start:end].casefold() for name, (start, end) in zip(distinct, spans, strict=True))
        named_spans = zip(distinct, spans, strict=True)
        partial_spans = ((name, (start, end)) for name, (start, end) in named_spans if 0 < end - start < len(name))
        name, span = next(partial_spans, (next(iter(distinct)), spans[0]))
        masked_name = _mask_name(name, common_tokens)
        title = f"the bracketed part of {description} {_bracket(masked_name, span)}"
        return Piece(f"{key}:{suffix}", title, values[indices], single, _bracket(name, span))

    yield Piece(f"{key}:whole", description, objects(name.casefold() for name in names), key != "name")
    for suffix, spans, single in _list_token_spans(list(distinct)):
        yield build_piece(suffix, spans, single)
    for suffix, spans in _list_fixed_width_spans(list(distinct), is_file_name=key == "name"):
        yield build_piece(suffix, spans, False)


def _list_token_spans(names: list[str]) -> Iterator[tuple[str, list[Span], bool]]:
    """Yield a key, each name's span and whether it is one token: for single tokens, and for the names' starts."""
    previous_tokens = None
    for pattern, mark in ((_CHUNKS, "c"), (_RUNS, "r")):
        tokens = [[match.span() for match in pattern.finditer(name)] for name in names]
        if tokens == previous_tokens:
            break
        previous_tokens = tokens
        token_count = max(map(len, tokens))
        from_start = range(min(token_count, _FROM_START))
        from_end = range(min(token_count - 1, _FROM_END))
        selections = [(f"{mark}{index}", slice(index, index + 1), True) for index in from_start]
        selections += [(f"{mark}-{index}", slice(-1 - index, -index or None), True) for index in from_end]
        selections += [(f"start{mark}{index}", slice(index + 1), False) for index in from_start[: token_count - 1]]
        selections += [(f"start{mark}-{index}", slice(-1 - index), False) for index in from_end]
        for suffix, selected, single in selections:
            spans = [
                (chosen[0][0], chosen[-1][1]) if (chosen := all_tokens[selected]) else (0, 0) for all_tokens in tokens
            ]
            yield suffix, spans, single


def _list_fixed_width_spans(names: list[str], is_file_name: bool) -> Iterator[tuple[str, list[Span]]]:
    """Numbers of fixed width may stand side by side with nothing between them."""
    for width in range(1, _DIGITS + 1):
        is_cut = [name[-width - 1 :].isalnum() and name[-1:].isdecimal() and len(name) > width for name in names]
        # A running number's last digits take all values. Only those that count a patient's images stay low.
        counters = [int(name[-width:]) for name in compress(names, is_cut) if name[-width:].isdecimal()]
        if counters and np.mean(counters) <= _LOW * (10**width - 1):
            yield f"cut{width}", [(0, len(name) - width if cut else 0) for name, cut in zip(names, is_cut, strict=True)]
    if not is_file_name:
        return
    first_tokens = [match.span() if (match := _CHUNKS.search(name)) else (0, 0) for name in names]
    for width in range(2, min(_WIDTH, max(end - start for start, end in first_tokens) - _DIGITS) + 1):
        spans = [(start, start + width if end - start >= width + _DIGITS else start) for start, end in first_tokens]
        yield f"cutfirst{width}", spans


def _mask_name(name: str, common_tokens: set[str]) -> str:
    """Replace digits by 0 and letters by x, except in tokens that most names have."""

    def mask_token(match: re.Match[str]) -> str:
        if match[0].casefold() in common_tokens:
            return match[0]
        return "".join("0" if character.isdecimal() else "x" for character in match[0])

    return _RUNS.sub(mask_token, name)


def _bracket(name: str, span: Span) -> str:
    start, end = span
    before, inside, after = map(_abbreviate, (name[:start], name[start:end], name[end:]))
    return f"{before}[{inside}]{after}"


def _abbreviate(text: str) -> str:
    return text if len(text) <= 2 * _SHOWN_ENDS + 3 else f"{text[:_SHOWN_ENDS]}...{text[-_SHOWN_ENDS:]}"
