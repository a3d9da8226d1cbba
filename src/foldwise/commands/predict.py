"""`predict`: a saved model on images, read exactly as they were in training."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.arrays import Ints
from foldwise.data import BadImages, Data, Listing, load_cases, read_unlabelled
from foldwise.data.covariate_shift import find_covariate_shifts
from foldwise.data.images import find_single_slices
from foldwise.errors import counted
from foldwise.runs.progress import Progress
from foldwise.runs.tally import Tally
from foldwise.settings import PredictOptions
from foldwise.vision.assets import Images
from foldwise.vision.card import CARD
from foldwise.vision.model import Answered, Model

_BATCH = 120


class Predictor:
    """Loads the weights when they are first needed, and keeps them."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "model" if (run / "model" / CARD).exists() else run
        self.model = Model(self.folder)
        self.card = self.model.card

    def predict(self, data: Data | Sequence[Path], options: PredictOptions, progress: Progress) -> dict[str, Any]:
        """The columns of the table of predictions."""
        listed = read_unlabelled(data, options, self.card.inputs)
        for line in (*map(str, listed.findings), *(f"Skipped {name}: {cause}" for name, cause in listed.bad.items())):
            progress.say(line)
        (read, raw, unfamiliar), rule = self.raw(listed, options, progress), self.card.rule
        if count := np.count_nonzero(unfamiliar):
            progress.say(
                f"{count:,} of {counted(len(read), self.card.inputs.unit)} look unlike the data that the model learned "
                "from, and are marked as unfamiliar. Do not rely on their predictions."
            )
        answers = self.card.target.answers(rule.calibrated(raw), rule)
        return {"id": [listed.ids[at] for at in read], **answers, "unfamiliar": unfamiliar}

    def raw(self, cases: Listing, options: PredictOptions, progress: Progress) -> Answered:
        """The cases that could be read, by their positions."""
        answered = self._compute_raw(cases, options, progress)
        if not cases.variables:
            return answered
        is_shifted = np.zeros(len(cases.ids), bool)
        for shift in find_covariate_shifts(cases.variables):
            progress.say(f"{shift.text} Those cases are marked as unfamiliar.")
            is_shifted |= shift.is_affected
        return answered._replace(unfamiliar=answered.unfamiliar.astype(bool) | is_shifted[answered.cases])

    def _compute_raw(self, cases: Listing, options: PredictOptions, progress: Progress) -> Answered:
        card, variables = self.card, cases.variables.values
        preprocessing = card.preprocessing.with_window(options.window)
        if not card.inputs.images:
            raw = self.model.raw([], np.ones(len(variables), np.int64), variables)
            return Answered(np.arange(len(raw)), raw, np.full(len(raw), None))
        if (slices := find_single_slices(cases.ids, cases.views, preprocessing)) and not options.skip_bad:
            raise BadImages(slices)
        for name, cause in slices.items():
            progress.say(f"Skipped {name}: {cause}")
        views = [() if name in slices else case_views for name, case_views in zip(cases.ids, cases.views, strict=True)]
        tally = Tally(planned=sum(view.size for case_views in views for view in case_views))
        engine, start = self.model.engine(options.device, tally.planned), time.monotonic()
        progress.follow("Predicting", tally, "images")

        def batches() -> Iterator[tuple[Ints, Images]]:
            for batch in load_cases(cases.ids, views, preprocessing, skip_bad=options.skip_bad, batch=_BATCH):
                for name, cause in batch.bad.items():
                    progress.say(f"Skipped {name}: {cause}")
                yield batch.owners, batch.pixels
                tally.done, tally.seconds = tally.done + len(batch.owners), time.monotonic() - start

        none = Answered(np.empty(0, np.int64), np.empty((0, len(card.classes))), np.empty(0, bool))
        parts = [none, *self.model.stream(engine, batches(), variables)]
        progress.rest()
        return Answered(*map(np.concatenate, zip(*parts, strict=True)))
