"""One run on several labels beside a binary run on each: mean test AUROC on the same subsamples, and cost."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import subsamples
from benchmarks.speed import measure as measured
from foldwise.settings import TuneOptions


async def measure(config, args, pool):
    options, _, cases = subsamples.read(config, args.most)
    draws = [(subsamples.draw(cases, n, seed, 0.5), seed) for n, seed in subsamples.seeds(args.sizes)]
    scores, seconds = [], []
    for label in (options.label, *options.label):
        own, dataset, _ = subsamples.read(config, label=label)
        procedure = await subsamples.Procedure.of(own, dataset, cases.rows, pool)
        labelled = [
            (
                [replace(part, labels=dataset.cases.labels[part.rows], target=dataset.cases.target) for part in parts],
                seed,
            )
            for parts, seed in draws
        ]
        scores.append([(await procedure.scores(*parts, seed, pool))["test"] for parts, seed in labelled])
        seconds += [cost(config, own.label, len(draws[0][0][0]))] if len(seconds) <= args.time else []
    gaps = np.array(scores[0]) - np.mean(scores[1:], axis=0)
    error = gaps.std(ddof=1) / len(gaps) ** 0.5
    print(f"{config.stem}: together {np.mean(scores[0]):.4f}, which is {gaps.mean():+.4f} ({error:.4f}) from apart")
    print(f"Seconds from an empty cache, together and then apart: {np.round(seconds, 1)}", flush=True)
    return []


def cost(config, labels, n):
    """A whole command. The config's `data` and `label` stand on the command line."""
    with tempfile.TemporaryDirectory() as folder:
        values = TuneOptions.read(config) | {"label": labels, "sample": n}
        data = config.parent / values.pop("data")
        words = [f"--{name}={one}" for name, own in values.items() for one in np.atleast_1d(own)]
        return measured([sys.executable, "-m", "foldwise", "tune", data.absolute(), "--out=run", *words], Path(folder))[
            0
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--sizes", nargs="+", default=["300x4"], help="cases x subsamples")
    parser.add_argument("--most", type=int, default=1500, help="cases of each set to draw from")
    parser.add_argument("--time", type=int, default=1, help="how many of the binary runs to time")
    subsamples.for_each(measure, parser.parse_args())


if __name__ == "__main__":
    main()
