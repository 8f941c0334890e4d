"""Small quantized ONNX models in memory, each with an input."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BLOCKS = {
    "conv": ["Conv", "Relu"],
    "pooled": ["Conv", "MaxPool"],
    "residual": ["Conv", "Add"],
    "dense": ["MatMul", "Relu"],
    "gated": ["MatMul", "Sigmoid"],
}


def qdq_model(block, seed=0):
    """Each operator of the block stands between a dequantize and a quantize."""
    random, nodes, weights = np.random.RandomState(seed), [], []
    width = 4 + seed % 7
    shape = [2, width] if "MatMul" in BLOCKS[block] else [1, width, 8, 8]

    def constant(value, dtype):
        weights.append(numpy_helper.from_array(np.array(value, dtype), f"c{len(weights)}"))
        return weights[-1].name

    def node(op, *inputs, **attributes):
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def quantized(x):
        qparams = constant(random.uniform(0.03, 0.06), "float32"), constant(128, "uint8")
        return node("DequantizeLinear", node("QuantizeLinear", x, *qparams), *qparams)

    def weight(*sizes):
        values = constant(random.randint(-127, 128, sizes), "int8")
        return node("DequantizeLinear", values, constant(0.002, "float32"), constant(0, "int8"))

    x = first = quantized("x")
    for op in BLOCKS[block]:
        if op == "Conv":
            x = node(op, x, weight(width, width, 3, 3), pads=[1] * 4)
        elif op == "MatMul":
            x = node(op, x, weight(width, width))
        elif op == "MaxPool":
            x = node(op, x, kernel_shape=[3, 3], pads=[1] * 4)
        else:
            x = node(op, x, first) if op == "Add" else node(op, x)
        x = quantized(x)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", x)]
    graph = helper.make_graph(nodes, block, *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return model, random.standard_normal(shape).astype("float32")
