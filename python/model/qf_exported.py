"""A file from `torch.export.save`."""

from __future__ import annotations

import operator
from typing import Any

import torch
from qf_inputs import Spec
from qf_store import Arrays, BadInput, last_line
from qf_trace import Ref, TorchModel, Trace, Untraceable, members, refs


class Model(TorchModel):
    def __init__(self, path: str) -> None:
        files = members(path)
        if "constants.pkl" in files:
            raise BadInput("it is TorchScript; give it the extension .pt")
        if "data.pkl" in files:
            raise BadInput(
                "it is a state_dict or another pickle from torch.save, which holds no graph; "
                "save the model with torch.export.save(torch.export.export(model, inputs), file)"
            )
        try:
            self.program = torch.export.load(path)
        except Exception as error:
            message = f"PyTorch {torch.__version__} cannot load it: {last_line(error)}"
            raise BadInput(message) from error
        self.source = self.program.module(check_guards=False)
        self.nodes = list(self.source.graph.nodes)
        self.module = self._part(torch.utils._pytree.tree_leaves(self.nodes[-1].args))
        # The node of each tensor of the trace.
        self.values: dict[str, Any] = {}

    def _part(self, outputs: list[Any]) -> Any:
        """A module from a flat list of inputs to the values of these nodes."""
        graph = torch.fx.Graph()
        copies: dict[Any, Any] = {}
        for node in self.nodes[:-1]:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in outputs if node in copies))
        return torch.fx.GraphModule(self.source, graph)

    def specs(self) -> list[Spec]:
        specs = []
        for node in (node for node in self.nodes if node.op == "placeholder"):
            example = node.meta.get("val")
            if not isinstance(example, torch.Tensor):
                raise BadInput(f"its input {node.name} is not a tensor")
            shape = [size if isinstance(size, int) else str(size) for size in example.shape]
            specs.append(Spec(node.name, str(example.dtype).removeprefix("torch."), shape))
        return specs

    def walk(self, trace: Trace, inputs: list[Ref]) -> Any:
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
        trace.hidden = trace.tensors.keys() - self.values.keys()
        return torch.fx.node.map_arg(self.nodes[-1].args, known.__getitem__)

    def returning(self, inputs: Arrays, outputs: list[str] | None) -> Any:
        """The module and its program as they are, or the part that computes `outputs`."""
        if outputs is None:
            return self.module, self.program
        self.trace(inputs)
        part = self._part([self.values[name] for name in outputs])
        return part, torch.export.export(part, tuple(map(torch.tensor, inputs.values())))
