"""Where in an image a model finds evidence for an output: Grad-CAM (Selvaraju et al. 2017), over all its networks."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foldwise.arrays import Floats
from foldwise.vision import devices
from foldwise.vision.assets import Images
from foldwise.vision.model import Model
from foldwise.vision.network import Network
from foldwise.vision.restored import Restored
from foldwise.vision.whole import Whole


def saliency(model: Model, engine: Restored, pixels: Images, variables: Floats, output: int) -> tuple[int, Floats]:
    """Of one case's pictures, the one that speaks most for the output, and its map (size, size) with a peak of 1."""
    features, whole = engine.features(pixels), Whole(model, engine.networks)
    each = model.raw(features, np.ones(len(pixels), np.int64), np.repeat(variables[None], len(pixels), axis=0))
    best = int(each[:, output].argmax())
    image, known = (devices.send(one, engine.device) for one in (pixels[[best]], variables[None].astype(np.float32)))
    with torch.enable_grad():
        traced = [_traced(network, image.permute(0, 3, 1, 2)) for network in engine.networks]
        predicted = whole.raw([own[:, None] for own, _, _ in traced], known)[0]
        # Its lead over the other classes, since its own probability stops changing near 1.
        odds = predicted.clamp(min=1e-30).log()
        lead = odds[output] - odds.mean() if model.card.task in ("classes", "ordinal") else predicted[output]
        lead.backward(inputs=[one for _, last, stages in traced for one in (last, *stages)])
    maps = [torch.zeros(1, 1, *pixels.shape[1:3], device=engine.device)]
    for network, (_, last, stages) in zip(engine.networks, traced, strict=True):
        assert last.grad is not None
        evidence = [_as_grid(last, network) * _as_grid(last.grad, network).mean(dim=(2, 3), keepdim=True)]
        evidence += [
            _as_grid((one - one.mean(dim=1, keepdim=True)) * one.grad, network)
            for one in stages
            if one.grad is not None
        ]
        maps += [F.interpolate(one.detach().sum(1, keepdim=True), pixels.shape[1], mode="bilinear") for one in evidence]
    heat = torch.cat(maps).sum(dim=0)[0].relu().cpu().numpy()
    return best, heat / max(heat.max(), np.finfo(np.float32).tiny)


def _traced(network: Network, image: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The features; the last activations from which every place still reaches the output; and the pooled stages'."""
    with torch.no_grad():
        _, stages = network.stages(image)
    stages = [(positions.clone().requires_grad_(), token) for positions, token in stages]
    body, normalized = network.body, network.normalize(image)
    if not getattr(body, "num_prefix_tokens", 0):
        with torch.no_grad():
            last = body.forward_features(normalized)
        output = body.forward_head(last.requires_grad_())
    else:  # Patches reach the class token for the last time in the last block's attention.
        seen: list[Tensor] = []

        def note(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
            seen.append(output.detach().requires_grad_())
            return seen[0]

        norms = [layer for name, layer in body.named_modules() if name.endswith("norm1")]
        with norms[-1].register_forward_hook(note):
            output, last = body(normalized), seen[0]
    return network.pool(output, stages), last, [positions for positions, _ in stages]


def _as_grid(features: Tensor, network: Network) -> Tensor:
    """(images, channels, rows, columns), from any of timm's layouts. Tokens that are no patches come first."""
    if features.ndim == 3:
        side = math.isqrt(features.shape[1])
        side -= side**2 not in (features.shape[1], features.shape[1] - getattr(network.body, "num_prefix_tokens", 0))
        return features[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return features.permute(0, 3, 1, 2) if getattr(network.body, "output_fmt", None) == "NHWC" else features
