"""One ONNX node: what it reads, and the form in which a case carries it."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import helper, numpy_helper
from qf_store import Uncarriable, literal


def subgraphs(node: Any) -> list[Any]:
    return [field.g for field in node.attribute if field.HasField("g")]


def outer_names(graph: Any) -> list[str]:
    """The tensors that a subgraph takes from the graphs around it."""
    own = {"", *(value.name for value in [*graph.input, *graph.initializer])}
    own.update(name for inner in graph.node for name in inner.output)
    return list(dict.fromkeys(n for inner in graph.node for n in reads(inner) if n not in own))


def reads(node: Any) -> list[str]:
    """A node's inputs, then the outer tensors that its subgraphs use."""
    return [*node.input, *(name for graph in subgraphs(node) for name in outer_names(graph))]


def rename(graph: Any, names: dict[str, str]) -> None:
    """Numbers the tensors that are not in `names`, and drops the other names of the user's."""

    def renamed(name: str) -> str:
        return names.setdefault(name, f"inner_{len(names)}") if name else ""

    graph.name, graph.doc_string = "body", ""
    del graph.value_info[:]
    for value in [*graph.input, *graph.initializer, *graph.output]:
        value.name = renamed(value.name)
    for node in graph.node:
        node.name = ""
        node.input[:], node.output[:] = map(renamed, [*node.input]), map(renamed, [*node.output])
        for inner in subgraphs(node):
            rename(inner, names)


def carried_value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return literal(numpy_helper.to_array(value))
    if not isinstance(value, onnx.GraphProto):
        return literal(value)
    outer, graph = outer_names(value), onnx.GraphProto()
    graph.CopyFrom(value)
    rename(graph, {name: f"outer_{i}_" for i, name in enumerate(outer)})
    return {"graph": onnx.printer.to_text(graph), "outer": [{"tensor": name} for name in outer]}


def opaque(node: Any) -> dict[str, Any] | None:
    """The node as `src/ir/ops/opaque` holds it; None if it has an attribute that a case cannot."""
    values = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    try:
        return {
            "arguments": [{"tensor": name} if name else None for name in node.input],
            "attributes": {name: carried_value(value) for name, value in values.items()},
        }
    except Uncarriable:
        return None
