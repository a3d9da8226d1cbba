"""An option reaches each chosen method or is refused, and `--flip auto` follows the data."""

import numpy as np
import pytest
from PIL import Image

from foldwise.data import read_dataset
from foldwise.errors import UserError
from foldwise.methods import METHODS, space
from foldwise.methods.applicability import check_options_apply, list_possible_methods
from foldwise.methods.laterality import measure_laterality
from foldwise.methods.lineup import Lineup
from foldwise.runs.cohort import Cohort
from foldwise.runs.progress import Progress
from foldwise.settings import DataOptions, TuneOptions
from foldwise.vision.tasks import Hardware


def check_options(**given):
    options = TuneOptions.parse(given)
    check_options_apply(options, options.model_fields_set, list_possible_methods(options))


def build_lineup(method_name):
    return Lineup([space.arm(METHODS[method_name], "net", {})], {}, Hardware(("cpu",), (0,), ("CPU",)), TuneOptions())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epochs": 3}, "--epochs does not apply to the method probe"),
        ({"method": "probe", "space": {"lr": 0.1}}, r"\[space\] lr does not apply"),
        ({"method": "adapt", "space": {"dropout": 0.1}}, "--method finetune"),
        ({"method": ["adapt", "finetune"], "batch_size": 8}, "--batch-size does not apply to the method adapt"),
        ({"flip": "both"}, "--flip does not apply"),
        ({"method": "adapt", "space": {"passes": 2}}, "passes is now called epochs"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(given, message):
    with pytest.raises(UserError, match=message):
        check_options(**given)


def test_epochs_and_lr_reach_adapting_and_fine_tuning():
    given = {"method": ["probe", "adapt", "finetune"], "epochs": 2, "space": {"lr": 1e-4}, "flip": "none"}
    check_options(**given)
    for name in ("adapt", "finetune"):
        default = space.arm(METHODS[name], "net", space.changed_ranges(TuneOptions.parse(given))).default
        assert (default["epochs"], default["lr"]) == (2, 1e-4)


def test_a_runs_identity_has_only_the_versions_of_its_own_methods():
    assert build_lineup("probe").identity()["algorithm"] == f"probe {METHODS['probe'].version}"


def test_a_label_that_is_a_side_switches_the_flip_off(images, tmp_path):
    for index, file in enumerate(sorted((images / "development").iterdir())):
        pixels = np.array(Image.open(file))
        pixels[4:12, 4:10] = 255
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels[:, :: 1 if index % 2 else -1]).save(tmp_path / "ab"[index % 2] / f"{file.stem}.png")
    flips = [
        build_lineup("finetune").with_flip(Cohort.read(data, TuneOptions()), Progress(quiet=True)).options.flip
        for data in (tmp_path, images / "development.csv")
    ]
    assert flips == ["none", "horizontal"]


def test_a_label_that_shows_in_symmetric_features_keeps_the_flip(questions):
    dataset = read_dataset(questions / "development.csv", DataOptions(label="size"))
    assert measure_laterality(dataset, dataset.cases, seed=0) is None
