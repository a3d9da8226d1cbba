import os
import tracemalloc

import numpy as np
import pytest

from foldwise.data import DataSummary, UnreadableImage, clear_cache, load_image, pixel_file, scan, write_demo
from foldwise.files import cache_dir, write


def test_the_pixel_file_holds_what_prediction_would_read(make):
    dataset = make.read(make.classes())
    asset = pixel_file(dataset, np.array([4, 1]), 24)
    expected = [load_image(dataset.views[row][0].source, dataset.preprocessing.with_size(24)) for row in (4, 1)]
    assert np.array_equal(np.load(asset.path, mmap_mode="r"), expected)
    written = asset.path.stat().st_ino
    assert pixel_file(dataset, np.array([4, 1]), 24).path.stat().st_ino == written
    assert asset.key not in (
        pixel_file(dataset, np.array([1, 4]), 24).key,
        pixel_file(dataset, np.array([4, 1]), 16).key,
    )


def test_the_pixel_file_is_written_in_bounded_memory(make, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    dataset = make.read(make.classes())
    tracemalloc.start()
    asset = pixel_file(dataset, np.arange(600) % 6, 96)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < asset.path.stat().st_size / 3


def test_only_an_edited_image_is_decoded_again(make, monkeypatch):
    make.images("a/1.bmp", "b/2.bmp")
    before, status = make.read(), make.path("a/1.bmp").stat()
    make.images("a/1.bmp")
    os.utime(make.path("a/1.bmp"), ns=(status.st_atime_ns, status.st_mtime_ns))
    decoded, decode = [], scan.decode
    monkeypatch.setattr(scan, "decode", lambda source, *rest: decoded.append(source) or decode(source, *rest))
    after = make.read()
    assert decoded == [after.views[0][0].source]
    assert list(before.digests == after.digests) == [False, True]
    with pytest.raises(UnreadableImage, match="changed while"):
        pixel_file(before, np.arange(2), 16)


def test_a_damaged_cache_is_rebuilt(make):
    before = make.read(make.classes())
    for file in cache_dir("scans").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert list(make.read().digests) == list(before.digests)


def test_the_cache_is_private_and_clearing_spares_other_files(make):
    make.classes()
    files = sorted(make.root.rglob("*"))
    asset = pixel_file(make.read(), np.arange(6), 16)
    assert sorted(make.root.rglob("*")) == files
    assert asset.path.parent.stat().st_mode & 0o077 == 0
    project = cache_dir().parent
    mine = [cache_dir("scans") / "mine.npz", project / "scans" / f"{'a' * 32}.npz", project / "features" / "b.csv"]
    for file in mine:
        write(file, "keep")
    assert clear_cache() > 6 * 16 * 16 * 3
    assert {file for file in project.rglob("*") if file.is_file()} == set(mine)


def test_the_demo_is_deterministic_and_clean(make):
    sets = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_demo(make.root / name, patients=20, test_patients=10, size=48, seed=seed)
        sets.append(make.read(f"{name}/development.csv", f"{name}/test.csv"))
    assert list(sets[0].digests) == list(sets[1].digests) != list(sets[2].digests)
    assert (sets[0].cases.classes, sets[0].cases.n_groups) == (("benign", "malignant"), 30)
    assert not sets[0].summary.duplicates
    assert DataSummary.model_validate_json(sets[0].summary.model_dump_json()) == sets[0].summary
