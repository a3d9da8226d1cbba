"""The one shape of every network: normalisation, and a timm body that gives features."""

import math
import re
from functools import cached_property
from typing import Any, Self

import numpy as np
import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from foldwise.errors import UserError
from foldwise.vision import devices, speedups
from foldwise.vision.assets import Block, Shape

ADAPTED_BLOCKS = 3
_CENTRE = 0.18
"""The standard deviation of the `centre` statistic's weights, as a share of the picture's side."""
_NOT_ARGUMENTS = {"pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}
"""With these, a model's own file could make timm read other files."""

Stage = tuple[Tensor, Tensor | None]
"""The features at each position (n, positions, channels), and a transformer's class token."""


class Network(nn.Module):
    """Takes images (n, 3, size, size) with values from 0 to 255, and gives features. It starts with no weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, name = shape, shape.architecture
        if not timm.is_model(name):
            raise UserError(f"This model is a {name}, which timm {timm.__version__} lacks. Upgrade timm.")
        # A transformer would ignore the edge beyond its last whole patch, so images are stretched to fill one more.
        patch = shape.arguments.get("patch_size") or (int(found[1]) if (found := re.search(r"patch(\d+)", name)) else 1)
        self.stretched = math.ceil(shape.inner_size / patch) * patch
        config = timm.models.get_pretrained_cfg(name)
        resized = config is not None and config.fixed_input_size and config.input_size[-1] != self.stretched
        arguments = {key: value for key, value in shape.arguments.items() if key not in _NOT_ARGUMENTS}
        if arguments.pop("gated", False):
            arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
        arguments |= {"num_classes": 0, "img_size": self.stretched if resized else None}
        with speedups.Unfilled():
            self.body: Any = timm.create_model(name, **arguments)
        self.register_buffer("mean", 255 * torch.tensor(shape.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(shape.std).view(3, 1, 1), persistent=False)
        self.eval()

    def place(self, device: str) -> Self:
        """Move to the device, in the form that runs fastest there."""
        self.to(device, memory_format=devices.layout(device))  # type: ignore[call-overload]
        speedups.accelerate(self.body, device, self.shape.role)
        return self

    def normalize(self, images: Tensor) -> Tensor:
        images = F.avg_pool2d(images.float(), self.shape.shrink) if self.shape.shrink > 1 else images.float()
        images = (images - self.mean) / self.std
        if self.stretched != self.shape.inner_size:
            images = F.interpolate(images, self.stretched, mode="bilinear")
        return images.contiguous(memory_format=devices.layout(images.device))

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(*self.stages(images))

    def stages(self, images: Tensor) -> tuple[Tensor, list[Stage]]:
        """The body's output and, if it is frozen, up to three late stages, the last one first."""
        body, images = self.body, self.normalize(images)
        if self.shape.role != "frozen" or not self._taps:
            return body(images), []
        tokens = {"return_prefix_tokens": True} if self.is_plain_transformer and body.has_class_token else {}
        has_equal_blocks = self._taps[0] >= 0  # Then the last one's normalisation suits them all.
        last, maps = body.forward_intermediates(images, indices=self._taps, norm=has_equal_blocks, **tokens)
        pairs = [(grid, prefix[:, 0]) for grid, prefix in maps] if tokens else [(grid, None) for grid in maps]
        return body.forward_head(last), [(grid.flatten(2).transpose(1, 2), token) for grid, token in reversed(pairs)]

    def pool(self, output: Tensor, stages: list[Stage]) -> Tensor:
        return torch.cat([output, *(values for stage in stages for values in _statistics(*stage).values())], dim=1)

    @torch.no_grad()
    def blocks(self) -> tuple[Block, ...]:
        """What its features consist of."""
        output, stages = self.stages(torch.zeros(1, 3, self.shape.size, self.shape.size, device=self.mean.device))
        pooled = ((depth, _statistics(*stage)) for depth, stage in enumerate(stages, 1))
        deeper = (Block(depth, name, values.shape[1]) for depth, own in pooled for name, values in own.items())
        return Block(0, "output", output.shape[1]), *deeper

    @cached_property
    def _taps(self) -> list[int]:
        """A network of stages is tapped after its last three, and one of equal blocks at 1/2, 3/4 and its end."""
        steps = getattr(self.body, "feature_info", None) if hasattr(self.body, "forward_intermediates") else None
        if not isinstance(steps, list) or not steps:
            return []
        count = len(steps)
        if len({step["reduction"] for step in steps}) == 1:
            return sorted({math.ceil(count * share) - 1 for share in (0.5, 0.75, 1)})
        return list(range(-min(3, count), 0))

    @property
    def is_plain_transformer(self) -> bool:
        return type(self.body) is VisionTransformer

    @property
    def cut(self) -> int:
        """The first of a plain transformer's blocks that adapting trains."""
        return max(0, len(self.body.blocks) - ADAPTED_BLOCKS)

    def before_cut(self, images: Tensor) -> Tensor:
        body = self.body
        return body.blocks[: self.cut](body.norm_pre(body._pos_embed(body.patch_embed(self.normalize(images)))))

    def after_cut(self, tokens: Tensor) -> Tensor:
        return self.body.forward_head(self.body.norm(self.body.blocks[self.cut :](tokens.float())))

    def freeze(self, share: float) -> None:
        """Enter training mode, but for this share of the body's layers, counted from the input."""
        self.train().requires_grad_()
        layers = [layer for layer in self.body.modules() if list(layer.parameters(recurse=False))]
        for layer in layers[: math.ceil(share * len(layers))]:
            layer.training = False
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)

    def tensors(self) -> dict[str, Tensor]:
        return {key: value.cpu().contiguous() for key, value in self.state_dict().items()}


def _statistics(positions: Tensor, token: Tensor | None) -> dict[str, Tensor]:
    mean = positions.mean(dim=1)
    squares = (offsets := positions - mean[:, None]).square()
    weights = _centre_weights(int(positions.shape[1])).to(positions.device)
    central = (weights * squares).sum(dim=1) - (weights * offsets).sum(dim=1).square()
    return ({} if token is None else {"token": token}) | {
        "mean": mean,
        "max": positions.amax(dim=1),
        "std": (squares.mean(dim=1) + 1e-12).sqrt(),
        "centre": (central.relu() + 1e-12).sqrt(),
    }


def _centre_weights(count: int) -> Tensor:
    """(positions, 1): a Gaussian around the middle of their grid, where people put what they take a picture of."""
    side = math.isqrt(count)
    rows, columns = np.divmod(np.arange(count), side)
    weights = np.exp(-((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2) / (2 * (_CENTRE * side) ** 2))
    return torch.from_numpy((weights / weights.sum()).astype(np.float32)[:, None])
