"""Forecasting the memory of a fit, and recovering when there is too little."""

import gc
import re
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from foldwise.settings import Recipe
from foldwise.vision import devices, pretrained
from foldwise.vision.assets import Backbone

T = TypeVar("T")

RUNTIME = 2**30
"""The libraries in a process, or a CUDA context and its workspaces."""
WEIGHT_COPIES = 9
"""Pretrained, trained, gradients, two moments, and those made while a model is saved and read back."""


_EXHAUSTED = re.compile(
    r"out ?of ?memory|can't allocate memory|not enough memory|insufficient memory|bad_alloc|alloc(ation)?_failed"
    r"|cu(blas|dnn)_status_not_initialized|unable to find an? (engine|valid cudnn algorithm)|invalid buffer size",
    re.IGNORECASE,
)
"""How torch, cuBLAS, cuDNN and Metal say it. A library that finds no room for its handle says "not initialized"."""


def forecast(backbone: Backbone, recipe: Recipe, device: str) -> int:
    """Scale up what the backward pass of a few images keeps, and double it for gradients and fragmentation."""
    network, size = pretrained.load(backbone.serving("trained"), "cpu"), backbone.shape.size
    network.freeze(recipe.freeze)
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor

    def kept_bytes(n_images: int) -> int:
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(note, torch.as_tensor):
            network(torch.zeros(n_images, 3, size, size))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    fixed = kept_bytes(2)
    each = kept_bytes(3) - fixed
    weights = sum(parameter.nbytes for parameter in network.parameters())
    activations = fixed + each * recipe.batch_size
    at_once = max(recipe.batch_size, devices.images_at_once(size, device))
    augmentation = 8 * at_once * 3 * size**2 * torch.float32.itemsize
    return RUNTIME + WEIGHT_COPIES * weights + 2 * activations + augmentation


def guarded(task: Callable[[str], T], device: str) -> T:
    """Run a task on the device. If that runs out of memory, free what the task held and raise MemoryError."""
    try:
        return task(devices.enter(device))
    except RuntimeError as error:
        reason = str(error)
        if not _EXHAUSTED.search(reason):
            raise
    # Only now is the traceback gone, and with it the task's tensors.
    pretrained.release()
    gc.collect()
    torch.cuda.empty_cache()
    raise MemoryError(reason)
