"""Writes down the core ATen operators of a small PyTorch model in one eager run.

`torch.export` traces a model, and TVM's importer has it traced again to decompose it. That takes
most of the time of a graph in a pack. Whatever cannot be recorded is exported as usual.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
DECOMPOSITIONS = _core_aten_decompositions_post_autograd()
# What an export has in place of the operator that an eager run calls.
EXPORTED_AS = {aten.lift_fresh.default: aten.clone.default, aten.detach.default: aten.alias.default}
# An export keeps the composite forms of operators with this name, which a run has left behind.
KEPT_WHOLE = "upsample"


class Unrecordable(Exception):
    """An export would give other operators than the run has called."""


class Recorder(TorchDispatchMode):
    def __init__(self, model: Any, table: dict[Any, Any]) -> None:
        super().__init__()
        self.table, self.graph = {**DECOMPOSITIONS, **table}, fx.Graph()
        self.held = {id(x): (InputKind.BUFFER, name) for name, x in model.named_buffers()}
        self.held |= {id(x): (InputKind.PARAMETER, name) for name, x in model.named_parameters()}
        self.nodes: dict[int, Any] = {}
        # Holding the tensors keeps their ids from being used again.
        self.seen: list[Any] = []
        self.specs: list[Any] = []
        self.tensors: dict[Any, dict[str, Any]] = {kind: {} for kind in InputKind}

    def define(self, node: Any, value: Any) -> Any:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            node.meta["val"] = value.detach()  # The tensor itself may yet be reshaped in place.
            self.nodes[id(value)] = node
            self.seen.append(value)
        elif isinstance(value, list | tuple):
            for at, part in enumerate(value):
                self.define(self.graph.call_function(operator.getitem, (node, at)), part)
        else:
            raise Unrecordable
        return node

    def placeholder(self, x: Any, kind: Any, target: str | None) -> Any:
        if type(x) not in (torch.Tensor, torch.nn.Parameter):
            raise Unrecordable
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(f"x{len(self.specs)}")
        is_persistent = True if kind == InputKind.BUFFER else None
        self.specs.append(InputSpec(kind, TensorArgument(node.name), target, is_persistent))
        self.tensors[kind][target or node.name] = x
        return self.define(node, x)

    def argument(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        origin = self.held.get(id(x), (InputKind.CONSTANT_TENSOR, f"constant{len(self.specs)}"))
        return self.nodes[id(x)] if id(x) in self.nodes else self.placeholder(x, *origin)

    def write(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Records an operator in place as its pure form, if no other tensor shows the write."""
        x, name = args[0], op.overloadpacket.__name__
        aliases = sum(torch._C._is_alias_of(x, other) for other in self.seen)
        if not name.endswith("_") or aliases != 1 or self.argument(x).op == "placeholder":
            raise Unrecordable
        pure = getattr(getattr(aten, name[:-1]), op._overloadname)
        result = self.__torch_dispatch__(pure, (), args, kwargs)
        if result.dtype != x.dtype:
            raise Unrecordable
        self.nodes[id(x)] = self.nodes[id(result)]
        return op(*args, **kwargs)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if KEPT_WHOLE in op.name():
            raise Unrecordable
        if op._schema.is_mutable:
            return self.write(op, args, kwargs)
        if op == aten.native_batch_norm.default and not args[5]:
            op, args = aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:])
        with self:
            result = self.table.get(op, op.decompose)(*args, **kwargs)
        if result is not NotImplemented:
            return result
        result = op(*args, **kwargs)
        operands = fx.node.map_aggregate((args, kwargs), self.argument)
        self.define(self.graph.call_function(EXPORTED_AS.get(op, op), *operands), result)
        return result


class Recorded:
    """As much of a decomposed `ExportedProgram` as TVM's importer reads."""

    def __init__(self, model: Any, inputs: tuple[Any, ...], table: dict[Any, Any]) -> None:
        recorder = Recorder(model, table)
        for x in inputs:
            recorder.placeholder(x, InputKind.USER_INPUT, None)
        with torch.no_grad(), recorder:
            results = model(*inputs)
        outputs = tuple(map(recorder.argument, torch.utils._pytree.tree_leaves(results)))
        recorder.graph.output(outputs)
        recorder.graph.eliminate_dead_code()
        specs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(y.name), None) for y in outputs]
        self.graph_signature = ExportGraphSignature(recorder.specs, specs)
        self.graph, self.graph_module = recorder.graph, fx.GraphModule({}, recorder.graph)
        self.constants = self.tensor_constants = recorder.tensors[InputKind.CONSTANT_TENSOR]
        self.named_buffers = recorder.tensors[InputKind.BUFFER].items
        self.state_dict = recorder.tensors[InputKind.PARAMETER]
        self.named_parameters = self.state_dict.items
        self.range_constraints: dict[Any, Any] = {}


class Deferred:
    """A program that is exported only if more is asked of it than to be decomposed."""

    def __init__(self, export: Callable[[], Any], model: Any, inputs: Any, table: Any) -> None:
        self.exported, self.model, self.inputs = functools.cache(export), model, inputs
        self.table = table
        self.named_buffers, self.named_parameters = model.named_buffers, model.named_parameters
        # The importer asks only whether any is sparse.
        self.constants = self.tensor_constants = dict[str, Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.exported(), name)

    def run_decompositions(self, table: Any = None) -> Any:
        if table is not None:
            export = lambda: self.exported().run_decompositions(table)  # noqa: E731
            return Deferred(export, self.model, self.inputs, {**self.table, **table})
        try:
            return Recorded(self.model, self.inputs, self.table)
        except Exception:  # Also where the example's values are out of an operator's range.
            return self.exported().run_decompositions()


def recording(build: Callable[[], Any]) -> Callable[[], Any]:
    """Has `build`, which exports a model of fixed sizes, give a deferred program."""
    export = torch.export.export

    def defer(model: Any, inputs: Any) -> Deferred:
        return Deferred(lambda: export(model, inputs), model, inputs, {})

    return mock.patch.object(torch.export, "export", defer)(build)
