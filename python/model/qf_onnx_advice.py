"""What a user might do to an ONNX model that TVM fails on. These only try whether that helps."""

from __future__ import annotations

import copy
import os
import tempfile
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# The attributes that only the quantized form of an operator has.
QUANTIZED_ONLY = ("channels_last", "opset")


def folded(model: Any) -> Any:
    """The model as ONNX Runtime saves it after its basic optimizations, which fold constants."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = os.path.join(folder, "folded.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


class Qdq:
    """Writes one quantized operator as its float one, between dequantizes and a quantize."""

    def __init__(self, node: Any, graph: Any) -> None:
        self.node, self.graph, self.inputs = node, graph, [*node.input, *[""] * 9]
        self.fields = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        self.nodes: list[Any] = []

    def emit(self, op: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{self.node.output[0]}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"{self.node.output[0]}/constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def real(self, at: int, axis: int = 0) -> str:
        return self.emit(
            "DequantizeLinear", list(filter(None, self.inputs[at : at + 3])), axis=axis
        )

    def bias(self, at: int) -> list[str]:
        if not self.inputs[at]:
            return []
        scale = self.emit("Mul", [self.inputs[1], self.inputs[4]])
        return [self.emit("DequantizeLinear", [self.inputs[at], scale], axis=0)]

    def apply(self, op: str, operands: list[str], qparams: int) -> None:
        own = {name: value for name, value in self.fields.items() if name not in QUANTIZED_ONLY}
        result = self.emit(op, operands, **own)
        if self.inputs[qparams]:
            self.emit("QuantizeLinear", [result, *filter(None, self.inputs[qparams : qparams + 2])])

    def written(self) -> list[Any]:
        op, x = self.node.op_type.removeprefix("QLinear"), self.inputs
        if op == "MatMulNBits":
            weight = self.constant(np.ones((self.fields["K"], self.fields["N"]), "int8"))
            scale = self.constant(np.ones(self.fields["N"], "float32"))
            self.emit("MatMul", [x[0], self.emit("DequantizeLinear", [weight, scale], axis=1)])
        elif op in ("ConvInteger", "MatMulInteger"):
            one = self.constant(np.float32(1))
            reals = [self.emit("DequantizeLinear", [operand, one]) for operand in x[:2]]
            product = self.emit(op.removesuffix("Integer"), reals, **self.fields)
            self.emit("Cast", [product], to=onnx.TensorProto.INT32)
        elif op == "QGemm":
            weight = self.real(3, 1 - self.fields.get("transB", 0))
            self.apply("Gemm", [self.real(0), weight, *self.bias(6)], 7)
        elif op == self.node.op_type:
            return [self.node]
        elif op == "Concat":
            self.apply(op, [self.real(at) for at in range(2, len(self.node.input), 3)], 0)
        elif op in ("Conv", "MatMul", "Add", "Mul"):
            right = self.real(3, 0 if op == "Conv" else -1)
            self.apply(op, [self.real(0), right, *self.bias(8)], 6)
        else:
            self.apply(op, [self.real(0)], 3)
        self.nodes[-1].output[0] = self.node.output[0]
        return self.nodes


def in_qdq(model: Any) -> Any:
    """The model in the form that QuantFormat.QDQ gives. It need not compute the same."""
    rewritten = copy.deepcopy(model)
    del rewritten.graph.node[:]
    for node in model.graph.node:
        rewritten.graph.node.extend(Qdq(node, rewritten.graph).written())
    return rewritten
