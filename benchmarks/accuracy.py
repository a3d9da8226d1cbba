"""The test AUROC of each effort beside that of foldwise 0.1's default, on paired subsamples of several data sets."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import subsamples
from benchmarks.subsamples import Experiment, Procedure

FIRST = "0.1"
"""A race over the penalty and focus of a probe on DINOv2-small's output, which starts from a penalty of 300."""
TEST_FRACTION = 0.4


async def measure(config, args, pool):
    options, dataset, cases = subsamples.read(config, args.most)
    draws = list(subsamples.seeds(args.sizes))
    rows = (
        cases.rows
        if len(draws) > 1
        else sorted({*(used := subsamples.draw(cases, *draws[0], TEST_FRACTION))[0].rows, *used[1].rows})
    )
    found = []
    for effort in (*args.efforts, FIRST):
        own = {"space": {"pooling": "output", "depth": 1}} if effort == FIRST else {"effort": effort}
        procedure = await Procedure.of(
            options.model_copy(update=own), dataset, cases.rows[cases.rows.searchsorted(rows)], pool
        )
        if effort == FIRST:
            procedure = replace(
                procedure, space=[replace(arm, default=arm.default | {"penalty": 300.0}) for arm in procedure.space]
            )
        experiments = [
            (
                {"data": config.stem, "effort": effort, "n": n, "seed": seed},
                Experiment(procedure, cases, n, seed, TEST_FRACTION),
            )
            for n, seed in draws
        ]
        found += await subsamples.lines(experiments, args.out, pool, whole=effort == "best")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--efforts", nargs="+", default=["standard", "quick"])
    parser.add_argument("--sizes", nargs="+", default=["100x10", "300x6", "600x3"], help="images x subsamples")
    parser.add_argument("--most", type=int, default=1100, help="images of each set to draw from")
    parser.add_argument("--out", type=Path, default=Path("bench-out/accuracy"), help="empty it after a code change")
    args = parser.parse_args()
    found = subsamples.for_each(measure, args)
    tests = pd.DataFrame(found).pivot_table("test", ["n", "data", "seed"], "effort")
    gains = tests[args.efforts].sub(tests[FIRST], axis=0).groupby(["n", "data"])
    table = (
        pd.concat([tests[[FIRST]].groupby(["n", "data"]).mean(), gains.mean()], axis=1).unstack("data").stack("effort")
    )
    errors = (gains.sem() ** 2).groupby("n").sum().stack() ** 0.5 / len(args.configs)
    print(f"Test AUROC of {FIRST}, and each effort's gain over it")
    print(table.assign(mean=table.mean(axis=1), error=errors).round(4).to_string())
    print(subsamples.summarise(found, ["effort", "n"]))


if __name__ == "__main__":
    main()
