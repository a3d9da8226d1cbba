"""Where pretrained weights come from: timm's own list, a repository on the hub, or a folder like one."""

import difflib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError
from pydantic import BaseModel, ValidationError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from foldwise.errors import UserError, listing
from foldwise.vision.assets import HUB

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PINNED_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vit_small_patch16_224.dino": "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "timm/vit_base_patch16_224.dino": "4735e392aa9f07d74d9aa296f7be800da73699df",
}
"""The hub commit of each default model, so that an upload cannot change a result."""
_PUBLISHED_FILES = {
    "80c49dee3da4822c009c5a7fe591e922": "resnet18.a1_in1k",
    "829a220f9529d2b1ffdc8719d3273463": "resnet34.a1_in1k",
    "773525d5821de224f8f30c33377b7a79": "resnet50.a1_in1k",
    "8d4795b8e4e327c6d841e15a2e3e6d88": "vit_small_patch16_224.dino",
    "04d27f3400d059fc0cfd7d17dd1909a7": "vit_small_patch14_dinov2.lvd142m",
    "2b40f8d53b566a8c08c0c75f93ff5ac6": "convnext_tiny.fb_in22k",
    "93181583427d6de3e18ab0e6ee4df357": "vit_base_patch16_224.dino",
}
"""timm's name for the hub's file of each common model, by the first 32 digits of its SHA-256."""


@dataclass(frozen=True)
class Origin:
    """A model as its publisher describes it."""

    name: str
    architecture: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    licence: str
    size: int | None = None
    """Its own input size, for a model that brings its preprocessing with it."""
    arguments: dict[str, Any] = field(default_factory=dict)
    place: str | Path | None = None
    """The repository or folder of its weights."""
    files: tuple[str, ...] = _WEIGHTS
    normalization_source: str = ""
    """For a weights file that foldwise cannot identify, where `mean` and `std` come from."""

    def weights(self) -> Path:
        if self.place is None:
            raise UserError(
                f"{self.name} has no pretrained weights on the hub. Give a file with --weights, or another --model."
            )
        return _file(self.place, self.files, self.name)


class _Preprocessing(BaseModel):
    mean: tuple[float, float, float] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, float, float] = IMAGENET_DEFAULT_STD
    input_size: tuple[int, int, int] = (3, 224, 224)
    license: str | None = None
    tag: str | None = None


class _Config(_Preprocessing):
    """timm's config.json. Its older form has the preprocessing at the top."""

    architecture: str
    pretrained_cfg: _Preprocessing | None = None
    model_args: dict[str, Any] = {}


def is_on_hub(name: str) -> bool:
    return name.startswith(HUB)


def is_foreign(name: str) -> bool:
    """Whether the name is that of a repository or a folder, and not one of timm's."""
    return is_on_hub(name) or "/" in name or "\\" in name or (Path(name).is_dir() and not timm.is_model(name))


def origin_of(name: str) -> Origin:
    if not is_foreign(name):
        config = _known_config(name)
        tagged = f"{config.architecture}.{config.tag}" if config.tag else name
        files = (config.hf_hub_filename or _WEIGHTS[0],)
        about = tuple(config.mean), tuple(config.std), config.license or ""
        repository = config.hf_hub_id or None
        if repository in _PINNED_REVISIONS:
            repository = f"{repository}@{_PINNED_REVISIONS[repository]}"
        return Origin(tagged, tagged, *about, place=repository, files=files)
    place = name[len(HUB[0]) :] if is_on_hub(name) else Path(name.removeprefix("local-dir:")).expanduser()
    if isinstance(place, Path) and not place.is_dir():
        raise UserError(f"There is no folder {place}. For a model on the hub, write --model hf-hub:OWNER/NAME.")
    try:
        stored = _Config.model_validate_json(_file(place, ("config.json",), name).read_bytes())
    except ValidationError:
        raise UserError(
            f"{name} is no timm model: its config.json does not name a timm `architecture` with three channels."
        ) from None
    own, shown = stored.pretrained_cfg or stored, name if isinstance(place, str) else place.resolve().name
    _known_config(stored.architecture)
    return Origin(
        shown, stored.architecture, own.mean, own.std, own.license or "", own.input_size[-1], stored.model_args, place
    )


