"""AutoGluon's MultiModalPredictor on a folder's train.csv and test.csv. Run it with an environment of its own."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from sklearn.metrics import roc_auc_score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="medium_quality")
    args = parser.parse_args()
    train, test = (pd.read_csv(args.folder / f"{part}.csv")[["image", "label"]] for part in ("train", "test"))
    binary = train["label"].nunique() == 2
    with tempfile.TemporaryDirectory() as out:
        predictor = MultiModalPredictor(
            label="label", problem_type="binary" if binary else "multiclass", presets=args.preset, path=f"{out}/model"
        )
        predictor.fit(train, seed=0)
        risks = predictor.predict_proba(test[["image"]])
    scores = [roc_auc_score(test["label"] == name, risks[name]) for name in risks.columns]
    print(sum(scores) / len(scores))


if __name__ == "__main__":
    main()
