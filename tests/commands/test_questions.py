"""Each kind of question, from `tune` to every command that follows it."""

import json
import shutil
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import foldwise
from foldwise.data import Source, load_image
from foldwise.methods import workers
from foldwise.runs.pool import Pool

QUESTIONS = {
    "labels": {"label": ["ill", "dark"], "covariate": ["age", "sex"], "sensitivity": 0.8, "effort": "quick"},
    "grades": {"label": "grade", "task": "ordinal", "site": "site", "subgroup": "sex"},
    "measured cases": {"label": "size", "case": "patient", "covariate": "age", "effort": "best", "nested": 2},
    "table": {"label": "ill", "covariate": ["age", "sex"]},
}
ANSWERS = {
    "labels": ["p_ill", "p_dark"],
    "grades": ["p_0", "p_1", "p_2"],
    "measured cases": ["low", "high"],
    "table": ["p_0", "p_1"],
}


@pytest.fixture(scope="module", autouse=True)
def in_this_process():
    """Workers have their own tests, and each would import torch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "LocalPool", lambda *_, **named: Pool())
        yield


@pytest.fixture(scope="module", params=QUESTIONS)
def asked(request, questions, transformer, tmp_path_factory, in_this_process):
    """The question's name, its finished run, and its test table."""
    folder, tables = tmp_path_factory.mktemp("asked"), questions
    if request.param == "table":
        for name in ("development.csv", "test.csv"):
            pd.read_csv(questions / name).drop(columns="image").dropna(subset="ill").to_csv(folder / name, index=False)
        tables = folder
    options = (
        transformer
        | QUESTIONS[request.param]
        | {"trials": 9, "width": 0.11, "test": tables / "test.csv", "thumbnails": True}
    )
    return (
        request.param,
        foldwise.tune(tables / "development.csv", folder / "run", quiet=True, **options),
        tables / "test.csv",
    )


def test_it_says_whether_more_data_would_help(asked):
    name, run, _ = asked
    result, page, text = run.result, *((run.path / file).read_text() for file in ("report.html", "methods.md"))
    (own,) = (one for one in result.learning_curve if one.n == result.n_cases)
    assert (own.value, own.low, own.high) == pytest.approx(astuple(result.estimate)[:3])
    assert [one.n for one in result.learning_curve if one.forecast] == [2 * result.n_cases, 4 * result.n_cases]
    assert "Would more data help?" in page and (run.path / "figures" / "learning_curve.pdf").exists()
    assert all("is forecast at" in shown for shown in (page, text, repr(run)))
    unreachable = {"grades": "0.11 depends on the number of sites", "measured cases": "0.11 would need over a thousand"}
    assert unreachable.get(name, "for a width of 0.11") in " ".join(repr(run).split())


def test_it_learns_and_reports_in_its_own_terms(asked):
    name, run, _ = asked
    result, page = run.result, (run.path / "report.html").read_text()
    floor = {"labels": 0.6, "grades": 0.3, "table": 0.6}.get(name)
    assert (
        result.estimate.value > floor
        if floor
        else result.estimate.value < 0.7 * result.development.baseline["mae"].value
    )
    assert result.estimate.low < result.estimate.value < result.estimate.high
    assert (result.added_value is not None) == (name in ("labels", "measured cases")) == ("Do the images add" in page)
    assert ("Its saliency map" in page) == (name != "table")
    assert result.measure.title in (run.path / "methods.md").read_text() and result.measure.title in repr(run)
    stored = json.loads((run.path / "result.json").read_text())
    assert (stored["n_cases"] == 60) == (name == "measured cases") and stored["task"] == result.target.task
    if result.added_value:
        gap = result.measure.sign * (result.estimate.value - result.covariates_only.value)
        assert result.added_value.value == pytest.approx(gap) and result.added_value.low > 0


