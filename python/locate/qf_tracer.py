"""Follows TVM's Python from statement to statement: what each reads, computes and emits."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np
import tvm
from qf_statements import Statement, statements

PACKAGE = os.path.dirname(tvm.__file__) + os.sep
# The functions that construct a call or a constant, as "file:name".
CONSTRUCTOR = re.compile(
    r"rela[xy]/(qnn/)?op/|(rela[xy]|ir)/expr\.py:(const|__\w+__|astype|reshape)$"
    r"|relax/block_builder\.py:(emit_te|call_te|match_cast)$"
)
# Those that give an expression another identity.
BINDER = re.compile(r"relax/block_builder\.py:(emit|normalize)$")
EXPRESSION = getattr(tvm.ir, "BaseExpr", None) or tvm.ir.Expr
# Only so many items of a container count, and only so many runs of a statement.
MOST_ITEMS = 16

Entry = dict[str, Any]


def summary(value: Any, depth: int = 2) -> str:
    """The same for equal values, in any process. Other objects than data and IR are all alike."""
    if isinstance(value, int | float | str | bytes | np.generic | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{value.shape}{value.dtype}{zlib.crc32(value.tobytes())}"
    if isinstance(value, list | tuple | dict) and depth:
        items = list(value.items() if isinstance(value, dict) else value)[:MOST_ITEMS]
        return str([summary(item, depth - isinstance(value, list | dict)) for item in items])
    if isinstance(value, EXPRESSION):
        return str(sys.modules.get("tvm_ffi", tvm.ir).structural_hash(value, map_free_vars=True))
    return ""


def function_of(code: CodeType) -> str:
    """A lambda or a comprehension counts as the function around it."""
    parts = getattr(code, "co_qualname", code.co_name).split(".")
    return ".".join(part for part in parts if not part.startswith("<")) or code.co_name


class Activation:
    """One call of a function that is followed."""

    def __init__(self, tracer: Tracer, frame: FrameType) -> None:
        self.tracer, self.code = tracer, frame.f_code
        self.caller = tracer.active[-1] if tracer.active else None
        self.statement = Statement(0)
        self.entry: Entry | None = None
        # For each variable, the statements that last wrote it, and the conditions that kept it.
        self.writers: dict[str, list[int]] = {}
        self.keepers: dict[str, list[int]] = {}
        # The statements that wrote what the present one reads.
        self.read: list[int] = []
        self.has_failed = False
        # Each of a driver's calls from its loop converts one node of the model.
        is_turn = self.caller and self.caller.statement.is_in_loop and self.caller.turn == 0
        tracer.turns += bool(is_turn)
        self.turn: int = tracer.turns if is_turn else self.caller.turn if self.caller else 0
        parameters = self.code.co_varnames[: self.code.co_argcount + self.code.co_kwonlyargcount]
        head = Statement(self.code.co_firstlineno, writes=list(parameters))
        self._begin(frame, head)
        assert self.entry is not None
        if self.caller and self.caller.entry:
            self.entry["sources"].update(dict.fromkeys(self.caller.read))
        self.entry["is_head"] = not self.code.co_name.startswith("<")

    def _begin(self, frame: FrameType, statement: Statement) -> None:
        entry = self.tracer.entry(self.code, statement.line)
        if self.entry:
            self.entry["next"].add(statement.line)
        self.read, kept = [], []
        for name in statement.reads:
            # A closure reads the variables of the function that made it.
            owner = self
            while name in owner.code.co_freevars and owner.caller:
                owner = owner.caller
            self.read += owner.writers.get(name, [])
            kept += owner.keepers.get(name, [])
        if statement.guard:
            kept.append(self.tracer.entry(self.code, statement.guard)["at"])
        entry["sources"].update(dict.fromkeys(self.read + kept))
        entry.update(is_condition=statement.is_condition, computes=statement.computes)
        entry["is_in_driver"] = self.turn == 0 and self.tracer.is_importing
        self._note(entry["inputs"], frame, statement.reads, None)
        self.statement, self.entry = statement, entry

    def _end(self, frame: FrameType, returned: Any) -> None:
        assert self.entry is not None
        self.tracer.time += 1
        self.entry["time"], at = self.tracer.time, self.entry["at"]
        for name in self.statement.writes:
            self.writers[name], self.keepers[name] = [at], []
        for name in self.statement.may_write:
            self.keepers[name] = [*self.keepers.get(name, [])[-MOST_ITEMS:], at]
        self._note(self.entry["outputs"], frame, self.statement.writes, returned)

    def _note(self, digests: list[int], frame: FrameType, names: list[str], returned: Any) -> None:
        is_converting = self.tracer.is_importing and self.turn
        if self.tracer.notes_values and is_converting and len(digests) < MOST_ITEMS:
            values = [*map(frame.f_locals.get, names), returned]
            digests.append(zlib.crc32(str([summary(value) for value in values]).encode()))

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            line, self.has_failed = frame.f_lineno, False
            statement = self.tracer.statements(self.code).get(line) or Statement(line)
            # The line of an inner `def` stands for the calls of that function.
            if statement.line != self.statement.line and not statement.is_definition:
                self._end(frame, None)
                self._begin(frame, statement)
        elif event == "exception":
            self.has_failed = True
        elif event == "return":
            self._end(frame, argument)
            self.tracer.active.pop()
            if self.caller and self.caller.entry and self.entry and not self.has_failed:
                self.caller.entry["sources"][self.entry["at"]] = None
        return self


class Tracer:
    """`Statement` and `Emitted` in `src/triage/locate/trace.rs` say what it collects."""

    def __init__(
        self, followed: str, notes_values: bool, current_pass: Callable[[], str | None]
    ) -> None:
        self.followed, self.current_pass = re.compile(followed), current_pass
        self.statements = functools.cache(statements)
        self.entries: dict[tuple[str, int, str | None], Entry] = {}
        self.emitted: list[tuple[Any, list[int], int]] = []
        # What a binder gave and what it was given, by the address of the first.
        self.bound: dict[int, tuple[Any, Any]] = {}
        self.active: list[Activation] = []
        self.imports = self.time = self.turns = 0
        self.notes_values, self.is_importing = notes_values, True

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        sys.settrace(self)
        try:
            yield
        finally:
            sys.settrace(None)

    def entry(self, code: CodeType, line: int) -> Entry:
        file, within = code.co_filename.removeprefix(PACKAGE), self.current_pass()
        if (file, line, within) not in self.entries:
            self.entries[file, line, within] = {
                **{"at": len(self.entries), "file": file, "line": line, "pass": within},
                "function": function_of(code),
                "source": linecache.getline(code.co_filename, line).strip(),
                **{"sources": {}, "next": set(), "inputs": [], "outputs": [], "time": 0},
            }
        return self.entries[file, line, within]

    def _loading(self, _frame: FrameType, event: str, _argument: Any) -> Any:
        self.imports -= event == "return"
        return self._loading

    def _constructing(self, _frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and value is not None:
            stack = [own.entry["at"] for own in self.active if own.entry]
            self.emitted.append((value, stack, self.active[-1].turn))
        return self._constructing

    def _binding(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and value is not None and not value.same_as(frame.f_locals["expr"]):
            self.bound[hash(value)] = value, frame.f_locals["expr"]
        return self._binding

    def __call__(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE) and code.co_name != "<module>":
            return None
        # What a module runs as it loads says which program came first, not what is wrong. TVM
        # also runs renamed modules, to make up the frames of an error that has come through C++.
        if getattr(code, "co_qualname", code.co_name) == "<module>":
            self.imports += 1
            return self._loading
        if self.imports:
            return None
        file = code.co_filename.removeprefix(PACKAGE)
        if self.followed.match(file):
            self.active.append(Activation(self, frame))
            return self.active[-1]
        is_direct = self.active and frame.f_back and frame.f_back.f_code is self.active[-1].code
        if not self.is_importing or not is_direct:
            return None
        name = f"{file}:{code.co_name}"
        return (
            self._constructing if CONSTRUCTOR.match(name) else BINDER.match(name) and self._binding
        )
