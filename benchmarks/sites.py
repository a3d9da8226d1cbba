"""The test Brier score of a run with `--site`, beside that of the same run without it.

The test sets hold new patients of the same sites. Each TOML file has `data`, `site` and other options of tune.

python -m benchmarks.sites chests.toml ham10000.toml
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import foldwise
from benchmarks.subsamples import FIRST_SEED
from foldwise.settings import TuneOptions


def compare_runs(config, seed):
    """Yield the test figures with and without the site, on one split."""
    options = TuneOptions.read(config) | {"seed": seed, "test_fraction": 0.3}
    data = config.parent / options.pop("data")
    for site in (options["site"], None):
        with tempfile.TemporaryDirectory() as out:
            result = foldwise.tune(data, out, quiet=True, **options | {"site": site}).result
        yield {
            "data": config.stem,
            "site": site or "none",
            "seed": seed,
            "estimate": result.estimate.value,
            "test": result.test.value,
            "raw brier": result.test.uncalibrated_brier,
            "brier": result.test.metrics["brier"].value,
            **{name: share.value for name, share in (result.test.operating_point or {}).items() if share},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--times", type=int, default=3)
    args = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + args.times)
    results = pd.DataFrame(row for config in args.configs for seed in seeds for row in compare_runs(config, seed))
    print(results.round(4).to_string(index=False))
    print(results.drop(columns="seed").groupby(["data", "site"]).mean().round(4).to_string())


if __name__ == "__main__":
    main()
