import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from foldwise.errors import UserError
from foldwise.files import Asset
from foldwise.settings import Recipe
from foldwise.vision import inference, network, pretrained
from foldwise.vision.tasks import embed, own_size, resolve

SMALL = Recipe(size=32)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext", "test_mambaout"])
def test_features_are_those_of_timms_own_pretrained_model(backbone, weights, toy, name):
    found = backbone(name)
    size = {"img_size": 32} if "vit" in name else {}
    source = {"pretrained_cfg_overlay": {"file": str(weights(name))}}
    model = timm.create_model(name, pretrained=True, num_classes=0, **source, **size).eval()
    config = model.pretrained_cfg if model.pretrained_cfg.get("tag") else timm.models.PretrainedCfg().to_dict()
    images = (toy.images[[7, 2]] / 255 - config["mean"]) / config["std"]
    expected = model(torch.tensor(images).float().permute(0, 3, 1, 2)).detach().numpy()
    features = inference.features(pretrained.load(found, "cpu"), toy.pixels.select(np.array([14, 4])))
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_the_centre_sees_a_spot_in_the_middle_and_hardly_one_in_a_corner():
    grids = torch.full((6, 7, 7), 100.0)
    for grid, place in zip(grids, [(3, 3), (0, 0), (0, 6), (6, 0), (6, 6)], strict=False):
        grid[place] += 1
    found = network._statistics(grids.view(6, 49, 1), None)
    middle, *corners, blank = found["centre"][:, 0].tolist()
    assert corners == pytest.approx([corners[0]] * 4, rel=1e-3)
    assert blank < 1e-5 < corners[0] < found["std"][0] / 5 < found["std"][0] < middle


def test_rows_that_were_not_decoded_are_never_mistaken_for_others(toy):
    with pytest.raises(KeyError):
        toy.pixels.select(np.array([3]))


def test_the_key_names_the_content_and_a_copy_needs_no_suffix(weights, backbone, toy, tmp_path, monkeypatch):
    usual, copy = backbone("test_resnet"), tmp_path / "copy"
    copy.write_bytes(weights("test_resnet").read_bytes())
    assert resolve("test_resnet", copy, SMALL).weights == Asset(copy, usual.weights.key)
    assert usual.weights.key != backbone("test_vit").weights.key


def test_a_training_checkpoint_with_another_head_fits(weights, backbone, toy, tmp_path):
    state = safetensors.torch.load_file(weights("test_resnet")) | {"fc.weight": torch.ones(3, 96)}
    torch.save({"state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "own.pth")
    own = resolve("test_resnet.r160_in1k", tmp_path / "own.pth", SMALL)
    assert np.array_equal(*(embed(each, toy.images[:1], False, "cpu") for each in (own, backbone("test_resnet"))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("layer2.0.conv1.weight"), r"lack layer2\.0\.conv1"),
        (lambda state: state.update({"bn1.weight": torch.ones(5)}), "shapes differ"),
        (lambda state: state.update({"layer2.7.conv1.weight": torch.ones(5)}), r"no place for layer2\.7"),
        (lambda state: state.update({"code": Path("an object")}), "tensors alone"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, tmp_path, change, message):
    state = safetensors.torch.load_file(weights("test_resnet"))
    change(state)
    torch.save(state, tmp_path / "own.pth")
    with pytest.raises(UserError, match=message):
        resolve("test_resnet.r160_in1k", tmp_path / "own.pth", SMALL)


def test_missing_and_damaged_files_are_refused(weights, tmp_path):
    with pytest.raises(UserError, match="--weights"):
        resolve("test_resnet", tmp_path / "cut", SMALL)
    (tmp_path / "cut").write_bytes(weights("test_resnet").read_bytes()[:-100])
    with pytest.raises(UserError, match="whole safetensors"):
        resolve("test_resnet", tmp_path / "cut", SMALL)


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnett18", "Did you mean resnet18"), ("resnet18.nope", r"resnet18\.a1_in1k")],
)
def test_unknown_models_are_refused(weights, name, message):
    with pytest.raises(UserError, match=message):
        resolve(name, weights("test_resnet"), SMALL)


def test_a_size_that_a_network_cannot_take_is_refused(weights):
    with pytest.raises(UserError, match=r"16 px.*--size 160"):
        resolve("test_convnext", weights("test_convnext"), Recipe(size=16))


def test_the_hub_is_asked_only_for_what_is_not_cached(weights, monkeypatch):
    def offline(*_, **named):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **named: str(weights("test_resnet")))
    assert resolve("test_resnet", None, SMALL).weights.path == weights("test_resnet")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **named: None)
    with pytest.raises(UserError, match=r"timm/test_resnet\.r160_in1k.*--weights"):
        resolve("test_resnet", None, SMALL)


