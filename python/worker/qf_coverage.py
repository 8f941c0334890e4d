"""Lines and branches reached in TVM's Python code, and functions in its C++.

Each point is reported once and then no longer traced, so code that has run before runs at full
speed. Python before 3.12 cannot do this, and gives no lines.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import zlib
from types import CodeType
from typing import Any

from qf_native import Breakpoints, breakpoints

# Importers, legalizations, passes, schedules and operator definitions. The rest is plumbing.
TRACED = ("relax/", "relay/", "topi/", "s_tir/dlight/")
# A branch that has gone one way this often is no longer watched for the other.
PATIENCE = 200
# The lines of a larger change are too many to aim at, so each is reported only once.
MOST_AIMED_AT = 2000


class Coverage:
    def __init__(self, package: str, libraries: list[str]) -> None:
        self.package, self.libraries = package, libraries
        self.reached: list[int] = []
        self.directions: dict[tuple[int, int], list[int]] = {}
        self.native: Breakpoints | None = None
        self.is_tracing = False

    def start(self, afresh: bool) -> None:
        if not self.is_tracing:
            self.is_tracing, self.native = True, breakpoints(self.libraries)
            self._trace()
        elif afresh:
            self.directions.clear()
            if self.native:
                self.native.restart()
            if sys.version_info >= (3, 12):
                sys.monitoring.restart_events()

    def take(self) -> dict[str, list[int]]:
        reached, self.reached = self.reached, []
        return {"coverage": reached, "functions": self.native.take() if self.native else []}

    def _trace(self) -> None:
        if sys.version_info < (3, 12):
            return
        monitoring, tool = sys.monitoring, sys.monitoring.COVERAGE_ID
        monitoring.use_tool_id(tool, "quantfuzz")
        monitoring.register_callback(tool, monitoring.events.PY_START, self._enter)
        monitoring.register_callback(tool, monitoring.events.LINE, self._line)
        monitoring.register_callback(tool, monitoring.events.BRANCH, self._branch)
        monitoring.set_events(tool, monitoring.events.PY_START)

    def _note(self, code: CodeType, place: str) -> None:
        file = code.co_filename.removeprefix(self.package)
        self.reached.append(zlib.crc32(f"{file}:{code.co_firstlineno}:{place}".encode()))

    def _enter(self, code: CodeType, _offset: int) -> object:
        monitoring = sys.monitoring
        if code.co_filename.startswith(tuple(self.package + folder for folder in TRACED)):
            events = monitoring.events.LINE | monitoring.events.BRANCH
            monitoring.set_local_events(monitoring.COVERAGE_ID, code, events)
        return monitoring.DISABLE

    def _line(self, code: CodeType, line: int) -> object:
        self._note(code, str(line))
        return sys.monitoring.DISABLE

    def _branch(self, code: CodeType, source: int, target: int) -> object:
        targets = self.directions.setdefault((id(code), source), [])
        if target not in targets[:1]:
            self._note(code, f"{source}>{target}")
        targets.append(target)
        # Disabling a branch silences both of its directions.
        is_done = target != targets[0] or len(targets) > PATIENCE
        return sys.monitoring.DISABLE if is_done else None


class Watch:
    """Which of the lines that a change touched each request runs."""

    def __init__(self, lines: list[dict[str, Any]]) -> None:
        self.ran: set[int] = set()
        self.is_near = False
        self.again: object = None
        self.positions: dict[str, dict[int, int]] = {}
        self.watched: dict[int, CodeType] = {}
        spec = importlib.util.find_spec("tvm") if lines else None
        if not spec or not spec.origin or not hasattr(sys, "monitoring"):
            return
        for position, line in enumerate(lines):
            file = os.path.join(os.path.dirname(spec.origin), line["file"])
            self.positions.setdefault(file, {})[line["line"]] = position
        monitoring, tool = sys.monitoring, sys.monitoring.PROFILER_ID
        self.again = None if len(lines) <= MOST_AIMED_AT else monitoring.DISABLE
        monitoring.use_tool_id(tool, "quantfuzz's watch")
        monitoring.register_callback(tool, monitoring.events.PY_START, self._enter)
        monitoring.register_callback(tool, monitoring.events.LINE, self._line)
        monitoring.set_events(tool, monitoring.events.PY_START)

    def take(self) -> dict[str, Any]:
        touched = {"lines": list(self.ran), "is_near": self.is_near}
        self.ran, self.is_near = set(), False
        return touched

    def _enter(self, code: CodeType, _offset: int) -> object:
        monitoring, own = sys.monitoring, self.positions.get(code.co_filename)
        if id(code) not in self.watched:
            if not own or all(line not in own for _, _, line in code.co_lines()):
                return monitoring.DISABLE
            self.watched[id(code)] = code
            monitoring.set_local_events(monitoring.PROFILER_ID, code, monitoring.events.LINE)
        self.is_near = True
        return self.again

    def _line(self, code: CodeType, line: int) -> object:
        position = self.positions[code.co_filename].get(line)
        if position is None:
            return sys.monitoring.DISABLE
        self.ran.add(position)
        return self.again
