"""methods.md: the methods, and which topics of the reporting guidelines they leave to the author."""

import re
from collections.abc import Mapping

from foldwise.report.stored import StoredRun

_MARKUP = re.compile(r"[\\`*\[\]<>$|~&#^]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore between two letters or digits is no markup, and is left readable."""


def methods_page(run: StoredRun, paragraphs: Mapping[str, str]) -> str:
    lines = ["# Methods", "", "Written by foldwise from this run's record. Check it, and adapt it to your paper.", ""]
    for heading, text in paragraphs.items():
        lines += [f"**{heading}.** {escape(text)}", ""]
    lines += ["## Reporting checklist", ""]
    lines += ["Topics that TRIPOD+AI and CLAIM ask about. This table does not replace their own checklists.", ""]
    lines += ["| Topic | This run gives | You must still write |", "|---|---|---|"]
    lines += [f"| {topic} | {given or 'Nothing'} | {owed or 'Nothing'} |" for topic, given, owed in _topics(run)]
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _topics(run: StoredRun) -> list[tuple[str, str, str]]:
    by_subgroup, is_measured = bool(run.options.subgroup), bool(run.result.development.baseline)
    tested = "Scores on held-out images, and how often they were used" if run.tests else ""
    return [
        ("Title, abstract and aims", "", "The clinical question, intended use and users"),
        ("Data sources and participants", "Numbers of images and groups", "Setting, dates, eligibility, demographics"),
        ("Image acquisition", "", "Devices, protocols and de-identification"),
        ("Outcome and reference standard", "The labels and their counts", "Who labelled, how, blinding and agreement"),
        ("Sample size", "Intervals at this size", "Why this size was chosen"),
        ("Missing data and exclusions", "Images that foldwise left out", "Exclusions made before that"),
        ("Preprocessing", "Size, normalisation and augmentation", "Any conversion or cropping made before"),
        ("Data partitions", "Splits, their unit and a leakage audit", "Why a group is an independent patient"),
        ("Model and training", "Architecture, weights, ranges and search", "Other runs or models that you tried"),
        ("Class imbalance", "Class weights, if used, and calibration", "Whether prevalence matches the intended use"),
        ("Internal validation", "An estimate corrected for selection, with its interval", ""),
        ("Testing and external validation", tested, "How those data differ" if tested else "That there was none"),
        (
            "Performance",
            "Errors and agreement" if is_measured else "Discrimination, calibration and decision curves",
            "Comparison with current practice",
        ),
        (
            "Model output",
            "A value with its interval" if is_measured else "Probabilities, and the rule that decides",
            "The clinical rationale",
        ),
        ("Fairness", "Results by subgroup" if by_subgroup else "", "Which groups matter, and any gaps between them"),
        ("Failure analysis", "The worst mistakes", "What they have in common"),
        ("Software and availability", "Versions, seed and the saved model", "Where data, code and model can be had"),
        ("Ethics and governance", "", "Approval, consent, funding, conflicts, registration, patient involvement"),
        ("Discussion", "", "Interpretation, limitations and next steps"),
    ]
