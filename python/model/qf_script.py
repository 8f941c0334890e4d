"""A TorchScript file."""

from __future__ import annotations

import io
import re
from typing import Any

import torch
from qf_inputs import Spec
from qf_store import BadInput, Part, last_line
from qf_torch import TorchModel, members, refusal
from qf_trace import Ref, Trace, Untraceable
from torch_files import as_tensor, check_script


def evaluate(trace: Trace, node: Any, values: list[Any]) -> list[Any]:
    """The values of a node's outputs."""
    kind, outputs = node.kind(), list(node.outputs())
    # The graph's own names for values change each time that it is inlined.
    modules = re.findall(r"([^.]+)\(", node.getModuleHierarchy())
    name = ".".join([*modules, kind.partition("::")[2]])
    if kind == "prim::Constant":
        return [trace.hold(name, node.output().toIValue())]
    if kind == "prim::GetAttr":
        name = ".".join([*modules, node.s("name")])
        return [trace.attribute(name, getattr(values[0], node.s("name")))]
    if kind in ("prim::ListConstruct", "prim::TupleConstruct"):
        return [values]
    if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
        return list(values[0])
    if kind in ("prim::TupleIndex", "aten::__getitem__"):
        return [values[0][values[1]]]
    if kind == "prim::unchecked_cast":
        return values
    if kind == "prim::Uninitialized":
        return [None]
    if kind == "prim::DictConstruct":
        return [dict(zip(values[::2], values[1::2], strict=True))]
    if node.schema() == "(no schema)" or kind == "aten::append":
        raise Untraceable
    namespace, operator = kind.split("::")
    overloads = getattr(getattr(torch.ops, namespace), operator)
    overload = torch._C.parse_schema(node.schema()).overload_name or "default"
    result = trace.call(name, getattr(overloads, overload), values, {})
    return [result] if len(outputs) == 1 else list(result or [])


def copied(graph: Any, value: Any, dequantizes: bool) -> Any:
    """A copy of `value`, taken before a later operator can overwrite it."""
    if dequantizes:
        copy = graph.create("aten::dequantize", [value])
    else:
        with graph.insert_point_guard(next(iter(graph.nodes()))):
            copy = graph.create("aten::clone", [value, graph.insertConstant(None)])
    if value.node().kind() == "prim::Param":
        return graph.appendNode(copy).output()
    return copy.insertAfter(value.node()).output()


def quantizing(values: Any, like: Any) -> Any:
    """A graph from quantized values to a tensor with the qparams of `like`."""
    scale, zero = like.q_scale(), like.q_zero_point()

    def quantized(q: Any) -> Any:
        return torch.quantize_per_tensor((q.float() - zero) * scale, scale, zero, like.dtype)

    return torch.jit.trace(quantized, values, check_trace=False).graph


