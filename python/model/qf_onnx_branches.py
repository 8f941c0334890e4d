"""The nodes that one call of an ONNX model runs, those inside its branches and loops too.

TVM cannot return a tensor from inside a subgraph. So each If and Loop comes after a copy of the
nodes that it runs, which can be judged one by one, and is then held against that copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from qf_onnx_nodes import substitute

# A loop that runs more nodes than this stays one layer.
MOST_UNROLLED = 1024


class Listing:
    def __init__(self, weights: dict[str, Any], evaluate: Callable[[list[Any], str], Any]) -> None:
        """`evaluate` gives the value of a tensor from a list of nodes. `weights` gains theirs."""
        self.weights, self.evaluate = weights, evaluate
        self.nodes: list[Any] = []
        # For the position of an If or a Loop: how many nodes its copy has, and their results.
        self.copies: dict[int, dict[str, Any]] = {}

    def add(self, node: Any) -> None:
        start, graphs = len(self.nodes), {field.name: field.g for field in node.attribute}
        forwards = []
        if node.op_type == "If":
            taken = "then_branch" if self.evaluate(self.nodes, node.input[0]) else "else_branch"
            forwards = self._inline(graphs[taken], f"{node.output[0]}/{taken}/", [])
        elif node.op_type == "Loop":
            forwards = self._unroll(node, graphs["body"])
        if forwards:
            self.copies[len(self.nodes)] = {"inner": len(self.nodes) - start, "forwards": forwards}
        self.nodes.append(node)

    def _inline(self, graph: Any, prefix: str, arguments: list[str]) -> list[str]:
        own = [tensor.name for tensor in graph.initializer]
        own += [name for node in graph.node for name in [node.name, *node.output] if name]
        names = {name: prefix + name for name in own}
        names.update(zip((value.name for value in graph.input), arguments, strict=False))
        graph = copy.deepcopy(graph)
        substitute(graph, lambda name: names.get(name, name))
        self.weights.update({tensor.name: tensor for tensor in graph.initializer})
        for node in graph.node:
            self.add(node)
        return [value.name for value in graph.output]

    def _constant(self, name: str, value: Any) -> str:
        self.weights[name] = numpy_helper.from_array(value, name)
        return name

    def _trips(self, node: Any) -> int:
        """A copy of the loop also returns the number of each iteration."""
        counting, name = copy.deepcopy(node), f"{node.output[0]}/trips"
        [body] = (field.g for field in counting.attribute if field.name == "body")
        body.node.append(helper.make_node("Identity", [body.input[0].name], [f"{name}/one"]))
        body.output.append(helper.make_tensor_value_info(f"{name}/one", 7, None))
        counting.output.append(name)
        return len(self.evaluate([*self.nodes, counting], name))

    def _unroll(self, node: Any, body: Any) -> list[str]:
        trips, prefix = self._trips(node), f"{node.output[0]}/"
        if not 0 < trips * len(body.node) <= MOST_UNROLLED:
            return []
        shapes = [[1] * len(value.type.tensor_type.shape.dim) for value in body.input]
        going = node.input[1] or self._constant(f"{prefix}going", np.ones(shapes[1], bool))
        carried, scanned = [going, *node.input[2:]], []
        for trip in range(trips):
            number = self._constant(f"{prefix}{trip}", np.full(shapes[0], trip, "int64"))
            results = self._inline(body, f"{prefix}{trip}/", [number, *carried])
            carried = results[: len(carried)]
            scanned.append(results[len(carried) :])
        stacks = []
        for at, rows in enumerate(zip(*scanned, strict=True)):
            stacks.append(stack := f"{prefix}stack{at}")
            self.add(helper.make_node("SequenceConstruct", rows, [f"{stack}/rows"]))
            joined = {"axis": 0, "new_axis": 1}
            self.add(helper.make_node("ConcatFromSequence", [f"{stack}/rows"], [stack], **joined))
        return carried[1:] + stacks
