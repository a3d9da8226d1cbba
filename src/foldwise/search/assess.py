"""From a search's predictions to its winner, estimate, calibration, threshold and breakdowns.

`tune`, nested folds, studies and `SearchCV` all come here, so every figure describes the model that is delivered.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from foldwise.arrays import Texts
from foldwise.search.final import FinalModel, FinalModels
from foldwise.search.population import Predictions
from foldwise.search.prospects import learning_curve
from foldwise.search.scores import Breakdown, CurvePoint, Nested, OneLabel, OuterFold, Subgroup
from foldwise.search.search import Search
from foldwise.stats.bootstrap import Draws, Estimate, measure
from foldwise.stats.contest import Contest
from foldwise.stats.folds import Fold, pool
from foldwise.stats.growth import Curve, widening
from foldwise.stats.metric import Metric
from foldwise.stats.outlook import Outlook
from foldwise.targets import Goal, Rule, Target
from foldwise.targets.rules import cross_fit


@dataclass(frozen=True)
class Scoring:
    """Scores predictions that a rule has been applied to."""

    target: Target
    goal: Goal
    rule: Rule
    seed: int
    pools_folds: bool = True
    """As `Contest.pools_folds`."""

    def metrics(self, fold: Fold) -> dict[str, Estimate]:
        """Every metric that the cases allow. No choice may have depended on them."""
        return self._all(self.target, [fold])

    def _prepare_folds(self, metric: Metric, folds: Sequence[Fold]) -> Sequence[Fold]:
        return metric.for_estimating(folds) if self.pools_folds else folds

    def _all(self, target: Target, folds: Sequence[Fold]) -> dict[str, Estimate]:
        draws = Draws.of((fold.groups for fold in folds), self.seed)
        estimates = {
            name: measure(metric, self._prepare_folds(metric, folds), draws) for name, metric in target.metrics.items()
        }
        return {name: estimate for name, estimate in estimates.items() if estimate}

    def _labels(self, folds: Sequence[Fold]) -> dict[str, OneLabel]:
        labels = {}
        for output, (name, target) in enumerate(self.target.parts.items()):
            own = [two for fold in folds if len((two := fold.against_rest(output)).rows)]
            once = np.unique(np.concatenate([[[], []], *([two.rows, two.labels] for two in own)], axis=1), axis=1)[1]
            scored = len(set(once)) == 2 and name not in self.target.rare
            labels[name] = OneLabel(
                n_present=int(once.sum()),
                n_known=len(once),
                metrics=self._all(target, own) if scored else {},
                operating_point=target.operating_point(own, self.seed) if scored else None,
            )
        return labels

    def breakdown(
        self,
        folds: Sequence[Fold],
        metrics: Mapping[str, Estimate],
        columns: Mapping[str, Texts],
        subgroup_folds: Sequence[Fold] | None = None,
    ) -> Breakdown:
        """`columns` name each row's subgroups, which are scored on `subgroup_folds` if those are given."""
        subgroup_folds = subgroup_folds or folds
        several = any(len(np.unique(fold.groups)) < len(fold.rows) for fold in folds)
        plain = [one for fold in folds if (one := self.target.baseline(fold))]
        return Breakdown(
            metrics=dict(metrics),
            operating_point=self.target.operating_point(folds, self.seed),
            per_group=self._measure([self.target.by_group(fold, self.rule) for fold in folds]) if several else None,
            subgroups=[
                subgroup
                for column, names in columns.items()
                for subgroup in self._subgroups(subgroup_folds, column, names)
            ],
            labels=self._labels(folds),
            baseline=self._all(self.target, plain) if plain else {},
            constant_decisions=self.target.find_constant_decisions(pool(folds)),
        )

    def _measure(self, folds: Sequence[Fold]) -> Estimate | None:
        metric = self.goal.metric
        return measure(metric, self._prepare_folds(metric, folds), Draws.of((fold.groups for fold in folds), self.seed))

    def _subgroups(self, folds: Sequence[Fold], column: str, names: Texts) -> list[Subgroup]:
        rows, groups = np.unique(np.concatenate([[fold.rows, fold.groups] for fold in folds], axis=1), axis=1)
        subgroups = []
        for name in np.unique(names[rows]).tolist():
            own = groups[names[rows] == name]
            found = self._measure([fold[inside] for fold in folds if (inside := names[fold.rows] == name).any()])
            subgroups.append(Subgroup(column=column, name=name, n_images=len(own), n_groups=len(set(own)), score=found))
        return subgroups


