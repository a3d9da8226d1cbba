"""Estimates on random targets, for each target, number of patients, and location of the patient's id.

A patient is one source image, and that patient's images are disjoint tiles of it. Any score above chance has leaked.

python -m benchmarks.leaks ham10000/images --repeats 2
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import loky
import numpy as np
import pandas as pd
import pydicom
from PIL import Image

from benchmarks.subsamples import Procedure
from foldwise.errors import UserError
from foldwise.runs.cohort import Cohort
from foldwise.runs.pool import Pool, complete
from foldwise.runs.runner import Runner
from foldwise.search.assess import assess
from foldwise.settings import TuneOptions

TARGETS = {
    "two classes": {"label": "label"},
    "three classes": {"label": "label"},
    "five labels": {"label": [f"sign{index}" for index in range(5)]},
    "grades": {"label": "label", "task": "ordinal", "metric": "auroc"},
    "measurement": {"label": "label", "metric": "r2"},
}
PATIENT_COUNTS = (8, 16, 40, 100, 200)
LOCATIONS = ("column", "name", "directory", "DICOM tag", "order")
MODEL_OPTIONS = {"method": "probe", "model": "resnet18", "size": 48, "trials": 2, "device": "cpu", "workers": 1}
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
TILE_SIDE = 96
GRID_COLUMNS, GRID_ROWS = 6, 5


def draw_labels(target, patient_count, rng):
    """Return a random label for each patient."""
    if target == "five labels":
        return pd.DataFrame(rng.random((patient_count, 5)) < 0.4).astype(int).add_prefix("sign")
    if target == "measurement":
        return pd.DataFrame({"label": rng.normal(50, 10, patient_count).round(1)})
    class_count = {"two classes": 2, "three classes": 3, "grades": 4}[target]
    return pd.DataFrame({"label": rng.permutation(np.arange(patient_count) % class_count)})


def cut_tiles(source, tile_count, rng):
    with Image.open(source) as image:
        enlarged = image.resize((GRID_COLUMNS * TILE_SIDE, GRID_ROWS * TILE_SIDE), Image.Resampling.BICUBIC)
    for index in np.sort(rng.choice(GRID_COLUMNS * GRID_ROWS, tile_count, replace=False)):
        top, left = (TILE_SIDE * position for position in divmod(int(index), GRID_COLUMNS))
        yield enlarged.crop((left, top, left + TILE_SIDE, top + TILE_SIDE))


def save_dicom(tile, path, series_number):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(np.asarray(tile), "RGB", 8)
    file.update({"PatientID": "Anonymous", "SeriesInstanceUID": f"1.2.3.{series_number}"})
    file.save_as(path, enforce_file_format=True)


def write_data(directory, sources, target, patient_count, location, rng):
    """Write the tiles and table.csv. No name says `patient`. Returns the true patient of each file."""
    mean_tile_count = max(2, 160 // patient_count)
    labels = draw_labels(target, patient_count, rng)
    rows = []
    for patient, source in enumerate(rng.choice(sources, patient_count, replace=False)):
        tile_count = round(mean_tile_count * rng.uniform(0.6, 1.4))
        for tile in cut_tiles(source, tile_count, rng):
            token = rng.bytes(8).hex()
            name = {
                "column": f"{token}.png",
                "name": f"K{patient:03}_{token}.png",
                "directory": f"K{patient:03}/{token}.png",
                "DICOM tag": f"{token}.dcm",
                "order": f"{len(rows):05}.png",
            }[location]
            (directory / name).parent.mkdir(exist_ok=True)
            if location == "DICOM tag":
                save_dicom(tile, directory / name, patient)
            else:
                tile.save(directory / name, compress_level=1)
            rows.append({"file": name, "x": f"K{patient}", **labels.iloc[patient]})
    table = pd.DataFrame(rows).sample(frac=1, random_state=rng)
    table.drop(columns=[] if location == "column" else "x").to_csv(directory / "table.csv", index=False)
    return table.set_index("file")["x"]


async def estimate_score(cohort, options):
    """The stages of `tune` up to its estimate, in this process."""
    procedure = await Procedure.of(options, cohort.dataset, cohort.rows, Pool(), quiet=True)
    models = await cohort.searches(options).run(procedure.space, Runner(procedure.learner, Pool()), keep=False)
    return assess(models).estimate.value


def run_cell(sources, cell, seed, extra_options):
    target, patient_count, location = cell
    result = {"target": target, "patients": patient_count, "location": location}
    options = TuneOptions.parse(MODEL_OPTIONS | TARGETS[target] | extra_options)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as cache:
        os.environ["FOLDWISE_CACHE"] = cache
        patients = write_data(Path(directory), sources, *cell, np.random.default_rng(seed))
        try:
            cohort = Cohort.read(Path(directory, "table.csv"), options)
            value = complete(estimate_score(cohort, cohort.settled(options)))
        except UserError as error:
            return result | {"refusal": str(error)}
    groups = pd.Series(cohort.dataset.cases.groups).groupby(patients[cohort.dataset.ids].to_numpy())
    return result | {"r2" if target == "measurement" else "auroc": value, "whole": groups.nunique().eq(1).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, help="a directory of JPEG files")
    parser.add_argument("--repeats", type=int, default=2, help="runs for each combination")
    parser.add_argument("--seed", type=int, default=1000, help="lower seeds were used in development")
    parser.add_argument("--patients", type=int, nargs="+", default=PATIENT_COUNTS, choices=PATIENT_COUNTS)
    parser.add_argument("--ungrouped", action="store_true", help="the control: --group none")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a CSV file for the single runs")
    args = parser.parse_args()
    sources = sorted(map(str, args.images.glob("*.jpg")))
    cells = list(itertools.product(TARGETS, PATIENT_COUNTS, LOCATIONS)) * args.repeats
    extra_options = {"group": "none"} if args.ungrouped else {}
    with loky.ProcessPoolExecutor(args.workers, env=WORKER_ENVIRONMENT) as workers:
        started = [
            workers.submit(run_cell, sources, cell, [args.seed, index], extra_options)
            for index, cell in enumerate(cells)
            if cell[1] in args.patients
        ]
        results = pd.DataFrame(future.result() for future in started)
    if args.out:
        results.to_csv(args.out, index=False)
    for factor in ("target", "patients", "location"):
        summary = results.groupby(factor, sort=False)[["auroc", "r2", "whole"]].agg(["count", "mean", "sem"])
        print(summary.round(3).to_string(), end="\n\n")
    print("Refused:", results["refusal"].dropna().tolist() if "refusal" in results else [])


if __name__ == "__main__":
    main()
