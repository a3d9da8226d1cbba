"""What a worker is told about the large files that it reads: pretrained weights, decoded images and features."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from foldwise.arrays import Ints
from foldwise.files import Asset

Images = NDArray[np.uint8]
"""Decoded images: (n, size, size, 3)."""
Role = Literal["trained", "adapted", "frozen"]
PICTURES = 4
"""The most pictures of a case that a training step sees."""
HUB = ("hf-hub:", "hf_hub:")
"""How the name of a model on the hub begins."""


class Shape(BaseModel):
    """All of a network but its weights."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    architecture: str
    """timm's name, with its tag for the weights if that is known."""
    arguments: dict[str, Any] = {}
    size: int = Field(gt=0)
    """The side of the pictures that it is given."""
    shrink: int = Field(1, gt=0)
    """It averages squares of this many pixels a side, since another network of the model wants more detail."""
    mean: tuple[float, ...] = Field(min_length=3, max_length=3)
    std: tuple[float, ...] = Field(min_length=3, max_length=3)
    role: Role = "trained"
    """A `frozen` one also gives features pooled from several depths. Only a `trained` one must run in float32."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def inner_size(self) -> int:
        return self.size // self.shrink


class Block(NamedTuple):
    """A run of a network's features."""

    depth: int
    """0 for the network's output, 1 for its last stage, 2 for the one before it, and 3."""
    statistic: str
    """`output`, or of a stage its class `token`, or the `mean`, `max`, `std` or `centre` (a weighted `std`)."""
    width: int


@dataclass(frozen=True)
class Backbone:
    """A pretrained timm model, and the input that it takes."""

    name: str
    """As reports call its weights, such as resnet18.a1_in1k. A file of unknown origin has no tag."""
    weights: Asset
    shape: Shape
    licence: str = ""
    normalization_source: str = ""
    """For a weights file that foldwise cannot identify, where its channel statistics come from."""
    blocks: tuple[Block, ...] = field(default=(), compare=False)
    """Its features when it is frozen."""
    adaptable: bool = field(default=False, compare=False)
    """Whether it is a plain vision transformer."""

    def serving(self, role: Role) -> Self:
        return replace(self, shape=self.shape.model_copy(update={"role": role}))


@dataclass(frozen=True, eq=False)
class CaseFile:
    """Some cases of a data set in one .npy file, which may be larger than memory. It has a line for each picture."""

    file: Asset
    rows: Ints
    """The data set's row of each case in the file, ascending."""
    sizes: Ints | None = None
    """Each case's number of lines, if that is not always 1."""

    def positions(self, rows: Ints) -> Ints:
        if not np.isin(rows, self.rows).all():
            raise KeyError(f"Rows {np.setdiff1d(rows, self.rows)} have not been prepared.")
        return np.searchsorted(self.rows, rows)

    def select(self, rows: Ints) -> "Selection":
        sizes, at = np.ones(len(self.rows), np.int64) if self.sizes is None else self.sizes, self.positions(rows)
        return Selection(
            np.load(self.file.path, mmap_mode="r"), runs((np.cumsum(sizes) - sizes)[at], sizes[at]), sizes[at]
        )


@dataclass(frozen=True)
class Selection:
    """The lines of some cases in a mapped file. They are read only when indexed."""

    mapped: NDArray[Any]
    positions: Ints
    sizes: Ints

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: Ints | slice) -> NDArray[Any]:
        return self.mapped[self.positions[which]]

    @property
    def nbytes(self) -> int:
        return len(self) * self.mapped[0].nbytes

    def draw(self, cases: Ints, most: int, rng: np.random.Generator) -> Ints:
        """(cases, lines): equally many lines of each of these cases, at even steps from a random start."""
        starts, each = (np.cumsum(self.sizes) - self.sizes)[cases, None], min(most, int(self.sizes.max()))
        if self.sizes.max() == 1:
            return starts
        steps = (np.arange(each) + rng.random((len(cases), 1))) / each
        return starts + (steps * self.sizes[cases, None]).astype(np.int64)


def runs(starts: Ints, sizes: Ints) -> Ints:
    """So many consecutive numbers from each start."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
