"""Measure the audit of the data: its speed, the copies and patients that it finds, and its false alarms.

python -m benchmarks.data speed HAM10000_metadata.csv
python -m benchmarks.data copies ham10000/images --subjects HAM10000_metadata.csv:image_id:lesion_id --sheets links
python -m benchmarks.data shuffles HAM10000_metadata.csv --times 100
python -m benchmarks.data subsets breakhis --subject-pattern "(SOB_.*)-400-" --times 100
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageOps

from foldwise.data import load_image, read_dataset, sets
from foldwise.data.copies import families
from foldwise.data.copies.prints import PRINT, shrink, take_print
from foldwise.data.images import decode
from foldwise.data.layouts import read_layout
from foldwise.data.preprocessing import AUDIT_PREPROCESSING
from foldwise.data.scan import scan
from foldwise.runs.cohort import Cohort
from foldwise.settings import TuneOptions

FULL_SIZE = AUDIT_PREPROCESSING.with_size(10_000)


def crop(picture, random):
    width, height = (round(side * 0.7**0.5) for side in picture.size)
    left, top = (int(random.integers(room + 1)) for room in (picture.width - width, picture.height - height))
    return picture.crop((left, top, left + width, top + height))


EDITS = {
    "mirror": lambda picture, random: ImageOps.mirror(picture),
    "quarter turn": lambda picture, random: picture.rotate(90, expand=True),
    "15 degrees": lambda picture, random: picture.rotate(float(random.choice([15, -15])), expand=random.random() < 0.5),
    "crop to 70%": crop,
    "contrast": lambda picture, random: ImageEnhance.Contrast(picture).enhance(float(random.choice([0.6, 1.5]))),
    "grey": lambda picture, random: picture.convert("L"),
    "half size": lambda picture, random: picture.reduce(2),
}


def speed(data, args):
    """The whole `check` command with an empty cache, and then again with that cache."""
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "foldwise", "check", data, "--json", "--skip-bad"]
            environment = os.environ | {"FOLDWISE_CACHE": cache}
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
                images = json.load(child.stdout)["n_images"]
                usage = os.wait4(child.pid, 0)[2]
            yield {
                "cache": state,
                "images": images,
                "seconds": round(time.perf_counter() - start, 1),
                "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
                "peak_mb": usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10),
            }


def edited(source, edit, random):
    """The print of an edited copy that was saved as a JPEG of quality 75."""
    (picture,) = FULL_SIZE.convert_to_8_bit(decode(source, source.read(), FULL_SIZE)[0])
    EDITS[edit](picture, random).save(file := io.BytesIO(), "JPEG")
    with Image.open(file) as copy:
        return take_print(copy, shrink(copy))


def subjects_of(paths, given):
    """Each image is a subject of its own, unless a table says otherwise."""
    names = [Path(path).stem for path in paths]
    if not given:
        return np.array(names)
    file, image, subject = given.rsplit(":", 2)
    known = pd.read_csv(file, dtype=str).set_index(image)[subject].to_dict()
    return np.array([known.get(name, name) for name in names])


def copies(data, args):
    """The share of planted copies that join their original, and the originals that join another subject's."""
    table = scan(read_layout(data, TuneOptions(), labelled=False), str(data.resolve()))
    random, count = np.random.default_rng(args.seed), len(table)
    chosen = random.permutation(count)[: args.planted * len(EDITS)]
    edits = np.resize(list(EDITS), len(chosen))
    added = np.array([edited(table.sources[row], edit, random) for row, edit in zip(chosen, edits, strict=True)], PRINT)
    found = families(np.concatenate([table.facts["print"], added]))
    subjects = subjects_of(table.paths, args.subjects)
    linked = sets.members(found[:count])
    across = [rows for rows in linked if len(set(subjects[rows])) > 1]
    if args.sheets and across:
        args.sheets.mkdir(parents=True, exist_ok=True)
        pairs = [(rows[0], rows[subjects[rows] != subjects[rows[0]]][0]) for rows in across]
        contact_sheet([table.sources[list(pair)] for pair in pairs]).save(args.sheets / f"{data.stem}.png")
    joined = found[chosen] == found[count:]
    yield {
        "images": count,
        "found": {edit: round(joined[edits == edit].mean(), 3) for edit in EDITS},
        "originals_linked": sum(map(len, linked)),
        "to_another_subject": sum(map(len, across)),
    }