def identify_weights_file(name: str, file: Path, checksum: str) -> Origin:
    """Describe a `--weights` file for the model `name`. It never inherits the licence of other weights.

    The normalisation comes from the first of: the file's checksum, the config.json beside it, the weights that `name`
    or the file's path specifies, and ImageNet's statistics.
    """
    named = origin_of(name)
    architecture = named.architecture.partition(".")[0]
    published_name = _PUBLISHED_FILES.get(checksum, "")
    if published_name.partition(".")[0] == architecture:
        return origin_of(published_name)
    unidentified = replace(named, name=architecture, licence="")
    if config := _read_adjacent_config(file, architecture):
        tagged_name = f"{architecture}.{config.tag}"
        is_known_tag = tagged_name in timm.list_pretrained(f"{architecture}.*")
        return replace(
            unidentified,
            architecture=tagged_name if is_known_tag else architecture,
            mean=config.mean,
            std=config.std,
            licence=config.license or "",
            normalization_source="the config.json beside it",
        )
    if is_foreign(name) or "." in name:
        return replace(unidentified, normalization_source=f"{named.name}, which --model names")
    if in_path := [tagged for tagged in timm.list_pretrained(f"{architecture}.*") if tagged in str(file.absolute())]:
        described = origin_of(max(in_path, key=len))
        source = f"{described.name}, which its path names"
        return replace(described, name=architecture, licence="", normalization_source=source)
    return replace(
        unidentified,
        architecture=architecture,
        mean=IMAGENET_DEFAULT_MEAN,
        std=IMAGENET_DEFAULT_STD,
        normalization_source="ImageNet",
    )


def _read_adjacent_config(weights_file: Path, architecture: str) -> _Preprocessing | None:
    """Return the preprocessing in timm's config.json beside `weights_file`, if it describes `architecture`."""
    try:
        config = _Config.model_validate_json(weights_file.with_name("config.json").read_bytes())
    except (OSError, ValidationError):
        return None
    return (config.pretrained_cfg or config) if config.architecture == architecture else None


def _known_config(name: str) -> timm.models.PretrainedCfg:
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        close = difflib.get_close_matches(architecture, timm.list_models(), n=3)
        hint = f"Did you mean {listing(close)}?" if close else "timm.list_models() names them all."
        raise UserError(f"timm has no model {name!r}. {hint}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if name != architecture and name not in tagged:
        raise UserError(f"timm has no weights {name!r}. Use one of: {listing([architecture, *tagged])}.")
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _file(place: str | Path, files: tuple[str, ...], name: str) -> Path:
    """The first of these files that the place has. The hub is asked only if none is cached."""
    if isinstance(place, Path):
        if found := [place / file for file in files if (place / file).is_file()]:
            return found[0]
        raise UserError(f"The folder {place} holds no {' or '.join(files)}. Copy the model's whole folder.")
    repository, _, revision = place.partition("@")
    page = f"https://huggingface.co/{repository}"
    try:
        for file in files:
            cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None)
            if isinstance(cached, str):
                return Path(cached)
        for file in files[:-1]:
            with suppress(EntryNotFoundError):
                return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None))
        return Path(huggingface_hub.hf_hub_download(repository, files[-1], revision=revision or None))
    except Exception as error:  # The hub's client passes on the errors of its HTTP and storage libraries.
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(error, GatedRepoError | RepositoryNotFoundError) or status in (401, 403):
            state = "is gated" if isinstance(error, GatedRepoError) else "is gated, private or misspelled"
            raise UserError(
                f"{name} {state}. To get access, sign in at {page} and accept its terms. Once that is granted, run "
                "`hf auth login` here, or set HF_TOKEN, and repeat this command."
            ) from error
        raise UserError(
            f"Cannot download the weights of {name} ({type(error).__name__}). On a machine with internet access, fetch "
            f"{_WEIGHTS[0]} and config.json from {page}, and give their folder with --model, or the file with "
            "--weights. "
            "Or name a --model that is here already."
        ) from error
