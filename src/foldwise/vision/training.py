"""The one training loop, for every model and device."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.arrays import Floats, Ints
from foldwise.search.fits import Fit, Outcome, Params
from foldwise.settings import Recipe
from foldwise.targets import Target
from foldwise.targets.variables import Encoding, Variables
from foldwise.vision import devices, inference, pretrained
from foldwise.vision.assets import Backbone, CaseFile
from foldwise.vision.batches import Batch, Batches
from foldwise.vision.head import Head, pooled_logits
from foldwise.vision.network import Network

MAX_GRADIENT_NORM = 1.0
FIRST_LOSS_SCALE = 2.0**10
"""For float16. A short fit cannot spare the steps that the usual 2**16 loses to overflow."""


class Epochs(Protocol):
    """Each pass over it is an epoch."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...


class Top(nn.Module):
    """A `Head` in training. One linear layer takes the features and the variables' design side by side."""

    def __init__(self, features: int, terms: int, outputs: int, bag: str, dropout: float) -> None:
        super().__init__()
        self.width, self.bag = features, bag
        self.linear, self.dropout = nn.Linear(features + terms, outputs), nn.Dropout(dropout)

    def forward(self, features: Tensor, design: Tensor) -> Tensor:
        weight, effects = self.linear.weight[:, : self.width], self.linear.weight[:, self.width :]
        cases = self.dropout(features).unflatten(0, (len(design), -1))
        logits = pooled_logits(cases, weight, self.bag) + self.linear.bias
        return logits + design @ effects.T if design.shape[1] else logits


@dataclass(frozen=True)
class Lesson:
    """What a fit is to learn, besides its images."""

    fit: Fit
    target: Target
    variables: Variables
    """Of every row of the data set."""

    @property
    def encoding(self) -> Encoding | None:
        return Encoding.learn(self.variables[self.fit.train]) if self.variables and self.fit.takes_variables else None

    def aims(self, smoothing: float, balanced: bool) -> tuple[Floats, Floats]:
        """The goals of the training cases, and their variables' design."""
        goals, design = self.target.goals(self.fit.labels, smoothing, balanced), np.empty((len(self.fit.train), 0))
        if encoding := self.encoding:
            design = encoding.design(self.variables.values[self.fit.train]) * self.variables.weights()
        return goals, design.astype(np.float32)

    def head(self, top: Top) -> Head:
        weight, bias = (own.detach().cpu().numpy() for own in (top.linear.weight, top.linear.bias))
        head = Head(weight[:, : top.width], bias, top.bag, units=self.target.units(self.fit.labels))
        if encoding := self.encoding:
            return replace(head, encoding=encoding, effects=weight[:, top.width :] * self.variables.weights())
        return head

    def as_linear(self, head: Head) -> dict[str, Tensor]:
        """The state of a `Top`'s layer that computes as this head does."""
        weight = head.weight
        if head.effects is not None:
            weight = np.hstack([weight, head.effects / np.maximum(self.variables.weights(), 1e-9)])
        return {"weight": torch.tensor(weight), "bias": torch.tensor(head.bias)}

    def outcome(self, network: Network, head: Head, features: Callable[[], Floats], sizes: Ints) -> Outcome:
        """`features` gives those of the cases to predict."""
        if not _finite(network.state_dict().values()) or not np.isfinite(head.weight).all():
            return Outcome(None)
        predictions = self.target.link(head.logits(features(), sizes, self.variables.values[self.fit.predict]))
        if not np.isfinite(predictions).all():
            return Outcome(None)
        body = {key: value.numpy() for key, value in network.tensors().items()} if self.fit.keep else None
        return Outcome(predictions.astype(np.float32), body and head.to_bytes(body))


