"""Every option, declared once for the command line, TOML files and Python."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from foldwise.errors import UserError

Protocol = Literal["race", "cv", "holdout", "reshuffle"]
MetricName = Literal[
    "auroc", "accuracy", "balanced_accuracy", "average_precision", "log_loss", "kappa", "mae", "rmse", "r2"
]
Task = Literal["classes", "multilabel", "ordinal", "regression"]
Effort = Literal["quick", "standard", "best"]


def several(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)


def _commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else several(value)


def _span(value: Any) -> Any:
    ends = value.split(":") if isinstance(value, str) else several(value)
    return [ends[0]] * 2 if len(ends) == 1 else ends


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", value):
        raise ValueError("give a duration with its unit, such as 90s, 30m or 1h30m")
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(\w)", value))


def _name(value: Any) -> Any:
    return re.sub(r"[- ]", "_", value.lower()) if isinstance(value, str) else value


def _backslashes(toml: str) -> str:
    """The cure for a Windows path in double quotes, where TOML reads a backslash as an escape."""
    found = re.search(r'^\s*([\w-]+)\s*=\s*"([^"\n]*(?<!\\)\\(?!\\)[^"\n]*)"', toml, re.MULTILINE)
    cure = (
        f" Put a path with backslashes in single quotes, {found[1]} = '{found[2]}', or use forward slashes."
        if found
        else ""
    )
    return cure


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("there is no such text encoding. Examples are cp1250, cp1251, shift_jis and gbk") from None
    return name


REPEATABLE = BeforeValidator(several)
COMMAS = BeforeValidator(_commas)


def option(default: Any, meaning: str, shown_as: str | None = None, **limits: Any) -> Any:
    """Declare an option. `shown_as` stands for its value in `--help`."""
    return Field(default, description=meaning, title=shown_as, **limits)


DEVICE = option("auto", "auto, cpu, cuda, cuda:N or mps.", "NAME", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")


class Options(BaseModel):
    """Frozen, validated options. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's values, with messages in the user's terms."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(cls._explain(problem) for problem in error.errors())) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return reason
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"Unknown option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"The option {name!r} is required."
        return f"{name} = {problem['input']!r}: {reason}."

    @classmethod
    def read(cls, file: Path) -> dict[str, Any]:
        """The values in a TOML file, with its paths made relative to it."""
        text = ""
        try:
            written = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {file} as TOML: {error}.{_backslashes(text)}") from None
        if any(isinstance(value, str) and re.search(r"[\0-\x1f]", value) for value in written.values()):
            raise UserError(f"A value in {file} holds a tab, a line break or another control sign.{_backslashes(text)}")
        values = {key.replace("-", "_"): value for key, value in written.items()}
        for name, field in cls.model_fields.items():
            if field.annotation in (Path, Path | None) and isinstance(values.get(name), str):
                values[name] = file.parent / Path(values[name]).expanduser()
        return values

    @classmethod
    def gather(cls, config: str | Path | None = None, **given: Any) -> Self:
        """Options from a TOML file, overridden by those given directly."""
        return cls.parse({**(cls.read(Path(config)) if config else {}), **given})

    def only(self, kind: type["Part"]) -> "Part":
        """Those of these options that `kind` declares."""
        return kind.model_validate(self.model_dump(include=set(kind.model_fields)))


Part = TypeVar("Part", bound=Options)


