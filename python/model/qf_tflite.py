"""A TFLite file: its operators, and its runs in LiteRT."""

from __future__ import annotations

import copy
import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from qf_inputs import Spec
from qf_store import DTYPES, NUDGES, Arrays, BadInput, Stored, attribute, last_line, load, save
from tflite_models import in_litert, lite_bytes


def words(enum: type) -> dict[int, str]:
    return {number: word for word, number in vars(enum).items() if word.isupper()}


OPERATORS, TYPES = words(schema.BuiltinOperator), words(schema.TensorType)
ENUMS = {
    "padding": words(schema.Padding),
    "fusedActivationFunction": words(schema.ActivationFunctionType),
    "mode": words(schema.MirrorPadMode),
}
# These run subgraphs, or keep state between operators.
COMPOSITE = {"IF", "WHILE", "CALL", "CALL_ONCE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE"}


def listed(numbers: Any) -> list[int]:
    return [] if numbers is None else [int(number) for number in numbers]


def dtype_of(tensor: Any) -> str:
    return TYPES.get(tensor.type, "unknown").lower()


def quantization(tensor: Any) -> dict[str, Any] | None:
    """The element type of a quantized tensor, as a case writes it."""
    qparams = tensor.quantization
    scales = None if qparams is None else qparams.scale
    if scales is None or not len(scales) or "int" not in dtype_of(tensor):
        return None
    scales, zeros = attribute(np.asarray(qparams.scale).tolist()), listed(qparams.zeroPoint)
    element = {"dtype": dtype_of(tensor), "scale": scales, "zero_point": zeros}
    axis = qparams.quantizedDimension
    has_one_channel = axis > 0 and listed(tensor.shape)[axis : axis + 1] == [1]
    return {**element, "axis": axis} if len(scales) > 1 or has_one_channel else element


def read(content: bytes) -> Any:
    if content[4:8] != b"TFL3":
        raise BadInput("it is not a TFLite model: it lacks the identifier TFL3")
    try:
        model = schema.ModelT.InitFromPackedBuf(content)
        graph = model.subgraphs[0]
        for buffer in model.buffers:
            if buffer.offset > 1:  # A large model keeps its weights after the flatbuffer.
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        operands = [x for op in graph.operators or [] for x in (op.inputs, op.outputs)]
        for indices in [graph.inputs, graph.outputs, *operands]:
            for at in listed(indices):
                model.buffers[graph.tensors[at].buffer]
        for operator in graph.operators or []:
            model.operatorCodes[operator.opcodeIndex]
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise BadInput("it is truncated or damaged; copy or convert it again") from error
    return model


def opaque(operator: Any, inputs: list[str], attributes: dict[str, Any]) -> dict[str, Any]:
    """The operator as `src/ir/ops/opaque` holds it."""
    table = type(operator.builtinOptions).__name__ if operator.builtinOptions else ""
    return {
        "overload": table.removesuffix("OptionsT"),
        "arguments": [{"tensor": name} if name else None for name in inputs],
        "attributes": attributes,
    }


def sizes(tensor: Any) -> list[int | str]:
    """An input's shape. A batch of one stays, so that a longer one is taken as so many samples."""
    shape, signature = listed(tensor.shape), listed(tensor.shapeSignature)
    if not signature or (shape[0] == 1 and shape[1:] == signature[1:]):
        return [*shape]
    return [size if size >= 0 else "open" for size in signature]


