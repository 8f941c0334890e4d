"""The nodes that one call of an exported program runs, as one graph from which parts are cut.

TVM cannot return a tensor from inside a branch. So each `cond` comes after a copy of the nodes that
it runs, which can be judged one by one, and is then held against that copy.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from qf_store import Part
from qf_trace import Call, Ref, Trace, Untraceable, refs
from torch.fx.node import map_arg
from torch_files import as_tensor

# These run a subgraph in another mode, and are gone before TVM's importer sees the program.
WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def is_call(node: Any, *names: str) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in names


class Flat:
    def __init__(self, trace: Trace, root: Any) -> None:
        self.trace, self.root, self.graph = trace, root, torch.fx.Graph()
        # What each node gave, with references for its tensors.
        self.known: dict[Any, Any] = {}
        # The node of each tensor of the trace, and the position of each node's call.
        self.values: dict[str, Any] = {}
        self.positions: dict[Any, int] = {}

    def walk(self, inputs: list[Ref]) -> list[str]:
        placeholders = [node for node in self.root.graph.nodes if node.op == "placeholder"]
        arguments = list(map(self.graph.node_copy, placeholders))
        for node, ref in zip(arguments, inputs, strict=True):
            self.known[node], self.values[ref.name] = ref, node
        outputs = self._inline(self.root, "", arguments)
        return self.trace.returned(map_arg(outputs, self.known.__getitem__), self.values)

    def _call(self, subgraph: Any, arguments: Any) -> Any:
        return self._inline(self.known[subgraph], f"{subgraph.target}.", arguments)

    def _inline(self, module: Any, path: str, arguments: Any) -> Any:
        """Copies and runs a module's nodes, and gives those that it returns."""
        copies: dict[Any, Any] = {}
        given = iter(arguments)
        for node in module.graph.nodes:
            values = map_arg(node.args, copies.__getitem__)
            if node.op == "output":
                return values[0]
            if node.op == "placeholder":
                copies[node] = next(given)
            elif node.target is operator.getitem and isinstance(values[0], list | tuple):
                copies[node] = values[0][values[1]]
            elif is_call(node, *WRAPPERS):
                at = [isinstance(value, torch.fx.Node) for value in values].index(True)
                copies[node] = self._call(values[at], values[at + 1 :])
            else:
                branch = self._branch(*values) if is_call(node, "cond") else {}
                copies[node] = copy = self.graph.node_copy(node, copies.__getitem__)
                copy.target = path + node.target if node.op == "get_attr" else node.target
                self._run(copy, branch)
        raise Untraceable

    def _branch(self, condition: Any, if_true: Any, if_false: Any, operands: Any) -> dict[str, Any]:
        value, start = self.known.get(condition, condition), len(self.trace.calls)
        is_true = self.trace.live[value.name] if isinstance(value, Ref) else value
        results = self._call(if_true if is_true else if_false, operands)
        forwards = refs(map_arg(results, self.known.__getitem__))
        return {"inner": len(self.trace.calls) - start, "forwards": forwards}

    def _run(self, node: Any, branch: dict[str, Any]) -> None:
        trace, target, position = self.trace, node.target, len(self.trace.calls)
        values, keywords = map_arg((node.args, node.kwargs), self.known.__getitem__)
        if node.op == "get_attr":
            result = trace.attribute(node.name, operator.attrgetter(target)(self.root))
        elif isinstance(target, torch._ops.OpOverload):
            result = trace.call(node.name, target, list(values), dict(keywords))
        elif isinstance(target, torch._ops.HigherOrderOperator):
            op, given = f"higher_order::{target.name()}", {"operands": list(values)}
            call = Call(op, node.name, lambda x: target(*x["operands"], **keywords), given)
            call.copy = branch
            result = trace.record(call)
        elif target is operator.getitem or (callable(target) and not refs(values)):
            result = target(*values, **keywords)
        else:
            raise Untraceable
        self.known[node] = result
        if len(trace.calls) > position:
            self.positions[node] = position
        if isinstance(result, Ref):
            self.values.setdefault(result.name, node)

    def part(self, source: Any, part: Part) -> Any:
        """The part as a module. A tensor that is later overwritten is returned as it was before."""
        graph, clone, chosen = torch.fx.Graph(), torch.ops.aten.clone.default, set(part.nodes)
        copies = {
            self.values[name]: graph.placeholder(f"x{at}") for at, name in enumerate(part.inputs)
        }
        for at, (name, array) in enumerate(part.constants.items()):
            source.register_buffer(f"given{at}", as_tensor(array))
            copies[self.values[name]] = graph.get_attr(f"given{at}")
        written = {self.values[name] for name in self.trace.writers if name in self.values}
        before, needed = {}, set()
        for node in self.graph.nodes:
            is_chosen = node not in self.positions or self.positions[node] in chosen
            if node in copies:
                if node in written and node.op != "placeholder":
                    copies[node] = graph.call_function(clone, (copies[node],))
            elif (
                node.op != "placeholder" and is_chosen and copies.keys() >= {*node.all_input_nodes}
            ):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                needed.update([copies[node]] if node in self.positions else [])
            elif isinstance(self.known[node], int | float):
                copies[node] = self.known[node]  # It is a size of a tensor that is left out.
            if node in written and node in copies:
                before[node] = graph.call_function(clone, (copies[node],))
        kept = {name: before if name in self.trace.writers else copies for name in part.outputs}
        graph.output(tuple(kept[name][self.values[name]] for name in part.outputs))
        for node in reversed(graph.nodes):
            if not node.users and node not in needed and node.op not in ("placeholder", "output"):
                graph.erase_node(node)
        return torch.fx.GraphModule(source, graph)
