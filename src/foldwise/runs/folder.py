"""The run folder: which file holds what, and the guards on writing to it."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data import Data
from foldwise.data.cache import Arrays
from foldwise.data.summary import DataSummary
from foldwise.errors import UserError
from foldwise.files import OUTPUT_MARK, lock, to_csv, unguard, write
from foldwise.runs import formats
from foldwise.runs.formats import FORMAT
from foldwise.runs.record import Result, Settings
from foldwise.settings import TuneOptions
from foldwise.stats.folds import Fold
from foldwise.targets import Target

_TEXT_COLUMNS = ("id", "group", "label", "predicted", "role", "source")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only process that writes here."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise UserError(f"{folder} cannot be a folder: a file is in the way. Choose another --out.") from None
    is_ours = (folder / OUTPUT_MARK).exists() or RunFolder(folder).format is not None
    if not is_ours and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UserError(f"{folder} holds other files and is no foldwise run. Choose a new or empty --out.")
    with ExitStack() as held:
        try:
            held.enter_context(lock(folder / f"{OUTPUT_MARK}.lock", wait=False))
        except TimeoutError:
            raise UserError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None
        for leftover in folder.rglob(f".{'[0-9a-f]' * 32}.part"):
            leftover.unlink()
        yield


def claim(folder: Path, identity: Mapping[str, Any]) -> None:
    """Record what decides the fits stored here, or refuse if that differs from what is recorded."""
    file, now = folder / "run.json", json.loads(json.dumps({"format": FORMAT, **identity}))
    if not file.exists():
        write(folder / OUTPUT_MARK, "")
        write(file, json.dumps(now, indent=2))
        return
    before = RunFolder(folder).json(file.name)
    is_earlier_format = before.get("format") != FORMAT
    if before.get("format") not in (2, FORMAT):
        raise UserError(cannot_continue(folder))
    if is_earlier_format:
        before = formats.migrate_identity(before, now)
    if changed := [name for name in now | before if before.get(name) != now.get(name)]:
        lines = "".join(f"\n  {name}: was {before.get(name)}, is now {now.get(name)}" for name in changed)
        advice = cannot_continue(folder) if is_earlier_format else "Undo that, or choose another --out."
        raise UserError(f"{folder} holds a run that differs from this one:{lines}\n{advice}")
    if is_earlier_format:
        write(file, json.dumps(now, indent=2))


def cannot_continue(folder: Path) -> str:
    return (
        f"{folder} was started by another release of foldwise, which groups and reads images by other rules, so it "
        "cannot be resumed, extended or changed. What is finished there still serves every other command. To go on, "
        "run this command with a new --out."
    )


@dataclass(frozen=True)
class RunFolder:
    """docs/run-format.md describes each file. Whatever its format, it is read as today's."""

    path: Path

    @property
    def format(self) -> int | None:
        """None unless foldwise has started a run here."""
        try:
            stored = self.json("run.json")
        except UserError:
            return None
        return stored.get("format") if isinstance(stored, dict) and "checksum of development images" in stored else None

    @property
    def is_finished(self) -> bool:
        return (self.path / "result.json").exists()

    def result(self) -> Result:
        if not self.is_finished:
            raise UserError(f"{self.path} holds no finished run. If it was stopped, run `tune` again.")
        stored = self.json("result.json")
        if stored["format"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer foldwise. Upgrade to open it.")
        return Result.model_validate(formats.with_cases(stored))

    def write_result(self, result: Result) -> None:
        write(self.path / "result.json", result.model_dump_json(indent=2))

    def make_way_for(self, result: Result) -> None:
        """What `evaluate` added is kept for as long as the model is the same. Another model's result is retired.

        So should the process end meanwhile, no result stands beside the wrong model.
        """
        if not self.is_finished:
            return
        if (before := self.result()).model_id == result.model_id:
            result.external = before.external
            return
        write(self.path / "earlier" / f"result-{before.model_id}.json", before.model_dump_json(indent=2))
        (self.path / "result.json").unlink()

    def settings(self) -> Settings:
        return Settings.model_validate(self.read_options())

    def read_options(self) -> dict[str, Any]:
        """Return settings.json, with today's names."""
        return formats.migrate_options(self.json("settings.json"))

    def write_settings(self, data: Data, options: TuneOptions) -> None:
        given = {"data": data} | options.model_dump()
        write(
            self.path / "settings.json",
            json.dumps(given, indent=2, default=lambda one: str(one.resolve() if isinstance(one, Path) else one)),
        )

    def summary(self) -> DataSummary:
        stored = self.json("data.json")
        return DataSummary.model_validate(formats.summary_from_1(stored) if self.format == 1 else stored)

    def read_group_names(self, role: str) -> list[str]:
        """Return the distinct group names of the `development` or the `test` cases."""
        cases = self.table("cases.csv")
        return cases["group"][cases["role"] == role].unique().tolist()

    def read_fingerprints(self, role: str) -> Arrays:
        """Return what recognises the `development` or the `test` cases in other data."""
        stored_format = self.json("result.json")["format"]
        if role == "test" and stored_format < 3:
            return formats.build_test_fingerprints(self.read_group_names(role), self.summary().groupings)
        with self._reading(f"{role}.npz") as file, np.load(file) as stored:
            arrays: Arrays = dict(stored)
        if stored_format == 1:
            arrays = formats.fingerprints_from_1(arrays, self.read_group_names(role))
        return formats.complete_fingerprints(arrays)

    def write_fingerprints(self, role: str, fingerprints: Arrays) -> None:
        np.savez(content := io.BytesIO(), allow_pickle=False, **fingerprints)
        write(self.path / f"{role}.npz", content.getvalue())

    def write_summary(self, summary: DataSummary) -> None:
        write(self.path / "data.json", summary.model_dump_json(indent=2))

    def json(self, name: str) -> Any:
        with self._reading(name) as file:
            return json.loads(file.read_bytes())

    def table(self, name: str) -> pd.DataFrame:
        """A CSV file of this folder, with its text as it was before writing. `None` and `NA` are text."""
        with self._reading(name) as file:
            table = pd.read_csv(file, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""])
        return table.assign(**{name: table[name].fillna("").map(unguard) for name in _TEXT_COLUMNS if name in table})

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write(self.path / name, to_csv(table))

    def predictions(self, name: str, target: Target) -> tuple[pd.DataFrame, list[Fold]]:
        """A file of predictions, and its folds. A fold's `rows` are positions in the table."""
        table = self.table(name)
        probabilities = target.read_columns(dict(table.items()))
        decisions = target.encode(table["predicted"].to_numpy()) if "predicted" in table else None
        labels, groups = target.encode(table["label"].to_numpy()), pd.factorize(table["group"])[0]
        whole = Fold(np.arange(len(table)), labels, groups, probabilities, decisions=decisions)
        if "fold" not in table:
            return table, [whole]
        parts = table.groupby(["repeat", "fold"]).indices
        return table, [replace(whole[rows], repeat=repeat, number=fold) for (repeat, fold), rows in parts.items()]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{self.path / name} is missing or damaged ({error}). Restore it from a copy.") from None
