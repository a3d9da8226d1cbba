"""A saved model's networks on ONNX Runtime, in float32."""

from pathlib import Path

import numpy as np
import onnxruntime

from foldwise.arrays import Floats
from foldwise.vision.assets import Images
from foldwise.vision.card import ModelCard, NetworkCard, read_file
from foldwise.vision.external_data import check_external_data
from foldwise.vision.model import threads


class Portable:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        # Windows' ETW backend ignores ORT_DISABLE_TELEMETRY, as does a runtime that loaded before foldwise.
        onnxruntime.disable_telemetry_events()
        self._folder = folder
        with threads() as pool:
            self._sessions = list(pool.map(self._open_session, card.networks))

    def _open_session(self, network: NetworkCard) -> onnxruntime.InferenceSession:
        """ONNX Runtime gets the verified bytes and opens no path, so the model's files may be symbolic links."""
        assert network.graph
        graph = read_file(self._folder, network.graph)
        weights = read_file(self._folder, network.weights)
        check_external_data(graph, network.weights, self._folder / network.graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_external_initializers_from_files_in_memory([network.weights], [weights], [len(weights)])
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def features(self, pixels: Images) -> list[Floats]:
        with threads() as pool:
            started = [
                [pool.submit(one.run, None, {"pixels": image[None]}) for image in pixels] for one in self._sessions
            ]
            return [np.concatenate([done.result()[0] for done in own]) for own in started]
