"""A portfolio's search: every member is validated alone, and blends of their stored predictions compete.

The default blend has fixed weights. Its challenger learns weights, and each of its folds gets those learned from the
other folds, so its score is no better for the learning. The choice between the two is corrected like any other.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.arrays import Floats
from foldwise.files import digest
from foldwise.search.protocols import Plan
from foldwise.search.search import Search, conclude
from foldwise.search.space import Portfolio
from foldwise.search.trials import Examiner, Host, Mixture, Trial
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric

STEPS = 6
"""The learned blend adds so many picks to the default one, which keeps half of the weight."""
_BLENDS = 2


def trial_count(plan: Plan, portfolio: Portfolio) -> int:
    """The members always run, and then as many variants as --trials leaves room for."""
    room = max(0, plan.options.trials - len(portfolio.members) - _BLENDS)
    return len(portfolio.members) + min(room, len(portfolio.variants))


async def search_portfolio(plan: Plan, portfolio: Portfolio, host: Host) -> Search:
    options, examiner = plan.options, Examiner(host, plan.options.seed)
    trials = [Trial(number, params) for number, (params, _) in enumerate(portfolio.members, 1)]
    await asyncio.gather(*(examiner.start(trial, plan.splits(trial.number), trial.folds) for trial in trials))
    weights = {
        trial: weight for trial, (_, weight) in zip(trials, portfolio.members, strict=True) if trial.state == "complete"
    }
    default = Trial(0, portfolio.name | {"weights": "fixed"}, True, members=_mixture(weights, list(weights.values())))
    if not weights:
        return conclude(plan, trials, examiner)
    await examiner.start(default, plan.splits(0), default.folds)
    host.scored(default, score := plan.metric(default.folds))

    name = digest(plan.cases.rows.tobytes(), options.model_dump(include={"protocol", "seed"}), portfolio.members)
    variants = portfolio.variants[: trial_count(plan, portfolio) - len(trials)]
    running = []
    for params in () if score == plan.metric.scale.perfect else variants:  # Nothing can beat a perfect score.
        if await host.proposal(name, len(trials) + 1, partial(dict, params), plan.first_fits) is None:
            break
        trials.append(trial := Trial(len(trials) + 1, params))
        running.append(examiner.start(trial, plan.splits(trial.number), trial.folds))
    await asyncio.gather(*running)
    if not plan.has_common_folds:
        return conclude(plan, [default, *trials], examiner)

    members = [trial for trial in trials if trial.state == "complete"]
    for trial in members:
        trial.state = "member"
    if len(members) == 1 or score == plan.metric.scale.perfect:
        return conclude(plan, [default, *trials], examiner)
    start = np.array([weights.get(trial, 0.0) for trial in members])
    learn = partial(_learn, members, start, plan.cases.target.tie_breaker)
    learned = Trial(len(trials) + 1, portfolio.name | {"weights": "learned"}, members=learn(None))
    learned.by_fold = list(map(learn, default.folds))
    await examiner.start(learned, plan.splits(0), learned.folds)
    return conclude(plan, [default, *trials, learned], examiner)


def _learn(members: Sequence[Trial], start: Floats, metric: Metric, without: Fold | None) -> Mixture:
    """Greedy selection with replacement (Caruana et al., 2004) on all folds, or on the others of one fold's repeat."""
    used = [at for at, fold in enumerate(members[0].folds) if without is None or fold.repeat == without.repeat]
    cases = pool([members[0].folds[at] for at in used])
    kept = ~np.isin(cases.groups, without.groups if without else [])
    each = np.array([np.concatenate([trial.folds[at].probabilities for at in used])[kept] for trial in members])
    cases, weights = cases[kept], start / start.sum() * STEPS
    for total in range(STEPS + 1, 2 * STEPS + 1):
        so_far = np.tensordot(weights.astype(each.dtype), each, 1)
        scores = [metric.sign * metric([replace(cases, probabilities=(so_far + own) / total)]) for own in each]
        weights[np.argmax(scores)] += 1
    return _mixture(members, weights.tolist())


def _mixture(members: Sequence[Trial] | dict[Trial, float], weights: Sequence[float]) -> Mixture:
    return [(trial.params, weight / sum(weights)) for trial, weight in zip(members, weights, strict=True) if weight]
