"""Labelled data, audited and ready to split: read, label, link, divide."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from foldwise.arrays import Bools, Ints, Texts
from foldwise.data import sets
from foldwise.data.cases import Gathering, case_column, digests_of
from foldwise.data.classes import Labelled, encode
from foldwise.data.clues import case_clues, clues
from foldwise.data.copies import families
from foldwise.data.copies.clips import ANCHOR_TAG, link_clips
from foldwise.data.copies.prints import Prints, is_blank
from foldwise.data.copies.rows import Cells, hash_cells, link_rows
from foldwise.data.covariate_shift import find_covariate_shifts
from foldwise.data.findings import Finding, finding
from foldwise.data.grouping.link import Claims, Links, is_off, link
from foldwise.data.grouping.order import ORDER_KEY
from foldwise.data.images import BadImages, find_single_slices, has_stack
from foldwise.data.inputs import Inputs
from foldwise.data.intensity import PixelEncoding
from foldwise.data.layouts import Data
from foldwise.data.preprocessing import PreprocessingConfig
from foldwise.data.preprocessing_plan import derive_preprocessing
from foldwise.data.reading import read_table
from foldwise.data.sources import View
from foldwise.data.subgroups import blocks, subgroups
from foldwise.data.summary import DataSummary
from foldwise.data.table import LABEL, Table, objects
from foldwise.data.variables import describe_variables, read_variables
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.targets import Cases, Target
from foldwise.targets.shortcuts import Clue
from foldwise.targets.variables import Variables
from foldwise.text import spellings


@dataclass(frozen=True)
class Dataset:
    """Every usable case, development first and then test. Each array has an entry for each case, up to `owners`.

    The order depends neither on the labels, nor on the file system, nor on where the data lies.
    """

    cases: Cases
    ids: Texts
    """Unique: the table's own value, or else the path relative to the data."""
    group_names: Texts
    """A readable name of each case's group, distinct for distinct groups."""
    fine_groups: Ints
    """Each case's group as in `Links.fine_groups`, with copies."""
    is_test: Bools
    views: Sequence[tuple[View, ...]] = field(repr=False)
    digests: Texts
    """A hash of each case's stored content."""
    columns: dict[str, Texts]
    """The --subgroup columns."""
    variables: Variables
    clues: Sequence[Clue] = field(repr=False)
    owners: Ints
    """The case of each image, or of each row where there are no images."""
    claims: Sequence[Claims] = field(repr=False)
    """With `prints`, what recognises each image's patient and picture in other data."""
    prints: Prints = field(repr=False)
    anchors: Texts = field(repr=False)
    """Each clip's anchor frames, which recognise it after trimming. Empty for other images."""
    cells: Cells = field(repr=False)
    """What recognises each row, where there are no images."""
    inputs: Inputs
    preprocessing: PreprocessingConfig
    has_only_8_bit_images: bool
    """If so, every version of the preprocessing gives the same pixels."""
    summary: DataSummary = field(repr=False)

    @cached_property
    def sizes(self) -> Ints:
        """How many pictures of each case a network sees."""
        return np.array([sum(view.size for view in own) for own in self.views], np.int64)

    @property
    def has_runs(self) -> bool:
        """Whether runs of the images' order stand in for patients. A score for each group then has no meaning."""
        return ORDER_KEY in self.summary.groupings

    @property
    def chunk(self) -> int:
        """How many views a thread should decode at a time."""
        return 1 if any(view.frames for own in self.views for view in own) else 16

    def n_images(self, rows: Ints) -> int:
        """A clip, or a volume in one file, counts once."""
        return int(np.isin(self.owners, rows).sum()) * self.inputs.images


class Precedent(NamedTuple):
    """How a finished run read its data. That holds for new data too, where no option says otherwise."""

    target: Target
    options: DataOptions
    summary: DataSummary
    inputs: Inputs
    prints: Prints | None = None
    """Of its pictures. One search then finds the copies among new data, and those of these."""


