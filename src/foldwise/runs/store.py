"""Fits and proposals, remembered so that running the same program again resumes it."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from foldwise.arrays import Ints
from foldwise.files import write
from foldwise.search.fits import Fit, Outcome, Params


class MemoryStore:
    """Keeps what an audit needs, and nothing beyond the process."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[Ints, Ints]] = {}

    def get(self, fit: Fit) -> Outcome | None:
        return None

    def put(self, fit: Fit, outcome: Outcome) -> None:
        self._rows[fit.key] = fit.train, fit.predict

    def rows(self, key: str) -> tuple[Ints, Ints]:
        """The rows that a fit trained on, and those that it predicted."""
        return self._rows[key]

    def proposals(self, search: str) -> dict[str, Params]:
        """A search's proposals, by trial number."""
        return {}

    def put_proposals(self, search: str, proposals: dict[str, Params]) -> None:
        pass


class Store(MemoryStore):
    """One file for each fit and for each search's proposals. Only the driver writes.

    A fit carries the versions of the run's methods, and is computed again if it lacks one that the run has now.
    """

    def __init__(self, folder: Path, algorithm: str) -> None:
        self.folder, self.algorithm = folder, algorithm

    def get(self, fit: Fit) -> Outcome | None:
        try:
            with np.load(self._file(fit.key)) as stored:
                if not set(self.algorithm.split(", ")) <= set(str(stored.get("algorithm")).split(", ")):
                    return None
                probabilities, model = stored.get("probabilities"), stored.get("model")
                return Outcome(probabilities, None if model is None else model.tobytes(), float(stored["seconds"]))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None  # a file that a faulty disk or copy has damaged is computed again

    def put(self, fit: Fit, outcome: Outcome) -> None:
        arrays = {
            "params": json.dumps(fit.params),
            "algorithm": self.algorithm,
            "seed": fit.seed,
            "train": fit.train.astype(np.int32),
            "predict": fit.predict.astype(np.int32),
            "probabilities": outcome.probabilities,
            "model": None if outcome.model is None else np.frombuffer(outcome.model, dtype=np.uint8),
            "seconds": outcome.seconds,
        }
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **{name: np.asarray(a) for name, a in arrays.items() if a is not None})
        write(self._file(fit.key), content.getvalue())

    def rows(self, key: str) -> tuple[Ints, Ints]:
        with np.load(self._file(key)) as stored:
            return stored["train"], stored["predict"]

    def proposals(self, search: str) -> dict[str, Params]:
        file = self.folder / f"proposals-{search}.json"
        try:
            return json.loads(file.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}  # Proposals follow from the fits, so damaged ones are made again.

    def put_proposals(self, search: str, proposals: dict[str, Params]) -> None:
        write(self.folder / f"proposals-{search}.json", json.dumps(proposals))

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.npz"
