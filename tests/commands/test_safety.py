"""Nothing of the user's is lost, text stays text, and damage ends in a result or a message."""

import csv
import io
import shutil
import tarfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pydicom
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import foldwise
from foldwise.cli.main import main
from foldwise.files import cache_dir, unguard, write
from foldwise.runs.folder import RunFolder
from foldwise.text import fold, is_gap, value_key


@pytest.mark.parametrize(
    ("mine", "command"),
    [
        ("labels.csv", "export {run} --onnx labels.csv"),
        ("model.onnx", "export {run} --onnx model.onnx"),
        ("data/development.csv", "demo --out ."),
        ("data/test.csv", "demo --out ."),
        ("run.json", "tune {data} --out ."),
        ("report.html", "analyze {results} --out ."),
        ("tables/protocols.csv", "analyze {results} --out ."),
    ],
)
def test_no_command_replaces_a_file_of_the_users(mine, command, finished, images, tmp_path, monkeypatch):
    rows = [f"d,m,100,{n},0,{name},0.8,0.7{n}" for n in range(3) for name in ("cv", "holdout")]
    write(tmp_path / "results.csv", "\n".join(["dataset,model,n,subsample,seed,protocol,winning_score,test", *rows]))
    write(tmp_path / "project" / mine, "{}")
    monkeypatch.chdir(tmp_path / "project")
    places = {"run": finished.path, "data": images / "development.csv", "results": tmp_path / "results.csv"}
    assert main(command.format(**places).split()) == 2
    assert [file.read_text() for file in (tmp_path / "project").rglob("*") if file.is_file()] == ["{}"]


def garbled(content, random):
    if random.random() < 0.3:
        return content[: random.integers(len(content) + 1)]
    damaged = np.frombuffer(content, np.uint8).copy()
    damaged[random.integers(min(len(content), random.choice([300, 10**9])), size=random.integers(1, 9))] ^= np.uint8(
        random.integers(1, 256)
    )
    return damaged.tobytes()