def read_dataset(
    data: Data,
    options: DataOptions,
    *,
    test: Data | None = None,
    developed: Precedent | None = None,
    strict: bool = True,
) -> Dataset:
    """Read and audit labelled data, and a test set if one is given. Unless `strict`, what would stop is only listed."""
    if developed:
        meanings = {
            name: getattr(options, name) or getattr(developed.options, name) for name in ("positive", "classes")
        }
        fixed = {"window": options.window or developed.options.window, "task": developed.target.task}
        options = options.model_copy(update=meanings | fixed | {"covariate": developed.options.covariate})
    table = read_table(data, options, test, developed and developed.options, developed and developed.inputs)
    if table.bad and strict and not options.skip_bad:
        raise BadImages(dict(sorted(table.bad.items())))
    if developed:
        table, options = _with_columns(table, options, developed)
    classes = encode(table, options, developed and developed.target)
    cells = hash_cells(table, options, classes)
    copy_sets = _find_copies(table, cells, developed)
    links = link(table, classes, options, developed and developed.summary.groupings, copy_sets)
    fine_groups = sets.union(links.fine_groups, copy_sets, Gathering.of(table, options).owners)
    groups = sets.union(links.groups, fine_groups)
    kept, left_out = _divide(table, classes, links, groups, options, is_new=developed is not None)

    duplicates = sets.members(copy_sets)
    conflicts = [rows for rows in duplicates if len(np.unique(classes.labels[rows], axis=0)) > 1]
    columns, bins = subgroups(table, options.subgroup, developed.summary.bins if developed else {})
    block, gathering = blocks(table, options), Gathering.of(table[kept], options)
    facts, firsts, views = (
        gathering.table.facts,
        np.flatnonzero(kept)[gathering.firsts],
        gathering.views(options.frames),
    )
    inputs = developed.inputs if developed else _inputs(gathering, views, options)
    if not inputs.several and any(view.frames or own[1:] for own in views for view in own):
        raise UserError("This model predicts single images, and these data have clips, volumes or several to a case.")
    variables, imputed = read_variables(gathering, inputs.variables)
    preprocessing = _derive_preprocessing(gathering, views, options)
    sizes = Counter(f"{width}x{height}" for width, height in facts["size"].tolist() if table.has_images)
    summary = DataSummary(
        layout=table.layout,
        grouping=links.sentence,
        name_examples=list(dict.fromkeys(grouping.example for grouping in links.groupings if grouping.example)),
        groupings={one.key: one.kind for one in links.groupings},
        findings=[
            *table.findings,
            *classes.findings,
            *gathering.findings(views, options.frames),
            *imputed,
            *links.findings,
            *_files(table, options),
            *([] if developed else _check_test_inputs(gathering, views, variables, preprocessing)),
            *_copies(duplicates, conflicts, table.has_images),
            *left_out,
        ],
        labels=sorted(spellings(table.columns[LABEL].values).values()) if classes.target.every_stratum else [],
        bins=bins,
        sizes=dict(sizes.most_common(5)),
        duplicates=[table.ids[rows].tolist() for rows in duplicates],
        conflicts=[table.ids[rows].tolist() for rows in conflicts],
        bad=dict(sorted(table.bad.items())),
    )
    if strict and (stops := summary.at("stop")):
        raise UserError("\n".join(map(str, stops)))
    numbers: Ints = np.unique(groups[firsts], return_inverse=True)[1]
    labels = gathering.agreed(classes.labels[kept], "the label")
    block = None if block is None else gathering.agreed(block[kept], "the site or fold")
    return Dataset(
        cases=Cases(np.arange(len(firsts)), labels, numbers, classes.target, block),
        ids=gathering.ids,
        group_names=_group_names(groups[firsts], table, links),
        fine_groups=fine_groups[firsts],
        is_test=table.is_test[firsts],
        views=views,
        digests=digests_of(gathering, views),
        columns={name: gathering.agreed(values[kept], repr(name)) for name, values in columns.items()},
        variables=variables,
        clues=[*(clue[firsts] for clue in clues(table, links.suspects)), *case_clues(gathering)],
        owners=gathering.owners,
        claims=objects(links.claims)[kept].tolist(),
        prints=facts["print"],
        anchors=_get_anchors(table)[kept],
        cells=cells.select(kept),
        inputs=inputs,
        preprocessing=preprocessing,
        has_only_8_bit_images=_has_only_8_bit_images(table) and not options.window,
        summary=summary,
    )


