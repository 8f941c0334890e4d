#!/usr/bin/env python3
"""Rebuilds the cases of the five field reports, and measures drift by depth.

field_reports.py cases corpus/field    then record their verdicts with `replay --bless`
field_reports.py drift                 needs target/release/quantfuzz
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
FLOAT = {"dtype": "float32"}


def codes(scale: float, zero_point: int = 0, dtype: str = "uint8") -> Json:
    return {"dtype": dtype, "scale": float(f"{scale:.4g}"), "zero_point": zero_point}


class Graph:
    def __init__(self, shape: list[int], low: float, high: float) -> None:
        self.count = 1
        self.sample = {"v0": {"seed": 0, "low": low, "high": high}}
        self.inputs = [{"id": "v0", "shape": shape, "type": FLOAT}]
        self.constants: list[Json] = []
        self.nodes: list[Json] = []

    def name(self) -> str:
        self.count += 1
        return f"v{self.count - 1}"

    def constant(self, shape: list[int], element: Json, low: float, high: float) -> str:
        data = {"seed": self.count, "low": low, "high": high}
        self.constants.append({"id": self.name(), "shape": shape, "type": element, "data": data})
        return f"v{self.count - 1}"

    def weight(self, shape: list[int], gain: float, top: int = 127) -> str:
        """Codes whose reals have the variance `gain` over the number of inputs."""
        scale = math.sqrt(3 * gain / math.prod(shape[1:])) / top
        return self.constant(shape, codes(scale, dtype="int8"), -top, top)

    def op(self, name: str, *inputs: str, to: Json | None = None, **attributes: Any) -> str:
        node = {"op": {name: attributes}, "inputs": inputs, "outputs": [self.name()]}
        self.nodes.append({**node, "type": to} if to else node)
        return f"v{self.count - 1}"

    def case(self, comment: str, route: str, outputs: list[str], **options: Any) -> Json:
        graph = {"inputs": self.inputs, "constants": self.constants, "nodes": self.nodes}
        head = {"version": 1, "comment": comment, "route": route, "options": options}
        return {**head, "graph": {**graph, "outputs": outputs}, "samples": [self.sample]}


def adaptive_pool() -> Json:
    g = Graph([1, 3, 128, 128], -1.2, 3)
    pooled = g.op("adaptive_avg_pool2d", g.op("quantize", "v0", to=codes(0.0173, 70)))
    comment = "A QAT model that only pools is sometimes one step below PyTorch: Relay truncates."
    return g.case(
        comment, "torch-relay", [g.op("dequantize", pooled)], flow="qat", engine="qnnpack"
    )


def mobilenet() -> Json:
    g = Graph([1, 3, 128, 128], -2, 2)
    relu6, linear = codes(6 / 255, -128, "int8"), codes(0.0731, 3, "int8")

    def conv(x: str, shape: list[int], to: Json, **attributes: Any) -> str:
        # Seven bits keep ONNX Runtime's int16 sums from saturating on processors without VNNI.
        weight = g.weight(shape, 2 if to is relu6 else 1, top=63)
        bias = g.constant(shape[:1], {"dtype": "int32"}, -200, 200)
        return g.op("conv2d", x, weight, bias, to=to, **attributes)

    x = g.op("quantize", "v0", to=codes(0.0157, 0, "int8"))
    x, width = conv(x, [16, 3, 3, 3], relu6, stride=[2, 2], pads=[1] * 4), 16
    stages = [(8, 1, 1), (12, 2, 2), (16, 2, 2), (32, 2, 2), (48, 1, 2)]
    for outputs, repeats, first_stride in stages:
        for block in range(repeats):
            wide, stride = width * (1 if outputs == 8 else 6), [1 if block else first_stride] * 2
            y = x if wide == width else conv(x, [wide, width, 1, 1], relu6)
            y = conv(y, [wide, 1, 3, 3], relu6, stride=stride, pads=[1] * 4, groups=wide)
            y = conv(y, [outputs, wide, 1, 1], linear)
            x, width = g.op("add", x, y, to=codes(0.0947, -2, "int8")) if block else y, outputs
    x = g.op("global_avg_pool2d", conv(x, [320, width, 1, 1], relu6), to=relu6)
    weight = g.constant([320, 100], codes(0.00171, dtype="int8"), -63, 63)
    logits = g.op("matmul", g.op("flatten", x), weight, to=codes(0.0313, 5, "int8"))
    comment = "An int8 MobileNetV2 differs from ONNX Runtime on most logits. Every step is legal."
    return g.case(
        comment, "onnx-relay", [logits], opt_level=0, canonicalize=True, fast_codegen=True
    )


def resnet(stray_key: bool) -> Json:
    g = Graph([1, 3, 8, 8], -3, 3)

    def conv(x: str, inputs: int) -> str:
        limit = round(math.sqrt(3 / (9 * inputs)), 2)
        return g.op("conv2d", x, g.constant([4, inputs, 3, 3], FLOAT, -limit, limit), pads=[1] * 4)

    x = g.op("relu", conv("v0", 3))
    x = g.op("relu", g.op("add", x, conv(x, 4)))
    comment = (
        "A residual block is calibrated under a key that names no input. TVM ignores the data."
        if stray_key
        else "The same block, calibrated under its input's name, is right from both frontends."
    )
    return g.case(comment, "autoquant-relay", [x], calibration="percentile", stray_key=stray_key)


def dynamic_linear(g: Graph, x: str, inputs: int, outputs: int) -> str:
    bias = g.constant([outputs], FLOAT, -0.03, 0.03)
    return g.op("dynamic_linear", x, g.weight([outputs, inputs], 1 / 3), bias)


def linear_relu() -> Json:
    g = Graph([4, 16], -1, 1)
    comment = 'A dynamic Linear before a ReLU once failed to convert, with "No producer for".'
    return g.case(comment, "torch-relay", [g.op("relu", dynamic_linear(g, "v0", 16, 8))])


def stack(depth: int) -> Json:
    g, x = Graph([128, 768], -2, 2), "v0"
    for _ in range(depth):
        x = dynamic_linear(g, x, 768, 768)
    comment = "Stacked dynamic Linear(768, 768) layers drift from PyTorch once one code flips."
    return g.case(comment, "torch-relay", [x])


def encoder(depth: int) -> Json:
    g, x, width = Graph([256, 192], -2, 2), "v0", 192

    def norm(x: str) -> str:
        scale, bias = g.constant([width], FLOAT, 0.8, 1.2), g.constant([width], FLOAT, -0.1, 0.1)
        return g.op("layer_norm", x, scale, bias)

    for _ in range(depth):
        query, key, value = (dynamic_linear(g, x, width, width) for _ in range(3))
        scores = g.op("mul_scalar", g.op("matmul", query, g.op("transpose", key)), value=0.25)
        attended = g.op("matmul", g.op("softmax", scores), value)
        x = norm(g.op("add", x, dynamic_linear(g, attended, width, width)))
        hidden = g.op("gelu", dynamic_linear(g, x, width, 2 * width))
        x = norm(g.op("add", x, dynamic_linear(g, hidden, 2 * width, width)))
    return g.case("A dynamically quantized encoder drifts as the stack does.", "torch-relay", [x])


def two_outputs() -> Json:
    g = Graph([1, 3, 6, 6], -2, 2)
    x = g.op("quantize", "v0", to=codes(0.02, 120))
    first = g.op("conv2d", x, g.weight([4, 3, 3, 3], 1, top=63), to=codes(0.03, 128))
    second = g.op("conv2d", first, g.weight([2, 4, 1, 1], 1, top=63), to=codes(0.07, 90))
    g.nodes = [{**node, "nested": True} for node in g.nodes]
    comment = "A backbone returns two quantized tensors. Both once got the first one's scale."
    return g.case(comment, "torch-relay", [g.op("dequantize", first), g.op("dequantize", second)])


def write_cases(folder: Path) -> None:
    cases = {
        "a-adaptive-pool": adaptive_pool(),
        "b-mobilenet": mobilenet(),
        "c-calibration-key": resnet(stray_key=True),
        "c-both-frontends": resnet(stray_key=False),
        "d-linear-relu": linear_relu(),
        "d-linear-stack": stack(8),
        "d-encoder": encoder(2),
        "e-two-outputs": two_outputs(),
    }
    for name, case in cases.items():
        (folder / f"{name}.json").write_text(json.dumps(case), "utf-8")


def measure_drift() -> None:
    print(
        "| Model | Layers | Verdict | Outputs that differ | First difference |\n" + "|---" * 5 + "|"
    )
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        for build, depths in ((stack, (1, 2, 4, 8, 12)), (encoder, (1, 2, 4))):
            for depth in depths:
                Path(file.name).write_text(json.dumps(build(depth)), "utf-8")
                command = ["target/release/quantfuzz", "check", file.name, "--json"]
                result = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
                verdict = result["verdict"]
                share = "-" if verdict == "undecided" else f"{result['differing'] or 0:.1%}"
                flip = result["detail"].partition(": ")[2] if verdict == "rounding" else ""
                print(f"| {build.__name__} | {depth} | `{verdict}` | {share} | {flip} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["cases", folder]:
            write_cases(Path(folder))
        case ["drift"]:
            measure_drift()
        case _:
            sys.exit(__doc__)
