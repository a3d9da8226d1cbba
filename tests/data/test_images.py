import pickle
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pydicom import uid

from foldwise.data import BadImages, PreprocessingConfig, Source, UnreadableImage, View, limits, load_cases, load_image
from foldwise.data.intensity import StoredPixels
from foldwise.data.preprocessing import AUDIT_PREPROCESSING

GREY = np.random.default_rng(0).integers(20, 200, (40, 40), np.uint8)
STRETCHED = np.round((GREY - 20.0) * 255 / 179)


def load(path, window=None, size=40, rules=2):
    return load_image(Source(str(path)), PreprocessingConfig(version=rules, size=size, window=window))


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (GREY, {}),
        (255 - GREY, {"photometric": "MONOCHROME1"}),
        (GREY * np.uint16(257), {}),
        (4095 - GREY * np.uint16(16), {"photometric": "MONOCHROME1"}),
        (GREY.astype(np.int16) * 10 - 1000, {}),
        (255 - GREY, {"RescaleSlope": -2, "RescaleIntercept": 7}),
        (GREY, {"RescaleSlope": None, "RescaleIntercept": None}),
        (GREY, {"syntax": uid.RLELossless}),
        (GREY * np.uint16(3), {"syntax": uid.JPEG2000Lossless}),
    ],
)
def test_one_radiograph_gives_the_same_pixels_however_it_is_stored(make, pixels, options):
    assert (load(make.dicom("IM0001", pixels, **options)) == STRETCHED[..., None]).all()


def test_a_window_applies_after_the_rescaling(make):
    file = make.dicom("ct", np.array([[0, 924], [1024, 3000]], np.uint16), RescaleSlope=1, RescaleIntercept=-1024)
    assert load(file, (0, 400), size=2)[..., 0].tolist() == [[0, 64], [128, 255]]


def test_colour_dicom_keeps_its_colours(make):
    colour = np.asarray(make.picture(size=(40, 40)))
    assert (load(make.dicom("c", colour, "RGB")) == colour).all()


@settings(derandomize=True, deadline=None)
@given(arrays(np.int16, (3, 4)), st.integers(1, 300), st.integers(-5000, 5000))
def test_stretching_undoes_any_gain_offset_and_inversion(values, gain, offset):
    original, changed = (
        StoredPixels([values]),
        StoredPixels([offset - values.astype(np.int64) * gain], is_inverted=True),
    )
    assert np.array_equal(*(stored.scale_linearly(*stored.value_range) for stored in (original, changed)))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_files_are_read_by_one_rule_whatever_their_values(make, suffix):
    for gain in (1, 13, 256, 257):
        Image.fromarray(GREY * np.uint16(gain)).save(file := make.path(f"a.{suffix}"))
        assert (load(file) == STRETCHED[..., None]).all()
        assert (load(file, rules=1) == (STRETCHED if gain == 13 else GREY)[..., None]).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_twelve_bit_colour_keeps_its_tones_and_colours(make, suffix):
    colour = np.dstack([GREY, GREY[::-1], GREY.T])
    cv2.imwrite(str(file := make.path(f"a.{suffix}")), colour[..., ::-1] * np.uint16(16))
    assert (load(file) == np.round((colour - 20.0) * 255 / 179)).all()
    assert load(file, rules=1).max() == 12


def tiff(path, pixels, **tags):
    """An uncompressed 16-bit TIFF, with its colours in planes of their own if `t284` is 2."""
    height, width, samples = np.atleast_3d(pixels).shape
    planes = samples if tags.get("t284") == 2 else 1
    data = (np.moveaxis(pixels, 2, 0) if planes > 1 else pixels).astype("<u2").tobytes()
    strips = struct.pack(
        f"<{2 * planes}I", *range(8, 8 + len(data), len(data) // planes), *[len(data) // planes] * planes
    )
    places = (8, len(data)) if planes == 1 else (8 + len(data), 8 + len(data) + 4 * planes)
    values = {256: width, 257: height, 258: 16, 259: 1, 273: places[0], 277: samples, 278: height, 279: places[1]}
    values |= {int(name[1:]): value for name, value in tags.items()}
    entries = [struct.pack("<HHII", tag, 4, planes if tag in (273, 279) else 1, values[tag]) for tag in sorted(values)]
    head = b"II*\0" + struct.pack("<I", 8 + len(data) + len(strips))
    path.write_bytes(head + data + strips + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))
    return path


def test_white_is_zero_is_turned_round(make):
    assert (load(tiff(make.path("a.tif"), 65535 - GREY * np.uint16(257), t262=0)) == STRETCHED[..., None]).all()


@pytest.mark.parametrize("planes", [1, 2])
def test_a_deep_colour_tiff_is_turned_upright_however_its_colours_are_laid_out(make, planes):
    colour = np.dstack([GREY, GREY[::-1], GREY.T])
    file = tiff(make.path("a.tif"), np.rot90(colour) * np.uint16(16), t262=2, t274=6, t284=planes)
    assert (load(file) == np.round((colour - 20.0) * 255 / 179)).all()


