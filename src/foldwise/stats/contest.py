"""The choice among candidates, and an estimate that allows for having made it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldwise.arrays import Floats, Ints
from foldwise.stats.bootstrap import REPLICATES, Draws, Estimate, quantile, spread, worth
from foldwise.stats.folds import Fold
from foldwise.stats.growth import UNSTABLE, WIDENING, Curve
from foldwise.stats.metric import Metric, mean_of_scored
from foldwise.stats.outlook import Outlook
from foldwise.stats.scales import SHARE, wilson

Candidate = Sequence[Fold]

MARGIN = 1.0
"""A challenger must beat the best default by this many standard errors of their difference."""


@dataclass(frozen=True)
class Contest:
    """Candidates with their validation predictions, of which one is chosen.

    The correction is the bootstrap bias correction of Tsamardinos et al. (2018): each replicate makes the choice
    again on the groups that it drew, and is scored on those that it left out. What the actual winner gains over the
    replicates' choices, on those same groups, is its optimism. As a difference, this also holds for metrics that
    depend on the number of cases, and is exactly zero when the choice is never in doubt.
    """

    candidates: Sequence[Candidate]
    metric: Metric
    seed: int
    defaults: int = 0
    """So many candidates, the first ones, are default recipes: they are left only on evidence."""
    sites: bool = False
    """Whether each fold is a site, so that the differences between folds are part of the error."""
    share: float = 1.0
    """The share of the final model's training images that the candidates' models had."""
    pools_folds: bool = True
    """False where the folds' models have offsets, so that a metric is never computed across folds."""

    @cached_property
    def scores(self) -> Floats:
        return np.array([self.metric(folds) for folds in self.candidates])

    @cached_property
    def winner(self) -> int:
        return int((self.metric.sign * self.scores - self._handicaps).round(12).argmax())

    def outlook(
        self,
        metric: Metric | None = None,
        view: Callable[[int], Candidate] | None = None,
        optimism: float = 0.0,
        curve: Curve | None = None,
        selection_view: Callable[[int], Candidate] | None = None,
    ) -> Outlook:
        """The winner's corrected score, by any metric. `view` gives a candidate's predictions in another form.

        `optimism` is that of a choice which was made before this contest. `selection_view` compares the candidates for
        the correction, where `view` has the winner alone.
        """
        metric, given = metric or self.metric, view or self.candidates.__getitem__

        def scored(candidate: int) -> Candidate:
            return self._as_estimated(metric, (selection_view or given)(candidate))

        folds = self._as_estimated(metric, given(self.winner))
        scores = self._resampled(metric, folds)
        observed = float(scores[0])
        scores -= metric.sign * (optimism + max(0.0, metric.sign * self._lead(self.winner, metric, scored)))
        known = metric.scale, scores, observed, worth(folds), quantile(len(self._draws.groups))
        if curve is None:
            return Outlook(*known, WIDENING, self.share)
        stages = curve.scores(lambda own: self._resampled(metric, self._as_estimated(metric, own)))
        # A sample that lacks a loss's rare, large errors has too low a value and too small a standard error at once.
        least = 1 if np.isfinite(metric.scale.limits).all() else WIDENING
        return Outlook(*known, max(least, curve.widening), curve.share, stages)

    def estimate(
        self,
        metric: Metric | None = None,
        view: Callable[[int], Candidate] | None = None,
        optimism: float = 0.0,
        curve: Curve | None = None,
        selection_view: Callable[[int], Candidate] | None = None,
    ) -> Estimate:
        """With a curve, the score is carried on to all the data. Without one, the interval makes room for that."""
        metric, outlook = metric or self.metric, self.outlook(metric, view, optimism, curve, selection_view)
        value, low, high = outlook.interval()
        method = "bootstrap bias correction over groups" if len(self.candidates) > 1 else "group bootstrap"
        folds = (view or self.candidates.__getitem__)(self.winner)
        if self.sites and len(by_site := list(metric.by_number(folds).values())) > 1:
            error = float(np.std(by_site, ddof=1) / np.sqrt(len(by_site)))
            _, least, most = outlook.interval(error, quantile(len(by_site)))
            low, high, method = min(low, least), max(high, most), f"{method}, widened for sites"
        if curve:
            return Estimate(value, low, high, f"{method}, extrapolated to all the data")
        return Estimate(value, *metric.scale.with_headroom(value, low, high, self.share), method)

    def single(self, folds: Candidate) -> "Contest":
        """Other predictions for the winner's cases, with no choice to make."""
        return replace(self, candidates=[folds], defaults=0)

    def lead(self, first: Candidate, second: Candidate, optimism: float, curve: Curve | None) -> Estimate:
        """How much better the first predictions are than the second on the same cases, with the first's corrections."""
        metric, alone = self.metric, self.single(first)
        ahead = alone.outlook(optimism=optimism, curve=curve).delivered
        leads = metric.sign * (ahead - alone._resampled(metric, self._as_estimated(metric, second)))
        value, error = float(leads[0]), UNSTABLE * spread(leads[1:])
        half = quantile(len(self._draws.groups)) * error
        if self.sites and len(ours := metric.by_number(first)) > 1:
            theirs = metric.by_number(second)
            gaps = [score - theirs[site] for site, score in ours.items()]
            half = max(half, quantile(len(gaps)) * float(np.std(gaps, ddof=1) / np.sqrt(len(gaps))))
        return Estimate(value, value - half, value + half, "paired group bootstrap, corrected for selection")

    def gain(self) -> Estimate | None:
        """How much better the winner is than the best default, corrected like the estimate. None without a default."""
        if not self.defaults:
            return None
        if self.winner < self.defaults:
            return Estimate(0.0, 0.0, 0.0, "the default recipe was kept")
        value = -self.metric.sign * self._lead(self._incumbent, self.metric, self.candidates.__getitem__)
        half = quantile(len(self._draws.groups)) * UNSTABLE * self._error_against_incumbent(self.winner)
        return Estimate(value, value - half, value + half, "paired group bootstrap, corrected for selection")

    def _as_estimated(self, metric: Metric, folds: Candidate) -> Candidate:
        return metric.for_estimating(folds) if self.pools_folds and not self.sites else folds

    def _resampled(self, metric: Metric, folds: Candidate) -> Floats:
        """The score, and then its replicates."""
        return np.r_[metric(folds), self._draws.scores(metric, folds, same_mix=True)]

    @cached_property
    def _draws(self) -> Draws:
        numbers = sum(fold.probabilities.size for folds in self.candidates for fold in folds)
        replicates = int(np.clip(10**8 // numbers, REPLICATES // 5, REPLICATES))
        return Draws.of((fold.groups for folds in self.candidates for fold in folds), self.seed, replicates)

    @cached_property
    def _drawn(self) -> Floats:
        """(candidates, replicates): the scores on the drawn groups, larger being better."""
        return self.metric.sign * np.array([self._draws.scores(self.metric, folds) for folds in self.candidates])

    @cached_property
    def _incumbent(self) -> int:
        return int(np.argmax(self.metric.sign * self.scores[: self.defaults]))

    def _error_against_incumbent(self, candidate: int) -> float:
        return spread(self._drawn[candidate] - self._drawn[self._incumbent])

    @cached_property
    def _handicaps(self) -> Floats:
        handicaps = np.zeros(len(self.candidates))
        if self.defaults:
            for challenger in range(self.defaults, len(handicaps)):
                handicaps[challenger] = MARGIN * self._error_against_incumbent(challenger)
        return handicaps

    @cached_property
    def _choices(self) -> Ints:
        """Each replicate's winner. Here as in `winner`, rounding lets ties go to the earlier candidate."""
        return np.nan_to_num(self._drawn - self._handicaps[:, None], nan=-np.inf).round(12).argmax(axis=0)

    def _lead(self, candidate: int, metric: Metric, view: Callable[[int], Candidate]) -> float:
        """The candidate's mean score minus that of each replicate's choice, on the groups left out."""
        own = self._draws.left_out(np.ones(len(self._choices), dtype=bool)).scores(metric, view(candidate))
        chosen = own.copy()
        for choice in set(self._choices.tolist()) - {candidate}:
            where = self._choices == choice
            chosen[where] = self._draws.left_out(where).scores(metric, view(choice))
        return float(np.nan_to_num(mean_of_scored((own - chosen)[:, None])[0]))


def expected_interval(auroc: float, groups_by_class: Ints, folds: int, sites: int = 0) -> tuple[float, float]:
    """The interval that such an AUROC would get, from Hanley and McNeil's (1982) variance for each class.

    With `sites`, it is the least to expect: that from sites which differ only by chance.
    """
    own = groups_by_class.astype(np.float64)
    rest = own.sum() - own
    spreads = 1 + (own - 1) * (1 - auroc) / (2 - auroc) + (rest - 1) * auroc / (1 + auroc)
    shares = spreads / (own * rest)  # each class's variance, in units of auroc * (1 - auroc)
    size = 1 / shares[own.argmin()] if len(own) == 2 else len(own) / shares.mean()
    low, high = wilson(auroc, float(size) / WIDENING**2, quantile(int(own.sum())))
    if sites > 1:
        between = wilson(auroc, float(size), quantile(sites))
        low, high = min(low, between[0]), max(high, between[1])
    return SHARE.with_headroom(auroc, low, high, 1 - 1 / folds)
