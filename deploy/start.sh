#!/bin/sh
# The image's entry point: prepare the state volume, then become `softwood ARGUMENTS`.
set -eu
mkdir -p "$TMPDIR" "$NUMBA_CACHE_DIR"
# numba will not even read a cache that it cannot write to, and the image's root is read-only.
cp -R /opt/softwood/kernels/. "$NUMBA_CACHE_DIR"
exec softwood "$@"
