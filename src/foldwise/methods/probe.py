"""The probe: a penalised linear head on frozen features. Needs no torch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.arrays import Floats, Ints
from foldwise.files import Asset
from foldwise.methods.covariates import shrinkage
from foldwise.methods.linear import Axes, attending, plain, solve, solving_seconds, variable_axes
from foldwise.methods.method import Load, Method, Reader, Rehearsal, Work
from foldwise.runs.record import Settings
from foldwise.search.fits import Fit, Learner, Outcome, Params
from foldwise.search.space import Arm
from foldwise.stats.familiarity import floored
from foldwise.targets import Target
from foldwise.targets.variables import Variables
from foldwise.vision.assets import Backbone, Block, CaseFile, Selection
from foldwise.vision.head import Head

OUTPUT: Params = {"penalty": 120.0, "pooling": "output", "depth": 1}
"""The recipe for a network's output alone."""
_OUTPUT_SHARE = 1 / 3
"""Of the variance, where features pooled from stages stand beside the output."""
_LINES = 2048


class Probing(Method):
    """`focus` shifts the penalty from the main axes of the features to the minor ones. At 0 it is plain ridge."""

    name, version, role = "probe", 3, "frozen"
    cheap = True
    default_model = "vit_small_patch14_dinov2"
    ranges: ClassVar[Mapping[str, BaseDistribution]] = {
        "penalty": FloatDistribution(0.1, 1e4, log=True),
        "focus": FloatDistribution(0, 1),
        "pooling": CategoricalDistribution(["all", "output", "mean", "max", "std", "centre"]),
        "depth": IntDistribution(1, 3),
    }
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {
        "penalty": (1e-9, math.inf),
        "focus": (0, 2),
        "depth": (1, 3),
    }

    def default(self, weights: str) -> Params:
        return {"penalty": 50.0, "focus": 0.0, "pooling": "all", "depth": 3}

    def idle(self, backbone: Backbone) -> Params:
        return {} if backbone.blocks[1:] else {"pooling": "output", "depth": 1}

    def members(self, default: Params) -> list[tuple[Params, float]]:
        return [(default, 1.0), (default | OUTPUT, 1.0), (default | {"pooling": "centre"}, 1.0)]

    def variants(self, default: Params) -> list[Params]:
        firmer = [one | {"penalty": one["penalty"] * step} for one in (default, default | OUTPUT) for step in (0.2, 5)]
        pooled = [default | {"pooling": statistic} for statistic in ("mean", "max")]
        return [*firmer, default | {"depth": 1}, *pooled]

    def readers(self, backbone: Backbone) -> list[Reader]:
        return [Reader(backbone.serving("frozen"))]

    async def prepare(self, backbone: Backbone | None, work: Work) -> Learner:
        assert backbone
        features, dataset = work.features[self.readers(backbone)[0]], work.dataset
        return Probe(features, backbone.blocks, dataset.cases.target, dataset.variables, work.balanced)

    def title(self, model: str) -> str:
        return f"a linear probe on {model}"

    def describe(self, settings: Settings, target: Target) -> Iterator[str]:
        yield (
            f"A probe was a linear head on frozen features that minimised {target.loss_name}, with a quadratic penalty "
            "of some strength (penalty) and shift towards minor principal axes (focus). Its features were the "
            "network's output, alone or with the class token and the mean, maximum or standard deviation over "
            "positions (pooling) of up to three late stages (depth), or only those stages' centre-weighted standard "
            "deviation. They were standardised within each training set."
        )

    def seconds(self, arm: Arm, load: Load, rehearsal: Rehearsal) -> float:
        width, outputs = sum(block.width for block in rehearsal.backbone.blocks) // 2, len(load.target.classes)
        return sum(count * solving_seconds(n, width, outputs) for n, count in load.fits.items())


