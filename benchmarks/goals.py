"""Drive a simulated robot to random goals, on the pipeline's grid and obstacles alone.

    python benchmarks/goals.py [SEED...] [--goals 5]

Every room has a stairwell and low obstacles, and some have a glass door, ramps or a walking person.
Where the door is open, the second goal is beyond it. The default seeds are the 20 test rooms.
"""

import argparse
from collections import Counter

import numpy as np

from reflect_depth_ros import Config, Pipeline
from reflect_depth_ros.config.simulation import TEST_SEEDS

from helpers.closed_loop.course import Course
from helpers.closed_loop.robot import Robot


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=TEST_SEEDS)
    parser.add_argument("--goals", type=int, default=5, help="goals in each room")
    arguments, counts = parser.parse_args(), Counter()
    for seed in arguments.seeds:
        course, rng = Course(seed, "catalog"), np.random.default_rng(seed)
        robot = Robot(course, Pipeline(Config(inference={"threads": 1})), rng)
        outcomes = [
            robot.drive_to_goal(course.sample_goal(rng, robot.pose[:2], is_in_hall=index == 1))
            for index in range(arguments.goals)
        ]
        counts.update(outcomes)
        summary = f"{robot.distance_m:.0f} m in {robot.time_s:.0f} s"
        print(f"Room {seed}, {summary}: {', '.join(outcomes)}", flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in counts.most_common()))


if __name__ == "__main__":
    main()
