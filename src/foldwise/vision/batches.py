"""The stream of augmented batches that a fit trains on."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from foldwise.arrays import Floats, Ints
from foldwise.search.fits import Fit
from foldwise.settings import Recipe
from foldwise.vision import augment, devices
from foldwise.vision.assets import PICTURES, Selection
from foldwise.vision.randaugment import RandAugment

RESIDENT_SHARE = 0.1
"""A fit keeps its images on a CUDA device if they take no more than this share of the free memory."""


class Batch(NamedTuple):
    inputs: Tensor
    """Equally many pictures of each case, one case after another."""
    goals: Tensor
    design: Tensor
    """Of the cases' clinical variables."""


def batch_count(cases: int, most: int) -> int:
    return max(1, min(math.ceil(cases / most), cases // 2))  # BatchNorm needs two images.


class Batches:
    """Each pass is an epoch: every case once, in a new order, newly augmented, in batches of near-equal size."""

    def __init__(self, images: Selection, goals: Floats, design: Floats, fit: Fit, recipe: Recipe, device: str) -> None:
        self.images, self.params, self.recipe, self.device = images, fit.params, recipe, device
        # Two streams, so that trials with different augmentation still share their order.
        self.order_rng, self.rng = np.random.default_rng(fit.seed).spawn(2)
        self.randaugment = RandAugment(fit.params["randaugment_magnitude"], recipe.size, device)
        self.aims, self.widths = devices.send(np.hstack([goals, design]), device), [goals.shape[1], design.shape[1]]
        self.each = min(PICTURES, int(images.sizes.max()))
        fits = device.startswith("cuda") and images.nbytes <= RESIDENT_SHARE * devices.free_bytes(device)
        self.resident = devices.send(images[:], device) if fits else None

    def __len__(self) -> int:
        return batch_count(len(self.aims), max(1, self.recipe.batch_size // self.each))

    def __iter__(self) -> Iterator[Batch]:
        batches = np.array_split(self.order_rng.permutation(len(self.aims)), len(self))
        together = max(1, devices.images_at_once(self.recipe.size, self.device) // self.recipe.batch_size)
        for start in range(0, len(batches), together):
            group = batches[start : start + together]
            images, aims = self._augmented(np.concatenate(group))
            sizes = [len(batch) for batch in group]
            for own, wanted in zip(images.split([size * self.each for size in sizes]), aims.split(sizes), strict=True):
                yield Batch(own, *wanted.split(self.widths, dim=1))

    def _augmented(self, cases: Ints) -> tuple[Tensor, Tensor]:
        """Cases are mixed picture by picture, and their variables as their goals are."""
        which = self.images.draw(cases, self.each, self.order_rng).ravel()
        index = devices.send(which, self.device)
        images = devices.send(self.images[which], self.device) if self.resident is None else self.resident[index]
        boxes = augment.draw_boxes(len(which), self.recipe.crop, self.recipe.flip, self.rng)
        images = augment.crop(images.permute(0, 3, 1, 2), *boxes)
        for _ in range(self.params["randaugment_ops"]):
            images = self.randaugment(images, self.rng)
        stacked, aims = images.reshape(len(cases), -1, *images.shape[2:]), self.aims[devices.send(cases, self.device)]
        stacked, aims = augment.mix(stacked, aims, self.params["mixup"], self.params["cutmix"], self.rng)
        return stacked.reshape(images.shape), aims
