"""Changes that make a network faster, and leave its state and what it computes alone.

All that leans on the insides of torch or timm stands here. Each change is tried on a small input first, and the plain
path stays wherever it fails or computes something else.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from timm.layers import GELU, Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from foldwise.vision import convolution
from foldwise.vision.assets import Role

_PACKED_FOR = 1024
"""The number of tokens at a time that weights are laid out for."""


class Unfilled(TorchFunctionMode):
    """Builds a network with zeros in place of random weights, which would take longer to draw than to load."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("normal_", "uniform_", "erfinv_", "kaiming_uniform_", "trunc_normal_"):
            return (args[0] if args else kwargs["tensor"]).data.zero_()
        return function(*args, **kwargs or {})


def accelerate(body: Any, device: str, role: Role) -> None:
    """Call this once the weights are final, unless the role is `trained`."""
    reads_first_token = body.__class__ is VisionTransformer and body.global_pool == "token" and body.attn_pool is None
    if role != "frozen" and reads_first_token and type(last := body.blocks[-1]) is Block:
        tokens = _pattern(1, 3, body.embed_dim)
        if _computes_the_same(last, _FirstTokenBlock, tokens, lambda output: output[:, :1]):
            last.__class__ = _FirstTokenBlock
    if device != "cpu" or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    for layer, halved in _halvable(body) if role != "trained" and cpu_has_bfloat16() else ():
        if _works(halved):  # type: ignore[arg-type]
            layer.__class__ = halved
    for layer in body.modules():
        if convolution.suits(layer) and _works(convolution.TiledConv2d):
            layer.__class__ = convolution.TiledConv2d
            layer.tiny_only = cpu_has_bfloat16()
        elif type(layer) is nn.Linear and _works(_OneDnnLinear):
            layer.__class__ = _OneDnnLinear


@torch.no_grad()
def round_weights(body: nn.Module) -> None:
    """Round to bfloat16 the weights that some processors will use so. Then all compute with the same ones."""
    for layer, _ in _halvable(body):
        for weight in (
            weight for part in layer.children() if isinstance(part, nn.Linear) for weight in part.parameters()
        ):
            weight.copy_(weight.bfloat16())


def _halvable(body: nn.Module) -> Iterator[tuple[nn.Module, type[nn.Module]]]:
    for layer in list(body.modules()):
        extras = (getattr(layer, name, None) for name in ("norm", "q_norm", "k_norm", "gate"))
        if not all(extra is None or type(extra) is nn.Identity for extra in extras):
            continue
        if type(layer) is Attention:
            yield layer, _HalvedAttention
        elif type(layer) is Mlp and isinstance(layer.fc1, nn.Linear) and _is_exact_gelu(layer.act):
            yield layer, _HalvedMlp


def _is_exact_gelu(activation: nn.Module) -> bool:
    return type(activation) in (GELU, nn.GELU) and getattr(activation, "approximate", "none") == "none"


@cache
def cpu_has_bfloat16() -> bool:
    """Whether it computes in bfloat16, and oneDNN has not been held to an older instruction set."""
    try:
        native = torch.cpu._is_avx512_bf16_supported()
    except AttributeError:
        native = hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return native and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def _works(faster: type[nn.Module]) -> bool:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if issubclass(faster, Attention | Mlp):
            plain = Attention(8, 2, qkv_bias=True) if issubclass(faster, Attention) else Mlp(8, 16)
            return _computes_the_same(plain, faster, _pattern(2, 3, 8), tolerance=2e-2)
        if issubclass(faster, nn.Linear):
            return _computes_the_same(nn.Linear(8, 4), faster, _pattern(2, 3, 8))
        return _computes_the_same(nn.Conv2d(4, 4, 3, padding=1, bias=False), faster, _pattern(2, 4, 6, 6))


def _pattern(*shape: int) -> Tensor:
    return torch.arange(torch.Size(shape).numel()).sin().view(shape)


@torch.no_grad()
def _computes_the_same(
    layer: nn.Module,
    faster: type[nn.Module],
    inputs: Tensor,
    read: Callable[[Tensor], Tensor] = torch.as_tensor,
    tolerance: float = 1e-3,
) -> bool:
    trial = copy.deepcopy(layer).cpu().eval()
    expected = read(trial(inputs))
    trial.__class__ = faster
    try:
        return torch.allclose(trial(inputs), expected, rtol=tolerance, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


class _OneDnnLinear(nn.Linear):
    """Predicts through oneDNN. In float32 torch would call MKL, which leaves AVX-512 unused on AMD processors."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return super().forward(input)
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def _halved(layer: Any, inputs: Tensor, gelu: bool = False) -> Tensor:
    """A linear layer in bfloat16, with its weights laid out once for oneDNN."""
    if not hasattr(layer, "packed"):
        weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16(), _PACKED_FOR)
        layer.packed = weight, None if layer.bias is None else layer.bias.bfloat16()
    return torch.ops.mkldnn._linear_pointwise(inputs.bfloat16(), *layer.packed, "gelu" if gelu else "none", [], "none")


class _HalvedMlp(Mlp):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return super().forward(x)
        return _halved(self.fc2, _halved(self.fc1, x, gelu=True)).float()


class _HalvedAttention(Attention):
    """Two plain products take a third of the time of torch's fused kernel, which does not use oneDNN."""

    def forward(self, x: Tensor, *masks: Any, **named: Any) -> Tensor:
        if torch.is_grad_enabled() or any(mask is not None and mask is not False for mask in (*masks, *named.values())):
            return super().forward(x, *masks, **named)
        heads = _halved(self.qkv, x).unflatten(2, (3, self.num_heads, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4).contiguous()
        # Softmax ignores what all keys share. Without that part the logits are small, and rounding costs little.
        keys.sub_(keys.mean(dim=2, keepdim=True)).mul_(self.scale)
        attention = (queries @ keys.transpose(2, 3)).softmax(dim=3)
        return _halved(self.proj, (attention @ values).transpose(1, 2).flatten(2)).float()


class _FirstTokenBlock(Block):
    """A transformer's last block, which skips the perceptron for the tokens that the head never reads."""

    def forward(self, x: Tensor, *unused: Any, **also_unused: Any) -> Tensor:
        x = x[:, :1] + self.drop_path1(self.ls1(self.attn(self.norm1(x))[:, :1]))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))
