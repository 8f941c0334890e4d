"""Arrays as files in a scratch folder, where quantfuzz reads them one step at a time."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import numpy as np

Stored = dict[str, Any]
Arrays = dict[str, Any]
INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = INTEGERS | {"bool", "float16", "float32", "float64"}
# A longer tensor in an attribute is read as an operand of the nodes that use it.
LONGEST_LITERAL = 4096
# A scale that is moved by these factors changes the results that lie at a tie.
NUDGES = (0.999, 1.001)


class BadInput(Exception):
    """The user's file or arguments cannot be used. The message says why, and what to do."""


class Uncarriable(Exception):
    """A node holds something that a case cannot."""


def is_plain(value: Any) -> bool:
    """Whether `value` is an array of a type that can be stored."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    # ONNX marks the types that NumPy lacks by a named field on an integer type.
    return value.dtype.name in DTYPES and value.dtype.names is None


def save(folder: str, array: Any, quant: dict[str, Any] | None = None) -> Stored:
    handle, path = tempfile.mkstemp(dir=folder)
    with os.fdopen(handle, "wb") as file:
        file.write(np.asarray(array, array.dtype.newbyteorder("<")).tobytes())
    return {"file": path, "dtype": array.dtype.name, "shape": array.shape, "quant": quant}


def save_widened(folder: str, values: Any, dtype: str) -> Stored:
    """Stores values of a type that NumPy lacks, such as int4, as float32."""
    return {**save(folder, values.astype("float32")), "dtype": dtype}


def load(stored: Stored) -> Any:
    dtype = np.dtype(stored["dtype"]).newbyteorder("<")
    return np.fromfile(stored["file"], dtype).reshape(stored["shape"])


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
