"""The step that gathers images into cases, each of which has one label and gets one prediction."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.arrays import Ints, Labels, Texts
from foldwise.data import sets
from foldwise.data.findings import Finding, finding
from foldwise.data.sources import View
from foldwise.data.table import CASE, Table, objects
from foldwise.errors import UserError, counted, listing
from foldwise.files import digest
from foldwise.settings import DataOptions
from foldwise.text import is_gap, natural, value_key

_SERIES = ("dicom:seriesinstanceuid", "dicom:rows", "dicom:columns", "file:plane")
_FEWEST_SLICES = 3


def case_column(table: Table, options: DataOptions) -> str | None:
    """The key of the column that names each image's case, if there is one."""
    return table.required(options.case, "--case") if options.case else table.key(CASE)


@dataclass(frozen=True)
class Gathering:
    table: Table
    names: Texts
    """What each image's case is called."""
    owners: Ints
    """The number of each image's case. Cases are in the order of their first images."""

    @classmethod
    def of(cls, table: Table, options: DataOptions) -> "Gathering":
        if not (key := case_column(table, options)):
            return cls(table, table.ids, np.arange(len(table)))
        names = table.agreed(key)
        if options.case and (gaps := np.array([is_gap(name) for name in names])).any():
            raise UserError(f"{table.lacking(key, gaps)}. Fill it in, remove those images, or give another --case.")
        spelled = objects(map(value_key, names)) if options.case else names
        alike = np.unique(2 * sets.by_value(spelled) + table.is_test, return_index=True, return_inverse=True)
        return cls(table, np.where(names == "", table.ids, names), np.argsort(np.argsort(alike[1]))[alike[2]])

    @cached_property
    def firsts(self) -> Ints:
        """The first image of each case."""
        return np.unique(self.owners, return_index=True)[1]

    @property
    def ids(self) -> Texts:
        return self.names[self.firsts]

    def agreed(self, values: Labels, what: str) -> Labels:
        """Each case's value, if its images agree on it."""
        own = values[self.firsts]
        if (differs := (values != own[self.owners]).reshape(len(values), -1).any(axis=1)).any():
            names = listing(self.ids[np.unique(self.owners[differs])])
            raise UserError(
                f"The images of a case must agree on {what}, and they do not in: {names}. Mend that, or choose a finer "
                "--case. To keep a patient's images together and predict each by itself, use --group."
            )
        return own

    def views(self, frames: int) -> list[tuple[View, ...]]:
        """What is read of each case. The slices of a DICOM series are one view, as a clip or a volume is."""
        table, found = self.table, [list[View]() for _ in self.firsts]
        digests, counts = table.facts["digest"].astype(str).tolist(), table.facts["frames"].tolist()
        for rows in self._series() if table.has_images else ():
            source, count = table.sources[rows[0]], counts[rows[0]] if len(rows) == 1 else len(rows)
            if len(rows) > 1:
                source = source._replace(slices=tuple(table.sources[row].path for row in rows))
            own = [digests[row] for row in rows]
            taken = min(frames, count)
            found[self.owners[rows[0]]].append(
                View(source, digest(sorted(own), taken) if count else own[0], taken, count > 1)
            )
        return list(map(tuple, found))

    def _series(self) -> Iterator[list[int]]:
        """The images in sets: those of a series together, by their numbers, and each other one alone."""
        columns, series = self.table.columns, defaultdict(list)
        alone = len(self.firsts) == len(self.owners) or _SERIES[0] not in columns
        marks = [] if alone else [columns[key].values for key in _SERIES if key in columns]
        for row, (owner, source) in enumerate(zip(self.owners.tolist(), self.table.sources, strict=True)):
            is_slice = marks and marks[0][row] and not source.is_part and not self.table.facts["frames"][row]
            series[(owner, *(values[row] for values in marks)) if is_slice else row].append(row)
        numbers = columns["dicom:instancenumber"].values if "dicom:instancenumber" in columns else self.table.ids
        for rows in series.values():
            if len(rows) >= _FEWEST_SLICES:
                yield sorted(rows, key=lambda row: natural(str(numbers[row])))
            else:
                yield from ([row] for row in rows)

    def findings(self, views: list[tuple[View, ...]], frames: int) -> Iterator[Finding]:
        if len(self.firsts) < len(self.owners):
            sizes = np.bincount(self.owners)
            span = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
            files = "files" if self.table.facts["frames"].any() else "images"
            text = f"The {len(self.owners):,} {files} make {len(sizes):,} cases of {span}, each with one prediction."
            yield finding("note", "cases", text)
        if stacks := sum(bool(view.frames) for own in views for view in own):
            text = (
                f"From {counted(stacks, 'clip or volume', 'clips or volumes')}, up to {frames} frames or slices each "
                "were taken at even steps."
            )
            yield finding("note", "frames", text, "--frames changes that.")


def digests_of(gathering: Gathering, views: list[tuple[View, ...]]) -> Texts:
    """A hash of each case's stored content. That of a single image, or of a row without any, is its own."""
    own = gathering.table.facts["digest"][gathering.firsts].astype(str).tolist()
    several = ([view.digest for view in seen] for seen in views)
    return objects(
        first if not seen else seen[0] if len(seen) == 1 else digest(sorted(seen))
        for first, seen in zip(own, several, strict=True)
    ).astype(str)
