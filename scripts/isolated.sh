#!/usr/bin/env bash
# Runs a command with loopback as its only network, if this user may create a namespace.
# It mounts a tmpfs because a network namespace does not separate DDS's shared memory.
set -euo pipefail
unshare=(unshare --net --mount)
((EUID == 0)) || unshare+=(--map-root-user)

if ! "${unshare[@]}" ip link set lo up 2>/dev/null; then
  echo "Cannot create a network namespace. Only the DDS settings restrict DDS to loopback." >&2
  exec "$@"
fi
exec "${unshare[@]}" bash -c 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"' _ "$@"
