"""Fixtures for the whole suite. Nothing here needs a network, a GPU or data from outside."""

import os

import pytest
from hypothesis import settings

# Test files run side by side, and threads that wait for a core would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps tests away from the user's cache and ledger, and from the model hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOLDWISE_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.setenv("FOLDWISE_STATE", os.fspath(tmp_path_factory.mktemp("state")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def in_process_worker():
    """With `workers=1`, fits run in the test's own process, which saves importing torch anew for each run.

    Tests of worker processes ask for two, or start the command.
    """
    from foldwise.methods import workers
    from foldwise.runs.local import LocalPool
    from foldwise.runs.pool import Pool

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "LocalPool", lambda count, warm_up: Pool() if count == 1 else LocalPool(count, warm_up))
        yield


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """A folder with development.csv and test.csv: image, patient, diagnosis, sex, site."""
    from foldwise.data import write_demo

    folder = tmp_path_factory.mktemp("images")
    write_demo(folder, patients=60, test_patients=40, size=48, seed=1)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a very small model with random weights, and a short search."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), weights)
    return {
        "model": "test_resnet",
        "weights": weights,
        "size": 32,
        "trials": 6,
        "folds": 3,
        "device": "cpu",
        "workers": 1,
    }


@pytest.fixture(scope="session")
def finished(images, tiny, tmp_path_factory, private_folders):
    """A finished run with a test set, outer folds and subgroups. Copy its folder before changing it."""
    import foldwise

    extras = {"test": images / "test.csv", "label": "diagnosis", "subgroup": "sex", "nested": 3, "sensitivity": 0.8}
    out = tmp_path_factory.mktemp("finished") / "run"
    return foldwise.tune(images / "development.csv", out, quiet=True, method="probe", **tiny, **extras)


@pytest.fixture(scope="session")
def transformer(tiny, tmp_path_factory):
    """As `tiny`, with a transformer."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "transformer.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), weights)
    return tiny | {"model": "test_vit", "weights": weights}


@pytest.fixture(scope="session")
def questions(images, tmp_path_factory):
    """The same tables, with more for each patient: `size` and `grade` follow the images' tone, and `ill` the `age`."""
    import numpy as np
    import pandas as pd
    from PIL import Image

    folder, rng = tmp_path_factory.mktemp("questions"), np.random.default_rng(0)
    for part in ("development", "test"):
        table = pd.read_csv(images / f"{part}.csv")
        table["image"] = [str(next(images.rglob(f"{os.path.basename(name)}*"))) for name in table["image"]]  # noqa: PTH119
        table["tone"] = [np.asarray(Image.open(file)).mean() for file in table["image"]]
        patients = table.groupby("patient")
        table["size"] = (3 * patients["tone"].transform("mean")).round(2)
        table["grade"], table["dark"] = (
            pd.qcut(table["size"], 3, labels=False),
            (table["size"] < table["size"].median()) * 1,
        )
        table["age"] = patients["tone"].transform(lambda _: rng.integers(20, 90))
        table["ill"] = (table["age"] + patients["tone"].transform(lambda _: rng.normal(0, 20)) > 55) * 1
        table.loc[table["age"] % 10 == 0, ["age", "ill"]] = np.nan
        table.drop(columns="tone").to_csv(folder / f"{part}.csv", index=False)
    return folder
