"""Compare fine-tuning recipes by their test AUROC on several data sets. docs/training.md has the results.

Each TOML file names its `data`, with any data options and training settings. A seed picks the test set, the
training sample and the initialisation, and all recipes share them.
"""

import argparse
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data import pixel_file, read_dataset
from foldwise.search.fits import Fit
from foldwise.search.splits import set_aside, subsample
from foldwise.settings import DataOptions, Recipe
from foldwise.stats.folds import Fold
from foldwise.targets import METRICS
from foldwise.vision.assets import CaseFile
from foldwise.vision.tasks import FineTune, resolve

PLAIN = {
    "lr": 1e-3,
    "weight_decay": 1e-4,
    "label_smoothing": 0.05,
    "dropout": 0.1,
    "randaugment_magnitude": 0,
    "randaugment_ops": 0,
    "mixup": 0.0,
    "cutmix": 0.0,
    "optimizer": "adamw",
    "epochs": 10,
}
TEST_FRACTION, MOST_TEST_IMAGES = 0.6, 600


class Task(DataOptions, Recipe):
    data: Path


def compare(file: Path, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    task = Task.gather(file, size=options.size)
    dataset = read_dataset(task.data, task)
    backbone = resolve(options.model, None, task)
    for seed in options.seeds:
        pool, rest = set_aside(dataset.cases, TEST_FRACTION, seed)
        train, test = subsample(pool, options.images, seed), subsample(rest, min(len(rest), MOST_TEST_IMAGES), seed)
        rows = np.union1d(train.rows, test.rows)
        learner = FineTune(
            backbone, CaseFile(pixel_file(dataset, rows, task.size), rows), task, train.target, dataset.variables
        )
        for recipe in options.recipes:
            params = PLAIN | tomllib.loads(f"changes = {{{recipe}}}")["changes"]
            found = learner(Fit(params, train.rows, train.labels, test.rows, seed), options.device).probabilities
            auroc = 0.5 if found is None else METRICS["auroc"]([Fold(test.rows, test.labels, test.groups, found)])
            print(f"{file.stem}, seed {seed}, {recipe}: {auroc:.3f}", file=sys.stderr)
            yield {"data": file.stem, "recipe": recipe, "auroc": auroc}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path, metavar="TASK.toml")
    parser.add_argument("--recipes", nargs="+", required=True, help="changes to the plain recipe: 'lr=3e-3,mixup=0.2'")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    results = pd.DataFrame(row for file in options.tasks for row in compare(file, options))
    table = results.pivot_table("auroc", "recipe", "data", margins=True, margins_name="mean", sort=False)
    print(table.drop(index="mean").round(3).to_string())


if __name__ == "__main__":
    main()
