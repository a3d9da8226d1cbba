"""The cases of a run: read, divided into development and test, and searched for shortcuts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from foldwise.arrays import Ints
from foldwise.data import Data, Dataset, DataSummary, Finding, read_dataset
from foldwise.data.findings import finding
from foldwise.errors import UserError, counted, joined, listing
from foldwise.files import digest
from foldwise.runs import suspects
from foldwise.search.final import Searches
from foldwise.search.protocols import Plan
from foldwise.search.sites import MIN_SITE_CASES, pool_blocks
from foldwise.search.splits import count_feasible_folds, set_aside, subsample
from foldwise.settings import TuneOptions
from foldwise.targets import Cases, Goal, shortcuts
from foldwise.targets.shortcuts import Found

Tuning = TypeVar("Tuning", bound=TuneOptions)


@dataclass(frozen=True)
class Cohort:
    dataset: Dataset
    development: Cases
    test: Cases | None
    split_findings: tuple[Finding, ...] = ()
    """Where the folds depart from what the options asked for."""

    @classmethod
    def read(cls, data: Data, options: TuneOptions) -> "Cohort":
        return cls.divide(read_dataset(data, options, test=options.test), options)

    @classmethod
    def divide(cls, dataset: Dataset, options: TuneOptions) -> "Cohort":
        target = dataset.cases.target
        target.check(Goal(target.metric(options.metric), options.sensitivity, options.specificity))
        if options.class_weight == "balanced" and target.task == "regression":
            raise UserError("--class-weight balanced needs classes, and these labels are a measurement.")
        pool, test = dataset.cases[~dataset.is_test], dataset.cases[dataset.is_test] if dataset.is_test.any() else None
        if options.test_fraction:
            if test is not None:
                raise UserError(
                    f"These data have their own test set of {len(test):,} images. Leave out --test-fraction to use "
                    "it, or add --split none to draw a new one from all images."
                )
            pool, test = set_aside(pool, options.test_fraction, options.seed)
        if test is not None:
            require_two_classes(test, "test set")
        pool = subsample(pool, options.sample, options.seed) if options.sample else pool
        target = target.among(pool.labels, pool.groups, options.folds)
        dataset = replace(dataset, cases=replace(dataset.cases, target=target))
        pool = replace(pool, target=target)
        test = None if test is None else replace(test, target=target)
        return cls(dataset, pool, test, tuple(_describe_folds(pool, options)))

    def settled(self, options: Tuning) -> Tuning:
        """The options, with the metric that these labels have by default."""
        return options.model_copy(update={"metric": self.development.target.metric(options.metric).name})

    @property
    def rows(self) -> Ints:
        """Every row that a fit may train on or predict."""
        return self.development.rows if self.test is None else np.union1d(self.development.rows, self.test.rows)

    @property
    def unit(self) -> str:
        return self.dataset.inputs.unit

    def searches(self, options: TuneOptions) -> Searches:
        return Searches(
            self.development,
            self.test,
            options,
            options.site is not None,
            options.blends and self.dataset.inputs.images,
        )

    def identity(self) -> dict[str, object]:
        """Enough to notice any change to the data, and to say of what kind it is."""
        identity: dict[str, object] = {"classes": self.development.classes, "task": self.development.target.task}
        if variables := self.dataset.variables[self.rows]:
            identity["clinical variables"] = [one.name for one in variables.known]
            identity["checksum of clinical variables"] = digest(variables.values.tobytes())
        for role, cases in (("development", self.development), ("test", self.test)):
            if cases is not None:
                blocks = None if cases.blocks is None or role == "test" else cases.blocks.tolist()
                identity |= {
                    f"number of {role} images": len(cases),
                    f"checksum of {role} images": digest(
                        self.dataset.digests[cases.rows].tolist(), cases.rows.tolist()
                    ),
                    f"checksum of {role} labels": digest(cases.labels.tolist()),
                    f"checksum of {role} groups and sites": digest(cases.groups.tolist(), blocks),
                }
        if not self.dataset.has_only_8_bit_images:
            identity["preprocessing"] = self.dataset.preprocessing.model_dump(mode="json", exclude={"size"})
        return identity

    def shortcuts(self, plan: Plan) -> list[Found]:
        """What gives the label away with no network trained. The final model trains on all sites, so the folds do."""
        splits = [(part.train, part.valid) for part in plan.population_splits or plan.heats()]
        # Among a few inferred groups, not even a perfect shortcut would be significant.
        units = self.dataset.fine_groups
        image_shortcuts = shortcuts.find(self.dataset.clues, self.development, splits, plan.options.seed, units)
        return image_shortcuts + shortcuts.giveaways(
            self.dataset.variables, self.development, splits, plan.options.seed
        )

    def summary(self, found: list[Found]) -> DataSummary:
        """The data's findings, with those of dividing it and of the search for shortcuts."""
        summary = self.dataset.summary
        return summary.model_copy(
            update={"findings": [*summary.findings, *self.split_findings, *self._findings(found)]}
        )

    def describe(self, found: list[Found]) -> str:
        summary = self.summary(found)
        return "\n".join(
            [
                summary.layout,
                summary.grouping_with_examples,
                *map(str, summary.at("note", "excluded")),
                f"Development: {describe_cases(self.development, self.unit)}",
                "Test: none" if self.test is None else f"Test: {describe_cases(self.test, self.unit)}",
                *(f"Caution: {one}" for one in summary.at("warning")),
                *(
                    f"Shortcut: {one.clue.name} alone gives an AUROC of {one.auroc}."
                    for one in found
                    if one.clue.is_artefact
                ),
            ]
        )

    def _findings(self, found: list[Found]) -> Iterator[Finding]:
        cases = self.development
        if unsampled := len(self.dataset.cases) - len(self.rows):
            yield finding(
                "excluded",
                "sample",
                f"{counted(unsampled, f'{self.unit} was', f'{self.unit}s were')} not drawn for the sample.",
            )
        if cases.blocks is not None:
            places = np.unique([cases.groups, np.unique(cases.blocks, return_inverse=True)[1]], axis=1)
            if shared := int((np.unique(places[0], return_counts=True)[1] > 1).sum()):
                text = (
                    f"{counted(shared, 'group')} lay in more than one site or fold. Whenever one of those was held "
                    "out, the group's other images were kept out of training."
                )
                yield finding("note", "across-sites", text)
        yield from suspects.cleaned(self.dataset, cases.rows)
        yield from (finding("warning", "rare-labels", *one) for one in cases.target.remarks() if cases.target.rare)
        for one in (one for one in found if one.gives_away):
            text = (
                f"The clinical variable {one.clue.name!r} gives the label away, with an AUROC of {one.auroc.value:.2f} "
                "by itself. If it is recorded after the diagnosis, or follows from it, the estimate is far too high."
            )
            yield finding("warning", "giveaway", text, "If so, leave it out.")
        others = [one for one in found if not one.clue.is_artefact and not one.gives_away]
        if hints := [f"{one.clue.name} (AUROC {one.auroc.value:.2f})" for one in others]:
            advice = "If one of these is a hospital, a device or a batch, name it with --site."
            yield finding("note", "goes-with-label", f"The label goes with {listing(hints, 5)}.", advice)