@dataclass(frozen=True)
class Assessment:
    """Each figure is computed when it is first asked for."""

    model: FinalModel
    outer: Sequence["Assessment"]
    goal: Goal
    as_trained: bool
    _cross_fitted: dict[int, list[Fold]] = field(default_factory=dict, repr=False)

    @property
    def search(self) -> Search:
        return self.model.search

    @property
    def target(self) -> Target:
        return self.search.plan.cases.target

    @property
    def population_folds(self) -> list[Fold]:
        """The winner's raw predictions on folds that each represent the whole development population."""
        return self.model.population.folds if self.model.population else self.search.predictions

    @cached_property
    def rule(self) -> Rule:
        """A prediction interval is for a new site, so it rests on the errors at held-out ones."""
        rule = self._learn(self.population_folds)
        return self.target.fit_interval(rule, self.search.predictions) if self.model.population else rule

    @cached_property
    def scoring(self) -> Scoring:
        contest = self.search.contest
        return Scoring(self.target, self.goal, self.rule, contest.seed, contest.pools_folds)

    @cached_property
    def estimate(self) -> Estimate:
        return self._estimate(self.goal.metric, self._is_decided)

    def _estimate(self, metric: Metric, decided: bool) -> Estimate:
        return self.search.contest.estimate(metric, curve=self._curve(decided), **self._get_views(decided))

    def _get_views(self, decided: bool) -> dict[str, Any]:
        """Return the contest's `view` and `selection_view`. Only the winner has a rule from folds across sites."""
        if not decided:
            return {}
        return {"view": lambda winner: self.validation, "selection_view": self._compare_candidate}

    def _curve(self, decided: bool) -> Curve | None:
        return self._curves[decided] if self._curves else None

    @cached_property
    def _curves(self) -> tuple[Curve, Curve] | None:
        """As trained, and under the rule. The widening of the target's usual metric serves them all."""
        if not (raw := self.model.curve):
            return None
        cases = self.search.plan.cases
        default_metric, ruled = (
            cases.target.metric(None),
            raw.viewed(lambda folds: self._apply_rule(folds, self.model.population)),
        )
        halves = (ruled if default_metric.judges == "decisions" else raw).stages[1]
        draws = Draws.of([cases.groups], self.search.contest.seed, replicates=400)
        factor = widening(
            *(draws.scores(default_metric, default_metric.for_estimating(own), same_mix=True) for own in halves)
        )
        return replace(raw, widening=factor), replace(ruled, widening=factor)

    @cached_property
    def outlook(self) -> Outlook:
        decided = self._is_decided
        return self.search.contest.outlook(curve=self._curve(decided), **self._get_views(decided))

    @cached_property
    def learning_curve(self) -> list[CurvePoint] | None:
        return learning_curve(self.outlook, self.estimate, self.search.plan.cases) if self.model.curve else None

    @cached_property
    def added(self) -> dict[str, Estimate]:
        """The clinical variables alone, the images alone, and what the images add to the variables.

        The images alone get the winner's corrections too, since they have its recipe.
        """
        alone, contest = self.model.alone, self.search.contest
        if not alone or not alone.images or not alone.variables:
            return {}
        both = self.validation if self._is_decided else self.search.predictions
        images, variables = alone.images, alone.variables
        if self._is_decided:
            images = self._apply_rule(
                images, alone.images_population, self._choose_goal(images, alone.images_population)
            )
            variables = self._apply_rule(
                variables, alone.variables_population, self._choose_goal(variables, alone.variables_population)
            )
        chosen = contest.estimate(**self._get_views(self._is_decided))
        optimism, curve = abs(contest.single(both).estimate().value - chosen.value), self._curve(self._is_decided)
        return {
            "covariates_only": contest.single(variables).estimate(),
            "images_only": contest.single(images).estimate(optimism=optimism, curve=curve),
            "added_value": contest.lead(both, variables, optimism, curve),
        }

    @property
    def _is_decided(self) -> bool:
        """A metric of decisions is estimated under the rule."""
        return self.goal.metric.judges == "decisions" and not self.as_trained

    @cached_property
    def gain(self) -> Estimate | None:
        return self.search.contest.gain()

    @cached_property
    def validation(self) -> list[Fold]:
        """The winner's validation predictions, calibrated and thresholded."""
        if self.model.population:
            return self._apply_rule(self.search.predictions, self.model.population)
        return self._compare_candidate(self.search.contest.winner)

    @property
    def within_folds(self) -> list[Fold]:
        """As `validation`, without the offset of each site or given fold. For comparing cases from different folds."""
        return self._compare_candidate(self.search.contest.winner)

    @cached_property
    def held_out(self) -> Fold:
        """What the delivered model says of the cases that played no part in its making."""
        return self.model.fold() if self.as_trained else self.rule(self.model.fold())

    def breakdown(self, columns: Mapping[str, Texts]) -> Breakdown:
        own = self.goal.metric
        others = {
            name: self._estimate(one, decided=True)
            for name, one in self.scoring.target.metrics.items()
            if name != own.name
        }
        metrics = {own.name: self.estimate} | others
        breakdown = self.scoring.breakdown(self.validation, metrics, columns, self.within_folds)
        breakdown.constant_decisions = self.target.find_constant_decisions(self.rule(pool(self.population_folds)))
        return breakdown

    @cached_property
    def nested_estimate(self) -> Estimate | None:
        """Each outer fold's model has its own calibration and threshold, learned inside its training set."""
        # Calibration keeps each fold's ranking, and would only put the folds of a pooled metric on different scales.
        raw = self.goal.metric.pooled and not self._is_decided
        held = [part.model.fold() if raw else part.held_out for part in self.outer]
        folds = [replace(fold, number=number) for number, fold in enumerate(held)]
        contest = self.search.contest
        return (
            Contest(
                [folds], contest.metric, contest.seed, sites=contest.sites, pools_folds=contest.pools_folds
            ).estimate()
            if folds
            else None
        )

    @cached_property
    def nested(self) -> Nested | None:
        if (estimate := self.nested_estimate) is None:
            return None
        folds = [
            OuterFold(
                fold=number,
                sites=None if (blocks := part.model.held_out.blocks) is None else np.unique(blocks).tolist(),
                n_images=len(part.model.held_out),
                score=self.goal.metric([part.held_out]),
                winning_score=part.search.winning_score,
                best_params=part.search.winner.params,
            )
            for number, part in enumerate(self.outer)
        ]
        return Nested(
            value=estimate.value,
            low=estimate.low,
            high=estimate.high,
            folds=folds,
            spread=float(np.std([fold.score for fold in folds], ddof=1)),
            gap=float(np.mean([fold.winning_score for fold in folds])) - estimate.value,
            share=1 - 1 / len(folds),
        )

    @cached_property
    def _calibration_goal(self) -> Goal:
        return self._choose_goal(self.search.predictions, self.model.population)

    def _choose_goal(self, folds: Sequence[Fold], population: Predictions | None) -> Goal:
        """Return the goal without each calibration that does worse than none when it is cross-fitted."""
        raw = population.folds if population else folds
        calibrated = cross_fit(raw, partial(self._learn, goal=self.goal))
        return replace(
            self.goal, uncalibrated=self.target.find_harmful_calibrations(pool(raw), pool(calibrated), self.goal)
        )

    def _learn(self, folds: Sequence[Fold], goal: Goal | None = None) -> Rule:
        if self.as_trained or not folds:
            return self.target.rule_type()
        return self.target.learn_rule(folds, goal or self._calibration_goal)

    def _apply_rule(
        self, folds: Sequence[Fold], population: Predictions | None, goal: Goal | None = None
    ) -> list[Fold]:
        """Cross-fit a rule on `folds`, or apply the one from `population`, with each interval from the other folds."""
        if population is None:
            return cross_fit(folds, partial(self._learn, goal=goal))
        rule = self._learn(population.folds, goal)
        return [
            self.target.fit_interval(rule, [other for other in folds if other.number != fold.number] or [fold])(fold)
            for fold in folds
        ]

    def _compare_candidate(self, candidate: int) -> list[Fold]:
        """Return a candidate's decided predictions in a form that needs no further fits."""
        if candidate not in self._cross_fitted:
            folds = self.search.contest.candidates[candidate]
            if self.model.population:
                centred = self.target.remove_offsets(folds)
                every_output = frozenset(range(len(self.target.classes)))
                rule = self._learn(centred, replace(self.goal, uncalibrated=every_output))
                self._cross_fitted[candidate] = list(map(rule, centred))
            else:
                self._cross_fitted[candidate] = cross_fit(folds, self._learn)
        return self._cross_fitted[candidate]


def assess(
    models: FinalModels, sensitivity: float | None = None, specificity: float | None = None, *, as_trained: bool = False
) -> Assessment:
    """`as_trained` is for a model that is delivered with no calibration or threshold."""
    goal = Goal(models.main.search.contest.metric, sensitivity, specificity)
    return Assessment(models.main, [Assessment(part, (), goal, as_trained) for part in models.outer], goal, as_trained)
