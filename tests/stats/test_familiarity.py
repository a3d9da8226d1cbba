import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.stats.familiarity import Familiarity


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), each=st.integers(1, 3))
def test_new_patients_are_familiar_and_another_source_is_not_even_with_the_same_spread(seed, each):
    rng = np.random.default_rng(seed)

    def source():
        mixing = rng.normal(size=(5, 60))
        return lambda n: (rng.normal(size=(n, 5)) @ mixing + 0.5 * rng.normal(size=(n, 60))).repeat(each, axis=0)

    own, other = source(), source()
    known = Familiarity.learn(own(150), np.ones(150 * each, int), np.arange(150).repeat(each))
    assert known.is_unfamiliar(own(500), np.full(500, each)).mean() < 0.03
    assert known.is_unfamiliar(other(500), np.full(500, each)).mean() > 0.95


def test_its_size_does_not_grow_with_the_patients_and_no_axis_is_an_odd_patient():
    features = np.random.default_rng(0).normal(size=(300, 40))
    features[0] *= 30
    known = Familiarity.learn(features, np.ones(300, int), np.arange(300))
    assert sum(part.size for part in vars(known).values()) == 40 * 12 + 1
    assert known.is_unfamiliar(features[:1], np.ones(1, int)).all()
