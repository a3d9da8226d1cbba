"""From labels as they are written to classes. Test labels never shape the classes."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Ints, Labels
from foldwise.data.findings import Finding, finding
from foldwise.data.limits import MAX_CLASSES
from foldwise.data.table import LABEL, Table, objects
from foldwise.data.tasks import infer_task, measurements, several_labels
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions
from foldwise.targets import Target, target_of
from foldwise.targets.polarity import positive_of
from foldwise.text import is_gap, natural, spellings, value_key

BINARY = ("negative", "positive")
_JOINTS = re.compile(r"[|;,/&\n\[\]{}'\"]|\+(?=\s*\w)")


class Labelled(NamedTuple):
    target: Target
    labels: Labels
    """As the target encodes them."""
    written: Ints
    """Each image's label before --positive merged it with others, as a number. For other targets, its stratum."""
    findings: list[Finding]


def encode(table: Table, options: DataOptions, model: Target | None) -> Labelled:
    """With the target of a finished model, the labels are matched to its classes by name."""
    task = model.task if model else infer_task(table, options)
    if model and options.positive and (task != "classes" or len(model.classes) != 2):
        raise UserError(f"--positive needs a model of two classes, and this one predicts {model.title}. Leave it out.")
    if task in ("classes", "ordinal"):
        return _classes(table, options, task, model.classes if model else None)
    target, labels, findings = (
        measurements(table, model) if task == "regression" else several_labels(table, options, model)
    )
    strata = np.zeros(len(labels), np.int64)
    for part in (table.is_test, ~table.is_test):
        strata[part] = target.strata(labels[part])
    return Labelled(target, labels, strata, findings)


def _classes(table: Table, options: DataOptions, task: str, model_classes: tuple[str, ...] | None) -> Labelled:
    labels = table.columns[LABEL].values
    seen = spellings(labels if model_classes else labels[~table.is_test])
    keys = [value_key(label) for label in labels]
    positive = set(map(value_key, options.positive))
    findings = list(_gaps(table, seen, options, model_classes))
    if model_classes is None:
        _check_known(options.positive, _single_findings(seen), "--positive names", "the data")
        _check_labels(labels, seen, bool(positive), "The test set has", "the development data")
    elif model_classes != BINARY and positive:
        _check_known(
            options.positive, _single_findings(seen) | spellings(model_classes), "--positive names", "the data"
        )
        if value_key(model_classes[0]) in positive:
            raise UserError(
                f"--positive names {model_classes[0]!r}, which is this model's negative class. Name the labels that "
                f"mean {model_classes[1]!r}."
            )
        positive.add(value_key(model_classes[1]))
    elif seen.keys() <= set(BINARY) and not positive & seen.keys():
        positive = set()  # The labels have been made binary already.
    if positive:
        names, known = model_classes or BINARY, _single_findings(seen)
        shows = {key: not positive.isdisjoint(_findings(key, known)) for key in set(keys)}
        sides = [[text for key, text in sorted(seen.items()) if shows[key] == side] for side in (False, True)]
        if model_classes is None and not sides[0]:
            raise UserError("--positive names every class, so no image is negative. Name only the positive ones.")
        text = f"Positive: {listing(sides[1]) or 'none'}. Negative: {listing(sides[0]) or 'none'}."
        findings += [finding("note", "positive", text), *_mentions(sides[0], positive)]
        texts = [names[shows[key]] for key in keys]
    else:
        names = model_classes or _ordered(list(seen.values()), options.classes, task)
        _check_count(names, table.columns[LABEL].name)
        way_out = "Use those names" + (", or name the positive ones with --positive." if len(names) == 2 else ".")
        _check_known(labels, spellings(names), "The data has", "the model", way_out)
        findings += (
            [] if model_classes else [finding("note", "positive", *one) for one in target_of(names, task).remarks()]
        )
        spelled = {value_key(name): name for name in names}
        texts = [spelled[key] for key in keys]
    target = target_of(names, task)
    return Labelled(target, target.encode(objects(texts)), np.unique(keys, return_inverse=True)[1], findings)


