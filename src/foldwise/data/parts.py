"""Which images are for development and which for testing, by the names of folders, shards or a column's values."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from foldwise.data.table import Table, objects
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.text import column_key, is_gap, value_key, words

_WORDS = {
    "train": r"train(ing|val)?|trn|develop(ment)?|derivation|learn(ing)?|lernen|entrain\w*|entren\w*"
    r"|trein\w*|tren[io]\w*|apprentissage|addestramento|allenamento|egitim|обуч\w*|训练\w*|訓練\w*|学習\w*|학습\w*|훈련\w*",
    "val": r"val|valid|valid(a|ier|er)\w+|walidac\w+|dev|tuning|dogrulama|валид\w*|验证\w*|検証\w*|검증\w*",
    "test": r"test(ing|e|en|owy|owe)?|tst|holdout|heldout|held|hold|pruebas?|prova|pru[e]?f(en|ung)|essai"
    r"|тест\w*|测试\w*|テスト\w*|테스트\w*",
}
_RULES = {part: re.compile(f"({rule})(s|sets?|data|daten|satz|images?|imgs?)?") for part, rule in _WORDS.items()}
_SPLIT_NAMES = {"split", "splits", "set", "subset", "partition", "part", "usage", "dataset", "datasplit", "phase"}
_FLAG = re.compile(r"(is|in|for)(?P<a>.+)|(?P<b>.+)(set|split)|(?P<c>holdout|heldout|train|training)")
_YES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_MOST_PARTS = 6


def part_named(name: str) -> str:
    """`train`, `val` or `test` if a word of the name says so, and otherwise nothing. `train_test` says neither."""
    found = {part for word in words(name) for part, rule in _RULES.items() if rule.fullmatch(word)}
    return "train" if found == {"train", "val"} else found.pop() if len(found) == 1 else ""


def infer_parts(sizes: Mapping[str, int], what: str) -> dict[str, str]:
    """The part that each name stands for. Where names do not say, the largest trains and the one left over tests."""
    parts = {name: part_named(name) for name in sizes}
    unknown = sorted((name for name in sizes if not parts[name]), key=lambda name: (-sizes[name], name))
    if unknown and "train" not in parts.values():
        parts[unknown.pop(0)] = "train"
    if len(unknown) > 1 and "test" not in parts.values():
        raise UserError(
            f"It is not clear which of {listing(unknown)} in {what} is the test set. Call it `test`, or give "
            "--split none to develop on all images."
        )
    return parts | dict.fromkeys(unknown, "val" if "test" in parts.values() else "test")


def apply_split(table: Table, options: DataOptions) -> Table:
    """The step that honours a column which says train, validation or test. Folders never split a sheet's rows."""
    if value_key(options.split or "") == "none" and not table.key("none"):
        return replace(table, parts=objects([""] * len(table)))
    if "split" in table.roles:
        return table
    keys = [table.required(options.split, "--split")] if options.split else _split_columns(table, options)
    if len(keys) > 1:
        names = listing(table.columns[key].name for key in keys)
        raise UserError(f"Several columns divide the images into parts: {names}. Choose one with --split, or `none`.")
    if not keys:
        return table
    (key,), column = keys, table.columns[keys[0]]
    values = [value if not is_gap(value) else "" for value in map(value_key, table.agreed(key))]
    sizes = Counter(filter(None, values))
    if len(sizes) > _MOST_PARTS:
        raise UserError(f"--split {column.name}: it has {len(sizes):,} values. For your own folds, use --fold.")
    parts = _flagged(column.name, set(values)) or {"": "train"} | infer_parts(sizes, column.title)
    tested = [repr(name) for name in sorted(sizes) if parts[name] == "test"]
    text = f"The parts come from {column.title}" + (f", where {listing(tested)} marks the test set." if tested else ".")
    table = replace(table, parts=objects(parts[value] for value in values)).with_roles(split=key)
    return table.noting("note", "split", text, "--split none ignores it.")


def as_main(table: Table, has_test: bool) -> Table:
    """The step that settles the parts of the main data."""
    if table.is_test.all():
        return replace(table, parts=objects([""] * len(table)))
    if has_test:
        table = table.ignoring(table.is_test, "as the data's own test part, since another test set was given")
    if validation := int((table.parts == "val").sum()):
        return table.noting("note", "val", f"The val part ({counted(validation, 'image')}) joins the development data.")
    return table


def as_test(table: Table) -> Table:
    """The step that settles the parts of a test set."""
    if table.is_test.any() and not table.is_test.all():
        table = table.ignoring(~table.is_test, "for lying outside its own test part")
    return replace(table, parts=objects(["test"] * len(table)))


def _split_columns(table: Table, options: DataOptions) -> list[str]:
    named = (
        *options.label,
        options.case,
        options.site,
        options.fold,
        *options.group,
        *options.subgroup,
        *options.covariate,
    )
    taken = {*map(table.key, named), *table.roles.values()}
    found = []
    for key, column in table.columns.items():
        if key in taken or not column.is_users or len(values := set(column.values)) > 4 * _MOST_PARTS:
            continue
        values = set(map(value_key, values))
        parts = set(map(part_named, values))
        plain = any(re.fullmatch(_RULES["train"], value) for value in values) and len(parts) + (key in _SPLIT_NAMES) > 1
        says_so = plain or {"train", "test"} <= parts or (key in _SPLIT_NAMES and parts != {""})
        if len(values) <= _MOST_PARTS and (says_so or _flagged(column.name, values)):
            found.append(key)
    return found


def _flagged(name: str, values: set[str]) -> dict[str, str] | None:
    """The parts of a column of yes and no, such as `is_test`."""
    match = _FLAG.fullmatch(column_key(name))
    part = part_named(match["a"] or match["b"] or match["c"]) if match else ""
    if not part or not values <= _YES.keys() or len(values) < 2:
        return None
    return {value: part if _YES[value] else "test" if part == "train" else "train" for value in values}
