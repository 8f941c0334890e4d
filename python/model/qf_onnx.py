"""An ONNX file: its nodes, and its runs in ONNX Runtime."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper
from onnx_models import onnx_session
from qf_inputs import Spec
from qf_onnx_nodes import opaque, reads, subgraphs
from qf_store import (
    NUDGES,
    Arrays,
    BadInput,
    Stored,
    attribute,
    is_plain,
    last_line,
    load,
    save,
    save_widened,
)

# Protobuf's limit on a message, which ONNX Runtime and TVM's importers are each handed whole.
LARGEST = (1 << 31) - 1
# FLOAT to INT64, BOOL, FLOAT16, DOUBLE, UINT32 and UINT64: what ONNX Runtime returns as arrays.
PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
# The other number types that a weight may have, by their names in `ml_dtypes`.
NARROW_TYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
}


def read(path: str) -> Any:
    damaged = BadInput("it is truncated, or is not an ONNX model; copy or export it again")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise damaged from error
    if not model.graph.output or not model.opset_import:
        raise damaged
    folder = os.path.dirname(path)
    external = filter(external_data_helper.uses_external_data, model.graph.initializer)
    files = {external_data_helper.ExternalDataInfo(tensor).location for tensor in external}
    for file in files:
        if not os.path.isfile(os.path.join(folder, file)):
            raise BadInput(f"its external data file {file} is missing; put it beside the model")
    if sum(os.path.getsize(os.path.join(folder, file)) for file in files) > LARGEST:
        raise BadInput("with its external data it is past the limit of 2 GB")
    try:
        onnx.load_external_data_for_model(model, folder)
        for tensor in model.graph.initializer if files else []:
            numpy_helper.to_array(tensor)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(f"its external data is truncated or unusable: {error}") from error
    return model


def run_checker(model: Any, with_types: bool) -> None:
    """Refuses what ONNX's checker does, but for undeclared ends, which all of its users take."""
    if model.ir_version > onnx.IR_VERSION:
        return  # It is newer than this checker, and ONNX Runtime will say so.
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    whole.graph.name = "graph"
    # Shape inference would hold a made-up shape against the real one.
    if with_types:
        del whole.graph.output[:]
    for value in (*whole.graph.input, *whole.graph.output):
        if value.type.WhichOneof("value") in (None, "tensor_type"):
            value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or 1
            value.type.tensor_type.shape.SetInParent()
    try:
        onnx.checker.check_model(whole, full_check=with_types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise BadInput(f"ONNX's checker rejects it: {' '.join(str(error).split())}") from error


def typed(name: str, array: Any) -> Any:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def save_weight(folder: str, tensor: Any) -> Stored | None:
    array = numpy_helper.to_array(tensor)
    if tensor.data_type in NARROW_TYPES:
        return save_widened(folder, array, NARROW_TYPES[tensor.data_type])
    return save(folder, array) if is_plain(array) else None


def symbols(value: Any) -> list[str | None]:
    """The name of each symbolic size of a tensor, and None for each fixed one."""
    sizes = enumerate(value.type.tensor_type.shape.dim)
    return [None if d.dim_value > 0 else d.dim_param or f"{value.name}:{i}" for i, d in sizes]


class Model:
    def __init__(self, path: str, is_trusted: bool) -> None:
        self.model = read(path)
        self.graph = self.model.graph
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        self.inputs = [value for value in self.graph.input if value.name not in self.weights]

    def specs(self) -> list[Spec]:
        tables = {
            node.input[1]: self.weights[node.input[0]].dims[0]
            for node in self.graph.node
            if node.op_type == "Gather"
            and node.input[0] in self.weights
            and not any(field.i for field in node.attribute)
        }
        specs = []
        for value in self.inputs:
            tensor = value.type.tensor_type
            if tensor.elem_type not in PLAIN_TYPES:
                raise BadInput(f"its input {value.name} is not a tensor of a NumPy number type")
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
            sizes = [d.dim_value if d.dim_value > 0 else d.dim_param for d in tensor.shape.dim]
            shape = sizes if tensor.HasField("shape") else None
            specs.append(Spec(value.name, dtype, shape, tables.get(value.name, Spec.indices)))
        return specs

    def validate(self, samples: list[Arrays]) -> None:
        """Besides what the checker asks, axes that share a symbol must have one size."""
        run_checker(self.model, with_types=False)
        for inputs in samples:
            sizes: dict[str, int] = {}
            for value in self.inputs:
                axes = zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=False)
                for symbol, size in ((d.dim_param, size) for d, size in axes):
                    if symbol.isidentifier() and sizes.setdefault(symbol, size) != size:
                        raise BadInput(f"the inputs make {symbol} both {sizes[symbol]} and {size}")

    def fix_sizes(self, inputs: Arrays) -> None:
        for value in self.inputs:
            value.type.CopyFrom(typed(value.name, inputs[value.name]).type)

    def _part(self, nodes: list[Any], inputs: Iterable[Any], outputs: list[str]) -> Any:
        used = {*outputs, *(name for node in nodes for name in reads(node))}
        weights = [tensor for name, tensor in self.weights.items() if name in used]
        declared = {value.name: value for value in self.graph.input}
        # Before version 4 of the format, each initializer is an input too.
        listed = [
            declared[w.name] for w in weights if self.model.ir_version < 4 and w.name in declared
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_model(
            helper.make_graph(nodes, "part", [*inputs, *listed], results, weights),
            opset_imports=self.model.opset_import,
            ir_version=self.model.ir_version,
            functions=self.model.functions,
        )

    def structure(self, folder: str) -> dict[str, Any]:
        """The nodes, the outputs' names and the initializers."""
        functions = {(function.domain, function.name) for function in self.model.functions}
        nodes = [
            {
                "op": node.op_type,
                "domain": node.domain,
                "name": node.name or node.output[0],
                "inputs": reads(node),
                "outputs": list(node.output),
                "attributes": {
                    field.name: attribute(helper.get_attribute_value(field))
                    for field in node.attribute
                },
                "composite": bool(subgraphs(node)) or (node.domain, node.op_type) in functions,
                "opaque": None if (node.domain, node.op_type) in functions else opaque(node),
            }
            for node in self.graph.node
        ]
        weights = {name: save_weight(folder, tensor) for name, tensor in self.weights.items()}
        opsets = [o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")]
        return {
            "nodes": nodes,
            "outputs": [value.name for value in self.graph.output],
            "tensors": {name: stored for name, stored in weights.items() if stored},
            "opset": max(opsets, default=None),
        }

    def describe(self, inputs: Arrays, folder: str) -> dict[str, Any]:
        """The structure, with every tensor of a run in ONNX Runtime."""
        description = self.structure(folder)
        inferred = onnx.shape_inference.infer_shapes(self.model).graph.value_info
        exotic = {v.name for v in inferred if v.type.tensor_type.elem_type not in {0, *PLAIN_TYPES}}
        names = [name for node in self.graph.node for name in node.output if name]
        names = list(dict.fromkeys(description["outputs"] + [n for n in names if n not in exotic]))
        try:
            runner = onnx_session(self._part(list(self.graph.node), self.inputs, names))
        except Exception:
            run_checker(self.model, with_types=True)
            raise
        try:
            values = dict(zip(names, runner.run(None, inputs), strict=True))
        except Exception as error:
            message = f"ONNX Runtime cannot run it on these inputs: {last_line(error)}"
            raise BadInput(message) from error
        stored = {name: save(folder, value) for name, value in values.items() if is_plain(value)}
        description["tensors"].update(stored)
        if any(any(symbols(value)) for value in self.inputs):
            description["symbolic"] = {v.name: symbols(v) for v in [*self.inputs, *inferred]}
        return description

    def outputs(self, samples: list[Arrays]) -> Iterator[list[Any]]:
        runner = onnx_session(self.model)
        return (runner.run(None, inputs) for inputs in samples)

    def returning(self, inputs: Arrays, outputs: list[str] | None) -> Any:
        """The model as it is, or the part of it that computes `outputs`."""
        if outputs is None:
            return self.model
        needed, nodes = set(outputs), []
        for node in reversed(self.graph.node):
            if needed.intersection(filter(None, node.output)):
                needed.update(reads(node))
                nodes.append(node)
        return self._part(nodes[::-1], self.inputs, outputs)

    def _run(self, nodes: list[Any], step: dict[str, Any], more: Arrays) -> Any:
        operands = step["operands"].items()
        feeds = {name: load(stored) for name, stored in operands if name not in self.weights} | more
        declared = [typed(name, array) for name, array in feeds.items()]
        return onnx_session(self._part(nodes, declared, step["results"])).run(None, feeds)

    def replay(self, inputs: Arrays, step: dict[str, Any], folder: str) -> list[Stored]:
        nodes = [self.graph.node[at] for at in step["nodes"]]
        return [save(folder, array) for array in self._run(nodes, step, {})]

    def nudged(self, inputs: Arrays, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        *front, last = (self.graph.node[at] for at in step["nodes"])
        for position, factor in itertools.product(range(len(last.input)), NUDGES):
            operand = step["operands"].get(last.input[position])
            if operand and operand["dtype"].startswith("float"):
                node, scale = onnx.NodeProto(), load(operand)
                node.CopyFrom(last)
                node.input[position] += " nudged"
                more = {node.input[position]: np.asarray(scale * factor, scale.dtype)}
                yield save(folder, self._run([*front, node], step, more)[0])
