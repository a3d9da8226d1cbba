"""The paths for GPUs, as far as they can be followed without one."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import backend_registration

from foldwise.errors import UserError
from foldwise.vision import devices, memory, tasks
from foldwise.vision.model import Model
from foldwise.vision.restored import Restored
from foldwise.vision.saliency import saliency


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), reason="torch is too old"
)
@pytest.mark.parametrize(("name", "optimizer"), [("test_resnet", "adamw"), ("test_vit", "sgd")])
def test_a_simulated_accelerator_gives_what_the_cpu_does(learner, toy, saved, tmp_path, monkeypatch, name, optimizer):
    monkeypatch.setattr(devices, "training_dtype", lambda device: torch.float32)
    tune, fit = (
        learner(name),
        toy.fit(24, keep=True, predict=6, dropout=0, randaugment_ops=3, lr=1e-4, optimizer=optimizer),
    )
    here, images = tune(fit, "cpu"), toy.test_images[:3]
    folder = saved(tune.backbone, [here.model])
    (job := tmp_path / "job").write_bytes(pickle.dumps((tune, fit, folder, images)))
    subprocess.run([sys.executable, Path(__file__).with_name("simulated.py"), job], check=True)
    there, model = pickle.loads(job.read_bytes()), Model(folder)
    engine = Restored(folder, model.card, "cpu")
    assert there["operations"] > 1000
    assert "two devices" in there["mixing"]
    assert there["trained"].probabilities == pytest.approx(here.probabilities, abs=0.01)
    assert len(there["trained"].model) == len(here.model)
    assert there["features"] == pytest.approx(tasks.embed(tune.backbone, images, False, "cpu"), abs=0.05)
    assert there["predicted"] == pytest.approx(engine.features(images)[0], abs=1e-4)
    assert there["maps"] == pytest.approx(saliency(model, engine, images[:1], np.empty(0), 1)[1], abs=1e-2)


@pytest.fixture
def gpus(monkeypatch):
    """gpus(capabilities) makes torch report those, and returns the list of devices that get chosen."""

    def pretend(*capabilities, built=("sm_75", "sm_80", "sm_90", "compute_90")):
        chosen = []
        for name, answer in {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "get_arch_list": lambda: list(built),
            "get_device_capability": lambda device: capabilities[torch.device(device).index],
            "get_device_name": lambda device: "Tesla",
            "set_device": chosen.append,
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        return chosen

    return pretend


def test_a_gpu_that_torch_was_not_built_for_is_passed_over_with_the_cause(gpus):
    gpus((7, 0), (8, 6), (12, 0))
    assert devices.find("auto") == ("cuda:1", "cuda:2")
    gpus((7, 0))
    assert "cuda:0" not in devices.find("auto")
    with pytest.raises(UserError, match=r"Tesla \(cuda:0\).*capability, 7\.0"):
        devices.find("cuda")


def test_a_task_enters_its_own_gpu_first_and_a_nodes_workers_take_turns(gpus):
    chosen = gpus((8, 0), (7, 0), (8, 0))
    given = [
        memory.guarded(lambda device: (device, chosen[-1]), name) for name in ("cuda:2", "cuda@0", "cuda@1", "cuda@2")
    ]
    assert given == [(name, name) for name in ("cuda:2", "cuda:0", "cuda:2", "cuda:0")]


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "FIND was unable to find an engine to execute this computation",
        "MPS backend out of memory",
        "Invalid buffer size: 18.00 GB",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "DefaultCPUAllocator: not enough memory",
    ],
)
def test_every_librarys_lack_of_memory_is_recognised(message):
    def fail(device):
        raise RuntimeError(message)

    with pytest.raises(MemoryError):
        memory.guarded(fail, "cpu")
