"""How well unfamiliar pictures and flipped labels are found. The second needs cleanlab, as its peer."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores

from benchmarks import subsamples
from foldwise.runs.runner import Runner
from foldwise.search.assess import assess
from foldwise.search.final import Searches
from foldwise.stats.familiarity import Familiarity
from foldwise.stats.folds import pool as pooled

FLIPPED = 0.05


async def measure(config, args, pool):
    options, dataset, cases = subsamples.read(config, 1100, effort="quick")
    procedure = await subsamples.Procedure.of(options, dataset, cases.rows, pool)
    (probe,) = procedure.learner.learners.values()

    def output(some):
        return probe.features.select(some.rows)[:][:, : probe.blocks[0].width]

    found = {"data": config.stem, "all": output(cases), "summaries": [], "precision": []}
    for n, seed in subsamples.seeds(args.sizes, 2000):
        development, test = subsamples.draw(cases, n, seed, 0.4)
        found["summaries"].append(
            (n, Familiarity.learn(output(development), np.ones(n, int), development.groups), output(test))
        )
        if n >= 300:
            found["precision"].append(await precision(procedure, development, seed, pool))
    return [found]


async def precision(procedure, cases, seed, pool):
    """The share of flipped labels among as many suspects as cleanlab flags, and as were flipped."""
    rng, count = np.random.default_rng(seed), len(cases.classes)
    flipped = rng.permutation(len(cases)) < FLIPPED * len(cases)
    noisy = replace(cases, labels=(cases.labels + flipped * rng.integers(1, count, len(cases))) % count)
    searches = Searches(noisy, None, procedure.options, blends=True)
    fold = pooled(assess(await searches.run(procedure.space, Runner(procedure.learner, pool), False)).validation)
    wrong, ours = np.isin(fold.rows, cases.rows[flipped]), np.argsort(-cases.target.doubts(fold))
    flagged = find_label_issues(fold.labels, fold.probabilities, n_jobs=1)
    theirs = np.argsort(get_label_quality_scores(fold.labels, fold.probabilities))
    return {
        "cleanlab's flags": wrong[flagged].mean(),
        "as many suspects": wrong[ours[: flagged.sum()]].mean(),
        "cleanlab's first 5%": wrong[theirs[: wrong.sum()]].mean(),
        "the first 5% of suspects": wrong[ours[: wrong.sum()]].mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--sizes", nargs="+", default=["100x10", "300x5"], help="images x subsamples")
    sets = subsamples.for_each(measure, parser.parse_args())

    def share(known, features):
        return known.is_unfamiliar(features, np.ones(len(features), int)).mean()

    lines = [
        {"data": one["data"], "n": n, "own": share(known, test)}
        | {other["data"]: share(known, other["all"]) for other in sets if other is not one}
        for one in sets
        for n, known, test in one["summaries"]
    ]
    print(pd.DataFrame(lines).groupby(["data", "n"]).mean().round(4).to_string())
    print(pd.DataFrame({one["data"]: pd.DataFrame(one["precision"]).mean() for one in sets}).round(3).to_string())


if __name__ == "__main__":
    main()
