"""The groupings that a table offers: those that plainly name patients, and all that might."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldwise.arrays import Ints, Texts
from foldwise.data import sets
from foldwise.data.grouping import names
from foldwise.data.grouping.ids import canonical, is_exam_name, kind_of, spelled_alike, without_gaps
from foldwise.data.table import LABEL, Table
from foldwise.data.variables import covariate_keys
from foldwise.settings import DataOptions
from foldwise.text import is_gap, number, value_key, words

_DICOM_EXAM_KEYS = (
    *("dicom:studyinstanceuid", "dicom:seriesinstanceuid", "dicom:frameofreferenceuid"),
    *("dicom:accessionnumber", "dicom:patientname"),
)
"""By the standard, each value belongs to one patient."""
_DICOM_CANDIDATE_KEYS = ("dicom:studyid", "dicom:otherpatientids", "dicom:admissionid", "dicom:patientbirthdate")
_MEASURED = {"age", "weight", "height", "bmi", "width", "length", "size", "years", "kg", "mm", "cm", "score"}


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way in which images may belong together."""

    key: str
    title: str
    values: Texts
    """For each image; empty where unknown."""
    kind: str = ""
    """Groupings of one kind are compared across data sets, whatever their columns are called."""
    why: str = ""
    by_label: bool = True
    """Whether labels that agree are evidence for it."""
    example: str = ""
    """For a part of a name, one real name with that part in brackets. It must not reach a report."""

    @cached_property
    def sets(self) -> Ints:
        return spelled_alike(self.values)

    def join(self, groups: Ints) -> Ints:
        """Return the smallest groups that keep both `groups` and this grouping's sets whole."""
        return sets.union(groups, self.sets)


def join_all(image_count: int, groupings: Iterable[Grouping]) -> Ints:
    """Return each image's group under all of these groupings."""
    return sets.union(np.arange(image_count), *(grouping.sets for grouping in groupings))


def of_column(table: Table, key: str, *, checked: bool = False) -> Grouping:
    """`checked` refuses rows about one image that disagree."""
    column = table.columns[key]
    values = table.agreed(key, canonical) if checked else column.values
    title = f"the {key}" if column.origin == "folder" else column.title
    kind = "patient" if key == table.roles.get("patients") else kind_of(column.name) or key
    return Grouping(key, title, values if column.origin == "folder" else without_gaps(values), kind)


def plainly_named(table: Table, *, checked: bool) -> Iterator[Grouping]:
    """Columns, DICOM's PatientID and numbers in paths whose names say that they are patients or lesions."""
    labels = {LABEL, *(key for role, key in table.roles.items() if role.startswith("label"))}
    in_pattern = set()
    for key in sorted(table.columns.keys() - labels):
        column = table.columns[key]
        if key == "dicom:patientid" or (column.is_users and kind_of(key)):
            in_pattern |= {kind_of(key)} if column.origin == "pattern" else set()
            yield of_column(table, key, checked=checked)
    for kind, piece in names.plainly_named(table.paths):
        if kind not in in_pattern:
            yield Grouping(piece.key, piece.title, piece.values, kind)


def list_exams(table: Table, options: DataOptions) -> Iterator[Grouping]:
    """Yield the named slides, series and studies: in DICOM tags, in columns and in paths."""
    reserved_keys = _list_reserved_keys(table, options)
    for key, column in table.columns.items():
        if key in _DICOM_EXAM_KEYS:
            yield _drop_filler(replace(of_column(table, key), kind=key))
        elif column.is_users and key not in reserved_keys and is_exam_name(key) and not kind_of(key):
            grouping = of_column(table, key)
            # A column `study` of words names cohorts, and `case` of 0 and 1 is a label.
            is_cohort = not re.search("slide|wsi|id$", key) and not _numbered(grouping.values)
            is_flag = {value_key(value) for value in grouping.values} <= {"", "0", "1", "yes", "no", "true", "false"}
            if not is_cohort and not is_flag:
                yield grouping
    for piece in names.find_exam_numbers(table.paths):
        yield Grouping(piece.key, piece.title, piece.values, piece.key)


def _drop_filler(grouping: Grouping) -> Grouping:
    """Blank a tag's value that an anonymiser wrote on most images. A UID is never such a value."""
    counts = Counter(filter(None, grouping.values))
    fillers = [value for value, count in counts.items() if count > len(grouping.values) / 2]
    if not fillers or grouping.key.endswith("instanceuid"):
        return grouping
    return replace(grouping, values=np.where(grouping.values == fillers[0], "", grouping.values))


def _list_reserved_keys(table: Table, options: DataOptions) -> set[str | None]:
    """The columns that have another use: labels, sites, folds, subgroups and covariates."""
    return {
        LABEL,
        *map(table.key, (options.site, options.fold, *options.subgroup)),
        *covariate_keys(table, options),
        *(key for role, key in table.roles.items() if role != "patients"),
    }


def candidates(table: Table, options: DataOptions) -> Iterator[Grouping]:
    """Every other column, DICOM identifier and piece of a path. Labels, measurements and covariates are none."""
    reserved_keys = _list_reserved_keys(table, options)
    for key, column in table.columns.items():
        if key in _DICOM_CANDIDATE_KEYS:
            yield replace(of_column(table, key), kind=key)
        elif key not in reserved_keys and column.is_users and not _measures(column.name, column.values):
            found = of_column(table, key)
            # Words that go with the label are more likely a finer diagnosis than a patient's name.
            yield replace(found, kind=key, by_label=_numbered(found.values))
    for piece in names.pieces(table.paths):
        by_label = piece.single and _numbered(piece.values)
        yield Grouping(piece.key, piece.title, piece.values, piece.key, by_label=by_label, example=piece.example)


def every_grouping(table: Table) -> Iterator[Grouping]:
    """All that a finished run can have used, to find it again in new data."""
    yield from (of_column(table, key) for key, column in table.columns.items() if column.origin != "folder")
    for piece in (*names.find_exam_numbers(table.paths), *names.pieces(table.paths)):
        yield Grouping(piece.key, piece.title, piece.values, example=piece.example)


def distinct(groupings: Iterator[Grouping]) -> Iterator[Grouping]:
    """The first of those that divide the images alike, if it holds some together and not all."""
    seen = set()
    for grouping in groupings:
        own = sets.by_value(grouping.values)
        if 1 < sets.count(own) < len(own) and (mark := hash(own.tobytes())) not in seen:
            seen.add(mark)
            yield grouping


def _numbered(values: Texts) -> bool:
    some = list(dict.fromkeys(values[:2000]))
    return sum(bool(re.search(r"\d", value)) and value.count(" ") < 2 for value in some) > len(some) / 2


def _measures(name: str, values: Texts) -> bool:
    amounts = [number(value) for value in set(values[:2000]) if not is_gap(value)]
    if None in amounts:
        return False
    return not _MEASURED.isdisjoint(words(name)) or any(amount % 1 for amount in amounts if amount)
