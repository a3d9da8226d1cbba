import gzip
import io
import json
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

from foldwise.data import BadImages, Inputs, load_image, read_unlabelled
from foldwise.data.preprocessing import AUDIT_PREPROCESSING
from foldwise.errors import UserError
from foldwise.settings import DataOptions


def test_clutter_is_ignored_and_listed(make):
    make.classes()
    make.images(".ipynb_checkpoints/a.png", "cat/._cat0.png", "__MACOSX/cat/b.png")
    make.text("dog/Thumbs.db", "x")
    make.text("README", "Our scans")
    dataset = make.read()
    assert dataset.cases.counts == {"cat": 3, "dog": 3}
    assert dataset.summary.ignored == [".ipynb_checkpoints", "README", "__MACOSX", "cat/._cat0.png", "dog/Thumbs.db"]


@pytest.mark.parametrize("above", ["", "unpacked/"])
def test_val_joins_development_and_test_may_lack_a_class(make, above):
    make.classes(f"{above}train/", ("a", "b", "c"))
    make.classes(f"{above}val/", ("a",))
    make.classes(f"{above}Test/", ("C",))
    dataset = make.read()
    assert dataset.cases[~dataset.is_test].counts == {"a": 6, "b": 3, "c": 3}
    assert dataset.cases[dataset.is_test].counts == {"a": 0, "b": 0, "c": 3}
    assert "The val part (3 images) joins the development data." in dataset.summary.notes


@pytest.mark.parametrize(
    "pattern",
    [
        "seg_train/seg_train/{}|seg_test/seg_test/{}",
        "Training Data/{}|Testing Data/{}",
        "entrenamiento/{}|prueba/{}",
        "train/{}|2021/{}",
        "opetus/{}|arviointi/{}",
        "{}/train|{}/test",
    ],
)
def test_part_folders_under_other_names(make, pattern):
    for folder, count in zip(pattern.split("|"), (6, 2), strict=True):
        make.images(
            *(f"{folder.format(name)}/{count}{name}{n}.png" for name in ("benign", "malignant") for n in range(count))
        )
    dataset = make.read()
    assert (dataset.cases[dataset.is_test].counts, len(dataset.ids)) == ({"benign": 2, "malignant": 2}, 16)
    assert not make.read(split="none").is_test.any()


@pytest.mark.parametrize("folder", ["train/", "test/", "seg_train/seg_train/", "unpacked/Training/"])
def test_a_lone_part_is_all_of_the_data(make, folder):
    make.classes(folder)
    dataset = make.read()
    assert (dataset.cases.counts, dataset.is_test.sum()) == ({"cat": 3, "dog": 3}, 0)


def test_classes_that_only_sound_like_parts_stay_classes(make):
    names = ("test_negative", "test_positive", "testis", "train_track")
    assert make.read(make.classes(names=names)).cases.classes == names


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("split", "train val test"),
        ("x", "TRAINING Validation Testing"),
        ("conjunto", "entrenamiento validación prueba"),
        ("stage", "train train later"),
        ("is_test", "0 0 1"),
    ],
)
def test_a_split_column_is_honoured(make, column, values):
    rows = [f"i{row:02},{values.split()[row % 3]},{row % 2}" for row in range(12)]
    table = make.table(f"image,{column},ill", *rows)
    dataset = make.read(table)
    assert list(dataset.ids[dataset.is_test]) == ["i02", "i05", "i08", "i11"]
    assert not make.read(table, split="none", label="ill").is_test.any()
    assert not make.read(table, fold=column).is_test.any()


def test_neither_folders_nor_a_study_arm_split_a_tables_rows(make):
    table = make.table("image,arm,label", "train/a,test,x", "train/b,control,y", "test/c,test,y", "test/d,control,x")
    assert not make.read(table).is_test.any()


@pytest.mark.parametrize(
    "pattern",
    [
        "{0}/img{1}_mask.png",
        "{0}/img{1}_k.jpg",
        "{0}/kontur{1}.png",
        "{0}/gt/img{1}.png",
        "masken/img{1}.png",
        "{0}/img{1}_m_1.png",
    ],
)
def test_masks_beside_their_images_are_set_aside_and_counted(make, pattern):
    for number in range(10):
        label, picture = "ab"[number % 2], make.photograph()
        picture.save(make.path(f"{label}/img{number}.jpg"))
        picture.convert("L").point(lambda value, n=number: 255 * (value > 140 and n > 1)).save(
            make.path(pattern.format(label, number))
        )
    dataset = make.read()
    assert (dataset.cases.counts, len(dataset.summary.ids("masks"))) == ({"a": 5, "b": 5}, 10)


@pytest.mark.parametrize("names", [("with_mask", "without_mask"), ("mask", "face")])
def test_a_class_called_mask_is_a_class(make, names):
    make.images(*(f"{name}/{number}.png" for name in names for number in range(5)))
    assert len(make.read().ids) == 10


