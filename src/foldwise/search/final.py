"""A search ends in its final model. Nesting is the same inside each outer training set."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from foldwise.errors import UserError
from foldwise.search.added import Alone, each_alone
from foldwise.search.blending import STEPS, search_portfolio, trial_count
from foldwise.search.fits import Outcome, Params
from foldwise.search.growth import Growth, grow, planned_growth
from foldwise.search.population import Predictions, predict_population
from foldwise.search.protocols import Plan, outer_plans
from foldwise.search.search import Search, planned_fits, search
from foldwise.search.sites import pool_blocks
from foldwise.search.space import Portfolio, Space
from foldwise.search.trials import Host, blended, make_fit
from foldwise.settings import SearchOptions
from foldwise.stats.folds import Fold
from foldwise.stats.growth import Curve
from foldwise.targets import Cases

_REFIT_SEEDS = 3


class Part(NamedTuple):
    params: Params
    share: float
    outcome: Outcome


@dataclass(frozen=True)
class FinalModel:
    search: Search
    held_out: Cases
    members: list[Part]
    """For each recipe of the winner, one refit or the fold models. Each has predicted `held_out`."""
    final_keys: list[str]
    population: Predictions | None = None
    """The winner's predictions on the plan's `population_splits`, if it has those."""
    alone: Alone | None = None
    growth: Growth | None = None

    def fold(self) -> Fold:
        """Its raw predictions for the held-out cases."""
        _, shares, outcomes = zip(*self.members, strict=True)
        return self.held_out.predicted_as(blended(outcomes, shares))

    @property
    def curve(self) -> Curve | None:
        return self.growth.curve if self.growth else None

    @property
    def validation_keys(self) -> list[str]:
        return list(
            dict.fromkeys(key for part in (self.search, self.population, self.alone) if part for key in part.keys)
        )

    @property
    def curve_keys(self) -> list[str]:
        """The fits that only the learning curve needed."""
        others = set(self.validation_keys)
        return [key for key in self.growth.keys if key not in others] if self.growth else []


@dataclass(frozen=True)
class FinalModels:
    main: FinalModel
    outer: list[FinalModel]

    @property
    def keys(self) -> set[str]:
        """Every fit of the searches and the final models."""
        return {key for part in (self.main, *self.outer) for key in (*part.validation_keys, *part.final_keys)}


class Searches:
    """The main search and, if asked for, those of the outer folds. Making it checks every split."""

    def __init__(
        self,
        cases: Cases,
        test: Cases | None,
        options: SearchOptions,
        sites: bool = False,
        blends: bool = False,
        calibrates: bool = True,
    ) -> None:
        """`calibrates` is False for a model that is delivered as it was trained."""
        cases = pool_blocks(cases, sites)
        self.plan = Plan(cases, options, blends, sites)
        self.outer = outer_plans(cases, options, blends, sites)
        self.calibrates = calibrates
        self.test = cases[:0] if test is None else test

    def planned_fits(self, space: Space, with_variables: bool = False) -> int:
        """At most so many."""
        plans, recipes = [self.plan, *(plan for plan, _ in self.outer)], 1
        if isinstance(space, Portfolio):
            recipes = min(len(space.members) + STEPS, trial_count(self.plan, space))
            searched = sum(trial_count(plan, space) * plan.first_fits for plan in plans)
        else:
            searched = sum(planned_fits(plan, space, plan.options.trials) for plan in plans)
        alone_splits = self.plan.folds * self.plan.options.repeats + len(self.plan.population_splits)
        alone = (recipes + 1) * alone_splits * with_variables
        return (
            searched
            + recipes * sum(len(_training_sets(plan)) for plan in plans)
            + recipes * sum(len(plan.population_splits) for plan in plans) * self.calibrates
            + alone
            + planned_growth(self.plan, space)
        )

    async def run(self, space: Space, host: Host, keep: bool, of_variables: Params | None = None) -> FinalModels:
        """`keep` asks for the main final model itself. With `of_variables`, images and variables also run alone."""
        main, *outer = await asyncio.gather(
            self._one(self.plan, self.test, space, host, keep),
            *(self._one(plan, held_out, space, host, False) for plan, held_out in self.outer),
        )
        main = replace(main, growth=await grow(main.search, space, host))
        if of_variables:
            main = replace(main, alone=await each_alone(main.search, of_variables, host))
        return FinalModels(main, outer)

    async def _one(self, plan: Plan, held_out: Cases, space: Space, host: Host, keep: bool) -> FinalModel:
        if isinstance(space, Portfolio):
            finished_search = await search_portfolio(plan, space, host)
        else:
            finished_search = await search(plan, space, host, planned_growth(plan, space) * (plan is self.plan))
        keys: list[str] = []

        async def train(params: Params, share: float, cases: Cases) -> Part:
            for repeat in range(_REFIT_SEEDS):
                fit = make_fit(params, cases, held_out, plan.options.seed, repeat, keep)
                keys.append(fit.key)
                if (outcome := await host.fit(fit)).probabilities is not None:
                    return Part(params, share, outcome)
            raise UserError(f"The final model diverged with {_REFIT_SEEDS} seeds, at {params}. Narrow the ranges.")

        sets = _training_sets(plan)
        members = await asyncio.gather(
            *(
                train(params, share / len(sets), cases)
                for params, share in finished_search.winner.mixture
                for cases in sets
            )
        )
        population = await predict_population(finished_search.winner.mixture, plan, host) if self.calibrates else None
        return FinalModel(finished_search, held_out, members, keys, population)


def _training_sets(plan: Plan) -> Sequence[Cases]:
    return (
        [plan.cases]
        if plan.options.final == "refit"
        else [part.train for part in plan.population_splits or plan.heats()]
    )
