#!/usr/bin/env bash
# Tests a wheel as a user gets it: in a new venv that has TVM and ONNX, outside the checkout.
# Usage: maturin build && tests/python/run.sh target/wheels/*.whl
set -euo pipefail
wheel=${1:?name the wheel to test} tests=$(realpath "$(dirname "$0")") venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
python3 -m venv "$venv"
pip=("$venv/bin/pip" install --quiet --disable-pip-version-check)
pinned=$(grep -Eo '^(apache-tvm|apache-tvm-ffi|onnx)==[^ ]+' "$tests/../../python/pins/relax-pypi.txt")
"${pip[@]}" --no-compile $pinned onnxruntime pytest
"${pip[@]}" --no-index "$wheel"
# Only what is imported gets bytecode, which is far less than pip would compile.
env -u PYTHONDONTWRITEBYTECODE "$venv/bin/pytest" -p no:cacheprovider --quiet "$tests"
