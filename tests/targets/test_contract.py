"""What every target promises. A new one needs only an example here."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from foldwise.report.performance import FIGURES
from foldwise.report.tables import OF_TARGETS
from foldwise.search.splits import partitions
from foldwise.targets import TARGETS, Cases, Goal, shortcuts, target_of
from foldwise.targets.shortcuts import Clue
from foldwise.targets.stored import Delivered, delivered

EXAMPLES = [
    target_of(["benign", "malignant"]),
    target_of(["None", "mild", "severe"]),
    target_of(["0", "1", "2", "3"], "ordinal"),
    target_of(["mass", "effusion", "nodule"], "multilabel"),
    target_of(["length"], "regression"),
]


def test_every_kind_of_target_has_an_example():
    assert {type(target) for target in EXAMPLES} == set(TARGETS)


@pytest.fixture(params=EXAMPLES, ids=lambda target: type(target).__name__)
def target(request):
    return request.param


@pytest.fixture
def cases(target):
    rows = np.arange(90)
    written = {
        "multilabel": ["mass", "", "mass|effusion", "?mass|nodule", "effusion"],
        "regression": ["70.5", "81", "-3", "96", "88"],
    }
    texts = written.get(target.task, [*target.classes, target.classes[0]])
    return Cases(rows, target.encode(np.resize(texts, 90)), rows // 2, target)


@pytest.fixture
def logits(target, cases):
    noise = np.random.default_rng(0).normal(size=(len(cases), len(target.classes)))
    return (2 * target.goals(cases.labels, 0, False)[:, : noise.shape[1]] + noise).astype(np.float32)


def test_labels_and_predictions_come_back_as_they_were_written(target, cases, logits):
    assert (target.encode(target.decode(cases.labels)) == cases.labels).all()
    table = pd.DataFrame(target.columns(target.link(logits)))
    assert (target.read_columns(dict(table.items())) == target.link(logits)).all()
    assert (
        pickle.loads(pickle.dumps(target))
        == target
        == target_of(target.classes, target.task)
        == target.ordered().ordered()
    )


def test_every_case_has_a_stratum(target, cases):
    assert cases.strata.shape == (len(cases),) and len(set(cases.strata)) > 1
    assert set(target.memberships(cases.labels)[0]) == set(range(len(cases)))
    assert all(0 < count <= len(cases) for count in cases.counts.values())


def test_its_link_is_the_same_in_numpy_and_torch(target, logits):
    assert target.link(torch.tensor(logits)).numpy() == pytest.approx(target.link(logits), abs=1e-6)


@pytest.mark.parametrize("balanced", [False, True])
def test_its_loss_and_gradient_are_the_same_in_numpy_and_torch(target, cases, logits, balanced):
    tensor, objective = torch.tensor(logits, requires_grad=True), target.objective(cases.labels, balanced)
    loss = target.loss(tensor, torch.tensor(target.goals(cases.labels, 0, balanced)))
    loss.backward()
    value, gradient = objective.evaluate(logits.T)
    assert value == pytest.approx(loss.item(), rel=1e-5)
    assert pytest.approx(tensor.grad.numpy(), abs=1e-6) == gradient.T
    at_start = objective.evaluate(np.repeat(objective.start[:, None], len(cases), axis=1))[1]
    assert at_start.sum(axis=1) == pytest.approx(0, abs=1e-6)


def test_a_rule_keeps_what_the_search_optimised(target, cases, logits):
    fold = cases.predicted_as(target.link(logits))
    for metric in target.metrics.values():
        target.check(goal := Goal(metric))
        rule = target.learn_rule([fold], goal)
        gain = metric.sign * (metric([rule(fold)]) - metric([fold]))
        if target.task == "classes":
            assert gain == pytest.approx(0, abs=0.02 if target.averaging(metric) else 1e-6)
        assert gain > -0.04
        assert target.decision_sentence(rule, goal).endswith(".")
        assert target.calibration_sentence(rule, metric).endswith(".")
        assert (target.operating_point([rule(fold)], 0) is None) == (
            rule.threshold is None and target.task != "regression"
        )


def test_its_rule_is_stored_whole_and_calibrates_tensors_as_it_does_arrays(target, cases, logits):
    fold = cases.predicted_as(target.link(logits))
    rule = target.learn_rule([fold], Goal(target.metric(None)))
    stored = Delivered.model_validate_json(Delivered(**delivered(target, rule)).model_dump_json())
    assert (stored.target, stored.rule) == (target, rule)
    assert rule.calibrated(torch.tensor(fold.probabilities)).numpy() == pytest.approx(
        rule(fold).probabilities, rel=1e-4, abs=1e-5
    )
    assert next(iter(target.answers(rule(fold).probabilities, rule))) == "predicted"


def test_its_worst_mistake_can_be_put_in_words(target, cases, logits):
    fold = cases.predicted_as(target.link(logits[::-1]))
    fold = target.learn_rule([cases.predicted_as(target.link(logits))], Goal(target.metric(None)))(fold)
    errors, outputs = target.errors(fold)
    true, predicted, _ = target.mistake(fold[errors.argmax(keepdims=True)], outputs[errors.argmax()])
    assert true != predicted


def test_its_folds_keep_groups_whole_and_its_shortcuts_have_an_auroc(target, cases):
    assignment = next(partitions(cases, 3, np.random.default_rng(0)))
    assert (assignment[::2] == assignment[1::2]).all() and np.ptp(np.bincount(assignment)) <= 6
    splits = [(cases[assignment != fold], cases[assignment == fold]) for fold in range(3)]
    (found,) = shortcuts.find([Clue("the label", categories=[target.decode(cases.labels)])], cases, splits, 0)
    assert found.auroc.value > 0.99


def test_every_group_is_scored(target, cases, logits):
    fold = cases.predicted_as(target.link(logits))
    grouped = target.by_group(fold, target.learn_rule([fold], Goal(target.tie_breaker)))
    assert set(grouped.groups) == set(cases.groups)
    assert len(grouped.rows) <= len(cases)


def test_the_report_has_its_figures_and_tables(target):
    assert set(target.figures) <= FIGURES.keys()
    assert set(target.tables) <= OF_TARGETS.keys()
