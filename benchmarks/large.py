"""Time and peak memory on large inputs, which are generated: photographs, radiographs, clips, volumes and tiles."""

import argparse
import sys
import tempfile
from pathlib import Path

import av
import nibabel
import numpy as np
import pandas as pd
import pydicom
from PIL import Image

from benchmarks.speed import measure

CASES = 10
SMALL = ["--model", "resnet18", "--size", "64", "--trials", "5"]
"""So that reading shows, and the backbone does not."""


def picture(rng, size, mode="RGB"):
    """Smooth, with a grain that keeps its file as large as a real one."""
    smooth = np.asarray(Image.fromarray(rng.integers(30, 220, (12, 12, 3), np.uint8)).convert(mode).resize(size))
    return smooth + rng.integers(0, 8, smooth.shape, np.uint8)


def photograph(file, rng):
    Image.fromarray(picture(rng, (4000, 3000))).save(file.with_suffix(".jpg"), quality=90)


def radiograph(file, rng):
    stored = pydicom.Dataset()
    stored.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    stored.set_pixel_data(picture(rng, (3000, 3000), "L").astype(np.uint16) * 16, "MONOCHROME2", 12)
    stored.save_as(file.with_suffix(".dcm"), enforce_file_format=True)


def volume(file, rng):
    slices = picture(rng, (512, 512), "L")[..., None] + np.arange(500, dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(slices, np.eye(4)), file.with_suffix(".nii"))


def clip(file, rng, frames=300, size=(320, 240)):
    with av.open(str(file.with_suffix(".mp4")), "w") as out:
        stream = out.add_stream("libx264", rate=25, width=size[0], height=size[1], options={"preset": "ultrafast"})
        stills = [av.VideoFrame.from_ndarray(picture(rng, size)).reformat(format="yuv420p") for _ in range(3)]
        for number in range(frames):
            stills[number // 100 % 3].pts = number
            out.mux(stream.encode(stills[number // 100 % 3]))
        out.mux(stream.encode())


def tiles(file, rng, count):
    file.mkdir()
    for number in range(count):
        Image.fromarray(picture(rng, (64, 64))).save(file / f"{number}.jpg")


JOBS = {  # name: how a case is written, how many, and the options of tune
    "60 photographs of 12 megapixels": (photograph, 60, SMALL),
    "60 radiographs of 3,000 px": (radiograph, 60, SMALL),
    "10 clips, 30 frames of each": (clip, CASES, [*SMALL, "--frames", "30"]),
    "10 clips, 300 frames of each": (clip, CASES, [*SMALL, "--frames", "300"]),
    "10 slides of 30 tiles": (lambda *at: tiles(*at, 30), CASES, [*SMALL, "--case", "subfolder"]),
    "10 slides of 300 tiles": (lambda *at: tiles(*at, 300), CASES, [*SMALL, "--case", "subfolder"]),
}
ALONE = {"a volume of 500 slices": volume, "a clip of ten minutes": lambda *at: clip(*at, 15_000, (640, 480))}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng, lines, foldwise = np.random.default_rng(0), {}, [sys.executable, "-m", "foldwise"]
    for name, (write, count, options) in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                (place := Path(folder, "data", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
                write(place / f"patient{number}", rng)
            lines[f"tune: {name}"] = measure([*foldwise, "tune", "data", "--out", "run", *options], Path(folder))
            for alone, write in ALONE.items() if options[-2:] == ["--frames", "30"] else ():
                (place := Path(folder, alone)).mkdir()
                write(place / "case", rng)
                lines[f"predict: {alone}"] = measure([*foldwise, "predict", "run", place], Path(folder))
    print(pd.DataFrame(lines, index=["seconds", "GB"]).T.round(2).to_string())


if __name__ == "__main__":
    main()
