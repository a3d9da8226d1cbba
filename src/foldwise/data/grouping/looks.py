"""How alike two images look, in ways that one patient's images tend to share."""

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats, Ints

VIEWS = 3
_CHUNK = 1024


class Looks:
    def __init__(self, facts: NDArray[np.void]) -> None:
        parts = [_describe(facts[start : start + _CHUNK]) for start in range(0, len(facts), _CHUNK)]
        tone, self._layout = (np.concatenate(part) for part in zip(*parts, strict=True))
        # Decorrelated, or overall brightness would count many times over.
        tone = (tone - tone.mean(axis=0)) / (tone.std(axis=0) + 1e-3)
        variances, axes = np.linalg.eigh(tone.T @ tone / len(tone))
        self._tone = tone @ (axes / np.sqrt(np.maximum(variances, 0) + 0.05))

    def distances(self, first: Ints, second: Ints) -> Floats:
        """(VIEWS, pairs): in tone and texture, in layout, and in both. A mirror image has the same layout."""
        tone = np.abs(self._tone[first] - self._tone[second]).sum(axis=1) + 1e-3
        one, other = self._layout[first], self._layout[second]
        layout = 1.001 - np.maximum(
            np.einsum("nij,nij->n", one, other), np.einsum("nij,nij->n", one, other[:, :, ::-1])
        )
        return np.array([tone, layout, tone * np.sqrt(np.abs(layout))])


def _describe(facts: NDArray[np.void]) -> tuple[Floats, Floats]:
    colours, grey = facts["colours"].astype(np.float32), facts["print"]["grey"]
    centre, whole = colours[:, 2:6, 2:6].mean(axis=(1, 2)), colours.mean(axis=(1, 2))
    sample = grey[:, 1::4, 1::4].astype(np.float32)
    steps = [np.abs(sample - grey[:, y::4, x::4]).reshape(len(grey), -1) for y, x in ((1, 2), (2, 1), (3, 3))]
    levels = np.sort(sample.reshape(len(grey), -1), axis=1)[:, [5, 26, 64, 128, 192, 230, 250]]
    texture = np.log([step.mean(axis=1) + 0.2 for step in steps] + [np.sqrt(steps[0]).mean(axis=1) + 0.2]).T
    tone = np.column_stack([centre, whole, colours.std(axis=(1, 2)), levels, texture, np.log(facts["size"])])
    layout = grey.reshape(-1, 16, 4, 64).sum(axis=2, dtype=np.uint16).reshape(-1, 16, 16, 4).astype(
        np.float32
    ) @ np.ones(4, np.float32)
    layout -= layout.mean(axis=(1, 2), keepdims=True)
    return tone.astype(np.float32), layout / (np.linalg.norm(layout, axis=(1, 2), keepdims=True) + 1)
