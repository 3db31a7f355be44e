"""Records a bag for training. See reflect_depth_ros.nodes.launch_plans.record."""

from reflect_depth_ros.nodes.launch_plans.description import create_launch_description
from reflect_depth_ros.nodes.launch_plans.record import ARGUMENTS, plan_processes


def generate_launch_description():
    return create_launch_description(ARGUMENTS, plan_processes, __file__)
