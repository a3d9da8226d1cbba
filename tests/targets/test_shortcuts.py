import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from toy import make_fold

from foldwise.search.protocols import Plan
from foldwise.settings import SearchOptions
from foldwise.targets import Cases, target_of
from foldwise.targets.shortcuts import Clue, adjusted_auroc, find, giveaways
from foldwise.targets.variables import Variable, Variables


def search(clues, labels, groups=None):
    rows = np.arange(len(labels))
    cases = Cases(rows, labels, rows if groups is None else groups, target_of("abc"[: labels.max() + 1]))
    return cases, find(clues, cases, [(part.train, part.valid) for part in Plan(cases, SearchOptions()).heats()], 0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_number_a_category_and_a_middle_range_are_found_the_best_first(n_classes):
    random, labels = np.random.default_rng(0), np.arange(300) % n_classes
    clues = [
        Clue("noise", random.normal(size=(300, 4))),
        Clue("shift", (labels + random.normal(size=300))[:, None]),
        Clue("device", categories=[labels.astype(str)]),
        Clue("middle", (random.normal(size=300) * np.where(labels == 1, 0.05, 1))[:, None]),
        Clue("constant", np.ones((300, 1))),
    ]
    first, *others = search(clues, labels)[1]
    assert (first.clue.name, first.auroc.value) == ("device", 1)
    assert {one.clue.name for one in others} == {"shift", "middle"}
    assert all(one.auroc.low < one.auroc.value < one.auroc.high for one in others)


def test_chance_is_rarely_reported_even_where_patients_have_many_like_images():
    groups, alarms = np.arange(240) // 6, 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        clues = [Clue(str(width), random.normal(size=(40, width))[groups]) for width in (1, 3, 10)]
        alarms += bool(search(clues, random.permutation(np.arange(40) % 2)[groups], groups)[1])
    assert alarms <= 2


def test_the_adjusted_auroc_weighs_each_stratums_by_its_cases():
    random = np.random.default_rng(0)
    device = random.random(400) < 0.4
    labels = (random.random(400) < np.where(device, 0.8, 0.2)).astype(int)
    cases, (found,) = search([Clue("device", categories=[device])], labels)
    scores = (2 * device + 0.5 * labels + random.normal(size=400)).round(1) / 20 + 0.4
    within = [roc_auc_score(labels[side], scores[side]) for side in (device, ~device)]
    adjusted = adjusted_auroc([make_fold(labels, scores)], cases, found.risks, 0)
    assert adjusted.value == pytest.approx(np.average(within, weights=[labels[device].sum(), labels[~device].sum()]))
    assert adjusted.low < adjusted.value < adjusted.high < roc_auc_score(labels, scores)


def test_a_model_cannot_be_told_apart_from_a_perfect_shortcut():
    labels = np.arange(100) % 2
    cases, (found,) = search([Clue("size", labels[:, None] * 50.0)], labels)
    assert adjusted_auroc([make_fold(labels, 0.1 + 0.8 * labels)], cases, found.risks, 0) is None


def test_a_number_that_gives_away_a_rare_class_is_found_and_a_merely_useful_one_is_not():
    rng, rows = np.random.default_rng(0), np.arange(400)
    cases = Cases(rows, (rows % 25 == 0).astype(np.int64), rows, target_of("ab"))
    values = np.column_stack([20 * cases.labels, 1.5 * cases.labels]) + rng.normal(size=(400, 2))
    variables = Variables((Variable(name="marker"), Variable(name="age")), values)
    splits = [(cases[rows % 3 != fold], cases[rows % 3 == fold]) for fold in range(3)]
    assert [one.clue.name for one in giveaways(variables, cases, splits, 0)] == ["marker"]
