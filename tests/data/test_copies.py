import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from foldwise.data import find_overlap, fingerprints, write_demo
from foldwise.data.copies import families
from foldwise.data.copies.prints import PRINT, shrink, take_print

EDITS = {
    "mirror": ImageOps.mirror,
    "quarter turn": lambda picture: picture.rotate(90, expand=True),
    "15 degrees": lambda picture: picture.rotate(15),
    "40 degrees on white": lambda picture: picture.rotate(-40, expand=True, fillcolor="white"),
    "crop": lambda picture: picture.crop((18, 3, 125, 83)),
    "contrast": lambda picture: ImageEnhance.Contrast(picture).enhance(1.6),
    "gamma": lambda picture: picture.point(lambda value: 255 * (value / 255) ** 2),
    "grey": lambda picture: picture.convert("L"),
    "squashed": lambda picture: picture.resize((60, 120)),
    "squashed and turned": lambda picture: picture.resize((60, 120)).rotate(90, expand=True),
    "padded": lambda picture: ImageOps.pad(picture, (128, 128)),
    "several": lambda picture: ImageOps.flip(picture.rotate(8).crop((10, 8, 118, 88))).convert("L"),
}
HARD = ("40 degrees on white", "several")


def linked(pictures):
    return families(np.array([take_print(picture, shrink(picture)) for picture in pictures], PRINT)).tolist()


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_is_seen_through(make, edit):
    originals, copies = [make.photograph() for _ in range(30)], []
    for picture in originals[:12]:
        EDITS[edit](picture).save(file := io.BytesIO(), "JPEG")
        copies.append(Image.open(file))
    found = np.array(linked(originals + copies))
    missed = found[30:] == np.arange(30, 42)
    assert list(found[:30]) == list(range(30))
    assert (missed | (found[30:] == np.arange(12))).all()
    assert missed.sum() <= (3 if edit in HARD else 0)


def test_the_frames_of_a_video_are_linked_through_their_neighbours(make):
    scenes = [make.photograph(size=(200, 120)) for _ in range(8)]
    frames = [scene.crop((6 * step, step, 6 * step + 128, step + 96)) for scene in scenes for step in range(12)]
    assert linked(frames) == [row // 12 * 12 for row in range(96)]


@pytest.mark.parametrize("grain", [2, 6])
def test_distinct_parts_that_share_a_strong_pattern_are_no_copies(make, grain):
    random, pattern = np.random.default_rng(0), np.asarray(make.photograph().convert("L"))
    parts = [Image.fromarray((pattern + random.normal(0, grain, pattern.shape)).astype(np.uint8)) for _ in range(40)]
    assert linked([*parts, parts[3]]) == [*range(40), 3]


def halve(picture, path):
    picture.resize((picture.width // 2, picture.height // 2)).save(path, quality=70)


def test_planted_copies_are_found_among_lookalikes(make):
    write_demo(make.root, patients=60, test_patients=1, size=128, seed=3)
    with (make.root / "development.csv").open() as file:
        rows = [(row["image"], row["diagnosis"]) for row in csv.DictReader(file)]
    planted = [(image, f"copies/{number}.jpg") for number, (image, _) in enumerate(rows[::5])]
    for image, copy in planted:
        with Image.open(make.root / image) as picture:
            halve(picture, make.path(copy))
    rows += [(copy, "benign") for _, copy in planted]
    dataset = make.read(make.text("all.csv", "image,label\n" + "\n".join(map(",".join, rows))), group="none")
    assert set(map(frozenset, dataset.summary.duplicates)) == set(map(frozenset, planted))
    conflicting = [pair for pair in planted if dict(rows)[pair[0]] == "malignant"]
    assert set(map(frozenset, dataset.summary.conflicts)) == set(map(frozenset, conflicting)) != set()
    assert dataset.cases.n_groups == len(rows) - len(planted)


def test_an_export_of_a_dicom_is_a_copy_although_its_contrast_differs(make):
    pixels = np.asarray(make.picture(size=(128, 128)).convert("L")) // 2 + 30
    make.dicom("a/scan.dcm", pixels)
    halve(Image.fromarray(pixels), make.path("b/scan.jpg"))
    assert make.read().cases.n_groups == 1


def test_a_shared_frame_or_shape_is_no_copy(make):
    framed = []
    for _ in range(10):
        picture = make.picture(size=(96, 96)).convert("L").point(lambda value: 120 + value // 6)
        ImageDraw.Draw(picture).rectangle((0, 0, 95, 95), outline=0, width=14)
        framed.append(picture)
    discs = [Image.new("RGB", (96, 96)) for _ in range(2)]
    for picture, colour in zip(discs, ("red", "blue"), strict=True):
        ImageDraw.Draw(picture).ellipse((20, 20, 70, 70), colour)
    blanks = [Image.new("L", (96, 96), value) for value in (0, 90, 200)]
    assert linked(framed + discs + blanks) == list(range(15))


def test_stored_fingerprints_recognise_patients_and_pictures_but_not_names(make):
    make.picture(1, (128, 128)).save(make.path("old/a.png"))
    make.images("old/b.png", "new/same.png", seed=2)
    halve(make.picture(1, (128, 128)), make.path("new/small.jpg"))
    make.images("old/c.png", "old/unused.png", "new/a.png", "new/visit.png")
    old = make.read(make.text("old/t.csv", "image,patient,label\na,p1,x\nb,p2,y\nc,p3,x\nunused,q1,y\n"))
    new = make.read(make.text("new/t.csv", "image,subject_id,label\na,q1,x\nsame,q2,y\nsmall,q3,x\nvisit,P3,y\n"))
    np.savez(make.path("prints.npz"), **fingerprints(old, np.arange(3)))
    with np.load(make.path("prints.npz")) as stored:
        kinds = {name: overlap.kind for name, overlap in find_overlap(stored, new).items()}
    assert kinds == {"same": "identical picture", "small": "near copy", "visit": "same group id"}
