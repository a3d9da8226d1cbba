"""What differs between the CPU, CUDA and Apple's GPU."""

import platform
import re

import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from foldwise.errors import UserError
from foldwise.vision import speedups


def find(wanted: str) -> tuple[str, ...]:
    """The devices that `--device` stands for. A GPU that this build of torch cannot run on is none."""
    cuda = tuple(device for device in _all_cuda() if not _unsupported(device))
    mps = ("mps",) if torch.backends.mps.is_available() else ()
    present = (*cuda, *mps, "cpu")
    if wanted == "auto":
        return cuda or mps or ("cpu",)
    if found := tuple(device for device in present if wanted in (device, device.partition(":")[0])):
        return found
    causes = "".join(f" {cause}" for cause in passed_over())
    raise UserError(f"PyTorch finds no device {wanted!r} here.{causes} Use --device with one of: {', '.join(present)}.")


def passed_over() -> list[str]:
    """A sentence for each GPU that cannot be used."""
    return [cause for device in _all_cuda() if (cause := _unsupported(device))]


def _all_cuda() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]


def _unsupported(device: str) -> str:
    """Machine code runs on later minor versions of its architecture, and portable code on all later ones."""
    own = torch.cuda.get_device_capability(device)
    built = [
        (kind, divmod(int(number), 10))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if not built or any(version <= own and (kind == "compute" or version[0] == own[0]) for kind, version in built):
        return ""
    return (
        f"The {describe(device)} ({device}) is not used: PyTorch {torch.__version__} was not built for its compute "
        f"capability, {own[0]}.{own[1]}. A build for another version of CUDA may be: see pytorch.org."
    )


def enter(device: str) -> str:
    """Make the device this process's own, so that no other GPU gets a context from it. Returns its plain name.

    `cuda@N` is the GPU for the N-th worker of a cluster's node.
    """
    if device.startswith("cuda@"):
        usable = find("cuda")
        device = usable[int(device.partition("@")[2]) % len(usable)]
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    return device


def free_bytes(device: str) -> int:
    """Asking this of a GPU opens a context on it."""
    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    return min(available, torch.mps.recommended_max_memory()) if device == "mps" else available


def describe(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return "Apple GPU" if device == "mps" else f"{platform.machine()} CPU"


def training_dtype(device: str) -> torch.dtype:
    """The type of a training step's matrix products: 16 bits where the hardware computes in them."""
    if device.startswith("cuda"):
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if device == "cpu" and speedups.cpu_has_bfloat16() else torch.float32


def layout(device: torch.device | str) -> torch.memory_format:
    """Channels-last is the faster, but on Apple's GPU BatchNorm's backward pass has crashed and been wrong in it."""
    return torch.channels_last if torch.device(device).type in ("cpu", "cuda") else torch.contiguous_format


def send(values: ArrayLike, device: torch.device | str) -> Tensor:
    """A copy of host values on the device. On CUDA this does not wait for the work in the queue."""
    tensor = torch.tensor(values)
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def images_at_once(size: int, device: str) -> int:
    """How many images to augment or predict together: a CPU wants them in its cache, a GPU wants few launches."""
    pixels = 2**18 if device == "cpu" else 2**23
    return max(1, pixels // size**2)
