"""The methods text's paragraphs on what was trained, and how the winner was chosen."""

from collections.abc import Iterator

from foldwise.data.intensity import PixelEncoding
from foldwise.data.preprocessing import PreprocessingConfig, Scaling
from foldwise.errors import counted, joined, listing
from foldwise.methods import METHODS
from foldwise.report import words
from foldwise.report.page import percent
from foldwise.report.phrases import learner, settings
from foldwise.report.stored import StoredRun
from foldwise.search.blending import STEPS

_SAMPLERS = {"tpe": "a tree-structured Parzen estimator, which starts at random", "random": "random sampling"}


def models(run: StoredRun) -> Iterator[str]:
    options, arms, inputs = run.options, run.result.space, run.result.inputs
    if preprocessing := run.result.preprocessing:
        yield from _describe_scaling(preprocessing)
    elif options.window:
        yield f"DICOM images were windowed at centre {options.window[0]:g} and width {options.window[1]:g}."
    if inputs.images:
        statistics = (
            "ImageNet's channel statistics" if options.normalize == "imagenet" else "each backbone's own statistics"
        )
        side = max(arm.get("size", options.size) for arm in arms)
        yield f"Images were resized to {side} \N{MULTIPLICATION SIGN} {side} pixels"
        if side != options.size:
            yield f"(and averaged down to {options.size} for the networks that are named without a size)"
        yield f"and normalised with {statistics}."
    for arm in arms:
        weights = f"timm weights {arm['weights']}"
        if options.weights:
            origin = f"taken to be {weights}" if "." in arm["weights"] else "of unverified origin"
            weights = f"pretrained weights from a local file, {origin}"
            if "mean" in arm:
                weights += f", with channel means {listing(arm['mean'])} and deviations {listing(arm['std'])}"
        weights += f", licence {arm['licence']}" if arm.get("licence") else ""
        ranges = "; ".join(f"{name} {values}" for name, values in arm["ranges"].items())
        yield f"For {learner(arm)}{f' ({weights})' * inputs.images}, the settings searched were: {ranges}."
    for method in dict.fromkeys(arm["method"] for arm in arms):
        yield from METHODS[method].describe(options, run.result.target)
    if inputs.several:
        yield (
            "A case's pictures were pooled (bag) by the mean or the maximum of their features, or by attention, which "
            "weighed their logits for each output by the softmax of those logits."
        )
    if options.class_weight == "balanced" and "auroc" in run.result.target.metrics:
        yield "Every class had the same total weight in the training loss."


def _describe_scaling(preprocessing: PreprocessingConfig) -> Iterator[str]:
    if preprocessing.window:
        centre, width = preprocessing.window
        yield f"CT or other deep images were windowed at centre {centre:g} and width {width:g}, alike for all cases."
    if Scaling.PERCENTILES in preprocessing.scalings.values():
        low, high = preprocessing.percentiles
        subject = "Each other" if preprocessing.window else "Each"
        depth = "" if preprocessing.scalings.get(PixelEncoding.UINT8) == Scaling.PERCENTILES else " of more than 8 bits"
        yield f"{subject} image or volume{depth} was scaled between the percentiles {low:g} and {high:g} of its values."


def variables(run: StoredRun) -> Iterator[str]:
    result = run.result
    if not (known := result.inputs.variables):
        return
    yield (
        f"The model took {listing((one.name for one in known), 30)}. Within each training set, a number was "
        "standardised and given bends at its mean and one standard deviation to either side, a category was coded by "
        "indicators, and a missing value was replaced by the mean and marked by an indicator."
    )
    if result.added_value:
        yield (
            "They entered the same linear head as the image features. On the winner's validation folds, we also fitted "
            "its recipe without them, and a penalised regression on them alone with fixed settings. The images' added "
            f"value was the paired difference in {run.metric} between the model and that regression, corrected for "
            "selection, with an interval from a bootstrap of whole groups."
        )
        yield from words.added_sentence(result)