@pytest.mark.parametrize(
    ("outside", "tags"),
    [
        (-2000, {"PixelPaddingValue": ("SS", -2000)}),
        (-2000, {"PixelPaddingValue": ("US", 63536)}),
        (3000, {"PixelPaddingValue": ("SS", 3500), "PixelPaddingRangeLimit": ("SS", 2500)}),
    ],
)
def test_padding_is_black_and_sets_no_range(make, outside, tags):
    pixels, expected = GREY.astype(np.int16), STRETCHED.copy()
    pixels[:2, :2], expected[:2, :2] = outside, 0
    file = pydicom.dcmread(path := make.dicom("ct", pixels))
    for name, (kind, value) in tags.items():
        file.add_new(name, kind, value)
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.save_as(path, enforce_file_format=True)
    assert (load(path)[..., 0] == expected).all()


def test_a_damaged_lossless_jpeg_is_listed_and_ends_no_process(make):
    content = (Path(pydicom.__file__).parent / "data/test_files/SC_rgb_jpeg_gdcm.dcm").read_bytes()
    start, outcomes = content.index(b"\xff\xd8\xff"), []
    for place in range(start + 2, start + 80, 3):
        make.path("a.dcm").write_bytes(content[:place] + b"\xee\x01" + content[place + 2 :])
        try:
            outcomes.append(str(load(make.root / "a.dcm").shape))
        except UnreadableImage as error:
            outcomes.append(error.cause)
    assert "its compressed pixels are damaged; export it again" in outcomes


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "bmp"), ("P", "png"), ("LA", "png"), ("RGBA", "webp"), ("CMYK", "tif"), ("CMYK", "jpg"), ("RGB", "jpg")],
)
def test_every_mode_shows_the_same_picture(make, mode, suffix):
    Image.fromarray(GREY).convert("RGB").convert("L").convert(mode).save(
        file := make.path(f"a.{suffix}"), quality=100, lossless=True
    )
    assert np.abs(load(file).astype(int) - GREY[..., None]).max() <= 2


def test_what_is_transparent_is_white(make):
    Image.new("RGBA", (8, 8), (9, 9, 9, 0)).save(file := make.path("a.png"))
    assert (load(file) == 255).all()


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_orientation_is_applied(make, suffix):
    picture, exif = make.picture(), Image.Exif()
    exif[0x0112] = 6
    picture.save(upright := make.path("a.png"))
    picture.transpose(Image.Transpose.ROTATE_90).save(turned := make.path(f"b.{suffix}"), exif=exif, lossless=True)
    assert (load(turned) == load(upright)).all()


def test_several_frames_are_refused_by_name(make):
    make.picture().save(make.path("stack.tif"), append_images=[make.picture()], save_all=True)
    make.dicom("cine.dcm", np.stack([GREY, GREY]))
    for name in ("stack.tif", "cine.dcm"):
        with pytest.raises(UnreadableImage, match=f"{name}: .*frame"):
            load(make.root / name)


def test_too_many_pixels_are_refused(make, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 100)
    make.images("a.png")
    for file in (make.root / "a.png", make.dicom("b")):
        with pytest.raises(UnreadableImage, match="more than the limit"):
            load(file)


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"),
        ("MR_small_bigendian.dcm", "MR_small.dcm"),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm"),
        ("SC_rgb_rle_16bit.dcm", "SC_rgb_rle.dcm"),
    ],
)
def test_pydicoms_samples_equal_their_twins_in_other_encodings(name, twin):
    samples = Path(pydicom.__file__).parent / "data/test_files"
    assert (load(samples / name) == load(samples / twin)).all()


def test_batches_keep_their_order_and_account_for_bad_files(make):
    names = [f"{number}.png" for number in range(40)]
    make.images(*(name for name in names if name not in ("3.png", "39.png")))
    views = [(View(Source(str(make.root / name))),) for name in names]
    batches = list(load_cases(names, views, AUDIT_PREPROCESSING.with_size(8), skip_bad=True, batch=13))
    assert [len(batch.owners) for batch in batches] == [12, 13, 13, 0]
    assert (batches[0].pixels[3] == load(make.root / "4.png", size=8)).all()
    with pytest.raises(BadImages) as caught:
        list(load_cases(names, views, AUDIT_PREPROCESSING.with_size(8), skip_bad=False, batch=13))
    assert list(pickle.loads(pickle.dumps(caught.value)).bad) == ["3.png", "39.png"]


def test_reading_pictures_imports_no_heavy_library(make):
    script = """
import pathlib, sys, foldwise.data, foldwise.settings
foldwise.data.read_dataset(pathlib.Path(sys.argv[1]), foldwise.settings.DataOptions())
print({"pydicom", "torch", "pandas", "openpyxl"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, make.classes()], text=True).strip() == "set()"


def test_a_large_jpeg_is_decoded_smaller_to_nearly_the_same_pixels_and_keeps_its_size(make):
    turned = Image.Exif()
    turned[274] = 6
    for name in ("a/1.jpg", "b/2.jpg"):
        make.photograph(size=(2001, 1400)).save(make.path(name), exif=turned)
    quick, full = (load(make.root / "a/1.jpg", size=64, rules=rules) for rules in (2, 1))
    assert 0 < np.abs(quick.astype(int) - full).mean() < 1
    assert make.read().summary.sizes == {"1400x2001": 2}
