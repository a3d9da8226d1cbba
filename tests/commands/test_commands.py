import io
import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import foldwise
from foldwise.cli.main import main
from foldwise.commands import demo
from foldwise.data import write_demo
from foldwise.runs import ledger


@pytest.fixture
def run(capsys):
    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


def test_help_loads_no_heavy_library():
    script = "import sys, foldwise.cli.main as m; m.parser(); assert not {'numpy', 'torch', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_check_counts_the_data_and_lists_what_would_stop_a_run(run, images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    table = pd.read_csv(data / "development.csv")
    code, out, _ = run("check", data / "development.csv", "--label", "diagnosis", "--json")
    facts = json.loads(out)
    assert (code, facts["n_images"], facts["n_groups"], facts["problems"]) == (0, len(table), 60, [])
    assert facts["classes"] == table["diagnosis"].value_counts().to_dict()
    assert sum(fold["n_images"] for fold in facts["folds"]) == len(table)
    (data / table["image"][0]).write_bytes(b"")
    _, out, _ = run("check", data / "development.csv", "--label", "diagnosis", "--nested", "50")
    assert all(text in out for text in (table["image"][0], "--skip-bad", "folds would work", "`tune` would stop"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tune {absent} --out {absent}/../out --workers 1", "absent"),
        ("tune {data} --out {absent} --trials many", "trials = 'many'"),
        (
            "tune {data} --out {absent} --label diagnosis --workers 1 --device cpu --model vit_tiny_patch16_224",
            "weights",
        ),
        ("predict {absent} {data}", "model.json"),
        ("study {absent}", "--out"),
    ],
)
def test_a_users_mistake_exits_with_2_and_names_the_cause(run, images, tmp_path, words, message):
    code, out, err = run(*words.format(absent=tmp_path / "absent", data=images / "development.csv").split())
    assert (code, out) == (2, "")
    assert message in err


def test_predict_prints_what_python_returns_and_an_id_stays_text(run, finished, images, tmp_path):
    shutil.copy(images / pd.read_csv(images / "test.csv")["image"][0], tmp_path / "=1+1.jpg")
    code, out, _ = run("predict", finished.path, tmp_path)
    printed, returned = pd.read_csv(io.StringIO(out)), finished.predict(tmp_path)
    assert (code, list(printed)) == (0, ["id", "predicted", "p_benign", "p_malignant", "unfamiliar"])
    assert (printed["id"][0], returned["id"][0]) == ("'=1+1.jpg", "=1+1.jpg")
    pd.testing.assert_frame_equal(printed.drop(columns="id"), returned.drop(columns="id"))


def test_what_is_printed_is_utf8_whatever_the_consoles_code_page(finished, images, tmp_path):
    shutil.copy(images / pd.read_csv(images / "test.csv")["image"][0], tmp_path / "żółć.jpg")
    command = [sys.executable, "-m", "foldwise", "predict", finished.path, tmp_path]
    assert "żółć.jpg" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).decode()


def test_evaluate_refuses_development_data_and_adds_new_data_to_the_report(run, finished, images, tmp_path):
    folder = shutil.copytree(finished.path, tmp_path / "run")
    code, _, err = run("evaluate", folder, images / "development.csv", "--label", "diagnosis")
    assert code == 2
    assert "overlap with the run's development data" in err
    write_demo(tmp_path / "new", patients=1, test_patients=20, size=48, seed=2)
    for _ in range(2):
        assert run("evaluate", folder, tmp_path / "new/test.csv", "--distinct-patients")[0] == 0
    (external,) = foldwise.load(folder).result.external
    assert external.n_groups == 20
    assert external.name in (folder / "report.html").read_text().lower()


def test_evaluate_knows_a_patient_by_the_column_that_the_run_was_grouped_on(run, tiny, images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    old, new = (
        pd.read_csv(data / name).rename(columns={"patient": "mouse"}) for name in ("development.csv", "test.csv")
    )
    new.loc[0, "mouse"] = old["mouse"][0]
    old.to_csv(data / "development.csv", index=False)
    new.to_csv(data / "test.csv", index=False)
    options = {"label": "diagnosis", "group": "mouse", "trials": 1}
    foldwise.tune(data / "development.csv", tmp_path / "run", quiet=True, **tiny | options)
    code, _, err = run("evaluate", tmp_path / "run", data / "test.csv")
    assert code == 2
    assert f"{new['image'][0]} (same group id: {old['mouse'][0]!r} here" in err


def test_evaluate_does_not_take_another_name_of_a_positive_class_for_a_negative(run, tiny, images, tmp_path):
    data, folder = shutil.copytree(images, tmp_path / "data"), tmp_path / "run"
    options = {"label": "diagnosis", "positive": "malignant", "trials": 1}
    foldwise.tune(data / "development.csv", folder, quiet=True, **tiny | options)
    table = pd.read_csv(data / "test.csv")
    positives = table.index[table["diagnosis"] == "malignant"]
    table.loc[positives[:3], "diagnosis"] = "melanoma"
    table.to_csv(data / "test.csv", index=False)
    for flags, named in (([], "melanoma"), (["--positive", "malignant,melanomma"], "melanomma")):
        code, _, err = run("evaluate", folder, data / "test.csv", *flags)
        assert code == 2
        assert f"the run: {named}." in err
    assert run("evaluate", folder, data / "test.csv", "--positive", "malignant,melanoma")[0] == 0
    assert foldwise.load(folder).result.external[0].counts["positive"] == len(positives)


def test_the_demo_says_that_it_is_synthetic_and_compare_pairs_it_with_another_run(
    run, finished, images, tiny, tmp_path
):
    (shutil.copytree(images, tmp_path / "data") / demo.MARK).touch()
    code, out, err = run(
        "demo", "--out", tmp_path, "--model", tiny["model"], "--weights", tiny["weights"], "--device", "cpu"
    )
    assert code == 0
    assert "synthetic" in err
    assert out.startswith("Estimated AUROC")
    assert "optimistic" in out
    other = foldwise.load(tmp_path / "run")
    (comparison,) = foldwise.compare(finished.path, other.path)
    assert comparison.difference.value == pytest.approx(finished.test.value - other.test.value)
    assert comparison.difference.low < comparison.difference.value < comparison.difference.high
    assert other.test.runs_scored > finished.test.runs_scored
    assert "+0.000 (95% interval +0.000 to +0.000)" in run("compare", finished.path, finished.path)[1]


def test_the_ledger_counts_distinct_runs_on_much_the_same_images():
    images = [f"ledger{number}" for number in range(10)]
    assert [ledger.record(run, images) for run in ("a", "a", "b")] == [1, 1, 2]
    assert ledger.record("c", images[1:]) == 3
    assert ledger.record("d", [*images[:1], "x", "y", "z"]) == 1


def test_a_run_folder_among_the_class_folders_is_not_taken_for_a_class(finished, images, tmp_path):
    for row in pd.read_csv(images / "test.csv").itertuples():
        (tmp_path / row.diagnosis).mkdir(exist_ok=True)
        shutil.copy(images / row.image, tmp_path / row.diagnosis)
    shutil.copytree(finished.path, tmp_path / "run")
    assert foldwise.check(tmp_path).facts["classes"] == finished.test.counts
