#!/usr/bin/env bash
# find_python.sh [VERSION]
#     prints the path of a Python interpreter, independently of `python3`.
# Without VERSION it is a sourced ROS's Python, or else the version in .python-version. A version
# that is not installed is downloaded with uv or conda, unless PYTHON_DOWNLOADS=never.
set -euo pipefail
version=${1:-}

# Usage: print_first_match CODE INTERPRETER... Prints the resolved path, never a pyenv shim's,
# since a shim's version depends on the working directory.
print_first_match() {
  local interpreter
  for interpreter in "${@:2}"; do
    "$interpreter" -c "import sys; $1; print(sys._base_executable)" 2>/dev/null && return
  done
  return 1
}

# Usage: print_version_match INTERPRETER... No library has builds for a free-threaded interpreter.
print_version_match() {
  print_first_match "assert ('%d.%d' % sys.version_info[:2], sys.abiflags) == ('$version', '')" "$@"
}

# The system's interpreter comes first, because only it sees the system's ROS, OpenCV and TensorRT.
mapfile -t candidates < <(echo /usr/bin/python3 && type -aP python3 || true)

if [[ ! $version && ${ROS_DISTRO:-} ]]; then
  print_first_match "import rclpy.node" "${candidates[@]}" && exit
  echo "ROS_DISTRO is $ROS_DISTRO, but no python3 imports rclpy. Source its setup.bash." >&2
  exit 1
fi

version=${version:-$(<"$(dirname "$0")/../.python-version")}
conda_prefix=${XDG_DATA_HOME:-$HOME/.local/share}/reflect_depth_ros/python$version
mapfile -t -O "${#candidates[@]}" candidates < <(type -aP "python$version" || true)
print_version_match "${candidates[@]}" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python \
  "${UV_PYTHON_INSTALL_DIR:-${XDG_DATA_HOME:-$HOME/.local/share}/uv/python}/cpython-$version".*/bin/python \
  "$conda_prefix/bin/python" && exit

download_with_uv() {
  local uv
  if ! uv=$(type -P uv); then
    temporary_directory=$(mktemp -d) uv=$temporary_directory/bin/uv
    trap 'rm -rf "$temporary_directory"' EXIT
    # Debian and Ubuntu package pip and venv separately, so either may be missing.
    local python
    python=$(print_first_match "import pip" "${candidates[@]}") &&
      "$python" -m pip install -q --target "$temporary_directory" uv >&2 ||
      { python=$(print_first_match "import ensurepip" "${candidates[@]}") &&
        "$python" -m venv "$temporary_directory" >&2 && "$temporary_directory/bin/pip" install -q uv >&2; } || return
  fi
  "$uv" python install -q --no-bin "$version" >&2 &&
    print_version_match "$("$uv" python find --managed-python --system "$version")"
}

download_with_conda() {
  local conda
  conda=$(type -P micromamba || type -P mamba || type -P conda) &&
    "$conda" create -qy -p "$conda_prefix" --override-channels -c conda-forge "python=$version" pip >&2 &&
    print_version_match "$conda_prefix/bin/python"
}

if [[ ${PYTHON_DOWNLOADS:-} != never ]]; then
  echo "Python $version is not installed. Downloading it for this user." >&2
  download_with_uv && exit
  download_with_conda && exit
fi
echo "Python $version was not found. Install it, so that python$version is on PATH." >&2
exit 1
