"""The steps from the DATA arguments to one table of labelled images, development first."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from foldwise.data.findings import Finding
from foldwise.data.inputs import Inputs
from foldwise.data.labels import add_labels
from foldwise.data.layouts import Data, is_sheet, read_layout, sheet_of
from foldwise.data.layouts.folders import LEVELS
from foldwise.data.levels import arrange
from foldwise.data.masks import without_masks
from foldwise.data.matching import NoImagesNamed
from foldwise.data.metadata import add_metadata
from foldwise.data.parts import apply_split, as_main, as_test
from foldwise.data.pattern import apply_pattern
from foldwise.data.scan import scan
from foldwise.data.table import Table, objects
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.text import column_key


def read_table(
    data: Data, options: DataOptions, test: Data | None, developed: DataOptions | None, inputs: Inputs | None = None
) -> Table:
    """What `developed` says of the label, the split and the pattern holds here too, as far as the data allows."""
    table = _main(data, options, test is not None, developed, inputs)
    tables = [table, _test(test, data, options, table)] if test else [table]
    table = table + _told_apart(tables[1], table) if test else table
    used = {source.path for source in table.sources}  # Two sheets may share a folder.
    if unused := sorted({name for one in tables for name, path in one.unnamed.items() if path not in used}):
        text = f"{counted(len(unused), 'image')} in the folder had no row in the table, and played no part."
        table = table.noting("excluded", "ignored", text, ids=unused)
    return table[np.argsort(table.is_test, kind="stable")] if table.is_test.any() else table


def _main(
    data: Data, options: DataOptions, has_test: bool, developed: DataOptions | None, inputs: Inputs | None
) -> Table:
    if options.images and not is_sheet(data) and not has_test:
        raise UserError(f"--images says where a table's images are, but {data} is not a table. Leave it out.")
    table = _scanned(read_layout(data, options, labelled=True, inputs=inputs), data)
    pattern = options.pattern or (developed.pattern if developed else None)
    table = apply_pattern(table, pattern, required=bool(options.pattern))
    if developed:
        options = _inheriting(options.model_copy(update={"pattern": pattern}), developed, table, "label")
    table = add_metadata(arrange(table, options), options)
    if developed:
        options = _inheriting(options, developed, table, "label", "split")
    return add_labels(_usable(as_main(apply_split(table, options), has_test), data), options)


def _inheriting(options: DataOptions, developed: DataOptions, table: Table, *names: str) -> DataOptions:
    usual = {name: getattr(developed, name) for name in names if not getattr(options, name)}
    present = {
        name: tuple(filter(table.key, own)) if isinstance(own, tuple) else own and table.key(own) and own
        for name, own in usual.items()
    }
    return options.model_copy(update={name: value for name, value in present.items() if value})


def _test(test: Data, data: Data, options: DataOptions, main: Table) -> Table:
    """The set given with --test. Its labels are in the main data's column if it has that, or else in its own."""
    # A test folder has its classes in its folders, unless --metadata or --pattern gives them for loose images.
    own = options.model_copy(
        update={"label": options.label if column_key(options.label_column or "") in LEVELS else ()}
    )
    if not main.has_images:
        table = read_layout(test, options, labelled=True, inputs=Inputs(images=False))
    else:
        table = _test_sheet(test, data, options) if is_sheet(test) else read_layout(test, own, labelled=True)
    table = _scanned(table, test)
    table = arrange(apply_pattern(table, options.pattern, required=False), own.model_copy(update={"split": None}))
    with suppress(NoImagesNamed):
        table = add_metadata(table, options)
    table = as_test(apply_split(table, options.model_copy(update={"split": table.key(options.split)})))
    label = main.roles.get("label")
    if label not in table.columns or label in LEVELS:
        label = table.roles.get("label") or (options.label_column if is_sheet(data) else None)
    labels: tuple[str, ...] = (label,) if label else ()
    if "findings" in main.roles:
        labels = tuple(key for role, key in main.roles.items() if role.startswith("label "))
    table = add_labels(_usable(table, test), options.model_copy(update={"label": labels}))
    findings = (Finding("note", "layout", table.layout), *table.findings)
    return replace(table, findings=tuple(replace(one, text=f"Test set: {one.text}") for one in findings))


def _test_sheet(test: Data, data: Data, options: DataOptions) -> Table:
    """A test sheet's images are under --images or beside it. One that lies with the main sheet tries --images first."""
    known = options.id and sheet_of(test, options).columns.keys() >= set(map(column_key, options.id))
    together = (
        not isinstance(test, Path) or not isinstance(data, Path) or test.resolve().parent == data.resolve().parent
    )
    first, second = (
        DataOptions(images=images, id=options.id if known else (), encoding=options.encoding)
        for images in ((options.images, None) if together else (None, options.images))
    )
    try:
        return read_layout(test, first, labelled=True)
    except NoImagesNamed:
        return read_layout(test, second, labelled=True)


def _scanned(table: Table, data: Data) -> Table:
    return without_masks(_usable(scan(table, str(data.resolve() if isinstance(data, Path) else data)), data))


def _usable(table: Table, data: Data) -> Table:
    if not len(table):
        causes = listing((f"{name} ({cause})" for name, cause in sorted(table.bad.items())), 5)
        raise UserError(f"No usable image is left in {data}. {causes}".strip())
    return table


def _told_apart(test: Table, main: Table) -> Table:
    """Prefix the test set's ids if one of them is the id of another file in the main data."""
    sources = dict(zip(main.ids, main.sources, strict=True))
    while any(
        name in sources and (sources[name] != source or not test.has_images)
        for name, source in zip(test.ids, test.sources, strict=True)
    ):
        bad = {f"test/{name}": cause for name, cause in test.bad.items()}
        test = replace(test, ids=objects(f"test/{name}" for name in test.ids), bad=bad)
    return test
