"""How often the three 95% intervals of `foldwise analyze` contain the true mean, on simulated tables."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats import crossed

FAMILY = 24


@dataclass(frozen=True)
class Scenario:
    """Standard deviations of the subsample and seed effects. The residual's is 1, and the true mean is 0."""

    name: str
    subsample: float
    seed: float
    missing: int = 0

    def simulate(self, rng: np.random.Generator, subsamples: int, seeds: int) -> Floats:
        table = rng.normal(0, self.subsample, (subsamples, 1)) + rng.normal(0, self.seed, seeds)
        table += rng.standard_normal(table.shape)
        table.flat[rng.choice(table.size, self.missing, replace=False)] = np.nan
        return table


SCENARIOS = (
    Scenario("Residual only", 0, 0),
    Scenario("Small effects", 0.5, 0.5),
    Scenario("Equal variances", 1, 1),
    Scenario("Subsamples dominate", 3, 0),
    Scenario("Seeds dominate", 0, 3),
    Scenario("Equal variances, 2 cells missing", 1, 1, missing=2),
)

METHODS: dict[str, Callable[[Floats, int], crossed.Interval]] = {
    "crossed": lambda table, seed: crossed.fit(table).interval(seed),
    "cluster": crossed.cluster_interval,
    "t": lambda table, seed: crossed.t_interval(table),
    f"crossed-bonferroni (nominal {1 - crossed.ALPHA / FAMILY:.1%})": (
        lambda table, seed: crossed.fit(table).simultaneous(seed, FAMILY)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=2000, help="simulated tables for each scenario")
    parser.add_argument("--subsamples", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    print(f"| Scenario | SD of subsample, seed | {' | '.join(METHODS)} |\n|---|---|{'---:|' * len(METHODS)}")
    for scenario in SCENARIOS:
        tables = [scenario.simulate(rng, options.subsamples, options.seeds) for _ in range(options.tables)]
        shares = []
        for method in METHODS.values():
            intervals = [method(table, index // 100) for index, table in enumerate(tables)]
            shares.append(f"{np.mean([low <= 0 <= high for _, low, high in intervals]):.1%}")
        print(f"| {scenario.name} | {scenario.subsample}, {scenario.seed} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
