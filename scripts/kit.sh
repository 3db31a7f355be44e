#!/usr/bin/env bash
# kit.sh VENV OUT TARGET
#     creates the directory OUT with everything that install.sh needs on a robot with no internet.
# TARGET is jetpack6, jetpack7, or a Python version and a processor such as 3.14-x86_64 (Lyrical).
set -euo pipefail
bin=$(realpath "$1")/bin output_directory=$(realpath -m "$2") target=$3
cd "$(dirname "$0")/.."
[[ $target == jetpack6 ]] && target=3.10-aarch64
[[ $target == jetpack7 ]] && target=3.12-aarch64
version=${target%%-*} machine=${target#*-}
[[ ! -e $output_directory ]] || { echo "$output_directory already exists. Remove it first." >&2; exit 1; }
mkdir -p "$(dirname "$output_directory")"
temporary_directory=$(mktemp -d "$output_directory.XXXXXX")
trap 'rm -rf "$temporary_directory"' EXIT
kit=$temporary_directory/kit

# pip would resolve for this machine's Python, so uv chooses the versions. Ubuntu 22.04 has glibc
# 2.35. ROS up to Kilted has NumPy 1, whose last wheels are for Python 3.12; Lyrical has NumPy 2.
"$bin/python" -m pip install -q uv
printf '%s\n' pip 'numpy<2; python_version < "3.13"' |
  "$bin/uv" pip compile -q - requirements/{platform,robot}.txt \
    --python-version "$version" --python-platform "$machine-manylinux_2_35" -o "$temporary_directory/pinned.txt"
platforms=(manylinux2014 manylinux_2_{17..35})
platforms=("${platforms[@]/%/_$machine}")
"$bin/python" -m pip download -q --no-deps --only-binary :all: -r "$temporary_directory/pinned.txt" \
  --python-version "$version" "${platforms[@]/#/--platform=}" --dest "$kit/wheels"
"$bin/uv" build -q --out-dir "$temporary_directory/dist" # via an sdist, to exclude stale files
mv "$temporary_directory"/dist/*.whl "$kit/wheels"

REFLECT_DEPTH_CACHE=$kit/cache "$bin/python" -c \
  'from reflect_depth_ros.inference import open_bundle; open_bundle("starter")'
cp -r scripts/{install,find_python}.sh requirements "$kit"
echo "$version" >"$kit/python-version"
mv "$kit" "$output_directory"
echo "Copy $output_directory to the robot, and there run: bash $(basename "$output_directory")/install.sh ~/reflect_depth"
