#!/usr/bin/env bash
# Prints the interpreter of a pinned toolchain, relax or relay. $QUANTFUZZ may name the binary to ask.
set -euo pipefail

"${QUANTFUZZ:-quantfuzz}" setup "$1" --json |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["toolchains"][sys.argv[1]]["python"])' "$1"
