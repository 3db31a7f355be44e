"""The fault marker, against the Collision Monitor settings in config/nav2_degraded.yaml."""

from pathlib import Path

import numpy as np
import yaml

from reflect_depth_ros.config import NodeConfig
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.outputs.topics import MONITOR_TOPIC, build_fault_cloud

from helpers.costmap_model import NAV2_PARAMETERS

CHANGES = yaml.safe_load((Path(__file__).parents[3] / "config" / "nav2_degraded.yaml").read_text())


def test_marker_triggers_only_the_speed_limit_and_every_source_has_a_timeout():
    stock, changes = (p["collision_monitor"]["ros__parameters"] for p in (NAV2_PARAMETERS, CHANGES))
    cloud = build_fault_cloud(BAG_BUILDER, BAG_BUILDER.build_header(0, "base_link"))
    points_m = cloud.data.view("<f4").reshape(-1, 3)
    triggered_actions = []
    for polygon in (stock.get(name, {}) | changes[name] for name in changes["polygons"]):
        for source in (stock.get(name, {}) | changes[name] for name in polygon["sources_names"]):
            assert source["source_timeout"] > 0
            if source["topic"] == f"/{MONITOR_TOPIC}":
                assert source["source_timeout"] > NodeConfig().stale_s
                heights_m = np.clip(points_m[:, 2], source["min_height"], source["max_height"])
                if np.sum(heights_m == points_m[:, 2]) >= polygon["min_points"]:
                    triggered_actions.append(polygon["action_type"])
    assert triggered_actions == ["limit"]


def test_no_camera_source_makes_a_costmap_stale():
    for name in ("local_costmap", "global_costmap"):
        stock, changes = (p[name][name]["ros__parameters"] for p in (NAV2_PARAMETERS, CHANGES))
        sources = stock["camera_layer"]["observation_sources"].split()
        assert changes["camera_layer"] == {name: {"expected_update_rate": 0} for name in sources}
