"""A stand-in for fine-tuning that costs milliseconds: a linear head trained by noisy steps on cached features."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.search.fits import Outcome
from foldwise.search.space import Arm

ARM = Arm(
    {
        "lr": FloatDistribution(1e-5, 1e-1, log=True),
        "weight_decay": FloatDistribution(1e-6, 1e-2, log=True),
        "label_smoothing": FloatDistribution(0, 0.2),
        "dropout": FloatDistribution(0, 0.5),
        "mixup": FloatDistribution(0, 0.4),
        "optimizer": CategoricalDistribution(["adamw", "sgd"]),
        "epochs": IntDistribution(5, 25),
    },
    {
        "lr": 2e-3,
        "weight_decay": 1e-4,
        "label_smoothing": 0.05,
        "dropout": 0.2,
        "mixup": 0.1,
        "optimizer": "adamw",
        "epochs": 15,
    },
)


@dataclass(frozen=True)
class NoisyHead:
    """Like a new head in fine-tuning, it starts at random and sees batches of 32 under a cosine schedule."""

    probe: object
    """The probe whose features it takes: the network's output alone."""

    def __call__(self, fit, device):
        params, rng = fit.params, np.random.default_rng(fit.seed)
        n_classes, width = len(self.probe.target.classes), self.probe.blocks[0].width

        def features(rows):
            return self.probe.features.select(rows)[:][:, :width]

        mean, scale = features(fit.train).mean(axis=0), features(fit.train).std()

        def inputs(rows):
            return np.hstack([(features(rows) - mean) / scale, np.ones((len(rows), 1), np.float32)])

        x, smoothing = inputs(fit.train), params["label_smoothing"]
        y = np.eye(n_classes, dtype=np.float32)[fit.labels] * (1 - smoothing) + smoothing / n_classes
        head = (rng.uniform(-1, 1, (n_classes, x.shape[1])) / x.shape[1] ** 0.5).astype(np.float32)
        momentum, square = np.zeros_like(head), np.zeros_like(head)
        kept = (rng.random((len(x) + 64, x.shape[1]), np.float32) >= params["dropout"]) / np.float32(
            1 - params["dropout"]
        )
        batches = np.array_split(np.arange(len(x)), -(-len(x) // 32))
        step, steps = 0, params["epochs"] * len(batches)
        for _ in range(params["epochs"]):
            order = rng.permutation(len(x))
            for batch in batches:
                rows, start = order[batch], rng.integers(len(x))
                share = float(rng.beta(params["mixup"], params["mixup"])) if params["mixup"] > 1e-3 else 1.0
                xb, yb = x[rows], y[rows]
                xb = (share * xb + (1 - share) * xb[::-1]) * kept[start : start + len(rows)]
                gradient = (_softmax(head @ xb.T) - (share * yb + (1 - share) * yb[::-1]).T) @ xb / len(rows)
                rate = float(params["lr"] * (1 + np.cos(np.pi * step / steps)) / 2)
                step += 1
                head *= 1 - rate * params["weight_decay"]
                momentum = 0.9 * momentum + gradient
                if params["optimizer"] == "sgd":
                    head -= rate * momentum
                else:
                    square = 0.999 * square + gradient**2
                    rate *= 0.1 / (1 - 0.9**step) * ((1 - 0.999**step) / 0.001) ** 0.5
                    head -= rate * momentum / (np.sqrt(square) + 1e-8)
        return Outcome(_softmax(head @ inputs(fit.predict).T).T)


def _softmax(logits):
    powers = np.exp(logits - logits.max(axis=0))
    return powers / powers.sum(axis=0)
