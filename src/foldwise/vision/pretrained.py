"""Pretrained weights: checking them, and holding them in a worker."""

import hashlib
import inspect
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from foldwise.errors import UserError, listing
from foldwise.files import Asset
from foldwise.settings import Recipe
from foldwise.vision import sources, speedups
from foldwise.vision.assets import Backbone, Role, Shape
from foldwise.vision.network import Network

State = dict[str, Tensor]
_HELD = 8


def resolve(name: str, weights: Path | None, recipe: Recipe, shrink: int = 1, role: Role = "trained") -> Backbone:
    """The backbone is given pictures of `recipe.size`, and sees them smaller by the factor `shrink`."""
    file = weights or (origin := sources.origin_of(name)).weights()
    try:
        with file.open("rb") as stream:
            key = hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError as error:
        raise UserError(f"Cannot read the weights {file}: {error.strerror}. Check --weights.") from None
    origin = sources.identify_weights_file(name, weights, key) if weights else origin
    own = recipe.normalize == "model"
    mean, std = (origin.mean, origin.std) if own else (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    arguments = _implied(_read(file)) | origin.arguments if sources.is_foreign(name) else {}
    shape = Shape(
        architecture=origin.architecture,
        arguments=arguments,
        size=recipe.size,
        shrink=shrink,
        mean=mean,
        std=std,
        role=role,
    )
    backbone = Backbone(origin.name, Asset(file.absolute(), key), shape, origin.licence, origin.normalization_source)
    network = load(backbone, "cpu")
    try:
        return replace(backbone, blocks=network.blocks(), adaptable=network.is_plain_transformer)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise _wrong_size(backbone, error) from None


def load(backbone: Backbone, device: str) -> Network:
    """This process's one network for the backbone, reset to its pretrained weights."""
    network, state = _held(backbone, device)
    if state:
        network.body.load_state_dict(state)
        network.zero_grad()
    return network.eval()


def release() -> None:
    """Let go of the networks that this process holds."""
    _held.cache_clear()


@lru_cache(maxsize=_HELD)
def _held(backbone: Backbone, device: str) -> tuple[Network, State]:
    try:
        network = Network(backbone.shape)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise _wrong_size(backbone, error) from None
    _fill(network.body, backbone)
    if backbone.shape.role == "frozen":
        speedups.round_weights(network.body)
        return network.place(device), {}
    return network.place(device), {key: value.clone() for key, value in network.body.state_dict().items()}


def _wrong_size(backbone: Backbone, error: Exception) -> UserError:
    config = timm.models.get_pretrained_cfg(backbone.shape.architecture) or timm.models.PretrainedCfg()
    return UserError(
        f"{backbone.name} cannot take {backbone.shape.inner_size} px ({error}). Try --size {config.input_size[-1]}."
    )


def _implied(state: State) -> dict[str, Any]:
    """Publishers of transformers often leave these out of config.json, and ask users to pass them in code."""
    arguments: dict[str, Any] = {"init_values": 1e-5} if "blocks.0.ls1.gamma" in state else {}
    first, second = (state.get(f"blocks.0.mlp.fc{number}.weight") for number in (1, 2))
    if first is not None and second is not None and len(first) == 2 * second.shape[1]:
        arguments |= {"gated": True, "mlp_ratio": (len(first) + 0.5) / len(second)}
    return arguments


def _read(file: Path) -> State:
    try:
        # A cluster's copy of the file has lost its suffix. safetensors start with a length, and then JSON.
        with file.open("rb") as stream:
            if stream.read(9).endswith(b"{"):
                return safetensors.torch.load_file(file)
        return timm.models.load_state_dict(str(file), weights_only=True)
    except Exception as error:  # Unpickling a damaged file can raise almost anything.
        raise UserError(
            f"Cannot read {file} as weights. Give a whole safetensors file, or a .pth or .bin file of tensors alone."
        ) from error


def _fill(body: nn.Module, backbone: Backbone) -> None:
    """Load the weights. timm's own loader would leave the layers that the file lacks at random."""
    file = backbone.weights.path
    state = _read(file)
    misfit = f"The weights in {file} do not fit {backbone.name}: {{}}. Name their architecture with --model."
    # Each family of models has this function, if it needs to rename keys or to resample position embeddings.
    adapt = getattr(inspect.getmodule(body), "checkpoint_filter_fn", lambda state, _: state)
    try:
        missing, unused = body.load_state_dict(adapt(state, body), strict=False)
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        raise UserError(misfit.replace("{}", "their shapes differ")) from error
    if missing:
        raise UserError(misfit.replace("{}", f"they lack {listing(missing, 3)}"))
    stages = {name for name, child in body.named_children() if isinstance(child, nn.Sequential | nn.ModuleList)}
    if deeper := [key for key in unused if key.partition(".")[0] in stages - {"head", "classifier"}]:
        raise UserError(misfit.replace("{}", f"it has no place for {listing(deeper, 3)}"))
