import pytest

from foldwise.errors import UserError
from foldwise.methods import METHODS, lineup, workers
from foldwise.methods.entries import BACKBONES, entries
from foldwise.methods.forecast import within
from foldwise.runs.pool import Pool, complete
from foldwise.runs.progress import Progress
from foldwise.search.space import Arm
from foldwise.settings import TuneOptions
from foldwise.vision.tasks import Hardware

TODAY = [("probe", "vit_small_patch14_dinov2")]


def line_up(**options):
    return complete(lineup.line_up(TuneOptions(**options), None, Pool(), Progress(True)))


def test_weights_alone_go_to_the_default_model_that_they_fit_on_a_gpu(tiny, monkeypatch):
    async def gpu(pool, options):
        return Hardware(("cuda:0",), (2**40,), ("A GPU",))

    monkeypatch.setattr(workers, "find_hardware", gpu)
    monkeypatch.setattr(METHODS["probe"], "default_model", "test_vit")
    with pytest.raises(UserError, match="do not fit"):
        line_up(weights=tiny["weights"], size=32, workers=1)
    monkeypatch.setattr(METHODS["finetune"], "default_model", tiny["model"])
    arms = line_up(weights=tiny["weights"], size=32, workers=1).arms
    assert [arm.name for arm in arms] == [{"method": "finetune", "model": tiny["model"]}]


@pytest.mark.parametrize(
    ("options", "blends", "expected"),
    [
        ({}, True, [("probe", name) for name in BACKBONES["standard"]]),
        ({"method": "probe", "effort": "quick"}, True, [("probe", BACKBONES["standard"][0])]),
        ({"weights": "own.pth"}, False, TODAY),
        ({"weights": "own.pth", "effort": "best"}, False, TODAY),
        ({"space": {"penalty": 3.0}, "effort": "best"}, False, TODAY),
        ({"model": "resnet50"}, False, [("probe", "resnet50")]),
        ({"model": "x", "effort": "best"}, True, [("probe", "x"), ("adapt", "x"), ("probe", "x")]),
        ({"method": "finetune", "effort": "best"}, False, [("finetune", "resnet18")]),
    ],
)
def test_what_the_user_names_decides_and_the_effort_does_the_rest(options, blends, expected):
    options = TuneOptions(**options)
    assert (options.blends, [(one.method.name, one.model) for one in entries(options, large=True)]) == (
        blends,
        expected,
    )


def test_only_large_images_are_also_seen_enlarged():
    assert [
        sum(one.enlarged for one in entries(TuneOptions(effort="best"), large=large)) for large in (False, True)
    ] == [0, 1]


def test_a_portfolio_tries_no_recipe_twice_and_none_that_its_backbone_cannot_tell_apart(tiny, monkeypatch):
    def recipes():
        space = line_up(**tiny, effort="quick").space
        return [str(one) for one in (*(params for params, _ in space.members), *space.variants)]

    assert len(set(usual := recipes())) == len(usual)
    monkeypatch.setattr(METHODS["probe"], "idle", lambda backbone: {"pooling": "output", "depth": 1})
    assert len(set(flat := recipes())) == len(flat) < len(usual)


def test_a_time_limit_keeps_the_most_promising_that_fit_and_all_of_a_finished_run():
    arms = [Arm({}, {}, {"method": "probe", "model": name}) for name in "abcd"]
    whole = lineup.Lineup(arms, {}, None, TuneOptions())

    def kept(limit, before=()):
        return "".join(arm.name["model"] for arm in within(whole, [10, 10, 30, 5], limit, list(before))[0].arms)

    assert [kept(1), kept(26), kept(100), kept(1, [arms[2].name])] == ["a", "abd", "abcd", "ac"]
