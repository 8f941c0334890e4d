"""Helpers that a program gets a copy of if it names them: PT2E's operators, torchao's weights."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed as definitions
from torch import nn
from torchao.quantization import Int8Tensor, IntxUnpackedToInt8Tensor

pt2e = getattr(torch.ops, definitions.quantized_decomposed_lib.ns)


def decomposed(program: Any) -> Any:
    """Replaces PT2E's operators by their own definitions, in core ATen."""
    names = [f"{de}quantize_per_{part}" for de in ("", "de") for part in ("tensor", "channel")]
    table = {getattr(pt2e, name).default: getattr(definitions, name) for name in names}
    return program.run_decompositions(table)


def int8_weight(q: Any, scale: Any) -> Any:
    """A weight as `Int8WeightOnlyConfig` leaves it."""
    scales = torch.tensor(scale).reshape(-1, 1)
    block = [len(q) // len(scales), q.shape[1]]
    weight = Int8Tensor(torch.tensor(q), scales, block, torch.float32)
    return nn.Parameter(weight, requires_grad=False)


def grouped_weight(q: Any, scales: Any, zero_points: Any, dtype: Any) -> Any:
    """A weight as `IntxWeightOnlyConfig` leaves it, with a scale for each group in a row."""
    tensors = (torch.tensor(q), torch.tensor(scales), torch.tensor(zero_points, dtype=torch.int8))
    block = (1, q.shape[1] // len(scales[0]))
    weight = IntxUnpackedToInt8Tensor(*tensors, dtype, block, torch.float32, None)
    return nn.Parameter(weight, requires_grad=False)
