"""Where the weights of a model come from, and what a file of weights inherits."""

import json

import huggingface_hub
import pytest
from timm.data import IMAGENET_DEFAULT_MEAN

from foldwise.methods import METHODS
from foldwise.methods.entries import BACKBONES
from foldwise.vision import sources

VIT = "vit_small_patch16_224"


@pytest.mark.parametrize(
    ("model", "file_name", "mean"),
    [
        (VIT, "own.pth", IMAGENET_DEFAULT_MEAN),
        ("test_vit", "own.pth", IMAGENET_DEFAULT_MEAN),
        (f"{VIT}.augreg_in1k", "own.pth", (0.5, 0.5, 0.5)),
        (VIT, f"tuned_from_{VIT}.augreg_in1k.pth", (0.5, 0.5, 0.5)),
    ],
)
def test_an_unknown_file_inherits_no_licence_and_only_statistics_that_are_named(tmp_path, model, file_name, mean):
    origin = sources.identify_weights_file(model, tmp_path / file_name, "0" * 32)
    assert (origin.name, origin.licence, origin.mean) == (model.partition(".")[0], "", mean)


def test_a_config_beside_the_file_describes_it_if_it_is_of_that_architecture(tmp_path):
    described = {"mean": [0.1, 0.2, 0.3], "license": "cc-by-nc-4.0"}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": VIT, "pretrained_cfg": described}))
    origin = sources.identify_weights_file(VIT, tmp_path / "model.safetensors", "0" * 32)
    assert (origin.mean, origin.licence) == ((0.1, 0.2, 0.3), "cc-by-nc-4.0")
    assert sources.identify_weights_file("resnet18", tmp_path / "model.safetensors", "0" * 32).licence == ""


def test_a_published_file_is_known_by_its_checksum_and_an_unknown_one_gets_the_cautious_rate(tmp_path):
    published, unknown = (
        sources.identify_weights_file("resnet18", tmp_path / "weights", checksum)
        for checksum in ("80c49dee3da4822c009c5a7fe591e922", "0" * 32)
    )
    assert (published.name, published.licence) == ("resnet18.a1_in1k", "apache-2.0")
    assert [METHODS["finetune"].default(origin.architecture)["lr"] for origin in (published, unknown)] == [3e-3, 3e-4]


@pytest.mark.parametrize("model", [*BACKBONES["best"], METHODS["finetune"].default_model])
def test_a_default_model_is_downloaded_at_a_commit(monkeypatch, model):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *names, revision: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names, revision: revision)
    assert len(bytes.fromhex(str(sources.origin_of(model).weights()))) == 20
