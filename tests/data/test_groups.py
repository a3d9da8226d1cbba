import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.data.grouping.ids import kind_of, spelled_alike
from foldwise.errors import UserError

ROWS = ("a,p1,l1,x", "b,p1,l2,y", "c,p2,l2,x", "d,p3,l3,y")


def test_only_plain_names_make_groups():
    assert all(map(kind_of, ["Patient ID", "nih_patient_id", "subject", "lesion_id", "patientId", "MRN"]))
    assert not any(map(kind_of, ["patient_age", "lesion_type", "outpatient", "image_id", "PatientSex"]))


def test_groupings_combine_by_default_and_yield_to_the_user(make):
    table = make.table("image,patient,lesion_id,label", *ROWS)
    dataset = make.read(table)
    assert make.groups(dataset) == [["a", "b", "c"], ["d"]]
    assert "'lesion_id' or the column 'patient'" in dataset.summary.grouping
    assert make.read(table, group="none").cases.n_groups == 4
    chosen = make.read(table, group="Lesion ID")
    assert list(chosen.group_names) == ["l1", "l2", "l2", "l3"]
    assert any("left split 1 set of images that share the column 'patient'" in note for note in chosen.summary.notes)


def test_equal_numbers_in_different_columns_do_not_link(make):
    dataset = make.read(make.table("image,patient,subject,label", "a,1,2,x", "b,2,1,y"))
    assert dataset.cases.n_groups == 2


def test_dicom_patients_are_groups_and_tags_are_columns(make):
    for number, (patient, sex) in enumerate([("P1", "F"), ("P1", "F"), ("P2", "M"), ("", "")]):
        make.dicom(f"{'ab'[number % 2]}/1.2.{number}", PatientID=patient, PatientSex=sex)
    for _ in ("cold", "cached"):
        dataset = make.read(subgroup="PatientSex")
        assert list(dataset.group_names) == ["P1", "P1", "P2", "b/1.2.3"]
        assert list(dataset.columns["PatientSex"]) == ["F", "F", "M", "unknown"]


def test_one_id_on_every_file_is_no_patient(make):
    for number in range(4):
        make.dicom(f"{'ab'[number % 2]}/{number}.dcm", PatientID="ANON")
    dataset = make.read()
    assert dataset.cases.n_groups == 4
    assert any("placeholder" in note for note in dataset.summary.notes)
    with pytest.raises(UserError, match="--group cannot work"):
        make.read(group="PatientID")


@pytest.fixture
def development(make):
    rows = (f"d{row:02},p{row // 2},{'xy'[row % 2]},{'NS'[row // 20]}" for row in range(40))
    return make.table("image,patient_id,label,site", *rows)


def test_development_images_that_touch_the_test_set_are_set_aside(make, development):
    make.images("d10.png", "t1.png", seed=5)
    test = make.table("image,Subject,label", "t0,P0,x", "t1,q1,y", name="test.csv")
    dataset = make.read(development, test, site="site")
    assert dataset.summary.set_aside == ["d00", "d01", "d10", "d11"]
    assert not set(dataset.summary.set_aside) & set(dataset.ids)
    assert not set(dataset.cases.groups[dataset.is_test]) & set(dataset.cases.groups[~dataset.is_test])
    assert set(dataset.cases.blocks[~dataset.is_test]) == {"N", "S"}
    assert not dataset.summary.ignored


def test_an_overlap_of_over_a_tenth_stops_and_names_the_images(make, development):
    test = make.table("image,patient_id,label", "t0,p0,x", "t1,p1,y", "t2,p2,y", name="test.csv")
    with pytest.raises(UserError, match=r"6 of the 40 .* d00, d01, d02, d03, d04, d05"):
        make.read(development, test)
    assert len(make.read(development, test, drop_overlap=True).summary.set_aside) == 6