def check_new_labels(labels: Sequence[str], developed: Sequence[str], positive: Sequence[str]) -> None:
    """New data for a model of merged classes: another name for a positive class must not pass as negative."""
    if positive:
        known = _single_findings(spellings([*labels, *developed]))
        _check_known(positive, known, "--positive names", "the data and the run")
    elif not spellings(labels).keys() <= set(BINARY):
        way_out = "Use those names, or name all of this data's positive classes with --positive."
        _check_labels(labels, spellings(developed), True, "The data has", "the run", way_out)


def _findings(key: str, known: Collection[str] = ()) -> set[str]:
    """The label, and each finding that it lists, as `mass|effusion` does. Spaces part only findings that are known."""
    pieces = {value_key(piece) for piece in _JOINTS.split(key)} - {""}
    return {key, *pieces, *(key.split() if all(word in known for word in key.split()) else ())}


def _single_findings(seen: dict[str, str]) -> dict[str, str]:
    return {piece: piece for key in seen for piece in _findings(key)} | seen


def _mentions(negative: Iterable[str], positive: Collection[str]) -> Iterator[Finding]:
    """`Mass and Effusion` may show the finding, and `No Effusion` does not."""
    rule = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, positive))})(?![^\W_])")
    doubtful = [
        label
        for label in negative
        if (found := rule.search(value_key(label))) and len(found[0]) > 2 and positive_of(label, found[0]) != found[0]
    ]
    if doubtful:
        text = f"These labels mention a positive class, and count as negative: {listing(doubtful)}."
        yield finding("warning", "mentions", text, "If they show it, add them to --positive.")


def _gaps(
    table: Table, seen: dict[str, str], options: DataOptions, model_classes: Sequence[str] | None
) -> Iterator[Finding]:
    """`n/a` beside two or more classes is no class. A folder of that name is meant, and `-` goes with `+`."""
    meant = set(map(value_key, (*options.keep_label, *options.positive, *options.classes, *(model_classes or ()))))
    signed = any(key.startswith("+") for key in seen)
    gaps = {
        key for key in seen if is_gap(key) and key not in meant and not (signed and set(key) <= set("-\N{MINUS SIGN}"))
    }
    if gaps and len(seen) - len(gaps) >= 2 and table.columns[LABEL].origin != "folder":
        where = np.array([value_key(label) in gaps for label in table.columns[LABEL].values])
        text = f"{table.lacking(table.roles['label'], where)}, which looks like a missing label."
        advice = f"Remove those rows, or confirm it as a class with --keep-label={seen[min(gaps)]!r}."
        yield finding("stop", "gaps", text, advice, table.ids[where])


def _check_count(names: tuple[str, ...], column: str) -> None:
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{column!r} has {len(names):,} different values, and the limit is {MAX_CLASSES:,} classes. "
            "Is it the right --label?"
        )
    if len(names) < 2:
        raise UserError(
            f"Every development image has the class {names[0]!r}, and at least two classes are needed. "
            "Give the folder above the class folders, or a table and its --label."
        )


def _check_labels(labels: Iterable[str], seen: dict[str, str], listed: bool, *message: str) -> None:
    """Where labels are `listed` findings, a new combination of known ones is known."""
    known = _single_findings(seen) if listed else seen
    pieces = {label: _findings(value_key(label), known) - {value_key(label)} for label in set(labels)}
    new = (label for label, own in pieces.items() if not (listed and own and own <= known.keys()))
    _check_known(new, known, *message)


def _check_known(
    labels: Iterable[str], known: dict[str, str], subject: str, owner: str, way_out: str = "Use those names."
) -> None:
    if unknown := sorted(text for key, text in spellings(labels).items() if key not in known):
        raise UserError(
            f"{subject} classes that are unknown to {owner}: {listing(unknown)}. "
            f"The known classes are {listing(sorted(known.values()), 30)}. {way_out}"
        )


def _ordered(classes: list[str], numbered: Sequence[str], task: str) -> tuple[str, ...]:
    """Sort by number or name. The target has the last word."""
    numbers = {value_key(name): number for number, name in enumerate(numbered)}
    if (
        task == "ordinal"
        and not numbered
        and len({re.sub(r"[-+]?\d+([.,]\d+)?[a-z+]?$", "", value_key(name)) for name in classes}) > 1
    ):
        raise UserError(
            f"The order of the grades {listing(sorted(classes))} is not known. Give it, from the lowest, with "
            "--classes."
        )
    classes.sort(key=lambda name: (numbers.get(value_key(name), 0), natural(value_key(name))))
    return target_of(classes, task).ordered().classes
