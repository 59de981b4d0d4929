import pytest

from snowfall_like.base.config import SHIPPED, build, read_settings
from snowfall_like.base.errors import InputError
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.sizing import sized

BY_HOURS = {
    0: {"model": {"name": "tdnn", "options": {"width": 8}}, "training": {"steps": 5, "seed": 1}},
    2: {"training": {"epochs": 3}},
}


def test_the_entry_with_the_most_hours_reached_lies_under_the_configs_own_settings():
    own = {"by_hours": BY_HOURS, "training": {"seed": 2}}
    assert sized(own, 1.9) == {**BY_HOURS[0], "training": {"steps": 5, "seed": 2}}
    assert sized(own, 2) == {"training": {"epochs": 3, "seed": 2}}


def test_a_budget_or_a_network_of_ones_own_replaces_the_entrys():
    own = {"training": {"epochs": 9}, "model": {"name": "transformer"}}
    assert sized({"by_hours": BY_HOURS, **own}, 0) == own | {"training": {"epochs": 9, "seed": 1}}


@pytest.mark.parametrize("wrong", [[1], {"few": {}}, {1: 2}])
def test_anything_else_is_refused(wrong):
    with pytest.raises(InputError, match="by_hours"):
        sized({"by_hours": wrong}, 1)


def test_every_size_of_the_default_config_is_valid_and_has_a_budget():
    settings = read_settings(SHIPPED / "custom/default.yaml")
    del settings["recipe"]
    for hours in settings["by_hours"]:
        config = build(TrainConfig, sized(settings, hours))
        assert config.model.with_defaults() and (config.training.steps or config.training.epochs)
