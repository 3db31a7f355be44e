#!/usr/bin/env bash
# create_venv.sh DIRECTORY
#     creates a virtual environment on the Python that find_python.sh selects. With ROS sourced, it
#     also sees the system's packages, and pip keeps NumPy at the major version that ROS was built for.
set -euo pipefail
venv=${1:?Give the directory of the new environment, such as ~/reflect}
python=$("$(dirname "$0")/find_python.sh")
"$python" -m venv ${ROS_DISTRO:+--system-site-packages} "$venv"
venv=$(realpath "$venv")
touch "$venv/COLCON_IGNORE"
if [[ ${ROS_DISTRO:-} ]]; then
  "$python" -c 'import numpy; print(f"numpy=={numpy.__version__[0]}.*")' >"$venv/constraints.txt"
  printf '[install]\nconstraint = %s\n' "$venv/constraints.txt" >"$venv/pip.conf"
fi
