"""Writes a model as the few statements that build it with its framework's own helpers."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

WIDTH = 96
# The enum of each field of TFLite's schema that has one.
ENUMS = {
    "type": "TensorType",
    "outputType": "TensorType",
    "builtinCode": "BuiltinOperator",
    "builtinOptionsType": "BuiltinOptions",
    "padding": "Padding",
    "fusedActivationFunction": "ActivationFunctionType",
}


def literal(value: Any) -> str:
    if isinstance(value, bytes | str):
        return json.dumps(value.decode() if isinstance(value, bytes) else value)
    if isinstance(value, list | np.ndarray) and np.ndim(value):
        return f"[{', '.join(map(literal, value))}]"
    number = str(np.float32(value)) if type(value) is float else str(value)
    return f'float("{number}")' if number in ("inf", "-inf", "nan") else number


def array(value: Any) -> str:
    return f'np.array({literal(value)}, "{value.dtype}")'


def listed(name: str, items: Iterable[str]) -> str:
    items = list(items)
    line = f"{name} = [{', '.join(items)}]"
    lines = "".join(f"    {item},\n" for item in items)
    return line if len(line) <= WIDTH or len(items) == 1 else f"{name} = [\n{lines}]"


def spell_onnx(model: Any) -> dict[str, list[str]]:
    from onnx import TensorProto, helper, numpy_helper

    def attribute(own: Any) -> str:
        value = helper.get_attribute_value(own)
        return f", {own.name}={constant(value) if own.HasField('t') else literal(value)}"

    def node(own: Any) -> str:
        ends = ", ".join(map(literal, (own.op_type, list(own.input), list(own.output))))
        domain = f", domain={literal(own.domain)}" if own.domain else ""
        return f"helper.make_node({ends}{domain}{''.join(map(attribute, own.attribute))})"

    def dtype(number: int) -> str:
        return f"TensorProto.{TensorProto.DataType.Name(number)}"

    def described(own: Any) -> str:
        ty = own.type.tensor_type
        sizes = [size.dim_param or size.dim_value or None for size in ty.shape.dim]
        arguments = f"{literal(own.name)}, {dtype(ty.elem_type)}, {literal(sizes)}"
        return f"helper.make_tensor_value_info({arguments})"

    def constant(own: Any) -> str:
        values = numpy_helper.to_array(own).ravel()
        shape = f"{dtype(own.data_type)}, {list(own.dims)}"
        return f"helper.make_tensor({literal(own.name)}, {shape}, {literal(values)})"

    graph = model.graph
    opsets = (f"helper.make_opsetid({literal(o.domain)}, {o.version})" for o in model.opset_import)
    constants = ", constants" if graph.initializer else ""
    statements = [
        listed("nodes", map(node, graph.node)),
        listed("inputs", map(described, graph.input)),
        listed("outputs", map(described, graph.output)),
        *([listed("constants", map(constant, graph.initializer))] if constants else []),
        f'graph = helper.make_graph(nodes, "test", inputs, outputs{constants})',
        f"model = helper.make_model(graph, opset_imports=[{', '.join(opsets)}])",
    ]
    return {"imports": ["from onnx import TensorProto, helper"], "statements": statements}


def spell_tflite(data: bytes) -> dict[str, list[str]]:
    from ai_edge_litert import schema_py_generated as schema

    def field(name: str, value: Any) -> str:
        if name in ENUMS:
            names = {number: word for word, number in vars(getattr(schema, ENUMS[name])).items()}
            return f"schema.{ENUMS[name]}.{names[value]}"
        return table(value) if hasattr(value, "Pack") else literal(value)

    def table(own: Any) -> str:
        defaults = vars(type(own)())
        chosen = ((n, v) for n, v in vars(own).items() if not np.array_equal(v, defaults[n]))
        return f"schema.{type(own).__name__}({', '.join(f'{n}={field(n, v)}' for n, v in chosen)})"

    model = schema.ModelT.InitFromPackedBuf(data, 0)
    graph, buffers = model.subgraphs[0], ["schema.BufferT()"]
    for tensor in graph.tensors:
        stored, tensor.buffer = model.buffers[tensor.buffer].data, 0
        if np.array_equal(tensor.shapeSignature, tensor.shape):
            tensor.shapeSignature = None
        if stored is not None:
            values = stored.view(field("type", tensor.type).rpartition(".")[2].lower())
            tensor.buffer = len(buffers)
            buffers.append(f'schema.BufferT({array(values)}.view("uint8"))')
    ends = f"{literal(graph.inputs)}, {literal(graph.outputs)}"
    statements = [
        listed("tensors", map(table, graph.tensors)),
        listed("buffers", buffers),
        listed("codes", map(table, model.operatorCodes)),
        listed("operators", map(table, graph.operators)),
        f"graph, builder = schema.SubGraphT(tensors, {ends}, operators), flatbuffers.Builder()",
        'builder.Finish(schema.ModelT(3, codes, [graph], buffers=buffers).Pack(builder), b"TFL3")',
        "model = bytes(builder.Output())",
    ]
    imports = ["from ai_edge_litert import schema_py_generated as schema"]
    return {"imports": imports, "statements": statements}
