"""Models of several sites, for every target. `x` is equally informative at each site, whose labels differ in level."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.data.layouts.memory import hold
from foldwise.errors import UserError
from foldwise.methods import METHODS, space
from foldwise.methods.covariates import Regression
from foldwise.runs import suspects
from foldwise.runs.cohort import Cohort
from foldwise.runs.pool import Pool, complete
from foldwise.runs.runner import Runner
from foldwise.search.assess import assess
from foldwise.settings import TuneOptions

SITE_LEVELS = {"north": -2.5, "east": 2.5, "south": 2.0, "west": -2.0}
TARGETS = {
    "binary": {"label": "ill", "sensitivity": 0.8},
    "classes": {"label": "grade"},
    "grades": {"label": "grade", "task": "ordinal"},
    "labels": {"label": ["ill", "severe"]},
    "measurement": {"label": "value"},
}


def generate_table(seed, rows_per_site=100, levels=SITE_LEVELS):
    rng = np.random.default_rng(seed)
    sites = np.repeat(list(levels), rows_per_site)
    value = np.repeat(list(levels.values()), rows_per_site) + rng.normal(0, 1.5, len(sites))
    table = pd.DataFrame({"site": sites, "value": value, "x": value + rng.normal(0, 4, len(sites))}).round(3)
    return table.assign(
        ill=(value > 0) * 1,
        severe=(value > 1) * 1,
        grade=np.digitize(value, [-1, 1]),
        sex=rng.choice(["f", "m"], len(sites)),
    )


def assess_table(table, **options):
    """The stages of `tune` up to the assessment, in this process."""
    options = TuneOptions.parse({"covariate": "x", "trials": 1, "learning_curve": "off"} | options)
    cohort = Cohort.read(hold(table), options)
    learner = Regression(cohort.development.target, cohort.dataset.variables)
    searches = cohort.searches(cohort.settled(options))
    models = complete(searches.run([space.arm(METHODS["covariates"], "", {})], Runner(learner, Pool()), keep=False))
    return cohort.dataset, assess(models, options.sensitivity)


@pytest.mark.parametrize(("target", "option"), [*((target, "site") for target in TARGETS), ("binary", "fold")])
def test_new_cases_from_the_same_sites_are_predicted_as_well_as_without_sites(target, option):
    table = pd.concat([generate_table(0).assign(split="train"), generate_table(1, 300).assign(split="test")])
    by_site = assess_table(table, **TARGETS[target] | {option: "site"})[1]
    pooled = assess_table(table, **TARGETS[target])[1]
    metric = by_site.target.metrics["mae" if target == "measurement" else "brier"]
    assert metric([by_site.held_out]) == pytest.approx(metric([pooled.held_out]), rel=0.02)
    if target == "binary":
        assert by_site.held_out.predicted[by_site.held_out.labels == 1].mean() == pytest.approx(0.8, abs=0.06)
    if target == "measurement":
        assert by_site.rule.margin > 1.1 * pooled.rule.margin


@pytest.mark.parametrize("option", ["site", "fold"])
def test_suspects_and_subgroups_allow_for_each_sites_offset(option):
    table = generate_table(2, levels={"north": 0, "east": 0, "south": 0, "west": 20})
    table["x"] = table["x"].where(table["site"] != "west", table["x"] - 20)
    table["sex"] = table["sex"].where(table["site"] != "west", "m")
    table.loc[0, "value"] += 10
    dataset, assessed = assess_table(table, label="value", subgroup="sex", **{option: "site"})
    assert suspects.ranked(dataset, assessed.within_folds).index[0] == 0
    subgroups = assessed.breakdown(dataset.columns).subgroups
    assert [subgroup.score.value for subgroup in subgroups] == pytest.approx([1.15, 1.15], abs=0.25)
    assert assessed.estimate.value > 5


@pytest.mark.parametrize("target", ["binary", "classes", "grades", "labels"])
def test_a_wrong_label_is_more_doubtful_than_a_sites_usual_class(target):
    table = generate_table(3)
    wrong_row = table[table["site"] == "east"]["x"].idxmax()
    table.loc[wrong_row, ["ill", "grade"]] = 0
    dataset, assessed = assess_table(table, site="site", **TARGETS[target])
    assert wrong_row in suspects.ranked(dataset, assessed.within_folds).index[:8]


def test_a_site_that_predicts_the_label_remains_a_shortcut():
    shortcuts = foldwise.check(generate_table(4), label="ill", covariate="x", site="site").facts["shortcuts"]
    assert [(shortcut["name"], shortcut["value"] > 0.85) for shortcut in shortcuts] == [("the column 'site'", True)]


def test_unscorable_sites_are_pooled_and_a_model_of_one_class_says_so(tmp_path):
    extra = pd.concat([generate_table(6, 4, {"tiny": 0}), generate_table(7, 30, {"screening": 0})])
    table = pd.concat([generate_table(5), extra], ignore_index=True)
    table["ill"] = (table.index % 10 == 0) & (table["site"] != "screening")
    run = foldwise.tune(
        table, tmp_path, quiet=True, label="ill", covariate="x", site="site", nested=3, trials=1, workers=1
    )
    assert set(run.result.fold_scores) == {*SITE_LEVELS, "screening + tiny"}
    assert "pooled, and held out together: screening and tiny" in (tmp_path / "methods.md").read_text()
    assert repr(run).splitlines()[2].startswith("  Caution: The model predicts 'False' for every case")


def test_sites_that_are_the_classes_are_refused():
    with pytest.raises(UserError, match="cannot be told apart from the site"):
        assess_table(generate_table(8, 30, {"well": -20, "ill": 20}), label="ill", site="site")
