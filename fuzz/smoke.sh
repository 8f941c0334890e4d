#!/usr/bin/env bash
# Builds the targets, runs each briefly, and checks the crash states that ClusterFuzz would see.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fuzz build --sanitizer none --dev
binaries=${CARGO_TARGET_DIR:-fuzz/target}/$(rustc --print host-tuple)/debug
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for target in case_parser generate_reduce; do
    "$binaries/$target" -seed=1 -max_total_time=3 -verbosity=0 -artifact_prefix="$scratch/" "$scratch" fuzz/corpus/$target
done
for target in onnx_relax torch_relax torch_relay onnx_relay autoquant_relay; do
    "$binaries/$target" fuzz/corpus/$target/seed-0[01]
done

python3 -m venv target/clusterfuzz
pip=(target/clusterfuzz/bin/pip install --quiet --disable-pip-version-check --no-warn-conflicts)
"${pip[@]}" --no-deps clusterfuzz==2.6.0
"${pip[@]}" pyyaml six requests protobuf==3.20.3
target/clusterfuzz/bin/python fuzz/tests/crash_states.py "$binaries/onnx_relax"
