"""The study's report: its tables as a reader sees them, and the page that holds them."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from foldwise.report import page
from foldwise.report.page import MISSING, PageCell, PageTable, number, percent
from foldwise.report.phrases import capital, metric_title
from foldwise.report.style import Chart
from foldwise.stats import crossed
from foldwise.study import findings, sheets
from foldwise.study.conditions import Condition
from foldwise.study.contrasts import BONFERRONI, OUTCOMES, POINTWISE, Contrast, family_of, side
from foldwise.study.figures import label, pair_label
from foldwise.targets import METRICS

Columns = dict[str, tuple[str, Callable[[float], str]]]
"""For each column of the protocols' sheet, its heading and how its numbers read."""

_signed = partial(number, signed=True)
_TRUST: Columns = {
    "winning_score": ("Winning score", number),
    "bias": ("Bias", _signed),
    "aee": ("AEE", number),
    "bias_corrected": ("Corrected bias", _signed),
    "aee_corrected": ("Corrected AEE", number),
    "coverage": ("Coverage", percent),
    "width": ("Interval width", number),
}
_RETURN: Columns = {
    "test": ("Test score", number),
    "accuracy": ("Top-1 accuracy", number),
    "fits": ("Fits", partial(number, digits=0)),
    "seconds": ("Seconds", partial(number, digits=1)),
}


def write_up(
    conditions: Sequence[Condition],
    contrasts: Sequence[Contrast],
    protocols: pd.DataFrame,
    charts: Sequence[Chart],
    notes: Sequence[str],
    seed: int,
) -> str:
    losses = [name for name, metric in METRICS.items() if metric.sign < 0]
    family = family_of(contrasts)
    fits = [contrast.fit for contrast in contrasts if contrast.is_crossed]
    tables = {
        **{outcome: _differences(contrasts, outcome) for outcome in OUTCOMES},
        "bonferroni": _differences(family, "aee", BONFERRONI),
        "agreement": _agreement(contrasts),
        "disagreements": _disagreements(contrasts),
        "trust": _means(
            "Each protocol's reported score against its test score, as means over runs.", protocols, _TRUST
        ),
        "cost": _means("Each protocol's test performance and cost, as means over runs.", protocols, _RETURN),
        "design": _design(conditions),
    }
    return page.render(
        "study.html",
        scope=findings.scope(conditions),
        findings=list(findings.findings(contrasts)),
        notes=notes,
        charts={chart.name: chart for chart in charts},
        tables={name: table for name, table in tables.items() if table.rows},
        losses=[METRICS[name].title for name in losses if name in set(protocols["metric"])],
        only_losses=protocols["metric"].isin(losses).all(),
        protocols=set(protocols["protocol"]),
        has_coverage=protocols["coverage"].notna().any(),
        family=len(family),
        replicates=crossed.REPLICATES,
        family_replicates=crossed.simultaneous_replicates(len(family)),
        fits=len(fits),
        agreeing=sum(len(contrast.sides) == 1 for contrast in contrasts if contrast.is_crossed),
        on_boundary=sum(0 in (fit.row_variance, fit.column_variance) for fit in fits),
        seed=seed,
    )


def _cell(interval: crossed.Interval, mark: str = "") -> PageCell:
    digits = page.decimals(*interval)
    limits = page.interval(interval.low, interval.high, digits, signed=True)
    return PageCell(_signed(interval.value, digits), limits and limits + mark, strong=bool(side(interval)))


def _differences(contrasts: Sequence[Contrast], outcome: str, method: str | None = None) -> PageTable:
    """Conditions by pairs of protocols, with the given method's intervals or else the usual ones."""
    chosen = [each for each in contrasts if each.outcome == outcome and (each.is_crossed or not method)]
    conditions = list(dict.fromkeys(each.condition for each in chosen))
    columns = findings.by_pair(chosen, outcome)
    cells = {
        (each.condition, each.pair): _cell(
            each.intervals[method] if method else each.shown, "†" * (not each.is_crossed)
        )
        for each in chosen
    }
    quantity = label(outcome, (condition.metric for condition in conditions))
    kind = f"Bonferroni intervals for a family of {len(contrasts)}" if method else "pointwise 95% intervals"
    caption = f"Paired differences in {quantity}, with {kind}. Bold: the interval excludes zero."
    if any("†" in cell.detail for cell in cells.values()):
        caption += " † A t interval, since the crossed model cannot be fitted."
    rows: list[list[str | PageCell]] = [
        [f"{condition.n:,}", *(cells.get((condition, pair), MISSING) for pair in columns)] for condition in conditions
    ]
    return PageTable(caption, ["n", *map(pair_label, columns)], rows, sections=[each.series for each in conditions])


def _agreement(contrasts: Sequence[Contrast]) -> PageTable:
    names = {contrast.name: pair_label(contrast.pair) for contrast in contrasts}
    metrics = [contrast.condition.metric for contrast in contrasts]
    counts = sheets.agreement_sheet(contrasts).to_numpy()
    return PageTable(
        "How often the crossed model, the cluster bootstrap and the t interval agree on excluding zero.",
        ["Contrast", "Conditions", "All exclude zero", "All include zero", "Disagree"],
        [[names[contrast], *map(str, numbers)] for _, contrast, *numbers in counts],
        sections=[capital(label(outcome, metrics)) for outcome, *_ in counts],
    )


def _disagreements(contrasts: Sequence[Contrast]) -> PageTable:
    found = [each for each in contrasts if each.is_crossed and len(each.sides) > 1]
    found.sort(key=lambda each: OUTCOMES.index(each.outcome))
    return PageTable(
        "The contrasts on which the three methods disagree. Bold: the interval excludes zero.",
        ["n", "Contrast", "Crossed model", "Cluster bootstrap", "t interval"],
        [
            [f"{each.condition.n:,}", pair_label(each.pair), *(_cell(each.intervals[method]) for method in POINTWISE)]
            for each in found
        ],
        labels=2,
        sections=[
            f"{capital(label(each.outcome, [each.condition.metric]))}: {each.condition.series}" for each in found
        ],
    )


def _means(caption: str, protocols: pd.DataFrame, columns: Columns) -> PageTable:
    shown = {name: column for name, column in columns.items() if protocols[name].notna().any()}
    records = protocols.to_dict("records")
    return PageTable(
        caption,
        ["n", "Protocol", *(heading for heading, _ in shown.values())],
        [
            [f"{row['n']:,}", row["protocol"], *(read(row[name]) for name, (_, read) in shown.items())]
            for row in records
        ],
        labels=2,
        sections=[f"{row['dataset']}, {row['model']} ({metric_title(row['metric'])})" for row in records],
    )


def _design(conditions: Sequence[Condition]) -> PageTable:
    counts = sheets.design_sheet(conditions).select_dtypes("number")
    return PageTable(
        "The runs that were analysed.",
        ["n", *map(capital, counts.columns[1:])],
        [[f"{count:,}" for count in row] for row in counts.to_numpy()],
        sections=[condition.series for condition in conditions],
    )
