import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from foldwise.errors import UserError
from foldwise.methods import METHODS
from foldwise.settings import Recipe
from foldwise.targets import target_of
from foldwise.vision import devices, pretrained, training
from foldwise.vision.tasks import FineTune, fit_bytes, hardware

TINY = ["test_resnet", "test_vit"]
NO_MIXING = {"mixup": 0, "cutmix": 0, "randaugment_ops": 0}
OTHER_PARAMS = {
    "lr": 1e-3,
    "weight_decay": 1e-2,
    "label_smoothing": 0.2,
    "dropout": 0.3,
    "randaugment_magnitude": 12,
    "randaugment_ops": 2,
    "mixup": 0.4,
    "cutmix": 1.0,
    "optimizer": "sgd",
    "epochs": 3,
}
OTHER_SETTINGS = {
    "batch_size": 4,
    "crop": 0.3,
    "flip": "none",
    "normalize": "imagenet",
    "class_weight": "balanced",
    "freeze": 0.5,
    "warmup": 0.5,
}
gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize("name", TINY)
def test_every_hyperparameter_and_setting_changes_training(learner, toy, name):
    assert OTHER_PARAMS.keys() == METHODS["finetune"].ranges.keys()
    assert {*OTHER_SETTINGS, "size"} == Recipe.model_fields.keys()  # The size comes with the pixels.
    usual = learner(name)(toy.fit(), "cpu").probabilities
    changed = {key: learner(name)(toy.fit(**{key: value}), "cpu") for key, value in OTHER_PARAMS.items()}
    changed |= {key: learner(name, **{key: value})(toy.fit(), "cpu") for key, value in OTHER_SETTINGS.items()}
    changed["seed"] = learner(name)(toy.fit(seed=1), "cpu")
    assert [key for key, outcome in changed.items() if np.array_equal(outcome.probabilities, usual)] == []


@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_a_fit_is_exactly_the_same_whatever_ran_before(learner, toy, name):
    fit = toy.fit(8, keep=True, predict=4)
    tune = learner(name)
    pretrained.release()
    first = tune(fit, "cpu")
    FineTune(tune.backbone, toy.pixels, Recipe(size=32, freeze=0.6), target_of("abcde"), tune.variables)(
        toy.fit(5, 3, lr=1e30, dropout=0.5), "cpu"
    )
    again = pickle.loads(pickle.dumps(tune))(fit, "cpu")
    assert np.array_equal(first.probabilities, again.probabilities)
    assert first.model == again.model


@pytest.mark.parametrize(("name", "n", "lr"), [("resnet18", 33, 1e-3), ("vit_small_patch16_224", 20, 3e-5)])
def test_a_few_images_are_enough_to_learn_a_plain_sign(learner, toy, name, n, lr):
    found = learner(name, batch_size=32)(toy.fit(n, lr=lr, epochs=6, **NO_MIXING), "cpu").probabilities
    assert found.dtype == np.float32
    assert roc_auc_score(toy.test_labels, found[:, 1]) > 0.95
    assert (found.argmax(axis=1) == toy.test_labels).mean() > 0.8


def test_one_step_replaces_the_statistics_of_batch_norm(learner, toy):
    tune = learner("test_resnet", batch_size=32, crop=1, flip="none")
    state = safetensors.torch.load(tune(toy.fit(20, keep=True, epochs=1, lr=1e-9, **NO_MIXING), "cpu").model)
    network = pretrained.load(tune.backbone, "cpu")
    first = network.body.conv1[0](network.normalize(torch.tensor(toy.images[:20]).permute(0, 3, 1, 2)))
    torch.testing.assert_close(state["body.conv1.1.running_var"], first.var(dim=(0, 2, 3)), rtol=0.02, atol=2e-3)


@pytest.mark.parametrize("name", TINY)
def test_freezing_keeps_the_early_layers_and_skips_their_backward_pass(learner, toy, name):
    work, moved = [], []
    for share in (0, 0.5, 1):
        tune = learner(name, freeze=share)
        before = {key: value.clone() for key, value in pretrained.load(tune.backbone, "cpu").state_dict().items()}
        with FlopCounterMode(display=False) as counter:
            after = safetensors.torch.load(tune(toy.fit(keep=True, predict=0, epochs=1), "cpu").model)
        work.append(counter.get_total_flops())
        moved.append([not torch.equal(value, after[key]) for key, value in before.items()])
    assert work[0] > 1.2 * work[1] > 1.2 * work[2]
    assert [(each[0], each[-1]) for each in moved] == [(True, True), (False, True), (False, False)]
    assert not any(moved[2])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_training_matches_a_textbook_loop(learner, toy, optimizer, monkeypatch):
    monkeypatch.setattr(devices, "training_dtype", lambda device: torch.float32)
    tune, fit = learner("test_resnet"), toy.fit(keep=True, optimizer=optimizer, dropout=0, lr=0.003)
    found = safetensors.torch.load(tune(fit, "cpu").model)
    network = pretrained.load(tune.backbone, "cpu").train()
    start = {key: weight.clone() for key, weight in network.named_parameters()}
    torch.manual_seed(fit.seed)
    model = torch.nn.Sequential(network, torch.nn.Linear(tune.backbone.blocks[0].width, 2))
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer]
    textbook = kind(model.parameters(), weight_decay=1e-3, **{"momentum": 0.9} if optimizer == "sgd" else {})
    batches = toy.batches(fit, tune.recipe)
    for (images, targets, _), rate in zip([*batches, *batches], [0.0015, 0.003, 0.00225, 0.00075], strict=True):
        textbook.param_groups[0]["lr"] = rate
        textbook.zero_grad()
        torch.nn.functional.cross_entropy(model(images), targets).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        textbook.step()
    for key, weight in network.named_parameters():
        assert (found[key] - weight).norm() <= 0.02 * (weight - start[key]).norm() + 1e-6, key


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_stays_close_to_full_precision(learner, toy, dtype, monkeypatch):
    found = []
    for each in (torch.float32, dtype):
        monkeypatch.setattr(devices, "training_dtype", lambda device, each=each: each)
        found.append(learner("test_vit")(toy.fit(optimizer="sgd", lr=0.01, dropout=0), "cpu").probabilities)
    assert 0 < np.abs(found[0] - found[1]).max() < 0.02


