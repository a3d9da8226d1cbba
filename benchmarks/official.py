"""The AUROC on a MedMNIST file's official test set as others report it, with no overlapping image set aside."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import foldwise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--effort", default="standard")
    args = parser.parse_args()
    with np.load(args.file) as stored, tempfile.TemporaryDirectory() as out:
        images, labels = (
            np.concatenate([stored[f"train_{kind}"], stored[f"val_{kind}"]]) for kind in ("images", "labels")
        )
        run = foldwise.tune(images, out, labels=labels.ravel(), effort=args.effort, quiet=True)
        table, truth = run.predict(stored["test_images"]), stored["test_labels"].ravel()
    scores = [roc_auc_score(truth == int(name), table[f"p_{name}"]) for name in run.classes]
    print(f"{args.file.stem}, {args.effort}: {np.mean(scores):.4f}")


if __name__ == "__main__":
    main()
