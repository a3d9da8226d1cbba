"""Time and peak memory of the estimate and its interval, in the worst case: 50 near-equal trials that all finish."""

import resource
import time

import numpy as np
from scipy.special import softmax

from foldwise.stats.contest import Contest
from foldwise.stats.folds import Fold
from foldwise.targets import METRICS


def trial(rng, labels, n_classes, skill):
    folds = []
    for number, rows in enumerate(np.array_split(np.arange(len(labels)), 5)):
        logits = rng.standard_normal((len(rows), n_classes), dtype=np.float32)
        logits[np.arange(len(rows)), labels[rows]] += skill
        folds.append(Fold(rows, labels[rows], rows, softmax(logits, axis=1), 0, number))
    return folds


def main():
    rng = np.random.default_rng(0)
    for n, n_classes, skill in ((3000, 2, 1.0), (3000, 7, 1.5), (10_000, 200, 2.0)):
        trials = [trial(rng, np.arange(n) % n_classes, n_classes, skill) for _ in range(50)]
        for name, candidates in (("race", trials[:4]), ("cv", trials)):
            start = time.perf_counter()
            estimate = Contest(candidates, METRICS["auroc"], 0, defaults=int(name == "race")).estimate()
            seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{n:,} images, {n_classes} classes, {name}: {seconds:.1f} s, peak {peak:,.0f} MB, {estimate}")


if __name__ == "__main__":
    main()
