"""One ONNX node: what it reads, and the form in which a case carries it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
from onnx import helper, numpy_helper
from qf_store import Uncarriable, literal

RANDOM = ("Random", "Bernoulli", "Multinomial")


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


def is_random(node: Any, is_true: Callable[[str], bool]) -> bool:
    """Whether the node or one inside it draws numbers, as a Dropout does in training."""
    is_training = node.op_type == "Dropout" and len(node.input) > 2 and is_true(node.input[2])
    inner = (inner for graph in subgraphs(node) for inner in graph.node)
    is_own = node.op_type.startswith(RANDOM) or is_training
    return is_own or any(is_random(each, is_true) for each in inner)


def substitute(message: Any, new: Callable[[Any], Any]) -> None:
    """Gives each tensor and node in a graph or a node the name that `new` makes of its own."""
    for field, value in message.ListFields():
        is_one = isinstance(value, str | bytes) or hasattr(value, "ListFields")
        if field.name in ("name", "input", "output") and field.type == field.TYPE_STRING:
            old = [value] if is_one else list(value)
            names = old if isinstance(message, onnx.AttributeProto) else list(map(new, old))
            if names != old:
                put_names(message, field, names)
        elif field.type == field.TYPE_MESSAGE:
            for inner in [value] if is_one else value:
                substitute(inner, new)


def put_names(message: Any, field: Any, names: list[Any]) -> None:
    """Protobuf takes a name that is not UTF-8 only from a file, so each comes in that form."""
    message.ClearField(field.name)
    for name in names:
        # After its tag, a field of bytes is written just as one of text is.
        holder = onnx.AttributeProto(s=name if isinstance(name, bytes) else name.encode())
        message.MergeFromString(bytes([field.number << 3 | 2]) + holder.SerializeToString()[1:])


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
