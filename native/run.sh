#!/usr/bin/env bash
# Builds quantfuzz-native against the relax toolchain, and runs it:
#
#   native/run.sh EXPORT_DIR
#
# With --cargo it runs any cargo command in that environment: native/run.sh --cargo test
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}

if [[ -z ${QUANTFUZZ:-} ]]; then
    cargo build --quiet --locked --manifest-path "$root/Cargo.toml"
    export QUANTFUZZ=$CARGO_TARGET_DIR/debug/quantfuzz
fi
python=$("$root/scripts/toolchain_python.sh" relax)

# tch and tvm-ffi ask the toolchain's Python where their libraries are, when they are built.
PATH=$(dirname "$python"):$PATH
export QUANTFUZZ_PREFIX=${python%/bin/python} LIBTORCH_USE_PYTORCH=1 OMP_NUM_THREADS=1 TVM_NUM_THREADS=1
manifest=(--locked --manifest-path "$root/native/Cargo.toml")
if [[ ${1:-} == --cargo ]]; then
    exec cargo "$2" "${manifest[@]}" "${@:3}"
fi
exec cargo run --quiet "${manifest[@]}" -- "$@"
