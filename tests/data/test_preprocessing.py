"""The config that development data give, and what it makes of the same pixels in another form."""

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from foldwise.data import Source, UnreadableImage, View, load_image, load_view
from foldwise.data.intensity import StoredPixels
from foldwise.errors import UserError

GREY = np.random.default_rng(0).integers(60, 140, (40, 40), np.uint8)
SAME_PIXELS = {
    "8-bit PNG": ("png", GREY),
    "16-bit PNG": ("png", GREY * np.uint16(257)),
    "shifted 16-bit TIFF": ("tif", GREY * np.uint16(256)),
    "unscaled 16-bit PNG": ("png", GREY.astype(np.uint16)),
    "unit floats": ("tif", GREY / np.float32(255)),
    "unscaled floats": ("tif", GREY.astype(np.float32)),
    "8-bit DICOM": ("dcm", GREY),
    "16-bit DICOM": ("dcm", GREY * np.uint16(257)),
}


def save_image(make, name, suffix, pixels, **tags):
    if suffix == "dcm":
        return make.dicom(f"{name}.dcm", pixels, **tags)
    Image.fromarray(pixels).save(make.path(f"{name}.{suffix}"))
    return make.root / f"{name}.{suffix}"


def save_volume(make, name, voxels):
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1.0, -1, 5, 1])), make.path(f"{name}.nii"))
    return make.root / f"{name}.nii"


def generate_ct(seed):
    voxels = np.random.default_rng(seed).normal(40, 60, (40, 40, 4))
    voxels[:8], voxels[-2:] = -1000, 900
    return voxels.astype(np.int16)


def derive_config(make, suffix="png", convert=lambda pixels: pixels, **options):
    for index in range(4):
        pixels = convert(np.asarray(make.picture().convert("L")))
        save_image(make, f"development/{'ab'[index % 2]}/{index}", suffix, pixels)
    return make.read("development", **options).preprocessing.with_size(40)


@pytest.fixture
def ct_config(make):
    for index in range(4):
        save_volume(make, f"development/{'ab'[index % 2]}/{index}", generate_ct(index))
    return make.read("development").preprocessing.with_size(40)


@pytest.mark.parametrize("form", SAME_PIXELS)
def test_a_model_of_8_bit_images_gets_the_same_pixels_from_every_form(make, form):
    source = Source(str(save_image(make, "new", *SAME_PIXELS[form])))
    assert (load_image(source, derive_config(make)) == GREY[..., None]).all()


@pytest.mark.parametrize("form", SAME_PIXELS)
def test_a_model_of_12_bit_images_gets_the_same_pixels_from_every_form(make, form):
    config = derive_config(make, "dcm", lambda pixels: pixels * np.uint16(13))
    expected = load_image(Source(str(make.dicom("reference", GREY * np.uint16(13)))), config)
    assert (expected.min(), expected.max()) == (0, 255)
    assert (
        np.abs(
            load_image(Source(str(save_image(make, "new", *SAME_PIXELS[form]))), config) - expected.astype(int)
        ).max()
        <= 1
    )


def test_development_data_in_a_wider_type_give_the_config_of_8_bit_data(make):
    assert derive_config(make, "png", lambda pixels: pixels * np.uint16(257)) == derive_config(make)


def test_a_model_of_8_bit_images_refuses_12_bits_unless_a_window_maps_them(make):
    config, source = derive_config(make), Source(str(make.dicom("new", GREY * np.uint16(16))))
    with pytest.raises(UnreadableImage, match=r"more than 8 bits.*8-bit.*--window"):
        load_image(source, config)
    assert (load_image(source, config.with_window((2040, 4080))) == GREY[..., None]).all()


def test_a_test_set_of_another_depth_stops_the_run(make):
    make.dicom("test/cat/1.dcm", GREY * np.uint16(13))
    with pytest.raises(UserError, match=r"test image cat/1\.dcm.*more than 8 bits"):
        make.read(make.classes("development/"), "test")


@pytest.mark.parametrize("outlier", [0, 60_000])
def test_one_outlier_does_not_rescale_a_deep_image(make, outlier):
    config = derive_config(make, "png", lambda pixels: pixels * np.uint16(13))
    pixels = GREY * np.uint16(13)
    reference = load_image(Source(str(save_image(make, "reference", "png", pixels))), config)
    pixels[0, 0] = outlier
    assert (load_image(Source(str(save_image(make, "new", "png", pixels))), config) == reference)[1:].all()


@pytest.mark.parametrize(("outlier", "is_slab"), [(-3024, False), (3071, False), (-2000, True), (30_000, True)])
def test_ct_keeps_its_units_whatever_else_a_volume_holds(make, ct_config, outlier, is_slab):
    assert ct_config.window == (-50, 1900)
    voxels = generate_ct(9)
    reference = load_view(View(Source(str(save_volume(make, "reference", voxels))), frames=4), ct_config)
    voxels[: 4 if is_slab else 1, 0] = outlier
    changed = load_view(View(Source(str(save_volume(make, "new", voxels))), frames=4), ct_config)
    assert (changed == reference)[:, 1:].all()


def test_a_ct_model_reads_dicom_in_the_same_units_and_refuses_other_values(make, ct_config):
    hounsfield = generate_ct(9)[..., 0]
    stored = (hounsfield + 1024).astype(np.uint16)
    dicom = make.dicom("new", stored, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    assert (load_image(Source(str(dicom)), ct_config)[..., 0] == np.round((hounsfield + 1000.0) * 255 / 1900)).all()
    for suffix, pixels in (("png", GREY), ("png", stored), ("tif", hounsfield / np.float32(1000))):
        with pytest.raises(UnreadableImage, match="Hounsfield"):
            load_image(Source(str(save_image(make, "other", suffix, pixels))), ct_config)


def test_only_a_model_of_volumes_requires_stacks(make, ct_config):
    assert ct_config.requires_stack
    assert not make.read(make.classes("pictures/")).preprocessing.requires_stack


@given(st.integers(0, 10**6), st.sampled_from([1 / 255, 1, 256, 257]))
def test_widened_values_are_recognised(seed, factor):
    levels = np.random.default_rng(seed).integers(2, 255, (8, 8))
    assert StoredPixels([(levels * factor).astype(np.float32)]).widening_factor == factor
    assert StoredPixels([levels * 13 + 300]).widening_factor is None
