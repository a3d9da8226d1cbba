"""From the options and the data to the learners that compete in a search, or are blended."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from foldwise.data import Dataset
from foldwise.errors import UserError
from foldwise.files import digest
from foldwise.methods import METHODS, space, workers
from foldwise.methods.entries import Entry, entries
from foldwise.methods.features import feature_files
from foldwise.methods.laterality import measure_laterality
from foldwise.methods.method import Method, Reader, Work
from foldwise.runs.cohort import Cohort
from foldwise.runs.pool import Pool
from foldwise.runs.progress import Progress
from foldwise.search.fits import Fit, Learner, Outcome, Params
from foldwise.search.space import Arm, Portfolio, Space
from foldwise.settings import Recipe, SearchOptions, TuneOptions
from foldwise.vision import tasks
from foldwise.vision.assets import Backbone

_LARGE = 1.5
"""Images whose sides are this many times --size have detail to gain from twice that size."""


@dataclass(frozen=True)
class _Together:
    """The competing learners, as one `Learner`."""

    learners: dict[tuple[str, str], Learner]

    def __call__(self, fit: Fit, device: str) -> Outcome:
        return self.learners[fit.params["method"], fit.params["model"]](fit, device)


@dataclass(frozen=True)
class Lineup:
    """What will compete, and on what."""

    arms: list[Arm]
    backbones: dict[str, Backbone]
    """By each arm's `model`."""
    hardware: tasks.Hardware
    options: TuneOptions
    """With the size that a model has brought with it."""
    of_variables: Params | None = None
    """Beside images, the recipe for the clinical variables alone."""

    @property
    def blends(self) -> bool:
        return self.options.blends and bool(self.backbones)

    @property
    def space(self) -> Space:
        if not self.blends:
            return self.arms
        members = [one for arm in self.arms for one in self.members(arm)]
        in_turn = (one for row in zip_longest(*map(self.variants, self.arms)) for one in row if one)
        models = " + ".join(dict.fromkeys(arm.name["model"] for arm in self.arms))
        cheap = [params for params, _ in members if METHODS[params["method"]].cheap]
        return Portfolio({"method": "blend", "model": models}, members, list(in_turn), cheap)

    def members(self, arm: Arm) -> list[tuple[Params, float]]:
        own = METHODS[arm.name["method"]].members(arm.default)
        return list({digest(params := self._settled(arm, one)): (params, weight) for one, weight in own}.values())

    def variants(self, arm: Arm) -> list[Params]:
        """Those that differ from the members and from each other. Other ways to pool a case's pictures come first."""
        method, known = METHODS[arm.name["method"]], {digest(params) for params, _ in self.members(arm)}
        bags = getattr(arm.ranges.get("bag"), "choices", ())
        pooled = [params | {"bag": bag} for params, _ in method.members(arm.default) for bag in bags]
        more = method.variants(arm.default)  # A method with none is too slow for those ways too.
        own = [self._settled(arm, one) for one in (pooled + more if more else [])]
        return list({key: one for one in own if (key := digest(one)) not in known}.values())

    def _settled(self, arm: Arm, params: Params) -> Params:
        return arm.name | params | METHODS[arm.name["method"]].idle(self.backbones[arm.name["model"]])

    def readers(self, arm: Arm) -> list[Reader]:
        backbone = self.backbones.get(arm.name["model"])
        return METHODS[arm.name["method"]].readers(backbone) if backbone else []

    async def with_features(self, work: Work) -> Work:
        readers = [reader for arm in self.arms for reader in self.readers(arm)]
        return replace(work, features=await feature_files(readers, work, 8 if self.hardware.is_cpu else 128))

    async def learner(self, work: Work) -> Learner:
        """The work has its features."""
        names = [arm.name for arm in self.arms] + ([self.of_variables] if self.of_variables else [])
        pairs = [(name["method"], name["model"]) for name in names]
        return _Together({pair: await METHODS[pair[0]].prepare(self.backbones.get(pair[1]), work) for pair in pairs})

    @property
    def algorithm(self) -> str:
        """The versions that fits are made by."""
        return ", ".join(f"{method.name} {method.version}" for method in self.methods)

    @property
    def methods(self) -> list[Method]:
        """Those that this lineup uses."""
        names = {params["method"] for params in (*(arm.name for arm in self.arms), self.of_variables) if params}
        return [method for name, method in METHODS.items() if name in names]

    def with_flip(self, cohort: Cohort, progress: Progress) -> "Lineup":
        """Return the lineup with `--flip auto` decided, if a method flips images."""
        if self.options.flip != "auto" or not any("flip" in method.recipe_options for method in self.methods):
            return self
        auroc = measure_laterality(cohort.dataset, cohort.development, self.options.seed)
        if auroc:
            progress.say(f"Left-right asymmetry predicts the label (AUROC {auroc.value:.2f}), so no image is flipped.")
        return replace(self, options=self.options.model_copy(update={"flip": "none" if auroc else "horizontal"}))

    def identity(self) -> dict[str, object]:
        """The settings that decide which fits there are and what they give. More trials and a curve only add fits."""
        decisive = {*SearchOptions.model_fields, *Recipe.model_fields, "window"} - {"trials", "learning_curve"}
        identity = self.options.model_dump(include=decisive)
        identity |= {
            "effort": (self.options.effort or "standard") if self.blends else None,
            "method and model": [" ".join(arm.name.values()) for arm in self.arms],
            "algorithm": self.algorithm,
        }
        for arm in self.arms:
            identity |= {name: space.describe(values) for name, values in arm.ranges.items()}
        for model, backbone in self.backbones.items():
            identity[f"weights of {model}"] = [backbone.weights.key, backbone.name]
            if backbone.normalization_source:
                identity[f"channel statistics of {model}"] = [backbone.shape.mean, backbone.shape.std]
        return identity

    def record(self) -> list[dict[str, Any]]:
        """As `space` in result.json."""
        return [
            arm.name | {"default": arm.default, "ranges": self._tried(arm)} | self._origin(arm) for arm in self.arms
        ]

    def _tried(self, arm: Arm) -> dict[str, str]:
        if not self.blends:
            return {name: space.describe(values) for name, values in arm.ranges.items()}
        recipes = [params for params, _ in self.members(arm)] + self.variants(arm)
        return {name: space.describe_values(one[name] for one in recipes) for name in arm.ranges}

    def _origin(self, arm: Arm) -> dict[str, Any]:
        if not (backbone := self.backbones.get(arm.name["model"])):
            return {"weights": ""}
        return {
            "weights": backbone.name,
            "licence": backbone.licence,
            "size": backbone.shape.inner_size,
            "mean": backbone.shape.mean,
            "std": backbone.shape.std,
        }