class DataOptions(Options):
    """How to read the data."""

    images: Path | None = option(None, "Where a table's images are, searched recursively. Default: its folder.", "DIR")
    id: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "The column with the image's path, name or stem. Inferred when only one fits. Repeat it for views.", "COL"
    )
    label: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "The column to predict. Inferred when only one fits. Repeat it for several findings.", "COL"
    )
    task: Task | None = option(None, "What the labels are. Inferred where only one fits, but never ordinal.")
    case: str | None = option(None, "Images that share this column have one label and get one prediction.", "COL")
    frames: int = option(16, "The most frames or slices to take from a clip or volume.", "N", ge=1, le=1000)
    covariate: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "A clinical variable to learn from, such as age. Repeatable, and * stands for any text.", "COL"
    )
    group: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "What must stay together, such as a patient. Repeatable. 'none' switches grouping off.", "COL"
    )
    unknown_patients: Literal["ask", "alone", "drop"] = option(
        "ask", "For images whose patient is not filled in: take each as a patient of its own, or leave them out."
    )
    pattern: str | None = option(None, "Makes columns of a file name's parts, as in '{patient}_{eye}_*'.", "TEXT")
    metadata: Path | None = option(None, "A second table, joined on the image or the patient.", "FILE")
    encoding: Annotated[str, AfterValidator(_encoding)] | None = option(
        None, "The tables' text encoding, if it is not UTF-8, UTF-16 or Windows-1252.", "NAME"
    )
    split: str | None = option(None, "The column that says train, validation or test. 'none' ignores it.", "COL")
    positive: Annotated[tuple[str, ...], COMMAS] = option((), "Make the task binary: these against the rest.", "A,B")
    classes: Annotated[tuple[str, ...], COMMAS] = option(
        (), "Names for the numbered labels 0, 1, ..., or the order of grades.", "A,B"
    )
    keep_label: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "A label that looks like a gap, such as n/a, and is a class. Repeatable.", "TEXT"
    )
    distinct_patients: bool = option(
        False, "The test or new data's ids are another hospital's. Images are still checked for overlap."
    )
    drop_overlap: bool = option(False, "Set aside all development images that overlap the test set, however many.")
    skip_bad: bool = option(False, "Go on without missing or unreadable images, and list them.")
    window: Annotated[tuple[float, float], COMMAS] | None = option(
        None, "One window for all images of more than 8 bits, in place of the derived scaling.", "CENTRE,WIDTH"
    )
    site: str | None = option(None, "Hold out one hospital or cohort at a time.", "COL")
    fold: str | None = option(None, "Use your own folds.", "COL")
    subgroup: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "Also report results by this column, such as sex. Repeatable.", "COL"
    )

    @property
    def label_column(self) -> str | None:
        """The first, if any is named."""
        return next(iter(self.label), None)

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if self.positive and (len(self.label) > 1 or self.task not in (None, "classes")):
            raise ValueError("--positive makes two classes of one --label. Leave it out for any other task.")
        if len(self.label) > 1 and self.task not in (None, "multilabel"):
            raise ValueError(
                f"--task {self.task} takes one --label. Several are for findings that are present or absent."
            )
        if self.site and self.fold:
            raise ValueError("--site and --fold both define the folds. Give one of them.")
        if self.window and self.window[1] <= 0:
            raise ValueError("The width of --window must be above 0.")
        return self


class SearchOptions(Options):
    """How to search and estimate."""

    protocol: Protocol = option("race", "How trials are validated. holdout, reshuffle and cv never stop early.")
    trials: int = option(50, "The number of settings to try. Raise it to extend a run.", "N", ge=1, le=10_000)
    folds: int = option(5, "A holdout validates on 1/folds of the data.", "K", ge=2, le=100)
    repeats: int = option(1, "Repeat the validation (in a race, the final) on new partitions.", "N", ge=1, le=100)
    nested: int | None = option(None, "Also run K outer folds around the whole search.", "K", ge=2, le=100)
    metric: Annotated[MetricName | None, BeforeValidator(_name)] = option(
        None, "What to optimise and estimate. Default: auroc, kappa for grades and mae for measurements."
    )
    sampler: Literal["tpe", "random"] = option("tpe", "How settings are proposed.")
    lookahead: int | None = option(None, "Trials in flight at once. Default: 12 in a race, else 2.", "N", ge=1)
    final: Literal["refit", "ensemble"] = option("refit", "Refit the winner on all data, or average its fold models.")
    learning_curve: Literal["auto", "on", "off"] = option(
        "auto", "Also train on parts of the data, to forecast more. auto does in a race, and where fits are cheap."
    )
    seed: int = option(0, "Fixes splits, proposals, initialisation and data order.", "N", ge=0)

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        if self.learning_curve == "on" and (self.protocol not in ("race", "cv") or self.final != "refit"):
            raise ValueError("A learning curve needs --protocol race or cv, and --final refit.")
        return self


class Recipe(Options):
    """The settings of training that are not searched."""

    size: int = option(224, "Images are resized to this many pixels a side.", "PX", ge=16, le=2048)
    batch_size: int = option(32, "Images in a training step.", "N", ge=2, le=4096)
    crop: float = option(0.7, "The smallest share of an image that a random crop keeps. 1 is off.", "F", gt=0, le=1)
    flip: Literal["auto", "horizontal", "both", "none"] = option(
        "auto", "Random flips in fine-tuning. auto is horizontal, unless the label depends on left and right."
    )
    normalize: Literal["model", "imagenet"] = option("model", "Whose channel means and deviations to use.")
    class_weight: Literal["none", "balanced"] | None = option(
        None, "balanced gives each class the same weight in the loss. Default: only for --metric balanced_accuracy."
    )
    freeze: float = option(0.0, "The share of the backbone to freeze, from the input. 1 is all.", "F", ge=0, le=1)
    warmup: float = option(0.1, "The share of steps over which the learning rate rises.", "F", ge=0, lt=1)


