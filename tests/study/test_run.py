from pathlib import Path

import numpy as np
import pytest

import foldwise
from foldwise.runs import ledger
from foldwise.settings import StudyOptions
from foldwise.study.design import by_model, cells, read_cohort
from foldwise.study.forecast import forecast
from foldwise.targets import Cases, target_of


@pytest.fixture
def design(images, tiny, tmp_path):
    file = tmp_path / "study.toml"
    file.write_text(
        f'data = "{images / "development.csv"}"\ntest = "{images / "test.csv"}"\nlabel = "diagnosis"\n'
        f'method = "probe"\nmodels = ["{tiny["model"]}"]\nweights = "{tiny["weights"]}"\ndevice = "cpu"\n'
        "size = 32\ntrials = 5\nfolds = 3\nsizes = [40, 60]\nsubsamples = 2\nseeds = 1\n"
    )
    return file


def test_a_study_runs_every_cell_and_grows_without_repeating_one(design, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_STATE", str(tmp_path))
    out = tmp_path / "out"
    first = foldwise.run_study(design, out, quiet=True)
    columns = "dataset model n subsample seed protocol winning_score estimate low high test accuracy fits seconds"
    assert list(first)[:14] == columns.split()
    assert len(first) == 2 * 2 * 4
    assert first.groupby("protocol")["fits"].max().to_dict() == {"cv": 16, "holdout": 6, "race": 26, "reshuffle": 6}
    assert ledger.record("one more", read_cohort(StudyOptions.gather(design)).dataset.digests[-20:]) > 4
    grown = foldwise.run_study(design, out, quiet=True, seeds=2)
    assert grown.query("seed == 0").reset_index(drop=True).equals(first)
    assert len(grown.drop_duplicates(["n", "subsample", "seed", "protocol"])) == 32
    assert not list(out.rglob("*.safetensors"))
    assert "cv - holdout" in set(foldwise.analyze(out / "results.csv", out).contrasts["contrast"])
    with pytest.raises(foldwise.UserError, match="trials: was 5, is now 6"):
        foldwise.run_study(design, out, quiet=True, trials=6)


def test_seeds_are_crossed_with_subsamples(design):
    rows = np.arange(200)
    planned = list(
        cells(StudyOptions.gather(design, sizes=40, seeds=3), Cases(rows, rows % 2, rows, target_of("ab")), None)
    )
    images = {(cell.subsample, tuple(tuning.plan.cases.rows)) for cell in planned for tuning in cell.searches.values()}
    assert len(images) == len({rows for _, rows in images}) == 2
    assert [{tuning.plan.options.seed for tuning in cell.searches.values()} for cell in planned] == [{0}, {1}, {2}] * 2


@pytest.mark.parametrize(("method", "data", "of_curves"), [("probe", {}, 12 + 15), ("finetune", {"data": "absent"}, 6)])
def test_a_dry_run_counts_fits_and_forecasts_time_even_before_the_data_arrive(design, method, data, of_curves):
    *notes, total, line = forecast(StudyOptions.gather(design, method=method, workers=1, **data))
    assert (total, bool(notes)) == ("16 final models", bool(data))
    assert f"up to {4 * (16 + 6 + 26 + 6 + of_curves)} fits, roughly" in line


def test_the_papers_designs_have_its_numbers_of_final_models():
    counts = {}
    for file in (Path(__file__).parents[2] / "studies").glob("*.toml"):
        design = StudyOptions.gather(file)
        rows = np.arange(max(design.sizes))
        runs = sum(len(cell.searches) for cell in cells(design, Cases(rows, rows % 2, rows, target_of("ab")), None))
        counts[design.name] = counts.get(design.name, 0) + runs * len(by_model(design))
    assert counts == {"RSNA": 600, "HAM10000": 300, "Tiny ImageNet": 135}
