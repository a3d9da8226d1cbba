import asyncio
import os
import signal
from contextlib import closing

import pytest
from toy import Oracle, make_cases, story, tune

from foldwise.errors import UserError
from foldwise.methods.workers import placement
from foldwise.runs.local import LocalPool
from foldwise.runs.pool import complete
from foldwise.vision.tasks import Hardware

CASES = make_cases()


def mishap_once(marker, mishap):
    """A learner that goes wrong once, in the middle of a search."""
    oracle = Oracle(CASES.labels)

    def learner(fit, device):
        if fit.params["skill"] != 1 and not marker.exists():
            marker.touch()
            mishap()
        return oracle(fit, device)

    return learner


def test_a_worker_killed_in_mid_fit_changes_nothing(tmp_path):
    with closing(LocalPool(2)) as pool:
        survived = tune(CASES, mishap_once(tmp_path / "died", lambda: os.kill(os.getpid(), signal.SIGKILL)), pool=pool)
    assert (tmp_path / "died").exists()
    assert story(survived) == story(tune(CASES))


def test_lack_of_memory_is_retried_with_fewer_workers_and_then_named(tmp_path):
    with closing(LocalPool(2)) as pool:
        assert story(tune(CASES, mishap_once(tmp_path / "full", lambda: bytearray(2**60)), pool=pool)) == story(
            tune(CASES)
        )
        assert pool.size == 1
    with closing(LocalPool(1)) as pool, pytest.raises(UserError, match="ran out of memory"):
        complete(pool.call(lambda device: bytearray(2**60)))


def test_a_program_runs_inside_a_notebooks_event_loop():
    async def cell():
        return tune(CASES, trials=2)

    assert len(asyncio.run(cell()).main.search.trials) == 2


@pytest.mark.parametrize(
    ("free", "cores", "expected"),
    [
        ({"cpu": 100}, 3, ["cpu"] * 3),
        ({"cpu": 25}, 8, ["cpu"] * 2),
        ({"cpu": 1}, 8, ["cpu"]),
        ({"mps": 100}, 8, ["mps"]),
        ({"cuda:0": 100, "cuda:1": 13}, 16, ["cuda:0", "cuda:1", "cuda:0", "cuda:0", "cuda:0"]),
        ({"cuda:0": 100, "cuda:1": 100}, 1, ["cuda:0", "cuda:1"]),
    ],
)
def test_workers_fill_every_device_as_far_as_memory_and_cores_go(free, cores, expected):
    assert placement(Hardware(tuple(free), tuple(free.values()), tuple(free)), 10, cores) == expected
