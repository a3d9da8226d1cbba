from dataclasses import replace

import pytest

from foldwise.data import Finding
from foldwise.report.checklist import escape, methods_page
from foldwise.report.methods import paragraphs
from foldwise.report.stored import StoredRun
from foldwise.runs.folder import RunFolder
from foldwise.stats.calibration import Calibration


@pytest.fixture(scope="module")
def run(finished):
    return StoredRun.read(RunFolder(finished.path))


def changed(run, options=None, **result):
    return replace(run, options=run.options.model_copy(update=options), result=run.result.model_copy(update=result))


def text(run):
    return " ".join(paragraphs(run).values())


def test_the_methods_give_the_runs_own_numbers(run):
    written, result = text(run), run.result
    for fact in (
        f"{result.n_images} images in {result.n_groups} groups",
        "6 configurations (1 default recipe and the rest proposed",
        "The best 4 challengers ran 2 further folds",
        "with 1 default recipe and 3 leading challengers, was a 3-fold",
        f"The estimated AUROC was {result.estimate}",
        f"AUROC was {result.test.metrics['auroc']}",
        "procedure at 67% of the data",
        "for a sensitivity of 80%",
        f"torch {result.software['torch']}",
    ):
        assert fact in written
    assert "--" not in written


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"protocol": "cv"}, "the same stratified, grouped 3-fold cross-validation"),
        ({"protocol": "holdout"}, "1/3 of the development images, the same for all"),
        ({"protocol": "reshuffle"}, "1/3 of the development images, drawn anew for each"),
        ({"protocol": "race", "site": "hospital"}, "each of the 3 sites in the column “hospital”"),
        ({"protocol": "holdout", "fold": "part"}, "one of the 3 folds in the column “part”"),
        ({"protocol": "cv", "repeats": 2}, "2 times with new splits and training seeds"),
        ({"protocol": "cv", "repeats": 2, "fold": "part"}, "2 times with new training seeds"),
    ],
)
def test_each_protocol_is_described_as_itself(run, options, expected):
    search = paragraphs(changed(run, options, racing=False))["Search"]
    assert expected in search
    assert "race" not in search


@pytest.mark.parametrize(
    ("options", "result", "expected"),
    [
        ({"final": "ensemble"}, {}, "averaged the predictions of 3 models"),
        ({"trials": 50}, {}, "A time limit ended the search"),
        ({"sampler": "random"}, {}, "random sampling"),
        ({"site": "hospital"}, {}, "variation between sites"),
        ({"test_fraction": 0.2}, {}, "about 20% of the data"),
        ({"sensitivity": None}, {"threshold": 0.5}, "fixed beforehand"),
        ({"sensitivity": None, "specificity": 0.975}, {}, "specificity of 97.5%"),
        ({"class_weight": "balanced"}, {}, "same total weight"),
        ({}, {"metric": "log_loss", "calibration": Calibration()}, "since the search itself"),
        ({}, {"metric": "log_loss"}, "on the log scale"),
        ({}, {"calibration": Calibration(2.0)}, "by temperature scaling,"),
        ({}, {"test": None}, "There was no test set"),
    ],
)
def test_an_option_is_mentioned_only_where_it_applies(run, options, result, expected):
    assert expected in text(changed(run, options, **result))
    assert expected not in text(run)


def test_fine_tuning_names_only_the_augmentation_that_was_on(run):
    space = [run.result.space[0] | {"method": "finetune"}]
    assert "crops of 70% to 100% of the area, horizontal flips" in text(
        changed(run, {"flip": "horizontal"}, space=space)
    )
    assert "consisted of the tuned amounts" in text(changed(run, {"crop": 1, "flip": "none"}, space=space))


def test_a_lone_trial_claims_no_correction(run):
    written = text(replace(changed(run, {"trials": 1}, trials=1), trials=run.trials[:1]))
    assert "needed no correction" in written
    assert "bias correction" not in written
    assert "challenger" not in written


def test_excluded_images_are_counted_and_not_named(run):
    findings = [Finding("excluded", "masks", "2 images were left out as masks.", "Give --images.", ("smith_1",))]
    written = text(replace(run, summary=run.summary.model_copy(update={"findings": findings})))
    assert "2 images were left out as masks." in written
    assert "--images" not in written
    assert "smith" not in written


def test_the_checklist_owes_what_the_run_lacks(run):
    bare = changed(run, {"subgroup": ()}, test=None)
    for row in ("| Fairness | Nothing |", "| Testing and external validation | Nothing |"):
        assert row in methods_page(bare, {})
        assert row not in methods_page(run, {})


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("<b>x</b>", r"\<b\>x\</b\>"),
        ("$a_b$", r"\$a_b\$"),
        ("_a_ *b* `c`", r"\_a\_ \*b\* \`c\`"),
        ("![a](b)\n# c | &amp;", r"!\[a\](b) \# c \| \&amp;"),
    ],
)
def test_names_stay_text_in_markdown(name, escaped):
    assert escape(name) == escaped
