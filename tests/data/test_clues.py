import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import foldwise


def marked(picture):
    ImageDraw.Draw(picture).rectangle((1, 1, 4, 3), "white")
    return picture


def exif(**tags):
    found = Image.Exif()
    found.update({int(number[1:]): value for number, value in tags.items()})
    return {"exif": found}


@pytest.mark.parametrize(
    ("name", "edit", "suffix", "options"),
    [
        ("image size and shape", lambda picture: picture.resize((44, 44)), "jpg", {}),
        ("file format and compression", None, "png", {}),
        ("file format and compression", None, "jpg", {"quality": 90}),
        ("borders and padding", lambda picture: ImageOps.expand(picture, 5, "grey").resize((48, 40)), "png", {}),
        ("brightness and colour outside the subject", marked, "jpg", {}),
        ("the camera (EXIF)", None, "jpg", exif(t272="Dermlite")),
        ("the date of the image", None, "jpg", exif(t306="2021:03:04 10:00:00")),
        (None, None, "jpg", {}),
    ],
)
def test_check_finds_what_sets_one_class_apart(make, name, edit, suffix, options):
    for number in range(40):
        make.picture().save(make.path(f"a/{2 * number}.jpg"))
        (edit or Image.Image.copy)(make.picture()).save(make.path(f"b/{2 * number + 1}.{suffix}"), **options)
    found = {one["name"]: one["value"] for one in foldwise.check(make.root).facts["shortcuts"]}
    assert found[name] > 0.95 if name else not found


@pytest.mark.parametrize(
    ("name", "tag", "values"),
    [
        ("the device (DICOM)", "Manufacturer", ("GE", "Siemens")),
        ("the view (DICOM)", "ViewPosition", ("AP", "PA")),
        ("the date of the image", "StudyDate", ("20150101", "20200401")),
    ],
)
def test_dicom_tags_are_tried(make, name, tag, values):
    for number in range(80):
        make.dicom(f"{'ab'[number % 2]}/{number}.dcm", **{tag: values[(number + (number < 6)) % 2]})
    assert [one["name"] for one in foldwise.check(make.root).facts["shortcuts"]] == [name]


def test_a_hospital_is_a_shortcut_and_another_variable_only_a_hint(make):
    noise = np.random.default_rng(0).random(100) < 0.1
    table = make.table(
        "image,label,hospital,smoker",
        *(f"i{n},{n % 2},h{(n + noise[n]) % 2},{(n + noise[-n]) % 2}" for n in range(100)),
    )
    facts = foldwise.check(table).facts
    assert [one["name"] for one in facts["shortcuts"]] == ["the column 'hospital'"]
    assert (facts["n_groups"], facts["problems"]) == (100, [])
    assert any("goes with the column 'smoker'" in note for note in facts["notes"])
