import importlib.util
import json

import numpy as np
import onnxruntime
import pytest
from scipy.special import softmax

from foldwise.errors import UserError
from foldwise.stats.calibration import Calibration
from foldwise.vision import card
from foldwise.vision.export import export_onnx
from foldwise.vision.head import BAGS, Head
from foldwise.vision.model import Model
from foldwise.vision.portable import Portable
from foldwise.vision.restored import Restored
from foldwise.vision.saliency import saliency
from foldwise.vision.tasks import embed

CALIBRATION = Calibration(1.7, (0.1, -0.4))
ENGINES = {
    "torch": lambda model: Restored(model.folder, model.card, "cpu"),
    "onnx": lambda model: Portable(model.folder, model.card),
}


def probe(backbone, toy, images=None, bag="mean"):
    """A head along the difference of the class means, and its probabilities for the test images."""
    features = embed(backbone, toy.images if images is None else images, False, "cpu")
    means = np.stack([features[toy.labels == label].mean(axis=0) for label in (0, 1)])
    weight = 2 * (means - means.mean(axis=0)) / np.square(means[1] - means[0]).sum()
    bias = -weight @ means.mean(axis=0)
    return Head(weight, bias, bag).to_bytes(), softmax(features[50:] @ weight.T + bias, axis=1)


def predicted(folder, images, engine="onnx"):
    model, n = Model(folder), len(images)
    raw = model.raw(ENGINES[engine](model).features(images), np.ones(n, int), np.empty((n, 0)))
    return model.card.rule.calibrated(raw)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_saved_ensemble_predicts_what_its_fits_did(learner, toy, saved, name, engine):
    outcomes = [learner(name)(toy.fit(seed=seed, keep=True), "cpu") for seed in (0, 1)]
    folder = saved(learner(name).backbone, [outcome.model for outcome in outcomes], calibration=CALIBRATION)
    expected = CALIBRATION((outcomes[0].probabilities + outcomes[1].probabilities) / 2)
    np.testing.assert_allclose(predicted(folder, toy.test_images, engine), expected, atol=1e-5)


@pytest.mark.parametrize(("engine", "within"), [("torch", 1e-4), ("onnx", 0.01)])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
def test_a_saved_probe_predicts_what_its_head_does_on_the_features(backbone, toy, saved, name, engine, within):
    member, expected = probe(frozen := backbone(name, role="frozen"), toy)
    np.testing.assert_allclose(predicted(saved(frozen, [member]), toy.test_images, engine), expected, atol=within)


@pytest.mark.parametrize("bag", BAGS)
def test_a_case_is_predicted_alike_however_its_pictures_are_cut_into_batches(backbone, toy, saved, bag):
    frozen = backbone("test_resnet", role="frozen")
    model, sizes = Model(saved(frozen, [probe(frozen, toy, bag=bag)[0]])), np.array([1, 7, 2, 9, 1])
    engine, owners, none = model.engine("cpu", 1), np.repeat([0, 1, 2, 4, 5], sizes), np.empty((6, 0))
    whole = model.raw(engine.features(toy.images[:20]), sizes, none[:5])
    for step in (1, 3, 20):
        batches = [(owners[at : at + step], toy.images[:20][at : at + step]) for at in range(0, 20, step)]
        cases, found, _ = map(np.concatenate, zip(*model.stream(engine, batches, none), strict=True))
        assert cases.tolist() == [0, 1, 2, 4, 5]
        np.testing.assert_allclose(found, whole)


def test_only_a_large_job_is_worth_loading_torch(backbone, toy, saved):
    frozen = backbone("test_resnet", role="frozen")
    model = Model(saved(frozen, [probe(frozen, toy)[0]]))
    assert [type(model.engine("cpu", count)) for count in (1, 10**9)] == [Portable, Restored]


def test_a_threshold_decides_from_its_own_value_upwards(backbone, toy, saved):
    probabilities, frozen = np.array([[0.8, 0.2], [0.75, 0.25], [0.4, 0.6]]), backbone("test_resnet", role="frozen")
    for threshold, expected in ((None, [0, 0, 1]), (0.25, [0, 1, 1]), (0.0, [1, 1, 1])):
        read = card.read_card(saved(frozen, [probe(frozen, toy)[0]], threshold=threshold))
        assert read.rule.decide(probabilities).tolist() == expected


