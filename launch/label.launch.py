"""Labels recordings. See reflect_depth_ros.nodes.launch_plans.label."""

from reflect_depth_ros.nodes.launch_plans.description import create_launch_description
from reflect_depth_ros.nodes.launch_plans.label import ARGUMENTS, plan_processes


def generate_launch_description():
    return create_launch_description(ARGUMENTS, plan_processes, __file__)