@pytest.mark.parametrize("spelling", ["p7", "7", "7.0", "0007", "P-007", "P 7", "7;00"])
def test_a_patient_is_known_in_the_test_set_under_any_spelling(make, development, spelling):
    make.images("t0.png", "t1.png")
    test = make.text("test.csv", f"image\tSubject\tlabel\nt0\t{spelling.replace(';', ',')}\tx\nt1\tq7x\ty\n")
    assert make.read(development, test).summary.set_aside == ["d14", "d15"]


def test_spellings_are_one_patient_and_prefixes_are_several(make):
    ids = ["7", "7.0", "0007", "P-007", "A-008", "B-008", "a8", "1.2", "1.20", "12"]
    dataset = make.read(make.table("image,patient,label", *(f"i{row},{id_},{row % 2}" for row, id_ in enumerate(ids))))
    assert list(dataset.cases.groups) == [0, 0, 0, 0, 1, 2, 1, 3, 4, 5]


@given(st.integers(0, 10**9), st.sampled_from(["{}", "{:012}", "{}.0", "P-{:04}", "{:,}", " {} "]))
def test_any_number_is_itself_however_it_is_written(number, form):
    assert list(spelled_alike(np.array([str(number), form.format(number), str(number + 1)], object))) == [0, 0, 2]


@pytest.mark.parametrize("gap", ["", "unknown", "n/a", "-", "tuntematon", "-1"])
def test_images_without_a_patient_stop_the_run_until_the_user_decides(make, gap):
    table = make.table(
        "image,lesion_id,label", *(f"i{row:02},{f'L{row // 2}' if row < 24 else gap},{row % 2}" for row in range(30))
    )
    with pytest.raises(UserError, match=r"'lesion_id' is .* row 26.*--unknown-patients"):
        make.read(table)
    alone, dropped = (make.read(table, unknown_patients=way) for way in ("alone", "drop"))
    assert (alone.cases.n_groups, [one.code for one in alone.summary.at("warning")]) == (18, ["patientless"])
    assert (len(dropped.ids), len(dropped.summary.ids("patientless")), dropped.summary.at("warning")) == (24, 6, [])


def test_a_gap_in_a_lesion_is_no_matter_where_the_patient_is_known(make):
    assert make.read(make.table("image,patient,lesion_id,label", "a,1,,x", "b,1,l1,y", "c,2,l2,x")).cases.n_groups == 2


def test_a_test_set_of_one_patient_still_overlaps(make, development):
    make.images("new/x/p3/1.png", "new/x/p3/2.png")
    assert make.read(development, "new", label="label").summary.set_aside == ["d06", "d07"]


def test_a_test_set_without_patients_is_said_to_be_unchecked(make, development):
    dataset = make.read(development, make.classes("new/", "xy"), group="patient_id", label="label")
    assert any("unchecked" in note for note in dataset.summary.notes)


def test_test_labels_change_nothing_else(make, development):
    first, second = (
        make.read(development, make.table("image,label", f"t0,{one}", f"t1,{two}", name="test.csv"))
        for one, two in ("xy", "YY")
    )
    assert (list(first.ids), list(first.cases.groups)) == (list(second.ids), list(second.cases.groups))
    assert first.cases.classes == second.cases.classes
    assert list(np.flatnonzero(first.cases.labels != second.cases.labels)) == [40]


def test_equal_names_in_two_sets_stay_distinct(make):
    dataset = make.read(make.classes("old/"), make.classes("new/"))
    assert len(set(dataset.ids)) == len(set(dataset.group_names)) == dataset.cases.n_groups == 12


def test_a_test_table_finds_its_own_images_before_their_namesakes(make):
    make.images("old/pictures/a.png", "old/pictures/b.png", "new/a.png")
    tables = make.text("old/t.csv", "image,label\na,x\nb,y\n"), make.text("new/t.csv", "image,label\na,y\n")
    assert make.read(*tables, images=make.root / "old/pictures").views[-1][0].source.path.endswith("new/a.png")
