"""3x3 convolutions with fewer multiplications, for CPUs, where the direct ones already run at the processor's peak.

Every method here has three steps: add up pixels into the points of each tile, multiply each point by its own matrix of
weights, and add up the products into pixels. The sums are sparse matrices, which also take care of padding, stride and
overlap, and their transposes give the backward pass. The results are those of `nn.Conv2d`, up to rounding.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from foldwise.arrays import Floats

POINTS_AT_ONCE = 2**14
"""Points computed together, if a batch has more: they should stay in the cache between the three steps."""


class Scheme(NamedTuple):
    """One tile of a convolution along one axis: outputs = scatter @ ((gather @ inputs) * (kernel @ taps))."""

    gather: Floats
    kernel: Floats
    scatter: Floats


WINOGRAD = Scheme(
    np.array(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ]
    ),
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
    np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]),
)
"""Winograd's F(4, 3): four outputs from 6 products, not 12."""

PAIR = Scheme(
    np.array([[0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0]]),
    np.array([[1, -1, 0], [0, 1, 0], [0, -1, 1]]),
    np.array([[0, 1, 1], [1, 1, 0]]),
)
"""For an axis of two pixels between padding: both outputs from 3 products, not 6."""

DIRECT = Scheme(np.eye(3), np.eye(3), np.ones((1, 3)))


class Sums:
    """A sparse matrix that combines the rows of each of up to `count` tables."""

    def __init__(self, matrix: sparse.sparray, count: int) -> None:
        self.n_rows, self.n_terms = matrix.shape[0], matrix.nnz
        whole = sparse.kron(sparse.eye_array(count), matrix, format="csr")
        self.starts, self.columns = torch.tensor(whole.indptr).int(), torch.tensor(whole.indices).int()
        self.values = torch.tensor(whole.data).float()

    def __call__(self, tables: Tensor) -> Tensor:
        """Takes and gives (tables, rows, channels). embedding_bag is torch's fastest sparse product."""
        starts = self.starts[: len(tables) * self.n_rows + 1]
        columns, values = self.columns[: len(tables) * self.n_terms], self.values[: len(tables) * self.n_terms]
        rows = tables.detach().flatten(0, 1).contiguous()
        sums = F.embedding_bag(columns, rows, starts, mode="sum", per_sample_weights=values, include_last_offset=True)
        return sums.view(len(tables), self.n_rows, -1)


class Tiling:
    """The sums of one convolution, and their transposes. An image's points are ordered by tile."""

    def __init__(self, size: int, stride: int, n_filters: int) -> None:
        method = DIRECT if stride > 1 or size == 1 else PAIR if size == 2 else WINOGRAD
        self.size, self.out_size = size, (size - 1) // stride + 1
        outputs, inputs = len(method.scatter), method.gather.shape[1]
        firsts = range(0, self.out_size, outputs)
        reads = np.stack([method.gather @ np.eye(inputs, size, first * stride - 1) for first in firsts])
        writes = np.stack([method.scatter.T @ np.eye(outputs, self.out_size, first) for first in firsts])
        used = reads.any(axis=(0, 2)) & writes.any(axis=(0, 2))  # On tiny images, some taps only ever meet padding.
        gather, scatter, kernel = (_both_axes(axis[:, used]) for axis in (reads, writes, method.kernel[None]))
        self.n_images = n = int(np.clip(POINTS_AT_ONCE // gather.shape[0], 1, 64))
        self.gather, self.gather_back = Sums(gather, n), Sums(gather.T, n)
        self.scatter, self.scatter_back = Sums(scatter.T, n), Sums(scatter, n)
        self.kernel, self.kernel_back = Sums(kernel, n_filters), Sums(kernel.T, n_filters)

    def by_point(self, tables: Tensor) -> Tensor:
        """A view with one matrix for each point of a tile."""
        return tables.view(-1, self.kernel.n_rows, tables.shape[-1]).transpose(0, 1)

    def multiply(self, points: Tensor, matrices: Tensor) -> Tensor:
        products = points.new_empty(*points.shape[:2], matrices.shape[2])
        torch.bmm(self.by_point(points), matrices, out=self.by_point(products))
        return products


_plan = lru_cache(maxsize=64)(Tiling)


def _both_axes(axis: Floats) -> sparse.sparray:
    """From (tiles, points, pixels) along one axis, the matrix (tiles² * points², pixels²)."""
    tiles, points, pixels = axis.shape
    flat = sparse.csr_array(axis.reshape(-1, pixels))
    order = np.arange((tiles * points) ** 2).reshape(tiles, points, tiles, points).swapaxes(1, 2)
    return sparse.kron(flat, flat, format="csr")[order.ravel()]


def _tables(images: Tensor) -> Tensor:
    """Images or filters with a row for each pixel. In channels-last memory this is a view."""
    return images.permute(0, 2, 3, 1).flatten(1, 2)


def _images(parts: list[Tensor], size: int) -> Tensor:
    tables = parts[0] if len(parts) == 1 else torch.cat(parts)
    # Detached, because autograd forbids changing a view from a custom function in place, as a ReLU may.
    return tables.unflatten(1, (size, size)).permute(0, 3, 1, 2).detach()


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, plan: Tiling) -> Tensor:
        filters = plan.by_point(plan.kernel(_tables(weight)))
        parts = _tables(images).split(plan.n_images)
        ctx.plan = plan
        ctx.save_for_backward(images, filters)  # Points take over twice the room of pixels, and are quick to redo.
        return _images([plan.scatter(plan.multiply(plan.gather(part), filters.mT)) for part in parts], plan.out_size)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        plan, (images, filters), (images_learn, weight_learns, _) = ctx.plan, ctx.saved_tensors, ctx.needs_input_grad
        for_images, for_filters = [], torch.empty_like(filters)
        for start in range(0, len(images), plan.n_images):
            part = slice(start, start + plan.n_images)
            products = plan.scatter_back(_tables(grad[part]))
            if images_learn:
                for_images.append(plan.gather_back(plan.multiply(products, filters)))
            if weight_learns:
                points = plan.gather(_tables(images[part]))
                for_filters.baddbmm_(plan.by_point(products).mT, plan.by_point(points), beta=1 if start else 0)
        for_weight = _images([plan.kernel_back(for_filters.transpose(0, 1))], 3) if weight_learns else None
        return _images(for_images, plan.size) if images_learn else None, for_weight, None


class TiledConv2d(nn.Conv2d):
    """What a layer that `suits` can become. Its tiles are computed in float32."""

    tiny_only = False
    """For processors whose direct convolution is the faster one but on outputs of one or two pixels a side."""

    def forward(self, input: Tensor) -> Tensor:
        (height, width), stride = input.shape[-2:], self.stride[0]
        # With a stride, only tiny images gain on any processor.
        too_large = (self.tiny_only and height > 2 * stride) or (stride > 1 and height > 8)
        if height != width or too_large:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return _Convolve.apply(input.float(), self.weight, _plan(height, stride, self.out_channels)).to(input.dtype)


def suits(layer: nn.Module) -> bool:
    """Whether this is a plain 3x3 convolution, with enough channels to repay the sums."""
    if type(layer) is not nn.Conv2d or layer.bias is not None or min(layer.in_channels, layer.out_channels) < 64:
        return False
    form = (layer.kernel_size, layer.padding, layer.padding_mode, layer.dilation, layer.groups)
    return form == ((3, 3), (1, 1), "zeros", (1, 1), 1) and layer.stride in ((1, 1), (2, 2))
