"""A sheet with no images: each row is a case, and its clinical variables are all there is to learn from."""

from collections import Counter

from foldwise.data.findings import Finding
from foldwise.data.grouping.ids import kind_of
from foldwise.data.sheets import Sheet
from foldwise.data.sources import Source
from foldwise.data.suffixes import IMAGE_SUFFIXES
from foldwise.data.table import Entry, Table
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.text import column_key


def is_tabular(sheet: Sheet, options: DataOptions) -> bool:
    """Whether a sheet that names no image is meant to have none, and has not just lost its folder."""
    cells = (cell.lower() for row in sheet.rows[:100] for cell in row.cells.values())
    return bool(options.covariate) and not options.images and not any(cell.endswith(IMAGE_SUFFIXES) for cell in cells)


def read_rows(sheet: Sheet, options: DataOptions, findings: tuple[Finding, ...] = ()) -> Table:
    """A row is called by --id, or by a column of ids that are all different, or by its number."""
    given = [column_key(name) for name in options.id if column_key(name) in sheet.columns]
    uses = {
        key: Counter(row.cells[key] for row in sheet.rows)
        for key in given or [key for key in sheet.columns if key == "id" or kind_of(key)]
    }
    key = next((key for key, own in uses.items() if len(own) == len(sheet.rows) and "" not in own), None)
    if given and key is None:
        again = listing(repr(name) for name, count in uses[given[0]].items() if count > 1 or not name)
        raise UserError(f"--id needs another value in every row, and has {again}. For a patient's rows, use --group.")
    ids = [row.cells[key] if key else row.place.partition(" of ")[0] for row in sheet.rows]
    table = Table.of(
        f"A table, with {counted(len(ids), 'row')} and no images.",
        [Entry(id_, Source(""), "", (row,)) for id_, row in zip(ids, sheet.rows, strict=True)],
        sheet.columns,
        roles={"id": key} if key else {},
        findings=findings,
        has_images=False,
    )
    text = "No column names an image, so only the clinical variables were used."
    return table.noting("note", "no-images", text, "If there are images, say where with --images.")
