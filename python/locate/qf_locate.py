"""Watches TVM convert and compile one program. `src/triage/locate` says what that means."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np
import tvm
from qf_inferred import fingerprint

Enter = Callable[[str], None]
PACKAGE = os.path.dirname(tvm.__file__) + os.sep
# Passes that only hold others.
CONTAINER = re.compile(r"(?i)^_|sequential|pipeline")
# From these passes on, TVM works on kernels alone and calls no Python.
LOW_LEVEL = re.compile(r"(s_)?tirx?\.")
# Where calls and kernels are constructed.
CONSTRUCTORS = re.compile(r"(relax|relay|relay/qnn)/op/|topi/")
MOST_MODULES = 20


class EnoughError(Exception):
    """Ends a compile of which the rest would tell nothing."""


def of_relax(mod: Any) -> str | None:
    """Relay's passes see no weights, so its modules may be equal where the results are not."""
    return fingerprint(mod) if "tvm_ffi" in sys.modules else None


class Passes:
    """The passes in progress, and the module after each that changed it."""

    def __init__(self, stops_early: bool = False, keeps_modules: bool = False) -> None:
        self.stops_early, self.keeps_modules = stops_early, keeps_modules
        self.running: list[str] = []
        self.modules: list[tuple[str, Any]] = []
        self.is_low_level = False
        self.text_before = ""
        self.lowered: str | None = None

    def outermost(self) -> str | None:
        return next((name for name in self.running if not CONTAINER.search(name)), None)

    def before(self, mod: Any, name: str) -> None:
        if self.outermost() is None:
            if LOW_LEVEL.match(name) and not self.is_low_level:
                self.is_low_level, self.lowered = True, of_relax(mod)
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


def place(code: CodeType) -> tuple[str, str]:
    """A lambda or a comprehension counts as the function around it."""
    parts = getattr(code, "co_qualname", code.co_name).split(".")
    name = ".".join(part for part in parts if not part.startswith("<")) or code.co_name
    return code.co_filename.removeprefix(PACKAGE), name


class Tracer:
    """The steps from line to line in each function, by the pass in which they were taken."""

    def __init__(self, folders: list[str], passes: Passes) -> None:
        self.folders, self.passes = tuple(PACKAGE + folder for folder in folders), passes
        self.steps: dict[tuple[str, str, str | None], set[tuple[int, int]]] = defaultdict(set)
        self.imports = 0
        self.builders: set[CodeType] = set()

    def _note_builders(self, frame: FrameType | None) -> None:
        while frame:
            self.builders.add(frame.f_code)
            frame = frame.f_back

    def _importing(self, _frame: FrameType, event: str, _argument: Any) -> Any:
        self.imports -= event == "return"
        return self._importing

    def __call__(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code, last = frame.f_code, 0
        # What an import runs says which program came first, not what is wrong. TVM also runs
        # renamed modules, to make up the frames of an error that has come through C++.
        if getattr(code, "co_qualname", code.co_name) == "<module>":
            self.imports += 1
            return self._importing
        if self.imports or not code.co_filename.startswith(self.folders):
            return None
        if CONSTRUCTORS.match(code.co_filename, len(PACKAGE)):
            self._note_builders(frame.f_back)
        steps = self.steps[(*place(code), self.passes.outermost())]

        def follow(frame: FrameType, event: str, _argument: Any) -> Any:
            nonlocal last
            if event == "line":
                # The way that an error takes out of a function is its effect, not its cause.
                if last >= 0:
                    steps.add((last, frame.f_lineno))
                last = frame.f_lineno
            elif event == "exception":
                last = -1
            return follow

        return follow


def load(enter: Enter, source: str) -> dict[str, Any]:
    enter("build")
    program = {"__name__": "program"}
    linecache.cache["<traced>"] = (len(source), None, source.splitlines(True), "<traced>")
    exec(compile(source, "<traced>", "exec"), program)
    return program


def text(file: str, line: int) -> str:
    return linecache.getline(PACKAGE + file, line).strip()


def trace(enter: Enter, source: str, folders: list[str], whole: bool, quoting: bool) -> Any:
    """As `Trace` in `src/triage/locate/trace.rs`. Unless `whole`, no code is generated."""
    program, passes = load(enter, source), Passes(stops_early=not whole)
    model, tracer, frames, failed = program["build"](), Tracer(folders, passes), [], False
    imported = None
    enter("convert")
    sys.settrace(tracer)
    try:
        with passes.watching():
            converted = program["convert"](model)
            imported = of_relax(converted)
            enter("compile")
            program.get("compile_model", program.get("screen", id))(converted)
    except Exception as error:
        failed = not (passes.is_low_level and passes.stops_early)
        frames = list(traceback.walk_tb(error.__traceback__)) if failed else []
    finally:
        sys.settrace(None)
    builders = set(map(place, tracer.builders))
    functions = [
        {
            "file": file,
            "name": name,
            "pass": within,
            "builds": (file, name) in builders,
            "steps": sorted(steps),
            "lines": {line: text(file, line) for _, line in steps if quoting},
        }
        for (file, name, within), steps in tracer.steps.items()
    ]
    # An error that has come through C++ has frames with no names, but their lines were traced.
    names = {(file, to): name for (file, name, _), steps in tracer.steps.items() for _, to in steps}
    stack = [
        {"file": file, "function": names[file, line], "line": line, "source": text(file, line)}
        for file, line in ((place(frame.f_code)[0], line) for frame, line in frames)
        if (file, line) in names
    ]
    return {
        "imported": imported,
        "lowered": passes.lowered,
        "functions": functions,
        "stack": stack,
        "pass": passes.outermost() if failed else None,
    }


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
