"""The one value that the steps of reading pass on: a row for each image. No step edits the table that it is given."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Bools, Ints, Texts
from foldwise.data.findings import Finding, Level, finding
from foldwise.data.sheets import Row
from foldwise.data.sources import Source
from foldwise.errors import UserError, counted, listing
from foldwise.text import column_key, value_key

Origin = Literal["table", "folder", "pattern", "dicom", "exif", "file", "row"]
_TITLES = {"table": "the column {!r}", "pattern": "the name part {!r}", "dicom": "the DICOM {}", "exif": "the EXIF {}"}
LABEL, CASE = "label:", "case:"
"""The keys of columns that the steps add: each image's label as it is written, and the case of its row."""


def objects(items: Iterable[Any]) -> Texts:
    """A flat array, even of tuples."""
    return np.fromiter(items, object)


class Entry(NamedTuple):
    """What a layout says about one image."""

    id: str
    source: Source
    path: str
    """The name by which a sheet can refer to it."""
    rows: tuple[Row, ...] = ()
    part: str = ""


@dataclass(frozen=True)
class Column:
    name: str
    origin: Origin
    values: Texts
    """Empty where nothing is said."""

    @property
    def is_tag(self) -> bool:
        return self.origin in ("dicom", "exif", "file")

    @property
    def is_users(self) -> bool:
        return self.origin in ("table", "pattern")

    @property
    def title(self) -> str:
        return _TITLES.get(self.origin, "the {}").format(self.name)


