"""Time `foldwise tune` and baselines, in turn, on the same images. Use an idle machine.

Times are those of whole commands, with a cold pixel cache and the weights already downloaded. Every command ends with
a refit on all the images.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

import pandas as pd
import psutil
from PIL import Image

from foldwise.data import load_image, read_dataset, write_demo
from foldwise.runs.local import cores
from foldwise.search.splits import set_aside, subsample
from foldwise.settings import DataOptions

MODEL, BATCH, FOLDS = "resnet18", 32, 5
PLAIN_LOOP = [sys.executable, Path(__file__).with_name("plain_loop.py")]


@dataclass(frozen=True)
class Job:
    size: int
    trials: int
    epochs: int
    images: int = 200
    """With 200, a fold trains on five whole batches, so it does not matter that the baselines drop a partial one."""
    test_images: int = 0
    protocol: str = "cv"
    """Under cv, both sides fix the same recipe. In a race, both search the same space."""

    def trained_on(self, fits: int, whole_batches: bool) -> int:
        """The images that pass through training in so many fits, the last of them the refit."""
        unit = BATCH if whole_batches else 1
        fold, refit = (n // unit * unit for n in (self.images * (FOLDS - 1) // FOLDS, self.images))
        return self.epochs * ((fits - 1) * fold + refit)


JOBS = {
    "fits-64": Job(size=64, trials=4, epochs=3),
    "fits-224": Job(size=224, trials=2, epochs=1),
    "search": Job(size=32, trials=50, epochs=2, test_images=500, protocol="race"),
    "gpu": Job(size=224, trials=8, epochs=20),
}
FIXED = {  # foldwise's name: (cvic's name, value)
    "lr": ("lr", 0.001),
    "weight_decay": ("wd", 0.0001),
    "label_smoothing": ("ls", 0.1),
    "dropout": ("dr", 0.1),
    "randaugment_magnitude": ("ra_mag", 9),
    "randaugment_ops": ("ra_ops", 2),
    "mixup": ("mixup", 0.2),
    "cutmix": ("cutmix", 0.5),
}


@dataclass(frozen=True)
class Result:
    images_per_second: float
    seconds: float = math.nan
    peak_gb: float = math.nan
    fits: float = math.nan
    test_auroc: float = math.nan


def write_folders(data: Path, options: DataOptions, job: Job, root: Path) -> None:
    """Class folders of small JPEGs. That favours the baselines, which decode every image in every epoch."""
    dataset = read_dataset(data, options)
    pool, rest = set_aside(dataset.cases, 0.4, seed=0)
    for part, cases, count in (("train", pool, job.images), ("test", rest, job.test_images)):
        if not count:
            continue
        chosen = subsample(cases, count, seed=0)
        for row, label in zip(chosen.rows, chosen.labels, strict=True):
            file = root / part / f"class{label}" / f"{row}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(
                load_image(dataset.views[row][0].source, dataset.preprocessing.with_size(job.size * 8 // 7))
            ).save(file, quality=95)


def measure(command: list[object], work: Path) -> tuple[float, float]:
    """Run a command in `work`. Gives its seconds, and the peak gigabytes (PSS) of it and its descendants."""
    environment = os.environ | {"FOLDWISE_CACHE": str(work / "cache"), "FOLDWISE_STATE": str(work / "state")}
    with (work / "stdout").open("w") as out, (work / "stderr").open("w") as errors:
        peak, start = 0, time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=work, env=environment, stdout=out, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):  # A process ended while it was being read.
                root = psutil.Process(process.pid)
                usage = [each.memory_full_info() for each in (root, *root.children(recursive=True))]
                peak = max(peak, sum(getattr(each, "pss", each.uss) for each in usage))  # Only Linux has PSS.
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(2, 0.02 + (time.perf_counter() - start) / 10))  # Sampling slows a long job.
        seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{(work / 'stderr').read_text()[-3000:]}")
    return seconds, peak / 1e9


def run_foldwise(job: Job, work: Path) -> Result:
    # Trials with equal settings would share their fits, so the learning rate gets a sliver of a range.
    values = {name: value for name, (_, value) in FIXED.items()} | {"lr": [0.001, 0.00101], "optimizer": '"adamw"'}
    fixed = [f"{name} = {value}" for name, value in values.items()]
    (work / "space.toml").write_text("\n".join(["[space]", *(fixed if job.protocol == "cv" else [])]))
    flags = f"--protocol {job.protocol} --size {job.size} --trials {job.trials} --epochs {job.epochs} --model {MODEL}"
    tune = [Path(sys.executable).with_name("foldwise"), "tune", "images", "--out", "run", "--config", "space.toml"]
    seconds, peak = measure([*tune, "--method", "finetune", *flags.split()], work)
    result = json.loads((work / "run" / "result.json").read_text())
    if job.protocol == "cv" and result["fits"] != job.trials * FOLDS + 1:
        sys.exit(f"foldwise ran {result['fits']} fits, which are not those of the baselines.")
    test = result["test"]["value"] if job.test_images else math.nan
    return Result(job.trained_on(result["fits"], whole_batches=False) / seconds, seconds, peak, result["fits"], test)


def run_cvic(job: Job, work: Path, command: str) -> Result:
    space = {"epochs_min": job.epochs, "epochs_max": job.epochs}
    if job.protocol == "cv":
        space |= {f"{name}_{end}": value for name, value in FIXED.values() for end in ("min", "max")}
        space |= {"optimizers": ["AdamW"]}
    (work / "space.yaml").write_text(json.dumps(space))
    flags = f"--img-size {job.size} --n-trials {job.trials} --epochs {job.epochs} --model {MODEL} --checkpoint"
    test = ["--test-data", work / "images" / "test"] if job.test_images else []
    paths = ["--data", work / "images", "--search-space", "space.yaml", *test]
    seconds, peak = measure([*shlex.split(command), *paths, *flags.split()], work)
    result = json.loads((work / "cvic.json").read_text())
    if result["completed_trials"] != job.trials:
        sys.exit(f"cvic completed {result['completed_trials']} of {job.trials} trials, so its time means nothing.")
    fits, test_auroc = job.trials * FOLDS + 1, result.get("test_auroc", math.nan)
    return Result(job.trained_on(fits, whole_batches=True) / seconds, seconds, peak, fits, test_auroc)


def run_plain(job: Job, work: Path) -> Result:
    flags = f"--data images --size {job.size} --trials {job.trials} --epochs {job.epochs} --model {MODEL}"
    seconds, peak = measure([*PLAIN_LOOP, "fits", *flags.split()], work)
    fits = job.trials * FOLDS + 1
    test = float((work / "stdout").read_text().split()[-1]) if job.test_images else math.nan
    return Result(job.trained_on(fits, whole_batches=True) / seconds, seconds, peak, fits, test)


def run_bare(job: Job) -> Result:
    """The sum of the rates of a bare step loop on every core at once. It leaves out all start-up."""
    command = [*PLAIN_LOOP, "bare", "--size", str(job.size), "--model", MODEL]
    loops = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(cores())]
    return Result(sum(float(loop.communicate()[0]) for loop in loops))


def compare(job: Job, options: argparse.Namespace, work: Path) -> pd.DataFrame:
    if options.data is None:
        write_demo(work / "demo", patients=job.images + 2 * job.test_images, test_patients=0, size=job.size, seed=0)
        write_folders(work / "demo" / "development.csv", DataOptions(label="diagnosis"), job, work / "images")
    else:
        write_folders(options.data, DataOptions.gather(options.config), job, work / "images")
    fetch = f"import timm; timm.create_model({MODEL!r}, pretrained=True)"  # Also warms the disk cache for all sides.
    subprocess.run([sys.executable, "-c", fetch], check=True)
    results = {"foldwise": run_foldwise(job, work)}
    if options.cvic:
        results["cvic"] = run_cvic(job, work, options.cvic)
    if options.plain or not (options.cvic or options.bare):
        results["plain loop"] = run_plain(job, work)
    if options.bare:
        results["bare step"] = run_bare(job)
    table = pd.DataFrame(results.values(), index=list(results))
    table["throughput_ratio"] = results["foldwise"].images_per_second / table.images_per_second
    table["time_ratio"] = table.seconds / results["foldwise"].seconds
    return table.dropna(axis="columns", how="all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", choices=JOBS, default="fits-64")
    parser.add_argument("--data", type=Path, help="anything that foldwise reads (default: generated images)")
    parser.add_argument("--config", type=Path, help="a TOML file with the data options, such as label")
    parser.add_argument("--cvic", metavar="COMMAND", help="how to start cvic, such as 'cvic --workers 0'")
    parser.add_argument("--plain", action="store_true", help="the plain PyTorch loop (the default baseline)")
    parser.add_argument("--bare", action="store_true", help="a bare training step on each core")
    numbers = [field.name for field in fields(Job) if field.type is int]
    for name in numbers:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="N", help="in place of the job's own")
    options = parser.parse_args()
    job = replace(JOBS[options.job], **{name: n for name in numbers if (n := getattr(options, name)) is not None})
    with tempfile.TemporaryDirectory() as work:
        table = compare(job, options, Path(work))
    print(f"{job} on {cores()} cores. Ratios above 1 favour foldwise.")
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
