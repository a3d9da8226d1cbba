"""Fine-tuning: a new head, and the whole backbone trained with it. The loop is in `vision.training`."""

import asyncio
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.data import pixel_file
from foldwise.errors import joined
from foldwise.files import Asset, digest
from foldwise.methods.method import Load, Method, Rehearsal, Work, timed
from foldwise.runs.record import Settings
from foldwise.search.fits import Fit, Learner, Params
from foldwise.search.space import Arm
from foldwise.targets import Target, target_of
from foldwise.targets.variables import Variables
from foldwise.vision.assets import Backbone, CaseFile
from foldwise.vision.tasks import FineTune

DEFAULT: Params = {
    "lr": 3e-3,
    "weight_decay": 1e-4,
    "label_smoothing": 0.05,
    "dropout": 0.1,
    "randaugment_magnitude": 7,
    "randaugment_ops": 2,
    "mixup": 0.0,
    "cutmix": 0.0,
    "optimizer": "adamw",
    "epochs": 20,
}
"""docs/training.md says how it was chosen."""


class FineTuning(Method):
    name, version, role = "finetune", 2, "trained"
    default_model = "resnet18"
    recipe_options = frozenset({"batch_size", "crop", "flip", "freeze", "warmup"})
    ranges: ClassVar[Mapping[str, BaseDistribution]] = {
        "lr": FloatDistribution(1e-5, 1e-1, log=True),
        "weight_decay": FloatDistribution(1e-6, 1e-2, log=True),
        "label_smoothing": FloatDistribution(0, 0.2),
        "dropout": FloatDistribution(0, 0.5),
        "randaugment_magnitude": IntDistribution(0, 15),
        "randaugment_ops": IntDistribution(1, 3),
        "mixup": FloatDistribution(0, 0.4),
        "cutmix": FloatDistribution(0, 1),
        "optimizer": CategoricalDistribution(["adamw", "sgd"]),
        "epochs": IntDistribution(10, 50),
    }
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {
        "lr": (1e-12, math.inf),
        "label_smoothing": (0, 0.99),
        "dropout": (0, 0.99),
        "randaugment_magnitude": (0, 30),
        "epochs": (1, 100_000),
    }

    def default(self, weights: str) -> Params:
        """The rate that timm's own ResNet weights need would wipe out most others."""
        if re.fullmatch(r"resnet(18|34|50)\.a1_in1k", weights):
            return {**DEFAULT}
        return {**DEFAULT, "lr": 1e-4 if re.search("vit|deit|beit|eva|swin", weights) else 3e-4}

    async def prepare(self, backbone: Backbone | None, work: Work) -> Learner:
        assert backbone
        dataset, file = work.dataset, await asyncio.to_thread(pixel_file, work.dataset, work.rows, work.recipe.size)
        work.pool.share(file, backbone.weights)
        pixels = work.case_file(file)
        return FineTune(backbone.serving("trained"), pixels, work.recipe, dataset.cases.target, dataset.variables)

    def title(self, model: str) -> str:
        return f"a fine-tuned {model}"

    def describe(self, settings: Settings, target: Target) -> Iterator[str]:
        flips = {"horizontal": ["horizontal flips"], "both": ["horizontal and vertical flips"], "none": []}
        crops = [f"random crops of {settings.crop:.0%} to 100% of the area"] * (settings.crop < 1)
        warmup = f" after a linear warm-up over {settings.warmup:.0%} of the steps" if settings.warmup else ""
        yield (
            f"Fine-tuning minimised {target.loss_name} in batches of {settings.batch_size}, with gradient clipping, a "
            f"cosine learning-rate schedule{warmup} and no early stopping. Augmentation consisted of "
            f"{joined([*crops, *flips[settings.flip], 'the tuned amounts of RandAugment, mixup and CutMix'])}."
        )
        if settings.freeze:
            yield f"The first {settings.freeze:.0%} of the backbone's layers were frozen."

    def seconds(self, arm: Arm, load: Load, rehearsal: Rehearsal) -> float:
        recipe, rows = rehearsal.recipe, np.arange(rehearsal.recipe.batch_size)
        with tempfile.TemporaryDirectory() as folder:
            noise = CaseFile(Asset(Path(folder) / "noise.npy", digest(folder)), rows)
            shape = (len(rows), recipe.size, recipe.size, 3)
            np.save(noise.file.origin, np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
            learner = FineTune(
                rehearsal.backbone.serving("trained"), noise, recipe, target_of("ab"), Variables.none(len(rows))
            )

            def fit_seconds(epochs: int) -> float:
                fit = Fit(arm.default | {"epochs": epochs}, rows, rows % 2, rows[:0], 0)
                return timed(partial(learner, fit, rehearsal.device))

            _, one, three = fit_seconds(1), fit_seconds(1), fit_seconds(3)  # the first also builds the network
        epochs = arm.ranges["epochs"]
        assert isinstance(epochs, IntDistribution)
        training = max(three - one, one) / 2 / len(rows) * (epochs.low + epochs.high) / 2
        images = sum(n * count for n, count in load.fits.items())
        each = (training * (load.folds - 1) + rehearsal.predicting) / load.folds
        return images * each + rehearsal.predicting * load.tested
