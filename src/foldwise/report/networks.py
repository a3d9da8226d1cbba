"""What the report says of a blend's members, and of the pretrained networks in a model."""

import pandas as pd

from foldwise.report.page import MISSING, PageCell, PageTable, percent
from foldwise.report.phrases import capital, learner, settings
from foldwise.report.stored import StoredRun

PRETRAINING = (
    "If a network was pretrained on these images, or on a public data set that holds them, every estimate here is too "
    "high, and no audit can see that. Check its model card."
)


def members(run: StoredRun) -> PageTable | None:
    """The blends, and then each network's members with the best first."""
    if "share" not in run.trials:
        return None
    trials = run.trials.sort_values("score", ascending=run.result.measure.sign < 0, kind="stable")
    trials = trials[trials["share"].isna() | (trials["share"] > 0) | ~trials.duplicated(["method", "model"])]
    order = {model: at for at, model in enumerate(run.trials["model"].drop_duplicates())}
    trials = trials.assign(place=trials["model"].map(order).where(trials["share"].notna(), -1))
    rows, sections = list[list[str | PageCell]](), []
    for trial in trials.sort_values("place", kind="stable").to_dict("records"):
        params = run.recipe(trial)
        is_blend = pd.isna(trial["share"])
        name = (
            f"{capital(params['weights'])} weights" if is_blend else f"{capital(params['method'])}: {settings(params)}"
        )
        share = "delivered" * trial["winner"] if is_blend else percent(trial["share"])
        rows.append([PageCell(name, strong=trial["winner"]), run.shown_as(trial["score"]), share])
        sections.append("The blend" if is_blend else params["model"])
    caption = (
        "What the blend and its members scored in validation, before calibration and with no correction. Each network "
        "shows the members in the delivered model, and its best. trials.csv has all."
    )
    return PageTable(caption, ["Model", capital(run.metric), "Weight"], rows, sections=sections)


def licences(run: StoredRun) -> PageTable | None:
    arms = [arm for arm in run.result.space if arm["weights"]]
    rows = [
        [capital(learner(arm)), arm["weights"], arm.get("licence") or "not stated", str(arm.get("size", MISSING))]
        for arm in arms
    ]
    caption = "The pretrained networks, with the licence that each publisher states. It binds a model that holds one."
    return PageTable(caption, ["Learner", "Weights", "Licence", "Pixels a side"], rows, labels=3) if arms else None
