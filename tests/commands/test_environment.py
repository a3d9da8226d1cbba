"""Telemetry, received model directories, and caches and locks on troubled file systems."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest

import foldwise
from foldwise.data import read_dataset
from foldwise.errors import UserError
from foldwise.files import cache_dir, lock
from foldwise.methods import features
from foldwise.methods.method import Reader, Work
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress
from foldwise.settings import DataOptions, Recipe
from foldwise.vision.card import file_name
from foldwise.vision.external_data import TENSOR_FIELDS
from foldwise.vision.tasks import resolve


def test_predict_starts_no_telemetry(finished, images, tmp_path):
    """`CI` would hide ONNX Runtime's, so the environment is built anew. The audit hook keeps it from ever starting."""
    script = f"""
import os, sys

def require_opt_out(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(3)

sys.addaudithook(require_opt_out)
import huggingface_hub.constants
from foldwise.cli.main import main
from foldwise.processes import start_process

assert main(["predict", {str(finished.path)!r}, {str(images / "test/T0000_0.jpg")!r}]) == 0
assert "onnxruntime" in sys.modules and huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
for name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    assert start_process().submit(os.getenv, name).result() == "1"
"""
    subprocess.run([sys.executable, "-c", script], env={"HOME": str(tmp_path)}, check=True, capture_output=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))


def test_a_model_directory_of_symbolic_links_predicts_the_same(finished, images, tmp_path):
    (tmp_path / "model").mkdir()
    for index, file in enumerate((finished.path / "model").iterdir()):
        (tmp_path / str(index)).mkdir()
        (tmp_path / "model" / file.name).symlink_to(shutil.copy(file, tmp_path / f"{index}/content"))
    assert foldwise.load(tmp_path / "model").predict(images / "test").equals(finished.predict(images / "test"))


@pytest.mark.parametrize("is_attribute", [False, True])
def test_a_graph_that_names_another_file_is_refused(finished, images, tmp_path, is_attribute):
    directory = shutil.copytree(finished.path / "model", tmp_path / "model")
    card = json.loads((directory / "model.json").read_text())
    model = onnx.load_from_string((directory / card["networks"][0]["graph"]).read_bytes())
    tensor = model.graph.initializer[0]
    if is_attribute:
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["unused"], value=tensor))
        tensor = model.graph.node[-1].attribute[0].t
    tensor.external_data[0].value = "../other.bin"
    card["networks"][0]["graph"] = file_name(model.SerializeToString(), "graph")
    (directory / card["networks"][0]["graph"]).write_bytes(model.SerializeToString())
    (directory / "model.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match=r"external data.*\.\./other\.bin"):
        foldwise.load(directory).predict(images / "test")


def test_the_check_of_external_data_follows_every_field_that_can_hold_a_tensor():
    def list_messages(descriptor, seen):
        for field in descriptor.fields:
            if field.message_type and field.message_type not in seen:
                seen.append(field.message_type)
                list_messages(field.message_type, seen)
        return seen

    holders = {*TENSOR_FIELDS, "TensorProto"}
    for message in list_messages(onnx.ModelProto.DESCRIPTOR, [onnx.ModelProto.DESCRIPTOR]):
        children = {field.number: field.message_type.name for field in message.fields if field.message_type}
        assert {number: name for number, name in children.items() if name in holders} == TENSOR_FIELDS.get(
            message.name, {}
        )


def test_a_busy_feature_cache_is_kept_and_a_damaged_one_is_replaced(images, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_CACHE", str(tmp_path))
    monkeypatch.setattr(features, "_BUSY_TIMEOUT_SECONDS", 0)
    dataset, recipe = read_dataset(images / "development.csv", DataOptions()), Recipe(size=32)
    reader = Reader(resolve(tiny["model"], tiny["weights"], recipe, role="frozen"))

    def compute_features(count):
        work = Work(dataset, np.arange(count), recipe, Pool(), Progress(quiet=True))
        assert len(np.load(complete(features.feature_files([reader], work, 8))[reader].file.path)) == count

    def count_cached_images():
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT COUNT(*) FROM features").fetchone()[0]

    compute_features(10)
    (database,) = cache_dir("features").glob("*.sqlite")
    with closing(sqlite3.connect(database)) as other_process:
        other_process.execute("BEGIN EXCLUSIVE")
        compute_features(20)
    assert count_cached_images() == 10
    database.write_bytes(b"damaged" * 1000)
    compute_features(30)
    assert count_cached_images() == 30


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock")
def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch):
    def fail_flock(descriptor, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", fail_flock)
    with pytest.raises(UserError, match="has no locks"), lock(tmp_path / "lock", wait=False):
        pass
