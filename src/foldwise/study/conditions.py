"""A study's runs, arranged by condition into tables of subsamples by seeds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.arrays import Floats, Ints

PAPER_PROTOCOLS = ("cv", "holdout", "reshuffle")
KNOWN_PROTOCOLS = (*PAPER_PROTOCOLS, "race")


def in_order(protocols: Iterable[str]) -> list[str]:
    """The distinct protocols: the paper's, then race, then any others by name."""
    names = set(protocols)
    return [name for name in KNOWN_PROTOCOLS if name in names] + sorted(names.difference(KNOWN_PROTOCOLS))


@dataclass(frozen=True)
class Condition:
    """One dataset, model and sample size. Protocols are compared within a condition, never across."""

    dataset: str
    model: str
    n: int
    metric: str
    runs: pd.DataFrame = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.series} at n = {self.n:,}"

    @property
    def series(self) -> str:
        """The name that conditions share if they differ only in size."""
        return f"{self.dataset}, {self.model}"

    @property
    def key(self) -> dict[str, str | int]:
        """The leading columns of every table that is written."""
        return {"dataset": self.dataset, "model": self.model, "n": self.n}

    @cached_property
    def protocols(self) -> list[str]:
        return in_order(self.runs["protocol"])

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of subsamples and of seeds."""
        return self.runs["subsample"].nunique(), self.runs["seed"].nunique()

    @property
    def missing(self) -> int:
        """The runs that would complete the design: a full factorial, unless each subsample has seeds of its own."""
        subsamples, seeds = self.shape
        nested = len(self.runs.drop_duplicates(["subsample", "seed"])) == seeds
        return len(self.protocols) * seeds * (1 if nested else subsamples) - len(self.runs)

    def table(self, column: str, protocol: str, minus: str | None = None) -> Floats:
        """A protocol's values, or its paired differences from another's, without empty subsamples or seeds."""
        cube = np.full((len(self.protocols), *self.shape), np.nan)
        cube[self._positions] = self.runs[column]
        table = cube[self.protocols.index(protocol)] - (0 if minus is None else cube[self.protocols.index(minus)])
        seen = ~np.isnan(table)
        # Rounding error must not pass for a difference between protocols that agree.
        return table[np.ix_(seen.any(axis=1), seen.any(axis=0))].round(12)

    @cached_property
    def _positions(self) -> tuple[Ints, ...]:
        subsamples, seeds = (pd.factorize(self.runs[name], sort=True)[0] for name in ("subsample", "seed"))
        return pd.Index(self.protocols).get_indexer(self.runs["protocol"]), subsamples, seeds


def arrange(results: pd.DataFrame) -> list[Condition]:
    """Work out each run's errors, and group the runs into conditions."""
    test = results["test"]
    bias, bias_corrected = results["winning_score"] - test, results["estimate"] - test
    width = results["high"] - results["low"]
    runs = results.assign(
        bias=bias,
        aee=bias.abs(),
        bias_corrected=bias_corrected,
        aee_corrected=bias_corrected.abs(),
        coverage=test.between(results["low"], results["high"]).astype(float).where(width.notna()),
        width=width,
    )
    groups = runs.groupby(["dataset", "model", "n", "metric"])
    return [Condition(dataset, model, int(n), metric, rows) for (dataset, model, n, metric), rows in groups]
