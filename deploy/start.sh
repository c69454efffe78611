#!/bin/sh
# The image's entry point: prepare the state volume, then become `softwood ARGUMENTS`.
set -eu
# The fastest kernels that the image has and that this machine can run.
for cpu in $(processors); do
  [ -d "/opt/softwood/kernels/$cpu" ] && break
done
export NUMBA_CPU_NAME="$cpu" NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR="$NUMBA_CACHE_DIR/$cpu"
mkdir -p "$TMPDIR" "$NUMBA_CACHE_DIR"
# numba will not even read a cache that it cannot write to, and the image's root is read-only.
cp -R "/opt/softwood/kernels/$cpu/." "$NUMBA_CACHE_DIR"
exec softwood "$@"
