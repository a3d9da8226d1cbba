"""The examples in the manual run as they are written, on generated images and a very small model."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from foldwise.cli.main import main, parser
from foldwise.methods.entries import entries
from foldwise.settings import StudyOptions, TuneOptions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.S | re.M)


def commands(page, language):
    lines = "\n".join(blocks(page, language)).replace("\\\n", " ").splitlines()
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("foldwise ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, images, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(images, "scans")
    Path("quick.toml").write_text("\n".join(f'{name} = "{value}"' for name, value in tiny.items()))
    for words in commands(page, "sh"):
        assert main(words) == 0
    for words in commands(page, "sh notest"):  # these need data from outside, so only their options are checked
        parser().parse_args(words)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for block in blocks(page, "toml"):
        Path("example.toml").write_text(block)
        assert entries((StudyOptions if "sizes" in block else TuneOptions).gather("example.toml"), gpu=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_small_install_is_the_full_one_without_what_trains():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    small = (ROOT / "requirements-predict.txt").read_text().splitlines()[1:]
    assert set(small) <= set(full)
    assert {line.partition(">")[0] for line in set(full) - set(small)} == {
        "torch",
        "torchvision",
        "timm",
        "onnx",
        "huggingface-hub",
    }
