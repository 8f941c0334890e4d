"""Asks the framework for the shapes that an opaque node gives on other operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def shapes(stage: Callable[[str], None], program: str) -> list[list[int]]:
    """The shape of each output of a case's program, in its framework."""
    names: dict[str, Any] = {"__name__": "program"}
    exec(compile(program, "<program>", "exec"), names)
    stage("reference")
    return [list(x.shape) for x in names["reference"](names["build"]())(*names["SAMPLE"])]
