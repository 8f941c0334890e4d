"""Writes the small models that tests/e2e/models.rs checks: `build.py relay|relax FOLDER`."""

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
    opsets = [helper.make_opsetid(d, 1 if d else 13) for d in {"", *(n.domain for n in nodes)}]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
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
    convolutions("rounds", node("Softsign", "between", "in1", name="\"'\n); raise #"), **external)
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
    np.save(FOLDER / "matrix.npy", np.zeros((2, 2, 2), u8))
    np.save(FOLDER / "floats.npy", np.zeros(4))


def folder_of_models() -> None:
    """Models for one command, each with its inputs beside it."""
    (FOLDER / "relax").mkdir()
    (FOLDER / "relay").mkdir()
    image, grid = RANDOM.normal(size=(1, 2, 6, 6)).astype(f32), {"s": f32(0.1), "z": u8(100)}
    same = node("Conv", "x w", "y", auto_pad="SAME_UPPER", strides=[2, 2], kernel_shape=[3, 3])
    write("relax/open", [same], image, {"w": np.ones((1, 2, 3, 3), f32)})
    model = onnx.load(FOLDER / "relax/open.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    onnx.save(model, FOLDER / "relax/open.onnx")
    rows, weight = (RANDOM.normal(size=shape).astype("float16") for shape in [(2, 200), (200, 8)])
    write("relax/half", [node("MatMul", "x w", "y")], rows, {"w": weight})
    hot = [node("Cast", "x", "v", to=1), node("OneHot", "at depth v", "y")]
    write("relax/refused", hot, np.array([0, 1]), {"at": np.array([0, 2]), "depth": np.array(3)})
    (FOLDER / "relax/truncated.onnx").write_bytes(model.SerializeToString()[:40])

    masked = [helper.make_node("Clip", ["x", "", "high"], ["c"]), node("Add", "c mask", "y")]
    weights = {"high": f32(2), "mask": f32([0, -1e9, -1e9, -1e9])}
    write("relay/masked", masked, f32([[9, 1, 1, 1]]), weights)
    write("relay/nonzero", [node("NonZero", "x", "y")], f32([[1, 0, 9]]), {})
    region = [
        node("DequantizeLinear", "x s z", "real"),
        node("AveragePool", "real", "pooled", kernel_shape=[2, 2]),
        node("Transpose", "pooled", "turned"),
        node("QuantizeLinear", "turned s z", "y"),
    ]
    write("region", region, u8([[[[101, 101], [101, 100]]]]), grid)

    # A node for which there is no operator, and whose mask Relax returns as floats.
    dropout = [
        node("Relu", "x", "r"),
        node("Dropout", "r", "kept mask"),
        node("Identity", "mask", "y"),
    ]
    write("dropout", dropout, RANDOM.normal(size=(5, 12)).astype(f32), {})

    coarse = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "y")]
    for name, nodes in [("coarse", coarse), ("float", [node("Identity", "x", "y")])]:
        write(name, nodes, f32([[0.3, 0.52, 0.54]]), grid)
    np.save(FOLDER / "stack.npy", f32([[[1.0, 2.0, 3.0]], [[3.0, 2.0, 1.0]], [[0.0, 1.0, 0.0]]]))


class Calling(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


def scale_a_view(x: Any) -> Any:
    y = torch.relu(x)
    y[:, :2].mul_(10)
    return y + 1


def assign_to_a_view(x: Any) -> Any:
    y = torch.relu(x)
    y[:, :2] = x[:, 2:]
    return y + 1


def scripts() -> None:
    (FOLDER / "scripts").mkdir()
    functions = {
        "assigned": assign_to_a_view,
        "overwritten": lambda x: (x - 2).relu_() * 3,
        "scaled": scale_a_view,
        "tied": lambda x: torch.topk(x.clamp(max=2), 3),
    }
    for name, function in functions.items():
        torch.jit.trace(Calling(function), torch.ones(1, 4)).save(FOLDER / f"scripts/{name}.pt")
    np.save(FOLDER / "row.npy", f32([[1, 2, 3, 4]]))


def pools() -> None:
    """Pools of three axes, of which quantfuzz has no rule for the second, and a pool of ties."""
    (FOLDER / "pools").mkdir()
    for name, pool in [("even", nn.AvgPool3d(3)), ("uneven", nn.AdaptiveAvgPool3d(4))]:
        model = Calling(
            lambda x, pool=pool: pool(torch.quantize_per_tensor(x, 0.05, 128, torch.quint8))
        )
        volume = RANDOM.normal(size=(1, 4, 9, 9, 9)).astype(f32)
        torch.jit.trace(model, torch.tensor(volume)).save(FOLDER / f"pools/{name}.pt")
        np.savez(FOLDER / f"pools/{name}.npz", x=volume)
    ties = node("QLinearAveragePool", "x s z s z", "y", kernel_shape=[2], domain="com.microsoft")
    write(
        "pools/with-ties",
        [ties],
        RANDOM.randint(0, 256, (1, 4, 200)).astype(u8),
        {"s": f32(0.5), "z": u8(0)},
    )


def invalid_models() -> None:
    (FOLDER / "invalid").mkdir()
    x = f32([1, 2])
    write("invalid/dangling", [node("Add", "x nowhere", "y")], x, {})
    write("invalid/mistyped", [node("Add", "x w", "y")], x, {"w": u8([1])})
    write("invalid/unsorted", [node("Relu", "t", "y"), node("Abs", "x", "t")], x, {})


def there_and_back(x: Any) -> Any:
    import torch.ao.quantization.fx._decomposed

    ops, grid = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)


class Pooled(nn.Module):
    def forward(self, x: Any) -> Any:
        codes = torch.relu(torch.quantize_per_tensor(x, 0.1, 100, torch.quint8))
        return nn.functional.avg_pool2d(codes, 3).flatten(1).dequantize()


class Spelled(nn.Module):
    def forward(self, input: Any) -> Any:
        codes = torch.clamp(torch.round(input / 0.1) + 100, 0, 255).to(torch.uint8)
        return (codes.to(torch.int32) - 100) * 0.1


if TOOLCHAIN == "relay":
    onnx_models()
    folder_of_models()
    scripts()
    pools()
    invalid_models()
    torch.jit.save(torch.jit.trace(Pooled(), torch.ones(1, 2, 6, 6)), FOLDER / "pooled.pt")
    torch.save(nn.Linear(2, 2).state_dict(), FOLDER / "weights.pt")
else:
    torch.export.save(torch.export.export(Spelled(), (torch.ones(5),)), FOLDER / "spelled.pt2")
    # PyTorch renames this input, since Python has a builtin of its name.
    np.savez(FOLDER / "spelled.npz", input=np.linspace(-2, 2, 5, dtype="float32"))
    pt2e = torch.export.export(Calling(there_and_back), (torch.ones(5),))
    torch.export.save(pt2e, FOLDER / "pt2e.pt2")
