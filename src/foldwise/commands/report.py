"""`report`: the report of a finished run. Only thumbnails need the images and the model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from foldwise.data import Dataset, load_view, read_dataset
from foldwise.errors import UserError, listing
from foldwise.report.mistakes import Picture, most_confident
from foldwise.report.run import draw_charts, write_report
from foldwise.report.stored import StoredRun
from foldwise.report.style import Chart
from foldwise.runs.folder import RunFolder


def report(
    run: Path, thumbnails: bool, dataset: Dataset | None = None, charts: Mapping[str, Chart] | None = None
) -> Path:
    """The caller holds the folder's lock, and gives the run's own data and its figures if it has them already."""
    stored = StoredRun.read(RunFolder(run))
    pictures = _pictures(stored, dataset) if thumbnails and stored.result.inputs.images else None
    return write_report(stored, charts or draw_charts(stored), pictures)


def _pictures(run: StoredRun, dataset: Dataset | None) -> dict[str, Picture]:
    from foldwise.vision.model import Model
    from foldwise.vision.restored import Restored
    from foldwise.vision.saliency import saliency

    if not (mistakes := most_confident(run.own)):
        return {}
    data = run.options.data
    try:
        dataset = dataset or read_dataset(data, run.options.for_reading(), test=run.options.test, strict=False)
    except UserError as error:
        raise UserError(f"--thumbnails needs the run's data where they were during `tune`. {error}") from None
    rows = {name: row for row, name in enumerate(dataset.ids.tolist())}
    if gone := [mistake.id for mistake in mistakes if mistake.id not in rows]:
        raise UserError(f"{data} no longer holds {listing(gone)}. Restore the data, or leave out --thumbnails.")
    model, pictures = Model(run.folder.path / "model"), {}
    engine = Restored(model.folder, model.card, "cpu")
    for mistake in mistakes:
        row = rows[mistake.id]
        pixels = np.concatenate([load_view(view, model.card.preprocessing) for view in dataset.views[row]])
        shown, heat = saliency(model, engine, pixels, dataset.variables.values[row], mistake.output)
        pictures[mistake.id] = Picture.of(pixels[shown], heat)
    return pictures
