"""Writes some operators of a TFLite file as a file of their own, with each field as it was."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_models import lite_bytes

ALIGNMENT = 16


def listed(numbers: Any) -> list[int]:
    return [] if numbers is None else [int(number) for number in numbers]


class Kept:
    """Copies of those items of a list that are asked for, under new indices."""

    def __init__(self, source: list[Any]) -> None:
        self.source = source
        self.items: list[Any] = []
        self.indices = {-1: -1}

    def index(self, old: int) -> int:
        if old not in self.indices:
            self.indices[old] = len(self.items)
            self.items.append(copy.copy(self.source[old]))
        return self.indices[old]

    def all(self, old: Any) -> list[int] | None:
        return None if old is None else [self.index(at) for at in listed(old)]


def calls_subgraph(operator: Any) -> bool:
    options = operator.builtinOptions or operator.builtinOptions2
    return options is not None and any("subgraph" in field.lower() for field in vars(options))


def with_appended(model: Any) -> bytes:
    """A buffer that had an offset keeps its data after the flatbuffer."""
    appended = [(buffer, bytes(buffer.data)) for buffer in model.buffers if buffer.offset > 1]
    for buffer, _ in appended:
        buffer.data = None
    head, tail = lite_bytes(model), b""
    for buffer, data in appended:
        tail += bytes(-(len(head) + len(tail)) % ALIGNMENT)
        buffer.offset, tail = len(head) + len(tail), tail + data
    return lite_bytes(model) + tail if appended else head


def packed(source: Any, main: Any, constants: dict[int, Any]) -> bytes:
    """A file with this main subgraph, and no more of `source` than that needs.

    `constants` holds values for tensors of the subgraph that have none in the file.
    """
    has_calls = any(map(calls_subgraph, main.operators))
    model, buffers, codes = copy.copy(source), Kept(source.buffers), Kept(source.operatorCodes)
    model.subgraphs = [
        copy.copy(g) for g in [main, *source.subgraphs[1:]][: None if has_calls else 1]
    ]
    buffers.index(0)
    for graph in model.subgraphs:
        tensors = Kept(graph.tensors)
        graph.inputs = tensors.all(graph.inputs)
        graph.operators = [copy.copy(operator) for operator in graph.operators or []]
        for operator in graph.operators:
            operator.opcodeIndex = codes.index(operator.opcodeIndex)
            for field in ("inputs", "outputs", "intermediates"):
                setattr(operator, field, tensors.all(getattr(operator, field)))
        graph.outputs, graph.tensors = tensors.all(graph.outputs), tensors.items
        for tensor in graph.tensors:
            tensor.buffer = buffers.index(tensor.buffer)
        for at, array in constants.items() if graph is model.subgraphs[0] else []:
            tensor = graph.tensors[tensors.indices[at]]
            tensor.shape, tensor.buffer = list(array.shape), len(buffers.items)
            buffers.items.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
    model.buffers, model.operatorCodes = buffers.items, codes.items
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    return with_appended(model)