async def line_up(options: TuneOptions, dataset: Dataset | None, pool: Pool, progress: Progress) -> Lineup:
    """Find the hardware and the weights, and set the number of workers. Without data, single images are assumed."""
    changed, alone = space.changed_ranges(options), METHODS["covariates"]
    of_variables = space.arm(alone, alone.default_model, changed)
    if dataset and not dataset.inputs.images:
        return Lineup([of_variables], {}, tasks.Hardware(("cpu",), (0,), ("CPU",)), options)
    if options.cluster is not None:
        progress.say("Waiting for a worker of the cluster.")
    hardware = await workers.find_hardware(pool, options)
    for cause in hardware.passed_over if options.device == "auto" else ():
        progress.say(cause)
    if options.method == ("auto",) and hardware.is_cpu and not options.blends:
        progress.say("No GPU, so --method auto fits a probe on frozen features. --method finetune trains the backbone.")
    if "size" not in options.model_fields_set and options.model:
        own = [await workers.here(pool, tasks.own_size, model) for model in options.model]
        options = options.model_copy(update={"size": max(filter(None, own), default=options.size)})
    large = dataset is not None and dataset.summary.usual_side >= _LARGE * options.size
    listed = entries(options, not hardware.is_cpu, large)
    backbones, arms = await _backbones(listed, options, pool, progress), []
    for entry in listed:
        backbone = backbones.get(model := _called(entry, options))
        if backbone and (backbone.adaptable or entry.method.name != "adapt" or "adapt" in options.method):
            idle, several = entry.method.idle(backbone), bool(dataset and dataset.inputs.several)
            arms.append(space.arm(entry.method, model, changed, backbone.shape.architecture, idle, several))
    loads = [(backbones[arm.name["model"]], METHODS[arm.name["method"]].role) for arm in arms]
    await workers.staff(pool, hardware, loads, options.only(Recipe), options)
    baseline = of_variables.name | of_variables.default if dataset and dataset.variables else None
    return Lineup(arms, backbones, hardware, options, baseline)


def _called(entry: Entry, options: TuneOptions) -> str:
    """A folder goes by its name, since its path does not belong in a report."""
    model = tasks.short_name(entry.model)
    return f"{model} at {2 * options.size} px" if entry.enlarged else model


async def _backbones(
    listed: Sequence[Entry], options: TuneOptions, pool: Pool, progress: Progress
) -> dict[str, Backbone]:
    """--weights alone goes to whichever of the default models it fits."""
    factor = 2 if any(entry.enlarged for entry in listed) else 1
    recipe, wanted = options.only(Recipe).model_copy(update={"size": factor * options.size}), dict[str, Entry]()
    for entry in listed:
        if wanted.setdefault(_called(entry, options), entry).model != entry.model:
            raise UserError(f"Two folders of --model are called {_called(entry, options)}. Rename one.")

    async def resolve(entry: Entry) -> Backbone | UserError:
        role = "trained" if all(one.method.role == "trained" for one in listed) else "frozen"
        try:
            return await workers.here(
                pool, tasks.resolve, entry.model, options.weights, recipe, 1 if entry.enlarged else factor, role
            )
        except UserError as error:
            return error

    found = dict(zip(wanted, await asyncio.gather(*map(resolve, wanted.values())), strict=True))
    backbones = {model: one for model, one in found.items() if isinstance(one, Backbone)}
    for model, misfit in found.items():  # Some networks take only their own size, and then are not enlarged.
        if isinstance(misfit, UserError) and not wanted[model].enlarged and not (options.weights and backbones):
            raise misfit
    sources = {backbone.normalization_source for backbone in backbones.values()} - {""}
    for source in sorted(sources) if options.normalize == "model" else ():
        progress.say(
            f"--weights is no published file that foldwise knows, so it gets the channel statistics of {source}. For "
            "others, put timm's config.json beside it, or name its origin with --model ARCHITECTURE.TAG."
        )
    return backbones
