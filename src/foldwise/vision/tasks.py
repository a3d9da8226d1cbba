"""The work that the driver sends to workers.

Everything here is picklable. torch costs seconds and half a gigabyte, so it is imported only when a task runs.
"""

import gc
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from foldwise.arrays import Floats, Ints
from foldwise.search.fits import Fit, Outcome
from foldwise.settings import Recipe
from foldwise.targets import Target
from foldwise.targets.variables import Variables
from foldwise.vision.assets import HUB, Backbone, CaseFile, Images, Role, Shape
from foldwise.vision.head import Head


@dataclass(frozen=True)
class Hardware:
    """The devices to compute on: the CPU, Apple's GPU, or CUDA devices. The first three fields follow them."""

    devices: tuple[str, ...]
    free_bytes: tuple[int, ...]
    names: tuple[str, ...]
    passed_over: tuple[str, ...] = ()
    """A sentence for each GPU that cannot be used."""

    @property
    def is_cpu(self) -> bool:
        return self.devices == ("cpu",)


def warm_up(device: str) -> None:
    """Import what fits will need. That makes many lasting objects, which the collector need never visit."""
    gc.disable()
    import_module("foldwise.vision.training")
    gc.freeze()
    gc.enable()


def hardware(device: str, measure: bool = True) -> Hardware:
    """What `--device` stands for on this machine. To `measure` the free memory opens a context on every GPU."""
    from foldwise.vision import devices

    found = devices.find(device)
    free = tuple(devices.free_bytes(one) if measure else 0 for one in found)
    return Hardware(found, free, tuple(map(devices.describe, found)), tuple(devices.passed_over()))


def resolve(name: str, weights: Path | None, recipe: Recipe, shrink: int = 1, role: Role = "trained") -> Backbone:
    """Find a model's weights and check that they fit. Only this and `own_size` ask the hub, for uncached files."""
    from foldwise.vision import pretrained

    return pretrained.resolve(name, weights, recipe, shrink, role)


def short_name(model: str) -> str:
    """A folder's own name, and any other model's whole one."""
    return model if model.startswith(HUB) else Path(model).absolute().name


def own_size(name: str) -> int | None:
    """The input size of a model that brings its own preprocessing."""
    from foldwise.vision import sources

    return sources.origin_of(name).size


def check_model(name: str, weights: Path | None, recipe: Recipe) -> None:
    """As far as that needs no download."""
    from foldwise.vision import pretrained, sources

    if sources.is_on_hub(name):
        return
    if weights:
        pretrained.resolve(name, weights, recipe)
    else:
        sources.origin_of(name)


def fit_bytes(backbone: Backbone, recipe: Recipe, device: str) -> int:
    """A cautious forecast of the peak memory that one worker takes to train."""
    from foldwise.vision import memory

    return memory.forecast(backbone, recipe, device)


@dataclass(frozen=True)
class FineTune:
    """The learner that fine-tunes a backbone. It raises MemoryError if the device is too small."""

    backbone: Backbone
    pixels: CaseFile
    recipe: Recipe
    target: Target
    variables: Variables

    def __call__(self, fit: Fit, device: str) -> Outcome:
        from foldwise.vision import memory, training

        lesson = training.Lesson(fit, self.target, self.variables)
        return memory.guarded(partial(training.fine_tune, self.backbone, self.pixels, self.recipe, lesson), device)


def adapt(
    backbone: Backbone,
    tokens: CaseFile,
    start: Head,
    moments: Floats,
    balanced: bool,
    about: tuple[Fit, Target, Variables],
    device: str,
) -> Outcome:
    from foldwise.vision import adapting, memory, training

    lesson = training.Lesson(*about)
    return memory.guarded(partial(adapting.adapt, backbone, tokens, start, moments, balanced, lesson), device)


def embed(backbone: Backbone, images: Images, tokens: bool, device: str) -> Floats:
    """The frozen features of these images, in float32. Or the `tokens` that enter the last blocks, in float16."""
    from foldwise.vision import inference, memory

    return memory.guarded(partial(inference.embed, backbone, images, tokens), device)


def outputs(shape: Shape, trained: bytes, pictures: CaseFile, rows: Ints, device: str) -> Floats:
    """What a fit's own network gives for these cases' pictures."""
    from foldwise.vision import inference, memory, restored

    def compute(device: str) -> Floats:
        return inference.features(restored.restore(shape, trained).place(device), pictures.select(rows))

    return memory.guarded(compute, device)


def publish(backbone: Backbone, trained: bytes | None, device: str) -> tuple[bytes, bytes | None]:
    """A network's weights and its graph, for a model folder."""
    from foldwise.vision import publishing

    return publishing.publish(backbone, trained)
