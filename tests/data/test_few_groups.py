"""Few slides, stated patients against evidence, and groups that only the order shows."""

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import foldwise
from foldwise.errors import UserError

TARGETS = {
    "classes": ({"label": "{label}"}, {}),
    "measurement": ({"label": "{value}"}, {"task": "regression"}),
    "labels": (
        {f"s{index}": f"{{signs[{index}]}}" for index in range(5)},
        {"label": [f"s{index}" for index in range(5)]},
    ),
}


def add_targets(rows):
    for row in rows:
        rng = np.random.default_rng(row["patient"])
        row |= {"value": round(rng.normal(50, 10), 1), "signs": (rng.random(5) < 0.4).astype(int)}
    return rows


def measure_unsplit_share(dataset, rows):
    """Return the share of patients whose images are all in one group."""
    groups = dict(zip(dataset.ids, dataset.cases.groups, strict=True))
    table = pd.DataFrame({"patient": row["patient"], "group": groups[row["file"]]} for row in rows)
    return table.groupby("patient")["group"].nunique().eq(1).mean()


def rename_files(make, rows, pattern):
    for index, row in enumerate(rows):
        name = pattern.format(index=index, **row)
        (make.root / row["file"]).rename(make.path(name))
        row["file"] = name
    return rows


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("count", "each"), [(8, 12), (40, 3)])
def test_unnamed_patients_are_found_for_every_target(make, target, count, each):
    columns, options = TARGETS[target]
    rows = add_targets(make.patients("K{patient}_{token}.png", count, each))
    dataset = make.read(make.sheet(rows, {"file": "{file}"} | columns), **options)
    assert make.groups(dataset) == make.by_patient(rows)


@pytest.mark.parametrize(
    "column", ["slide_id", "Slide", "WSI name", "SeriesInstanceUID", "study no", "accession_number"]
)
def test_a_named_slide_is_whole_without_any_evidence(make, column):
    rows = make.patients("{token}.png", count=3, each=8, alike=False)
    rows = [row | {"label": row["shot"] % 2} for row in rows]
    table = make.sheet(rows, {"file": "{file}", column: "S{patient}", "label": "{label}"})
    assert make.groups(make.read(table)) == make.by_patient(rows)


def test_a_few_patients_who_are_numbered_class_by_class_are_found(make):
    rows = [row | {"label": int(row["patient"] > 4)} for row in make.patients("K{patient}_{token}.png", 8, 12)]
    assert make.groups(make.read(make.sheet(rows, {"file": "{file}", "label": "{label}"}))) == make.by_patient(rows)


def test_a_slide_in_a_name_or_a_few_dicom_series_are_whole_without_any_evidence(make):
    rows = make.patients("names/{label}/{token}_slide-{patient}.png", count=4, each=6, alike=False)
    assert make.read("names").cases.n_groups == 4
    for row in rows:
        make.dicom(f"tags/{row['label']}/{row['token']}", PatientID="ANON", SeriesInstanceUID=f"1.2.{row['patient']}")
    assert make.read("tags").cases.n_groups == 4


@pytest.mark.parametrize("pattern", ["{label}/patient{patient}/study{shot}.png", "{label}/K{patient}_series{shot}.png"])
def test_a_counter_of_each_patients_examinations_joins_no_patients(make, pattern):
    rows = make.patients(pattern)
    assert make.groups(make.read()) == make.by_patient(rows)


def test_a_dicom_patient_name_groups_images_and_reaches_no_output(make):
    for row in make.patients("{label}/{token}.dcm", count=6):
        make.dicom(row["file"], PatientID="ANON", PatientName=f"Surname{row['patient']}^Given")
    dataset = make.read()
    assert dataset.cases.n_groups == 6
    assert "surname" not in (" ".join(dataset.group_names) + dataset.summary.model_dump_json()).lower()


def test_evidence_never_joins_stated_patients_but_a_copy_does(make):
    rows = make.patients("K{patient}_{token}.png", count=30, each=4)
    columns = {"file": "{file}", "patientid": "{patient}-{half}", "url": "u{patient}", "label": "{label}"}
    table = make.sheet([row | {"half": row["shot"] % 2} for row in rows], columns)
    assert make.read(table).cases.n_groups == 60
    make.images(rows[0]["file"], rows[-1]["file"], seed=1)
    assert make.read(table).cases.n_groups == 59


def test_a_part_of_a_name_is_shown_by_an_example_that_the_report_masks(make):
    make.patients("{label}/Scan-Q{patient:03}-{shot}.png")
    summary = make.read().summary
    assert "Scan-[Q000]-0" in summary.grouping
    assert "Q001" not in summary.grouping
    assert "For example: Scan-[Q001]-1." in summary.grouping_with_examples


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "pattern", ["tile{index:04}.png", "{label}/{index}.png", "{label}_{index}.png", "{token}.png"], ids=str
)
def test_runs_of_the_order_keep_patients_whole(make, target, pattern):
    columns, options = TARGETS[target]
    rows = rename_files(make, add_targets(make.patients("{token}.png", count=16, each=10)), pattern)
    listed = rows if pattern == "{token}.png" else sorted(rows, key=lambda row: row["token"])
    dataset = make.read(make.sheet(listed, {"file": "{file}"} | columns), **options)
    assert measure_unsplit_share(dataset, rows) >= 0.85
    assert 5 <= dataset.cases.n_groups <= 16
    assert [finding.code for finding in dataset.summary.at("warning")] == ["runs"]


