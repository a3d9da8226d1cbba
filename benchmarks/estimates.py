"""How well the estimate foretells the test score, over many independent subsamples, for any target and protocol."""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks import noisy, subsamples
from benchmarks.subsamples import Experiment, Procedure

PROTOCOLS = {
    "floor": {"protocol": "race", "trials": 1},  # the default recipe on five folds: no selection
    "race": {"protocol": "race"},
    "cv": {"protocol": "cv"},
    "holdout": {"protocol": "holdout"},
    "reshuffle": {"protocol": "reshuffle"},
    "nested": {"protocol": "race", "nested": 5, "learning_curve": "off"},
}


async def measure(config, args, pool):
    options, dataset, cases = subsamples.read(config, args.most, **({"metric": args.metric} if args.metric else {}))
    procedure, experiments = await Procedure.of(options, dataset, cases.rows, pool), []
    if args.noisy:
        probe = next(iter(procedure.learner.learners.values()))
        procedure = replace(procedure, learner=noisy.NoisyHead(probe), space=[noisy.ARM])
    fits = args.out / config.stem if "finetune" in options.method else None
    for protocol in args.protocols:
        own = replace(procedure, options=procedure.options.model_copy(update=PROTOCOLS[protocol]))
        about = {"data": config.stem, "protocol": protocol, "metric": args.metric, "noisy": args.noisy}
        experiments += [
            (
                about | {"n": n, "seed": seed, "shuffled": args.shuffled},
                Experiment(own, cases, n, seed, args.test_fraction, args.shuffled, fits),
            )
            for n, seed in subsamples.seeds(args.sizes, args.first_seed)
        ]
    return await subsamples.lines(experiments, args.out, pool)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--sizes", nargs="+", default=["100x100", "300x100"], help="cases x subsamples")
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=["race"])
    parser.add_argument("--noisy", action="store_true", help="a head trained by SGD, as a stand-in for fine-tuning")
    parser.add_argument("--metric")
    parser.add_argument("--first-seed", type=int, default=2000, help="lower seeds were used in development")
    parser.add_argument("--shuffled", action="store_true", help="permute the labels")
    parser.add_argument("--most", type=int, help="cases of each set to draw from")
    parser.add_argument("--test-fraction", type=float, default=0.5)
    parser.add_argument("--out", type=Path, default=Path("bench-out/estimates"), help="empty it after a code change")
    args = parser.parse_args()
    found = subsamples.for_each(measure, args)
    print(subsamples.summarise(found, ["data", "n", "protocol"]))


if __name__ == "__main__":
    main()