def _blend(run: StoredRun) -> Iterator[str]:
    result, trials = run.result, run.trials
    averaging = result.target.averaging(result.measure)
    yield (
        f"We validated {counted(int(trials['share'].count()), 'fixed recipe')} by {run.metric}"
        f"{f' ({averaging})' * bool(averaging)}."
    )
    yield from _validation(run)
    if result.left_out:
        yield f"A time limit left out {joined(map(learner, result.left_out))}."
    yield "The default model was a mean of some recipes' predictions, with weights that were fixed beforehand."
    if (trials["weights"] == "learned").any():
        yield (
            f"It was challenged by a blend that added {STEPS} recipes to it by greedy selection (Caruana et "
            "al., 2004) on "
            f"the validation {result.target.tie_breaker.title}, and was scored in each fold with weights "
            "learned on the others."
        )
    if (trials["state"] == "complete").sum() > 1:
        yield _handicap(run)
    parts = trials[trials["share"] > 0].to_dict("records")
    recipes = (run.recipe(trial) for trial in parts)
    shares = (
        f"{learner(one)} ({settings(one)}) at {percent(trial['share'])}"
        for trial, one in zip(parts, recipes, strict=True)
    )
    yield f"The winner consisted of {'; '.join(shares)}."


def _handicap(run: StoredRun) -> str:
    return (
        "So that a default recipe was left only on evidence, each challenger was handicapped in that choice by "
        f"{run.result.margin:g} \N{MULTIPLICATION SIGN} the standard error of its difference from the best default."
    )


def _trials(run: StoredRun) -> Iterator[str]:
    result, trials = run.result, run.trials
    defaults = int(trials["default"].sum())
    sampler = _SAMPLERS[run.options.sampler]
    origins = [counted(defaults, "default recipe")] * bool(defaults)
    origins += [f"{'the rest ' * bool(defaults)}proposed by {sampler}"] * (result.trials > defaults)
    averaging = result.target.averaging(result.measure)
    metric = f"{run.metric} ({averaging})" if averaging else run.metric
    yield f"We compared {counted(result.trials, 'configuration')} ({joined(origins)}) by {metric}."
    if result.trials < run.options.trials:
        yield f"A time limit ended the search short of the {run.options.trials:,} that were planned."
    yield from _race(run) if result.racing else _validation(run)
    if diverged := int((trials["state"] == "diverged").sum()):
        yield f"Training diverged for {counted(diverged, 'configuration')}, which could not win."
    if trials["default"][trials["state"] == "complete"].nunique() == 2:
        yield _handicap(run)
    kept = "the default recipe, " if trials["default"][trials["winner"]].any() else ""
    yield f"The winner was {kept}{learner(result.best_params)} with {settings(result.best_params)}."


def _race(run: StoredRun) -> Iterator[str]:
    folds, trials, repeats = run.result.folds, run.trials, run.options.repeats
    heats = trials.filter(regex=r"^fold_\d+$").count(axis=1)
    yield f"In a race, each was first scored on one fold of a stratified, grouped {folds}-fold partition."
    if survivors := int((heats > 1).sum()):
        yield f"The best {survivors} challengers ran {counted(int(heats.max()) - 1, 'further fold')}."
    fresh = "a fresh partition" if repeats == 1 else f"{repeats} fresh partitions"
    finalists = trials["default"][trials["state"] == "complete"]
    kinds = {"default recipe": int(finalists.sum()), "leading challenger": int((~finalists).sum())}
    yield (
        f"The final, with {joined(counted(count, kind) for kind, count in kinds.items() if count)}, was a {folds}-fold "
        f"cross-validation on {fresh} of the same images, with new training seeds. Scores were averaged over folds."
    )


def _validation(run: StoredRun) -> Iterator[str]:
    options, folds = run.options, run.result.folds
    column = options.site or options.fold
    units = "sites" if options.site else "folds"
    if any(finding.code == "pooled-sites" for finding in run.summary.findings):
        units += " or pools"
    given = f"the {folds} {units} in the column “{column}”"
    if options.protocol in ("holdout", "reshuffle"):
        part = f"one of {given}" if column else f"a stratified, grouped 1/{folds} of the development images"
        changing = "taken in turn" if column else "drawn anew for each"
        yield f"Each was validated on {part}, {'the same for all' if options.protocol == 'holdout' else changing}."
    elif column:
        yield f"Each was cross-validated by leaving out in turn each of {given}, and scores were averaged over them."
    else:
        yield f"Each was scored by its mean over the same stratified, grouped {folds}-fold cross-validation."
    if options.repeats > 1:
        fresh = "training seeds" if column else "splits and training seeds"
        yield f"This was done {options.repeats} times with new {fresh}, and the scores were averaged."


def search(run: StoredRun) -> Iterator[str]:
    return _blend(run) if run.result.effort else _trials(run)
