"""From a network's features and a case's clinical variables to its logits. It serves NumPy and torch alike."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy

from foldwise.arrays import Floats, Ints, Tensors, library, like
from foldwise.targets.variables import Encoding
from foldwise.vision.assets import Selection, runs

BAGS = ("mean", "max", "attention")
"""How the pictures of a case are pooled. Attention weighs them, for each output, by the softmax of their own logits."""
_LINES = 4096


def pooled_logits(features: Tensors, weight: Tensors, bag: str) -> Tensors:
    """From features (cases, pictures, features) and a weight (outputs, features) to (cases, outputs)."""
    both = library(features)
    if bag != "attention" or features.shape[1] == 1:
        return (both.amax(features, 1) if bag == "max" else features.mean(1)) @ weight.T
    logits = features @ weight.T
    attention = both.exp(logits - both.amax(logits, 1)[:, None])
    return (attention * logits).sum(1) / attention.sum(1)


@dataclass(frozen=True)
class Head:
    weight: Floats
    """(outputs, features). It has no columns in a model without images."""
    bias: Floats
    bag: str = "mean"
    encoding: Encoding | None = None
    effects: Floats | None = None
    """(outputs, the encoding's design)"""
    units: tuple[float, float] = (0.0, 1.0)
    """The shift and scale of `Target.units`."""

    def __call__(self, features: Tensors, variables: Tensors) -> Tensors:
        """The logits of cases with equally many pictures. `features` is None in a model without images."""
        logits = like(self.bias, variables if features is None else features)
        if features is not None:
            logits = logits + pooled_logits(features, like(self.weight, features), self.bag)
        if self.encoding:
            logits = logits + self.encoding.design(variables) @ like(self.effects, variables).T
        return self.units[0] + self.units[1] * logits

    def logits(self, features: Floats | Selection, sizes: Ints, variables: Floats) -> Floats:
        """Of cases whose pictures' features follow each other."""
        logits, starts = np.empty((len(sizes), len(self.bias))), np.cumsum(sizes) - sizes
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            for cases in np.array_split(alike, min(len(alike), 1 + len(alike) * size // _LINES)):
                own = features[runs(starts[cases], sizes[cases])].reshape(len(cases), size, self.weight.shape[1])
                logits[cases] = self(own.astype(np.float64), variables[cases])
        return logits

    def on_standardised(self, centre: Floats, scale: Floats) -> Self:
        """The same head for features from which `centre` is taken, and which are then divided by `scale`."""
        return replace(self, weight=self.weight * scale, bias=self.bias + self.weight @ centre)

    def tensors(self) -> dict[str, Any]:
        found = {"weight": self.weight.astype(np.float32), "bias": self.bias}
        found |= {"bag": np.array([BAGS.index(self.bag)]), "units": np.array(self.units)}
        if self.encoding:
            found |= {"centre": self.encoding.centre, "scale": self.encoding.scale, "effects": np.asarray(self.effects)}
        return {f"head.{name}": np.ascontiguousarray(values) for name, values in found.items()}

    def to_bytes(self, body: dict[str, Any] | None = None) -> bytes:
        """A fit's model: safetensors, with the weights of its network if it trained them."""
        return safetensors.numpy.save(self.tensors() | (body or {}))

    @classmethod
    def read(cls, content: bytes) -> tuple[Self, bool]:
        """The head, and whether the file has a network's weights too. Format 1 stored only a weight and a bias."""
        stored = safetensors.numpy.load(content)
        own = {name.removeprefix("head."): values for name, values in stored.items() if name.startswith("head.")}
        encoding = Encoding(own["centre"], own["scale"]) if "effects" in own else None
        shift, scale = own.get("units", (0.0, 1.0))
        bag = BAGS[own.get("bag", [0])[0]]
        head = cls(own["weight"], own["bias"], bag, encoding, own.get("effects"), (float(shift), float(scale)))
        return head, len(own) < len(stored)
