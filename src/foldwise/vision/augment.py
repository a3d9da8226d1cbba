"""Crops, flips, mixup and cutmix on batches (n, 3, size, size), with a draw for each image.

The host draws the numbers and the device moves the pixels, so nothing waits for a result.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foldwise.arrays import Floats
from foldwise.vision.devices import send


def draw_boxes(n: int, smallest: float, flip: str, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The starts and extents (n, 2) of random crops, as shares of width and height. A negative extent flips."""
    area = rng.uniform(smallest, 1, (n, 1))
    widest = np.minimum(np.log(4 / 3), -np.log(area))  # Any more oblong, and the crop would not fit.
    extents = np.sqrt(area * np.exp(widest * rng.uniform(-1, 1, (n, 1)) * [1, -1]))
    starts = rng.random((n, 2)) * (1 - extents)
    flipped = (rng.random((n, 2)) < 0.5) & [flip != "none", flip == "both"]
    return np.where(flipped, starts + extents, starts), np.where(flipped, -extents, extents)


def crop(images: Tensor, starts: Floats, extents: Floats) -> Tensor:
    """Stretch a box of each uint8 image to the full size, bilinearly."""
    size = images.shape[-1]
    centres = (np.arange(size) + 0.5) / size
    places = np.clip(starts[..., None] + extents[..., None] * centres, centres[0], centres[-1])
    x, y = send((2 * places - 1).astype(np.float32), images.device).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    return F.grid_sample(images.float(), grid, align_corners=False).round_().byte()


def mix(
    images: Tensor, targets: Tensor, mixup: float, cutmix: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Blend each image with the one before it, or paste in a box of that one. With both on, it draws which."""
    images = images.float()
    if not mixup and not cutmix:
        return images, targets
    n, size = len(images), images.shape[-1]
    cut = rng.random(n) < (0.5 if mixup and cutmix else bool(cutmix))
    alpha = np.where(cut, cutmix, mixup)
    share = rng.beta(alpha, alpha)[:, None, None]
    in_box = np.abs(np.arange(size) + 0.5 - rng.uniform(0, size, (n, 2, 1))) < size * np.sqrt(share) / 2
    # A box is the product of its rows and its columns. A blend is a box that covers everything, faintly.
    sides = np.where(cut[:, None, None], in_box, np.sqrt(share))
    rows, columns = send(sides.astype(np.float32), images.device).unbind(1)
    mask = rows[:, None, :, None] * columns[:, None, None, :]
    return images.lerp(images.roll(1, 0), mask), targets.lerp(targets.roll(1, 0), mask.mean(dim=(2, 3)))
