"""Writes ONNX's node tests of its quantization operators as files: `node_tests.py FOLDER`.

It runs in the relax toolchain. Each model has its inputs beside it, so `check FOLDER` takes them.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node

OPERATORS = (
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
    *("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"),
)


def as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for operator in OPERATORS:
        importlib.import_module(f"{node.__name__}.{operator.lower()}")  # That registers its tests.
    for test in node._NodeTestCases:
        inputs = zip(test.model.graph.input, test.data_sets[0][0], strict=True)
        onnx.save(test.model, folder / f"{test.name}.onnx")
        np.savez(folder / f"{test.name}.npz", **{own.name: as_array(x) for own, x in inputs})
