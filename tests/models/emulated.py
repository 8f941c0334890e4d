"""Writes the models that Oclgrind cannot run into the folder that is its argument."""

import sys
from pathlib import Path

import onnx

GRAPHS = {
    "half": "(float16[4] x) => (float16[4] y) { y = Add(x, x) }",
    "large": "(float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }",
}

for name, graph in GRAPHS.items():
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {name} {graph}')
    onnx.save(model, Path(sys.argv[1]) / f"{name}.onnx")
