"""`demo`: a whole run on generated images."""

from pathlib import Path
from typing import Any

from foldwise.commands.tune import tune
from foldwise.data.synthetic import write_demo
from foldwise.errors import UserError
from foldwise.files import OUTPUT_MARK, write
from foldwise.runs.folder import RunFolder
from foldwise.runs.progress import Progress
from foldwise.runs.record import Result
from foldwise.settings import TuneOptions

MARK = f"{OUTPUT_MARK}-demo"


def demo(out: Path, progress: Progress, **given: Any) -> Result:
    """The images go to `out/data` and the run to `out/run`."""
    data = out / "data"
    recipe = {"test": data / "test.csv", "label": "diagnosis", "subgroup": "sex", "size": 112, "sensitivity": 0.9}
    options = TuneOptions.parse(recipe | given)
    has_run = RunFolder(out / "run").format is not None and (data / "development" / "D0000_0.jpg").exists()
    if data.exists() and not ((data / MARK).exists() or has_run or (data.is_dir() and not any(data.iterdir()))):
        raise UserError(f"The demo would write its images into {data}, which holds other files. Choose another --out.")
    progress.say(f"The demo's images are synthetic: no real patient is in them. They are in {data}.")
    if not (data / "test.csv").exists():
        write(data / MARK, "")
        write_demo(data, patients=120, test_patients=800, size=112, seed=0)
    return tune(data / "development.csv", out / "run", options, progress)
