"""Cases of several images: views, folders, clips and volumes."""

import itertools

import av
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from foldwise.data import BadImages, load_view
from foldwise.data.preprocessing import AUDIT_PREPROCESSING
from foldwise.data.stacks import evenly, video
from foldwise.errors import UserError


def pictures(dataset, name, size=16):
    (view,) = dataset.views[list(dataset.ids).index(name)]
    return load_view(view, AUDIT_PREPROCESSING.with_size(size))[..., 0]


def test_a_row_with_a_column_for_each_view_is_one_case_and_its_missing_views_are_counted(make):
    make.images("1l.png", "1r.png", "2l.png", "3r.png")
    rows = ["left,right,y", "1l.png,1r.png,a", "1l.png,1r.png,a", "2l.png,gone.png,b", ",3r.png,b"]
    dataset = make.read(make.text("t.csv", "\n".join(rows)), id=["left", "right"])
    assert dict(zip(dataset.ids, dataset.sizes, strict=True)) == {"1l.png|1r.png": 2, "2l.png|gone.png": 1, "3r.png": 1}
    assert "2 cases were kept without a view: left (1), right (1)." in dataset.summary.notes
    with pytest.raises(BadImages, match=r"x.png|y.png"):
        make.read(make.text("t.csv", "\n".join([*rows, "x.png,y.png,a"])), id=["left", "right"])


def test_images_that_share_the_case_have_one_label_and_stay_within_their_patient(make):
    rows = ["a,S-01,p,x", "b,s-01,p,x", "c,S-02,p,y", "d,S-03,q,y"]
    dataset = make.read(make.table("image,study,patient,y", *rows), case="study")
    assert (make.labels(dataset), dataset.cases.groups.tolist()) == ({"S-01": "x", "S-02": "y", "S-03": "y"}, [0, 0, 1])
    with pytest.raises(UserError, match=r"must agree on the label.*: p.*--group"):
        make.read("labels.csv", case="patient", label="y")


def test_a_cell_may_name_the_folder_of_a_cases_tiles(make):
    make.images("s1/a.png", "s1/b.png", "s2/deep/a.png")
    dataset = make.read(make.text("t.csv", "slide,y\ns1,0\ns2,1\n"), id="slide")
    assert dict(zip(dataset.ids, dataset.sizes, strict=True)) == {"s1": 2, "s2": 1}


def clip(path, frames, codec="mpeg4"):
    """Frame n has the tone 2n."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            codec, rate=25, width=32, height=32, options={"qmin": "1", "qmax": "1", "g": "10", "bf": "2"}
        )
        for number in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32), (2 * number,) * 3))))
        file.mux(stream.encode())


@pytest.mark.parametrize("far", [300, 5])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mpeg4"), ("a.avi", "mpeg4"), ("a.mp4", "libx264"), ("a.avi", "libx264")]
)
def test_a_clip_gives_frames_at_even_steps_whether_it_is_read_through_or_jumped_in(make, monkeypatch, name, codec, far):
    monkeypatch.setattr(video, "_FAR", far)
    clip(make.path(f"x/{name}"), 100, codec)
    clip(make.path("y/b.mp4"), 3)
    dataset = make.read(frames=4)
    assert sorted(dataset.sizes) == [3, 4] and dataset.inputs.several
    assert pictures(dataset, f"x/{name}").mean(axis=(1, 2)) / 2 == pytest.approx(evenly(100, 4), abs=4)


def test_a_damaged_clip_is_named_and_a_stray_one_among_pictures_is_ignored(make):
    clip(make.path("x/a.mp4"), 5)
    make.path("y/b.mp4").write_text("ffconcat version 1.0\nfile ../x/a.mp4\n")
    with pytest.raises(BadImages, match=r"damaged or unsupported video.*y/b.mp4"):
        make.read()
    make.classes(names="xy")
    assert (len((dataset := make.read()).cases), dataset.inputs.several) == (6, False)


def body():
    """By DICOM's axes (to the left, back and head): a mark at the front left, that brightens towards the head."""
    values = np.zeros((16, 16, 8), np.int16)
    values[12:, :4] = 100 * np.arange(1, 9)
    return values


def assert_as_a_radiologist_sees_it(seen):
    assert (np.diff(seen[:, 0, -1].astype(int)) > 0).all() and seen[:, 4:].max() == seen[:, :, :12].max() == 0


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (1, -1, 1)])
def test_a_nifti_volume_is_cut_and_turned_by_its_geometry_however_it_is_stored(make, order, signs):
    stored = body().transpose(order)[tuple(slice(None, None, sign) for sign in signs)]
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1])[:, order] * signs
    for name in ("x/a.nii.gz", "y/b.nii"):
        nibabel.save(nibabel.Nifti1Image(stored, affine), make.path(name))
    assert_as_a_radiologist_sees_it(pictures(make.read(frames=8), "x/a.nii.gz"))


@pytest.mark.parametrize("across", [1, -1])
def test_a_dicom_series_is_ordered_and_turned_by_its_geometry_and_has_one_scale_of_tones(make, across):
    for folder in "xy":
        for name, height in enumerate([3, 7, 0, 5, 1, 6, 2, 4]):
            place = {"ImagePositionPatient": [0, 0, 2.5 * height], "ImageOrientationPatient": [across, 0, 0, 0, 1, 0]}
            pixels = np.ascontiguousarray(body()[::across, :, height].T)
            make.dicom(
                f"{folder}/{name}.dcm", pixels, SeriesInstanceUID=f"1.{ord(folder)}", InstanceNumber=name, **place
            )
    assert_as_a_radiologist_sees_it(pictures(make.read(case="SeriesInstanceUID", frames=8), "1.120"))
    assert make.read(case="SeriesInstanceUID", frames=3).sizes.tolist() == [3, 3]
    assert len(make.read().cases) == 16


@pytest.mark.parametrize("syntax", [None, pydicom.uid.RLELossless])
def test_a_multi_frame_dicom_keeps_its_order_in_time(make, syntax):
    for name in ("x/a.dcm", "y/b"):
        make.dicom(name, np.ascontiguousarray(body().transpose(2, 1, 0)), syntax=syntax)
    assert_as_a_radiologist_sees_it(pictures(make.read(frames=4), "y/b"))


def test_three_dimensional_medmnist(make):
    volumes = np.stack([body().transpose(2, 1, 0) // 4] * 2).astype(np.uint8)
    np.savez(make.path("organs.npz"), train_images=volumes, train_labels=[[0], [1]])
    assert_as_a_radiologist_sees_it(pictures(make.read("organs.npz"), "train_000000"))


def test_names_that_only_look_alike_are_different_cases(make):
    make.images("7a.png", "7b.png", "007a.png", "007b.png")
    dataset = make.read(make.text("t.csv", "left,right,y\n7a,7b,0\n007a,007b,1\n"), id=["left", "right"])
    assert make.labels(dataset) == {"007a|007b": "1", "7a|7b": "0"}


def test_a_stem_means_the_picture_where_a_clip_has_the_same_one(make):
    clip(make.path("a.mp4"), 3)
    assert not make.read(make.table("image,y", "a,0", "b,1")).inputs.several


def test_what_is_not_a_number_in_a_volume_is_black(make):
    for name in ("x/a.nii", "y/b.nii"):
        nibabel.save(nibabel.Nifti1Image(np.where(body(), body(), np.nan), np.diag([-1, -1, 1, 1])), make.path(name))
    assert_as_a_radiologist_sees_it(pictures(make.read(frames=8), "x/a.nii"))
