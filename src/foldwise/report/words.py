"""Sentences that the terminal and the report share."""

from collections.abc import Iterator

from foldwise.data.summary import DataSummary
from foldwise.errors import listing
from foldwise.report.page import number
from foldwise.report.phrases import learner
from foldwise.runs.record import Result, Shortcut, Test
from foldwise.search.scores import Breakdown, Nested
from foldwise.stats.bootstrap import Estimate

_STRANGE = 0.05


def estimate_meaning(result: Result) -> str:
    """What the estimate does and does not estimate."""
    if "sites" in result.estimate.method:
        scope = "on average at new sites like these. Any one site may do better or worse"
    else:
        scope = "on new patients from the same source. It does not speak for another hospital, device or population"
    decided = at_threshold(result) if result.measure.judges == "decisions" else ""
    return f"This is the {result.measure.title}{decided} to expect {scope}."


def threats(result: Result, summary: DataSummary) -> list[str]:
    """What may make the estimate too high, or the model useless. It is always shown beside the estimate."""
    rivals = [one for one in result.shortcuts or [] if one.rivals]
    also = f" It can also be told from {listing((one.name for one in rivals[1:]), 5)}." if rivals[1:] else ""
    shortcuts = [f"A shortcut rivals the model. {shortcut_sentence(one)}{also}" for one in rivals[:1]]
    samples = {"development data": result.development, "test set": result.test}
    samples |= {test.name: test for test in result.external}
    constant = [
        text for name, scores in samples.items() if scores and (text := describe_constant_decisions(scores, name))
    ]
    return constant[:1] + shortcuts + list(map(str, summary.at("warning")))


def describe_constant_decisions(scores: Breakdown, sample_name: str) -> str:
    """Return a sentence if the model gives every case of the sample the same answer, and otherwise nothing."""
    if not scores.constant_decisions:
        return ""
    answers = listing(map(repr, scores.constant_decisions), 5)
    text = f"The model predicts {answers} for every case of the {sample_name}, so those decisions are of no use."
    has_threshold = scores.labels or "sensitivity" in (scores.operating_point or {})
    return f"{text} --sensitivity or --specificity sets another threshold." if has_threshold else text


def context(result: Result) -> list[str]:
    """What the estimate must be read against: no model at all, the clinical variables alone, and a time limit."""
    lacking = f"The time limit left out {listing(map(learner, result.left_out))}. The same command goes on from here."
    return [*baseline_sentence(result), *added_sentence(result), *[lacking] * bool(result.left_out)]


def baseline_sentence(result: Result) -> Iterator[str]:
    if plain := result.development.baseline.get(result.metric):
        yield f"Predicting the median for everyone gave {number(plain.value, result.estimate.digits)}."


def added_sentence(result: Result) -> Iterator[str]:
    if (added := result.added_value) and result.covariates_only and result.images_only:
        digits = result.estimate.digits
        variables, images = (number(one.value, digits) for one in (result.covariates_only, result.images_only))
        verdict = "improved on" if added.low > 0 else "worsened" if added.high < 0 else "may add nothing to"
        yield (
            f"The clinical variables alone gave {variables}, and the images alone {images}. The images {verdict} the "
            f"variables: their added value was {with_interval(added, digits)}."
        )


def winning_sentence(result: Result) -> Iterator[str]:
    """Where a score that is called optimistic looks worse than the estimate."""
    if result.measure.sign * (result.estimate.value - result.winning_score) > 0 and result.learning_curve:
        yield "The estimate is better than the winning score, because the final model learns from more data."


def audit_verdict(summary: DataSummary) -> str:
    """No more than the audit can know."""
    codes = {one.code for one in summary.findings}
    if codes & {"no-patients", "no-repeats"}:
        return "No patient is known to have several images, so a leak between one patient's images cannot be ruled out."
    if codes & {"patientless", "left-split", "unworkable", "unchecked", "runs", "format-1"}:
        return "No group was on both sides of a split, but the groups may not be whole patients."
    return "No known patient was on both sides of a split."


def shortcut_sentence(shortcut: Shortcut) -> str:
    alone = f"The label can be told from {shortcut.name} alone, with an AUROC of {with_interval(shortcut)}."
    if shortcut.adjusted is None:
        return f"{alone} The classes hardly overlap in it, so the model's skill cannot be told apart from it."
    return f"{alone} Among images that are alike in it, the model's AUROC is {with_interval(shortcut.adjusted)}."


def with_interval(score: Estimate | Nested | Shortcut, digits: int = 3) -> str:
    return f"{score.value:z.{digits}f} (95% interval {score.low:z.{digits}f} to {score.high:z.{digits}f})"


def at_threshold(result: Result) -> str:
    """Follows a figure that depends on the threshold."""
    return "" if result.threshold is None else f" at the threshold of {result.threshold:.3g}"


def gain_sentence(result: Result) -> str:
    """What tuning gained over the default recipe. Empty where that was not tried."""
    gain = result.gain
    if gain is None:
        return ""
    if gain.low == gain.high == 0 and result.effort:
        return "Nothing beat the blend's fixed weights by more than noise, so those were kept."
    if gain.low == gain.high == 0:
        return "No trial beat the default recipe by more than noise, so that recipe was kept."
    amount = "{} (95% interval {} to {})".format(
        *(number(end, result.estimate.digits) for end in (gain.value, gain.low, gain.high))
    )
    if gain.low > 0:
        return f"Tuning improved on the default recipe by {amount}."
    return f"Tuning's gain over the default recipe is within noise: {amount}."


def nested_sentence(result: Result) -> str:
    nested = result.nested
    if nested is None:
        return ""
    folds = len(nested.folds)
    return (
        f"Nested cross-validation estimates the whole tuning procedure at {folds - 1}/{folds} of the data, not the "
        f"final model. Its {folds} outer scores have a standard deviation of "
        f"{number(nested.spread, result.estimate.digits)}, and the inner "
        f"winning scores differ from them by {number(nested.gap, result.estimate.digits, signed=True)} on average."
    )


def unfamiliar_sentence(test: Test, unit: str) -> str:
    if test.unfamiliar is None:
        return ""
    text = (
        f"{test.unfamiliar:.1%} of these {unit}s look unlike the development data; about 1% would from the same source."
    )
    return text + " The estimate does not speak for such data." * (test.unfamiliar > _STRANGE)


def reuse_sentence(test: Test) -> str:
    if test.runs_scored == 1:
        return "This is the first run scored on these images from this user account."
    return (
        f"{test.runs_scored} distinct runs have been scored on these images from this user account. If one was chosen "
        "for its score here, that score is optimistic."
    )
