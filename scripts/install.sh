#!/usr/bin/env bash
# install.sh PREFIX [PIP_ARGUMENT...]
#     installs the package for a robot into the directory PREFIX, and changes nothing outside it.
# The system's OpenCV, TensorRT, torch and ROS are used where it has them. Inside a kit, built
# by `make kit`, it needs no network.
set -euo pipefail
prefix=$(realpath -m "${1:?Give the installation directory, such as ~/reflect_depth}")
script_directory=$(realpath "$(dirname "$0")")
python=$prefix/bin/python

if [[ -d $script_directory/wheels ]]; then
  root=$script_directory package=("$script_directory"/wheels/reflect_depth_ros-*.whl) pip=("$script_directory"/wheels/pip-*.whl)
  base_python=$(PYTHON_DOWNLOADS=never bash "$script_directory/find_python.sh" "$(<"$script_directory/python-version")")
  if [[ ${ROS_DISTRO:-} ]] && ! "$base_python" -c 'import rclpy.node' 2>/dev/null; then
    echo "This kit is for Python $(<"$script_directory/python-version"), which ROS $ROS_DISTRO does not use." \
      "Build one with KIT_FOR set to this robot's Python." >&2
    exit 1
  fi
  # Ubuntu's Python comes without pip, so pip runs from the kit's wheel.
  venv_options=(--without-pip)
  install=("$python" "${pip[0]}/pip" install --no-index --find-links "$script_directory/wheels")
else
  root=$(dirname "$script_directory") package=("$root") base_python=/usr/bin/python3 venv_options=()
  # ROS's packages are built for the system's Python. `python3` may be pyenv's or conda's.
  is_supported='import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 15))'
  if [[ ${ROS_DISTRO:-} ]] || ! "$base_python" -c "$is_supported" 2>/dev/null; then
    base_python=$("$script_directory/find_python.sh")
  fi
  install=("$python" -m pip install)
fi
# `venv` keeps existing links, which after an upgrade may point to another Python.
[[ ! -f $prefix/pyvenv.cfg ]] || rm -f "$prefix"/bin/python{,3}
"$base_python" -m venv --system-site-packages "${venv_options[@]}" "$prefix"
[[ ! -d $script_directory/wheels ]] || cp -r "$script_directory/cache" "$prefix"

# ROS and OpenCV were compiled against the system's major version of NumPy.
numpy=$("$python" -c 'import numpy; print(f"numpy=={numpy.__version__[0]}.*")' 2>/dev/null || echo numpy)
requirements=(--requirement "$root/requirements/robot.txt" "$numpy" "scipy>=1.8")
"$python" -c 'import cv2' 2>/dev/null || requirements+=(--requirement "$root/requirements/platform.txt")
"${install[@]}" --quiet "${requirements[@]}" "${@:2}"
"${install[@]}" --quiet --no-deps --force-reinstall "${package[0]}"

# `ros2 run` looks in lib/PACKAGE. `ros2 launch` imports the package into the system's Python,
# which must not see this directory's other libraries.
site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
mkdir -p "$prefix/launch_path"
ln -sfn "$prefix/bin" "$prefix/lib/reflect_depth_ros"
ln -sfn "$site/reflect_depth_ros" "$prefix/launch_path/reflect_depth_ros"
quoted_prefix=$(printf %q "$prefix")
cat >"$prefix/setup.bash" <<SETUP
export AMENT_PREFIX_PATH=$quoted_prefix\${AMENT_PREFIX_PATH:+:\$AMENT_PREFIX_PATH}
export PYTHONPATH=$quoted_prefix/launch_path\${PYTHONPATH:+:\$PYTHONPATH}
export PATH=\$PATH:$quoted_prefix/bin
export REFLECT_DEPTH_CACHE=$quoted_prefix/cache
SETUP
echo "Installed. After sourcing ROS, run: . $quoted_prefix/setup.bash"
