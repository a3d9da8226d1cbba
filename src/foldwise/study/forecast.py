"""`study --dry-run`: the size of a design, and its time on these workers, from a few short fits on noise."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from foldwise.data import Dataset
from foldwise.errors import UserError
from foldwise.methods.forecast import arm_seconds
from foldwise.methods.lineup import line_up
from foldwise.methods.method import Load
from foldwise.methods.workers import open_pool
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress, duration
from foldwise.settings import StudyOptions
from foldwise.study.design import Cell, by_model, cells, read_cohort
from foldwise.targets import Cases, target_of


def forecast(design: StudyOptions) -> Iterator[str]:
    try:
        cohort = read_cohort(design)
        dataset: Dataset | None = cohort.dataset
        planned = list(cells(design, cohort.development, cohort.test, cohort.dataset.inputs.images))
    except UserError as error:
        dataset, rows = None, np.arange(max(design.sizes))
        planned = list(
            cells(design.model_copy(update={"metric": None}), Cases(rows, rows % 2, rows, target_of("ab")), None)
        )
        yield f"The study cannot run on its data yet, so the forecast leaves out testing. {error}"
    yield f"{sum(len(cell.searches) for cell in planned) * len(by_model(design)):,} final models"

    async def program(pool: Pool) -> list[str]:
        return [await _forecast_model(options, dataset, planned, pool) for options in by_model(design)]

    with open_pool(design) as pool:
        yield from complete(program(pool))


async def _forecast_model(options: StudyOptions, dataset: Dataset | None, planned: list[Cell], pool: Pool) -> str:
    lineup = await line_up(options, dataset, pool, Progress(quiet=True))
    searches = [one for cell in planned for one in cell.searches.values()]
    fits: Counter[int] = Counter()
    for one in searches:
        fits[len(one.plan.cases)] += one.planned_fits(lineup.space)
    first, rows = searches[0], np.unique(np.concatenate([one.plan.cases.rows for one in searches]))
    each, rows = {n: count // len(lineup.arms) for n, count in fits.items()}, np.union1d(rows, first.test.rows)
    load = Load(each, len(first.test) * len(searches), first.test.target, first.plan.folds)
    count = int(dataset.sizes[rows].sum()) if dataset else len(rows)
    pictures = {reader: count for arm in lineup.arms for reader in lineup.readers(arm)}
    seconds = await arm_seconds(lineup, [load] * len(lineup.arms), pictures, pool)
    return (
        f"{'+'.join(dict.fromkeys(arm.name['model'] for arm in lineup.arms))}: {len(searches):,} final models, up to "
        f"{fits.total():,} fits, roughly {duration(sum(seconds))} on {pool.size} worker(s): {lineup.hardware.names[0]}"
    )
