"""Checks, from the stored fits, that no group informed a model or a choice that it scores."""

from dataclasses import dataclass

import numpy as np

from foldwise.arrays import Ints
from foldwise.errors import LeakError
from foldwise.runs.store import MemoryStore
from foldwise.search.final import FinalModels


@dataclass(frozen=True)
class Audited:
    """One fit, in one of its roles."""

    key: str
    scope: str
    """`main`, or `outer 0`, `outer 1`, ..."""
    role: str
    """`search`, `curve` for the learning curve, or `final` for a model that predicts the held-out cases."""
    n_train: int
    n_predict: int


def audit(models: FinalModels, store: MemoryStore, groups: Ints) -> list[Audited]:
    """Raise `LeakError`, or list the fits that passed. `groups` has an entry for each row of the whole data set."""
    test = models.main.held_out.groups
    parts = {"main": models.main} | {f"outer {number}": part for number, part in enumerate(models.outer)}
    passed = []
    for scope, part in parts.items():
        barred = np.union1d(test, part.held_out.groups)
        for role, keys in (("search", part.validation_keys), ("curve", part.curve_keys), ("final", part.final_keys)):
            for key in keys:
                train, predict = store.rows(key)
                informing = train if role == "final" else np.concatenate([train, predict])
                if np.isin(groups[predict], groups[train]).any():
                    raise LeakError(f"Fit {key} ({scope}) predicted a group that it trained on.")
                if np.isin(groups[informing], barred).any():
                    raise LeakError(f"Fit {key} ({scope}) used a held-out group.")
                passed.append(Audited(key, scope, role, len(train), len(predict)))
    return passed
