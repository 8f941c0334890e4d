"""Helpers that a program gets a copy of if it names them: a linear layer with packed weights."""

import types
from typing import Any

import numpy as np
import onnx
from tvm import te
from tvm.relax.frontend.onnx import onnx_frontend


def dequantize_words(words: Any, scales: Any, depth: int, layout: dict[str, int]) -> Any:
    """Each word holds `32 // bits` values, the first in its lowest bits."""
    bits, group, transposed = layout["bits"], layout["group"], layout["transposed"]
    count, order = 32 // bits, -1 if transposed else 1

    def weight(i: Any, j: Any) -> Any:
        n, k = (i, j)[::order]
        word = words[(n, k // count)[::order]].astype("uint32")
        field = (word >> (k % count * bits).astype("uint32")) & te.const(2**bits - 1, "uint32")
        middle = te.const(2 ** (bits - 1) - 1, scales.dtype)
        return (field.astype(scales.dtype) - middle) * scales[(n, k // group)[::order]]

    return te.compute((words.shape[transposed], depth)[::order], weight, name="dequantize")


def multiply_weight(x: Any, weight: Any, transposed: int) -> Any:
    k = te.reduce_axis((0, x.shape[-1]), name="k")

    def product(*at: Any) -> Any:
        row = (k, at[-1]) if transposed else (at[-1], k)
        return te.sum(x[(*at[:-1], k)] * weight[row], axis=k)

    return te.compute([*x.shape[:-1], weight.shape[transposed]], product, name="matmul")


def import_packed_linear(builder: Any, inputs: Any, layout: dict[str, int], _: Any) -> Any:
    x, words, scales = inputs
    depth, transposed = layout["depth"], layout["transposed"]

    def dequantize(words: Any, scales: Any) -> Any:
        return dequantize_words(words, scales, depth, layout)

    def dequantize_matmul(x: Any, words: Any, scales: Any) -> Any:
        return multiply_weight(x, dequantize(words, scales), transposed)

    if layout["apart"]:
        weight = builder.emit_te(dequantize, words, scales)
        return builder.emit_te(multiply_weight, x, weight, transposed, primfunc_name_hint="matmul")
    return builder.emit_te(dequantize_matmul, x, words, scales)


def packed_linear(inputs: list[str], outputs: list[str], **layout: int) -> Any:
    """A node of our own. No importer makes a language model's kernel, so this teaches ONNX's to."""
    if "PackedLinear" not in (stock := onnx_frontend._get_convert_map)():
        converter = types.SimpleNamespace(get_converter=lambda _: import_packed_linear)
        onnx_frontend._get_convert_map = lambda: stock() | {"PackedLinear": converter}
    return onnx.helper.make_node("PackedLinear", inputs, outputs, domain="quantfuzz", **layout)


def unpacking_nodes(packed: Any) -> list[Any]:
    """A packed layer in ONNX's own operators."""
    layout, (x, words, scales) = {a.name: a.i for a in packed.attribute}, packed.input
    k, bits, nodes = np.arange(layout["depth"]), layout["bits"], list[Any]()

    def add(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else add("Constant", value=array(x)) for x in inputs]
        name = f"{packed.output[0]}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(op, names, [name], **attributes))
        return name

    def array(values: Any) -> Any:
        return onnx.numpy_helper.from_array(np.array(values, "int64"))

    if not layout["transposed"]:
        words, scales = add("Transpose", words), add("Transpose", scales)
    words = add("Cast", add("Gather", words, k // (32 // bits)), to=onnx.TensorProto.INT64)
    shifted = add("Div", add("Add", words, 2**32), 2 ** (k % (32 // bits) * bits)[:, None])
    fields = add("Sub", add("Mod", shifted, 2**bits), 2 ** (bits - 1) - 1)
    scales = add("Gather", scales, k // layout["group"])
    weight = add("Mul", add("Cast", fields, to=layout["to"]), scales)
    return [*nodes, onnx.helper.make_node("MatMul", [x, weight], packed.output)]


def in_standard_nodes(model: Any) -> Any:
    """The model for ONNX Runtime."""
    standard = onnx.ModelProto.FromString(model.SerializeToString())
    del standard.graph.node[:]
    for x in model.graph.node:
        standard.graph.node.extend(unpacking_nodes(x) if x.op_type == "PackedLinear" else [x])
    return standard
