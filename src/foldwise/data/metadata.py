"""The step that joins a second sheet to any layout, on the image or on the patient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from foldwise.data.grouping.ids import kind_of, spelled_alike
from foldwise.data.layouts.listed import encoding_findings
from foldwise.data.matching import Index, NoImagesNamed, id_column
from foldwise.data.sheets import Sheet, read_sheet
from foldwise.data.table import Table, objects
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions
from foldwise.text import column_key, is_gap

Join = list[Sequence[int]]
"""For each row of the sheet, the images that it speaks of."""


def add_metadata(table: Table, options: DataOptions) -> Table:
    """An image without a row is bad if it thereby lacks its label, its case, its group or its fold."""
    if not options.metadata:
        return table
    index, by_id = Index(table.paths.tolist()), {name: [row] for row, name in enumerate(table.ids)}
    find = cache(lambda cell: by_id.get(cell) or index.find(cell))
    sheet = read_sheet(options.metadata, options.encoding, find)
    table = replace(table, findings=table.findings + encoding_findings(sheet, "The metadata"))
    try:
        key, join = _on_images(table, sheet, next(iter(options.id), None), find)
    except UserError:
        if not _shared_column(table, sheet):
            raise
        key, join = "", []
    headers = dict(sheet.columns)
    if (shared := _shared_column(table, sheet)) and _reach(shared[2]) > _reach(join):
        key, own, join = shared
        table = table.noting("note", "joined", f"The metadata were joined on {table.columns[own].title}.")
        del headers[key]  # The data has this column, perhaps in another spelling.
    else:
        table = table.with_roles(id=table.roles.get("id", key))

    rows = [list(own_rows) for own_rows in table.rows]
    for row, images in zip(sheet.rows, join, strict=True):
        for image in images:
            rows[image].append(row._replace(cells={name: row.cells[name] for name in headers}))
    unmatched = [at for at, (old, new) in enumerate(zip(table.rows, rows, strict=True)) if len(old) == len(new)]
    added = headers.keys() - table.columns.keys()
    table = table.with_rows(objects(map(tuple, rows)), headers)
    needed = {
        column_key(name or "") for name in (*options.label, options.case, options.site, options.fold, *options.group)
    }
    if added & needed or (not options.group and any(map(kind_of, added))):
        return table.rejecting(dict.fromkeys(unmatched, f"no row in {sheet.name}"))
    return table


def _reach(join: Join) -> int:
    return len(set().union(*join))


def _on_images(table: Table, sheet: Sheet, given: str | None, find: Callable[[str], Sequence[int]]) -> tuple[str, Join]:
    known = (name for name in (table.roles.get("id"), given) if name and column_key(name) in sheet.columns)
    try:
        key = id_column(sheet, next(known, None), find, "in the data")
    except NoImagesNamed as error:
        raise NoImagesNamed(
            f"{error} --metadata needs a column with each image's id, path or name, or a patient column that the data "
            "has too. --pattern makes one from the file names."
        ) from None
    for row in sheet.rows:
        if len(found := find(row.cells[key])) > 1:
            fitting = listing(table.paths[list(found)])
            raise UserError(f"{row.cells[key]!r} in {row.place} fits several images: {fitting}. Write its path.")
    return key, [find(row.cells[key]) for row in sheet.rows]


def _shared_column(table: Table, sheet: Sheet) -> tuple[str, str, Join] | None:
    """The column of ids in the sheet, and the data's own column of that name or kind, that join the most images."""
    best = None
    for key in sheet.columns:
        cells = objects("" if is_gap(row.cells[key]) else row.cells[key] for row in sheet.rows)
        if not kind_of(key) and len(set(cells)) < 0.9 * len(cells):
            continue
        for own, column in table.columns.items():
            is_patient = kind_of(column.name) or own == table.roles.get("patients")
            same_kind = is_patient and kind_of(key) == (kind_of(column.name) or "patient")
            if own == table.roles.get("id") or not (column_key(column.name) == key or same_kind):
                continue
            sets = spelled_alike(np.concatenate([column.values, cells]))
            images = defaultdict(list)
            for row, patient in enumerate(sets[: len(table)].tolist()):
                images[patient].append(row)
            join: Join = [images.get(patient, ()) for patient in sets[len(table) :].tolist()]
            if _reach(join) > (_reach(best[2]) if best else 0):
                best = key, own, join
    return best
