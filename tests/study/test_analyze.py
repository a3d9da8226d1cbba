import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from itertools import product
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from foldwise.errors import UserError
from foldwise.study.analyze import analyze

CELL = ["subsample", "seed"]
REQUIRED = ["dataset", "model", "n", *CELL, "protocol", "winning_score", "test"]
OPTIMISM = {"cv": 0.03, "holdout": 0.12, "reshuffle": 0.15, "race": 0.03, "nested": 0.0}


def runs(protocols=("holdout", "reshuffle", "cv"), sizes=(100,), subsamples=4, seeds=3, seed=0, **fixed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(product(sizes, range(subsamples), range(seeds), protocols), columns=["n", *CELL, "protocol"])
    test = rng.normal(0.7, 0.02, len(table))
    score = test + table["protocol"].map(OPTIMISM) + rng.normal(0, 0.02, len(table))
    estimate = test + rng.normal(0, 0.04, len(table))
    scores = {"winning_score": score, "estimate": estimate, "low": estimate - 0.04, "high": estimate + 0.04}
    rest = {"dataset": "skin", "model": "resnet18", "test": test, "accuracy": test - 0.1, "fits": 51, "seconds": 2.5}
    return table.assign(**scores | rest | fixed)


def saved(folder, *tables):
    paths = [folder / f"results{index}.csv" for index in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        table.to_csv(path, index=False)
    return paths


@pytest.fixture
def analysed(tmp_path, monkeypatch):
    """Analyse tables without drawing figures, which takes most of the time."""
    monkeypatch.setattr("foldwise.study.analyze._charts", lambda *_: [])
    return lambda *tables, **options: analyze(saved(tmp_path, *tables), tmp_path / "out", **options)


def pick(analysis, method, outcome="aee", contrast="cv - holdout"):
    rows = analysis.contrasts.query("method == @method and outcome == @outcome and contrast == @contrast")
    return rows[["difference", "low", "high"]].to_numpy().squeeze()


def noted(analysis, words):
    return any(words in note for note in analysis.notes)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data

    def figure_texts(self):
        drawings = [base64.b64decode(uri.split(",")[1]) for uri in self.addresses if uri.startswith("data:image/svg")]
        return [" ".join(ElementTree.fromstring(drawing).itertext()) for drawing in drawings]


@pytest.mark.parametrize(
    ("outcome", "score"), [("aee", "winning_score"), ("aee_corrected", "estimate"), ("test", None)]
)
def test_contrasts_are_differences_paired_by_subsample_and_seed(analysed, outcome, score):
    table = runs()
    values = table["test"] if score is None else (table[score] - table["test"]).abs()
    wide = table.assign(value=values).pivot(index=CELL, columns="protocol", values="value")
    means = (wide["cv"] - wide["holdout"]).groupby("subsample").mean()
    analysis = analysed(table)
    expected = [means.mean(), *stats.ttest_1samp(means, 0).confidence_interval()]
    assert pick(analysis, "t", outcome) == pytest.approx(expected)
    for method in ("crossed", "cluster"):
        difference, low, high = pick(analysis, method, outcome)
        assert low < difference < high and difference == pytest.approx(means.mean())


def test_race_and_other_protocols_are_compared_with_each_before_them(analysed):
    analysis = analysed(runs(["nested", "race", "holdout", "cv"]))
    expected = ["cv - holdout", "race - cv", "race - holdout", "nested - cv", "nested - holdout", "nested - race"]
    assert analysis.contrasts["contrast"].unique().tolist() == expected


def test_the_bonferroni_family_spans_the_tables_and_leaves_pointwise_intervals_alone(analysed):
    skin = runs(["cv", "holdout", "reshuffle", "race"], sizes=[100, 300])
    alone, both = analysed(skin), analysed(skin, runs(dataset="xray", seed=1))
    family = both.contrasts.query("method == 'crossed-bonferroni'")
    assert set(family["outcome"]) == {"aee"} and set(family["contrast"]) == {"cv - holdout", "cv - reshuffle"}
    assert len(family) == 6 and "family of 6" in both.summary() and "family of 4" in alone.summary()
    widening = np.diff(pick(both, "crossed-bonferroni")[:, 1:]) / np.diff(pick(both, "crossed")[:, 1:])
    assert widening == pytest.approx(stats.norm.isf(0.025 / 6) / stats.norm.isf(0.025), rel=0.03)
    assert np.array_equal(pick(alone, "crossed"), pick(both, "crossed")[:2])


@pytest.mark.parametrize("seed", range(3))
def test_the_order_and_division_of_rows_change_nothing(analysed, seed):
    table = runs(sizes=[100, 300], seed=seed).drop(index=seed)
    shuffled = table.sample(frac=1, random_state=seed)
    assert analysed(shuffled[:20], shuffled[20:]).contrasts.equals(analysed(table).contrasts)


def test_the_seed_moves_only_the_bootstrap_limits(analysed):
    first, second = analysed(runs()), analysed(runs(), seed=1)
    moved = first.contrasts["method"][(first.contrasts != second.contrasts).any(axis=1)]
    assert set(moved) == {"crossed", "crossed-bonferroni", "cluster"}


def test_each_protocol_gets_its_bias_coverage_and_cost(analysed):
    table = runs(["cv"], subsamples=2, seeds=2, test=0.7, winning_score=[0.9, 0.8, 0.6, 0.7], fits=[1, 2, 3, 6])
    table = table.assign(estimate=0.68, low=[0.6, 0.6, 0.75, np.nan], high=[0.8, 0.8, 0.85, np.nan])
    analysis = analysed(table)
    expected = {"bias": 0.05, "aee": 0.1, "bias_corrected": -0.02, "aee_corrected": 0.02, "coverage": 2 / 3, "fits": 3}
    assert analysis.protocols.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert analysis.contrasts.empty and noted(analysis, "nothing to compare")


def test_agreement_counts_contrasts_whose_three_intervals_say_the_same(analysed, tmp_path):
    contrasts = analysed(runs(sizes=range(100, 900, 100))).contrasts.query("method != 'crossed-bonferroni'")
    excluding = ((contrasts["low"] > 0) | (contrasts["high"] < 0)).to_numpy().reshape(-1, 3).sum(axis=1)
    counts = pd.read_csv(tmp_path / "out/tables/agreement.csv")[["all_exclude_zero", "all_include_zero", "disagree"]]
    assert counts.sum().tolist() == [np.isin(excluding, each).sum() for each in (3, 0, (1, 2))]
    assert counts.sum().all()


def test_the_summary_names_the_protocol_that_the_intervals_favour(analysed):
    assert "favour cv in 2 of 2 and holdout in 0" in analysed(runs(sizes=[100, 300])).summary()
    summary = analysed(runs(["cv", "race"]).replace({"race": "holdout", "cv": "reshuffle"})).summary()
    assert "favours neither" in summary and summary.isascii()
    assert "favours holdout" in analysed(runs().replace({"cv": "holdout", "holdout": "cv"})).summary()


@pytest.mark.parametrize("gap", ["row", "score"])
def test_a_missing_run_costs_only_its_own_pairs(analysed, gap):
    table = runs()
    analysis = analysed(table[1:] if gap == "row" else table.assign(test=table["test"][1:]))
    assert noted(analysis, "n = 100 (1 missing)") and analysis.contrasts.notna().all(axis=None)
    whole = analysed(table)
    assert np.array_equal(*(pick(each, "crossed", contrast="cv - reshuffle") for each in (analysis, whole)))
    assert pick(analysis, "crossed") != pytest.approx(pick(whole, "crossed"))


@pytest.mark.parametrize(
    ("table", "words", "methods"),
    [
        (runs(seeds=1), "single seed", {"t"}),
        (runs(subsamples=1), "single subsample", set()),
        (runs().eval("seed = 10 * subsample + seed"), "same seeds", {"t"}),
    ],
)
def test_an_uncrossed_design_gets_the_intervals_that_it_can_and_a_note(analysed, table, words, methods):
    analysis = analysed(table)
    assert set(analysis.contrasts.dropna()["method"]) == methods
    assert analysis.contrasts["difference"].notna().all() and noted(analysis, words)
    assert not noted(analysis, "Runs are missing")
    assert not re.search(r"\bnan\b", Page(analysis.report).text + analysis.summary())


def test_protocols_on_different_seeds_are_not_paired(analysed):
    analysis = analysed(runs(["cv"]), runs(["holdout"]).eval("seed = seed + 10"))
    assert analysis.contrasts.empty and noted(analysis, "cannot be paired")


def test_rounding_error_is_not_a_difference(analysed):
    analysis = analysed(runs(["cv"], winning_score=0.9, test=0.8), runs(["holdout"], winning_score=0.8, test=0.7))
    assert pick(analysis, "crossed").tolist() == [0, 0, 0] and noted(analysis, "same in every cell")


def test_another_tools_table_needs_only_the_required_columns(analysed):
    table = runs()
    foreign = table[REQUIRED].replace({"holdout": "F", "reshuffle": "r", "cv": " CV"}).rename(columns=str.upper)
    expected = analysed(table).contrasts.query("outcome != 'aee_corrected'").reset_index(drop=True)
    assert analysed(foreign).contrasts.equals(expected)


def test_a_run_listed_twice_counts_once(analysed):
    analysis = analysed(runs(), runs()[:5].astype({"seed": float}))
    assert analysis.contrasts.equals(analysed(runs()).contrasts) and noted(analysis, "5 rows")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "at least one"),
        ([runs().drop(columns=["seed", "test"])], "seed, test"),
        ([runs(test=np.nan)], "No run has both"),
        ([runs(test="high")], "results0.csv.*test.*'high'"),
        ([runs(test=np.inf)], "'inf'"),
        ([runs(winning_score=84.2)], "84.2.*between 0 and 1"),
        ([runs(n=0.5)], "whole number"),
        ([runs(model="")], "model"),
        ([runs(), runs(seed=1)], "same run.*results0.csv.*results1.csv"),
        ([runs(), runs(sizes=[300], metric="log loss")], "skin.*auroc, log_loss"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(analysed, tmp_path, tables, message):
    with pytest.raises(UserError, match=message):
        analysed(*tables)
    assert not (tmp_path / "out").exists()


def test_a_file_in_place_of_the_folder_is_refused(analysed, tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UserError, match="another folder"):
        analysed(runs())


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """An analysis with figures, of awkward names and two metrics, into a folder with an earlier one's files."""
    folder = tmp_path_factory.mktemp("drawn")
    for name in ("figures/accuracy_by_size.png", "figures/mine.png", "tables/aee_corrected.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    (folder / "contrasts.csv").touch()
    (folder / "report.html").write_text("Made with foldwise")
    first = runs(sizes=[100, 300], dataset="<b>x</b>", model="$a_b$")[REQUIRED]
    second = runs(["cv", "holdout"], seeds=1, dataset="=1+1")[REQUIRED].assign(metric="log_loss")
    with matplotlib.rc_context({"text.usetex": True}):
        analyze(saved(folder, first, second), folder)
        assert matplotlib.rcParams["text.usetex"] and matplotlib.rcParams["text.parse_math"]
    return folder


def test_users_text_stays_text(drawn):
    page = Page(drawn / "report.html")
    assert "b" not in page.tags and "<b>x</b>, $a_b$" in page.text
    assert len(page.figure_texts()) == 8 and all("<b>x</b>, $a_b$" in text for text in page.figure_texts())
    for path in [drawn / "contrasts.csv", *drawn.glob("tables/*.csv")]:
        assert path.name == "agreement.csv" or set(pd.read_csv(path)["dataset"]) == {"<b>x</b>", "'=1+1"}


def test_axes_and_text_follow_each_datasets_metric(drawn):
    page = Page(drawn / "report.html")
    assert any("Test AUROC" in text and "Test log loss" in text for text in page.figure_texts())
    assert "except in log loss" in page.text


def test_the_report_refers_to_nothing_outside_itself(drawn):
    page = Page(drawn / "report.html")
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert "script" not in page.tags and not re.search(r"url\(|@import", page.text)


def test_the_files_are_this_analysis_and_fit_for_a_journal(drawn):
    header = (drawn / "contrasts.csv").read_text().splitlines()[0]
    assert header == "dataset,model,n,outcome,contrast,method,difference,low,high"
    names = product(["aee", "test"], ["by_size", "contrasts"], ["pdf", "png"])
    assert {path.name for path in drawn.glob("figures/*")} == {"mine.png", *("{}_{}.{}".format(*n) for n in names)}
    assert not (drawn / "tables/aee_corrected.csv").exists()
    with Image.open(drawn / "figures/aee_by_size.png") as image:
        assert image.width == 2100 and round(image.info["dpi"][0]) == 300
    pdf = (drawn / "figures/aee_by_size.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf


def test_importing_the_analysis_loads_no_plotting_or_training_library():
    check = "import sys, foldwise.study.analyze; assert not {'matplotlib', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(("decimal", "size"), [(".", "1,000"), (".", "1000.000"), (",", "1.000"), (",", "1 000")])
def test_numbers_are_read_by_the_tables_own_decimal_mark(analysed, tmp_path, decimal, size):
    table = runs(sizes=[1000], accuracy=0.5)
    table.assign(n=size, accuracy="50%").to_csv(tmp_path / "sheet.csv", sep=";", decimal=decimal, index=False)
    assert analyze([tmp_path / "sheet.csv"], tmp_path).protocols.equals(analysed(table).protocols)
