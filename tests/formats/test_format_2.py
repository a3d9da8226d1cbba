"""What commit ad82241 stored opens whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldwise

IMAGES = {"images": "../format1/data"}
TABLE = {"data": "data/test.csv", **IMAGES}
PREDICTION_INPUTS = {
    "blend": TABLE,
    "labels": TABLE,
    "measurement": TABLE,
    "adapted": TABLE,
    "cases": {"data": "data/volumes.csv"},
}


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    for name in ("format1", "format2"):
        shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    monkeypatch.chdir(tmp_path / "format2")


def read_stored_files(name):
    return {file: file.read_bytes() for pattern in ("fits/*", "model/*", "*.json") for file in Path(name).glob(pattern)}


def repeat_tune(name, **changes):
    data = {"cases": "data/volumes.csv", "variables": "data/rows.csv"}.get(name, "data/development.csv")
    return foldwise.tune(data, name, quiet=True, workers=1, **changes)


@pytest.mark.parametrize("name", PREDICTION_INPUTS)
def test_a_model_predicts_as_it_did(name):
    predicted = foldwise.load(f"{name}/model").predict(**PREDICTION_INPUTS[name])
    expected = pd.read_csv(f"{name}.csv", dtype={"predicted": float if name == "measurement" else str})
    if name == "labels":
        expected["predicted"] = expected["predicted"].fillna("")
    pd.testing.assert_frame_equal(predicted, expected, atol=1e-4, check_dtype=False)


def test_a_model_keeps_its_rules_for_16_bits():
    predicted = foldwise.load("blend").predict("../format1/deep")
    pd.testing.assert_frame_equal(predicted, pd.read_csv("deep.csv"), atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("name", PREDICTION_INPUTS)
def test_a_run_has_its_report_and_its_own_command_changes_nothing(name):
    stored_files = read_stored_files(name)
    run = repeat_tune(name)
    assert read_stored_files(name) == stored_files
    assert run.estimate.value == json.loads(Path(name, "result.json").read_text())["estimate"]["value"]
    assert f"{run.estimate.value:.{run.estimate.digits}f}" in Path(name, "report.html").read_text()


def test_a_run_is_evaluated_and_knows_its_own_cases():
    run = foldwise.load("blend")
    (before,) = run.result.external
    assert run.evaluate("data/test.csv", quiet=True, **IMAGES).value == pytest.approx(run.test.value)
    assert run.result.external == [before]
    with pytest.raises(foldwise.UserError, match="46 of these images overlap"):
        run.evaluate("data/development.csv", quiet=True, **IMAGES)
    labels = foldwise.load("labels")
    assert labels.evaluate("data/external.csv", quiet=True, **IMAGES) == labels.result.external[0]


def test_a_run_without_images_predicts_as_it_did_and_knows_its_rows():
    run = foldwise.load("variables")
    assert run.predict("data/rows.csv")["p_1"].tolist() == pytest.approx(pd.read_csv("variables.csv")["p_1"].tolist())
    with pytest.raises(foldwise.UserError, match="60 of these cases overlap"):
        run.evaluate("data/rows.csv", quiet=True)


def test_a_run_whose_groups_and_pixels_are_the_same_is_extended_with_its_fits():
    fits = {file: content for file, content in read_stored_files("variables").items() if file.suffix == ".npz"}
    result = repeat_tune("variables", trials=2).result
    assert (result.trials, result.format) == (2, 3)
    assert all(file.read_bytes() == content for file, content in fits.items())


@pytest.mark.parametrize(("name", "column"), [("labels", "age"), ("measurement", "site"), ("measurement", "size")])
def test_a_run_whose_table_was_edited_does_not_pass_for_unchanged(name, column):
    table = pd.read_csv("data/development.csv")
    table.assign(**{column: table[column].to_numpy()[::-1]}).to_csv("data/development.csv", index=False)
    with pytest.raises(foldwise.UserError, match="new --out"):
        repeat_tune(name)


def test_a_run_whose_pixels_would_differ_is_not_extended():
    stored_files = read_stored_files("cases")
    with pytest.raises(foldwise.UserError, match=r"(?s)preprocessing.*new --out"):
        repeat_tune("cases", trials=2)
    assert read_stored_files("cases") == stored_files