class Model:
    # TVM's importer does not read which sizes a file leaves symbolic.
    is_imported_with_sizes = True

    def __init__(self, path: str, is_trusted: bool) -> None:
        with open(path, "rb") as file:
            self.content = file.read()
        self.model = read(self.content)
        self.graph = self.model.subgraphs[0]
        self.operators = self.graph.operators or []
        self.fixed: dict[str, list[int | str]] = {}
        # A file may leave names out, or repeat them.
        given = [(tensor.name or b"").decode(errors="replace") for tensor in self.graph.tensors]
        counts = Counter(given)
        self.names = [x if x and counts[x] == 1 else f"{x}#{at}" for at, x in enumerate(given)]
        self.indices = {name: at for at, name in enumerate(self.names)}
        others = [each for each in self.model.signatureDefs or [] if each.subgraphIndex]
        keys = [(each.signatureKey or b"").decode(errors="replace") for each in others]
        self.left_out = [f"the signature {key}" for key in keys]

    def _named(self, indices: Any) -> list[str]:
        return [self.names[at] if at >= 0 else "" for at in listed(indices)]

    def _tensor(self, name: str) -> Any:
        return self.graph.tensors[self.indices[name]]

    def _data(self, name: str) -> Any:
        data = self.model.buffers[self._tensor(name).buffer].data
        return data if data is not None and len(data) else None

    def _save(self, folder: str, name: str, array: Any) -> Stored:
        return save(folder, array, quantization(self._tensor(name)))

    def specs(self) -> list[Spec]:
        specs = []
        for name in self._named(self.graph.inputs):
            tensor = self._tensor(name)
            if dtype_of(tensor) not in DTYPES:
                raise BadInput(f"its input {name} is not a tensor of a NumPy number type")
            shape = self.fixed.get(name) or sizes(tensor)
            specs.append(Spec(name, dtype_of(tensor), shape, usual=listed(tensor.shape)))
        return specs

    def validate(self, samples: list[Arrays]) -> None:
        """LiteRT would let an operator read the memory of a result that comes only later."""
        later = {at for operator in self.operators for at in listed(operator.outputs)}
        later -= {at for at, tensor in enumerate(self.graph.tensors) if tensor.isVariable}
        for operator in self.operators:
            for name in self._named(sorted(later.intersection(listed(operator.inputs)))):
                raise BadInput(f"its operators are out of order: {name} is read before it is made")
            later.difference_update(listed(operator.outputs))

    def fix_sizes(self, inputs: Arrays) -> None:
        self.fixed = {name: list(array.shape) for name, array in inputs.items()}

    def _part(self, operators: list[Any], inputs: list[str], outputs: list[str]) -> bytes:
        model, graph = copy.copy(self.model), copy.copy(self.graph)
        model.subgraphs, model.signatureDefs = [graph, *model.subgraphs[1:]], None
        graph.operators = operators
        graph.inputs = [self.indices[name] for name in inputs]
        graph.outputs = [self.indices[name] for name in outputs]
        return lite_bytes(model)

    def _node(self, operator: Any) -> dict[str, Any]:
        code = self.model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        op = (code.customCode or b"").decode(errors="replace") or OPERATORS.get(number, str(number))
        options = operator.builtinOptions or operator.builtinOptions2
        attributes = {}
        for option, value in vars(options).items() if options else []:
            value = value.tolist() if isinstance(value, np.ndarray) else value
            attributes[option] = ENUMS[option].get(value) if option in ENUMS else attribute(value)
        inputs, outputs = self._named(operator.inputs), self._named(operator.outputs)
        is_data = not (op in COMPOSITE or code.customCode or operator.builtinOptions2)
        return {
            "op": op,
            "name": outputs[0] if outputs else op,
            "inputs": inputs,
            "outputs": outputs,
            "attributes": attributes,
            "composite": op in COMPOSITE,
            "opaque": opaque(operator, inputs, attributes) if is_data else None,
        }

    def describe(self, inputs: Arrays, folder: str) -> dict[str, Any]:
        """The operators, the constants, and every tensor of a run in LiteRT."""
        nodes, outputs = list(map(self._node, self.operators)), self._named(self.graph.outputs)
        names = dict.fromkeys(outputs + [name for node in nodes for name in node["outputs"]])
        results = [name for name in names if name and dtype_of(self._tensor(name)) in DTYPES]
        try:
            values = in_litert(self._part(self.operators, list(inputs), results))(*inputs.values())
        except (RuntimeError, ValueError) as error:
            raise BadInput(f"LiteRT cannot run it on these inputs: {last_line(error)}") from error
        arrays = {**inputs, **dict(zip(results, values, strict=True))}
        for name, tensor in zip(self.names, self.graph.tensors, strict=True):
            data, dtype, shape = self._data(name), dtype_of(tensor), listed(tensor.shape)
            is_dense = data is not None and dtype in DTYPES and tensor.sparsity is None
            if is_dense and len(data) == np.dtype(dtype).itemsize * np.prod(shape):
                arrays.setdefault(name, np.frombuffer(data, dtype).reshape(shape))
        tensors = {name: self._save(folder, name, array) for name, array in arrays.items()}
        return {"nodes": nodes, "outputs": outputs, "tensors": tensors, "opset": None}

    def outputs(self, samples: list[Arrays]) -> Iterator[list[Any]]:
        runner = in_litert(self.content)
        return (runner(*inputs.values()) for inputs in samples)

    def returning(self, inputs: Arrays, outputs: list[str] | None) -> bytes:
        """The file as it is, or the part of it that computes `outputs`."""
        if outputs is None:
            return self.content
        needed, operators = set(outputs), []
        for operator in reversed(self.operators):
            results = self._named(operator.outputs)
            # An operator without results is there for the state that it sets.
            if not results or needed.intersection(filter(None, results)):
                needed.update(self._named(operator.inputs))
                operators.append(operator)
        return self._part(operators[::-1], list(inputs), outputs)

    def replay(self, inputs: Arrays, step: dict[str, Any], folder: str) -> list[Stored]:
        operands = step["operands"].items()
        feeds = {name: load(stored) for name, stored in operands if self._data(name) is None}
        operators = [self.operators[at] for at in step["nodes"]]
        values = in_litert(self._part(operators, list(feeds), step["results"]))(*feeds.values())
        return [self._save(folder, *pair) for pair in zip(step["results"], values, strict=True)]

    def nudged(self, inputs: Arrays, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        qparams = self._tensor(step["results"][0]).quantization
        scale = np.asarray(qparams.scale)
        for factor in NUDGES:
            qparams.scale = scale * factor
            yield self.replay(inputs, step, folder)[0]
