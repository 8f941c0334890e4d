"""Helpers that a program gets a copy of if it names them: TVM's TFLite importer."""

from typing import Any

import tflite
import tvm
from tvm.relax.frontend.tflite import from_tflite
from tvm.relax.frontend.tflite.tflite_frontend import get_tensor_name


def import_tflite(model: bytes, inputs: list[Any]) -> Any:
    """TVM is told the shapes that are not the file's. A size that is a name becomes a symbol."""
    root = tflite.Model.GetRootAsModel(model, 0)
    graph, shapes = root.Subgraphs(0), {}
    symbols: dict[str, Any] = {}
    for at, (_, _, shape) in zip(graph.InputsAsNumpy(), inputs, strict=True):
        for name in filter(lambda size: isinstance(size, str), shape):
            symbols.setdefault(name, tvm.tirx.Var(name, "int64"))
        if list(shape) != [graph.Tensors(at).Shape(i) for i in range(len(shape))]:
            shapes[get_tensor_name(graph, at)] = tuple(symbols.get(size, size) for size in shape)
    return from_tflite(root, shapes)
