"""Adapting: training a transformer's last blocks gently, from a probe's head. The loop is in `vision.adapting`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from foldwise.errors import UserError
from foldwise.methods.method import Load, Method, Reader, Rehearsal, Work
from foldwise.methods.probe import OUTPUT, Probe, Probing, case_features
from foldwise.runs.record import Settings
from foldwise.search.fits import Fit, Learner, Outcome, Params
from foldwise.search.space import Arm
from foldwise.stats.familiarity import floored
from foldwise.targets import Target
from foldwise.vision import tasks
from foldwise.vision.assets import Backbone, CaseFile


class Adapting(Method):
    name, version, role = "adapt", 2, "adapted"
    default_model = "vit_small_patch14_dinov2"
    ranges: ClassVar[Mapping[str, BaseDistribution]] = {
        "lr": FloatDistribution(2e-5, 1e-3, log=True),
        "layer_decay": FloatDistribution(0.25, 1),
        "epochs": IntDistribution(3, 12),
    }
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {"lr": (1e-12, math.inf), "epochs": (1, 100_000)}

    def default(self, weights: str) -> Params:
        return {"lr": 2e-4, "layer_decay": 0.5, "epochs": 6}

    def members(self, default: Params) -> list[tuple[Params, float]]:
        return [(default, 4.5)]

    def readers(self, backbone: Backbone) -> list[Reader]:
        if not backbone.adaptable:
            raise UserError(f"--method adapt needs a plain vision transformer, and {backbone.name} is none.")
        return [Reader(backbone.serving("frozen"), tokens) for tokens in (False, True)]

    async def prepare(self, backbone: Backbone | None, work: Work) -> Learner:
        probe = await Probing().prepare(backbone, work)
        assert backbone and isinstance(probe, Probe)
        return Adapt(backbone, probe, work.features[self.readers(backbone)[1]])

    def title(self, model: str) -> str:
        return f"{model} with its last blocks adapted"

    def describe(self, settings: Settings, target: Target) -> Iterator[str]:
        yield (
            "Adapting started from a probe's head, and trained it and the transformer's last three blocks with AdamW, "
            "in batches of 16 on a random 3/8 of each image's patches, with label smoothing of 0.1 and a cosine "
            "schedule. Each earlier block had a fraction (layer_decay) of the next one's learning rate."
        )

    def seconds(self, arm: Arm, load: Load, rehearsal: Rehearsal) -> float:
        """A pass over a picture takes about a quarter of the whole network's time to predict it, and so does asking."""
        pictures = sum(n * count for n, count in load.fits.items())
        return rehearsal.predicting * (0.3 * arm.default["epochs"] * pictures + 0.5 * load.tested)


@dataclass(frozen=True)
class Adapt:
    """A `Learner`."""

    backbone: Backbone
    probe: Probe
    tokens: CaseFile

    def __call__(self, fit: Fit, device: str) -> Outcome:
        probe, output = self.probe, np.arange(self.backbone.blocks[0].width)
        start = probe.head(replace(fit, params=fit.params | OUTPUT | {"focus": 0.0}))
        features = case_features(probe.features.select(fit.train), output, by_maximum=False)
        moments = np.array([features.mean(axis=0), floored(features.std(axis=0))])
        start, about = replace(start, weight=start.weight[:, output]), (fit, probe.target, probe.variables)
        return tasks.adapt(self.backbone, self.tokens, start, moments, probe.balanced, about, device)
