import io
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.cli.main import parser
from foldwise.errors import UserError
from foldwise.files import replacing, to_csv, unguard
from foldwise.methods import METHODS, space
from foldwise.methods.entries import entries
from foldwise.settings import Recipe, TuneOptions


def test_the_command_line_a_file_and_python_say_the_same(tmp_path):
    words = "tune d --out r --positive a,b --group p --group q --epochs 3:5 --time-limit 1h30m --skip-bad --size 64"
    typed = {
        name: value
        for name, value in vars(parser().parse_args(words.split())).items()
        if name in TuneOptions.model_fields
    }
    (tmp_path / "c.toml").write_text(
        'positive=["a","b"]\ngroup=["p","q"]\nepochs="3:5"\ntime-limit="90m"\nskip_bad=true\nsize=32'
    )
    direct = TuneOptions.gather(
        positive=["a", "b"], group=("p", "q"), epochs=(3, 5), time_limit=5400, skip_bad=True, size=64
    )
    assert TuneOptions.gather(**typed) == TuneOptions.gather(tmp_path / "c.toml", size=64) == direct


def test_a_files_paths_are_relative_to_it(tmp_path):
    (tmp_path / "c.toml").write_text('test = "held out"')
    assert TuneOptions.gather(tmp_path / "c.toml").test == tmp_path / "held out"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"folds": 1}, "folds = 1"),
        ({"time_limit": "30"}, "with its unit"),
        ({"test": "a", "test_fraction": 0.2}, "Give one of them"),
        ({"config": "absent.toml"}, "Cannot read absent.toml"),
        ({"space": {"learning_rate": 1}}, "Unknown key in .space.: learning_rate"),
        ({"space": {"dropout": [0, 1.5]}}, "between 0 and 0.99"),
        ({"space": {"weight_decay": [0, 1]}}, "cannot start at 0"),
        ({"space": {"optimizer": "adam"}}, "adamw, sgd"),
        ({"epochs": "9:3"}, "lower end first"),
        ({"weights": "w", "model": ["a", "b"]}, "single --model"),
        ({"method": "magic"}, "no method magic"),
        ({"encoding": "klingon"}, "no such text encoding"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(UserError, match=message):
        entries(TuneOptions.gather(**given), gpu=False)


def test_a_range_can_be_changed_or_fixed_and_the_default_follows():
    changes = {
        "lr": [0.02, 0.05],
        "optimizer": "sgd",
        "weight_decay": 0,
        "dropout": {"low": 0.01, "high": 0.4, "log": True},
    }
    arm = space.arm(
        METHODS["finetune"],
        "resnet18",
        space.changed_ranges(TuneOptions.gather(method="finetune", space=changes, epochs=3)),
    )
    described = [space.describe(arm.ranges[name]) for name in (*changes, "epochs", "mixup")]
    assert described == ["0.02 to 0.05 (log)", "sgd", "0", "0.01 to 0.4 (log)", "3", "0 to 0.4"]
    assert [arm.default[name] for name in ("lr", "optimizer", "epochs")] == [0.02, "sgd", 3]


@pytest.mark.parametrize(("gpu", "methods"), [(False, ["probe"]), (True, ["probe", "finetune"])])
def test_auto_lets_fine_tuning_compete_for_a_named_model_only_on_a_gpu(gpu, methods):
    assert [one.method.name for one in entries(TuneOptions(model="resnet50"), gpu)] == methods


@given(st.text(alphabet="=+-@'\t1a,\" ", min_size=1))
def test_text_in_a_csv_is_no_formula_and_reads_back(text):
    written = to_csv(pd.DataFrame({"id": [text], "p": [-0.5]}))
    cell, number = pd.read_csv(io.StringIO(written), converters={"id": str}).iloc[0]
    assert cell[0] not in "=+-@\t" or cell.removeprefix("-").isdigit()
    assert (unguard(cell), number) == (text, -0.5)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (file := Path(tmp_path / "result")).write_text("old")
    with pytest.raises(OSError, match="No space"), replacing(file) as scratch:
        scratch.write(b"ne")
        raise OSError("No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", "old")]


@pytest.mark.parametrize("path", [r"C:\Users\scans", r"D:\new\test"])
def test_a_windows_path_in_double_quotes_is_shown_its_cure(tmp_path, path):
    (tmp_path / "a.toml").write_text(f'images = "{path}"')
    with pytest.raises(UserError) as caught:
        TuneOptions.gather(tmp_path / "a.toml")
    assert f"images = '{path}'" in str(caught.value)


@pytest.mark.parametrize(
    ("chosen", "weight"),
    [
        ({}, "none"),
        ({"metric": "balanced_accuracy"}, "balanced"),
        ({"metric": "balanced_accuracy", "class_weight": "none"}, "none"),
    ],
)
def test_classes_weigh_in_training_as_in_the_metric_unless_the_user_says_otherwise(chosen, weight):
    options = TuneOptions.parse(chosen)
    assert options.only(Recipe).class_weight == weight
    assert options.model_fields_set == chosen.keys()
