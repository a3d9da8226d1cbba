"""From a final model's fits to a model folder."""

import asyncio
import math
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from foldwise.data import Dataset, pixel_file
from foldwise.methods import METHODS
from foldwise.methods.lineup import Lineup
from foldwise.methods.method import Reader, Work
from foldwise.search.final import FinalModel
from foldwise.stats.familiarity import Familiarity
from foldwise.targets import Cases, Rule
from foldwise.targets.stored import delivered
from foldwise.vision import tasks
from foldwise.vision.assets import Backbone, CaseFile
from foldwise.vision.card import Member, ModelCard, NetworkCard, file_name, save_model
from foldwise.vision.head import Head

_STORED, _RUN_AGAIN, _FEWEST_GROUPS = 20_000, 500, 100
"""Familiarity is learned from about so many pictures at most, but from no fewer groups."""


@dataclass(frozen=True)
class Packed:
    """All of a model but its rule."""

    networks: list[NetworkCard]
    members: list[Member]
    files: dict[str, bytes]
    familiarity: str | None

    def save(self, folder: Path, rule: Rule, dataset: Dataset) -> None:
        size = max((network.shape.size for network in self.networks), default=1)
        card = ModelCard(
            **delivered(dataset.cases.target, rule),
            preprocessing=dataset.preprocessing.with_size(size),
            inputs=dataset.inputs,
            networks=self.networks,
            members=self.members,
            familiarity=self.familiarity,
        )
        save_model(folder, card, self.files)


async def pack(model: FinalModel, lineup: Lineup, work: Work) -> Packed:
    """The members on one frozen backbone share its network."""
    places: dict[tuple[Backbone, bytes | None], int] = {}
    members, files = [], {}
    for params, share, outcome in model.members:
        (head, is_trained), place = Head.read(outcome.model), None
        if role := METHODS[params["method"]].role:
            network = lineup.backbones[params["model"]].serving(role), outcome.model if is_trained else None
            place = places.setdefault(network, len(places))
        name = file_name(stored := head.to_bytes())
        files[name] = stored
        members.append(Member(head=name, network=place, share=share))

    async def publish(backbone: Backbone, trained: bytes | None) -> NetworkCard:
        weights, graph = await work.pool.call_here(partial(tasks.publish, backbone, trained))
        names = file_name(weights), graph and file_name(graph, "graph")
        files.update({name: content for name, content in zip(names, (weights, graph), strict=True) if name and content})
        about = {"origin": backbone.name, "licence": backbone.licence}
        return NetworkCard(shape=backbone.shape, weights=names[0], graph=names[1] or None, **about)

    networks, summary = await asyncio.gather(*(publish(*network) for network in places)), None
    if networks:
        known = await _familiarity(*next(iter(places)), model.search.plan.cases, work)
        summary = file_name(stored := safetensors.numpy.save(asdict(known)))
        files[summary] = stored
    return Packed(networks, members, files, summary)


async def _familiarity(backbone: Backbone, trained: bytes | None, cases: Cases, work: Work) -> Familiarity:
    """From a frozen network's stored features, or else by running a trained one on some of the cases."""
    sizes = work.dataset.sizes[cases.rows]
    step = math.ceil(sizes.sum() / (_RUN_AGAIN if trained else _STORED))
    cases = cases[:: max(1, min(step, cases.n_groups // _FEWEST_GROUPS))]
    if trained:
        file = await asyncio.to_thread(pixel_file, work.dataset, cases.rows, backbone.shape.size)
        work.pool.share(file)
        pictures = CaseFile(file, cases.rows, work.dataset.sizes[cases.rows])
        parts = (rows for rows in np.array_split(cases.rows, work.pool.size) if len(rows))
        calls = (work.pool.call(partial(tasks.outputs, backbone.shape, trained, pictures, rows)) for rows in parts)
        features = np.concatenate(await asyncio.gather(*calls))
    else:
        stored = work.features[Reader(backbone)].select(cases.rows)
        features = stored.mapped[stored.positions, : backbone.blocks[0].width]
    return Familiarity.learn(features, work.dataset.sizes[cases.rows], cases.groups)