def test_blank_images_are_reported_and_are_neither_masks_nor_copies(make):
    for number in range(3):
        make.images(f"full/{number}.png")
        Image.new("L", (40, 40)).save(make.path(f"empty/{number}.png"))
    dataset = make.read()
    assert (len(dataset.summary.ids("blank")), dataset.cases.n_groups) == (3, 6)


def test_a_pattern_makes_columns_of_a_names_parts(make):
    make.images("x/07_OD_ill.png", "x/7_OS_well.PNG", "y/8_OD_well.png", "y/odd.png")
    options = {"pattern": "{site}/{patient}_{eye}_{label}", "subgroup": "eye"}
    with pytest.raises(BadImages, match=r"does not fit --pattern: y/odd\.png"):
        make.read(**options)
    dataset = make.read(**options, skip_bad=True)
    assert (list(dataset.cases.groups), list(dataset.columns["eye"])) == ([0, 0, 1], ["OD", "OS", "OD"])
    assert dataset.cases.counts == {"well": 2, "ill": 1}


@pytest.mark.parametrize(("link", "target"), [("cat/up", ".."), ("cat/self", "self"), ("cat/far", "../..")])
def test_a_loop_of_links_is_refused(make, link, target):
    make.classes()
    make.path(link).symlink_to(target)
    with pytest.raises(UserError, match="makes a loop"):
        make.read()


def test_deep_folders_and_archives_that_swell_are_refused_at_a_stated_limit(make):
    make.images("deep/" + "a/" * 70 + "1.png")
    with pytest.raises(UserError, match="limit of 64 levels"):
        make.read("deep")
    np.savez_compressed(make.path("m.npz"), train_images=np.zeros((40, 1000, 1000), np.uint8))
    make.path("s.tar.gz").write_bytes(gzip.compress(bytes(2**26)))
    for name in ("m.npz", "s.tar.gz"):
        with pytest.raises(UserError, match="limit of 100 times its size"):
            make.read(name)


def test_tiny_imagenet_is_tested_on_its_annotated_val(make):
    make.images(*(f"train/{name}/images/{name}_{number}.JPEG" for name in ("n1", "n2") for number in range(2)))
    make.images("val/images/val_0.JPEG", "val/images/val_1.JPEG", "test/images/test_0.JPEG")
    make.text("val/val_annotations.txt", "val_0.JPEG\tn2\t0\t0\t9\t9\nval_1.JPEG\tn1\t0\t0\t9\t9\n")
    dataset = make.read()
    assert [make.labels(dataset)[name] for name in dataset.ids[dataset.is_test]] == ["n2", "n1"]
    assert dataset.cases.n_groups == len(dataset.ids) == 6
    assert "test/images/test_0.JPEG" in dataset.summary.ignored


def test_a_patients_subfolders_stay_together_across_classes(make):
    make.images("a/p1/1.png", "a/p1/visit/2.png", "a/p2/3.png", "b/p1/4.png", "b/p3/5.png", "b/6.png")
    assert make.groups(make.read()) == [
        ["a/p1/1.png", "a/p1/visit/2.png", "b/p1/4.png"],
        ["a/p2/3.png"],
        ["b/6.png"],
        ["b/p3/5.png"],
    ]


def test_patients_above_classes_are_not_taken_for_classes(make):
    make.images(*(f"p{patient}/{label}/1.png" for patient in range(3) for label in (0, 1)))
    with pytest.raises(UserError, match="--label subfolder"):
        make.read()
    dataset = make.read(label="subfolder")
    assert (dataset.cases.classes, dataset.cases.n_groups) == (("0", "1"), 3)


def test_folders_beside_a_table_are_not_taken_for_classes(make):
    table = make.table("image,dx", "part1/a,x", "part1/b,y", "part2/c,x")
    with pytest.raises(UserError, match=r"holds labels\.csv"):
        make.read()
    with pytest.raises(UserError, match="Both the folders and --metadata"):
        make.read(metadata=table)
    assert make.read(metadata=table, label="dx").cases.counts == {"x": 2, "y": 1}
    assert make.read(label="folder").cases.counts == {"part1": 2, "part2": 1}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "b/2.png", "3.png"], "in no class folder: 3.png"),
        (["a/p1/1.png", "a/p2/2.png"], "at least two classes"),
        (["a/1.png", "b/2.png", "test/a/3.png"], "both parts"),
        (["train/a/1.png", "train/b/2.png", "test/c/3.png"], "unknown to the development data: c"),
        ([], "no file or folder"),
    ],
)
def test_doubtful_folders_are_refused(make, names, message):
    make.images(*names)
    with pytest.raises(UserError, match=message):
        make.read()


def test_every_bad_file_is_listed_at_once(make):
    make.classes()
    make.images("cat/cut.jpg")
    make.path("cat/cut.jpg").write_bytes(make.path("cat/cut.jpg").read_bytes()[:-200])
    make.text("dog/empty.png", "")
    make.text("dog/words.jpg", "words")
    make.path("dog/gone.png").symlink_to("nowhere")
    with pytest.raises(BadImages, match="--skip-bad") as caught:
        make.read()
    assert caught.value.bad == {
        "cat/cut.jpg": "the file is truncated",
        "dog/empty.png": "the file is empty",
        "dog/gone.png": "no such file",
        "dog/words.jpg": "not a JPEG, PNG, TIFF, BMP, WebP or DICOM image",
    }
    dataset = make.read(skip_bad=True)
    assert (len(dataset.ids), dataset.summary.bad) == (6, caught.value.bad)
    assert not any(name in " ".join(dataset.summary.notes) for name in caught.value.bad)