def _describe_folds(cases: Cases, options: TuneOptions) -> Iterator[Finding]:
    """Yield findings on pooled sites, and on fewer folds than `options.folds`."""
    if cases.blocks is None:
        if 0 < (folds := count_feasible_folds(cases, options.folds, options.seed)) < options.folds:
            text = f"The groups were too few for {options.folds} folds that can each be scored, so {folds} were used."
            yield finding("note", "fewer-folds", text)
        return
    pooled_blocks = pool_blocks(cases, options.site is not None).blocks
    assert pooled_blocks is not None
    pools = [sorted(set(cases.blocks[pooled_blocks == name])) for name in np.unique(pooled_blocks)]
    if merged := [joined(names) for names in pools if len(names) > 1]:
        cause = (
            f"Sites that lack a class or have under {MIN_SITE_CASES} cases"
            if options.site
            else "Folds that lack a class"
        )
        yield finding("note", "pooled-sites", f"{cause} were pooled, and held out together: {'; '.join(merged)}.")


def require_two_classes(cases: Cases, name: str) -> None:
    if not cases.can_be_scored():
        only = cases.target.decode(cases.labels[:1])[0]
        lack = "no label that is both present and absent" if cases.target.parts else f"only the class {only!r}"
        raise UserError(f"The {name} has {lack}, so it cannot be scored. `predict` takes it.")


def describe_cases(cases: Cases, unit: str = "image") -> str:
    return f"{len(cases):,} {unit}s in {cases.n_groups:,} groups ({cases.target.describe(cases.counts, 8)})"
