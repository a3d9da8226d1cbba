"""What the run did, in the words of a paper's methods section. Every sentence follows from the run's own record."""

import math
from collections.abc import Iterator

from foldwise.errors import counted, joined
from foldwise.report import growth, training, words
from foldwise.report.page import percent
from foldwise.report.phrases import capital
from foldwise.report.stored import StoredRun
from foldwise.stats.bootstrap import REPLICATES
from foldwise.stats.growth import WIDENING
from foldwise.targets import Goal
from foldwise.targets.metrics import KAPPA
from foldwise.targets.shortcuts import RISK

_OF_THE_METHOD = (
    "copies",
    "conflicts",
    "val",
    "across-sites",
    "no-repeats",
    "cases",
    "frames",
    "missing-views",
    "case-is-patient",
    "unknown-labels",
    "imputed",
    "pooled-sites",
    "fewer-folds",
)
"""The findings that belong in a paper, besides exclusions and warnings."""


def paragraphs(run: StoredRun) -> dict[str, str]:
    """Plain text, by heading."""
    parts = {
        "Data": _data(run),
        "Models": training.models(run),
        "Clinical variables": training.variables(run),
        "Search": training.search(run),
        "Estimate": _estimate(run),
        "More data": growth.forecast_method(run.result, run.options.width),
        "Shortcuts": _shortcuts(run),
        "Final model": _final_model(run),
        "Evaluation": _evaluation(run),
        "Software": _software(run),
    }
    return {heading: text for heading, sentences in parts.items() if (text := " ".join(sentences))}


def threshold_sentence(run: StoredRun) -> str:
    result, options = run.result, run.options
    return result.target.decision_sentence(result.rule, Goal(result.measure, options.sensitivity, options.specificity))


def calibration_sentence(run: StoredRun) -> str:
    return run.result.target.calibration_sentence(run.result.rule, run.result.measure)


def _data(run: StoredRun) -> Iterator[str]:
    result, options, summary = run.result, run.options, run.summary
    counts = result.counts
    classes = result.target.describe(counts, 30)
    if len(counts) > (30 if result.target.parts else 10):
        extremes = sorted({min(counts.values()), max(counts.values())})
        classes = f"{result.target.title} of {' to '.join(f'{count:,}' for count in extremes)} {result.unit}s each"
    drawn = ", a stratified random sample of those available" if options.sample else ""
    yield (
        f"The model was developed on {result.n_cases:,} {result.unit}s in {result.n_groups:,} groups "
        f"({classes}){drawn}."
    )
    if options.positive:
        yield f"Images labelled {joined(options.positive, 'or')} were positive, and all others negative."
    yield summary.grouping
    yield "No group was ever on both sides of a split, and copies of one picture counted as one group."
    yield from (one.text for one in summary.findings if one.code in _OF_THE_METHOD)
    if test := result.test:
        size = f"{test.n_cases:,} {result.unit}s in {test.n_groups:,} groups"
        if options.test_fraction:
            share = f"{100 * options.test_fraction:g}%"
            yield f"Before development, a stratified test set of about {share} of the data was set aside ({size})."
        else:
            yield f"A separate test set of {size} was given."
    yield from (one.text for one in summary.at("excluded", "warning"))


def _shortcuts(run: StoredRun) -> Iterator[str]:
    if (shortcuts := run.result.shortcuts) is None or not (shortcuts or run.result.inputs.images):
        return
    yield (
        "To look for shortcuts, the label was predicted by ridge regression, on the same grouped folds, from each of "
        "image size and shape, file format and compression, borders, the surround of the subject and, where recorded, "
        f"device, view, date and site. A shortcut had to beat chance at a family-wise level of {percent(RISK)}."
    )
    if run.result.population_folds:
        yield "Those folds mixed the sites or given folds, since the final model trained on all of them."
    if run.result.target.ranked != run.result.target:
        yield "For this, the measurement was split at its median."
    if not shortcuts:
        yield "None did."
        return
    yield "The model's AUROC among images alike in a shortcut was covariate-adjusted (Janes and Pepe, 2009)."
    yield from map(words.shortcut_sentence, shortcuts)
    if rivals := [one.name for one in shortcuts if one.rivals]:
        yield f"The model did little or no better than {'; '.join(rivals)}, and may rest on that."