def test_saving_replaces_a_model_whole_or_not_at_all(learner, toy, saved, monkeypatch):
    tune, write = learner("test_resnet"), card.write
    first, second = (tune(toy.fit(seed=seed, keep=True), "cpu") for seed in (0, 1))
    (folder := saved(tune.backbone, [first.model])).joinpath("weights-of-mine.safetensors").touch()

    def full_disk(path, content):
        if path.name == card.CARD:
            raise OSError
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(card, "write", full_disk)
        saved(tune.backbone, [second.model])
    np.testing.assert_allclose(predicted(folder, toy.test_images), first.probabilities, atol=1e-5)
    saved(tune.backbone, [second.model])
    np.testing.assert_allclose(predicted(folder, toy.test_images), second.probabilities, atol=1e-5)
    assert len(list(folder.iterdir())) == 5  # the card, a graph, weights, a head, and the user's own file


@pytest.mark.parametrize(
    ("pattern", "edit", "message"),
    [
        ("*.json", lambda _: None, "holds no model.json"),
        ("*.json", lambda content: content[:40], "damaged"),
        ("*.json", lambda content: content.replace(b'"format": ', b'"format": 9'), "Upgrade foldwise"),
        ("*.json", lambda content: content.replace(b"test_resnet", b"future_net"), "Upgrade timm"),
        ("*.json", lambda content: content.replace(b'"yes"', b'"yes", "maybe"'), "do not fit"),
        ("*.onnx", lambda content: content[:-4], "missing or damaged"),
        ("*.safetensors", lambda _: None, "missing or damaged"),
        ("*.safetensors", lambda content: content[:-4] + b"flip", "missing or damaged"),
    ],
)
def test_a_damaged_folder_is_refused(backbone, toy, saved, pattern, edit, message):
    frozen = backbone("test_resnet", role="frozen")
    for file in sorted(saved(frozen, [probe(frozen, toy)[0]]).glob(pattern)):
        whole = file.read_bytes()
        file.unlink()
        if content := edit(whole):
            file.write_bytes(content)
        with pytest.raises(UserError, match=message):
            predicted(file.parent, toy.images[:1], "torch" if "timm" in message else "onnx")
        file.write_bytes(whole)


@pytest.mark.parametrize(("name", "zoom"), [("test_resnet", 4), ("test_vit", 1)])
def test_saliency_points_at_the_sign_in_the_picture_that_has_it(backbone, toy, saved, name, zoom):
    frozen, images = backbone(name, 32 * zoom, role="frozen"), toy.images.repeat(zoom, 1).repeat(zoom, 2)
    model, ill = Model(saved(frozen, [probe(frozen, toy, images)[0]])), np.flatnonzero(toy.labels)[:12]
    engine = ENGINES["torch"](model)
    shown, maps = zip(*(saliency(model, engine, images[[at + 1, at]], np.empty(0), 1) for at in ill), strict=True)
    assert set(shown) == {1} and np.shape(maps) == images[ill].shape[:3] and np.min(maps) >= 0 and np.max(maps) == 1
    peaks = np.array([np.unravel_index(each.argmax(), each.shape) for each in maps])
    assert (peaks // (16 * zoom) == toy.corners[ill] // 16).all(axis=1).mean() > 0.8


@pytest.mark.parametrize(("name", "role"), [("test_resnet", "trained"), ("test_vit", "frozen")])
def test_onnx_runtime_agrees_from_one_quiet_file(backbone, learner, toy, saved, tmp_path, capfd, name, role):
    fitted = (learner(name)(toy.fit(seed=seed, keep=True), "cpu").model for seed in (0, 1))
    members = list(fitted) if role == "trained" else [probe(backbone(name, role=role), toy)[0]]
    folder = saved(backbone(name, role=role), members, calibration=CALIBRATION, threshold=0.3)
    export_onnx(folder, file := tmp_path / "out" / "m.onnx")
    assert capfd.readouterr() == ("", "")
    assert list(file.parent.iterdir()) == [file]
    assert not any(b"network.py" in one.read_bytes() for one in (file, *folder.iterdir()))
    session = onnxruntime.InferenceSession(file)
    for images in (toy.images[:1], toy.images[:7]):
        np.testing.assert_allclose(session.run(None, {"pixels": images})[0], predicted(folder, images), atol=1e-4)
    notes = session.get_modelmeta().custom_metadata_map
    assert (json.loads(notes["classes"]), notes["threshold"]) == (["no", "yes"], "0.3")
    assert "32 x 32" in notes["resize"]


def test_export_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"foldwise\[onnx\]"):
        export_onnx(tmp_path, tmp_path / "model.onnx")
