"""Arrays as files in a scratch folder, where quantfuzz reads them one step at a time."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401 - it gives NumPy the names of the narrow types.
import numpy as np

Stored = dict[str, Any]
Arrays = dict[str, Any]
INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = INTEGERS | {"bool", "float16", "float32", "float64"}
# The types that NumPy lacks, by their names in `ml_dtypes`. They are stored as float32.
NARROW = {"bfloat16", "int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e8m0fnu"}
NARROW |= {f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")}
# A longer tensor in an attribute is read as an operand of the nodes that use it.
LONGEST_LITERAL = 4096
# A scale that is moved by these factors changes the results that lie at a tie.
NUDGES = (0.999, 1.001)


class BadInput(Exception):
    """The user's file or arguments cannot be used. The message says why, and what to do."""


class Uncarriable(Exception):
    """A node holds something that a case cannot."""


@dataclass
class Part:
    """Some nodes of a model, as a model of their own. `src/check/part.rs` chooses them."""

    nodes: list[int]
    outputs: list[str]
    inputs: Arrays
    # The framework's results of nodes that are left out, where no input bears on them.
    constants: Arrays
    # The names of the inputs' symbolic sizes. Without any, all sizes are fixed.
    symbolic: dict[str, list[str | None]]


def is_plain(value: Any) -> bool:
    """Whether `value` is an array of a type that can be stored."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    # An older ONNX marks the types that NumPy lacks by a named field on an integer type.
    return value.dtype.name in DTYPES | NARROW and value.dtype.names is None


def on_disk(dtype: str) -> Any:
    return np.dtype("float32" if dtype in NARROW else dtype).newbyteorder("<")


def save(folder: str, array: Any, quant: dict[str, Any] | None = None) -> Stored:
    handle, path = tempfile.mkstemp(dir=folder)
    with os.fdopen(handle, "wb") as file:
        file.write(np.asarray(array, on_disk(array.dtype.name)).tobytes())
    return {"file": path, "dtype": array.dtype.name, "shape": array.shape, "quant": quant}


def load(stored: Stored) -> Any:
    values = np.fromfile(stored["file"], on_disk(stored["dtype"]))
    return values.astype(stored["dtype"], copy=False).reshape(stored["shape"])


def attribute(value: Any) -> Any:
    """An operator's attribute as JSON, which has no infinity and no objects of a framework's."""
    if isinstance(value, list | tuple):
        return [attribute(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    return value if isinstance(value, int | str | None) else type(value).__name__


def literal(value: Any) -> Any:
    """A number, a text or a list of them, as `src/ir/ops/opaque/literal.rs` reads it."""
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, np.ndarray) and is_plain(value) and value.size <= LONGEST_LITERAL:
        values = literal(value.ravel().tolist())
        return {"array": values, "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float | str | None):
        return value
    raise Uncarriable


def last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
