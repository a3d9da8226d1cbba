"""A saved model as one ONNX file, for people who have neither foldwise nor PyTorch."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from foldwise.errors import UserError
from foldwise.files import write
from foldwise.vision.card import ModelCard
from foldwise.vision.model import Model
from foldwise.vision.restored import read_networks
from foldwise.vision.whole import Whole

LARGEST_FILE = 2**31
"""ONNX files are protocol buffers, which cannot be larger."""
_RESIZE = "Squash the whole 8-bit RGB picture to"
_DECISION = "The second class if its probability is at least the threshold. If that is null, the likeliest."


def export_onnx(folder: Path, file: Path) -> None:
    """Write a graph from the model's inputs to its calibrated predictions. docs/models.md names them."""
    if not importlib.util.find_spec("onnxscript"):
        raise UserError("Exporting needs the onnx extra: pip install 'foldwise[onnx]'.")
    _check_free(file)
    model = Model(folder)
    card, inputs = model.card, _inputs(model.card)
    whole = Whole(model, read_networks(folder, card)).eval()
    if sum(parameter.nbytes for parameter in whole.parameters()) >= LARGEST_FILE:
        raise UserError(
            "This model exceeds the 2 GB that one ONNX file holds. Use --final refit, or a smaller --model."
        )
    cases = torch.export.Dim("n")
    with quiet():
        program = torch.onnx.export(
            whole,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["predicted" if card.task == "regression" else "probabilities"],
            dynamic_shapes=(tuple({0: cases} if len(example) > 1 else None for example in inputs.values()),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(_metadata(card))
    try:
        write(file, program.model_proto.SerializeToString())
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}. Give --onnx another path.") from None


def _inputs(card: ModelCard) -> dict[str, Tensor]:
    """An example of each. A model of cases takes the pictures of one case at a time."""
    columns = sum(len(variable.columns) for variable in card.inputs.variables)
    size = card.preprocessing.size
    inputs = {"pixels": torch.zeros(2, size, size, 3, dtype=torch.uint8)} if card.inputs.images else {}
    return inputs | ({"covariates": torch.zeros(1 if card.inputs.several else 2, columns)} if columns else {})


def _check_free(file: Path) -> None:
    """Only an earlier export may be replaced. An ONNX file's metadata stand at its end."""
    if file.is_file():
        with file.open("rb") as opened:
            opened.seek(max(0, file.stat().st_size - 2**16))
            is_export = _RESIZE.encode() in opened.read()
    if file.is_symlink() or (file.exists() and not (file.is_file() and is_export)):
        raise UserError(f"{file} exists and is not a model that foldwise exported. Give --onnx another path.")


def _metadata(card: ModelCard) -> dict[str, str]:
    size = card.preprocessing.size
    return {
        "architecture": " + ".join(dict.fromkeys(network.shape.architecture for network in card.networks)),
        "task": card.task,
        "rule": json.dumps(card.decision),
        "covariates": json.dumps([column for variable in card.inputs.variables for column in variable.columns]),
        "classes": json.dumps(card.classes),
        "threshold": json.dumps(card.threshold),
        "decision": _DECISION if card.task == "classes" else "See `rule`.",
        "window": json.dumps(card.preprocessing.window),
        "preprocessing": card.preprocessing.model_dump_json(),
        "resize": f"{_RESIZE} {size} x {size} with Pillow's bilinear filter.",
    }


@contextmanager
def quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
