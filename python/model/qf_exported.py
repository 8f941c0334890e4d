"""A file from `torch.export.save`."""

from __future__ import annotations

import importlib.util
import mmap
import operator
import os
import pickle
from collections.abc import Container
from typing import Any

import torch
from qf_allowed import check_program, refusal
from qf_inputs import Spec
from qf_store import Arrays, BadInput, last_line
from qf_trace import Ref, TorchModel, Trace, Untraceable, members, refs
from torch.ao.quantization.fx import _decomposed  # It registers the operators of PT2E.


def pt2e_definitions() -> dict[Any, Any]:
    """For each quantize and dequantize of PT2E, the function in core operators that defines it."""
    table = {}
    for name in dir(_decomposed):
        operator_name, _, overload = name.replace("tensor_tensor", "tensor.tensor").partition(".")
        if operator_name.startswith(("quantize_per_", "dequantize_per_")) and "meta" not in name:
            overloads = getattr(torch.ops.quantized_decomposed, operator_name, None)
            if hasattr(overloads, overload or "default"):
                table[getattr(overloads, overload or "default")] = getattr(_decomposed, name)
    return table


def load(path: str, is_trusted: bool) -> Any:
    """Importing torchao takes seconds, so only a file that names it pays for that."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        needs_torchao = data.find(b"torchao") >= 0
    if needs_torchao and importlib.util.find_spec("torchao"):
        importlib.import_module("torchao.quantization")
    # This overrides the `weights_only=False` with which `torch.export.load` reads pickles.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = str(int(not is_trusted))
    try:
        if not is_trusted:
            check_program(path)
        return torch.export.load(path)
    except BadInput:
        raise
    except pickle.UnpicklingError as error:
        raise refusal("a pickle of more than tensors") from error
    except Exception as error:
        raise BadInput(f"PyTorch {torch.__version__} cannot load it: {last_line(error)}") from error


def symbols(node: Any) -> list[str | None]:
    sizes = getattr(node.meta.get("val"), "shape", [])
    return [None if isinstance(size, int) else str(size) for size in sizes]


class Model(TorchModel):
    def __init__(self, path: str, is_trusted: bool) -> None:
        files = members(path)
        if "constants.pkl" in files:
            raise BadInput("it is TorchScript; give it the extension .pt")
        if "data.pkl" in files:
            raise BadInput(
                "it is a state_dict or another pickle from torch.save, which holds no graph; "
                "save the model with torch.export.save(torch.export.export(model, inputs), file)"
            )
        self._hold(load(path, is_trusted))
        programs = [name[7:-5] for name in files if name.startswith("models/")]
        self.left_out = [f"the program {name}" for name in programs if name != "model"]

    def _hold(self, program: Any) -> None:
        self.program = program
        self.source = self.program.module(check_guards=False)
        self.nodes = list(self.source.graph.nodes)
        self.module = self._part(torch.utils._pytree.tree_leaves(self.nodes[-1].args))
        # The node of each tensor of the trace.
        self.values: dict[str, Any] = {}

    def _part(self, outputs: list[Any], overwritten: Container[Any] = ()) -> Any:
        """A module from a flat list of inputs to the values of these nodes.

        Those that a later operator overwrites are returned as they were before.
        """
        graph = torch.fx.Graph()
        copies: dict[Any, Any] = {}
        kept: dict[Any, Any] = {}
        for node in self.nodes[:-1]:
            copies[node] = kept[node] = graph.node_copy(node, copies.__getitem__)
            if node in overwritten:
                kept[node] = graph.call_function(torch.ops.aten.clone.default, (copies[node],))
        graph.output(tuple(kept[node] for node in outputs if node in kept))
        return torch.fx.GraphModule(self.source, graph)

    def validate(self, samples: list[Arrays]) -> None:
        """Runs the guards that `self.module` lacks. TVM may rely on them."""
        guarded = self.program.module()
        for inputs in samples:
            tensors = [torch.tensor(array) for array in inputs.values()]
            try:
                if hasattr(guarded, "_guards_fn"):
                    guarded._guards_fn(*tensors)
                else:  # A program without example inputs has a hook instead.
                    given = torch.utils._pytree.tree_unflatten(tensors, guarded._in_spec)
                    for hook in guarded._forward_pre_hooks.values():
                        hook(guarded, *given)
            except (AssertionError, RuntimeError) as error:
                raise BadInput(f"the inputs break its guards: {last_line(error)}") from error

    def decompose(self) -> None:
        self._hold(self.program.run_decompositions(pt2e_definitions()))

    def fix_sizes(self, inputs: Arrays) -> None:
        if any(any(symbols(node)) for node in self.nodes if node.op == "placeholder"):
            self._hold(torch.export.export(self.module, tuple(map(torch.tensor, inputs.values()))))

    def symbolic_dims(self) -> dict[str, list[str | None]]:
        return {name: symbols(node) for name, node in self.values.items() if any(symbols(node))}

    def specs(self) -> list[Spec]:
        specs = []
        for node in (node for node in self.nodes if node.op == "placeholder"):
            example = node.meta.get("val")
            if not isinstance(example, torch.Tensor):
                raise BadInput(f"its input {node.name} is not a tensor")
            shape = [size if isinstance(size, int) else str(size) for size in example.shape]
            dtype = str(example.dtype).removeprefix("torch.")
            specs.append(Spec(node.name, dtype, shape, alias=node.target))
        return specs

    def walk(self, trace: Trace, inputs: list[Ref]) -> list[str]:
        known: dict[Any, Any] = {}
        given = iter(inputs)
        for node in self.nodes[:-1]:
            values, keywords = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "placeholder":
                result = next(given)
            elif node.op == "get_attr":
                result = trace.hold(node.name, operator.attrgetter(node.target)(self.source))
            elif isinstance(node.target, torch._ops.OpOverload):
                result = trace.call(node.name, node.target, list(values), dict(keywords))
            elif node.target is operator.getitem or (callable(node.target) and not refs(values)):
                result = node.target(*values, **keywords)
            else:
                raise Untraceable
            known[node] = result
            if isinstance(result, Ref):
                self.values.setdefault(result.name, node)
        result = torch.fx.node.map_arg(self.nodes[-1].args, known.__getitem__)
        return trace.returned(result, self.values)

    def returning(self, inputs: Arrays, outputs: list[str] | None) -> Any:
        """The module and its program as they are, or the part that computes `outputs`."""
        if outputs is None:
            return self.module, self.program
        trace = self.trace(inputs)
        overwritten = {self.values[name] for name in outputs if name in trace.writers}
        part = self._part([self.values[name] for name in outputs], overwritten)
        part.graph.eliminate_dead_code()
        part.recompile()
        placeholders = (node for node in self.nodes if node.op == "placeholder")
        axes = [[name and torch.export.Dim.AUTO for name in symbols(node)] for node in placeholders]
        examples = tuple(map(torch.tensor, inputs.values()))
        return part, torch.export.export(part, examples, dynamic_shapes=axes)
