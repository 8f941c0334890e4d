"""Helpers that a program gets a copy of if it names them: arrays."""

import base64
import itertools  # noqa: F401 - programs use it.
from collections.abc import Callable
from typing import Any

import numpy as np

Runner = Callable[..., list[Any]]


def seeded(seed: int, low: float, high: float, shape: list[int], dtype: str) -> Any:
    """Evenly distributed values from the SplitMix64 stream of `seed`."""
    u64 = np.uint64
    z = np.arange(1, int(np.prod(shape)) + 1, dtype=u64) * u64(0x9E3779B97F4A7C15) + u64(seed)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    values = low + (high - low) * (((z ^ (z >> u64(31))) >> u64(11)) / 2.0**53)
    return (values if "float" in dtype else np.rint(values)).astype(dtype).reshape(shape)


def unpack(text: str, shape: list[int], dtype: str) -> Any:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()


def adapted(run: Runner, arrange: Callable[[Any], list[Any]]) -> Runner:
    """Gives an output without elements as its shape, and one of an unusual type as float32."""
    usual = "bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16"

    def plain(y: Any) -> Any:
        if y.size == 0:
            return np.array(y.shape, "int64")
        return y if y.dtype.name in usual else y.astype("float32")

    return lambda *inputs: [plain(y) for y in run(*arrange(inputs))]