def test_predict_evaluate_and_compare_agree_with_the_run(asked, tmp_path):
    name, run, test = asked
    table, scale = run.predict(test), 1 if name != "measured cases" else pd.read_csv(test)["size"].std()
    assert list(table) == ["id", "predicted", *ANSWERS[name], "unfamiliar"]
    assert table["unfamiliar"].mean() < 0.1
    stored = pd.read_csv(run.path / "test_predictions.csv")
    both = table.assign(id=table["id"].str.removeprefix("test/")).merge(
        stored.assign(id=stored["id"].str.removeprefix("test/")), on="id"
    )
    column = "predicted" if name == "measured cases" else ANSWERS[name][-1]
    assert len(both) == len(stored) and (both[f"{column}_x"] - both[f"{column}_y"]).abs().max() < 0.02 * scale
    copy = foldwise.load(shutil.copytree(run.path, tmp_path / "copy"))
    assert copy.evaluate(test, quiet=True).value == pytest.approx(run.test.value, abs=0.05 * scale)
    assert abs(foldwise.compare(run.path, copy.path)[0].difference.value) < 0.05 * scale
    with pytest.raises(foldwise.UserError, match="overlap"):
        copy.evaluate(test.with_name("development.csv"), quiet=True)


def test_class_weights_are_refused_for_a_measurement(questions, tmp_path):
    with pytest.raises(foldwise.UserError, match="--class-weight balanced needs classes"):
        foldwise.tune(questions / "development.csv", tmp_path / "run", label="size", class_weight="balanced")


def test_the_onnx_file_gives_what_predict_does(asked, tmp_path):
    name, run, test = asked
    run.export(tmp_path / "model.onnx")
    session, rows = onnxruntime.InferenceSession(tmp_path / "model.onnx"), pd.read_csv(test)
    rows = rows[rows["patient"] == rows["patient"].value_counts().idxmax()]
    columns = json.loads(session.get_modelmeta().custom_metadata_map["covariates"])
    values = [rows[column] if "=" not in column else rows["sex"] == column.partition("=")[2] for column in columns]
    inputs = (
        {"covariates": np.array(values, np.float32).T[: 1 if name == "measured cases" else None]} if columns else {}
    )
    if name != "table":
        inputs["pixels"] = np.array([load_image(Source(file), run.result.preprocessing) for file in rows["image"]])
    expected = run.predict(rows)[["predicted"] if name == "measured cases" else ANSWERS[name]]
    assert session.run(None, inputs)[0] == pytest.approx(expected.to_numpy(), rel=1e-3, abs=1e-3)


def test_the_model_holds_no_patient_and_serves_without_torch(asked, tmp_path):
    name, run, test = asked
    card = (run.path / "model" / "model.json").read_text()
    assert "D00" not in card and str(test.parent) not in card
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'timm', 'torchvision', 'onnx', 'huggingface_hub']));"
        "import foldwise; run = foldwise.load(sys.argv[1]); print(len(run.predict(sys.argv[2])));"
    )
    code += "run.evaluate(sys.argv[2])" * (name == "labels")
    copy = shutil.copytree(run.path, tmp_path / "copy")
    done = subprocess.run([sys.executable, "-c", code, copy, test], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) == run.test.n_cases


def test_the_suspects_are_its_worst_validation_errors(asked):
    _, run, _ = asked
    suspects = pd.read_csv(run.path / "suspects.csv", dtype=str, keep_default_na=False)
    assert list(suspects) == ["id", "label", "predicted", "doubt"] and len(suspects) == run.result.n_cases
    assert suspects["doubt"].astype(float).is_monotonic_decreasing and suspects["label"][0] != suspects["predicted"][0]


def test_flipped_labels_head_the_suspects_and_a_run_without_them_says_so(questions, tiny, tmp_path):
    table, options = pd.read_csv(questions / "development.csv"), tiny | {"quiet": True, "trials": 1, "label": "dark"}
    flipped = table["size"].nlargest(20).index[::4]
    table.loc[flipped, "dark"] = 1
    suspects = pd.read_csv(foldwise.tune(table, tmp_path, **options).path / "suspects.csv")["id"]
    assert set(table["image"][flipped]) <= set(suspects[:10])
    without = (table[~table["image"].isin(ids)] for ids in (suspects[:8], suspects[3::15], []))
    assert ["among its suspects" in foldwise.check(one, label="dark").text for one in without] == [True, False, False]


