"""Watches the passes of a compile, and finds the first after which a module is wrong."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tvm

Enter = Callable[[str], None]
# Passes that only hold others.
CONTAINER = re.compile(r"(?i)^_|sequential|pipeline")
# From these passes on, TVM works on kernels alone and calls no Python.
LOW_LEVEL = re.compile(r"(s_)?tirx?\.")
MOST_MODULES = 20


class EnoughError(Exception):
    """Ends a compile of which the rest would tell nothing."""


class Passes:
    """The passes in progress, and the module after each that changed it."""

    def __init__(self, stops_early: bool = False, keeps_modules: bool = False) -> None:
        self.stops_early, self.keeps_modules = stops_early, keeps_modules
        self.running: list[str] = []
        self.modules: list[tuple[str, Any]] = []
        self.is_low_level = False
        self.text_before = ""

    def outermost(self) -> str | None:
        return next((name for name in self.running if not CONTAINER.search(name)), None)

    def before(self, mod: Any, name: str) -> None:
        if self.outermost() is None:
            self.is_low_level |= bool(LOW_LEVEL.match(name))
            if self.is_low_level and self.stops_early:
                raise EnoughError
            if self.keeps_modules and not self.is_low_level:
                self.text_before = str(mod)
        self.running.append(name)

    def after(self, mod: Any, name: str) -> None:
        # A pass whose error was caught has not been taken off.
        while self.running and self.running.pop() != name:
            pass
        is_step = self.outermost() is None and not CONTAINER.search(name) and not self.is_low_level
        if self.keeps_modules and is_step and str(mod) != self.text_before:
            self.modules.append((name, mod.clone()))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Adds an instrument to every pass context, since a program may open its own."""
        passes, context = self, tvm.transform.PassContext
        construct = context.__init__

        @tvm.ir.instrument.pass_instrument
        class Instrument:
            def run_before_pass(self, mod: Any, info: Any) -> None:
                passes.before(mod, str(info.name))

            def run_after_pass(self, mod: Any, info: Any) -> None:
                passes.after(mod, str(info.name))

        def instrumented(*arguments: Any, **keywords: Any) -> None:
            bound = inspect.signature(construct).bind(*arguments, **keywords)
            bound.arguments["instruments"] = [
                *(bound.arguments.get("instruments") or []),
                Instrument(),
            ]
            construct(*bound.args, **bound.kwargs)

        context.__init__ = instrumented
        try:
            with context():
                yield
        finally:
            context.__init__ = construct


def load(enter: Enter, source: str) -> dict[str, Any]:
    enter("build")
    program = {"__name__": "program"}
    linecache.cache["<traced>"] = (len(source), None, source.splitlines(True), "<traced>")
    exec(compile(source, "<traced>", "exec"), program)
    return program


def outcome(compile_model: Any, converted: Any, sample: list[Any], element: list[int]) -> Any:
    """The error without its numbers, or the form of an output with one of its elements."""
    try:
        outputs = compile_model(converted)(*sample)
    except Exception as error:
        return type(error).__name__ + re.sub(r"\d", "", str(error).strip().split("\n")[-1]), 0.0
    if not element or element[0] >= len(outputs):
        return f"{len(outputs)} outputs", 0.0
    output, offset = outputs[element[0]], element[1]
    return f"{output.dtype}{output.shape}", float(
        output.flat[offset]
    ) if offset < output.size else 0.0


def first_wrong_pass(enter: Enter, source: str, plain: str, element: list[int]) -> list[str]:
    """Builds the module after each pass of `source` the `plain` way, until one ends as it does."""
    program, build_plainly = load(enter, source), load(enter, plain)["compile_model"]
    converted, passes = program["convert"](program["build"]()), Passes(keeps_modules=True)
    enter("compile")
    with passes.watching():
        form, value = outcome(program["compile_model"], converted, program["SAMPLE"], element)
    # Not a bisection, since a later pass can hide what an earlier one did.
    for name, mod in passes.modules[:MOST_MODULES]:
        given = (mod, converted[1]) if isinstance(converted, tuple) else mod
        other_form, other = outcome(build_plainly, given, program["SAMPLE"], element)
        if other_form == form and np.isclose(other, value, rtol=1e-6, atol=0, equal_nan=True):
            return [name]
    return []
