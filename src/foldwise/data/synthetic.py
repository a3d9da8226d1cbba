"""Lesion-like pictures for the demo and the tests. They show no real patient."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from foldwise.arrays import Floats

_POSITIVE_SHARE = 0.3
_SEPARATION = 2.0  # Between the mean severity of the classes, in standard deviations among patients.
_SITES = ("north", "south", "west")


def write_demo(folder: Path, *, patients: int, test_patients: int, size: int, seed: int) -> None:
    """Write development.csv, test.csv and their images: one to four views of each patient's lesion.

    Malignant lesions tend to be more ragged, mottled and blue-black. The classes overlap, so no model is perfect.
    """
    for number, (part, count) in enumerate((("development", patients), ("test", test_patients))):
        random = np.random.default_rng([seed, number])
        (folder / part).mkdir(parents=True, exist_ok=True)
        rows = [("image", "patient", "diagnosis", "sex", "site")]
        for index, malignant in enumerate(random.permutation(count) < round(_POSITIVE_SHARE * count)):
            patient = f"{part[0].upper()}{index:04}"
            facts = "malignant" if malignant else "benign", random.choice(["female", "male"]), random.choice(_SITES)
            severity = _SEPARATION * (malignant - 0.5) + random.normal()
            skin = np.array([225, 180, 160]) * random.uniform(0.8, 1.08) + random.normal(0, 5, 3)
            radius = random.uniform(0.38, 0.58)
            for view in range(random.integers(1, 5)):
                image = f"{part}/{patient}_{view}.jpg"
                _view(random, size, skin, radius, severity + random.normal(0, 0.3)).save(folder / image, quality=92)
                rows.append((image, patient, *facts))
        with (folder / f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def _view(random: np.random.Generator, size: int, skin: Floats, radius: float, severity: float) -> Image.Image:
    def clouds(cells: int) -> Floats:
        coarse = Image.fromarray(random.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]

    signs = 1 / (1 + np.exp(-severity))
    y, x = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    centre, stretch = random.uniform(-0.2, 0.2, 2), random.uniform(0.85, 1.18)
    distance = np.hypot((x - centre[0]) * stretch, (y - centre[1]) / stretch)[..., None] / radius
    inside = np.clip((1 - distance + (0.02 + 0.22 * signs) * clouds(9)) * 6 + 0.5, 0, 1)
    blotches = np.clip(clouds(10) + 2.4 * signs - 1.6, 0, 1)
    pigment = skin * [0.62, 0.48, 0.4] * (1 - blotches) + np.array([48, 44, 66]) * blotches
    colour = skin * (1 - inside) + pigment * inside + 4 * clouds(4) + 4 * clouds(24)
    return Image.fromarray(np.clip(colour * random.uniform(0.92, 1.08), 0, 255).astype(np.uint8))