def test_a_transformer_sees_the_edge_beyond_its_last_whole_patch(backbone):
    network = pretrained.load(backbone("vit_tiny_patch16_224", size=40), "cpu")
    images = torch.zeros(2, 3, 40, 40)
    images[1, :, 36:, 36:] = 255
    assert not torch.allclose(*network(images), atol=1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext", "test_mambaout"])
def test_frozen_features_are_the_output_and_then_each_late_stages_statistics(backbone, toy, name):
    frozen = backbone(name, 64, role="frozen")
    images = toy.images[:2].repeat(2, 1).repeat(2, 2)
    features, output = (
        embed(frozen, images, False, "cpu"),
        inference.features(pretrained.load(backbone(name, 64), "cpu"), images),
    )
    names, ends = [block[:2] for block in frozen.blocks], np.cumsum([block.width for block in frozen.blocks])
    blocks = dict(zip(names, np.split(features, ends[:-1], axis=1), strict=True))
    assert features.shape[1] == ends[-1]
    np.testing.assert_allclose(blocks[0, "output"], output, atol=0.05 * np.abs(output).max())
    assert all(
        (blocks[depth, "max"] >= blocks[depth, "mean"] - 1e-5).all() and blocks[depth, "std"].min() > 0
        for depth in (1, 2, 3)
    )
    assert ((1, "token") in blocks) == (name == "test_vit")


def published(folder, **arguments):
    """A model as its publisher would store it, with nothing in config.json about how its blocks differ."""
    model = timm.create_model("test_vit", num_classes=0, img_size=48, **arguments).eval()
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    own = {"mean": [0.7, 0.5, 0.6], "std": [0.2, 0.3, 0.1], "input_size": [3, 48, 48], "license": "cc-by-nc-4.0"}
    (folder / "config.json").write_text(json.dumps({"architecture": "test_vit", "pretrained_cfg": own}))
    return model, own


@pytest.mark.parametrize(
    "arguments",
    [{}, {"init_values": 0.5}, {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU, "mlp_ratio": 5.25}],
)
def test_a_folder_brings_its_own_preprocessing_licence_and_blocks(tmp_path, toy, arguments):
    model, own = published(tmp_path, **arguments)
    assert own_size(str(tmp_path)) == 48 and own_size("test_vit") is None
    found, images = (
        resolve(str(tmp_path), None, Recipe(size=48)),
        np.pad(toy.images[:2], [(0, 0), (8, 8), (8, 8), (0, 0)]),
    )
    assert (found.name, found.licence) == (tmp_path.name, "cc-by-nc-4.0")
    expected = model(torch.tensor((images / 255 - own["mean"]) / own["std"]).float().permute(0, 3, 1, 2))
    np.testing.assert_allclose(inference.features(pretrained.load(found, "cpu"), images), expected.detach(), atol=1e-4)


def test_a_model_on_the_hub_is_read_as_a_folder_and_a_gated_one_says_how_to_get_access(tmp_path, monkeypatch):
    published(tmp_path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **named: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, file, **named: tmp_path / file)
    assert resolve("hf-hub:lab/model", None, SMALL).shape.mean == (0.7, 0.5, 0.6)

    def gated(*_, **named):
        raise huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", gated)
    with pytest.raises(UserError, match=r"is gated\..*huggingface.co/lab/model.*accept its terms.*HF_TOKEN"):
        resolve("hf-hub:lab/model", None, SMALL)


def test_a_folder_that_holds_no_timm_model_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no folder.*hf-hub:OWNER/NAME"):
        resolve("lab/model", None, SMALL)
    with pytest.raises(UserError, match=r"holds no config\.json"):
        resolve(str(tmp_path), None, SMALL)
    (tmp_path / "config.json").write_text('{"architectures": ["Dinov2Model"]}')
    with pytest.raises(UserError, match="no timm model"):
        resolve(str(tmp_path), None, SMALL)