def test_a_damaged_cache_changes_no_result(images, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_CACHE", str(tmp_path / "cache"))
    random, estimates = np.random.default_rng(0), []
    for number in range(3):
        estimates.append(
            foldwise.tune(images / "development.csv", tmp_path / str(number), True, **tiny | {"trials": 1}).estimate
        )
        for file in sorted(cache_dir().glob("*/*")):
            content = bytearray(file.read_bytes())
            content[len(content) // 2 :: 7] = bytes(len(content[len(content) // 2 :: 7]))
            file.write_bytes(
                content
                if number and file.suffix != ".crc"
                else garbled(bytes(content), random)
                if not number
                else file.read_bytes()
            )
    assert estimates[0] == estimates[1] == estimates[2]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A small data set in which each kind of file takes part."""
    folder, random = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    pixels = random.integers(0, 256, (12, 16, 16, 3), np.uint8)
    names = [f"{number}.{suffix}" for number, suffix in enumerate(["png", "jpg", "tif", "webp", "bmp", "dcm"] * 2)]
    for name, picture in zip(names, pixels, strict=True):
        if name.endswith("dcm"):
            file = pydicom.Dataset()
            file.SOPClassUID, file.PatientID = pydicom.uid.SecondaryCaptureImageStorage, name
            file.set_pixel_data(picture, "RGB", 8)
            file.save_as(folder / name, enforce_file_format=True)
        else:
            Image.fromarray(picture).save(folder / name)
    rows = [["image", "patient", "label"], *([name, f"p{row}", "xé"[row % 2]] for row, name in enumerate(names))]
    for name, encoding in (("t.csv", "utf-8"), ("t.txt", "utf-16")):
        (folder / name).write_text("\n".join(map(",".join, rows)), encoding)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "t.xlsx")
    for name, save in (("a.npz", np.savez), ("b.npz", np.savez_compressed)):
        save(folder / name, train_images=pixels, train_labels=np.arange(12) % 2)
    for name, mode in (("s.tar", "w"), ("s.tar.gz", "w:gz")):
        with tarfile.open(folder / name, mode) as archive:
            for number in range(5):
                archive.add(folder / names[number], names[number])
                label = tarfile.TarInfo(f"{number}.cls")
                label.size = 1
                archive.addfile(label, io.BytesIO(b"%d" % (number % 2)))
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "t.csv",
        "t.txt",
        "t.xlsx",
        "a.npz",
        "b.npz",
        "s.tar",
        "s.tar.gz",
        "0.png",
        "1.jpg",
        "2.tif",
        "3.webp",
        "4.bmp",
        "5.dcm",
    ],
)
def test_a_garbled_file_gives_a_result_or_a_message(samples, name, tmp_path):
    data, random, results = shutil.copytree(samples, tmp_path / "data"), np.random.default_rng(0), 0
    target = data / ("t.csv" if name[0].isdigit() else name)
    assert foldwise.check(target, folds=2).ready
    for _ in range(30):
        (data / name).write_bytes(garbled((samples / name).read_bytes(), random))
        with suppress(foldwise.UserError):
            results += foldwise.check(target, folds=2).ready
    assert results < 30


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff"), min_size=1, max_size=6)
TEXTS = (
    TEXTS | st.sampled_from(["None", "True", "007", "1e3", "=1+1", "<b>", "$a_b$", "a\rb", 'a"b', "{x}", "inf"])
).filter(lambda text: text == text.strip() == unguard(text) and not is_gap(text))


@settings(max_examples=3)
@example(["None", "=A1", "a\rb"], ["007", "nan x", "'q"])
@given(*[st.lists(TEXTS, min_size=3, max_size=3, unique_by=(value_key, fold))] * 2)
def test_any_text_survives_a_whole_run(images, tiny, tmp_path_factory, classes, texts):
    folder = tmp_path_factory.mktemp("text")
    source = pd.read_csv(images / "development.csv")["image"][:27]
    ids = [f"{texts[row % 3].translate({47: '_', 92: '_'})}x{row}.jpg".lstrip(".~") for row in range(27)]
    rows = [(name, f"{texts[row % 3]}" + "x" * (row // 3), classes[row % 3]) for row, name in enumerate(ids)]
    for image, name in zip(source, ids, strict=True):
        shutil.copy(images / image, folder / name)
    with (folder / "t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "patient", "label"), *rows])
    run = foldwise.tune(folder / "t.csv", folder / "run", True, subgroup="label", **tiny | {"trials": 1})
    stored = RunFolder(run.path).table("calibrated_predictions.csv").set_index("id")
    assert stored["label"].to_dict() == {name: label for name, _, label in rows}
    assert set(stored["group"]) <= {group for _, group, _ in rows}
    assert (run.path / "report.html").exists()


def test_a_shortcut_that_rivals_the_model_stands_beside_the_estimate(images, tiny, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    for name in pd.read_csv(data / "development.csv").query("diagnosis == 'malignant'")["image"]:
        Image.open(data / name).resize((40, 40)).save(data / name, quality=92)
    run = foldwise.tune(data / "development.csv", tmp_path / "run", True, **tiny | {"trials": 1})
    first = run.result.shortcuts[0]
    assert (first.name, first.value, first.adjusted, first.rivals) == ("image size and shape", 1, None, True)
    first_screen = (run.path / "report.html").read_text().partition("<nav")[0]
    for text in ("\n".join(repr(run).splitlines()[:3]), first_screen, (run.path / "methods.md").read_text()):
        assert "told from image size and shape alone" in text
        assert "cannot be told apart" in text


def test_an_option_that_is_left_out_keeps_its_stored_value(finished, images, tmp_path):
    folder = shutil.copytree(finished.path, tmp_path / "run")
    again = foldwise.tune(images / "development.csv", folder, True, specificity=0.6, workers=1)
    assert (again.estimate, again.result.fits) == (finished.estimate, finished.result.fits)
    assert again.result.threshold != finished.result.threshold


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sex", "sensitivity": 0.9}, "Name it with --positive"),
        ({"label": "sex", "metric": "average_precision"}, "Name it with --positive"),
        ({"label": "site", "specificity": 0.9}, "need two classes"),
        ({"space": {"penalty": -1}}, "Cannot search penalty"),
        ({"model": "resnet19"}, "timm has no model"),
        ({"test": "development.csv"}, "share a patient"),
    ],
)
def test_check_names_what_stops_tune(images, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(images)
    checked = foldwise.check("development.csv", **options)
    assert not checked.ready
    assert message in checked.facts["problems"][0]
    with pytest.raises(foldwise.UserError, match=message):
        foldwise.tune("development.csv", tmp_path, True, workers=1, **options)


def test_the_forecast_is_wider_for_few_sites_and_for_one_holdout(images):
    def width(**options):
        interval = foldwise.check(images / "development.csv", **options).facts["expected_interval"]
        return interval["high"] - interval["low"]

    assert min(width(site="site"), width(protocol="holdout")) > 1.3 * width()
