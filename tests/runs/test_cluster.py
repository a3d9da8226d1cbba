"""A real scheduler and two worker processes, all on 127.0.0.1."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest
from toy import Oracle, make_cases, story, tune

import foldwise
from foldwise.files import Asset
from foldwise.runs.cluster import ClusterPool
from foldwise.runs.pool import complete

distributed = pytest.importorskip("distributed")
CASES = make_cases()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    scratch = str(tmp_path_factory.mktemp("dask"))
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=scratch, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_killed_worker_changes_nothing_and_each_worker_gets_a_file_once(client, tmp_path):
    file, oracle, marker, log = (
        Asset(tmp_path / "big", "key"),
        Oracle(CASES.labels),
        tmp_path / "died",
        tmp_path / "log",
    )
    file.origin.write_bytes(b"pixels")

    def learner(fit, device):
        assert file.path != file.origin
        assert file.path.read_bytes() == b"pixels"
        with log.open("a") as lines:
            print(os.getpid(), file.path.stat().st_mtime_ns, file.path, file=lines)
        if fit.params["skill"] != 1 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return oracle(fit, device)

    with closing(ClusterPool(client)) as pool:
        pool.share(file)
        assert story(tune(CASES, learner, pool=pool)) == story(tune(CASES))
    copies = {tuple(line.split(maxsplit=2)) for line in log.read_text().splitlines()}
    assert marker.exists()
    assert len(copies) == len({pid for pid, _, _ in copies}) >= 2
    assert not any(client.run(lambda: list(Asset.copies)).values())


def test_the_workers_of_one_node_take_its_gpus_in_turn(client):
    async def devices(pool):
        return await asyncio.gather(
            *(pool.call(lambda device: time.sleep(0.1) or (os.getpid(), device)) for _ in range(20))
        )

    client.wait_for_workers(2)
    with closing(ClusterPool(client)) as pool:
        pool.assign(["cuda:0", "cuda:1"])
        assert sorted(device for _, device in set(complete(devices(pool)))) == ["cuda@0", "cuda@1"]


def test_no_file_is_sent_to_a_worker_that_has_left(client, monkeypatch):
    asked = []
    with closing(ClusterPool(client)) as pool, monkeypatch.context() as patch:
        patch.setattr(client, "run", lambda *args, workers: asked.extend(workers) or {workers[0]: []})
        present = next(iter(client.nthreads()))
        for address in ("tcp://127.0.0.1:0", present):
            pool._send(address)
    assert asked == [present]


def test_a_cluster_run_whose_driver_was_killed_resumes_to_the_local_result(client, images, tiny, tmp_path):
    data, there, options = images / "development.csv", tmp_path / "there", tiny | {"epochs": 1, "label": "diagnosis"}
    flags = [f"--{name}={value}" for name, value in (options | {"cluster": client.scheduler.address}).items()]
    command = [sys.executable, "-m", "foldwise", "tune", data, "--out", there, "--method=finetune", "--method=probe"]
    client.wait_for_workers(2)
    with subprocess.Popen([*command, *flags]) as driver:
        while not any(there.glob("fits/*.npz")) and driver.poll() is None:
            time.sleep(0.01)
        driver.kill()
    assert driver.returncode == -signal.SIGKILL
    assert not (there / "result.json").exists()
    for out, cluster in ((there, client), (tmp_path / "here", None)):
        foldwise.tune(data, out, quiet=True, method=["finetune", "probe"], cluster=cluster, **options)
    for name in ("trials.csv", "predictions.csv", "model/model.json"):
        assert (there / name).read_text() == (tmp_path / "here" / name).read_text()