def _estimate(run: StoredRun) -> Iterator[str]:
    result = run.result
    rivals = "finalists" if result.racing else "blends" if "member" in set(run.trials["state"]) else "configurations"
    if (run.trials["state"] == "complete").sum() > 1:
        yield (
            f"The winner's validation {run.metric} ({run.shown_as(result.winning_score)}) is optimistic, "
            "because it was "
            "chosen for it. We corrected it by a form of bootstrap bias correction (Tsamardinos et al., 2018): "
            f"in up to {REPLICATES:,} resamples of whole groups, the choice among the "
            f"{rivals} was made again on the groups drawn, and the "
            "winner's mean lead over those choices on the groups left out, if positive, was taken off its score."
        )
    else:
        yield "Only one configuration finished, so its validation score needed no correction for selection."
    if result.learning_curve:
        yield from growth.method(result)
    yield (
        f"The 95% interval was {result.measure.scale.interval_name}, from the standard error of a bootstrap of whole "
        f"groups, widened by a factor of {result.widening:.3g} because resampling holds the fitted models fixed."
    )
    if result.learning_curve:
        least = f", and for a loss was at least {WIDENING:g}" * (not math.isfinite(sum(result.measure.scale.limits)))
        yield f"That factor followed from how well the models of the two halves agreed on which cases were hard{least}."
    else:
        yield (
            "Its better end was extended for what the final model may gain from the cases that each fold's model "
            "lacked."
        )
    if result.format > 1 and result.task in ("classes", "ordinal"):
        yield "Each resample was weighted to the class shares of the development data, for which the interval speaks."
    if result.measure.pooled and not run.options.site and not result.population_folds:
        yield f"{capital(run.metric)} was estimated on the pooled folds, since it is biased in small ones."
        if result.measure is KAPPA:
            yield "The covariance of true and predicted grades was taken within the folds."
    if run.options.site and len(result.fold_scores) > 1:
        yield "It was extended, where needed, to cover an interval from the variation between sites."
    if result.rare:
        yield f"The average left out {joined(result.rare)}."
    decided = words.at_threshold(result) if result.measure.judges == "decisions" else ""
    yield f"The estimated {run.metric}{decided} was {result.estimate}."
    yield from words.baseline_sentence(result)
    if nested := result.nested:
        units = "sites" if run.options.site else "given folds" if run.options.fold else "groups"
        yield (
            f"In a nested cross-validation, the whole search and the final fit were repeated inside each of "
            f"{len(nested.folds)} outer training sets, split by whole {units}. The mean outer {run.metric} was "
            f"{run.shown_as(nested.value)} (95% interval {run.shown_as(nested.low)} to "
            f"{run.shown_as(nested.high)}). This estimates the "
            f"procedure at {percent(nested.share)} of the data, not the final model."
        )


def _final_model(run: StoredRun) -> Iterator[str]:
    if run.options.final == "refit":
        yield "The winning configuration was trained again on all development data."
    else:
        model_count = run.result.population_folds or run.result.folds
        yield (
            f"The final model averaged the predictions of {model_count} models of the winning configuration, "
            "each trained with one fold left out."
        )
    if folds := run.result.population_folds:
        yield (
            f"For the calibration and the threshold, the winner was also cross-validated on {folds} stratified, "
            "grouped folds that mixed the sites or given folds."
        )
    yield calibration_sentence(run)
    yield threshold_sentence(run)
    if run.result.population_folds and run.result.development.baseline:
        yield "Those errors came from held-out sites or folds, so the interval includes the error between them."
    if run.result.format > 1 and run.result.inputs.images:
        yield (
            "A new case was marked as unfamiliar if the part of its standardised features outside up to ten principal "
            "axes of the development data exceeded both 1.5 times the 95th percentile, and the 98th, of held-out "
            "development cases."
        )


def _evaluation(run: StoredRun) -> Iterator[str]:
    if run.result.population_folds:
        yield (
            "Development results came from held-out sites or folds, under the final model's calibration and threshold. "
            "For subgroup scores and the ranking of labels, each site or fold was given its own intercept."
        )
    else:
        yield (
            "Development results for probabilities and decisions were cross-fitted: any calibration or threshold "
            "applied to a case was learned without that case's group."
        )
    if run.result.format > 1:
        yield (
            "Development labels were ranked by their disagreement with those predictions, and none was changed for it."
        )
    if not run.tests:
        yield "There was no test set, so all results are internal validation."
    for sample in run.tests:
        assert sample.test
        runs = sample.test.runs_scored
        history = "no other run" if runs == 1 else counted(runs - 1, "other run")
        yield (
            f"On {sample.source}, the final model's {run.metric} was {sample.scores.metrics[run.result.metric]}; "
            f"by this user's local record, {history} had been scored on those images."
        )
        yield from filter(None, [words.unfamiliar_sentence(sample.test, run.result.unit)])
    if run.tests:
        kind = run.result.measure.scale.interval_name
        yield f"Each such interval was {kind} from a bootstrap of whole groups, with no widening."
    if any(sample.scores.per_group for sample in run.samples):
        yield f"Results are per {run.result.unit}."
        yield (
            f"A score per group was also computed, from the mean predictions of each group's {run.result.unit}s "
            "with one label."
        )
    if columns := run.options.subgroup:
        yield f"{capital(run.metric)} was also computed by {joined(columns)}, with no adjustment for multiplicity."


def _software(run: StoredRun) -> Iterator[str]:
    result = run.result
    versions = joined(f"{name} {version}" for name, version in result.software.items())
    yield f"We used {versions}, with random seed {run.options.seed}."
    more = f", and {result.curve_fits:,} for the learning curve" * bool(result.curve_fits)
    yield f"The run consisted of {counted(result.fits, 'model fit')}{more} (device: {result.device})."