def contact_sheet(pairs, side=110, across=7):
    """Linked images side by side, to judge whether they are one picture."""
    sheet = Image.new("RGB", (across * (2 * side + 10), -(-len(pairs) // across) * (side + 10)), "white")
    for number, sources in enumerate(pairs):
        pair = np.hstack([load_image(source, AUDIT_PREPROCESSING.with_size(side)) for source in sources])
        sheet.paste(Image.fromarray(pair), (number % across * (2 * side + 10), number // across * (side + 10)))
    return sheet


def shuffles(data, args):
    """How often a shortcut is reported when the labels are shuffled among the images, and among the groups."""
    options = TuneOptions(skip_bad=True)
    dataset = read_dataset(data, options)
    cases = dataset.cases
    firsts = np.unique(cases.groups, return_index=True)[1]
    for unit in ("images", "groups"):
        alarms = 0
        for seed in range(args.seed, args.seed + args.times):
            random = np.random.default_rng(seed)
            labels = (
                random.permutation(cases.labels)
                if unit == "images"
                else random.permutation(cases.labels[firsts])[cases.groups]
            )
            cohort = Cohort(dataset, replace(cases, labels=labels), None)
            alarms += any(one.clue.is_artefact for one in cohort.shortcuts(cohort.searches(options).plan))
        yield {"shuffled among": unit, "times": args.times, "with a shortcut": alarms}


def subsets(data, args):
    """How often every subject stays whole among 12 of them, and how many groups `check` then finds.

    `data` holds class directories, and the subject is the first group of --subject-pattern in a file's name.
    """
    paths = [source.path for source in read_layout(data, TuneOptions(), labelled=False).sources]
    table = pd.DataFrame({"file": paths, "label": [Path(path).parent.name for path in paths]})
    subjects = table["file"].str.extract(args.subject_pattern)[0]
    unsplit_count, group_counts = 0, []
    for seed in range(args.seed, args.seed + args.times):
        is_drawn = subjects.isin(np.random.default_rng(seed).choice(subjects.unique(), 12, replace=False))
        if table["label"][is_drawn].nunique() < 2:
            continue
        with tempfile.TemporaryDirectory() as directory:
            for file, label in table[is_drawn].itertuples(index=False):
                Path(directory, label).mkdir(exist_ok=True)
                Path(directory, label, Path(file).name).symlink_to(file)
            dataset = read_dataset(Path(directory), TuneOptions())
        groups = pd.Series(dataset.cases.groups).groupby(pd.Series(dataset.ids).str.extract(args.subject_pattern)[0])
        unsplit_count += groups.nunique().eq(1).all()
        group_counts.append(dataset.cases.n_groups)
        if groups.nunique().gt(1).any():
            print(f"seed {seed}: {dataset.summary.grouping_with_examples}", file=sys.stderr)
    yield {"subsets": len(group_counts), "whole": int(unsplit_count), "groups": [min(group_counts), max(group_counts)]}


def main():
    measures = {measure.__name__: measure for measure in (speed, copies, shuffles, subsets)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=measures)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--planted", type=int, default=150, help="copies for each edit")
    parser.add_argument("--subjects", metavar="CSV:IMAGE:SUBJECT", help="a table and its columns that say who is who")
    parser.add_argument("--subject-pattern", metavar="REGEX", help="for subsets: finds the subject in a name")
    parser.add_argument("--times", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="seed 0 was used in development")
    parser.add_argument("--sheets", type=Path, help="a folder for pictures of what was linked")
    args = parser.parse_args()
    for data in args.data:
        for result in measures[args.what](data, args):
            print(json.dumps({"data": data.name, **result}), flush=True)


if __name__ == "__main__":
    main()