def test_a_rare_cause_is_not_crowded_out_of_the_message():
    message = str(BadImages({f"m{number}": "missing" for number in range(999)} | {"odd": "empty"}))
    assert "empty: odd" in message
    assert "and 950 more" in message
    assert "check --json" in message


def test_order_and_groups_depend_on_neither_labels_nor_place(make):
    make.classes("one/")
    first = make.read("one")
    shutil.copytree(make.root / "one", make.root / "two")
    make.path("two/cat/cat1.png").rename(make.path("two/dog/cat1.png"))
    second = make.read("two")
    assert list(first.digests) == list(second.digests)
    assert list(first.cases.groups) == list(second.cases.groups)
    assert list(first.cases.labels) != list(second.cases.labels)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_medmnist_arrays_keep_their_pixels_and_labels(make, save, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 16, 16, *channels), np.uint8)
    labels = np.array([[0], [1]] * 4)
    parts = {"train": slice(4), "val": slice(4, 6), "test": slice(6, 8)}
    arrays = {f"{part}_images": pixels[rows] for part, rows in parts.items()}
    save(make.path("m.npz"), **arrays, **{f"{part}_labels": labels[rows] for part, rows in parts.items()})
    dataset = make.read("m.npz", classes="malignant,other", positive="malignant")
    assert list(dataset.cases.labels) == [1, 0] * 4
    assert list(dataset.is_test) == [False] * 6 + [True] * 2
    for ((source, *_),), expected in zip(dataset.views, pixels, strict=True):
        assert (load_image(source, AUDIT_PREPROCESSING.with_size(16)) == expected.reshape(16, 16, -1)).all()


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((2, 8, 8), np.array([{}, {}]), "allow_pickle=False"),
        ((2, 8, 8), np.full((2, 14), 3), "one class, or a row of 0 and 1"),
        ((2, 8, 8, 8, 8), np.zeros(2), "must be numbers in the shape"),
    ],
)
def test_pickles_and_arrays_of_other_shapes_are_refused(make, shape, labels, message):
    np.savez(make.path("m.npz"), train_images=np.zeros(shape, np.uint8), train_labels=labels)
    with pytest.raises(UserError, match=message):
        make.read("m.npz")


def shard(make, name, keys):
    with tarfile.open(make.path(name), "w:gz" if name.endswith("gz") else "w") as archive:
        for number, key in enumerate(keys):
            picture = io.BytesIO()
            make.picture().save(picture, "PNG")
            fields = json.dumps({"patient_id": f"{name}{number // 2}"}).encode()
            for suffix, content in (("png", picture.getvalue()), ("cls", b"%d" % (number % 2)), ("json", fields)):
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_shards_give_labels_patients_and_parts_without_being_extracted(make, suffix):
    shard(make, f"train-000{suffix}", ["a", "b", "c", "/d"])
    shard(make, f"test-000{suffix}", "abcd")
    dataset = make.read()
    assert make.labels(dataset)[f"train-000{suffix}/b.png"] == "1"
    assert (dataset.cases.n_groups, dataset.is_test.sum(), len(dataset.ids)) == (4, 4, 8)
    assert len(list(make.root.iterdir())) == 2


@pytest.mark.parametrize("length", [0, 700, 1536])
def test_a_cut_shard_is_refused(make, length):
    shard(make, "s.tar", "abcd")
    make.path("s.tar").write_bytes(make.path("s.tar").read_bytes()[:length])
    with pytest.raises(UserError, match=r"Cannot read the shard s\.tar"):
        make.read("s.tar")


def test_predicting_needs_no_labels(make):
    make.images("new/b.png", "new/deep/er/a.png")
    folder, file = make.root / "new", make.root / "new/b.png"
    assert read_unlabelled(folder, DataOptions(), Inputs()).ids == ["b.png", "deep/er/a.png"]
    assert read_unlabelled(file, DataOptions(), Inputs()).ids == ["b.png"]
    assert read_unlabelled(make.text("t.csv", "image\nb\na\n"), DataOptions(), Inputs()).ids == ["b", "a"]
    with pytest.raises(BadImages, match=r"gone\.png"):
        read_unlabelled([file, folder / "gone.png"], DataOptions(), Inputs())
    assert read_unlabelled([file, folder / "gone.png"], DataOptions(skip_bad=True), Inputs()).ids == [str(file)]


def test_medmnists_rows_of_findings_are_several_labels(make):
    labels = [[1, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0]]
    np.savez(make.path("m.npz"), train_images=np.zeros((4, 8, 8), np.uint8), train_labels=labels)
    assert list(make.labels(make.read("m.npz", classes="a,b,c")).values()) == ["a", "a|c", "", "b"]
