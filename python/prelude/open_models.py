"""Helpers that a program gets a copy of if it names them: what a model leaves symbolic."""

from typing import Any

import numpy as np
import torch
from arrays import Runner


def specs(arrays: dict[str, Any]) -> list[Any]:
    return [(name, array.dtype, array.shape) for name, array in arrays.items()]


def feeding(run: Runner, runtime_params: dict[str, Any]) -> Runner:
    """Passes the values of `runtime_params` after the other inputs."""
    return lambda *inputs: run(*inputs, *runtime_params.values())


def export_open(model: Any, inputs: list[Any], sizes: dict[str, int]) -> Any:
    """Exports on examples of these sizes, and leaves them symbolic."""
    ones = [np.ones([sizes.get(size, size) for size in shape], dtype) for _, dtype, shape in inputs]
    auto = torch.export.Dim.AUTO
    axes = [[auto if size in sizes else None for size in shape] for _, _, shape in inputs]
    return torch.export.export(model, tuple(map(torch.from_numpy, ones)), dynamic_shapes=axes)
