#!/usr/bin/env bash
# setup.sh runtime VENV [PYTHON_VERSION [REQUIREMENTS...]]
#     creates VENV with the package, the demo's dependencies and, unless one is sourced, ROS.
# setup.sh training VENV
#     adds the training libraries to it.
# setup.sh dev VENV
#     adds Dask, the linters and mypy.
# setup.sh tensorrt_bindings VENV [VERSION]
#     adds TensorRT's bindings, the latest 11.x by default, for the test of our calls' signatures.
# setup.sh system_packages NAME...
#     installs those of these Debian packages that are missing.
set -euo pipefail
cd "$(dirname "$0")/.."

system_packages() {
  command -v apt-get >/dev/null || return 0
  local missing=() root=()
  for package in "$@"; do
    dpkg -s "$package" &>/dev/null || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || root=(sudo)
  echo "Installing ${missing[*]} with apt-get"
  "${root[@]}" apt-get -qq update
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# uv is much faster, but only pip sees, and so keeps, the system's NumPy, OpenCV and torch.
install_packages() {
  if [[ ${ROS_DISTRO:-} ]]; then
    "$venv/bin/python" -m pip install -q "$@" "$(print_numpy_requirement)"
  else
    "$venv/bin/uv" pip install -q --python "$venv" "$@"
  fi
}

# A sourced ROS was compiled against the system's major version.
print_numpy_requirement() {
  "$venv/bin/python" -c 'import numpy; print(f"numpy=={numpy.__version__[0]}.*")'
}

runtime() {
  local venv=$1 python extra=("${@:3}")
  python=$(scripts/find_python.sh "${2:-}")
  # `venv` would keep the interpreter of an environment that was created with another Python.
  if [[ -f $venv/pyvenv.cfg && $(realpath -m "$venv/bin/python") != "$(realpath "$python")" ]]; then
    "$python" -m venv --clear --without-pip "$venv"
  fi
  local requirements=(requirements/{platform,robot,simulator,test}.txt)
  system_packages libegl1 libgl1 libgomp1 libusb-1.0-0 # for Open3D
  system_packages iproute2                            # for isolated.sh
  "$python" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv
  if [[ ${ROS_DISTRO:-} ]]; then
    echo "Setting up $venv on ROS 2 $ROS_DISTRO"
    "$python" -m venv --system-site-packages "$venv"
    install_packages "${requirements[@]/#/--requirement=}"
  else
    echo "Setting up $venv with ROS 2 from wheels, as none is sourced"
    system_packages cmake g++ make
    "$python" -c 'import os, sysconfig as s; os.stat(s.get_path("include") + "/Python.h")' \
      2>/dev/null || system_packages python3-dev
    "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install -q uv
    ((${#extra[@]})) || extra=(requirements/ros-kilted.txt)
    install_packages "${requirements[@]/#/--requirement=}" "${extra[@]/#/--requirement=}"
    scripts/build_tf2_msgs.sh "$venv"
  fi
  install_packages --no-deps --editable .
}

training() {
  local venv=$1
  # Through pip, so that a CPU build in pip's configuration takes precedence over the CUDA build.
  "$venv/bin/python" -c 'import torch' 2>/dev/null ||
    "$venv/bin/python" -m pip install -q --no-deps --no-compile torch
  install_packages -r requirements/training.txt
}

dev() {
  local venv=$1
  install_packages -r requirements/cluster.txt -r requirements/dev.txt
  tensorrt_bindings "$venv"
}

tensorrt_bindings() {
  local venv=$1 version=${2:-}
  [[ $(uname -m) == x86_64 ]] || return 0 # there are no other wheels
  rm -rf "$venv/tensorrt-bindings"
  "$venv/bin/python" -m pip install -q --no-deps --only-binary :all: \
    --target "$venv/tensorrt-bindings/${version:-11.latest}" "tensorrt-cu12-bindings==${version:-11.*}"
}

"$@"
