import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import roc_auc_score

import foldwise
from foldwise.runs.folder import locked

FILES = ("trials.csv", "predictions.csv", "test_predictions.csv", "model/model.json")


@pytest.fixture(scope="module")
def options(images, tiny):
    return tiny | {
        "method": "finetune",
        "protocol": "cv",
        "epochs": 3,
        "label": "diagnosis",
        "test": images / "test.csv",
    }


@pytest.fixture(scope="module")
def reference(images, options, tmp_path_factory):
    return foldwise.tune(images / "development.csv", tmp_path_factory.mktemp("one") / "run", True, **options)


def test_the_winning_score_and_the_test_score_follow_from_the_files(reference):
    result = json.loads((reference.path / "result.json").read_text())
    folds, test = (pd.read_csv(reference.path / name) for name in ("predictions.csv", "test_predictions.csv"))
    scores = [roc_auc_score(fold["label"] == "malignant", fold["p_malignant"]) for _, fold in folds.groupby("fold")]
    assert result["winning_score"] == pytest.approx(np.mean(scores), abs=1e-12)
    assert result["test"]["value"] == pytest.approx(roc_auc_score(test["label"] == "malignant", test["p_malignant"]))
    assert result["test"]["aee"] == abs(result["winning_score"] - result["test"]["value"])
    assert list(folds) == ["id", "group", "label", "repeat", "fold", "p_benign", "p_malignant"]
    assert (result["fits"], result["n_groups"], result["nested"]) == (6 * 3 + 1, 60, None)
    assert folds.groupby("group")["fold"].nunique().max() == 1


@pytest.mark.parametrize("name", ["reference", "finished"])
def test_the_model_folder_alone_predicts_what_the_run_scored(name, request, images, tmp_path):
    run = request.getfixturevalue(name)
    model = shutil.copytree(run.path / "model", tmp_path / "model")
    scored = pd.read_csv(run.path / "test_predictions.csv").set_index("id")
    predicted = foldwise.load(model).predict(images / "test.csv").set_index("id").loc[scored.index]
    assert predicted["p_malignant"].to_numpy() == pytest.approx(scored["p_malignant"].to_numpy(), abs=1e-4)
    assert (predicted["predicted"] == scored["label"]).mean() == pytest.approx(run.test.accuracy)
    assert scored.index[0] not in (model / "model.json").read_text()


def test_a_killed_and_an_interrupted_run_resume_to_the_same_result_and_leave_no_process(
    images, options, reference, tmp_path
):
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [
        sys.executable,
        "-m",
        "foldwise",
        "tune",
        images / "development.csv",
        "--out",
        tmp_path,
        *flags,
        "--workers=2",
    ]

    def stored():
        return {file.name: file.stat().st_mtime_ns for file in tmp_path.glob("fits/*.npz")}

    for stop, code, fits in ((signal.SIGKILL, -9, 2), (signal.SIGINT, 130, 7)):
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            while len(stored()) < fits and driver.poll() is None:
                time.sleep(0.01)
            children = driver.children(recursive=True)
            driver.send_signal(stop)
            assert "Traceback" not in driver.stderr.read()  # ends when the last child has closed the pipe
            assert driver.wait() == code
        assert len(children) >= 2
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=2)[1])
    before = stored()
    subprocess.run(command, check=True)
    assert before.items() < stored().items()
    for name in FILES:
        assert (tmp_path / name).read_text() == (reference.path / name).read_text()


def test_the_test_labels_change_only_the_test_figures_also_from_a_script_with_no_guard(
    images, options, reference, tmp_path
):
    table = pd.read_csv(images / "test.csv")
    table["diagnosis"] = table["diagnosis"].map({"benign": "malignant", "malignant": "benign"})
    data = shutil.copytree(images, tmp_path / "data")
    table.to_csv(data / "test.csv", index=False)
    given = {name: str(value) for name, value in (options | {"test": data / "test.csv"}).items()}
    (tmp_path / "script.py").write_text(f"import foldwise\nfoldwise.tune('data/development.csv', out='run', **{given})")
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    flipped = foldwise.load(tmp_path / "run")
    assert flipped.test.value == pytest.approx(1 - reference.test.value)
    assert flipped.result.model_dump(exclude={"test", "fit_seconds"}) == reference.result.model_dump(
        exclude={"test", "fit_seconds"}
    )


def test_a_folder_takes_only_its_own_run_and_more_trials_extend_it(images, options, reference, tmp_path):
    run = shutil.copytree(reference.path, tmp_path / "run")

    def again(out=run, **changes):
        return foldwise.tune(images / "development.csv", out, True, **options | changes)

    with pytest.raises(
        foldwise.UserError, match=r"(?s)seed: was 0, is now 1.*epochs: was 3, is now 4.*number of development"
    ):
        again(seed=1, epochs=4, sample=90)
    with locked(run), pytest.raises(foldwise.UserError, match="Another process"):
        again()
    with pytest.raises(foldwise.UserError, match="no foldwise run"):
        again(out=tmp_path)
    with pytest.raises(foldwise.UserError, match="not lowered"):
        again(trials=2)
    longer = again(trials=7).trials.drop(columns="winner")
    pd.testing.assert_frame_equal(longer[:6], reference.trials.drop(columns="winner"))
    assert len(longer) == 7


def test_the_audit_names_every_fits_images_and_no_search_saw_an_outer_fold(finished):
    fits, test = finished.audit(), set(pd.read_csv(finished.path / "test_predictions.csv")["id"])
    assert fits["key"].nunique() == finished.result.fits + finished.result.curve_fits
    for scope, part in fits.groupby("scope"):
        (held,) = part.query("role == 'final'")["predict"]
        assert (set(held) == test) == (scope == "main")
        assert not {name for fit in part.query("role != 'final'").itertuples() for name in fit.train + fit.predict} & {
            *held,
            *test,
        }
    assert finished.nested.value == pytest.approx(np.mean([fold.score for fold in finished.nested.folds]))


def test_one_site_is_held_out_at_a_time_and_fold_models_can_be_averaged(images, tiny, tmp_path):
    run = foldwise.tune(
        images / "development.csv", tmp_path, True, label="diagnosis", site="site", final="ensemble", **tiny
    )
    table = pd.read_csv(images / "development.csv").merge(
        pd.read_csv(tmp_path / "predictions.csv"), left_on="image", right_on="id"
    )
    sites = sorted(set(table["site"]))
    assert table.groupby("fold")["site"].unique().map(list).tolist() == [[site] for site in sites]
    assert list(run.result.fold_scores) == sites
    assert len(json.loads((tmp_path / "model" / "model.json").read_text())["members"]) == len(sites)
    assert "sites" in run.estimate.method
