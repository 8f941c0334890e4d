"""A TFLite file: its operators, and its runs in LiteRT."""

from __future__ import annotations

import copy
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from qf_inputs import Spec
from qf_store import (
    DTYPES,
    NUDGES,
    Arrays,
    BadInput,
    Part,
    Stored,
    attribute,
    last_line,
    load,
    save,
)
from qf_tflite_bytes import listed, packed
from tflite_models import in_litert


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
RANDOM = {"RANDOM_UNIFORM", "RANDOM_UNIFORM_INT", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="backslashreplace")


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
        self.fixed: dict[str, list[int | str]] = {}
        self.signatures = {text(each.signatureKey): each for each in self.model.signatureDefs or []}
        self.calls: list[Arrays] = []
        # For the position of an IF: how many operators its copy has, and their results.
        self.copies: dict[int, dict[str, Any]] = {}
        self._hold(0)

    def _hold(self, subgraph: int) -> None:
        self.subgraph, self.graph = subgraph, copy.copy(self.model.subgraphs[subgraph])
        self.operators = self.graph.operators = self.graph.operators or []
        self.graph.tensors = list(self.graph.tensors)
        # A file may leave names out, or repeat them.
        given = [text(tensor.name) for tensor in self.graph.tensors]
        counts = Counter(given)
        self.names = [x if x and counts[x] == 1 else f"{x}#{at}" for at, x in enumerate(given)]
        self.indices = {name: at for at, name in enumerate(self.names)}

    def enter(self, key: str) -> None:
        """TVM imports only the first subgraph, so that of this signature takes its place."""
        if key not in self.signatures:
            raise BadInput(
                f"it has no signature {key}, only: {', '.join(self.signatures) or 'none'}"
            )
        if self.signatures[key].subgraphIndex:
            self._hold(self.signatures[key].subgraphIndex)
            self.content = packed(self.model, self.graph, {})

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
        specs, own = [], [s for s in self.signatures.values() if s.subgraphIndex == self.subgraph]
        aliases = {self.names[x.tensorIndex]: text(x.name) for s in own for x in s.inputs or []}
        for name in self._named(self.graph.inputs):
            tensor = self._tensor(name)
            if dtype_of(tensor) not in DTYPES:
                raise BadInput(
                    f"its input {name} is {dtype_of(tensor)}; only real numbers can be fed"
                )
            shape = self.fixed.get(name) or sizes(tensor)
            usual, alias = listed(tensor.shape), aliases.get(name)
            specs.append(Spec(name, dtype_of(tensor), shape, usual=usual, alias=alias))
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

    def _file(
        self, operators: list[Any], inputs: Iterable[str], outputs: list[str], constants: Arrays
    ) -> bytes:
        graph = copy.copy(self.graph)
        graph.operators = operators
        graph.inputs = [self.indices[name] for name in inputs]
        graph.outputs = [self.indices[name] for name in outputs]
        return packed(self.model, graph, {self.indices[name]: x for name, x in constants.items()})

    def _op(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return text(code.customCode) or OPERATORS.get(number, str(number))

    def _values(self, names: list[str], calls: list[Arrays]) -> Arrays:
        """These tensors at the end of the last of the calls."""
        try:
            run = in_litert(self._file(self.operators, calls[0], names, {}))
            values = [run(*inputs.values()) for inputs in calls][-1]
        except (RuntimeError, ValueError) as error:
            raise BadInput(f"LiteRT cannot run it on these inputs: {last_line(error)}") from error
        return dict(zip(names, values, strict=True))

    def reach(self, earlier: list[Arrays], inputs: Arrays) -> None:
        self.calls, self.operators = [*earlier, inputs], []
        for operator in self.graph.operators:
            self._add(operator)

    def _add(self, operator: Any) -> None:
        """TVM returns no tensor from inside a branch, so an IF follows a copy of what it runs."""
        start = len(self.operators)
        if self._op(operator) == "IF":
            [condition] = self._values(self._named(operator.inputs[:1]), self.calls).values()
            options = operator.builtinOptions
            taken = options.thenSubgraphIndex if condition.any() else options.elseSubgraphIndex
            branch = self.model.subgraphs[taken]
            # The copy would make each write a second time.
            if not any(x.isVariable or dtype_of(x) == "resource" for x in branch.tensors):
                forwards = self._inline(branch, operator)
                inner = len(self.operators) - start
                self.copies[len(self.operators)] = {"inner": inner, "forwards": forwards}
        self.operators.append(operator)

    def _inline(self, branch: Any, caller: Any) -> list[str]:
        indices = dict(zip(listed(branch.inputs), listed(caller.inputs)[1:], strict=True))
        for at, tensor in enumerate(map(copy.copy, branch.tensors)):
            if at not in indices:
                name = f"{self._named(caller.outputs)[0]}/{text(tensor.name)}#{len(self.names)}"
                tensor.name, indices[at] = name.encode(), len(self.names)
                self.indices[name] = indices[at]
                self.names.append(name)
                self.graph.tensors.append(tensor)
        for operator in map(copy.copy, branch.operators or []):
            operator.inputs = [indices.get(at, -1) for at in listed(operator.inputs)]
            operator.outputs = [indices[at] for at in listed(operator.outputs)]
            self._add(operator)
        return self._named([indices[at] for at in listed(branch.outputs)])

    def _node(self, at: int, operator: Any) -> dict[str, Any]:
        op, options = self._op(operator), operator.builtinOptions or operator.builtinOptions2
        attributes = {}
        for option, value in vars(options).items() if options else []:
            value = value.tolist() if isinstance(value, np.ndarray) else value
            attributes[option] = ENUMS[option].get(value) if option in ENUMS else attribute(value)
        inputs = self._named(operator.inputs)
        # An operator without results gets a name for its effect, which later ones come after.
        outputs = self._named(operator.outputs) or [f"{op}#{at}"]
        is_builtin = op in OPERATORS.values() and not operator.builtinOptions2
        has_state = any(self._tensor(name).isVariable for name in inputs if name)
        is_data = is_builtin and op not in COMPOSITE and not has_state
        return {
            "op": op,
            "name": outputs[0],
            "inputs": inputs,
            "outputs": outputs,
            "attributes": attributes,
            "composite": op in COMPOSITE,
            "is_arbitrary": op in RANDOM,
            "opaque": opaque(operator, inputs, attributes) if is_data else None,
            **self.copies.get(at, {}),
        }

    def _resources(self, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Orders each use of a resource after its writes, and gives the reads of earlier calls'."""
        handles = [node for node in nodes if node["op"] in ("VAR_HANDLE", "HASHTABLE")]
        keys = {node["name"]: str(node["attributes"]) for node in handles}
        setup = [node["name"] for node in nodes if node["op"] == "CALL_ONCE"]
        writes: dict[str, list[str]] = {key: [] for key in keys.values()}
        reads: dict[str, list[str]] = {key: [] for key in keys.values()}
        state = []
        for at, node in enumerate(nodes):
            for key in (keys[name] for name in node["inputs"] if name in keys):
                node["after"] = setup + writes[key]
                if node["op"] == "ASSIGN_VARIABLE":
                    state += [{"name": name, "writers": [at]} for name in reads.pop(key, [])]
                    writes[key].append(node["name"])
                elif key in reads:
                    reads[key].append(node["name"])
        return state

    def _variables(self, names: list[str]) -> Arrays:
        """These variable tensors at the start of the last call. They begin as real zeros."""
        if names and self.calls[:-1]:
            return self._values(names, self.calls[:-1])
        tensors = {name: self._tensor(name) for name in names}
        zeros = {n: (quantization(x) or {}).get("zero_point", [0])[0] for n, x in tensors.items()}
        return {n: np.full(listed(x.shape), zeros[n], dtype_of(x)) for n, x in tensors.items()}

    def describe(self, folder: str) -> dict[str, Any]:
        """The operators, the constants, and every tensor of a run in LiteRT."""
        nodes = [self._node(at, operator) for at, operator in enumerate(self.operators)]
        outputs = self._named(self.graph.outputs)
        made = [name for operator in self.operators for name in self._named(operator.outputs)]
        names = [
            n for n in dict.fromkeys(outputs + made) if n and dtype_of(self._tensor(n)) in DTYPES
        ]
        reads = [(name, at) for at, node in enumerate(nodes) for name in node["inputs"] if name]
        writers = {name: at for name, at in reads[::-1] if self._tensor(name).isVariable}
        arrays = self.calls[-1] | self._values(names, self.calls) | self._variables(list(writers))
        for name, tensor in zip(self.names, self.graph.tensors, strict=True):
            data, dtype, shape = self._data(name), dtype_of(tensor), listed(tensor.shape)
            is_dense = data is not None and dtype in DTYPES and tensor.sparsity is None
            if is_dense and len(data) == np.dtype(dtype).itemsize * np.prod(shape):
                arrays.setdefault(name, np.frombuffer(data, dtype).reshape(shape))
        # To TVM a variable tensor is no value that it could return.
        variables = [{"name": n, "writers": [at], "is_hidden": True} for n, at in writers.items()]
        others = {s.subgraphIndex: key for key, s in self.signatures.items() if s.subgraphIndex}
        return {
            "nodes": nodes,
            "outputs": outputs,
            "tensors": {name: self._save(folder, name, array) for name, array in arrays.items()},
            "state": self._resources(nodes) + variables,
            "signatures": list(others.values()),
        }

    def runner(self) -> Callable[[Arrays], list[Any]]:
        run = in_litert(self.content)
        return lambda inputs: run(*inputs.values())

    def whole(self) -> bytes:
        return self.content

    def part(self, part: Part) -> bytes:
        operators = [self.operators[at] for at in part.nodes]
        return self._file(operators, part.inputs, part.outputs, part.constants)

    def serialized(self, content: bytes) -> bytes:
        return content

    def replay(self, step: dict[str, Any], folder: str) -> list[Stored]:
        operands = step["operands"].items()
        feeds = {name: load(stored) for name, stored in operands if self._data(name) is None}
        operators = [self.operators[at] for at in step["nodes"]]
        values = in_litert(self._file(operators, feeds, step["results"], {}))(*feeds.values())
        return [self._save(folder, *pair) for pair in zip(step["results"], values, strict=True)]

    def nudged(self, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        qparams = self._tensor(step["results"][0]).quantization
        scale = np.asarray(qparams.scale)
        for factor in NUDGES:
            qparams.scale = scale * factor
            yield self.replay(step, folder)[0]
