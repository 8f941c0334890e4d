#!/bin/sh
# Judges a dynamically quantized BERT on Relax. Further arguments go to `quantfuzz check`.
#
#   scripts/check_bert.sh FOLDER [--tvm-path DIR]
#
# Needs `quantfuzz` and `hf` (from the huggingface_hub package) on PATH.
set -eu
folder=${1:?give a folder to keep the model in}
shift

hf download Xenova/all-MiniLM-L6-v2 onnx/model_quantized.onnx --local-dir "$folder" >&2
exec quantfuzz check "$folder/onnx/model_quantized.onnx" --route onnx-relax --shape 1,32 "$@"
