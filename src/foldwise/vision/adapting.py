"""Training a transformer's last blocks on the stored tokens that enter them, starting from a probe's head."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from foldwise.arrays import Floats
from foldwise.search.fits import Outcome
from foldwise.vision import devices, inference, pretrained, speedups
from foldwise.vision.assets import PICTURES, Backbone, CaseFile, Selection
from foldwise.vision.batches import Batch, batch_count
from foldwise.vision.head import Head
from foldwise.vision.training import Lesson, Top, train

_BATCH, _WARMUP, _SMOOTHING, _WEIGHT_DECAY = 16, 0.15, 0.1, 0.01
_KEPT = 0.375
"""The share of an image's patches that a step sees. That is the only augmentation, and saves most of the work."""


class _Batches:
    def __init__(self, tokens: Selection, goals: Floats, design: Floats, prefix: int, seed: int, device: str) -> None:
        self.tokens, self.goals, self.design, self.prefix, self.device = tokens, goals, design, prefix, device
        self.rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return batch_count(len(self.goals), _BATCH)

    def __iter__(self) -> Iterator[Batch]:
        for cases in np.array_split(self.rng.permutation(len(self.goals)), len(self)):
            tokens = self.tokens[self.tokens.draw(cases, PICTURES, self.rng).ravel()]
            order = self.rng.random(tokens.shape[:2])
            order[:, : self.prefix] = np.arange(-self.prefix, 0)
            kept = order.argsort(axis=1)[:, : self.prefix + max(1, round(_KEPT * (tokens.shape[1] - self.prefix)))]
            parts = tokens[np.arange(len(tokens))[:, None], kept], self.goals[cases], self.design[cases]
            yield Batch(*(devices.send(part, self.device) for part in parts))


def adapt(
    backbone: Backbone, tokens: CaseFile, start: Head, moments: Floats, balanced: bool, lesson: Lesson, device: str
) -> Outcome:
    """`start` is a head for the network's output, whose mean and deviation in training are the `moments`."""
    fit, network = lesson.fit, pretrained.load(backbone.serving("trained"), device)
    goals, design = lesson.aims(_SMOOTHING, balanced)
    top = Top(len(moments[0]), design.shape[1], len(start.bias), fit.bag, 0.0)
    top.linear.load_state_dict(lesson.as_linear(start.on_standardised(*moments)))
    centre, scale = devices.send(moments.astype(np.float32), device)

    def body(given: Tensor) -> Tensor:
        return (network.after_cut(given).float() - centre) / scale

    network.requires_grad_(False)
    blocks = reversed(network.body.blocks[network.cut :].requires_grad_())
    layers = [(fit.params["layer_decay"] ** back, list(block.parameters())) for back, block in enumerate(blocks)]
    batches = _Batches(tokens.select(fit.train), goals, design, network.body.num_prefix_tokens, fit.seed, device)
    params = fit.params | {"weight_decay": _WEIGHT_DECAY, "optimizer": "adamw"}
    train(body, top.to(device), [*layers, (1.0, list(top.parameters()))], batches, lesson.target, params, _WARMUP)
    speedups.round_weights(network.body)
    head, asked = lesson.head(top), tokens.select(fit.predict)
    head = head.on_standardised(-moments[0] / moments[1], 1 / moments[1])
    return lesson.outcome(network, head, lambda: inference.features_after_cut(network, asked), asked.sizes)
