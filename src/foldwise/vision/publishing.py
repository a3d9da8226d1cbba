"""A network as the files of a model folder: its weights, and a graph by which ONNX Runtime runs them."""

import io
import json

import onnx
import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from foldwise.data.cache import cache_file, is_whole, store
from foldwise.vision import pretrained
from foldwise.vision.assets import Backbone, Shape
from foldwise.vision.card import file_name
from foldwise.vision.export import quiet
from foldwise.vision.network import Network

_GRAPHS = 1
"""Raise this when `Network` computes something else."""
_TYPES = {"F32": onnx.TensorProto.FLOAT, "BF16": onnx.TensorProto.BFLOAT16, "I64": onnx.TensorProto.INT64}


def publish(backbone: Backbone, trained: bytes | None) -> tuple[bytes, bytes | None]:
    """From a fit's model, or else from the pretrained weights. An architecture that cannot be traced has no graph."""
    state = safetensors.torch.load(trained) if trained else pretrained.load(backbone, "cpu").tensors()
    weights = safetensors.torch.save({key: _small(value) for key, value in state.items() if key.startswith("body.")})
    bare = _bare_graph(backbone.shape)
    return weights, bare and _linked(onnx.load_from_string(bare), weights)


def _small(tensor: Tensor) -> Tensor:
    """In half the space, where that loses nothing."""
    halved = tensor.bfloat16() if tensor.dtype == torch.float32 else tensor
    return halved if torch.equal(halved.to(tensor.dtype), tensor) else tensor


class _FromPixels(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.permute(0, 3, 1, 2))


def _bare_graph(shape: Shape) -> bytes | None:
    """For one picture, with the weights as inputs. Tracing takes a fifth of the time that torch.export does."""
    file = cache_file("graphs", _GRAPHS, shape.model_dump(), timm.__version__, torch.__version__, suffix=".bin")
    if not is_whole(file):
        picture, graph = torch.zeros(1, shape.size, shape.size, 3, dtype=torch.uint8), io.BytesIO()
        try:
            with quiet(), torch.no_grad():
                torch.onnx.export(
                    _FromPixels(Network(shape)).eval(),
                    (picture,),
                    graph,  # type: ignore[arg-type]
                    input_names=["pixels"],
                    opset_version=20,
                    dynamo=False,
                    export_params=False,
                    do_constant_folding=False,
                    keep_initializers_as_inputs=True,
                )
        except (RuntimeError, TypeError, NotImplementedError):
            return None
        store(file, lambda out: out.write(graph.getvalue()))
    return file.read_bytes()


def _linked(model: onnx.ModelProto, weights: bytes) -> bytes:
    """Point each weight at its place in the safetensors file, so that the folder holds it only once."""
    start = 8 + int.from_bytes(weights[:8], "little")
    header, location, graph, casts = json.loads(weights[8:start]), file_name(weights), model.graph, []
    for given in list(graph.input[1:]):
        entry = header[given.name.removeprefix("network.")]
        first, last = entry["data_offsets"]
        tensor = graph.initializer.add(name=given.name, data_type=_TYPES[entry["dtype"]], dims=entry["shape"])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", start + first), ("length", last - first)):
            tensor.external_data.add(key=key, value=str(value))
        if entry["dtype"] == "BF16":
            tensor.name += " as stored"
            casts.append(onnx.helper.make_node("Cast", [tensor.name], [given.name], to=onnx.TensorProto.FLOAT))
    nodes = [*casts, *graph.node]
    del graph.input[1:], graph.node[:]
    graph.node.extend(nodes)
    return model.SerializeToString()
