"""Checks that a received ONNX graph reads no file but its weights. An install for prediction has no `onnx` package."""

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from foldwise.errors import UserError, listing

TENSOR_FIELDS = {
    "ModelProto": {7: "GraphProto", 20: "TrainingInfoProto", 25: "FunctionProto"},
    "TrainingInfoProto": {1: "GraphProto", 2: "GraphProto"},
    "FunctionProto": {7: "NodeProto", 11: "AttributeProto"},
    "GraphProto": {1: "NodeProto", 5: "TensorProto", 15: "SparseTensorProto"},
    "NodeProto": {5: "AttributeProto"},
    "AttributeProto": {
        5: "TensorProto",
        6: "GraphProto",
        10: "TensorProto",
        11: "GraphProto",
        22: "SparseTensorProto",
        23: "SparseTensorProto",
    },
    "SparseTensorProto": {1: "TensorProto", 2: "TensorProto"},
}
"""For each message of ONNX's schema, the fields that can lead to a tensor, by number. A test holds it to the schema."""
_EXTERNAL_DATA_FIELD = 13
_KEY_FIELD = 1
_VALUE_FIELD = 2


def check_external_data(graph: bytes, weights_name: str, graph_path: Path) -> None:
    """Raise `UserError` if a tensor of the serialised `graph` is stored in any file but `weights_name`."""
    try:
        other_locations = set(_find_locations(graph, "ModelProto")) - {weights_name}
    except (DecodeError, RecursionError):
        raise UserError(f"{graph_path} is not an ONNX graph. Copy the whole model directory again.") from None
    if other_locations:
        raise UserError(
            f"{graph_path} names external data outside its weights file: {listing(sorted(other_locations))}. "
            "foldwise writes no such graph, and does not run it."
        )


def _find_locations(message: bytes, message_type: str) -> Iterator[str]:
    for number, content in _parse_fields(message):
        if message_type != "TensorProto":
            if child_type := TENSOR_FIELDS[message_type].get(number):
                yield from _find_locations(content, child_type)
        elif number == _EXTERNAL_DATA_FIELD:
            entry = dict(_parse_fields(content))
            if entry.get(_KEY_FIELD) == b"location":
                yield entry.get(_VALUE_FIELD, b"").decode(errors="replace")


def _parse_fields(message: bytes) -> list[tuple[int, bytes]]:
    """Return the number and the content of each length-delimited field."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return [(field.field_number, field.data) for field in fields if isinstance(field.data, bytes)]
