"""The questions that every method answers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from optuna.distributions import BaseDistribution

from foldwise.arrays import Ints
from foldwise.data import Dataset
from foldwise.files import Asset
from foldwise.runs.pool import Pool
from foldwise.runs.progress import Progress
from foldwise.runs.record import Settings
from foldwise.search.fits import Learner, Params
from foldwise.search.space import Arm
from foldwise.settings import Recipe
from foldwise.targets import Target
from foldwise.vision.assets import Backbone, CaseFile, Role


class Reader(NamedTuple):
    """What is computed once for each picture: a frozen backbone's features, or the tokens before its last blocks."""

    backbone: Backbone
    tokens: bool = False


@dataclass(frozen=True)
class Work:
    """The cases that fits will use, and the means to prepare them."""

    dataset: Dataset
    rows: Ints
    recipe: Recipe
    pool: Pool
    progress: Progress
    features: Mapping[Reader, CaseFile] = field(default_factory=dict)
    """Those of each method's `readers`."""

    @property
    def balanced(self) -> bool:
        return self.recipe.class_weight == "balanced"

    def case_file(self, file: Asset) -> CaseFile:
        """For a file with a line for each picture of these cases."""
        return CaseFile(file, self.rows, self.dataset.sizes[self.rows] if self.dataset.inputs.several else None)


@dataclass(frozen=True)
class Load:
    """The size of a job, for one method and model."""

    fits: dict[int, int]
    """By the number of development pictures."""
    tested: int
    """Test pictures times final models."""
    target: Target
    folds: int


@dataclass(frozen=True)
class Rehearsal:
    """What a worker knows of a backbone's speed."""

    backbone: Backbone
    recipe: Recipe
    device: str
    predicting: float
    """Seconds for one picture."""


class Method(ABC):
    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it when the same fit would give another model. Fits of two versions are never mixed."""
    default_model: str
    role: ClassVar[Role | None]
    """What becomes of its backbone. One that is `trained` needs far more memory. None for a method without images."""
    cheap: ClassVar[bool] = False
    """Whether a fit trains no network."""
    recipe_options: ClassVar[frozenset[str]] = frozenset()
    """The options of training and augmentation that it takes."""
    ranges: ClassVar[Mapping[str, BaseDistribution]]
    limits: ClassVar[Mapping[str, tuple[float, float]]]
    """What a user may widen a range to. The others may be anything from 0."""

    @abstractmethod
    def default(self, weights: str) -> Params:
        """The recipe that a race tries first, for timm's weights of this name."""

    def idle(self, backbone: Backbone) -> Params:
        """The settings that would change nothing with this backbone, each with the value that says so."""
        return {}

    def members(self, default: Params) -> list[tuple[Params, float]]:
        """What it brings to a portfolio's default blend, with the weights."""
        return [(default, 1.0)]

    def variants(self, default: Params) -> list[Params]:
        """What else a portfolio tries of it, the most promising first."""
        return []

    def readers(self, backbone: Backbone) -> list[Reader]:
        return []

    @abstractmethod
    async def prepare(self, backbone: Backbone | None, work: Work) -> Learner:
        """Make what fits need, share it with the workers, and return what computes them.

        The model that it keeps is `Head.to_bytes`.
        """

    @abstractmethod
    def title(self, model: str) -> str:
        """Completes "The winner was ..."."""

    @abstractmethod
    def describe(self, settings: Settings, target: Target) -> Iterator[str]:
        """Sentences for the methods text."""

    def seconds(self, arm: Arm, load: Load, rehearsal: Rehearsal) -> float:
        """One worker's time for the load's fits, once the `readers` have run."""
        return 0.0


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
