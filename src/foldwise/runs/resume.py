"""What a run folder that exists already means for `tune`: its stored options, and runs of an earlier format."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data import Data
from foldwise.data.cases import Gathering, digests_of
from foldwise.data.classes import encode
from foldwise.data.grouping.proposals import of_column
from foldwise.data.reading import read_table
from foldwise.data.subgroups import blocks
from foldwise.data.table import Table
from foldwise.data.variables import read_variables
from foldwise.errors import UserError
from foldwise.files import digest
from foldwise.runs.folder import RunFolder
from foldwise.settings import ComputeOptions, TuneOptions
from foldwise.text import fold

_OF_ONE_COMMAND = {*ComputeOptions.model_fields, "thumbnails"}
"""These are never carried over. Another machine has other devices, and pictures of patients must be asked for."""
_RIVALS = [{"site", "fold"}, {"test", "test_fraction"}, {"sensitivity", "specificity"}]
_PLACES = {"images", "metadata", "test", "weights"}
"""Files may move. Their content is what counts."""


def with_stored(options: TuneOptions, folder: RunFolder) -> TuneOptions:
    """An option that the command leaves out keeps the run's value, so that a new default never strands a run."""
    if not (folder.path / "settings.json").exists():
        return options
    given = options.model_fields_set
    displaced = {name for rivals in _RIVALS if rivals & given for name in rivals}
    carried = TuneOptions.model_fields.keys() - _OF_ONE_COMMAND - displaced
    stored = {name: value for name, value in folder.read_options().items() if name in carried}
    return TuneOptions.parse(stored | {name: getattr(options, name) for name in given})


def list_command_changes(run_directory: RunFolder, data: Data, options: TuneOptions) -> list[str]:
    """Return how this command differs from that of a finished run of an earlier format, which stands as it is."""
    stored, now = (
        with_stored(TuneOptions(), run_directory).model_dump(mode="json"),
        options.model_dump(mode="json", exclude=_OF_ONE_COMMAND),
    )

    def differs(name: str, was: Any) -> bool:
        return bool(was) != bool(now[name]) if name in _PLACES else was != now[name]

    changed = [name for name in now if differs(name, stored[name])]
    return changed or _list_data_changes(run_directory, data, options)


def _list_data_changes(run_directory: RunFolder, data: Data, options: TuneOptions) -> list[str]:
    """Today's rules might group or refuse the same files, so the files are compared with what the run stored."""
    try:
        table = read_table(data, options, options.test, None)
        gathering = Gathering.of(table, options)
    except UserError:
        return ["the images"]
    cases, identity, summary = run_directory.table("cases.csv"), run_directory.json("run.json"), run_directory.summary()
    digests = dict(zip(gathering.ids, digests_of(gathering, gathering.views(options.frames)).tolist(), strict=True))
    for role, rows in cases.groupby("role"):
        case_digests = [digests.get(name) or digests.get(name.removeprefix("test/")) for name in rows["id"]]
        if digest(case_digests, rows["row"].tolist()) != identity[f"checksum of {role} images"]:
            return [f"the {role} images"]
    accounted_ids = [name for finding in summary.at("excluded") for name in finding.ids]
    is_accounted = np.isin(gathering.names, cases["id"]) | np.isin(table.ids, accounted_ids)
    if not options.sample and not is_accounted.all():
        return ["the images"]

    stored_cases = cases.set_index("id").reindex(gathering.names)
    checks = {
        "the labels": partial(_has_same_labels, run_directory, table, stored_cases["label"], options),
        "the groups": partial(_has_same_groups, run_directory, table, stored_cases["group"]),
        "the clinical variables": partial(_has_same_variables, run_directory, gathering, cases["id"]),
        "the sites or folds": partial(_has_same_blocks, run_directory, gathering, options),
    }
    for name, check in checks.items():
        with suppress(UserError):
            if check():
                continue
        return [name]
    return []


def _has_same_labels(run_directory: RunFolder, table: Table, stored_labels: pd.Series, options: TuneOptions) -> bool:
    """`stored_labels` has an entry for each image, which is missing where the run did not use the image."""
    target = run_directory.result().target
    is_stored = stored_labels.notna().to_numpy()
    labels = encode(table, options, target).labels
    return np.allclose(labels[is_stored], target.encode(stored_labels.to_numpy()[is_stored]), rtol=1e-12)


def _has_same_groups(run_directory: RunFolder, table: Table, stored_groups: pd.Series) -> bool:
    """Whether each value of a column that the run was grouped by still lies in one stored group."""
    is_stored = stored_groups.notna().to_numpy()
    for key in [key for key, column in table.columns.items() if column.title in run_directory.summary().grouping]:
        values = map(fold, of_column(table, key).values[is_stored])
        if not _is_mapping(pair for pair in zip(values, stored_groups[is_stored], strict=True) if pair[0]):
            return False
    return True


def _has_same_variables(run_directory: RunFolder, gathering: Gathering, stored_ids: pd.Series) -> bool:
    if not (known := run_directory.result().inputs.variables):
        return True
    values = read_variables(gathering, known)[0].values[pd.Index(gathering.ids).get_indexer(stored_ids)]
    return digest(values.tobytes()) == run_directory.json("run.json")["checksum of clinical variables"]


def _has_same_blocks(run_directory: RunFolder, gathering: Gathering, options: TuneOptions) -> bool:
    """Whether each site or given fold is still one stored fold."""
    if (names := blocks(gathering.table, options)) is None:
        return True
    by_id = dict(zip(gathering.names, names, strict=True))
    predictions = run_directory.table("predictions.csv")
    return _is_mapping(zip(map(by_id.get, predictions["id"]), predictions["fold"], strict=True))


def _is_mapping(pairs: Iterable[tuple[object, object]]) -> bool:
    distinct_pairs = set(pairs)
    return len(distinct_pairs) == len(dict(distinct_pairs))