def _has_only_8_bit_images(table: Table) -> bool:
    is_dicom = any(column.origin == "dicom" for column in table.columns.values())
    return not is_dicom and set(table.facts["encoding"].astype(str)) <= {"", PixelEncoding.UINT8}


def _get_anchors(table: Table) -> Texts:
    return table.columns[ANCHOR_TAG].values if ANCHOR_TAG in table.columns else np.full(len(table), "", object)


def _find_copies(table: Table, cells: Cells, developed: Precedent | None) -> Ints:
    """Return each image's set of copies, or each row's where there are no images."""
    if not table.has_images:
        return link_rows(cells, table.is_test)
    return sets.union(families(table.facts["print"], developed and developed.prints), link_clips(_get_anchors(table)))


def _derive_preprocessing(
    gathering: Gathering, views: Sequence[tuple[View, ...]], options: DataOptions
) -> PreprocessingConfig:
    development_views = compress(views, ~gathering.table.is_test[gathering.firsts])
    requires_stack = all(map(has_stack, development_views))
    return derive_preprocessing(gathering.table, options.window).model_copy(update={"requires_stack": requires_stack})


def _check_test_inputs(
    gathering: Gathering, views: Sequence[tuple[View, ...]], variables: Variables, preprocessing: PreprocessingConfig
) -> Iterator[Finding]:
    """Yield what `predict` would say of the test set, since it differs from the development data."""
    table = gathering.table
    is_test_case = table.is_test[gathering.firsts]
    for encoding in np.unique(table.facts["encoding"][table.is_test].astype(str)) if table.has_images else ():
        if PixelEncoding(encoding) not in preprocessing.scalings:
            ids = table.ids[table.is_test & (table.facts["encoding"].astype(str) == encoding)]
            cause = preprocessing.describe_refusal(PixelEncoding(encoding))
            yield finding("stop", "test-encoding", f"The test image {ids[0]} cannot be used: {cause}.", ids=ids)
    if slices := find_single_slices(gathering.ids[is_test_case], list(compress(views, is_test_case)), preprocessing):
        yield finding("stop", "test-slices", f"Test set: {listing(slices)}: {next(iter(slices.values()))}.", ids=slices)
    if is_test_case.any():
        for shift in find_covariate_shifts(variables[is_test_case]):
            yield finding("warning" if shift.is_systematic else "note", "test-covariates", f"Test set: {shift.text}")


def _inputs(gathering: Gathering, views: Sequence[tuple[View, ...]], options: DataOptions) -> Inputs:
    table, variables = gathering.table, describe_variables(gathering, options)
    several = table.has_images and (bool(case_column(table, options)) or any(own[0].frames for own in views))
    if not several and not variables:
        return Inputs()
    ids = options.id if several else ()
    own = options.model_dump(include={"case", "pattern", "frames"})
    return Inputs(images=table.has_images, several=several, views=ids, variables=variables, **own)


def _with_columns(table: Table, options: DataOptions, developed: Precedent) -> tuple[Table, DataOptions]:
    """Group and break down new data by the run's columns, where it has them."""
    usual = developed.options
    for name in () if options.group or is_off(usual.group) else usual.group:
        if not table.key(name):
            table = table.noting("warning", "unchecked", f"The data has no {name!r}, so overlap by that is unchecked.")
    columns = {
        kind: getattr(options, kind) or tuple(filter(table.key, getattr(usual, kind))) for kind in ("group", "subgroup")
    }
    return table, developed.inputs.for_table(table, options).model_copy(update=columns)


