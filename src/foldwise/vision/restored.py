"""A saved model's networks on torch."""

from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from foldwise.arrays import Floats
from foldwise.errors import UserError
from foldwise.vision import devices, inference
from foldwise.vision.assets import Images, Shape
from foldwise.vision.card import ModelCard, read_file
from foldwise.vision.model import threads
from foldwise.vision.network import Network


class Restored:
    def __init__(self, folder: Path, card: ModelCard, device: str) -> None:
        self.device = devices.enter(devices.find(device)[0])
        self.networks = [network.place(self.device) for network in read_networks(folder, card)]

    def features(self, pixels: Images) -> list[Floats]:
        if self.device != "cpu":
            return [inference.features(network, pixels) for network in self.networks]
        usual, found = torch.get_num_threads(), []
        torch.set_num_threads(1)
        try:
            with threads() as pool:
                for network in self.networks:
                    step = devices.images_at_once(network.shape.inner_size, "cpu")
                    parts = (pixels[start : start + step] for start in range(0, len(pixels), step))
                    found.append(pool.map(partial(inference.features, network), parts))
                return [np.concatenate(list(parts)) for parts in found]
        finally:
            torch.set_num_threads(usual)


def read_networks(folder: Path, card: ModelCard) -> list[Network]:
    """As timm builds them, on the CPU."""
    return [restore(network.shape, read_file(folder, network.weights)) for network in card.networks]


def restore(shape: Shape, weights: bytes) -> Network:
    network, state = Network(shape), safetensors.torch.load(weights)
    try:
        network.load_state_dict({key: value for key, value in state.items() if not key.startswith("head.")})
    except RuntimeError as error:
        raise UserError("The weights do not fit model.json. Restore the model folder as it was written.") from error
    return network
