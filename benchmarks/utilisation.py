"""How busy the real search keeps many workers, when fits take simulated time in proportion to their training steps."""

import argparse
import asyncio
import selectors

import numpy as np
from scipy.special import expit

from foldwise.methods import METHODS, space
from foldwise.runs.pool import Pool
from foldwise.runs.runner import Runner
from foldwise.search.final import Searches
from foldwise.search.fits import Outcome
from foldwise.settings import SearchOptions
from foldwise.study.run import in_turn
from foldwise.targets import Cases, target_of

ROWS = np.arange(300)
CASES = Cases(ROWS, (ROWS % 5 == 0).astype(int), ROWS, target_of(["negative", "positive"]))
ARM = space.arm(METHODS["finetune"], "resnet18.a1_in1k", {})


class SkippingLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer where a real loop would wait for it."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, seconds):
        self.now += seconds or 0
        return []

    def time(self):
        return self.now


class SimulatedPool(Pool):
    def __init__(self, size):
        self.size, self.busy, self.free = size, 0.0, asyncio.Semaphore(size)

    async def call(self, task):
        async with self.free:
            outcome = task("cpu")
            self.busy += outcome.model
            await asyncio.sleep(outcome.model)
            return outcome


def learner(fit, device):
    """Likes a learning rate near 1e-3. Its "model" is the time that it would have taken."""
    rng = np.random.default_rng(int(fit.key, 16))
    skill = 1.3 * np.exp(-((np.log10(fit.params["lr"]) + 3) ** 2) / 2)
    risks = expit(skill * CASES.labels[fit.predict] + rng.normal(size=len(fit.predict)))
    return Outcome(np.c_[1 - risks, risks], fit.params["epochs"] * len(fit.train) / 1000 * rng.uniform(0.9, 1.1))


async def tune(pool, **options):
    await Searches(CASES, None, SearchOptions(**options)).run([ARM], Runner(learner, pool), keep=False)


async def cell(pool, seed):
    await asyncio.gather(*(tune(pool, protocol=name, seed=seed) for name in ("holdout", "reshuffle", "cv", "race")))


def study(pool, seed):
    return in_turn((cell(pool, 100 * seed + number) for number in range(10)), pool.size)


JOBS = {
    "a default search": (8, lambda pool, seed: tune(pool, seed=seed)),
    "--nested 5": (32, lambda pool, seed: tune(pool, seed=seed, nested=5)),
    "a study of 10 cells": (32, study),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=3, default=[20, 5, 1], help="how many for each job")
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    for (name, (size, job)), count in zip(JOBS.items(), args.seeds, strict=True):
        shares = []
        for seed in range(args.first_seed, args.first_seed + count):
            pool = SimulatedPool(size)
            with asyncio.Runner(loop_factory=SkippingLoop) as runner:
                runner.run(job(pool, seed))
                shares.append(pool.busy / size / runner.get_loop().time())
        if shares:
            print(f"{name}, {size} workers: {np.mean(shares):.1%} busy ({min(shares):.1%} to {max(shares):.1%})")


if __name__ == "__main__":
    main()
