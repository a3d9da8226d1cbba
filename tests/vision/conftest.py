import functools

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from foldwise.data import PreprocessingConfig
from foldwise.files import Asset
from foldwise.search.fits import Fit
from foldwise.settings import Recipe
from foldwise.targets import target_of
from foldwise.targets.variables import Variables
from foldwise.vision.assets import CaseFile
from foldwise.vision.batches import Batches
from foldwise.vision.card import Member, ModelCard, NetworkCard, file_name, save_model
from foldwise.vision.head import Head
from foldwise.vision.tasks import FineTune, publish, resolve

PARAMS = {
    "lr": 3e-3,
    "weight_decay": 1e-3,
    "label_smoothing": 0.1,
    "dropout": 0.1,
    "randaugment_magnitude": 5,
    "randaugment_ops": 1,
    "mixup": 0.2,
    "cutmix": 0.5,
    "optimizer": "adamw",
    "epochs": 2,
}


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """As in a worker."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """weights(name) is a file of random weights in which every layer counts."""
    folder = tmp_path_factory.mktemp("backbones")

    @functools.cache
    def make(name):
        torch.manual_seed(0)
        state = timm.create_model(name).state_dict()
        for key, value in state.items():
            if value.ndim == 1 and key.endswith(("weight", "gamma")) and value.abs().max() < 1e-3:
                value.fill_(0.5)
        safetensors.torch.save_file(state, folder / f"{name}.safetensors")
        return folder / f"{name}.safetensors"

    return make


@pytest.fixture(scope="session")
def backbone(weights):
    @functools.cache
    def make(name, size=32, normalize="model", role="trained"):
        tagged_name = next(iter(timm.list_pretrained(f"{name}.*")), name)
        return resolve(tagged_name, weights(name), Recipe(size=size, normalize=normalize), role=role)

    return make


class Toy:
    """80 noisy images at the even rows. One in three is of class 1, and has a red square."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        self.labels = (np.arange(80) % 3 == 0).astype(np.int64)
        self.images = rng.integers(40, 160, (80, 32, 32, 3), dtype=np.uint8)
        self.corners = rng.choice([2, 18], (80, 2))
        for image, (top, left), label in zip(self.images, self.corners, self.labels, strict=True):
            if label:
                image[top : top + 12, left : left + 12] = 250, 20, 20
        np.save(folder / "pixels.npy", self.images)
        self.pixels = CaseFile(Asset(folder / "pixels.npy", "toy"), 2 * np.arange(80))
        self.test_images, self.test_labels = self.images[50:], self.labels[50:]

    def fit(self, n=12, seed=0, keep=False, predict=30, **params):
        rows = self.pixels.rows
        return Fit(PARAMS | params, rows[:n], self.labels[:n], rows[50 : 50 + predict], seed, keep)

    def batches(self, fit, recipe, device="cpu"):
        goals = target_of("ab").goals(fit.labels, fit.params["label_smoothing"], False)
        return Batches(self.pixels.select(fit.train), goals, goals[:, :0], fit, recipe, device)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def learner(backbone, toy):
    def make(name, **settings):
        recipe = Recipe(**{"size": 32, "batch_size": 8} | settings)
        return FineTune(
            backbone(name, recipe.size, recipe.normalize), toy.pixels, recipe, target_of("ab"), Variables.none(160)
        )

    return make


@pytest.fixture
def saved(tmp_path):
    """saved(backbone, models) is a model folder with these fits' models in equal shares."""

    def make(backbone, models, **fields):
        networks, members, files = [], [], {}
        for model in models:
            head, is_trained = Head.read(model)
            weights, graph = publish(backbone, model if is_trained else None, "cpu")
            names = file_name(weights), file_name(graph, "graph"), file_name(head.to_bytes())
            files |= dict(zip(names, (weights, graph, head.to_bytes()), strict=True))
            members.append(Member(head=names[2], network=len(networks), share=1 / len(models)))
            networks.append(NetworkCard(shape=backbone.shape, weights=names[0], graph=names[1]))
        card = ModelCard(
            classes=["no", "yes"],
            preprocessing=PreprocessingConfig(size=backbone.shape.size),
            networks=networks,
            members=members,
            **fields,
        )
        save_model(tmp_path / "model", card, files)
        return tmp_path / "model"

    return make
