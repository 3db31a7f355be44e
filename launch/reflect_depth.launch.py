"""Everything live. What starts, and how, is in reflect_depth_ros.nodes.launch_plans.pipeline."""

from reflect_depth_ros.nodes.launch_plans.description import describe
from reflect_depth_ros.nodes.launch_plans.pipeline import ARGUMENTS, plan


def generate_launch_description():
    return describe(ARGUMENTS, plan, __file__)