@dataclass(frozen=True)
class Table:
    layout: str
    """A sentence on what was recognised."""
    ids: Texts
    sources: Texts
    paths: Texts
    rows: Texts
    """The rows of sheets that speak of each image."""
    parts: Texts
    """`train`, `val`, `test` or nothing."""
    facts: NDArray[np.void]
    """What `scan` found out. Before that, it has no fields."""
    positions: Ints
    """Each image's index as its layout listed it: for a sheet, in the order of its rows."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """By `column_key`. The keys of tags start with their origin, as in `dicom:patientid`."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The key of the column that serves as `id`, `label` or `split`, and of the folder level that holds `patients`.

    Further columns of a role follow it after a space. With several labels, `findings` has their names, joined by bars.
    """
    findings: tuple[Finding, ...] = ()
    bad: Mapping[str, str] = field(default_factory=dict)
    """Why each image that is named, and is no row here, cannot be used."""
    unnamed: Mapping[str, str] = field(default_factory=dict)
    """The images in a sheet's folder that it does not name: their full paths by relative path."""
    has_images: bool = True
    """If not, each row is one of a sheet, and its facts are blank."""

    @classmethod
    def of(cls, layout: str, entries: Sequence[Entry], headers: Mapping[str, str] | None = None, **more: Any) -> Self:
        ids, sources, paths, rows, parts = (objects(entry[at] for entry in entries) for at in range(len(Entry._fields)))
        return cls(
            layout, ids, sources, paths, rows, parts, np.empty(len(ids), []), np.arange(len(ids)), **more
        ).with_rows(rows, headers or {})

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Ints | Bools) -> Self:
        if which.dtype == bool and which.all():
            return self
        columns = {key: replace(column, values=column.values[which]) for key, column in self.columns.items()}
        return replace(self, columns=columns, **{name: getattr(self, name)[which] for name in _PER_IMAGE})

    def __add__(self, other: Self) -> Self:
        """Both tables' images. A column that one lacks is empty there."""

        def values(table: Table, key: str) -> Texts:
            return table.columns[key].values if key in table.columns else np.full(len(table), "", object)

        columns = {
            key: replace(column, values=np.concatenate([values(self, key), values(other, key)]))
            for key, column in {**other.columns, **self.columns}.items()
        }
        both: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_IMAGE
        }
        both["roles"] = {"patients": other.roles.get("patients", ""), **self.roles}
        return replace(
            self, columns=columns, findings=self.findings + other.findings, bad={**self.bad, **other.bad}, **both
        )

    @property
    def is_test(self) -> Bools:
        return self.parts == "test"

    def noting(self, level: Level, code: str, text: str, advice: str = "", ids: Iterable[str] = ()) -> Self:
        return replace(self, findings=(*self.findings, finding(level, code, text, advice, ids)))

    def account_for(self, which: Bools, code: str, why: str, advice: str = "") -> list[Finding]:
        """The finding that these images were left out, if there are any."""
        text = f"{counted(int(which.sum()), 'image was', 'images were')} left out {why}."
        return [finding("excluded", code, text, advice, self.ids[which])] if which.any() else []

    def leaving_out(self, which: Bools, code: str, why: str, advice: str = "") -> Self:
        return replace(self[~which], findings=(*self.findings, *self.account_for(which, code, why, advice)))

    def ignoring(self, which: Bools, why: str) -> Self:
        """As `leaving_out`, for whole folders: their unreadable files no longer matter either."""
        gone, kept = ({name.rpartition("/")[0] for name in self.ids[side]} for side in (which, ~which))
        bad = {name: cause for name, cause in self.bad.items() if name.rpartition("/")[0] not in gone - kept}
        return replace(self.leaving_out(which, "ignored", why), bad=bad)

    def rejecting(self, causes: Mapping[int, str]) -> Self:
        """The table without the images in these rows, which are bad for these causes."""
        bad = {**self.bad, **{self.ids[row]: cause for row, cause in causes.items()}}
        return replace(self[~np.isin(np.arange(len(self)), list(causes))], bad=bad)

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def with_roles(self, **roles: str) -> Self:
        return replace(self, roles={**self.roles, **roles})

    def with_rows(self, rows: Texts, headers: Mapping[str, str]) -> Self:
        """Take the columns with these headers from each image's rows."""

        def column(key: str) -> Column:
            old = self.columns.get(key)
            cells = objects(min([row.cells[key] for row in said if key in row.cells], default="") for said in rows)
            return (
                replace(old, values=np.where(cells == "", old.values, cells))
                if old
                else Column(headers[key], "table", cells)
            )

        return replace(self, rows=rows).with_columns({key: column(key) for key in headers})

    def key(self, name: str | None) -> str | None:
        """The key of the column or tag that a user means by this name, if there is one."""
        if name in self.columns:
            return name
        plain = column_key(name or "")
        return next((key for key in (plain, f"dicom:{plain}", f"exif:{plain}") if key in self.columns), None)

    def required(self, name: str, option: str) -> str:
        if key := self.key(name):
            return key
        names = [column.name for column in self.columns.values() if not column.is_tag]
        known = f"The columns are {listing(names, 30)}." if names else "Add it with --metadata or --pattern."
        raise UserError(f"{option} {name}: there is no such column or DICOM tag. {known}")

    def agreed(self, key: str, same: Callable[[str], object] = value_key) -> Texts:
        """A column's values, if the rows about each image agree on them."""
        conflicts = []
        for name, rows in zip(self.ids, self.rows, strict=True):
            if len(rows) > 1 and len({same(row.cells[key]) for row in rows if key in row.cells}) > 1:
                said = (f"{row.cells[key]!r} in {row.place}" for row in rows if key in row.cells)
                conflicts.append(f"{name} ({listing(said, 4)})")
        if conflicts:
            raise UserError(
                f"Rows about one image disagree on {self.columns[key].name!r}: {listing(conflicts, 5)}. "
                "Make them agree, or keep one row for each image."
            )
        return self.columns[key].values

    def lacking(self, key: str, which: Bools) -> str:
        """Says where a column has no value, and what stands there instead."""
        places, written = defaultdict(list), self.roles.get("label") if key == LABEL else key
        for at in np.flatnonzero(which):
            place = next((row.place for row in self.rows[at] if written in row.cells), self.ids[at])
            places[self.columns[key].values[at]].append(place)
        gaps = (
            f"{repr(gap) if gap else 'empty'} for {listing(where, 20 // len(places) or 1)}"
            for gap, where in places.items()
        )
        return f"{self.columns[key].name!r} is {listing(gaps, 5)}"


_PER_IMAGE = ("ids", "sources", "paths", "rows", "parts", "facts", "positions")
