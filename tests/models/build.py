"""Writes the small models that tests/models.rs checks: `build.py relay|relax FOLDER`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

f32, u8, i8 = np.float32, np.uint8, np.int8
TOOLCHAIN, FOLDER = sys.argv[1], Path(sys.argv[2])
RANDOM = np.random.RandomState(0)


def node(op: str, inputs: str, outputs: str, **attributes: Any) -> Any:
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def write(name: str, nodes: list[Any], x: Any, weights: dict[str, Any], **options: Any) -> None:
    """A model from `x` to `y`, whose first size is left open, and its input."""
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x", element, ["batch", *x.shape[1:]])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(value), key) for key, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=9)
    onnx.save(model, FOLDER / f"{name}.onnx", **options)
    np.savez(FOLDER / f"{name}.npz", x=x)


def convolutions(name: str, middle: Any, **options: Any) -> None:
    """Two convolutions around `middle`, with scales that make ties."""
    weights = {"s": f32(0.05), "z": i8(3), "zero": i8(0)}
    nodes = [node("QuantizeLinear", "x s z", "q0"), node("DequantizeLinear", "q0 s z", "in0")]
    for i, result in enumerate(["between", "y"]):
        weights[f"w{i}"] = RANDOM.randint(-5, 6, (4, 4, 3, 3)).astype(i8)
        nodes += [
            node("DequantizeLinear", f"w{i} s zero", f"weight{i}"),
            node("Conv", f"in{i} weight{i}", f"sum{i}", pads=[1] * 4),
            node("QuantizeLinear", f"sum{i} s z", f"q{i + 1}"),
            node("DequantizeLinear", f"q{i + 1} s z", result),
            *([middle] if i == 0 else []),
        ]
    write(name, nodes, RANDOM.normal(size=(1, 4, 15, 15)).astype(f32), weights, **options)


def onnx_models() -> None:
    external = {"save_as_external_data": True, "location": "rounds.data", "size_threshold": 100}
    # The name would end a Python string, if it reached one.
    convolutions("rounds", node("Neg", "between", "in1", name="\"'\n); raise #"), **external)
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"}
    convolutions("pool", node("MaxPool", "between", "in1", **window))

    grids = {"s": f32(0.1), "z": u8(100), "so": f32(0.07), "zo": u8(120)}
    leaky = [
        node("DequantizeLinear", "x s z", "real"),
        node("LeakyRelu", "real", "leaked", alpha=0.1),
        node("QuantizeLinear", "leaked so zo", "y"),
    ]
    write("leaky", leaky, np.array([0, 50, 100, 150], u8), grids)
    mixed = [
        node("Transpose", "x", "turned"),
        node("MatMulInteger", "turned w", "sums"),
        node("Cast", "sums", "y", to=onnx.TensorProto.FLOAT),
    ]
    write("mixed", mixed, np.array([[1], [2]], u8), {"w": np.array([[37], [-41]], i8)})
    reals = np.array([0.3, -2.4, 7.7], f32)
    write("quantize", [node("QuantizeLinear", "x s z", "y")], reals, grids)
    np.savez(FOLDER / "big-endian.npz", x=reals.astype(">f4"))
    np.savez(FOLDER / "nan.npz", x=np.where(reals > 7, f32("nan"), reals))
    np.savez_compressed(FOLDER / "corrupt.npz", x=reals)
    packed = (FOLDER / "corrupt.npz").read_bytes()
    (FOLDER / "corrupt.npz").write_bytes(packed[:70] + b"\xff" * 20 + packed[90:])
    np.savez(FOLDER / "misnamed.npz", data=np.zeros(4, u8))
    np.save(FOLDER / "matrix.npy", np.zeros((2, 2), u8))
    np.save(FOLDER / "floats.npy", np.zeros(4))


class Pooled(nn.Module):
    def forward(self, x: Any) -> Any:
        codes = torch.relu(torch.quantize_per_tensor(x, 0.1, 100, torch.quint8))
        return nn.functional.avg_pool2d(codes, 3).flatten(1).dequantize()


class Spelled(nn.Module):
    def forward(self, x: Any) -> Any:
        codes = torch.clamp(torch.round(x / 0.1) + 100, 0, 255).to(torch.uint8)
        return (codes.to(torch.int32) - 100) * 0.1


if TOOLCHAIN == "relay":
    onnx_models()
    torch.jit.save(torch.jit.trace(Pooled(), torch.ones(1, 2, 6, 6)), FOLDER / "pooled.pt")
    torch.save(nn.Linear(2, 2).state_dict(), FOLDER / "weights.pt")
else:
    torch.export.save(torch.export.export(Spelled(), (torch.ones(5),)), FOLDER / "spelled.pt2")