@dataclass(frozen=True)
class Probe:
    """A `Learner`."""

    features: CaseFile
    blocks: tuple[Block, ...]
    target: Target
    variables: Variables
    balanced: bool = False

    def __call__(self, fit: Fit, device: str) -> Outcome:
        head, asked = self.head(fit), self.features.select(fit.predict)
        logits = head.logits(asked, asked.sizes, self.variables.values[fit.predict])
        return Outcome(self.target.link(logits).astype(np.float32), head.to_bytes() if fit.keep else None)

    def head(self, fit: Fit) -> Head:
        params, taught, n = fit.params, self.features.select(fit.train), len(fit.train)
        view = _view(self.blocks, params["pooling"], params["depth"])
        lines = taught.positions.tobytes(), taught.sizes.tobytes()
        columns, axes = _axes(self.features.file, *lines, self.blocks, view, fit.bag == "max")
        term = plain(axes.coordinates)
        if fit.bag == "attention":  # Within the axes of the cases' means, so that its cost grows with the pictures.
            parts = (taught[at : at + _LINES][:, columns] for at in range(0, len(taught), _LINES))
            each = [(part - axes.mean.astype(np.float32)) @ axes.directions for part in parts]
            term = attending(np.concatenate(each), taught.sizes)
        # The penalty is that of a prior on the whole sample, so the same value suits a fold and the refit.
        relative = axes.variances / axes.variances.mean() if len(axes.variances) else axes.variances
        terms = [(term, axes.variances, params["penalty"] / n * relative ** -params["focus"])]
        encoding = effects = None
        if self.variables and fit.takes_variables:
            encoding, clinical = variable_axes(self.variables[fit.train])
            penalties = np.full(len(clinical.variances), shrinkage(self.variables) / n)
            terms.append((plain(clinical.coordinates), clinical.variances, penalties))
        heads, bias = solve(self.target.objective(fit.labels, self.balanced), *terms)
        weight = np.zeros((len(bias), taught.mapped.shape[1]), np.float32)
        weight[:, columns], shift = axes.unfold(heads[0])
        if encoding:
            effects, more = clinical.unfold(heads[1])
            shift += more
        return Head(weight, bias + shift, fit.bag, encoding, effects, self.target.units(fit.labels))


def _view(blocks: tuple[Block, ...], pooling: str, depth: int) -> tuple[float, ...]:
    """Each block's share of the variance. The centre stands alone, since it adds most as a second opinion."""
    statistics = ("token", "mean", "max", "std") if pooling == "all" else (pooling,)
    used = np.array([0 < block.depth <= depth and block.statistic in statistics for block in blocks])
    output = 1.0 if not used.any() else 0.0 if pooling == "centre" else _OUTPUT_SHARE
    return output, *(used[1:] * (1 - output) / max(1, used.sum())).tolist()


@lru_cache(maxsize=12)
def _axes(
    file: Asset, lines: bytes, sizes: bytes, blocks: tuple[Block, ...], view: tuple[float, ...], by_maximum: bool
) -> tuple[Ints, Axes]:
    """The columns in view, and their axes among the training cases. Together they vary as much as the output does."""
    widths = np.array([block.width for block in blocks])
    columns = np.flatnonzero(np.repeat(view, widths))
    taught = Selection(np.load(file.path, mmap_mode="r"), *(np.frombuffer(one, np.int64) for one in (lines, sizes)))
    x = case_features(taught, columns, by_maximum)
    used = [(share, width) for share, width in zip(view, widths.tolist(), strict=True) if share]
    deviations = np.split(x.std(axis=0, dtype=np.float64), np.cumsum([width for _, width in used])[:-1])
    factors = [
        math.sqrt(share * widths[0] / width) / floored(own)
        for (share, width), own in zip(used, deviations, strict=True)
    ]
    return columns, Axes.of(x, np.concatenate(factors))


def case_features(cases: Selection, columns: Ints, by_maximum: bool) -> Floats:
    """These columns for each case: the mean or the maximum over its pictures."""
    if len(cases) == len(cases.sizes):
        return np.concatenate([cases[at : at + _LINES].take(columns, axis=1) for at in range(0, len(cases), _LINES)])
    reduce, ends = np.max if by_maximum else np.mean, np.cumsum(cases.sizes).tolist()
    return np.array([reduce(cases[start:end], axis=0)[columns] for start, end in zip([0, *ends], ends, strict=False)])
