"""The learning curve's forecast for 1,000 images, beside a cross-validation of the default blend that has so many."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import subsamples
from benchmarks.accuracy import TEST_FRACTION
from benchmarks.subsamples import Experiment, Procedure
from foldwise.runs.runner import Runner
from foldwise.search.blending import search_portfolio
from foldwise.search.protocols import Plan

AHEAD, FOLDS = 1000, 11


async def measure(config, args, pool):
    options, dataset, cases = subsamples.read(config, AHEAD * FOLDS // (FOLDS - 1))
    procedure = await Procedure.of(options, dataset, cases.rows, pool)
    plan = Plan(cases, procedure.options.model_copy(update={"folds": FOLDS, "trials": 1}), blends=True)
    truth = (await search_portfolio(plan, procedure.space, Runner(procedure.learner, pool))).contest.scores[0]
    experiments = [
        ({"data": config.stem, "n": n, "seed": seed}, Experiment(procedure, cases, n, seed, TEST_FRACTION))
        for n, seed in subsamples.seeds(args.sizes, args.first_seed)
    ]
    return [line | {"truth": truth} for line in await subsamples.lines(experiments, args.out, pool)]


def forecast(line):
    """Between the curve's points, on a logarithmic scale of sizes."""
    curve = pd.DataFrame(line["curve"])
    value, low, high = (np.interp(np.log(AHEAD), np.log(curve["n"]), curve[end]) for end in ("value", "low", "high"))
    return {name: line[name] for name in ("data", "truth")} | {
        "estimate": line["value"],
        "forecast": value,
        "bias": value - line["truth"],
        "absolute error": abs(value - line["truth"]),
        "width": high - low,
        "holds": low <= line["truth"] <= high,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--sizes", nargs="+", default=["300x12"], help="images x subsamples")
    parser.add_argument("--first-seed", type=int, default=2000, help="lower seeds were used in development")
    parser.add_argument("--out", type=Path, default=Path("bench-out/forecasts"), help="empty it after a code change")
    found = subsamples.for_each(measure, parser.parse_args())
    table = pd.DataFrame(map(forecast, found)).groupby("data").mean()
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(4).to_string())
    print(subsamples.summarise(found, ["n"]))


if __name__ == "__main__":
    main()
