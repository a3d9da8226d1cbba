import re

import pytest

from foldwise.data import classes
from foldwise.errors import UserError
from foldwise.targets.polarity import positive_of


def table(make, *names, name="labels.csv"):
    return make.table("image,label", *(f"{name[0]}{row},{label}" for row, label in enumerate(names)), name=name)


@pytest.mark.parametrize(
    "names",
    [
        ("normal", "abnormal"),
        ("other", "malignant"),
        ("No finding", "Effusion"),
        ("non-tumour", "glioma"),
        ("FALSE", "TRUE"),
        ("0", "1"),
        ("1", "2"),
        ("-1", "2", "10"),
        ("grade 2", "Grade 9", "grade 10"),
    ],
)
def test_classes_are_sorted_and_the_evidently_positive_one_is_last(make, names):
    dataset = make.read(table(make, *names[::-1]))
    assert dataset.cases.classes == names
    assert any(note.startswith(f"{names[1]!r} counts as") for note in dataset.summary.notes) == (len(names) == 2)


@pytest.mark.parametrize(
    "pair",
    [
        *("CT_NonCOVID/CT_COVID", "Uninfected/Parasitized", "-/+", "HPV-/HPV+", "-ve/+ve", "healthy/unhealthy"),
        *("normal/not normal", "no_DR/DR", "notumor/glioma", "tumour-free/tumour", "sans fracture/fracture"),
        *("gutartig/bösartig", "bénin/mélanome", "nonresponder/responder", "N/Y", "asymptomatic normal/stroke"),
    ],
)
def test_names_that_settle_the_positive_class(pair):
    negative, positive = pair.split("/")
    assert positive_of(negative, positive) == positive_of(positive, negative) == positive


@pytest.mark.parametrize(
    "pair", ["cat/dog", "1/2", "A/B", "valid/invalid", "typical/atypical", "tumour A/tumour B", "AK/BCC"]
)
def test_names_that_do_not(pair):
    assert positive_of(*pair.split("/")) is None


@pytest.mark.parametrize("joint", ["|", "; ", "+", " & ", "/", " "])
def test_a_cell_with_several_findings_is_positive_for_each(make, joint):
    dataset = make.read(table(make, "No Effusion", "Effusion", f"Mass{joint}Effusion", "Mass"), positive="effusion")
    assert list(dataset.cases.labels) == [0, 1, 1, 0]
    assert "mentions" not in make.codes(dataset)


def test_a_label_that_only_mentions_the_finding_is_pointed_out(make):
    assert "mentions" in make.codes(make.read(table(make, "Effusion", "Mass with Effusion"), positive="effusion"))


def test_one_hot_columns_are_the_label_among_other_ticks(make):
    rows = ("a,1,1.0,0.0,0.0,0", "b,1,0.0,1.0,0.0,0", "c,0,0.0,0.0,1.0,0", "d,0,1.0,0.0,0.0,0", "e,0,0.0,1.0,0.0,0")
    dataset = make.read(make.table("image,male,MEL,NV,BCC,UNK", *rows))
    assert make.labels(dataset) == {"a": "MEL", "b": "NV", "c": "BCC", "d": "MEL", "e": "NV"}


def test_positive_makes_the_task_binary(make):
    dataset = make.read(table(make, "mel", "nv", "BCC"), positive="bcc,MEL")
    assert (dataset.cases.classes, list(dataset.cases.labels)) == (("negative", "positive"), [1, 0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "3"}, "unknown to the data: 3"),
        ({"positive": "0,1,2"}, "no image is negative"),
        ({"classes": "a,b"}, "also has 2"),
        ({"classes": "a,b,A"}, "different name"),
        ({"label": "dx"}, "--label dx: there is no such column"),
        ({"model": ("0", "1")}, "unknown to the model: 2"),
    ],
)
def test_options_that_do_not_fit_the_labels_are_refused(make, options, message):
    with pytest.raises(UserError, match=message):
        make.read(table(make, 0, 1, 2), **options)


@pytest.mark.parametrize("gap", ["n/a", "N.A.", "NA", "#N/A", "#NV", "?", "-", "--", "(missing)", "k.A."])
@pytest.mark.parametrize("options", [{}, {"positive": "1"}])
def test_a_gap_is_no_class_and_no_negative(make, gap, options):
    with pytest.raises(UserError, match=f"'{re.escape(gap)}' for row 4"):
        make.read(table(make, 0, 1, gap), **options)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("0", "1", "NA"), {"keep_label": "na"}),
        (("+", "++", "-"), {}),
        (("Mild", "None", "Severe"), {}),
        (("?", "x"), {}),
    ],
)
def test_what_only_looks_like_a_gap_is_a_class(make, names, options):
    assert make.read(table(make, *names), **options).cases.classes == names


def test_a_misspelt_test_class_does_not_become_negative(make):
    with pytest.raises(UserError, match="unknown to the development data: melanoma"):
        make.read(table(make, "mel", "nv"), table(make, "melanoma", name="test.csv"), positive="mel")


def test_new_data_is_matched_to_a_models_classes_by_name(make):
    assert list(make.read(table(make, "C", "c"), model=("a", "b", "c")).cases.labels) == [2, 2]
    binary = {"model": ("negative", "positive"), "positive": "mel,bcc"}
    assert list(make.read(table(make, "mel", "nv"), **binary).cases.labels) == [1, 0]
    assert list(make.read(table(make, "positive", "negative"), **binary).cases.labels) == [1, 0]


def test_too_many_classes_are_refused(make, monkeypatch):
    monkeypatch.setattr(classes, "MAX_CLASSES", 2)
    with pytest.raises(UserError, match="limit is 2 classes"):
        make.read(table(make, 0, 1, 2))
