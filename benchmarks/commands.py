"""Whole commands from an empty cache, beside an earlier foldwise and AutoGluon. Use an idle machine.

python -m benchmarks.commands peers ham10000.toml rsna.toml --earlier CHECKOUT --autogluon ENVIRONMENT/bin/python
python -m benchmarks.commands speed ham10000.toml --earlier CHECKOUT
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import subsamples
from benchmarks.accuracy import TEST_FRACTION
from benchmarks.speed import measure
from foldwise.data.images import decode

ONE = ["--model", "vit_small_patch14_dinov2"]


def write_split(config, folder):
    """train.csv and test.csv, of the accuracy benchmark's first subsample of 300. DICOM becomes PNG, for the peer."""
    _, dataset, cases = subsamples.read(config, 1100)
    for name, part in zip(
        ("train", "test"), subsamples.draw(cases, 300, subsamples.FIRST_SEED, TEST_FRACTION), strict=True
    ):
        files = []
        for row in part.rows:
            source = dataset.views[row][0].source
            files.append(folder / f"{row}.png" if source.path.endswith(".dcm") else source.path)
            if files[-1] != source.path:
                full_size = dataset.preprocessing.with_size(10_000)
                (picture,) = full_size.convert_to_8_bit(decode(source, source.read(), full_size)[0])
                picture.save(files[-1], compress_level=1)
        pd.DataFrame({"image": files, "label": part.labels, "patient": part.groups}).to_csv(
            folder / f"{name}.csv", index=False
        )


def foldwise(checkout=None):
    """The command of this foldwise, or of the one in a checkout."""
    return [
        *(["env", f"PYTHONPATH={checkout.absolute() / 'src'}"] if checkout else []),
        sys.executable,
        "-m",
        "foldwise",
    ]


def timed(folder, name, command):
    """Seconds, in a folder of its own with an empty cache."""
    (work := folder / name).mkdir(exist_ok=True)
    seconds = round(measure(command, work)[0], 1)
    print(name, seconds, "s", file=sys.stderr, flush=True)
    return seconds


def peers(folder, args):
    tune = ["tune", "../train.csv", "--test", "../test.csv", "--out", "run"]
    commands = {effort: [*foldwise(), *tune, "--effort", effort] for effort in args.efforts}
    for name, command in (commands | ({"earlier": [*foldwise(args.earlier), *tune]} if args.earlier else {})).items():
        seconds = timed(folder, name, command)
        yield (
            name,
            f"{json.loads((folder / name / 'run' / 'result.json').read_text())['test']['value']:.4f}, {seconds} s",
        )
    if args.autogluon:
        seconds = timed(
            folder, "peer", [args.autogluon, Path(__file__).with_name("peer_autogluon.py").absolute(), folder]
        )
        yield "AutoGluon", f"{float((folder / 'peer' / 'stdout').read_text().split()[-1]):.4f}, {seconds} s"


def feature_rate(folder, name, tune):
    """From a run with all but the features in the cache, and a second with those too."""
    name = f"features of {name}"
    timed(folder, name, [*tune[: tune.index("tune")], "check", "../many.csv"])
    cold, warm = (timed(folder, name, [*tune, "--trials", "1", "--out", out]) for out in ("cold", "warm"))
    return round(600 / (cold - warm), 1)


def speed(folder, args):
    both = pd.concat([pd.read_csv(folder / f"{part}.csv") for part in ("train", "test")])
    both.head(600).to_csv(folder / "many.csv", index=False)
    now, before, tune = foldwise(), foldwise(args.earlier), ["tune", "../train.csv", "--out", "run"]
    runs = {"earlier": [*before, *tune], "one backbone": [*now, *tune, *ONE], "standard": [*now, *tune]}
    for name, command in (runs | {"quick": [*now, *tune, "--effort", "quick"]}).items():
        yield f"tune, {name}", timed(folder, name, command)
    for name, command in (("earlier", before), ("one backbone", now)):
        yield f"predict 600, {name}", timed(folder, name, [*command, "predict", "run", "../many.csv"])
        yield f"features a second, {name}", feature_rate(folder, name, [*command, "tune", "../many.csv", *ONE])
    for name, command in (("earlier", before), ("standard", now)):
        yield (
            f"predict 1, {name}",
            [timed(folder, name, [*command, "predict", "run", both["image"].iloc[0]]) for _ in "12"][1],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["peers", "speed"])
    parser.add_argument("configs", type=Path, nargs="+", help="TOML files with `data` and options of tune")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier foldwise; speed needs it")
    parser.add_argument("--autogluon", help="the Python of an environment with autogluon.multimodal")
    parser.add_argument("--efforts", nargs="*", default=["standard"])
    args, table = parser.parse_args(), {}
    for config in args.configs:
        with tempfile.TemporaryDirectory() as folder:
            write_split(config, Path(folder))
            table[config.stem] = dict({"peers": peers, "speed": speed}[args.job](Path(folder), args))
            print(config.stem, table[config.stem], file=sys.stderr, flush=True)
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main()
