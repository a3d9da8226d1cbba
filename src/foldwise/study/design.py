"""A study's cells: models by sizes by subsamples by seeds. The protocols in a cell share its images and its seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from foldwise.errors import UserError
from foldwise.runs.cohort import Cohort
from foldwise.search.final import Searches
from foldwise.search.splits import subsample
from foldwise.settings import Protocol, StudyOptions
from foldwise.targets import Cases


@dataclass(frozen=True)
class Cell:
    n: int
    subsample: int
    seed: int
    searches: dict[Protocol, Searches]


def read_cohort(design: StudyOptions) -> Cohort:
    cohort = Cohort.read(design.data, design)
    if cohort.test is None:
        raise UserError("A study needs a test set. Give `test` or `test_fraction` in its file.")
    return cohort


def by_model(design: StudyOptions) -> list[StudyOptions]:
    """The design once for each of its models."""
    return [design.model_copy(update={"model": (model,)}) for model in dict.fromkeys(design.models)] or [design]


def cells(design: StudyOptions, pool: Cases, test: Cases | None, has_images: bool = True) -> Iterator[Cell]:
    """Subsamples and seeds count up from the design's seed, so adding more changes none. Checks every split."""
    protocols = [design.protocol] if "protocol" in design.model_fields_set else dict.fromkeys(design.protocols)
    blends = by_model(design)[0].blends and has_images
    for n, number in product(sorted(set(design.sizes)), range(design.subsamples)):
        cases = subsample(pool, n, design.seed + number)
        for seed in range(design.seed, design.seed + design.seeds):
            runs = {protocol: design.model_copy(update={"protocol": protocol, "seed": seed}) for protocol in protocols}
            try:
                searches = {
                    protocol: Searches(cases, test, run, design.site is not None, blends)
                    for protocol, run in runs.items()
                }
            except UserError as error:
                raise UserError(f"Size {n}, subsample {number}: {error}") from None
            yield Cell(n, number, seed, searches)
