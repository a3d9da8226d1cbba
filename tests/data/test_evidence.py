"""Patients that only the data's own evidence reveals, and lookalikes of them that must be left alone."""

import numpy as np
import pytest
from PIL import Image

from foldwise.data import Precedent, find_overlap, fingerprints, read_dataset
from foldwise.errors import UserError
from foldwise.settings import DataOptions


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/patient_{patient}_R{shot}.png",
        "{label}/{patient:04d}_OD_f_{shot}.png",
        "{label}/photo{patient}_jpg.rf.{token}.png",
        "{label}/{token}-Ж{patient}.png",
        "{label}/{patient:03d}{shot:02d}.png",
        "{label}/{label}.{shot}.{patient}.png",
        "{label}/visit{shot}/x{patient}/{token}.png",
        "{label}/x{patient}/visit{shot}/{token}.png",
        "{label}/x{patient}_visit{shot}/{token}.png",
        "{label}/{patient:03d}{token}.png",
        "{label}/day{token[0]}/{token}_x{patient}.png",
        "{label}/ward{shot}/{patient}-{token}.png",
    ],
)
def test_a_patient_is_found_anywhere_in_a_path(make, pattern):
    rows = make.patients(pattern)
    assert make.groups(make.read()) == make.by_patient(rows)


@pytest.mark.parametrize(("alike", "said"), [(True, "look alike and share their label"), (False, "images share their")])
def test_a_column_of_any_name_is_adopted_and_the_summary_says_why(make, alike, said):
    rows = make.patients("{token}.png", alike=alike)
    table = make.sheet(rows, {"file": "{file}", "lesion_id": "L{token}", "kod": "K{patient}", "label": "{label}"})
    dataset = make.read(table)
    assert make.groups(dataset) == make.by_patient(rows)
    assert "The column 'kod' was taken for a patient" in dataset.summary.grouping
    assert said in dataset.summary.grouping


def test_looks_suffice_where_each_image_has_its_own_label(make):
    rows = [row | {"label": "ab"[int(row["token"][0], 16) % 2]} for row in make.patients("e{patient}/v{shot}/scan.png")]
    assert make.groups(make.read(make.sheet(rows, {"file": "{file}", "label": "{label}"}))) == make.by_patient(rows)