def test_classes_that_share_a_numbering_are_cut_once(make):
    rows = make.patients("{token}.png", count=20, each=10)
    rows = rename_files(
        make, [row | {"label": "ab"[int(row["token"][0], 16) % 2]} for row in rows], "{label}/{index}.png"
    )
    assert measure_unsplit_share(make.read(), rows) >= 0.75


def test_distant_copies_do_not_chain_runs_together(make):
    rows = rename_files(make, make.patients("{token}.png", count=30, each=6), "{label}/{index}.png")
    for index in range(0, 90, 6):
        make.images(rows[index]["file"], rows[-1 - index]["file"], seed=index)
    assert make.read().cases.n_groups >= 10


@pytest.mark.parametrize("seed", range(3))
def test_an_order_without_meaning_is_not_cut(make, seed):
    rename_files(make, make.patients("{token}.png", count=120, each=1, seed=seed), "{label}/{index}.png")
    assert make.read().cases.n_groups == 120


def test_a_trimmed_clip_stays_with_its_original(make):
    for index in range(8):
        scene = make.photograph(size=(400, 64))
        frames = [scene.crop((5 * step, 0, 5 * step + 64, 64)) for step in range(60)]
        for name, excerpt in (("whole", frames), ("trimmed", frames[25:55])):
            with av.open(
                str(
                    make.path(f"{'ab'[index % 2]}/{name}{np.random.default_rng([index, len(name)]).bytes(6).hex()}.mp4")
                ),
                "w",
            ) as file:
                stream = file.add_stream("mpeg4", rate=10, width=64, height=64, bit_rate=500_000)
                for frame in [*map(av.VideoFrame.from_image, excerpt), None]:
                    file.mux(stream.encode(frame))
    assert np.bincount(make.read().cases.groups).tolist() == [2] * 8


def test_a_few_decimal_labels_are_not_taken_for_classes(make):
    table = make.sheet(add_targets(make.patients("{token}.png", 8)), {"file": "{file}", "label": "{value}"})
    with pytest.raises(UserError, match="--task regression"):
        make.read(table)


def test_distinct_patients_ignores_ids_and_still_finds_pictures(make):
    development = make.table("image,patient,label", *(f"d{index},{index},{index % 2}" for index in range(12)))
    Image.open(make.path("d5.png")).save(make.path("t0.png"))
    test = make.table(
        "image,patient,label", *(f"t{index},ANON{index},{index % 2}" for index in range(4)), name="test.csv"
    )
    with pytest.raises(UserError, match="--distinct-patients"):
        make.read(development, test)
    assert make.read(development, test, distinct_patients=True).summary.set_aside == ["d5"]


def test_pairs_that_only_the_order_shows_stay_whole(make):
    rows = rename_files(make, make.patients("{token}.png", count=50, each=2), "{label}/{index}.png")
    assert measure_unsplit_share(make.read(), rows) >= 0.9


def test_the_order_does_not_override_stated_lesions(make):
    rows = make.patients("{token}.png", count=16, each=10)
    rows = [row | {"half": row["shot"] % 2} for row in rename_files(make, rows, "{index}.png")]
    table = make.sheet(rows, {"file": "{file}", "lesion_id": "{patient}-{half}", "label": "{label}"})
    assert make.read(table).cases.n_groups == 32


def test_sites_in_order_are_no_patients_and_their_shortcut_is_reported(make):
    rows = make.patients("{token}.png", count=320, each=1)
    for index, row in enumerate(rows):
        row |= {"site": index // 40, "label": int(index % 10 > 0) ^ (index // 40 % 2)}
        Image.open(make.path(row["file"])).resize((40 + 20 * (row["site"] % 2) + row["site"], 40)).save(
            make.path(row["file"])
        )
    rows = rename_files(make, rows, "H{site}_{index}.png")
    table = make.sheet(rows, {"file": "{file}", "x": "{site}", "label": "{label}"})
    facts = foldwise.check(table, label="label", site="x").facts
    assert "image size and shape" in [shortcut["name"] for shortcut in facts["shortcuts"]]
    assert facts["n_groups"] == 320


def test_a_shortcut_is_reported_although_runs_are_held_out(make):
    rows = rename_files(make, make.patients("{token}.png", count=16, each=10), "{label}/{index}.png")
    for path in (make.path(row["file"]) for row in rows if row["label"] == "benign"):
        Image.open(path).resize((60, 40)).save(path)
    facts = foldwise.check(make.root).facts
    assert (facts["n_groups"] <= 16, facts["shortcuts"][0]["name"]) == (True, "image size and shape")
