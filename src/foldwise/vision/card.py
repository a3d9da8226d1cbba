"""A model folder: model.json, which says how to use the model, and the files of its networks and heads."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from foldwise.data.inputs import Inputs
from foldwise.data.preprocessing import PreprocessingConfig
from foldwise.errors import UserError
from foldwise.files import digest, write
from foldwise.targets.stored import Delivered
from foldwise.vision.assets import Shape

FORMAT = 3
CARD = "model.json"
_MEND = "Copy the whole model folder again, or repeat the tune command to rewrite it."
_OWN_FILE = r"weights-[0-9a-f]{12}\.safetensors|graph-[0-9a-f]{12}\.onnx"
_FILE_PATTERN = f"^({_OWN_FILE})$"
_FILE = Field(pattern=_FILE_PATTERN)


class NetworkCard(BaseModel):
    shape: Shape
    origin: str = ""
    licence: str = ""
    """Of the pretrained weights that `origin` names."""
    weights: str = _FILE
    graph: str | None = Field(None, pattern=_FILE_PATTERN)
    """The network for ONNX Runtime, which reads its weights from their file. Without it, only torch can run it."""


class Member(BaseModel):
    head: str = _FILE
    network: int | None
    """Its place among the networks. None for a member that takes no images."""
    share: float = Field(gt=0)


class ModelCard(Delivered):
    """A model gives the weighted mean of its members' predictions, under its rule."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: int = FORMAT
    preprocessing: PreprocessingConfig
    inputs: Inputs = Inputs()
    networks: list[NetworkCard]
    members: list[Member] = Field(min_length=1)
    familiarity: str | None = Field(None, pattern=_FILE_PATTERN)
    """The file that summarises the first network's output on the development pictures. Format 1 has none."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not {member.network for member in self.members} <= {None, *range(len(self.networks))}:
            raise ValueError("a member names no network")
        return self


def file_name(content: bytes, kind: str = "weights") -> str:
    """Files are named after their content."""
    return f"{kind}-{digest(content)[:12]}.{'onnx' if kind == 'graph' else 'safetensors'}"


def save_model(folder: Path, card: ModelCard, files: Mapping[str, bytes]) -> None:
    """Write a model in place of any that the folder holds. The card comes last, so an interruption leaves one whole."""
    for name, content in files.items():
        write(folder / name, content)
    write(folder / CARD, card.model_dump_json(indent=2) + "\n")
    for file in folder.iterdir():
        if re.fullmatch(_OWN_FILE, file.name) and file.name not in files:
            file.unlink()


def read_file(folder: Path, name: str) -> bytes:
    """One of a model's files, checked against its name."""
    file = folder / name
    if not file.is_file() or file_name(content := file.read_bytes(), name.partition("-")[0]) != name:
        raise UserError(f"{file} is missing or damaged. {_MEND}")
    return content


def read_card(folder: Path) -> ModelCard:
    file = folder / CARD
    if not file.is_file():
        raise UserError(f"{folder} holds no {CARD}. Give the folder of a finished run, or its model folder.")
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] <= FORMAT:
            return ModelCard.model_validate(_migrate_card(stored))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{file} is unreadable or damaged. {_MEND}") from error
    raise UserError(f"{file} has format {stored['format']}, and this foldwise reads up to {FORMAT}. Upgrade foldwise.")


def _migrate_card(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json of any format, in the current one."""
    if "networks" not in stored:
        stored = _migrate_networks(stored)
    if "preprocessing" not in stored:
        preprocessing = {"version": stored.get("rules", 1), "size": stored["size"], "window": stored.get("window")}
        stored = stored | {"preprocessing": preprocessing}
    return stored


def _migrate_networks(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one architecture, and for each member one file with its network and its head."""
    shape, files = {name: stored[name] for name in ("architecture", "size", "mean", "std")}, stored["members"]
    return stored | {
        "networks": [{"shape": shape, "weights": file} for file in files],
        "members": [{"head": file, "network": at, "share": 1 / len(files)} for at, file in enumerate(files)],
    }
