"""Reads the node tests that ship in the onnx package, with their expected outputs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from qf_onnx import PLAIN_TYPES, Model
from qf_store import save


def read(stage: Callable[[str], None], scratch: str) -> dict[str, Any]:
    """Each test of one node on plain tensors, described as a model that has run."""
    tests = {}
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = Model(str(folder / "model.onnx"), is_trusted=False)
        graph = model.graph
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        if len(graph.node) != 1 or not types <= PLAIN_TYPES:
            continue
        model.listing.nodes = list(graph.node)
        description = model.structure({value.name: 0 for value in graph.output}, scratch)
        for role, values in (("input", graph.input), ("output", graph.output)):
            for i, value in enumerate(values):
                tensor = onnx.load_tensor(str(folder / f"test_data_set_0/{role}_{i}.pb"))
                description["tensors"][value.name] = save(scratch, numpy_helper.to_array(tensor))
        tests[folder.name] = {**description, "inputs": [value.name for value in graph.input]}
    return tests