def _divide(
    table: Table, classes: Labelled, links: Links, groups: Ints, options: DataOptions, is_new: bool
) -> tuple[Bools, list[Finding]]:
    """The images that stay, and the findings that account for the others."""
    dropped = links.patientless & (options.unknown_patients == "drop")
    develop = ~table.is_test & ~dropped
    aside = develop & np.isin(groups, groups[table.is_test & ~dropped]) & (not is_new)
    findings = table.account_for(dropped, "patientless", "for having no known patient")
    findings += table.account_for(
        aside, "overlap", "of development for sharing a patient or a picture with the test set"
    )
    before, after = (sets.count(classes.labels[which]) for which in (develop, develop & ~aside))
    empties_a_class = after < before if classes.target.every_stratum else after < min(2, before)
    if not empties_a_class and (options.drop_overlap or aside.sum() <= develop.sum() / 10):
        return ~dropped & ~aside, findings
    how_many = "every image of a class" if empties_a_class else "over a tenth"
    text = (
        f"{aside.sum():,} of the {develop.sum():,} development images ({how_many}) share a patient or a picture with "
        f"the test set: {listing(table.ids[aside], 50)}."
    )
    advice = (
        f"{'Remove them from one side' if empties_a_class else 'Leave them out with --drop-overlap'}, or put all "
        "images together (--split none) and let --test-fraction draw a clean test set. If the two sets merely number "
        "their patients alike, add --distinct-patients."
    )
    stop = finding("stop", "too-much-overlap", text, advice, table.ids[aside])
    return (~dropped, [stop]) if empties_a_class else (~dropped & ~aside, [*findings, stop])


def _files(table: Table, options: DataOptions) -> Iterator[Finding]:
    if table.bad:
        text = f"{counted(len(table.bad), 'image was', 'images were')} left out as missing or unusable."
        yield finding("excluded", "bad", text, "`foldwise check` lists the causes.", sorted(table.bad))
    if table.has_images and (blank := is_blank(table.facts["print"])).any():
        text = f"{counted(int(blank.sum()), 'image is', 'images are')} blank, with one tone all over."
        yield finding("warning", "blank", text, "`foldwise check` lists them.", table.ids[blank])
    if options.window and not table.facts["frames"].any() and _has_only_8_bit_images(table):
        yield finding(
            "note", "window", "No image is a DICOM file or has more than 8 bits, so the window changed nothing."
        )


def _copies(duplicates: list[Ints], conflicts: list[Ints], has_images: bool) -> Iterator[Finding]:
    if duplicates and not has_images:
        row_count = sum(map(len, duplicates))
        text = f"{row_count:,} rows are copies of {counted(len(duplicates), 'row')}, and were kept together."
        yield finding("note", "copies", text)
    elif duplicates:
        images, pictures = sum(map(len, duplicates)), counted(len(duplicates), "picture")
        yield finding(
            "note", "copies", f"{images:,} images are copies or near copies of {pictures}, and were kept together."
        )
    if conflicts:
        yield finding(
            "note", "conflicts", f"The copies of {counted(len(conflicts), 'picture')} have conflicting labels."
        )


def _group_names(groups: Ints, table: Table, links: Links) -> Texts:
    """A group is called by its lowest row's value in the coarsest grouping, or else by that image's id."""
    candidates = table.ids
    for grouping in sorted(links.groupings, key=lambda one: len(set(one.values)), reverse=True):
        candidates = np.where(grouping.values == "", candidates, grouping.values)
    names: dict[int, str] = {}
    taken = set()
    for group in np.unique(groups).tolist():
        name = candidates[group]
        while name in taken:
            name = f"{name} ({group})"
        names[group] = name
        taken.add(name)
    return objects(names[group] for group in groups.tolist())
