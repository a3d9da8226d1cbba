"""Whether the label depends on left and right, in which case a horizontal flip would erase it."""

import numpy as np

from foldwise.arrays import Floats
from foldwise.data import Dataset
from foldwise.data.copies.prints import SIDE, Grey
from foldwise.search.splits import draw_partitions, split
from foldwise.stats.bootstrap import Estimate
from foldwise.targets import Cases, shortcuts

_FOLDS = 5
_BATCH_SIZE = 1024
_GRID_SIDES = (2, 4, 8)


def measure_laterality(dataset: Dataset, cases: Cases, seed: int) -> Estimate | None:
    """Return the AUROC of a probe on the difference between each image and its mirror image, if it beats chance.

    Mirroring negates that difference. The probe sees only its sign, which says nothing of a label that flips preserve.
    """
    first_images = np.unique(dataset.owners, return_index=True)[1]
    thumbnails = dataset.prints["grey"][first_images]
    assignment = next(draw_partitions(cases, _FOLDS, seed))
    splits = [split(cases, assignment == fold, 0, fold) for fold in np.unique(assignment)]
    starts = range(0, len(thumbnails), _BATCH_SIZE)
    batches = [_compute_asymmetries(thumbnails[start : start + _BATCH_SIZE]) for start in starts]
    probes = [
        shortcuts.Clue(f"{name} asymmetry", categories=list(np.sign(np.vstack([batch[name] for batch in batches])).T))
        for name in batches[0]
    ]
    # Each case counts as independent: a needless `none` costs little, and few patients could never show the need.
    units = np.arange(len(thumbnails))
    significant_probes = shortcuts.find(probes, cases, [(part.train, part.valid) for part in splits], seed, units)
    return significant_probes[0].auroc if significant_probes else None


def _compute_asymmetries(thumbnails: Grey) -> dict[str, Floats]:
    """Return, for each of three local measures, its difference between mirrored grid cells: (n_images, n_cells)."""
    grey = thumbnails.astype(np.float32)
    vertical, horizontal = np.gradient(grey, axis=(1, 2))
    # The slant of edges changes its sign in a mirror, so a symmetric image has opposite values in mirrored cells.
    measures = {
        "brightness": (grey, 1),
        "contrast": (np.hypot(vertical, horizontal), 1),
        "slant": (vertical * horizontal, -1),
    }
    asymmetries = {}
    for name, (values, parity) in measures.items():
        differences = []
        for side in _GRID_SIDES:
            cells = values.reshape(-1, side, SIDE // side, side, SIDE // side).mean(axis=(2, 4))
            differences.append((cells - parity * cells[:, :, ::-1])[:, :, : side // 2].reshape(len(grey), -1))
        asymmetries[name] = np.hstack(differences).round(3)
    return asymmetries
