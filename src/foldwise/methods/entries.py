"""Which methods and models a command's options call for. Nothing here looks at the data or the hardware."""

from typing import NamedTuple

from foldwise.errors import UserError, listing
from foldwise.methods import METHODS, space
from foldwise.methods.method import Method
from foldwise.settings import ModelOptions, Recipe, TuneOptions
from foldwise.vision import tasks

_STANDARD = ("vit_small_patch16_224.dino", "vit_small_patch14_dinov2", "convnext_tiny.fb_in22k")
BACKBONES = {"quick": _STANDARD[:1], "standard": _STANDARD, "best": (*_STANDARD, "vit_base_patch16_224.dino")}
"""The most promising for its time comes first. docs/models.md says how they were chosen."""


class Entry(NamedTuple):
    method: Method
    model: str
    enlarged: bool = False
    """Whether it sees the images at twice --size."""


def entries(options: ModelOptions, gpu: bool = False, large: bool = False) -> list[Entry]:
    """What competes or is blended, for images that may be `large`. Refuses what is wrong with the options alone."""
    offered = [name for name, method in METHODS.items() if method.role]
    if unknown := set(options.method) - {"auto", *offered}:
        raise UserError(f"There is no method {listing(sorted(unknown))}. Choose from auto, {listing(offered)}.")
    if options.weights and len(set(options.model)) > 1:
        raise UserError("--weights belongs to one model, but several compete. Name it with a single --model.")
    space.changed_ranges(options)
    named, probe, adapt = list(dict.fromkeys(options.model)), METHODS["probe"], METHODS["adapt"]
    if not options.blends:
        automatic = ["probe", "finetune"] if gpu else ["probe"]
        names = dict.fromkeys(one for name in options.method for one in (automatic if name == "auto" else [name]))
        return [Entry(METHODS[name], model) for name in names for model in named or [METHODS[name].default_model]]
    models, is_best = named or BACKBONES[options.effort or "standard"], options.effort == "best"
    found = [Entry(probe, model) for model in models]
    if "adapt" in options.method or (is_best and "auto" in options.method):
        found[3:3] = [Entry(adapt, model) for model in named or [adapt.default_model]]
    return found + [Entry(probe, model, True) for model in (named or _STANDARD[-1:]) if is_best and large]


def check_models(options: TuneOptions) -> None:
    """Refuse what is wrong with the choice of models, without downloading any."""
    entries(options)
    for model in dict.fromkeys(options.model):
        tasks.check_model(model, options.weights, options.only(Recipe))
    if options.weights and not options.weights.is_file():
        raise UserError(f"There is no file {options.weights}. Check --weights.")