@pytest.mark.parametrize("tag", ["StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "AccessionNumber"])
def test_anonymised_dicom_is_grouped_by_its_other_identifiers(make, tag):
    for row in (rows := make.patients("{label}/{token}.dcm")):
        make.dicom(row["file"], row["pixels"], "RGB", PatientID="ANON", **{tag: f"1.2.{row['patient']}"})
    assert make.groups(make.read()) == make.by_patient(rows)


@pytest.mark.parametrize("seed", range(3))
def test_covariates_measurements_batches_and_running_numbers_are_no_patients(make, seed):
    random, rows = np.random.default_rng(seed), make.patients("{label}/IMG_{patient:04d}.png", 240, 1, seed=seed)
    for row in rows:
        ill = row["label"] == "malignant"
        row |= {"years": int(random.normal(40 + 25 * ill, 8)), "day": random.integers(30), "ward": row["patient"] % 5}
        row |= {
            "dose": f"{random.integers(20) + 20 * ill}.5",
            "finer": "abcdefghijklmnopqrstuvwx"[row["patient"] % 12 + 12 * ill],
        }
        Image.fromarray(row["pixels"] // (row["ward"] + 1)).resize((40 + 9 * row["ward"], 40)).save(
            make.path(row["file"])
        )
    columns = {"file": "{file}", "label": "{label}", "alter": "{years}", "day": "{day}", "x": "{ward}"}
    dataset = make.read(make.sheet(rows, columns | {"dose": "{dose}", "finer": "{finer}"}))
    assert dataset.cases.n_groups == 240
    assert [one.code for one in dataset.summary.at("warning")] == ["no-patients"]
    assert any("possible site" in note and "'x'" in note for note in dataset.summary.notes)


def test_a_few_odd_names_do_not_tie_patients_together(make):
    rows = make.patients("{label}/k{patient}_R{shot}.png")
    for row in rows[::9]:
        row["file"] = (
            (make.root / row["file"])
            .rename(make.root / row["file"].replace(".png", "_2.png"))
            .relative_to(make.root)
            .as_posix()
        )
    assert make.groups(make.read()) == make.by_patient(rows)


def test_a_few_patients_who_lie_in_two_batch_folders_stay_whole(make):
    rows = make.patients("{token}.png", count=90)
    for row in rows:
        stray = row["patient"] in (7, 40) and row["shot"] == rows[0]["shot"]
        name = f"batch{row['patient'] // 20 + stray}/{row['patient']:04}_{row['shot']}.png"
        (make.root / row["file"]).rename(make.path(name))
        row["file"] = name
    assert make.groups(make.read(make.sheet(rows, {"file": "{file}", "label": "{label}"}))) == make.by_patient(rows)


def test_numbers_that_start_again_in_each_class_are_different_patients(make):
    rows = make.patients("{token}.png", count=60)
    for row in rows:
        number = len(
            {one["patient"] for one in rows if one["label"] == row["label"] and one["patient"] <= row["patient"]}
        )
        (make.root / row["file"]).rename(make.path(name := f"{row['label']}/{number}_{row['shot']}.png"))
        row["file"] = name
    assert make.groups(make.read()) == make.by_patient(rows)


def test_a_few_large_subfolders_stop_no_run(make):
    make.images(
        *(
            f"{label}/{place}/{label}{n}{place}.png"
            for label in ("benign", "malignant")
            for place in ("oslo", "rome")
            for n in "abcdefghij"
        )
    )
    assert make.read().cases.n_groups == 40


def test_a_few_patients_with_many_slices_stay_whole(make):
    rows = make.patients("{label}/n{patient}/{shot}.png", count=6, each=20)
    assert make.groups(make.read()) == make.by_patient(rows)


def test_the_user_decides_and_is_told_what_that_left_split(make):
    make.patients("{label}/{patient}_{shot}.png")
    dataset = make.read(group="none")
    assert dataset.cases.n_groups == 108
    assert "left split 36 sets of images that share the bracketed part of the file name [00]_0" in " ".join(
        dataset.summary.notes
    )


def test_a_grouping_is_chosen_without_test_labels_and_then_holds_for_the_test_set(make):
    rows = make.patients("{token}.png", count=40)
    columns = {"file": "{file}", "x": "{patient}", "label": "{label}"}
    tested = [row for row in rows if row["patient"] > 36 or (row["patient"], row["shot"]) == (1, 1)]
    table = make.sheet([row for row in rows if row["file"] not in {one["file"] for one in tested}], columns)
    for label in ("{label}", "benign"):
        dataset = make.read(table, make.sheet(tested, columns | {"x": "{patient:03}", "label": label}, "test.csv"))
        assert (dataset.summary.set_aside, dataset.cases.n_groups) == (sorted(row["file"] for row in rows[1:3]), 40)


def test_a_patient_with_one_image_on_each_side_is_found(make):
    rows, columns = make.patients("{token}.png", each=2), {"file": "{file}", "x": "{patient}", "label": "{label}"}
    with pytest.raises(UserError, match="36 of the 36 development images"):
        make.read(make.sheet(rows[::2], columns), make.sheet(rows[1::2], columns, "test.csv"))


def test_new_data_is_grouped_as_the_run_was_although_it_holds_no_evidence(make):
    make.patients("old/{label}/eye{patient}_{shot}.png")
    make.images("new/benign/eye007_9.png", "new/malignant/eye99_1.png")
    old = make.read("old")
    new = read_dataset(
        make.root / "new", DataOptions(), developed=Precedent(old.cases.target, DataOptions(), old.summary, old.inputs)
    )
    assert find_overlap(fingerprints(old, old.cases.rows), new) == {
        "benign/eye007_9.png": ("same group id", ("patient", "eye007"), "eye 7")
    }
