"""Time and peak memory of every command and Python entry point, on generated data of several kinds and sizes."""

import argparse
import shlex
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.large import clip
from benchmarks.speed import measure
from foldwise.data import write_demo

KINDS = {
    "classes": 'label = "diagnosis"',
    "findings": 'label = ["ill", "female"]',
    "grades": 'label = "grade"\ntask = "ordinal"',
    "measurement": 'label = "size"\ncovariate = "sex"',
    "clips": 'label = "diagnosis"\nframes = 4',
}
CONFIG = '\nmethod = "probe"\nmodel = "resnet18"\nsize = 32\n'
STUDY = 'data = "../development.csv"\ntest = "../test.csv"\nsizes = [{n}]\nsubsamples = 2\nseeds = 1\ntrials = 5\n'
SEARCH = """
from optuna.distributions import FloatDistribution
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
search = foldwise.SearchCV(LogisticRegression(), {{"C": FloatDistribution(1e-3, 1e2, log=True)}}, random_state=0)
search.fit(*make_classification({n}, 100, random_state=0))
"""
JOBS = {  # name: (command, Python)
    "check": ("check ../development.csv --config c.toml", "foldwise.check('../development.csv', config='c.toml')"),
    "tune": (
        "tune ../development.csv --config c.toml --out run",
        "foldwise.tune('../development.csv', 'run', config='c.toml')",
    ),
    "predict": ("predict run ../test.csv", "foldwise.load('run').predict('../test.csv')"),
    "evaluate": ("evaluate run ../test.csv", "foldwise.load('run').evaluate('../test.csv')"),
    "compare": ("compare run run", "foldwise.compare('run', 'run')"),
    "report": ("report run", "foldwise.load('run').report()"),
    "export": ("export run --onnx model.onnx", "foldwise.load('run').export('model.onnx')"),
    "study": ("study study.toml --out study", "foldwise.run_study('study.toml', 'study')"),
    "analyze": ("analyze study/results.csv --out analysis", "foldwise.analyze('study/results.csv', 'analysis')"),
    "SearchCV": (None, SEARCH),
}


def write_tables(n, root, kind):
    """Of n cases each. A grade and a size follow the diagnosis, with noise."""
    rng, patients = np.random.default_rng(n), n // 2
    write_demo(root, patients=patients, test_patients=patients, size=64, seed=n)
    for name in ("development.csv", "test.csv"):
        table = pd.read_csv(root / name).head(n)
        ill = (table["diagnosis"] == "malignant").astype(int)
        size = 10 + 3 * ill + rng.normal(size=len(table))
        table = table.assign(ill=ill, female=(table["sex"] == "female").astype(int), size=size.round(2))
        table["grade"] = pd.qcut(size, 4, labels=False)
        if kind == "clips":
            table["image"] = table["image"].str.replace(".jpg", ".mp4")
            for file in table["image"]:
                (root / file).with_suffix(".jpg").unlink()
                clip(root / file, rng, 25, (96, 64))
        table.to_csv(root / name, index=False)


def time_all(n, root, kind, args):
    """Each interface starts with an empty cache, and its jobs run in the order in which a user would run them."""
    write_tables(n, root, kind)
    for interface in args.interfaces:
        (work := root / interface).mkdir()
        (work / "c.toml").write_text(KINDS[kind] + CONFIG)
        (work / "study.toml").write_text(KINDS[kind] + CONFIG + STUDY.format(n=n * 4 // 5))
        for name in args.jobs:
            words, code = JOBS[name]
            if interface == "Python":
                seconds, peak = measure([sys.executable, "-c", f"import foldwise\n{code.format(n=n)}"], work)
            elif words:
                seconds, peak = measure([sys.executable, "-m", "foldwise", *shlex.split(words)], work)
            else:
                continue
            cost = f"{seconds:.1f} s, {peak:.1f} GB"
            print(kind, n, interface, name, cost, file=sys.stderr, flush=True)
            yield {"kind": kind, "job": name, "interface": interface, "cases": n, "cost": cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["classes"])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--interfaces", nargs="+", choices=["command", "Python"], default=["command", "Python"])
    args, lines = parser.parse_args(), []
    for kind, n in product(args.kinds, args.sizes):
        with tempfile.TemporaryDirectory() as root:
            lines += time_all(n, Path(root), kind, args)
    print(pd.DataFrame(lines).pivot(index=["kind", "job"], columns=["interface", "cases"], values="cost").to_string())


if __name__ == "__main__":
    main()
