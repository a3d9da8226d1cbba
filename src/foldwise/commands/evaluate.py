"""`evaluate`: a finished model on labelled data that it has not seen."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from foldwise.commands.predict import Predictor
from foldwise.commands.report import report
from foldwise.data import Data, Dataset, Listing, Precedent, check_new_labels, find_overlap, read_dataset
from foldwise.data.grouping.ids import answers_to, known_as
from foldwise.data.recognition import Overlap, OverlapKind
from foldwise.errors import UserError
from foldwise.files import digest
from foldwise.runs import tables
from foldwise.runs.cohort import require_two_classes
from foldwise.runs.folder import RunFolder, locked
from foldwise.runs.progress import Progress
from foldwise.runs.record import Result, Test
from foldwise.runs.writing import compute_checksum, test_of
from foldwise.search.assess import Scoring
from foldwise.settings import PredictOptions
from foldwise.targets import Cases, Goal
from foldwise.vision.model import has_torch

_MAX_LISTED = 10


def evaluate(run: Path, data: Data, options: PredictOptions, progress: Progress) -> Test:
    """Scoring the same images again replaces their entry in the result. The run's own test cases get no entry."""
    folder = RunFolder(run)
    folder.result()
    with locked(run):
        result, settings = folder.result(), folder.settings()
        known = folder.read_fingerprints("development")
        developed = Precedent(result.target, settings.for_reading(), folder.summary(), result.inputs, known["prints"])
        dataset = read_dataset(data, options, developed=developed)
        if settings.positive:
            check_new_labels(dataset.summary.labels, developed.summary.labels, options.positive)
        progress.say(
            "\n".join([dataset.summary.layout, dataset.summary.grouping_with_examples, *dataset.summary.notes])
        )
        cases = dataset.cases[dataset.is_test] if dataset.is_test.any() else dataset.cases
        if len(cases) < len(dataset.cases):
            progress.say(f"These data have their own test set, so only its {len(cases):,} {result.unit}s are scored.")
        require_two_classes(cases, "new data")
        ids = dataset.ids[cases.rows].tolist()
        is_stored_test = _check_overlap(folder, result, dataset, cases, options.distinct_patients)

        views = [dataset.views[row] for row in cases.rows]
        strictly = options.model_copy(update={"skip_bad": False})  # the bad images have been left out already
        answered = Predictor(run).raw(Listing(ids, views, dataset.variables[cases.rows], {}), strictly, progress)
        raw = cases.predicted_as(answered.raw)
        file = f"external/{digest(sorted(dataset.digests[cases.rows].tolist()))[:12]}.csv"
        earlier = {test.predictions: test for test in result.external}
        name = earlier[file].name if file in earlier else f"external set {len(earlier) + 1}"
        if is_stored_test and result.test:
            name, file = result.test.name, result.test.predictions
        scoring = Scoring(result.target, Goal(result.measure), result.rule, settings.seed)
        test = test_of(raw, dataset, scoring, result, name, file)
        test.unfamiliar = None if None in answered.unfamiliar else float(answered.unfamiliar.mean())
        if is_stored_test:
            progress.say(
                f"These {result.unit}s are from the run's own test set, so they are not added as external data."
            )
            return test
        folder.write_table(file, tables.predictions(dataset, [result.rule(raw)], numbered=False))
        folder.write_result(result.model_copy(update={"external": list((earlier | {file: test}).values())}))
        report(run, settings.thumbnails and has_torch())
    return test


def _check_overlap(folder: RunFolder, result: Result, dataset: Dataset, cases: Cases, distinct_patients: bool) -> bool:
    """Return whether all of `cases` are from the run's own test set. Raises `UserError` for any other overlap."""
    ids = dataset.ids[cases.rows].tolist()

    def find_shared_cases(role: str) -> dict[str, Overlap]:
        overlaps = find_overlap(folder.read_fingerprints(role), dataset, distinct_patients)
        return {name: overlaps[name] for name in ids if name in overlaps}

    def build_error(role: str, overlaps: Mapping[str, Overlap], consequence: str) -> UserError:
        group_names = folder.read_group_names(role)
        shown = islice(overlaps.items(), _MAX_LISTED)
        described = ", ".join(f"{name} ({_describe_overlap(overlap, group_names)})" for name, overlap in shown)
        if len(overlaps) > _MAX_LISTED:
            described += f" and {len(overlaps) - _MAX_LISTED:,} more"
        message = (
            f"{len(overlaps):,} of these {result.unit}s overlap with the run's {role} data: {described}. "
            f"{consequence} Remove them, and evaluate the rest."
        )
        if any(overlap.kind == OverlapKind.SAME_ID for overlap in overlaps.values()):
            message += (
                " If these are another hospital's patients, who are only numbered alike, add --distinct-patients."
            )
        return UserError(message)

    if shared := find_shared_cases("development"):
        raise build_error("development", shared, "A score on them would be inflated.")
    if result.test is None:
        return False
    if compute_checksum(dataset, cases.rows) == result.test.checksum:
        return True
    shared = find_shared_cases("test")
    # An id alone does not identify a case. A row of few distinct values does so only together with its id.
    has_stored_content = np.isin(dataset.prints["hash"], folder.read_fingerprints("test")["prints"]["hash"])
    changed_ids = set(dataset.ids[dataset.owners[~has_stored_content]].tolist())
    if len(shared) == len(ids) and not any(
        overlap.kind == OverlapKind.SAME_ID and name in changed_ids for name, overlap in shared.items()
    ):
        return True
    if shared:
        raise build_error("test", shared, "They are no external data.")
    return False


def _describe_overlap(overlap: Overlap, group_names: Iterable[str]) -> str:
    """For a shared id, show it as the new data and as the run spell it."""
    if overlap.claim is None:
        return overlap.kind
    kind, new_id = overlap.claim
    keys = answers_to(kind, new_id)
    stored_id = next((name for name in group_names if keys & known_as(kind, name)), overlap.matched_id)
    return f"{overlap.kind}: {new_id!r} here, {stored_id!r} in the run"
