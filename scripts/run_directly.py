"""Confirms a verdict without quantfuzz: `run_directly.py MODEL INPUTS.npz [--fix-sizes]`.

It runs in the relax toolchain, and prints TVM's error or the drift of its first output.
"""

import sys
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def from_file(path: str, inputs: dict[str, Any]) -> tuple[Any, Any]:
    """The framework's first output, and a function that imports the model."""
    if path.endswith(".onnx"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        sizes = {name: x.shape for name, x in inputs.items() if "--fix-sizes" in sys.argv}
        expected = onnxruntime.InferenceSession(path, options).run(None, inputs)[0]
        return expected, lambda: from_onnx(onnx.load(path), shape_dict=sizes or None)
    import torch
    import torchao.quantization.pt2e  # noqa: F401 - it registers what the files name.
    from tvm.relax.frontend.torch import from_exported_program

    program = torch.export.load(path)
    expected = program.module()(*map(torch.tensor, inputs.values())).detach().numpy()
    return expected, lambda: from_exported_program(program)


def main(path: str, inputs: dict[str, Any]) -> None:
    expected, convert = from_file(path, inputs)
    built = tvm.compile(relax.transform.DecomposeOpsForInference()(convert()), "llvm")
    result = relax.VirtualMachine(built, tvm.cpu())["main"](
        *map(tvm.runtime.tensor, inputs.values())
    )
    actual = (result if hasattr(result, "numpy") else result[0]).numpy()
    signal, noise = (np.linalg.norm(x.astype("float64")) for x in (expected, actual - expected))
    print(f"SQNR {20 * np.log10(signal / noise):.1f} dB")


if __name__ == "__main__":
    main(sys.argv[1], dict(np.load(sys.argv[2])))
