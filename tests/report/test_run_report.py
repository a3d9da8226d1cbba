import base64
import json
import re
import shutil
import subprocess
import sys

import pytest

from foldwise.commands.report import report
from foldwise.errors import UserError
from foldwise.report import words
from foldwise.report.mistakes import most_confident
from foldwise.report.stored import StoredRun
from foldwise.runs.folder import RunFolder


@pytest.fixture
def folder(finished, tmp_path):
    return RunFolder(shutil.copytree(finished.path, tmp_path / "run"))


def read(path):
    return path.read_text(encoding="utf-8")


def readable(run):
    """All that a reader gets as text, that of the page's figures included."""
    page = read(run / "report.html")
    figures = [base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    return "\n".join([re.sub(r'base64,[^"]+', "", page), *figures, read(run / "methods.md")])


def test_the_estimate_leads_and_the_winning_score_is_labelled(finished):
    tile = r'class="tile[^>]*><span>(.*?)</span><strong>(.*?)</strong><small>(.*?)<'
    first, *_, last = re.findall(tile, read(finished.path / "report.html"))
    assert first[:2] == ("Estimated AUROC", f"{finished.estimate.value:.3f}")
    assert last == ("Winning score", f"{finished.winning_score:.3f}", "Optimistic: do not quote it")


@pytest.mark.parametrize(("metric", "gap", "said"), [("auroc", -0.01, 1), ("auroc", 0.01, 0), ("log_loss", 0.01, 1)])
def test_an_estimate_that_beats_the_winning_score_is_explained(finished, metric, gap, said):
    result = finished.result.model_copy(update={"metric": metric, "winning_score": finished.estimate.value + gap})
    assert len(list(words.winning_sentence(result))) == said


def test_the_page_refers_to_nothing_outside_itself(finished):
    page = read(finished.path / "report.html")
    targets = re.findall(r'(?:src|srcset|href)="([^"]*)"', page)
    assert {target[0] for target in targets if not target.startswith("data:")} == {"#"}
    assert all(f'id="{target[1:]}"' in page for target in targets if target[0] == "#")
    assert not re.search(r"<script|url\(|@import", page)


def test_every_figure_is_also_a_pdf_and_a_png(finished):
    names = re.findall(r'id="figure-(\w+)"', read(finished.path / "report.html"))
    assert {"roc", "calibration", "confusion", "history", "nested", "subgroups"} <= set(names)
    files = {file.name for file in (finished.path / "figures").iterdir()}
    assert files == {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png")}


def test_no_id_group_or_path_appears_unasked(finished, images, tiny):
    text, cases = readable(finished.path), RunFolder(finished.path).table("cases.csv")
    secrets = [*cases["id"], *cases["group"], str(images), tiny["weights"].name, str(finished.path), "image/jpeg"]
    assert not [secret for secret in secrets if secret in text]


def test_the_figures_decide_by_the_stored_threshold(finished):
    fold = StoredRun.read(RunFolder(finished.path)).shown.pooled
    assert fold.predicted[fold.labels == 1].mean() == pytest.approx(finished.test.operating_point["sensitivity"].value)
    assert (fold.predicted != fold.probabilities.argmax(axis=1)).any()


def test_thumbnails_show_the_worst_mistakes_with_their_ids(folder):
    page, worst = read(report(folder.path, thumbnails=True)), most_confident(StoredRun.read(folder).own)
    assert worst
    assert all(mistake.id in page for mistake in worst)
    assert len(set(re.findall(r'image/jpeg;base64,([^"]+)', page))) == 2 * len(worst)


def test_thumbnails_of_moved_data_are_refused_with_the_cause(folder, tmp_path):
    settings = folder.json("settings.json") | {"data": str(tmp_path / "gone.csv")}
    (folder.path / "settings.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=r"--thumbnails needs the run's data.*gone\.csv"):
        report(folder.path, thumbnails=True)


def test_without_a_test_set_it_says_so_drops_stale_figures_and_needs_no_torch(folder):
    folder.write_result(folder.result().model_copy(update={"test": None, "nested": None}))
    shutil.rmtree(folder.path / "model")
    for name in ("external_1_roc.png", "mine.png"):
        (folder.path / "figures" / name).touch()
    code = "import pathlib, sys, foldwise.commands.report as r; r.report(pathlib.Path(sys.argv[1]), False)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", folder.path], check=True)
    assert re.search(r"ROC curve on .* development predictions\. Curves are averaged", readable(folder.path))
    stems = {file.stem for file in (folder.path / "figures").iterdir()}
    assert stems & {"nested", "external_1_roc", "mine"} == {"mine"}


def test_external_results_are_added_and_names_stay_text(folder):
    result = folder.result()
    external = result.test.model_copy(update={"runs_scored": 7})
    folder.write_result(result.model_copy(update={"external": [external]}))
    for name in ("result.json", "calibrated_predictions.csv", "test_predictions.csv"):
        file = folder.path / name
        file.write_text(read(file).replace("malignant", "<b>x</b>").replace("female", "$a_b$"), encoding="utf-8")
    page, text = read(report(folder.path, thumbnails=False)), readable(folder.path)
    assert "7 distinct runs" in page
    assert "6 other runs" in read(folder.path / "methods.md")
    assert (folder.path / "figures" / "external_1_calibration.pdf").exists()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert ">sex: $a_b$<" in text
    assert "<b>" not in text
