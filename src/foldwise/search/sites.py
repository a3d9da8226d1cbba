"""Sites and the user's own folds: pooling those that cannot be scored, and whether they represent the population."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from foldwise.arrays import Bools, Texts
from foldwise.errors import UserError, listing
from foldwise.search.splits import deal_blocks, stream
from foldwise.targets import Cases

MIN_SITE_CASES = 10
"""Every site has the same weight in the estimate, and a smaller one's score is mostly noise."""
_MAX_POOLS = 5
_MAX_NAMED_SITES = 3
_MIX_SIGNIFICANCE_LEVEL = 0.05


def pool_blocks(cases: Cases, are_sites: bool) -> Cases:
    """Return the cases with the sites or folds that cannot be scored merged, each pool under a name of its own.

    A site needs `MIN_SITE_CASES` cases and every class. Where that leaves no two folds, two labels suffice.
    """
    if cases.blocks is None or len(set(cases.blocks)) < 2:
        return cases
    min_cases = MIN_SITE_CASES if are_sites else 0
    for criteria in ((min_cases, True), (min_cases, False), (0, False)):
        blocks = _pool_unscorable_blocks(cases, *criteria)
        if blocks is not None:
            return replace(cases, blocks=blocks)
    raise UserError(
        f"The sites or folds ({listing(np.unique(cases.blocks))}) cannot be pooled into two that each have different "
        "labels, so the label cannot be told apart from the site. Add data from a site that has several classes."
    )


def has_population_mix(cases: Cases) -> bool:
    """Whether the given folds differ in their labels no more than by chance, by Pearson's chi-squared test."""
    assert cases.blocks is not None
    members, strata = cases.target.memberships(cases.labels)
    fold_indices = np.unique(cases.blocks, return_inverse=True)[1][members]
    stratum_indices = np.unique(strata, return_inverse=True)[1]
    observed = np.zeros((fold_indices.max() + 1, stratum_indices.max() + 1))
    np.add.at(observed, (fold_indices, stratum_indices), 1)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    degrees_of_freedom = max(1, (observed.shape[0] - 1) * (observed.shape[1] - 1))
    return bool(chdtrc(degrees_of_freedom, np.sum((observed - expected) ** 2 / expected)) > _MIX_SIGNIFICANCE_LEVEL)


def _pool_unscorable_blocks(cases: Cases, min_cases: int, needs_every_class: bool) -> Texts | None:
    """Return each case's block after pooling, or None if fewer than two blocks can be scored."""
    assert cases.blocks is not None
    blocks = cases.blocks.astype(object)

    def can_score(is_member: Bools) -> bool:
        members = cases[is_member]
        has_every_class = not cases.target.every_stratum or all(members.counts.values())
        return len(members) >= min_cases and members.can_be_scored() and (has_every_class or not needs_every_class)

    names, sizes = np.unique(blocks, return_counts=True)
    scorable = [name for name in names[np.argsort(sizes, kind="stable")] if can_score(blocks == name)]
    is_pooled = ~np.isin(blocks, scorable)
    if not is_pooled.any():
        return blocks
    while scorable and not can_score(is_pooled):
        is_pooled |= blocks == scorable.pop(0)

    # One pool, unless it would hold most of the cases, and so leave little to train on.
    max_pools = min(_MAX_POOLS, len(set(blocks[is_pooled]))) if is_pooled.mean() > 0.5 else 1
    for pool_count in range(max_pools, 0 if scorable else 1, -1):
        assignment = np.full(len(cases), -1)
        assignment[is_pooled] = deal_blocks(cases[is_pooled], pool_count, stream(0, "sites"))
        pools = [assignment == index for index in range(pool_count)]
        if all(map(can_score, pools)):
            for is_member in pools:
                blocks[is_member] = _name_pool(sorted(set(blocks[is_member])))
            return blocks
    return None


def _name_pool(names: list[str]) -> str:
    if len(names) > _MAX_NAMED_SITES + 1:
        names = [*names[:_MAX_NAMED_SITES], f"{len(names) - _MAX_NAMED_SITES} more"]
    return " + ".join(names)
