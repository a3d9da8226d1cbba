"""torchvision's RandAugment for a batch on any device, with each image drawing its own operations.

At a fixed magnitude there are only 23 different edits. The images that drew the same one are edited together.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.v2 import functional as T

from foldwise.vision.devices import send

Edit = Callable[[Tensor], Tensor]
"""Takes and gives uint8 images (n, 3, size, size)."""

TOP_MAGNITUDE = 30


class RandAugment:
    def __init__(self, magnitude: int, size: int, device: str) -> None:
        self.operations = operations(magnitude, size, device)
        self.edits = [edit for variants in self.operations.values() for edit in variants]
        self.chances = [1 / len(self.operations) / len(each) for each in self.operations.values() for _ in each]

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Apply one random operation to each image."""
        drawn = rng.choice(len(self.edits), len(images), p=self.chances)
        order = send(np.argsort(drawn, kind="stable"), images.device)
        groups = images[order].split(np.bincount(drawn, minlength=len(self.edits)).tolist())
        edited = torch.cat([edit(group) for edit, group in zip(self.edits, groups, strict=True) if len(group)])
        return edited[order.argsort()]


def operations(magnitude: int, size: int, device: str) -> dict[str, list[Edit]]:
    """The 14 operations, by torchvision's names. One with a direction has two edits: forwards, then backwards."""
    level = magnitude / TOP_MAGNITUDE
    shear, shift = math.degrees(math.atan(0.3 * level)), int(150 / 331 * size * level)
    affine = partial(T.affine, angle=0.0, translate=[0, 0], scale=1.0, shear=[0.0, 0.0])
    signs = (1, -1)

    def moves(move: Callable[[Tensor, int], Tensor]) -> list[Edit]:
        # Moving a picture of pixel numbers, once, tells where each pixel comes from. 0 is outside.
        numbers = torch.arange(1.0, size * size + 1).view(1, size, size)
        return [partial(_gather, sources=move(numbers, sign).flatten().long().to(device)) for sign in signs]

    def blends(adjust: Callable[[Tensor, float], Tensor]) -> list[Edit]:
        return [partial(lambda images, factor: adjust(images, factor), factor=1 + 0.9 * level * s) for s in signs]

    return {
        "Identity": [lambda images: images],
        "ShearX": moves(lambda image, sign: affine(image, shear=[sign * shear, 0.0], center=[0, 0])),
        "ShearY": moves(lambda image, sign: affine(image, shear=[0.0, sign * shear], center=[0, 0])),
        "TranslateX": moves(lambda image, sign: affine(image, translate=[sign * shift, 0])),
        "TranslateY": moves(lambda image, sign: affine(image, translate=[0, sign * shift])),
        "Rotate": moves(lambda image, sign: T.rotate(image, sign * 30 * level)),
        "Brightness": blends(T.adjust_brightness),
        "Color": blends(T.adjust_saturation),
        "Contrast": blends(T.adjust_contrast),
        "Sharpness": blends(_sharpen),
        "Posterize": [partial(T.posterize, bits=round(8 - 4 * level))],
        "Solarize": [partial(T.solarize, threshold=255 * (1 - level))],
        "AutoContrast": [T.autocontrast],
        "Equalize": [T.equalize],
    }


def _gather(images: Tensor, sources: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(images.flatten(2), (1, 0))
    return padded.gather(2, sources.expand(*images.shape[:2], -1)).view(images.shape)


def _sharpen(images: Tensor, factor: float) -> Tensor:
    """As torchvision's, which would wait for the GPU while it uploads its kernel."""
    result = images.float()
    inside = result[..., 1:-1, 1:-1]
    blurred = ((9 * avg_pool2d(result, 3, stride=1) + 4 * inside) / 13).round()
    inside.lerp_(blurred, 1 - factor)
    return result.clamp(0, 255).byte()
