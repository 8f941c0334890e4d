#!/bin/sh
# Quantizes ResNet-18 with ONNX Runtime's own tool, and judges it on both generations of TVM.
# Further arguments go to `quantfuzz check`.
#
#   scripts/check_resnet.sh FOLDER [--timeout 10m]
#
# Needs `quantfuzz`, `python3` and `hf` (from the huggingface_hub package) on PATH.
set -eu
folder=${1:?give a folder to keep the model in}
shift

hf download timm/resnet18.a1_in1k model.safetensors --local-dir "$folder" >&2
python=$("$(dirname "$0")/toolchain_python.sh" relay)
ORT_DISABLE_TELEMETRY=1 "$python" "$(dirname "$0")/quantize_resnet.py" "$folder"

status=0
quantfuzz check "$folder/qdq.onnx" --route onnx-relax "$@" || status=$?
quantfuzz check "$folder/qoperator.onnx" --route onnx-relay "$@" || status=$?
exit $status
