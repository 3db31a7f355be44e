#!/usr/bin/env bash
# Usage: build_tf2_msgs.sh VENV. Generates tf2_msgs into an environment that holds the ROS wheels.
set -euo pipefail
venv=$(realpath "$1")
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
export PATH=$venv/bin:$PATH AMENT_PREFIX_PATH=$venv CMAKE_PREFIX_PATH=$venv

{
  cmake -S "$(dirname "$0")/tf2_msgs" -B "$build" -DBUILD_TESTING=OFF \
    -DCMAKE_INSTALL_PREFIX="$venv" -DPython3_EXECUTABLE="$venv/bin/python" &&
    cmake --build "$build" --parallel 2 --target install
} >"$build/log" 2>&1 || { cat "$build/log"; exit 1; }
