import asyncio
import time
from dataclasses import replace

import numpy as np
import pytest
from optuna.distributions import FloatDistribution
from toy import ARM, Oracle, make_cases, story, tune

from foldwise.errors import LeakError, UserError
from foldwise.runs.audit import audit
from foldwise.runs.pool import Pool
from foldwise.runs.runner import Runner
from foldwise.runs.store import Store
from foldwise.runs.tally import Tally
from foldwise.search.final import Searches
from foldwise.search.search import trials_table
from foldwise.search.space import Arm
from foldwise.search.trials import make_fit
from foldwise.settings import SearchOptions

CASES = make_cases(per_group=3)
PROTOCOLS = ["holdout", "reshuffle", "cv", "race"]


class Shuffled(Pool):
    """Ends tasks in a random order, and counts them."""

    def __init__(self, seed=0):
        self.rng, self.calls = np.random.default_rng(seed), 0

    async def call(self, task):
        self.calls += 1
        for _ in range(self.rng.integers(200)):
            await asyncio.sleep(0)
        return task("cpu")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_order_in_which_fits_end_changes_nothing(protocol):
    first, second = (tune(CASES, pool=Shuffled(seed), protocol=protocol, trials=26) for seed in (1, 2))
    assert story(first) == story(second)


@pytest.mark.parametrize(("protocol", "fits"), [("holdout", 51), ("reshuffle", 51), ("cv", 251), ("race", 87)])
def test_fifty_trials_take_the_planned_fits_and_find_a_good_setting(protocol, fits):
    cases = make_cases(200)
    tuned = tune(cases, protocol=protocol, trials=50)
    assert (len(tuned.keys), len(tuned.main.curve_keys)) == (fits, curve := 10 * (protocol == "race"))
    assert Searches(cases, None, SearchOptions(protocol=protocol)).planned_fits([ARM]) == fits + curve
    assert tuned.main.search.winner.params["skill"] > 2


def test_tpe_learns_from_the_history_and_random_sampling_does_not():
    def late_skill(**options):
        trials = tune(make_cases(200), protocol="cv", trials=40, **options).main.search.trials
        return np.mean([trial.params["skill"] for trial in trials[20:]])

    assert min(late_skill(), late_skill(metric="log_loss")) > 2.1 > late_skill(sampler="random")


def test_the_protocols_share_the_sampler_and_the_seed_of_their_fits():
    searches = [tune(CASES, protocol=protocol, trials=5).main.search for protocol in PROTOCOLS[:3]]
    assert len({str([trial.params for trial in search.trials]) for search in searches}) == 1
    assert len({search.keys[0] for search in searches}) == 1


def test_a_race_starts_from_the_default_and_drops_all_but_the_finalists():
    table = trials_table(tune(CASES, trials=20).main.search)
    assert table.loc[0, ["default", "skill", "state"]].tolist() == [True, 1.0, "complete"]
    assert table["state"].value_counts().to_dict() == {"dropped": 16, "complete": 4}
    assert table["final_score"].notna().equals(table["state"] == "complete")


def test_each_learner_brings_its_default_and_the_better_one_wins():
    weak = Arm({"skill": FloatDistribution(0, 0.1)}, {"skill": 0.1}, {"model": "weak"})
    search = tune(CASES, space=[weak, replace(ARM, name={"model": "strong"})], trials=30).main.search
    assert [trial.params["model"] for trial in search.trials if trial.default] == ["weak", "strong"]
    assert search.winner.params["model"] == "strong"
    assert all(trial.params["skill"] <= 0.1 for trial in search.trials if trial.params["model"] == "weak")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_diverged_trial_neither_wins_nor_ends_the_search(protocol):
    search = tune(CASES, Oracle(CASES.labels, diverges_above=0.9), protocol=protocol, trials=25).main.search
    assert len(search.trials) == 25
    assert all((trial.state == "diverged") == (trial.params["skill"] > 0.9) for trial in search.trials)
    assert search.winner.params["skill"] <= 0.9
    with pytest.raises(UserError, match="diverged in every trial"):
        tune(CASES, Oracle(CASES.labels, diverges_above=-1), protocol=protocol)


def test_an_outer_folds_labels_cannot_change_the_settings_chosen_for_it():
    tuning = Searches(CASES, None, SearchOptions(trials=14, nested=3))
    plan, held = tuning.outer[0]
    honest = tune(CASES, nested=3).outer[0]
    tuning.outer[0] = plan, replace(held, labels=1 - held.labels)
    flipped = asyncio.run(tuning.run([ARM], Runner(Oracle(CASES.labels), Pool()), keep=False)).outer[0]
    assert (flipped.search.keys, flipped.search.winner.params) == (honest.search.keys, honest.search.winner.params)
    assert not set(plan.cases.groups) & set(held.groups)
    assert np.array_equal(flipped.fold().labels, 1 - honest.fold().labels)


def test_an_ensemble_averages_one_model_for_each_fold():
    main = tune(CASES[:60], Oracle(CASES.labels), test=CASES[60:], final="ensemble").main
    assert len({member.outcome.probabilities.tobytes() for member in main.members}) == 5
    assert main.fold().probabilities == pytest.approx(sum(member.outcome.probabilities for member in main.members) / 5)


def test_the_audit_passes_a_clean_run_and_catches_each_kind_of_leak(tmp_path):
    runner = Runner(Oracle(CASES.labels), Pool(), Store(tmp_path, "oracle 1"))
    tuned = tune(CASES[:72], test=CASES[72:], runner=runner, nested=2, trials=3)
    assert {fit.key for fit in audit(tuned, runner.store, CASES.groups)} == {*tuned.keys, *tuned.main.curve_keys}
    with pytest.raises(LeakError, match="group that it trained on"):
        audit(tuned, runner.store, CASES.groups // 2)
    peeking = replace(tuned.outer[0], search=tuned.main.search)
    with pytest.raises(LeakError, match=r"outer 0.*held-out group"):
        audit(replace(tuned, outer=[peeking]), runner.store, CASES.groups)


def test_a_stored_run_repeats_only_what_is_missing_and_extends_like_a_fresh_one(tmp_path):
    def stored(trials):
        pool = Shuffled()
        return tune(
            CASES, runner=Runner(Oracle(CASES.labels), pool, Store(tmp_path, "oracle 1")), trials=trials
        ), pool.calls

    first, _ = stored(14)
    lost, damaged, *_ = sorted(tmp_path.glob("*.npz"))
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:100])
    again, calls = stored(14)
    assert (story(again), calls) == (story(first), 2)
    longer, calls = stored(30)
    assert story(longer) == story(tune(CASES, trials=30))
    assert calls == len({*longer.keys, *longer.main.curve_keys} - {*first.keys, *first.main.curve_keys})


def test_a_time_limit_stops_proposing_early_enough_to_finish(monkeypatch):
    clock = [0.0]

    def slow(fit, device):
        clock[0] += 10
        return Oracle(CASES.labels)(fit, device)

    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: clock[0])
    tuned = tune(CASES, runner=Runner(slow, Pool(), tally=Tally(deadline=600)), trials=50)
    assert 10 < len(tuned.main.search.trials) < 50
    assert 500 < clock[0] <= 600


def test_a_fit_of_another_version_of_the_algorithm_is_not_used(tmp_path):
    fit = make_fit({"skill": 1}, CASES[:60], CASES[60:], 0, 0)
    Store(tmp_path, "oracle 1").put(fit, Oracle(CASES.labels)(fit, "cpu"))
    assert [Store(tmp_path, f"oracle {version}").get(fit) is None for version in (1, 2)] == [False, True]
