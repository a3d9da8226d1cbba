"""Stratified, group-disjoint splits. All positions here index the `Cases` that were passed in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.arrays import Bools, Ints
from foldwise.errors import UserError, listing
from foldwise.targets import Cases

_ATTEMPTS = 40
_STREAMS = ("folds", "outer", "test", "sample", "fit", "proposal", "halves", "sites")


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """Random numbers for one purpose, independent of those for any other."""
    return np.random.default_rng([seed, _STREAMS.index(purpose), *numbers])


@dataclass(frozen=True, eq=False)
class Split:
    train: Cases
    valid: Cases
    repeat: int
    number: int


def split(cases: Cases, held: Bools, repeat: int, number: int) -> Split:
    """Validate on `held`. A group that also has cases elsewhere, as given folds allow, is kept out of training."""
    return Split(cases[~np.isin(cases.groups, cases.groups[held])], cases[held], repeat, number)


def partitions(cases: Cases, folds: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Endless assignments of a fold to each case, with every class in every fold.

    Each differs from the earlier ones, in its first fold and as a whole, for as long as the groups allow it.
    """
    yield from _generate_partitions(cases, folds, rng)
    raise UserError(_too_few(cases, folds))


def _generate_partitions(cases: Cases, folds: int, rng: np.random.Generator) -> Iterator[Ints]:
    """As `partitions`, but empty if there is no such assignment."""
    seen: set[bytes] = set()
    last = None
    while True:
        for assignment in _scorable(cases, [1 / folds] * folds, rng):
            last = assignment
            first_cases = np.unique(assignment, return_index=True)[1]
            marks = {(assignment == 0).tobytes(), first_cases[assignment].tobytes()}
            if not marks & seen:
                seen |= marks
                break
        if last is None:
            return
        yield last


def count_feasible_folds(cases: Cases, max_folds: int, seed: int = 0) -> int:
    """Return the most folds, up to `max_folds`, that can each be scored. 0 if not even two can."""
    for folds in range(max_folds, 1, -1):
        if next(_scorable(cases, [1 / folds] * folds, stream(seed, "folds")), None) is not None:
            return folds
    return 0


def draw_partitions(cases: Cases, max_folds: int, seed: int) -> Iterator[Ints]:
    """As `partitions`, with fewer than `max_folds` folds where the groups are too few for so many."""
    for folds in range(max_folds, 2, -1):
        yield from _generate_partitions(cases, folds, stream(seed, "folds"))
    yield from partitions(cases, 2, stream(seed, "folds"))


def given_folds(cases: Cases, folds: int | None, rng: np.random.Generator) -> Ints:
    """The fold of each case from its site or fold column: one for each value, or whole values dealt into `folds`."""
    assert cases.blocks is not None
    names, assignment = np.unique(cases.blocks, return_inverse=True)
    if len(names) < max(2, folds or 2):
        raise UserError(
            f"The site or fold column has {len(names)} value(s) to split on here ({listing(names)}), but "
            f"{folds or 2} are needed. A search needs 2, and --nested K needs at least 3 and at least K."
        )
    if folds and folds < len(names):
        return deal_blocks(cases, folds, rng)
    for number, name in enumerate(names):
        if len(np.unique(split(cases, assignment == number, 0, number).train.labels, axis=0)) < 2:
            raise UserError(
                f"Holding out the site or fold {str(name)!r} leaves no two labels to train on, since its groups are "
                "kept out of training wherever they lie. Keep each group in one site or fold, or give another --group."
            )
    return assignment


def deal_blocks(cases: Cases, folds: int, rng: np.random.Generator) -> Ints:
    """Return each case's fold, with every site whole. The folds have every class if the sites allow it."""
    assert cases.blocks is not None
    by_block = replace(cases, groups=np.unique(cases.blocks, return_inverse=True)[1])
    shares = [1 / folds] * folds
    assignment = next(_scorable(by_block, shares, rng), None)
    return _deal(by_block, shares, rng) if assignment is None else assignment


def set_aside(cases: Cases, fraction: float, seed: int) -> tuple[Cases, Cases]:
    """The development pool and a test set."""
    for assignment in _scorable(cases, [1 - fraction, fraction], stream(seed, "test")):
        return cases[assignment == 0], cases[assignment == 1]
    raise UserError(
        f"--test-fraction {fraction} leaves one side without some class. {_rarest(cases)} "
        "Choose a fraction nearer to 0.5, or merge rare classes with --positive."
    )


def halves(cases: Cases, rng: np.random.Generator) -> tuple[Cases, Cases] | None:
    """Two of equal size and whole groups, if each can have every class."""
    assignment = next(_scorable(cases, [0.5, 0.5], rng), None)
    return None if assignment is None else (cases[assignment == 0], cases[assignment == 1])


