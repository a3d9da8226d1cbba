"""`foldwise analyze`: from tables of results to a study's statistics, figures and report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.errors import UserError, listing
from foldwise.files import to_csv, write
from foldwise.report.page import MINUS
from foldwise.report.style import Chart
from foldwise.runs.folder import RunFolder
from foldwise.study import figures, sheets
from foldwise.study.conditions import arrange
from foldwise.study.contrasts import OUTCOMES, Contrast, compare
from foldwise.study.findings import caveats, findings, scope
from foldwise.study.results import read_results
from foldwise.study.writeup import write_up

CURVES = {f"{outcome}_by_size": outcome for outcome in sheets.PLOTTED}
FORESTS = {f"{outcome}_contrasts": outcome for outcome in OUTCOMES}


@dataclass(frozen=True)
class Analysis:
    contrasts: pd.DataFrame
    """As in `contrasts.csv`."""
    protocols: pd.DataFrame
    """As in `tables/protocols.csv`: each protocol's error, bias, coverage and cost in each condition."""
    notes: list[str]
    """What the reader should know before trusting the numbers."""
    findings: list[str]
    report: Path

    def summary(self) -> str:
        """The findings and where the report is, for a terminal."""
        return "\n".join([*self.findings, f"Report: {self.report}"]).replace(MINUS, "-")


def analyze(tables: Sequence[Path], out: Path, seed: int = 0) -> Analysis:
    """Compare the protocols in these tables, and write the results into the folder `out`."""
    if seed < 0:
        raise UserError(f"The seed is {seed}. Give one of 0 or more.")
    results, notes = read_results(tables)
    conditions = arrange(results)
    contrasts = compare(conditions, seed)
    notes += caveats(conditions, contrasts)
    protocols = sheets.protocols_sheet(conditions, seed)
    charts = _charts(protocols, contrasts)
    said = [scope(conditions), *findings(contrasts)]
    analysis = Analysis(sheets.contrasts_sheet(contrasts), protocols, notes, said, out / "report.html")
    named = {"protocols": protocols, **sheets.paper_sheets(conditions, contrasts)}
    _check_free(out, named)
    try:
        write(out / "contrasts.csv", to_csv(analysis.contrasts))
        _save_sheets(named, out / "tables")
        _save_charts(charts, out / "figures")
        write(analysis.report, write_up(conditions, contrasts, protocols, charts, notes, seed))
    except OSError as error:
        raise UserError(f"Cannot write the analysis into {out}: {error}. Give another folder with --out.") from None
    return analysis


def _check_free(out: Path, tables: Iterable[str]) -> None:
    """Only an earlier analysis may be replaced."""
    report, contrasts = out / "report.html", out / "contrasts.csv"
    if (
        report.is_file()
        and contrasts.is_file()
        and b"Made with foldwise" in report.read_bytes()
        and not RunFolder(out).is_finished
    ):
        return
    pictures = [out / "figures" / f"{name}.{suffix}" for name in (*CURVES, *FORESTS) for suffix in ("pdf", "png")]
    files = [report, contrasts, *(out / "tables" / f"{name}.csv" for name in tables), *pictures]
    if taken := [file for file in files if file.exists()]:
        raise UserError(f"The analysis would replace {listing(taken)}. Give another folder with --out.")


def _charts(protocols: pd.DataFrame, contrasts: Sequence[Contrast]) -> list[Chart]:
    """The figures that the results have numbers for."""
    measured = set(protocols.dropna(axis="columns", how="all"))
    compared = {contrast.outcome for contrast in contrasts}
    return [
        *(figures.curves(name, protocols, outcome) for name, outcome in CURVES.items() if outcome in measured),
        *(figures.forest(name, contrasts, outcome) for name, outcome in FORESTS.items() if outcome in compared),
    ]


def _save_sheets(named: dict[str, pd.DataFrame], folder: Path) -> None:
    """Write the tables that have rows, and leave none behind from an earlier analysis."""
    for name, sheet in named.items():
        if sheet.empty:
            (folder / f"{name}.csv").unlink(missing_ok=True)
        else:
            write(folder / f"{name}.csv", to_csv(sheet))


def _save_charts(charts: Sequence[Chart], folder: Path) -> None:
    """Write the figures, and leave none behind from an earlier analysis."""
    for name in (*CURVES, *FORESTS):
        for suffix in ("pdf", "png"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    for chart in charts:
        chart.save(folder)
