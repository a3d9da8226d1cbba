"""Cases and learners that cost nothing, for tests of the search and the workers."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution
from scipy.special import softmax

from foldwise.files import digest
from foldwise.runs.pool import Pool, complete
from foldwise.runs.runner import Runner
from foldwise.search.final import Searches
from foldwise.search.fits import Outcome
from foldwise.search.space import Arm
from foldwise.settings import SearchOptions
from foldwise.stats.folds import Fold
from foldwise.targets import Cases, target_of

ARM = Arm({"skill": FloatDistribution(0, 3)}, {"skill": 1.0})


def make_cases(n=90, n_classes=2, per_group=1, blocks=None):
    groups = np.arange(n) // per_group
    return Cases(np.arange(n), groups % n_classes, groups, target_of("abcdefg"[:n_classes]), blocks)


def make_fold(labels, probabilities, groups=None, **names):
    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype=float)
    if probabilities.ndim == 1:
        probabilities = np.c_[1 - probabilities, probabilities]
    rows = np.arange(len(labels))
    return Fold(rows, labels, rows if groups is None else np.asarray(groups), probabilities, **names)


@dataclass(frozen=True)
class Oracle:
    """Knows the truth as well as `skill` says. Its noise depends on all that the fit was given."""

    truth: np.ndarray
    diverges_above: float = np.inf

    def __call__(self, fit, device):
        if fit.params["skill"] > self.diverges_above:
            return Outcome(None)
        rng = np.random.default_rng(int(digest(fit.key), 16))
        signal = np.eye(self.truth.max() + 1)[self.truth[fit.predict]]
        return Outcome(softmax(fit.params["skill"] * signal + rng.normal(size=signal.shape), axis=1).astype(np.float32))


def tune(cases, learner=None, test=None, space=(ARM,), pool=None, runner=None, **options):
    runner = runner or Runner(learner or Oracle(cases.labels), pool or Pool())
    tuning = Searches(cases, test, SearchOptions(**{"trials": 14} | options))
    return complete(tuning.run(space, runner, keep=False))


def story(tuned):
    """All that a search did and found, to compare two of them."""
    search = tuned.main.search
    trials = [(trial.params, trial.state, [f.probabilities.tolist() for f in trial.folds]) for trial in search.trials]
    return trials, search.winner.number, search.contest.estimate(), tuned.keys
