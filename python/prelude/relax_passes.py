"""Helpers that a program gets a copy of if it names them: Relax's optional passes."""

from collections.abc import Callable
from typing import Any

import tvm_ffi


def changes(mod: Any, passes: list[Callable[[Any], Any]]) -> list[bool]:
    """Whether each pass in turn changes the module."""
    hashes = [tvm_ffi.structural_hash(mod)]
    for transform in passes:
        mod = transform(mod)
        hashes.append(tvm_ffi.structural_hash(mod))
    return [hashes[at] != hashes[at + 1] for at in range(len(passes))]
