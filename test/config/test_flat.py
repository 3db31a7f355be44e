from pathlib import Path

import pytest

from reflect_depth_ros import Config, InputError
from reflect_depth_ros.config.flat import flatten_config, from_flat, list_fields
from reflect_depth_ros.config.reference import format_reference_page


def test_dotted_names_round_trip():
    config = Config(model="mine", map={"voxel_size_m": 0.02}, node={"cameras": ["a", "b"]})
    values = flatten_config(config)
    assert values["map.voxel_size_m"] == 0.02 and values["node.cameras"] == ["a", "b"]
    assert from_flat(values) == config


def test_integer_is_accepted_as_float():
    assert from_flat({"node.stale_s": 2}).node.stale_s == 2.0


@pytest.mark.parametrize("name", ["map.voxel_size", "voxel_size_m", "mpa.voxel_size_m"])
def test_misspelt_name_error_suggests_closest_name(name):
    with pytest.raises(InputError, match=r"Did you mean map\.voxel_size_m\?"):
        from_flat({name: 0.02})


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("map.voxel_size_m", -1.0, "map.voxel_size_m cannot be -1.0"),
        ("node.map_name", "../elsewhere", "node.map_name cannot be '../elsewhere'"),
        ("node.cameras", ["front camera"], "node.cameras.0 cannot be"),
        ("node.cameras", ["a", "a"], "a distinct namespace"),
    ],
)
def test_invalid_value_error_names_the_parameter(name, value, expected_message):
    with pytest.raises(InputError, match=expected_message):
        from_flat({name: value})


def test_every_setting_has_help():
    assert [name for name, field in list_fields().items() if not field.description] == []


def test_the_reference_page_is_current():
    stored_page = (Path(__file__).parents[2] / "docs" / "parameters.md").read_text("utf-8")
    assert stored_page == format_reference_page(), "run `make docs`"