@pytest.mark.parametrize("method", ["probe", "finetune"])
def test_pictures_of_another_kind_are_marked_and_counted(images, tiny, tmp_path, capsys, method):
    options = tiny | {"quiet": True, "trials": 1, "method": method} | ({"epochs": 1} if method == "finetune" else {})
    run = foldwise.tune(images / "development.csv", tmp_path / "run", **options)
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    assert (
        run.predict(noise, quiet=False)["unfamiliar"].all() and "20 of 20 images look unlike" in capsys.readouterr().err
    )
    assert run.evaluate(images / "test.csv", quiet=True).unfamiliar < 0.05
    assert run.evaluate(noise, quiet=True, labels=["benign", "malignant"] * 10).unfamiliar == 1
    assert "100.0% of these images look unlike" in (run.path / "report.html").read_text()


def test_best_adapts_and_enlarges_and_its_blend_is_listed(asked):
    name, run, _ = asked
    if name == "measured cases":
        delivered = run.trials.query("share > 0")
        assert {*zip(delivered["method"], delivered["model"], strict=True)} == {
            ("probe", "test_vit"),
            ("adapt", "test_vit"),
            ("probe", "test_vit at 64 px"),
        }
    assert ("What is in the model?" in (run.path / "report.html").read_text()) == ("effort" in QUESTIONS[name])


def test_a_variable_that_gives_the_label_away_and_a_rare_label_are_named(questions):
    table = pd.read_csv(questions / "development.csv")
    table = table.assign(treated=table["dark"].map({0: "no", 1: "yes"}), rare=table["patient"] == table["patient"][0])
    text = foldwise.check(table, label=["ill", "dark", "rare"], covariate=["age", "treated"]).text
    assert "'treated' gives the label away" in text and "'age' gives" not in text
    assert "Too rare to estimate" in text and "folds: rare." in text


def test_images_in_memory_give_what_their_files_do(questions, tiny, tmp_path):
    table, options = pd.read_csv(questions / "development.csv"), tiny | {"quiet": True, "trials": 1}
    pictures = [Image.open(file) for file in table["image"]]
    run = foldwise.tune(np.array(pictures), tmp_path / "run", labels=table["size"], groups=table["patient"], **options)
    assert (run.result.task, run.result.n_groups) == ("regression", 60)
    expected = run.predict(list(table["image"][:5]))["predicted"].to_numpy()
    for data in (pictures[:5], np.array(pictures[:5]), table[:5], pd.DataFrame({"scan": pictures[:5]})):
        assert run.predict(data)["predicted"].to_numpy() == pytest.approx(expected)
    assert len(run.predict(pictures[0])) == 1


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (7, {}, "not a int"),
        (np.zeros((4, 8, 8)), {"labels": [0, 1]}, "4 images or rows, but 2 labels"),
        (np.zeros((4, 8)), {"labels": [0, 1, 0, 1]}, "shape"),
        ("scans", {"labels": [0]}, "in memory"),
    ],
)
def test_data_in_memory_that_cannot_be_used_is_refused(data, options, message):
    with pytest.raises(foldwise.UserError, match=message):
        foldwise.check(data, **options)


@pytest.mark.parametrize("name", ["labels", "grades", "measured cases"])
def test_a_study_compares_protocols_on_it(name, questions, tiny, tmp_path):
    own = {key: value for key, value in QUESTIONS[name].items() if key in ("label", "task", "case", "covariate")}
    design = {
        "data": str(questions / "development.csv"),
        "test": str(questions / "test.csv"),
        "sizes": [45],
        "subsamples": 2,
    }
    (tmp_path / "study.toml").write_text(
        "\n".join(f"{key} = {json.dumps(value)}" for key, value in (design | own).items())
    )
    results = foldwise.run_study(tmp_path / "study.toml", tmp_path / "out", quiet=True, seeds=2, **tiny | {"trials": 3})
    assert len(results) == 16 and results[["estimate", "test"]].notna().all(axis=None)
    if name != "labels":
        assert foldwise.analyze(tmp_path / "out" / "results.csv", tmp_path / "out").summary()
