"""An ONNX file: its nodes, and its runs in ONNX Runtime."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import qf_onnx_advice
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper
from onnx_models import in_onnx, onnx_frameworks, tensors_of
from qf_inputs import Spec
from qf_onnx_branches import Listing
from qf_onnx_nodes import is_random, opaque, reads, subgraphs, substitute
from qf_store import (
    NUDGES,
    Arrays,
    BadInput,
    Part,
    Stored,
    attribute,
    is_plain,
    last_line,
    load,
    save,
)

# Protobuf's limit on a message, which ONNX Runtime and TVM's importers are each handed whole.
LARGEST = (1 << 31) - 1
# FLOAT to INT64, BOOL, FLOAT16, DOUBLE, UINT32 and UINT64: what ONNX Runtime returns as arrays.
PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
# The other types of real numbers, by their names in `ml_dtypes`.
NARROW_TYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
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


def typed(name: str, array: Any, symbols: Iterable[str | None] = ()) -> Any:
    narrow = [number for number, dtype in NARROW_TYPES.items() if dtype == array.dtype.name]
    element = narrow[0] if narrow else helper.np_dtype_to_tensor_dtype(array.dtype)
    shape = [symbol or size for size, symbol in itertools.zip_longest(array.shape, symbols)]
    return helper.make_tensor_value_info(name, element, shape)


def values_of(tensor: Any) -> Any:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = values_of(tensor.values), values_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        (dense.reshape(-1) if places.ndim == 1 else dense)[tuple(np.atleast_2d(places.T))] = values
        return dense
    array, narrow = numpy_helper.to_array(tensor), NARROW_TYPES.get(tensor.data_type)
    return array.astype("float32").astype(narrow) if narrow else array


def symbols(value: Any) -> list[str | None]:
    """The name of each symbolic size of a tensor, and None for each fixed one."""
    sizes = enumerate(value.type.tensor_type.shape.dim)
    return [None if is_fixed(d) else d.dim_param or f"{value.name}:{i}" for i, d in sizes]


def is_fixed(size: Any) -> bool:
    return bool(size.HasField("dim_value") and size.dim_value >= 0)


def flat(name: str, value: Any) -> Arrays:
    """A tensor under its name, the elements of a sequence, or nothing for an empty optional."""
    if isinstance(value, list):
        return {f"{name}[{at}]": element for at, element in enumerate(value)}
    return {} if value is None else {name: value}


class Model:
    folded, in_qdq = staticmethod(qf_onnx_advice.folded), staticmethod(qf_onnx_advice.in_qdq)

    def __init__(self, path: str, is_trusted: bool) -> None:
        self.model = read(path)
        self.graph = self.model.graph
        # A name that is not UTF-8 has an alias for all but TVM, which gets the file's own.
        self.aliases: dict[str, bytes] = {}
        substitute(self.graph, self._readable)
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        self.weights |= {tensor.values.name: tensor for tensor in self.graph.sparse_initializer}
        self.inputs = [value for value in self.graph.input if value.name not in self.weights]
        self.listing = Listing(self.weights, self._evaluate)
        self.feeds: Arrays = {}

    def _readable(self, name: str | bytes) -> str:
        if isinstance(name, str):
            return name
        self.aliases[alias := name.decode(errors="backslashreplace")] = name
        return alias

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
            tensor, element = value.type.tensor_type, value.type.tensor_type.elem_type
            if element not in {*PLAIN_TYPES, *NARROW_TYPES}:
                kind = helper.printable_type(value.type) if element else "no tensor"
                raise BadInput(f"its input {value.name} is {kind}; only real numbers can be fed")
            dtype = NARROW_TYPES.get(element) or helper.tensor_dtype_to_np_dtype(element).name
            sizes = [d.dim_value if is_fixed(d) else d.dim_param for d in tensor.shape.dim]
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

    def reach(self, earlier: list[Arrays], inputs: Arrays) -> None:
        self.feeds = inputs
        for node in self.graph.node:
            self.listing.add(node)

    def _is_composite(self, node: Any) -> bool:
        return bool(subgraphs(node)) or self._is_call(node)

    def _is_call(self, node: Any) -> bool:
        return any((f.domain, f.name) == (node.domain, node.op_type) for f in self.model.functions)

    def _model(self, nodes: list[Any], inputs: Iterable[Any], outputs: list[str]) -> Any:
        used = {*outputs, *(name for node in nodes for name in reads(node))}
        weights = {name: tensor for name, tensor in self.weights.items() if name in used}
        declared = {value.name: value for value in self.graph.input}
        # Before version 4 of the format, each initializer is an input too.
        listed = [declared[n] for n in weights if self.model.ir_version < 4 and n in declared]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(nodes, "part", [*inputs, *listed], results)
        for tensor in weights.values():
            is_dense = isinstance(tensor, onnx.TensorProto)
            (graph.initializer if is_dense else graph.sparse_initializer).append(tensor)
        return helper.make_model(
            graph,
            opset_imports=self.model.opset_import,
            ir_version=max(self.model.ir_version, 4 * (len(listed) < len(weights))),
            functions=self.model.functions if any(map(self._is_composite, nodes)) else [],
        )

    def _run(self, nodes: list[Any], feeds: Arrays, outputs: list[str], is_narrow: bool) -> Any:
        declared = [typed(name, array) for name, array in feeds.items()]
        return onnx_frameworks(self._model(nodes, declared, outputs), is_narrow)(*feeds.values())[0]

    def _evaluate(self, nodes: list[Any], name: str) -> Any:
        needed, front = {name}, []
        for node in reversed(nodes):
            if needed.intersection(filter(None, node.output)):
                needed.update(reads(node))
                front.append(node)
        return self._run(front[::-1], self.feeds, [name], is_narrow=False)[0]

    def _node(self, at: int, values: Arrays) -> dict[str, Any]:
        node = self.listing.nodes[at]
        sequences = [name for name in node.output if isinstance(values.get(name), list)]
        return {
            "op": node.op_type,
            "domain": node.domain,
            "name": node.name or node.output[0],
            "inputs": reads(node),
            "outputs": list(node.output),
            "elements": [element for name in sequences for element in flat(name, values[name])],
            "attributes": {
                f.name: attribute(helper.get_attribute_value(f)) for f in node.attribute
            },
            "composite": self._is_composite(node),
            "is_arbitrary": is_random(node, lambda name: bool(np.any(values.get(name)))),
            "opaque": None if self._is_call(node) else opaque(node),
            **self.listing.copies.get(at, {}),
        }

    def structure(self, results: Arrays, folder: str) -> dict[str, Any]:
        """The nodes, the outputs' names, and the tensors: these results, and the initializers."""
        values = {name: values_of(tensor) for name, tensor in self.weights.items()} | results
        arrays = {n: x for name, value in values.items() for n, x in flat(name, value).items()}
        opsets = [o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")]
        return {
            "nodes": [self._node(at, self.feeds | values) for at in range(len(self.listing.nodes))],
            "outputs": [name for v in self.graph.output for name in flat(v.name, values[v.name])],
            "tensors": {name: save(folder, x) for name, x in arrays.items() if is_plain(x)},
            "opset": max(opsets, default=None),
        }

    def describe(self, folder: str) -> dict[str, Any]:
        """The structure, with every tensor of a run in the framework."""
        nodes = self.listing.nodes
        inferred = onnx.shape_inference.infer_shapes(self._model(nodes, self.inputs, []))
        known = [*inferred.graph.value_info, *self.graph.output]
        types = {
            v.name: v.type.tensor_type.elem_type for v in known if v.type.tensor_type.elem_type
        }
        # Few TVMs can return a type of less than 16 bits that NumPy lacks.
        returnable = {0, onnx.TensorProto.BFLOAT16, *PLAIN_TYPES}
        names = [n for node in nodes for n in node.output if n and types.get(n, 0) in returnable]
        names = list(dict.fromkeys([value.name for value in self.graph.output] + names))
        is_narrow = any(types.get(name) in NARROW_TYPES for name in names)
        is_own_reference = True
        try:
            run = onnx_frameworks(self._model(nodes, self.inputs, names), is_narrow)
            try:
                results, is_own_reference = run(*self.feeds.values())
            except Exception as error:
                message = f"ONNX Runtime cannot run it on these inputs: {last_line(error)}"
                raise BadInput(message) from error
        finally:
            # ONNX's reference checks no types.
            if is_own_reference:
                run_checker(self.model, with_types=True)
        description = self.structure(dict(zip(names, results, strict=True)), folder)
        description["framework"] = "ONNX's reference" if is_own_reference else None
        if any(any(symbols(value)) for value in self.inputs):
            declared = [*self.inputs, *inferred.graph.value_info]
            description["symbolic"] = {value.name: symbols(value) for value in declared}
        return description

    def runner(self) -> Callable[[Arrays], list[Any]]:
        run = in_onnx(self.model)
        return lambda inputs: run(*inputs.values())

    def _as_in_file(self, model: Any) -> Any:
        if self.aliases:
            model = copy.deepcopy(model)
            substitute(model.graph, lambda name: self.aliases.get(name, name))
        return model

    def whole(self) -> Any:
        return self._as_in_file(self.model)

    def _sources(self, names: list[str], nodes: list[Any]) -> list[str]:
        """The tensors and sequences that hold these results."""
        made = {name for node in nodes for name in node.output}
        sequences = {name: name.rpartition("[")[0] for name in names if name not in made}
        return list(dict.fromkeys(sequences[n] if sequences.get(n) in made else n for n in names))

    def part(self, part: Part) -> Any:
        own = {value.name: value for value in self.inputs if part.symbolic}
        inputs = [
            own.get(n) or typed(n, x, part.symbolic.get(n, ())) for n, x in part.inputs.items()
        ]
        self.weights |= {n: numpy_helper.from_array(x, n) for n, x in part.constants.items()}
        nodes = [self.listing.nodes[at] for at in part.nodes]
        return self._as_in_file(self._model(nodes, inputs, self._sources(part.outputs, nodes)))

    def serialized(self, model: Any) -> bytes:
        return bytes(model.SerializeToString())

    def _replay(self, nodes: list[Any], step: dict[str, Any], more: Arrays) -> list[Any]:
        operands = step["operands"].items()
        feeds = {name: load(stored) for name, stored in operands if name not in self.weights} | more
        outputs = self._sources(step["results"], nodes)
        return tensors_of(self._run(nodes, feeds, outputs, step["is_narrow"]))

    def replay(self, step: dict[str, Any], folder: str) -> list[Stored]:
        nodes = [self.listing.nodes[at] for at in step["nodes"]]
        return [save(folder, array) for array in self._replay(nodes, step, {})]

    def nudged(self, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        *front, last = (self.listing.nodes[at] for at in step["nodes"])
        for position, factor in itertools.product(range(len(last.input)), NUDGES):
            operand = step["operands"].get(last.input[position])
            if operand and operand["dtype"].startswith("float"):
                node, scale = copy.deepcopy(last), load(operand)
                node.input[position] += " nudged"
                more = {node.input[position]: np.asarray(scale * factor, scale.dtype)}
                yield save(folder, self._replay([*front, node], step, more)[0])
