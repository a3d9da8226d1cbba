"""A saved model, ready to predict. It needs its folder and nothing else, and torch only where that is faster."""

import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from foldwise.arrays import Floats, Ints
from foldwise.errors import UserError
from foldwise.stats.familiarity import Familiarity
from foldwise.vision.assets import Images
from foldwise.vision.card import read_card, read_file
from foldwise.vision.head import Head

_LARGE = 2.0e12
"""Loading torch takes seconds. It pays from about this many weights times positions, over all pictures."""


class Engine(Protocol):
    def features(self, pixels: Images) -> list[Floats]:
        """Those of each of the model's networks."""


class Answered(NamedTuple):
    cases: Ints
    raw: Floats
    """Their predictions before calibration."""
    unfamiliar: NDArray[Any]
    """True or False for each, or None where the model cannot tell."""


class Model:
    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, read_card(folder)
        self._heads: list[Head] = []
        self._engines: dict[str, Engine] = {}

    @property
    def heads(self) -> list[Head]:
        if not self._heads:
            self._heads = [Head.read(read_file(self.folder, member.head))[0] for member in self.card.members]
        if any(len(head.bias) != len(self.card.classes) for head in self._heads):
            raise UserError("The weights do not fit model.json. Restore the model folder as it was written.")
        return self._heads

    @cached_property
    def familiarity(self) -> Familiarity | None:
        name = self.card.familiarity
        return Familiarity(**safetensors.numpy.load(read_file(self.folder, name))) if name else None

    def engine(self, device: str, pictures: int) -> Engine:
        """ONNX Runtime starts at once. torch has the GPUs and bfloat16, and so serves large jobs."""
        has_graphs = all(network.graph for network in self.card.networks)
        is_large = device in self._engines or pictures * self._work() > _LARGE
        if has_graphs and device in ("auto", "cpu") and not (is_large and has_torch()):
            from foldwise.vision.portable import Portable

            if "" not in self._engines:
                self._engines[""] = Portable(self.folder, self.card)
            return self._engines[""]
        if not has_torch():
            need = f"--device {device}" if has_graphs else "This model has no ONNX graph, and so"
            raise UserError(f"{need} needs torch, which this install lacks. Install foldwise in full.")
        from foldwise.vision.restored import Restored

        if device not in self._engines:
            self._engines[device] = Restored(self.folder, self.card, device)
        return self._engines[device]

    def raw(self, features: Sequence[Floats], sizes: Ints, variables: Floats) -> Floats:
        """The members' mean prediction, before calibration, from each network's features of the cases' pictures."""
        target, mean = self.card.target, np.zeros((len(sizes), len(self.card.classes)))
        for member, head in zip(self.card.members, self.heads, strict=True):
            if member.network is None:
                logits = head(None, variables)
            else:
                logits = head.logits(features[member.network], sizes, variables)
            mean += member.share * target.link(logits)
        return mean

    def stream(self, engine: Engine, batches: Iterable[tuple[Ints, Images]], variables: Floats) -> Iterator[Answered]:
        """The cases, each as soon as its last picture has come. A batch names their cases."""
        owners, held = np.empty(0, np.int64), list[list[Floats]]()

        def finish(count: int) -> Answered:
            features = [np.concatenate(parts) for parts in zip(*held, strict=True)]
            cases, sizes = np.unique(owners[:count], return_counts=True)
            held[:] = [[own[count:] for own in features]]
            features, known = [own[:count] for own in features], self.familiarity
            unfamiliar = known.is_unfamiliar(features[0], sizes) if known else np.full(len(cases), None)
            return Answered(cases, self.raw(features, sizes, variables[cases]), unfamiliar)

        for new, pixels in batches:
            if len(new):
                owners = np.concatenate([owners, new])
                held.append(engine.features(pixels))
                if whole := int(np.searchsorted(owners, owners[-1])):
                    yield finish(whole)
                    owners = owners[whole:]
        if len(owners):
            yield finish(len(owners))

    def _work(self) -> float:
        """Roughly the multiplications for one picture."""
        files = ((self.folder / network.weights, network.shape.inner_size) for network in self.card.networks)
        return sum(file.stat().st_size / 2 * (size / 15) ** 2 for file, size in files if file.is_file())


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def threads() -> ThreadPoolExecutor:
    """A picture to each core is faster than all cores on one picture."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores, "foldwise-predict")
