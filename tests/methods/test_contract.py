"""What every method promises, for every target, with cases and variables. It is tested by being in `METHODS`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from foldwise.commands.predict import Predictor
from foldwise.data import Listing, read_dataset
from foldwise.methods import METHODS, space
from foldwise.methods.lineup import Lineup
from foldwise.methods.method import Load, Rehearsal, Work
from foldwise.methods.saving import pack
from foldwise.runs.folder import RunFolder
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress
from foldwise.search.final import FinalModel, Part
from foldwise.search.trials import make_fit
from foldwise.settings import DataOptions, PredictOptions, Recipe, TuneOptions
from foldwise.vision.tasks import Hardware, resolve

RECIPE = Recipe(size=32, batch_size=16)
QUESTIONS = {
    "classes": {"label": "site"},
    "labels": {"label": ["ill", "dark"], "covariate": "age"},
    "grades of cases": {"label": "grade", "task": "ordinal", "case": "patient"},
    "a measurement of cases": {"label": "size", "case": "patient", "covariate": ["age", "sex"]},
}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


@pytest.fixture(scope="module")
def backbone(transformer):
    return resolve(transformer["model"], transformer["weights"], RECIPE, role="frozen")


def quick(method, **more):
    return space.arm(method, "net", space.changed_ranges(TuneOptions(epochs=2)), **more)


def test_its_default_lies_in_its_ranges(method):
    default = method.default(method.default_model)
    assert space.arm(method, method.default_model, {}).default == default
    assert method.limits.keys() <= method.ranges.keys() == default.keys()
    for other in METHODS.values():  # One [space] entry serves every method that has the name.
        for name in method.ranges.keys() & other.ranges.keys():
            assert (type(method.ranges[name]), method.limits.get(name)) == (
                type(other.ranges[name]),
                other.limits.get(name),
            )


@pytest.mark.parametrize(("question", "bag"), list(zip(QUESTIONS, ["mean", "mean", "max", "attention"], strict=True)))
def test_a_fit_repeats_exactly_and_its_saved_form_predicts_the_same(
    method, questions, backbone, tmp_path, question, bag
):
    options = QUESTIONS[question] | ({} if method.role else {"covariate": ["age", "sex"]})
    dataset, quiet = read_dataset(questions / "development.csv", DataOptions(**options)), Progress(quiet=True)
    if not method.role:
        dataset = replace(dataset, inputs=dataset.inputs.model_copy(update={"images": False}))
    arm, cases = quick(method), dataset.cases[:40]
    lineup = Lineup([arm], {"net": backbone} if method.role else {}, Hardware(("cpu",), (0,), ("CPU",)), TuneOptions())
    work = complete(lineup.with_features(Work(dataset, cases.rows, RECIPE, Pool(), quiet)))
    learner = complete(lineup.learner(work))
    fit = make_fit(arm.name | arm.default | {"bag": bag}, cases[:32], cases[32:], 0, 0, keep=True)
    first, again = learner(fit, "cpu"), learner(fit, "cpu")
    assert (first.probabilities.shape, first.probabilities.dtype) == ((8, len(cases.classes)), np.float32)
    assert np.array_equal(first.probabilities, again.probabilities)
    final = FinalModel(
        SimpleNamespace(plan=SimpleNamespace(cases=cases[:32])), cases[32:], [Part(fit.params, 1.0, first)], []
    )
    complete(pack(final, lineup, work)).save(tmp_path, cases.target.rule_type(), dataset)
    asked = Listing(list(dataset.ids[fit.predict]), dataset.views[32:40], dataset.variables[fit.predict], {})
    served = Predictor(tmp_path).raw(asked, PredictOptions(), quiet).raw
    within = 1e-4 if method.role in ("trained", None) else 0.02
    assert served == pytest.approx(first.probabilities, abs=within * cases.target.units(fit.labels)[1])


def test_it_describes_itself(method, finished):
    assert "some_model" in method.title("some_model")
    settings = RunFolder(finished.path).settings().model_copy(update={"flip": "horizontal"})
    sentences = list(method.describe(settings, finished.result.target))
    assert sentences
    assert all(sentence.endswith(".") and "--" not in sentence for sentence in sentences)


def test_its_forecast_grows_with_the_fits(method, backbone, finished):
    rehearsal = Rehearsal(backbone, RECIPE, "cpu", predicting=1e3)
    few, many = (
        method.seconds(quick(method), Load({20: count}, 0, finished.result.target, 5), rehearsal) for count in (1, 100)
    )
    assert many > 50 * few > 0 or not method.role
