from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import make_cases

from foldwise.errors import UserError
from foldwise.search.protocols import Plan, outer_plans
from foldwise.search.splits import partitions, set_aside, subsample
from foldwise.settings import SearchOptions
from foldwise.targets import Cases, target_of


def uneven(sizes, labels):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return Cases(np.arange(len(groups)), np.asarray(labels)[groups], groups, target_of("ab"))


def held_out(plan, trial):
    return [tuple(part.valid.rows) for part in plan.splits(trial)]


@given(seed=st.integers(0, 10**6), folds=st.integers(2, 6), n_classes=st.integers(2, 4), n=st.integers(10, 120))
def test_folds_are_disjoint_and_hold_every_class_or_are_refused(seed, folds, n_classes, n):
    rng = np.random.default_rng(seed)
    cases = Cases(
        np.arange(n), rng.integers(n_classes, size=n), rng.integers(n // 2, size=n), target_of("abcd"[:n_classes])
    )
    try:
        parts = Plan(cases, SearchOptions(protocol="cv", folds=folds, seed=seed)).splits(0)
    except UserError as error:
        assert "would work" in str(error)
        assert min(cases.counts.values()) < 3 * folds
        return
    assert sorted(np.concatenate([part.valid.rows for part in parts])) == list(range(n))
    for part in parts:
        assert not set(part.train.groups) & set(part.valid.groups)
        assert len(part.train) + len(part.valid) == n
        assert min(part.valid.counts.values()) > 0


def test_single_images_are_stratified_exactly():
    for part in Plan(uneven([1] * 100, [0] * 80 + [1] * 20), SearchOptions(protocol="cv")).splits(0):
        assert part.valid.counts == {"a": 16, "b": 4}


def test_too_few_positive_patients_get_fewer_folds_and_one_is_refused():
    assert Plan(uneven([4] * 23, [0] * 20 + [1] * 3), SearchOptions()).folds == 3
    with pytest.raises(UserError, match=r"'b', has 4 image\(s\) in 1 group.*Not even 2"):
        Plan(uneven([4] * 21, [0] * 20 + [1]), SearchOptions())
    with pytest.raises(UserError, match="Inside an outer fold"):
        outer_plans(uneven([4] * 22, [0] * 20 + [1] * 2), SearchOptions(nested=2))


def test_partitions_differ_even_when_all_group_sizes_do():
    cases = uneven(range(1, 21), np.arange(20) % 2)
    by_seed = [next(partitions(cases, 5, np.random.default_rng(seed))) for seed in range(20)]
    in_turn = list(islice(partitions(cases, 5, np.random.default_rng(0)), 30))
    for drawn in (by_seed, in_turn):
        assert len({(folds[:, None] == folds).tobytes() for folds in drawn}) == len(drawn)
    assert len({(folds == 0).tobytes() for folds in in_turn}) == 30


def test_the_protocols_share_their_first_split_and_differ_as_the_paper_says():
    plans = {name: Plan(make_cases(), SearchOptions(protocol=name)) for name in ("holdout", "reshuffle", "cv", "race")}
    assert len({held_out(plan, 0)[0] for plan in plans.values()}) == 1
    assert held_out(plans["holdout"], 0) == held_out(plans["holdout"], 7)
    assert len({held_out(plans["reshuffle"], trial)[0] for trial in range(20)}) == 20
    assert held_out(plans["cv"], 0) == held_out(plans["cv"], 7)
    assert not {tuple(part.valid.rows) for part in plans["race"].final()} & set(held_out(plans["cv"], 0))
    assert len(set(held_out(Plan(make_cases(), SearchOptions(protocol="cv", repeats=3)), 0))) == 15


def test_a_test_set_gets_its_share_of_classes_and_of_large_groups():
    cases = uneven([1] * 600 + [4] * 200, np.arange(800) % 5 // 4)
    pool, test = set_aside(cases, 0.2, seed=0)
    assert not set(pool.groups) & set(test.groups)
    assert list(test.counts.values()) == pytest.approx([count / 5 for count in cases.counts.values()], abs=4)
    assert np.mean([set_aside(cases, 0.2, seed)[1].n_groups for seed in range(20)]) == pytest.approx(160, abs=3)


def test_a_subsample_has_the_exact_size_and_the_classes_in_proportion():
    cases = uneven([1] * 1000, [0] * 805 + [1] * 195)
    assert subsample(cases, 41, seed=0).counts == {"a": 33, "b": 8}
    assert set(subsample(cases, 41, seed=0).rows) != set(subsample(cases, 41, seed=1).rows)
    with pytest.raises(UserError, match="has 1,000"):
        subsample(cases, 1001, seed=0)


def test_sites_are_the_unit_of_inner_and_outer_splits():
    cases = make_cases(80, blocks=np.repeat(list("wxyz"), 20))
    for plan, held in outer_plans(cases, SearchOptions(nested=4)):
        (site,) = set(held.blocks)
        assert [set(part.valid.blocks) for part in plan.splits(0)] == [{name} for name in "wxyz" if name != site]
    assert [len(set(held.blocks)) for _, held in outer_plans(cases, SearchOptions(nested=2))] == [2, 2]


def test_a_patient_seen_at_two_sites_never_trains_the_model_that_scores_them():
    cases = replace(make_cases(40, blocks=np.repeat(["x", "y"], 20)), groups=np.r_[np.arange(39), 0])
    for part in Plan(cases, SearchOptions()).splits(0):
        assert (len(part.train), 0 in part.train.groups) == (19, False)
