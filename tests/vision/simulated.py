"""An accelerator made of CPU tensors, on torch's PrivateUse1 device. Run as a script, it fine-tunes and predicts there.

Like a real GPU it refuses to mix its tensors with the CPU's, and to become a NumPy array. Like Apple's it has no
float64 and no foreach kernels, and its BatchNorm cannot take channels-last. Registering it cannot be undone, so it
needs a process of its own.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils import _foreach_utils, backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

backend_registration._setup_privateuseone_for_python_backend("simulated")
_foreach_utils._get_foreach_kernels_supported_devices = lambda: ["cuda"]
DEVICE, aten = torch.device("simulated:0"), torch.ops.aten
MAY_MIX = (aten.copy_, aten.index, aten.index_put_)


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        where = {"strides": held.stride(), "storage_offset": held.storage_offset(), "device": DEVICE}
        remote = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, **where)
        remote.held = held
        return remote

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


class Device(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


def compute(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote, target = any(isinstance(tensor, Remote) for tensor in tensors), kwargs.get("device")
    if not remote and (target is None or target.type == "cpu"):
        return operation(*args, **kwargs)
    if (
        remote
        and operation.overloadpacket not in MAY_MIX
        and any(not isinstance(t, Remote) and t.dim() for t in tensors)
    ):
        raise RuntimeError(f"{operation} got tensors on two devices.")
    Device.operations += 1
    if operation is aten.convolution_overrideable.default:
        operation = aten.convolution.default
    if "batch_norm_backward" in operation.__name__ and not args[1].is_contiguous():
        raise RuntimeError("BatchNorm's backward pass got channels-last.")
    inner, named = tree_map_only(Remote, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*inner, **named | ({"device": torch.device("cpu")} if target else {}))
    if (target and target.type == "cpu") or (
        operation.overloadpacket is aten.copy_ and not isinstance(args[0], Remote)
    ):
        return result
    return (
        result
        if result is None
        else return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, Remote, result))
    )


def main(job):
    from foldwise.vision import devices, tasks
    from foldwise.vision.model import Model
    from foldwise.vision.restored import Restored
    from foldwise.vision.saliency import saliency

    learner, fit, folder, images = pickle.loads(job.read_bytes())
    devices.find = lambda wanted: (str(DEVICE),)
    torch.set_num_threads(1)
    with Device(), torch.autograd.set_multithreading_enabled(False):
        model = Model(folder)
        engine = Restored(folder, model.card, "auto")
        found = {
            "trained": learner(fit, str(DEVICE)),
            "features": tasks.embed(learner.backbone, images, False, str(DEVICE)),
            "predicted": engine.features(images)[0],
            "maps": saliency(model, engine, images[:1], np.empty(0), 1)[1],
        }
        try:
            torch.ones(2).to(DEVICE) + torch.ones(2)
        except RuntimeError as error:
            found["mixing"] = str(error)
    job.write_bytes(pickle.dumps(found | {"operations": Device.operations}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
