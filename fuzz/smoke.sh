#!/usr/bin/env bash
# Builds the targets, runs each briefly, and checks the crash states that ClusterFuzz would see.
# The build is not instrumented, so it shares its dependencies with `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

export QUANTFUZZ=${QUANTFUZZ:-target/debug/quantfuzz}
[[ -x $QUANTFUZZ ]] || cargo build --locked
cargo build --locked --package quantfuzz-fuzz
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for target in case_parser generate_reduce; do
    target/debug/$target -seed=1 -max_total_time=2 -verbosity=0 -artifact_prefix="$scratch/" "$scratch" fuzz/corpus/$target
done
for target in onnx_relax torch_relax torch_relay onnx_relay autoquant_relay tflite_relax; do
    target/debug/$target fuzz/corpus/$target/seed-00
done

python3 -m venv target/clusterfuzz
pip=(target/clusterfuzz/bin/pip install --quiet --disable-pip-version-check --no-warn-conflicts)
"${pip[@]}" --no-deps clusterfuzz==2.6.0
"${pip[@]}" pyyaml six requests protobuf==3.20.3
target/clusterfuzz/bin/python fuzz/tests/crash_states.py target/debug/onnx_relax "$(scripts/toolchain_python.sh relax)"