def subsample(cases: Cases, size: int, seed: int) -> Cases:
    """Exactly `size` cases, with the classes in proportion."""
    if size > len(cases):
        raise UserError(f"Cannot sample {size:,} images: the development pool has {len(cases):,}.")
    rng = stream(seed, "sample")
    strata = cases.strata
    shares = np.bincount(strata) * size / len(cases)
    counts = shares.astype(int)
    by_remainder = np.lexsort((rng.random(len(counts)), counts - shares))
    counts[by_remainder[: size - counts.sum()]] += 1
    drawn = [rng.permutation(np.flatnonzero(strata == label))[:count] for label, count in enumerate(counts)]
    return cases[np.sort(np.concatenate(drawn))]


def groups_by_class(groups: Ints, labels: Ints, n_classes: int) -> Ints:
    return np.bincount(np.unique(groups * n_classes + labels) % n_classes, minlength=n_classes)


def _scorable(cases: Cases, shares: Sequence[float], rng: np.random.Generator) -> Iterator[Ints]:
    """Those of a few random assignments that have every class in every part, or for other targets two labels."""
    strict = cases.target.every_stratum
    fewest = groups_by_class(cases.groups, cases.labels, len(cases.classes)).min() if strict else cases.n_groups
    if fewest < len(shares):
        return
    kinds = np.unique(cases.labels, axis=0, return_inverse=True)[1].ravel()
    least = len(cases.classes) if strict else 2
    for _ in range(_ATTEMPTS):
        assignment = _deal(cases, shares, rng)
        if np.bincount(np.unique(kinds * len(shares) + assignment) % len(shares), minlength=len(shares)).min() >= least:
            yield assignment


def _deal(cases: Cases, shares: Sequence[float], rng: np.random.Generator) -> Ints:
    """Give each group to the part that most lacks its strata.

    Groups with rare strata go first, and large ones tend to, so that the rest can even out the parts. That order is
    noisy on purpose: a strict one gives a single partition, whatever the seed, when the groups' sizes all differ.
    """
    _, member, sizes = np.unique(cases.groups, return_inverse=True, return_counts=True)
    who, strata = cases.target.memberships(cases.labels)
    n_strata = len(totals := np.bincount(strata))
    rarity = np.full(len(sizes), len(cases))
    np.minimum.at(rarity, member[who], totals[strata])
    contents: dict[int, list[tuple[int, int, float]]] = defaultdict(list)
    cells, counts = np.unique(member[who] * n_strata + strata, return_counts=True)
    weights = counts / totals[cells % n_strata] ** 2
    for cell, count, weight in zip(cells.tolist(), counts.tolist(), weights.tolist(), strict=True):
        contents[cell // n_strata].append((cell % n_strata, count, weight))

    parts = rng.permutation(len(shares)).tolist()
    held, loads = [[0] * n_strata for _ in shares], [0] * len(shares)

    def strain(group: int, part: int) -> tuple[float, float]:
        """Blind to the group's own size, or a small test set would get only the small groups."""
        fullness = sum(weight * held[part][label] for label, _, weight in contents[group])
        return fullness / shares[part], loads[part] / shares[part]

    assignment = np.empty(len(sizes), dtype=np.int64)
    for group in np.argsort(np.sqrt(rarity) / sizes * rng.lognormal(size=len(sizes))).tolist():
        assignment[group] = part = min(parts, key=lambda part: strain(group, part))
        for label, count, _ in contents[group]:
            held[part][label] += count
            loads[part] += count
    return assignment[member]


def _rarest(cases: Cases) -> str:
    if not cases.target.every_stratum:
        return (
            f"There are {cases.n_groups:,} group(s), with {len(np.unique(cases.labels, axis=0)):,} different label(s)."
        )
    groups = groups_by_class(cases.groups, cases.labels, len(cases.classes))
    name = cases.classes[groups.argmin()]
    return f"The rarest class, {name!r}, has {cases.counts[name]} image(s) in {groups.min()} group(s)."


def _too_few(cases: Cases, folds: int) -> str:
    max_folds = count_feasible_folds(cases, folds - 1)
    expected = "every class" if cases.target.every_stratum else "different labels"
    way_out = (
        f"At most {max_folds} folds would work (--folds {max_folds})." if max_folds else "Not even 2 folds would work."
    )
    return (
        f"{len(cases):,} images cannot be cut into {folds} folds that each hold {expected}. {_rarest(cases)} "
        f"{way_out} More images, or merging rare classes with --positive, would allow more. "
        "If the groups are no patients, give another --group."
    )
