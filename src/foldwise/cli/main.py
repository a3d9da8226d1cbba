"""The `foldwise` command: its arguments and its exit codes. Parsing imports nothing heavy."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from foldwise import settings
from foldwise.cli.arguments import add_options
from foldwise.errors import UserError

_DATA = "Class folders, a table (CSV, TSV, xlsx), a MedMNIST .npz or WebDataset shards."


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="foldwise", description="Tune an image classifier and get an estimate that holds on new patients."
    )
    top.add_argument("--version", action="store_const", dest="version", const=True, help="Show the version.")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, meaning: str, *kinds: type[settings.Options], **paths: str) -> argparse.ArgumentParser:
        usage = f"foldwise {name} {' '.join(map(str.upper, paths))} [options]"
        sub = commands.add_parser(name, help=meaning, description=meaning, usage=usage, allow_abbrev=False)
        for path, what in paths.items():
            sub.add_argument(path, type=Path, metavar=path.upper(), help=what)
        add_options(sub, *kinds)
        return sub

    planning = settings.DataOptions, settings.SampleOptions, settings.SearchOptions
    training = settings.ModelOptions, settings.Recipe, settings.ReportOptions, settings.ComputeOptions
    tune = command(
        "tune", "Search, estimate, refit, test and report. Run it again to resume.", *planning, *training, data=_DATA
    )
    tune.add_argument("--out", type=Path, required=True, metavar="RUN", help="The run folder. Required.")
    check = command("check", "Read and audit the data. Trains nothing.", *planning, *training, data=_DATA)
    check.add_argument("--json", action="store_true", help="Print everything, as JSON.")
    for sub in (tune, check):
        sub.add_argument("--config", type=Path, metavar="FILE", help="A TOML file with any option, and [space].")

    run = "A run folder."
    model = "A run folder or a model folder."
    predict = command("predict", "Print each image's probabilities as CSV.", settings.PredictOptions, run=model)
    predict.add_argument("data", type=Path, nargs="+", metavar="DATA", help="Images, a folder or a table.")
    predict.usage = "foldwise predict RUN DATA... [options]"
    command("evaluate", "Score a finished model on new labelled data.", settings.PredictOptions, run=run, data=_DATA)
    command("compare", "Give two runs' paired difference on a shared test set.", first=run, second=run)
    report = command("report", "Rebuild the report from what is stored.", run=run)
    report.add_argument("--thumbnails", action="store_true", help="Show the images and ids of the worst mistakes.")
    export = command("export", "Write the model as one ONNX file.", run=model)
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="The file to write. Required.")

    study = command("study", "Compare the protocols on your data.", settings.ComputeOptions, design="A TOML file.")
    study.add_argument("--out", type=Path, metavar="DIR", help="The study's folder. Required but for a dry run.")
    study.add_argument("--dry-run", action="store_true", help="Only count the fits and forecast their time.")
    analyze = command("analyze", "Compute a study's statistics and figures.")
    analyze.add_argument("results", type=Path, nargs="+", metavar="RESULTS", help="Tables like results.csv.")
    analyze.add_argument("--out", type=Path, required=True, metavar="DIR", help="Where to write. Required.")
    analyze.add_argument("--seed", type=int, default=0, metavar="N", help="Fixes the bootstrap. Default: 0.")
    analyze.usage = "foldwise analyze RESULTS... --out DIR"

    demo = command("demo", "Tune on small generated data.", settings.ModelOptions, settings.ComputeOptions)
    demo.add_argument("--out", type=Path, default=Path("foldwise-demo"), metavar="DIR", help="Default: foldwise-demo.")
    cache = command("cache", "Show where decoded images and features are kept.")
    cache.add_argument("--clear", action="store_true", help="Delete them.")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """0 on success, 2 on a user's mistake, 1 when the system fails, 130 after Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would write files in its code page, with a CR more.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    top = parser()
    arguments = vars(top.parse_args(argv))
    name, version = arguments.pop("command"), arguments.pop("version")
    if not name and not version:
        top.print_help(sys.stderr)
        return 2
    try:
        from foldwise.cli import commands

        getattr(commands, name or "version")(**arguments)
        sys.stdout.flush()
    except UserError as error:
        return _fail(str(error), 2)
    except ModuleNotFoundError as error:
        return _fail(f"This needs {error.name}, which an install for prediction lacks. Install foldwise in full.", 2)
    except KeyboardInterrupt:
        return _fail("Stopped. Finished work is kept: run the same command to go on.", 130)
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(f"{error}. Finished work is kept: mend this, and run the same command to go on.", 1)
    return 0


def _fail(message: str, code: int) -> int:
    print(f"foldwise: {message}", file=sys.stderr)
    return code