class Model(TorchModel):
    def __init__(self, path: str, is_trusted: bool) -> None:
        files = members(path)
        if "archive_format" in files:
            raise BadInput("it is from torch.export.save; give it the extension .pt2")
        if "constants.pkl" not in files:
            raise BadInput(
                "it is a state_dict or another pickle from torch.save, which holds no graph; "
                "save the model with torch.jit.save(torch.jit.trace(model, inputs), file)"
            )
        try:
            if not is_trusted:
                check_script(path)
        except PermissionError as error:
            raise refusal(error) from error
        if "fbgemm" in torch.backends.quantized.supported_engines:
            torch.backends.quantized.engine = "fbgemm"
        try:
            with open(path, "rb") as file:
                self.module = torch.jit.load(file, map_location="cpu").eval()
        except RuntimeError as error:
            message = f"PyTorch {torch.__version__} cannot load it: {last_line(error)}"
            raise BadInput(message) from error
        if not hasattr(self.module, "forward"):
            raise BadInput("it has no method forward, which is what TVM imports")
        methods = [name for name in self.module._c._method_names() if not name.startswith("_")]
        self.left_out = [f"the method {name}" for name in methods if name != "forward"]
        self.graph = self.module.inlined_graph
        # The value in that graph of each tensor of the trace.
        self.values: dict[str, Any] = {}
        # The node of each call in the outermost block.
        self.makers: dict[int, Any] = {}

    def specs(self) -> list[Spec]:
        arguments = self.module.forward.schema.arguments[1:]
        needed = [argument for argument in arguments if not argument.has_default_value()]
        for argument in needed:
            if argument.type.kind() != "TensorType":
                raise BadInput(f"its input {argument.name} is {argument.type}, not a tensor")
        return [Spec(argument.name) for argument in needed]

    def walk(self, trace: Trace, root: Any, inputs: list[Ref]) -> list[str]:
        defaults = [
            a.default_value for a in self.module.forward.schema.arguments[1 + len(inputs) :]
        ]
        known: dict[int, Any] = {}

        def bind(values: Any, results: list[Any], is_outermost: bool) -> None:
            for value, result in zip(values, results, strict=True):
                known[value.unique()] = result
                # The graph cannot return a value from inside a branch.
                if isinstance(result, Ref) and is_outermost:
                    self.values.setdefault(result.name, value)

        def follow(block: Any) -> list[Any]:
            for node in block.nodes():
                values, first = [known[v.unique()] for v in node.inputs()], len(trace.calls)
                if node.kind() == "prim::If":
                    # A condition on the data has ended the trace before it gets here.
                    results = follow(list(node.blocks())[not values[0]])
                else:
                    results = evaluate(trace, node, values)
                bind(node.outputs(), results, block is self.graph)
                self.makers.update(dict.fromkeys(range(first, len(trace.calls)), node))
            return [known[value.unique()] for value in block.outputs()]

        bind(self.graph.inputs(), [root, *inputs, *defaults], True)
        return trace.returned(follow(self.graph), self.values)

    def whole(self) -> Any:
        return self.module

    def _give(self, part: Part) -> None:
        """Puts an input or a constant in the place of each result that the part is given."""
        for name in [name for name in [*part.inputs, *part.constants] if name not in self.inputs]:
            old, tensor = self.values[name], self.trace.tensors[name]
            array = as_tensor((part.inputs | part.constants)[name])
            with self.graph.insert_point_guard(old.node()):
                is_input = name in part.inputs
                new = self.graph.addInput() if is_input else self.graph.insertConstant(array)
                if tensor.is_quantized:
                    [new] = self.graph.insertGraph(quantizing(array, tensor), [new])
            old.replaceAllUsesWith(new)

    def part(self, part: Part) -> Any:
        # The importer reads the module's own graph, so that one is traced and changed.
        self.graph = graph = self.module.graph
        torch._C._jit_pass_inline(graph)
        trace, returned = self.trace, []
        for name in part.outputs:
            value = self.values[name]
            # Relay's quantized values carry no scale. A dequantize shows what it takes them to
            # mean.
            is_codes = trace.tensors[name].is_quantized and name not in trace.outputs
            if is_codes or name in trace.writers:
                value = copied(graph, value, is_codes)
            returned.append(value)
        together = graph.appendNode(graph.create("prim::TupleConstruct", returned)).output()
        together.setType(torch._C.TupleType([value.type() for value in returned]))
        graph.eraseOutput(0)
        graph.registerOutput(together)
        self._give(part)
        # PyTorch takes no write for dead code.
        for at, node in self.makers.items():
            call = trace.calls[at]
            if at not in part.nodes and call.written() and node.kind() == call.op:
                node.output().replaceAllUsesWith(node.inputsAt(0))
                node.destroy()
        torch._C._jit_pass_dce(graph)
        return self.module

    def serialized(self, module: Any) -> bytes:
        torch.jit.save(module, file := io.BytesIO())
        return file.getvalue()
