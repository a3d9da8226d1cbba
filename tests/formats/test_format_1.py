"""What commit a6b311e stored opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import foldwise

OPTIONS = {
    "test": "data/test.csv",
    "label": "diagnosis",
    "subgroup": "sex",
    "sensitivity": 0.8,
    "method": "probe",
    "model": "test_efficientnet_gn",
    "weights": "weights.safetensors",
    "size": 32,
    "trials": 3,
    "folds": 3,
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "copy"))
    return foldwise.load("run")


def stored(run):
    return {
        file: file.read_bytes() for name in ("fits/*", "model/*", "*.json", "*.csv") for file in run.path.glob(name)
    }


def again(**changes):
    return foldwise.tune("data/development.csv", "run", quiet=True, **OPTIONS | changes)


def test_it_predicts_as_it_did_and_keeps_its_rules_for_16_bits(run):
    now = pd.concat([foldwise.load("run/model").predict(data) for data in ("data/test.csv", "deep")], ignore_index=True)
    assert now.pop("unfamiliar").isna().all()
    pd.testing.assert_frame_equal(now, pd.read_csv("predicted.csv"), atol=1e-4, check_dtype=False)


def test_its_report_has_its_figures_and_says_what_it_did_not_look_for(run):
    page = run.report(thumbnails=True).read_text()
    assert f"{json.loads(Path('run/result.json').read_text())['estimate']['value']:.3f}" in page
    assert "External 1" in page
    assert "did not look for hidden patients" in page
    assert "did not look for hidden patients" in repr(run)
    assert run.audit()["key"].nunique() == run.result.fits


def test_it_is_evaluated_and_compared(run, tiny):
    (before,) = run.result.external
    assert run.evaluate("data/external.csv", quiet=True).value == pytest.approx(before.value)
    assert run.result.estimate == foldwise.load("run").estimate
    new = foldwise.tune("data/development.csv", "new", True, test="data/test.csv", **tiny | {"trials": 1})
    (comparison,) = foldwise.compare("run", "new")
    assert comparison.difference.value == pytest.approx(run.test.value - new.test.value)


def test_it_still_knows_its_patients_and_pictures(run):
    table = pd.read_csv("data/external.csv")
    table.loc[0, "patient"] = "d-3"
    Image.open("data/development/D0005_0.jpg").resize((64, 64), Image.Resampling.BICUBIC).save(
        f"data/{table['image'][5]}", quality=95
    )
    table.to_csv("data/external.csv", index=False)
    with pytest.raises(foldwise.UserError, match=r"2 of these images.*same group id.*near copy"):
        run.evaluate("data/external.csv", quiet=True)


def test_it_is_exported(run):
    session = pytest.importorskip("onnxruntime").InferenceSession
    run.export("model.onnx")
    expected = pd.read_csv("predicted.csv").iloc[0]
    pixels = np.asarray(Image.open(f"data/{expected['id']}"))[None]
    assert session("model.onnx").run(None, {"pixels": pixels})[0][0, 1] == pytest.approx(
        expected["p_malignant"], abs=1e-4
    )


def test_its_own_command_trains_nothing_and_changes_nothing(run):
    before = stored(run)
    assert again().estimate == foldwise.tune("data/development.csv", "run", quiet=True).estimate == run.estimate
    assert stored(run) == before


def relabel(column, change):
    table = pd.read_csv("data/development.csv")
    table.assign(**{column: change(table[column].to_numpy())}).to_csv("data/development.csv", index=False)


@pytest.mark.parametrize(
    ("edit", "changes", "named"),
    [
        (lambda: None, {"trials": 4}, "trials"),
        (lambda: relabel("diagnosis", lambda labels: labels[::-1]), {}, "the labels"),
        (lambda: relabel("patient", lambda ids: np.roll(ids, 1)), {}, "the groups"),
        (lambda: shutil.copy("deep/twelve.png", "data/development/D0000_0.jpg"), {}, "the development images"),
        (lambda: Path("run/result.json").unlink(), {}, "cannot be resumed"),
    ],
)
def test_any_other_is_refused_with_the_upgrade_step(run, edit, changes, named):
    edit()
    before = stored(run)
    with pytest.raises(foldwise.UserError, match=f"{named}.*new --out"):
        again(**changes)
    assert stored(run) == before
