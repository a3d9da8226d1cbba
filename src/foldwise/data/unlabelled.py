"""The cases to predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldwise.data.cases import Gathering
from foldwise.data.findings import Finding, finding
from foldwise.data.images import BadImages, has_stack
from foldwise.data.inputs import Inputs
from foldwise.data.layouts import Data, read_layout
from foldwise.data.levels import with_folders
from foldwise.data.masks import without_masks
from foldwise.data.metadata import add_metadata
from foldwise.data.pattern import apply_pattern
from foldwise.data.scan import scan
from foldwise.data.sources import Source, View
from foldwise.data.table import CASE, Entry, Table
from foldwise.data.variables import read_variables
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.targets.variables import Variables


@dataclass(frozen=True)
class Listing:
    ids: list[str]
    views: Sequence[tuple[View, ...]]
    variables: Variables
    bad: dict[str, str]
    """The images that are named and cannot be used."""
    findings: Sequence[Finding] = ()


def read_unlabelled(data: Data | Sequence[Path], options: DataOptions, inputs: Inputs) -> Listing:
    """List the cases of any layout, of any folder, or of one file, for a model that takes these inputs.

    A table or a list of files keeps its order, and the id of a listed file is its path as given. For a model of
    single images, no file is opened.
    """
    if not inputs.several and (options.case or options.id[1:]):
        raise UserError("This model predicts single images. Leave out --case, and name one column with --id.")
    table = _listed(data) if isinstance(data, Sequence) else read_layout(data, options, labelled=False, inputs=inputs)
    if not inputs.several and not inputs.variables:
        views = [(View(source),) for source in table.sources]
        found = Listing(table.ids.tolist(), views, Variables.none(len(table)), dict(table.bad))
    else:
        found = _gathered(table, str(data), options, inputs)
    if found.bad and not options.skip_bad:
        raise BadImages(found.bad)
    return found


def _listed(files: Sequence[Path]) -> Table:
    bad = {str(file): "no such file" for file in files if not file.is_file()}
    entries = [Entry(str(file), Source(str(file.resolve())), file.as_posix()) for file in files if str(file) not in bad]
    return Table.of("Files.", entries, bad=bad)


def _gathered(table: Table, name: str, options: DataOptions, inputs: Inputs) -> Listing:
    places = {id_: place for place, id_ in enumerate(table.ids)}
    table = without_masks(scan(table, name))
    table = table[np.array([places[id_] for id_ in table.ids], np.int64).argsort()]
    table = apply_pattern(table, options.pattern or inputs.pattern, required=bool(options.pattern))
    table = add_metadata(with_folders(replace(table, parts=np.full(len(table), "", object))), options)
    if not len(table):
        raise BadImages(dict(table.bad))
    options, notes = inputs.for_table(table, options), [one for one in table.findings if one.code == "masks"]
    if (inputs.case or inputs.views[1:]) and not options.case and CASE not in table.columns:
        lacking = listing(map(repr, [inputs.case] if inputs.case else inputs.views))
        text = f"The model learned from whole cases, but these data have no {lacking}, so each file is one by itself."
        notes.append(finding("warning", "no-cases", text, "Name the case with --case, or its views with --id."))
    gathering = Gathering.of(table, options)
    variables, imputed = read_variables(gathering, inputs.variables)
    views = gathering.views(options.frames)
    learned_from_stacks = inputs.several and not inputs.case and not inputs.views
    if learned_from_stacks and (
        count := sum(len(case_views) == 1 and not has_stack(case_views) for case_views in views)
    ):
        text = f"The model learned from volumes or clips, and {counted(count, 'case is', 'cases are')} a single slice."
        notes.append(finding("warning", "single-slices", text))
    return Listing(gathering.ids.tolist(), views, variables, dict(table.bad), [*notes, *imputed])