def test_an_overflow_in_the_first_step_is_survived(learner, toy, monkeypatch):
    monkeypatch.setattr(devices, "training_dtype", lambda device: torch.float16)
    monkeypatch.setattr(training, "FIRST_LOSS_SCALE", 2.0**18)
    first, again = (learner("test_vit")(toy.fit(optimizer="sgd", epochs=4), "cpu").probabilities for _ in range(2))
    assert first is not None and np.array_equal(first, again)


def test_no_step_reads_a_result_back(learner, toy):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += func.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "masked_select")
            return func(*args, **(kwargs or {}))

    def reads(n):
        tune = learner("test_resnet", batch_size=2)
        with Reads() as mode:
            tune(toy.fit(n, epochs=1, randaugment_ops=3), "cpu")
        return mode.count

    assert 0 < reads(4) == reads(30)


@given(steps=st.integers(1, 500), warmup=st.floats(0, 0.99))
def test_the_rate_rises_to_its_peak_then_falls_and_is_never_zero(steps, warmup):
    rates = np.array(training.schedule(0.1, steps, warmup))
    top = rates.argmax()
    assert (len(rates), rates[top]) == (steps, 0.1)
    assert abs(top - warmup * steps) <= 1
    assert (np.diff(rates[: top + 1]) > 0).all() and (np.diff(rates[top:]) < 0).all() and rates.min() > 0


@pytest.mark.parametrize("predict", [0, 5])
def test_divergence_gives_no_probabilities_and_no_model(learner, toy, predict):
    outcome = learner("test_resnet")(toy.fit(lr=1e30, keep=True, predict=predict), "cpu")
    assert outcome.probabilities is None and outcome.model is None


def test_a_fit_may_predict_nothing(learner, toy):
    assert learner("test_vit")(toy.fit(predict=0), "cpu").probabilities.shape == (0, 2)


def test_running_out_of_memory_is_a_memory_error_and_the_worker_recovers(learner, toy, monkeypatch):
    expected = learner("test_resnet")(toy.fit(), "cpu").probabilities
    with monkeypatch.context() as patch:
        patch.setattr(training, "train", lambda *_: torch.empty(2**58, dtype=torch.uint8))
        with pytest.raises(MemoryError):
            learner("test_resnet")(toy.fit(), "cpu")
        patch.setattr(training, "train", lambda *_: torch.ones(2) @ torch.ones(3))
        with pytest.raises(RuntimeError):
            learner("test_resnet")(toy.fit(), "cpu")
    assert np.array_equal(learner("test_resnet")(toy.fit(), "cpu").probabilities, expected)


def test_the_memory_forecast_grows_with_the_batch_and_shrinks_with_freezing(backbone):
    usual, larger, frozen = (
        fit_bytes(backbone("test_resnet"), Recipe(size=32, **settings), "cpu")
        for settings in ({}, {"batch_size": 64}, {"freeze": 1})
    )
    assert frozen < usual < larger


def test_the_default_rate_follows_the_pretrained_weights():
    names = ("resnet50.a1_in1k", "resnet18.a1_in1k", "resnet18.tv_in1k", "vit_small_patch16_224")
    plain, tagged, torchvision, transformer = (METHODS["finetune"].default(name)["lr"] for name in names)
    assert plain == tagged > torchvision > transformer


def test_a_device_that_is_not_there_is_refused():
    assert hardware("cpu").devices == ("cpu",) and hardware("auto").free_bytes[0] > 0
    with pytest.raises(UserError, match=r"cuda:99.*--device.*cpu"):
        hardware("cuda:99")


def test_the_driver_needs_no_torch():
    code = "import sys; import foldwise.commands.tune; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", [pytest.param(name, marks=gpu) for name in ("resnet18", "test_vit")])
def test_a_gpu_learns_a_plain_sign(learner, toy, name):
    found = learner(name)(toy.fit(33, epochs=8, dropout=0, lr=1e-3, **NO_MIXING), "cuda:0").probabilities
    assert roc_auc_score(toy.test_labels, found[:, 1]) > 0.95


@pytest.mark.parametrize("device", [pytest.param("cuda:0", marks=gpu)])
def test_a_gpu_augments_as_the_cpu_does_without_waiting(toy, device):
    fit = toy.fit(50, randaugment_ops=3)
    here, there = (toy.batches(fit, Recipe(size=32), d) for d in ("cpu", device))
    torch.cuda.set_sync_debug_mode("error")
    try:
        epoch = list(there)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for (images, targets, _), (found, found_targets, _) in zip(here, epoch, strict=True):
        assert (images - found.cpu()).abs().mean() < 1
        torch.testing.assert_close(targets, found_targets.cpu())