class ModelOptions(Options):
    """What to train."""

    effort: Effort | None = option(
        None, "How much to try: one backbone, a blend of three, or also larger ones and fine-tuning. Default: standard."
    )
    method: Annotated[tuple[str, ...], REPEATABLE] = option(
        ("auto",), "probe, finetune, adapt, or auto, which follows --effort. Repeatable.", min_length=1
    )
    model: Annotated[tuple[str, ...], REPEATABLE] = option(
        (), "A timm model, hf-hub:OWNER/NAME, or a folder that holds one. Default: by --effort. Repeatable.", "NAME"
    )
    weights: Path | None = option(None, "Local pretrained weights, in place of the hub's.", "FILE")
    epochs: Annotated[tuple[int, int], BeforeValidator(_span)] | None = option(
        None, "A number of epochs, or a range to search. Default: 10:50, and 3:12 for adapt.", "N[:M]"
    )
    space: dict[str, Any] = Field(default_factory=dict)

    @property
    def blends(self) -> bool:
        """Whether the model is a blend of fixed recipes. Options that name what to search call for a race."""
        probes = set(self.method) <= {"auto", "probe", "adapt"} and set(self.method) != {"adapt"}
        if (
            not probes
            or self.space.keys() & {"penalty", "focus", "pooling", "depth"}
            or (self.weights and not self.model)
        ):
            return False
        return self.effort is not None or not (self.model or self.space)


class SampleOptions(Options):
    """Which images to develop and to test on."""

    test: Path | None = option(None, "A test set, scored once.", "DATA")
    test_fraction: float | None = option(None, "Set this share aside first, as the test set.", "F", gt=0, lt=1)
    sample: int | None = option(None, "Develop on a stratified subsample of this many images.", "N", ge=4)

    @model_validator(mode="after")
    def _check_test(self) -> Self:
        if self.test and self.test_fraction:
            raise ValueError("--test and --test-fraction both define the test set. Give one of them.")
        return self


class ReportOptions(Options):
    """What to store with the model, and to show."""

    sensitivity: float | None = option(None, "Choose the threshold that reaches this sensitivity.", "F", gt=0, le=1)
    specificity: float | None = option(None, "Choose the threshold that reaches this specificity.", "F", gt=0, le=1)
    width: float | None = option(None, "Say how many cases an interval of this width would need.", "W", gt=0)
    thumbnails: bool = option(False, "Show the images and ids of the worst mistakes in the report.")

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.sensitivity and self.specificity:
            raise ValueError("One threshold cannot be set by both --sensitivity and --specificity. Give one of them.")
        return self


class ComputeOptions(Options):
    """Where to compute."""

    workers: int | None = option(None, "Fits to run at once. Default: by cores, GPUs and free memory.", "N", ge=1)
    device: str = DEVICE
    cluster: Any = option(None, "Run the fits on this Dask scheduler.", "ADDRESS", exclude=True)
    time_limit: Annotated[float, BeforeValidator(_seconds), Field(gt=0)] | None = option(
        None, "Leave out the least promising work in time to finish, such as 30m.", "TIME"
    )


class PredictOptions(DataOptions):
    """The options of `predict` and `evaluate`."""

    device: str = DEVICE


class CheckOptions(SearchOptions, SampleOptions, DataOptions):
    """All that decides the cases and their splits."""


class TuneOptions(ComputeOptions, ReportOptions, Recipe, ModelOptions, CheckOptions):
    """All options of `tune`."""

    @model_validator(mode="after")
    def _weigh_as_the_metric(self) -> Self:
        """It does not count as given, so a resumed run keeps its own."""
        if self.class_weight is None:
            vars(self)["class_weight"] = "balanced" if self.metric == "balanced_accuracy" else "none"
        return self


class StudyOptions(TuneOptions):
    """A study's design. Any option of `tune` applies to all of its runs."""

    data: Path
    name: str | None = None
    """What the results call the data set. Default: the name of `data`."""
    models: Annotated[tuple[str, ...], REPEATABLE] = ()
    sizes: Annotated[tuple[Annotated[int, Field(ge=4)], ...], REPEATABLE] = Field(min_length=1)
    subsamples: int = Field(5, ge=1)
    seeds: int = Field(5, ge=1)
    protocols: Annotated[tuple[Protocol, ...], REPEATABLE] = Field(("holdout", "reshuffle", "cv", "race"), min_length=1)
    keep_models: bool = False

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        for one, several in (("protocol", "protocols"), ("model", "models")):
            if {one, several} <= self.model_fields_set:
                raise ValueError(f"A study takes `{one}` or `{several}`, not both.")
        return self
