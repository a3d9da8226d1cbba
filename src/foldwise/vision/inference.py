"""Running a network over many images."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from foldwise.arrays import Floats
from foldwise.vision import devices, pretrained
from foldwise.vision.assets import Backbone, Images, Selection
from foldwise.vision.network import Network


def features(network: Network, images: Images | Selection) -> Floats:
    return _in_batches(lambda batch: network(batch.permute(0, 3, 1, 2)), network, images)


def features_after_cut(network: Network, tokens: Selection) -> Floats:
    return _in_batches(network.after_cut, network, tokens)


def embed(backbone: Backbone, images: Images, tokens: bool, device: str) -> Floats:
    network = pretrained.load(backbone.serving("frozen"), device)
    if tokens:
        return _in_batches(lambda batch: network.before_cut(batch.permute(0, 3, 1, 2)).half(), network, images)
    return features(network, images)


@torch.no_grad()
def _in_batches(compute: Callable[[Tensor], Tensor], network: Network, inputs: Images | Selection) -> Floats:
    network.eval()
    device = network.mean.device
    step = min(256, devices.images_at_once(network.shape.inner_size, device.type))
    batches = (devices.send(inputs[start : start + step], device) for start in range(0, len(inputs), step))
    # A copy, because a transformer's features are a view that would keep all of its tokens alive.
    exact = partial(torch.backends.cudnn.flags, enabled=True, deterministic=True, allow_tf32=False)  # or 10 bits
    with exact() if device.type == "cuda" else nullcontext():  # The flags are the process's, and a CPU has threads.
        found = [compute(batch).clone() for batch in batches]
    return torch.cat(found).cpu().numpy() if found else np.empty((0, 0), np.float32)
