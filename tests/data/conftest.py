"""Small pictures, DICOM files and tables, written under each test's own folder."""

import itertools
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from PIL import Image

from foldwise.data import Inputs, Precedent, read_dataset
from foldwise.settings import DataOptions
from foldwise.targets import target_of


class Maker:
    def __init__(self, root):
        self.root = root
        self.seeds = itertools.count(1000)

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def picture(self, seed=None, size=(48, 40)):
        """A smooth random picture: the same one for a seed, and otherwise a new one."""
        random = np.random.default_rng(next(self.seeds) if seed is None else seed)
        return Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).resize(size)

    def photograph(self, seed=None, size=(128, 96)):
        """A picture with structure at every scale, as a photograph has."""
        random = np.random.default_rng(next(self.seeds) if seed is None else seed)
        layers = [
            Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32)).resize(size) for cells in (5, 12, 30)
        ]
        grey = 128 + np.tensordot([22, 16, 10], np.array(layers), 1)
        return Image.fromarray((grey[..., None] * [1.1, 1, 0.8]).clip(5, 250).astype(np.uint8))

    def patients(self, pattern, count=36, each=3, alike=True, seed=0):
        """Pictures that share their patient's tone, or nothing, and a coin's label for each patient. Returns rows."""
        random, rows = np.random.default_rng(seed), []
        for patient, label in enumerate(random.permutation(np.resize(["benign", "malignant"], count)), 1):
            tone = random.uniform(0.4, 1, 3)
            for shot in range(1, each + 1):
                row = {"patient": patient, "shot": shot, "label": str(label), "token": random.bytes(8).hex()}
                pixels = np.asarray(self.picture()) * (tone if alike else random.uniform(0.4, 1, 3))
                rows.append(row | {"file": pattern.format(**row), "pixels": pixels.astype(np.uint8)})
                if not pattern.endswith(".dcm"):
                    Image.fromarray(rows[-1]["pixels"]).save(self.path(rows[-1]["file"]))
        return rows

    def sheet(self, rows, columns, name="t.csv"):
        """`columns` has a format for each header."""
        lines = [columns, *([cell.format(**row) for cell in columns.values()] for row in rows)]
        return self.text(name, "\n".join(map(",".join, lines)))

    @staticmethod
    def by_patient(rows):
        return sorted(sorted(r["file"] for r in rows if r["patient"] == one) for one in {r["patient"] for r in rows})

    @staticmethod
    def codes(dataset):
        return {finding.code for finding in dataset.summary.findings}

    def images(self, *names, seed=None):
        for name in names:
            self.picture(seed).save(self.path(name))

    def classes(self, folder="", names=("cat", "dog"), each=3):
        self.images(*(f"{folder}{name}/{name}{number}.png" for name in names for number in range(each)))
        return self.root / folder

    def text(self, name, text):
        self.path(name).write_text(text, encoding="utf-8", newline="")
        return self.root / name

    def table(self, header, *rows, name="labels.csv"):
        """A CSV file, and a new picture for each name in its first column that has none."""
        self.images(*(file for row in rows if not self.path(file := row.split(",")[0] + ".png").exists()))
        return self.text(name, "\n".join([header, *rows]) + "\n")

    def dicom(self, name, pixels=None, photometric="MONOCHROME2", syntax=None, **tags):
        pixels = np.asarray(self.picture().convert("L")) if pixels is None else pixels
        file = pydicom.Dataset()
        file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
        file.update(tags)
        if syntax:
            file.compress(syntax)
        file.save_as(self.path(name), enforce_file_format=True)
        return self.root / name

    def read(self, data="", test=None, model=None, strict=True, **options):
        test = test and self.root / test
        developed = model and Precedent(
            target_of(model), DataOptions(), SimpleNamespace(groupings={}, bins={}), Inputs()
        )
        return read_dataset(self.root / data, DataOptions(**options), test=test, developed=developed, strict=strict)

    @staticmethod
    def labels(dataset):
        return dict(zip(dataset.ids, dataset.cases.target.decode(dataset.cases.labels), strict=True))

    @staticmethod
    def groups(dataset):
        return sorted(sorted(dataset.ids[dataset.cases.groups == group]) for group in set(dataset.cases.groups))


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_CACHE", str(tmp_path / "cache"))
    return Maker(tmp_path / "my dätä")
