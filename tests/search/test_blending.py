import numpy as np
import pytest
from toy import Oracle, make_cases, tune

from foldwise.runs.pool import Pool, complete
from foldwise.runs.runner import Runner
from foldwise.search.assess import assess
from foldwise.search.final import Searches
from foldwise.search.search import trials_table
from foldwise.search.space import Portfolio
from foldwise.settings import SearchOptions

CASES = make_cases(120, per_group=2)


def portfolio(members, variants):
    named = [{"skill": skill, "number": number} for number, skill in enumerate([*members, *variants])]
    return Portfolio({"method": "blend"}, [(one, 1.0) for one in named[: len(members)]], named[len(members) :])


def blend(space, learner=None, cases=CASES, **options):
    searches = Searches(cases, None, SearchOptions(**options), blends=True)
    return complete(searches.run(space, Runner(learner or Oracle(cases.labels), Pool()), keep=False))


def test_a_blend_costs_no_fit_and_is_the_weighted_mean_of_its_members():
    tuned = blend(portfolio([0.5, 0.5, 0.5], []))
    default, *members, learned = tuned.main.search.trials
    assert len(tuned.keys) == 3 * 5 + 3 and tuned.main.search.finishers == [default, learned]
    mean = np.mean([member.folds[2].probabilities for member in members], axis=0)
    assert default.folds[2].probabilities == pytest.approx(mean)
    table = trials_table(tuned.main.search)
    assert table["share"].sum() == pytest.approx(1) and table["score"][0] > table["score"][1:4].max()


def test_weights_move_to_a_variant_that_is_plainly_better():
    search = blend(portfolio([0.2, 0.2], [0.1, 2.5, 0.1])).main.search
    assert search.winner.params["weights"] == "learned"
    assert max(search.winner.mixture, key=lambda part: part[1])[0]["skill"] == 2.5


def test_learning_weights_among_many_useless_members_gains_nothing_in_the_estimate():
    """Weights learned on the very predictions that score them would reach about 0.6 here."""
    searches = [blend(portfolio([0.0], [0.0] * 25), cases=CASES[:60], seed=seed) for seed in range(25)]
    learned = [one.main.search.contest.scores[1] for one in searches]
    assert np.mean(learned) == pytest.approx(0.5, abs=0.035)
    assert np.mean([assess(one).estimate.value for one in searches]) == pytest.approx(0.5, abs=0.035)


def test_nothing_more_is_tried_once_the_score_is_perfect_or_the_trials_are_spent():
    assert len(blend(portfolio([30], [1, 2])).main.search.trials) == 2
    assert len(blend(portfolio([0.5], [0.5] * 9), trials=6).main.search.trials) == 6


def test_a_member_that_diverges_leaves_the_blend():
    search = blend(portfolio([1.0, 5.0], []), Oracle(CASES.labels, diverges_above=4)).main.search
    assert [(params["skill"], share) for params, share in search.winner.mixture] == [(1.0, 1.0)]


@pytest.mark.parametrize("protocol", ["holdout", "reshuffle"])
def test_on_a_holdout_the_members_themselves_challenge_the_default_blend(protocol):
    search = blend(portfolio([0.1, 0.1], [6.0]), protocol=protocol).main.search
    assert (len(search.finishers), search.winner.params["skill"]) == (4, 6.0)


def test_a_race_is_no_blend():
    assert "share" not in trials_table(tune(CASES).main.search)
