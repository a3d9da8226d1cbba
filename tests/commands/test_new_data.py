"""`predict` and `evaluate` on data that differ from the development data, or repeat them."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.data import find_overlap, fingerprints, read_dataset, write_demo
from foldwise.data.layouts.memory import hold
from foldwise.errors import UserError
from foldwise.settings import DataOptions


def generate_table(seed, row_count, first_id=1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient_id": first_id + np.arange(row_count),
            "height": rng.normal(170, 10, row_count).round(1),
            "weight": rng.normal(75, 12, row_count).round(1),
            "smoker": (rng.random(row_count) < 0.2) * 1,
            "sex": rng.choice(["Male", "Female"], row_count),
        }
    )
    return table.assign(lung=np.where(table["height"] + rng.normal(0, 5, row_count) > 170, "COVID-19", "other"))


DEVELOPMENT = generate_table(0, 200)
NEW = generate_table(1, 60, first_id=1000)


@pytest.fixture(scope="module")
def tabular_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("tabular")
    return foldwise.tune(DEVELOPMENT, out, quiet=True, label="lung", covariate="*", trials=1, workers=1)


@pytest.fixture
def run(tabular_run, tmp_path):
    return foldwise.load(shutil.copytree(tabular_run.path, tmp_path / "run"))


def test_a_covariate_pattern_takes_neither_the_label_nor_the_patient(run):
    assert [variable.name for variable in run.result.inputs.variables] == ["height", "weight", "smoker", "sex"]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("height", NEW["height"] / 100),
        ("weight", NEW["weight"] * 2.2),
        ("smoker", NEW["smoker"] + 1),
        ("sex", NEW["sex"].str[0]),
    ],
)
def test_another_unit_or_coding_is_named_and_marks_every_row(run, capsys, column, values):
    assert run.predict(NEW.assign(**{column: values}), quiet=False)["unfamiliar"].all()
    assert repr(column) in capsys.readouterr().err


def test_one_typing_error_marks_its_own_row_and_a_gap_none(run):
    new = NEW.copy()
    new.loc[3, "height"], new.loc[4, "height"], new.loc[5, "sex"] = 1700, np.nan, "n/a"
    assert np.flatnonzero(run.predict(new)["unfamiliar"]).tolist() == [3]


@pytest.mark.parametrize("repeated_count", [1, 40])
def test_development_rows_are_refused_under_new_ids_and_columns(run, repeated_count):
    new = pd.concat([DEVELOPMENT[:repeated_count], NEW]).drop(columns="patient_id").assign(exported="2026")
    if repeated_count == 1:  # One row is proof only if its values are too fine to match by chance.
        new["patient_id"] = [1, *NEW["patient_id"]]
    with pytest.raises(UserError, match=rf"{repeated_count} of these cases overlap.*identical row"):
        run.evaluate(new[new.columns[::-1]], quiet=True, distinct_patients=True)


def test_rows_that_are_equal_by_chance_are_no_overlap():
    options = DataOptions(label="lung", covariate=["smoker", "sex"])
    development, new = (read_dataset(hold(table[["smoker", "sex", "lung"]]), options) for table in (DEVELOPMENT, NEW))
    assert development.cases.n_groups == 200
    assert find_overlap(fingerprints(development, development.cases.rows), new) == {}


def test_test_rows_that_repeat_development_rows_set_those_aside(tmp_path):
    pd.concat([DEVELOPMENT[:12], NEW]).drop(columns="patient_id").to_csv(tmp_path / "test.csv", index=False)
    checked = foldwise.check(
        DEVELOPMENT.drop(columns="patient_id"), label="lung", covariate="*", test=tmp_path / "test.csv"
    )
    assert len(checked.facts["set_aside"]) == 12


def test_another_hospitals_numbers_are_shown_and_can_be_declared_distinct(run):
    new = NEW.assign(patient_id=[f"ANON{number}" for number in range(196, 256)])
    with pytest.raises(UserError, match=r"5 of these.*'ANON196' here, '196' in the run.*--distinct-patients"):
        run.evaluate(new, quiet=True)
    assert run.evaluate(new, quiet=True, distinct_patients=True).n_cases == 60


def test_positive_maps_another_hospitals_labels_although_tune_had_none(run):
    expected = run.evaluate(NEW, quiet=True).value
    renamed = NEW.replace({"COVID-19": "SARS-CoV-2", "other": "No finding"})
    assert run.evaluate(renamed, quiet=True, positive="SARS-CoV-2").value == expected > 0.8
    with pytest.raises(UserError, match="negative class"):
        run.evaluate(NEW, quiet=True, positive="other")


def test_the_runs_own_test_set_is_never_entered_as_external(finished, images, tmp_path):
    run = foldwise.load(shutil.copytree(finished.path, tmp_path / "run"))
    assert run.evaluate(images / "test.csv", quiet=True).value == pytest.approx(run.test.value, abs=0.01)
    table = pd.read_csv(images / "test.csv")
    assert run.evaluate(table[10:].drop(columns="patient"), quiet=True, images=images).name == "test"
    table.loc[0, "image"] = str(tmp_path / "new.jpg")
    write_demo(tmp_path, patients=1, test_patients=0, size=48, seed=9)
    shutil.copy(tmp_path / "development/D0000_0.jpg", tmp_path / "new.jpg")
    with pytest.raises(UserError, match="overlap with the run's test data"):
        run.evaluate(table, quiet=True, images=images)
    assert run.result.external == []


def test_a_model_of_volumes_refuses_a_single_slice(tiny, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(13):
        path = tmp_path / ("slice.nii" if index == 12 else f"data/{'ab'[index % 2]}/{index}.nii")
        path.parent.mkdir(exist_ok=True, parents=True)
        voxels = rng.integers(0, 3000, (32, 32, 1 if index == 12 else 4), np.int16)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)
    run = foldwise.tune(tmp_path / "data", tmp_path / "run", quiet=True, **tiny | {"trials": 1})
    with pytest.raises(UserError, match=r"single slice.*slice\.nii"):
        run.predict(tmp_path / "slice.nii")
    assert len(run.predict([tmp_path / "slice.nii", tmp_path / "data/a/0.nii"], skip_bad=True)) == 1