def fine_tune(backbone: Backbone, pixels: CaseFile, recipe: Recipe, lesson: Lesson, device: str) -> Outcome:
    fit, network = lesson.fit, pretrained.load(backbone, device)
    goals, design = lesson.aims(fit.params["label_smoothing"], recipe.class_weight == "balanced")
    torch.manual_seed(fit.seed)  # After loading, which draws numbers only the first time.
    sizes = backbone.blocks[0].width, design.shape[1], len(lesson.target.classes)
    top = Top(*sizes, fit.bag, fit.params["dropout"]).to(device)
    batches = Batches(pixels.select(fit.train), goals, design, fit, recipe, device)
    network.freeze(recipe.freeze)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = batch_norm_momentum(fit.params["epochs"] * len(batches))
    layers = [(1.0, [*network.parameters(), *top.parameters()])]
    train(network, top, layers, batches, lesson.target, fit.params, recipe.warmup)
    asked = pixels.select(fit.predict)
    return lesson.outcome(network, lesson.head(top), lambda: inference.features(network, asked), asked.sizes)


def train(
    body: Callable[[Tensor], Tensor],
    top: Top,
    layers: Sequence[tuple[float, Sequence[nn.Parameter]]],
    batches: Epochs,
    target: Target,
    params: Params,
    warmup: float,
) -> None:
    """Train these weights in place, each at its share of the rate. Stops early only if they are no longer finite."""
    groups = [(share, [weight for weight in own if weight.requires_grad]) for share, own in layers]
    weights = [weight for _, own in groups for weight in own]
    optimizer = _optimizer([{"params": list(map(_flat, own)), "share": share} for share, own in groups], params)
    flat_weights = [flat for group in optimizer.param_groups for flat in group["params"]]
    device = top.linear.weight.device
    kind, dtype = device.type, devices.training_dtype(str(device))
    scaler = torch.GradScaler(kind, FIRST_LOSS_SCALE, enabled=dtype == torch.float16)
    rates = iter(schedule(params["lr"], params["epochs"] * len(batches), warmup))
    for _ in range(params["epochs"]):
        for inputs, goals, design in batches:
            with nullcontext() if dtype == torch.float32 else torch.autocast(kind, dtype, cache_enabled=False):
                features = body(inputs)
            scaler.scale(target.loss(top(features.float(), design), goals)).backward()
            for flat, weight in zip(flat_weights, weights, strict=True):
                flat.grad, weight.grad = None if weight.grad is None else _flat(weight.grad), None
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(flat_weights, MAX_GRADIENT_NORM)
            rate = next(rates)
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        if not _finite(top.parameters()):
            break


def schedule(peak: float, steps: int, warmup: float) -> list[float]:
    """The learning rate of each step: a linear rise, then half a cosine. No step is wasted on a rate of 0."""
    rising = min(math.ceil(warmup * steps), steps - 1)
    rise = [(step + 1) / (rising + 1) for step in range(rising)]
    fall = [(1 + math.cos(math.pi * step / (steps - rising))) / 2 for step in range(steps - rising)]
    return [peak * share for share in rise + fall]


def batch_norm_momentum(steps: int) -> float:
    """The usual 0.1, raised in a short fit so that at most 0.1% of the pretraining data's statistics remain."""
    return max(0.1, 1 - 0.001 ** (1 / steps))


def _flat(tensor: Tensor) -> Tensor:
    """The same memory in one dimension. The CPU's fused optimizers would copy channels-last tensors at every step."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


def _optimizer(groups: list[dict[str, Any]], params: Params) -> torch.optim.Optimizer:
    if params["optimizer"] == "adamw":
        return torch.optim.AdamW(groups, weight_decay=params["weight_decay"], fused=True)
    sgd = torch.optim.SGD(groups, momentum=0.9, weight_decay=params["weight_decay"], fused=True)
    # If float16 overflows in the first step, the fused kernel skips it and would leave the momentum uninitialised.
    sgd.state.update(
        {weight: {"momentum_buffer": torch.zeros_like(weight)} for group in groups for weight in group["params"]}
    )
    return sgd


def _finite(tensors: Iterable[Tensor]) -> bool:
    return bool(torch.stack([tensor.detach().sum().isfinite() for tensor in tensors]).all())
