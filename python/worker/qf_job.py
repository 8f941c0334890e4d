"""Runs one program, stage by stage, in the framework and in TVM."""

from __future__ import annotations

import functools
import linecache
import mmap
import sys
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qf_channel import Message
from qf_failure import describe
from qf_inferred import fingerprint, inferred_outputs

Runner = Callable[..., Sequence[Any]]
PROGRAM = "<program>"


class Stage:
    """The stage in progress, in memory that outlives a process that dies in it."""

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, 16)
        self.set("idle")

    def set(self, name: str) -> None:
        self.memory[:] = name.encode().ljust(16)

    def get(self) -> str:
        return self.memory[:].decode().strip()


def unpack_inputs(request: Message, payload: bytearray) -> list[list[Any]]:
    """The arguments of each sample."""
    batches, offset, samples = [], 0, request["samples"]
    for spec in request["inputs"]:
        shape = [samples, *spec["shape"]]
        batch = np.frombuffer(payload, spec["dtype"], int(np.prod(shape)), offset)
        batches.append(batch.reshape(shape))
        offset += batch.nbytes
    return [[np.array(batch[i]) for batch in batches] for i in range(samples)]


@functools.lru_cache(maxsize=200)
def compiled(source: str, name: str) -> types.CodeType:
    return compile(source, name, "exec")


def execute(source: str, names: dict[str, Any]) -> None:
    """The helpers before `INPUTS` are most of a program, and many programs have the same."""
    linecache.cache[PROGRAM] = (len(source), None, source.splitlines(True), PROGRAM)
    helpers, first, rest = source.partition("\nINPUTS = ")
    exec(compiled(helpers, PROGRAM), names)
    exec(compile("\n" * helpers.count("\n") + first + rest, PROGRAM, "exec"), names)


class Jobs:
    """Keeps the last program compiled, so that other inputs for it cost only their runs."""

    def __init__(self, stage: Stage, package: str) -> None:
        self.stage, self.package = stage, package
        self.source = ""
        self.names: dict[str, Any] = {}
        self.made: dict[str, Any] = {}
        # The programs of a pack that have yet to run, by their source.
        self.enlisted: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}

    def _make(self, stage: str, function: str, *arguments: Any) -> Any:
        self.stage.set(stage)
        if function not in self.made:
            self.made[function] = self.names[function](*arguments)
        return self.made[function]

    def _load(self, request: Message) -> Any:
        self.stage.set("build")
        source = request["source"]
        if source in self.enlisted:
            self.source, (self.names, self.made) = source, self.enlisted.pop(source)
        elif source != self.source:
            self.source, self.names, self.made = "", {"__name__": "program"}, {}
            execute(source, self.names)
            self.source = source
        return self._make("build", "build")

    def _screen(self, converted: Any, request: Message) -> Message:
        """A program's `screen` runs its passes. It gives `False` if they change nothing."""
        passed = self._make("compile", "screen", converted) if "screen" in self.names else None
        module = converted if passed is None or passed is False else passed
        # An error from here on is ours, and must not pass for one of TVM's.
        self.stage.set("build")
        inferred = inferred_outputs(module, request["inputs"])
        return {
            "is_inert": passed is False,
            "inferred": inferred,
            "fingerprint": fingerprint(module),
        }

    def _failure(self, error: BaseException) -> Message:
        return describe(error, self.stage.get(), self.package)

    def _call(self, request: Message) -> Message:
        """Calls a function of the last of the request's own modules."""
        self.stage.set("build")
        try:
            for name, source in request["modules"]:
                sys.modules[name] = module = types.ModuleType(name)
                exec(compiled(source, f"<{name}>"), module.__dict__)
            function = getattr(module, request["function"])
            return {"answer": function(self.stage.set, **request["arguments"])}
        except Exception as error:
            return {"failure": self._failure(error)}

    def run(self, request: Message, payload: bytearray) -> tuple[Message, list[Any]]:
        """The reply, and the arrays that it describes."""
        if "function" in request:
            return self._call(request), []
        reply: Message = {"runs": []}
        arrays: list[Any] = []
        # When TVM got the model, and when its first run ended: a JIT or a pack builds only then.
        times: list[float] = []

        def record(name: str, runner: Runner) -> None:
            first, *others = unpack_inputs(request, payload)
            rows = [runner(*first)]
            times.extend([time.monotonic()] if name == "tvm" else [])
            rows.extend(runner(*sample) for sample in others)
            outputs = [np.array(column) for column in zip(*rows, strict=True)]
            specs = [{"dtype": str(o.dtype), "shape": o.shape[1:]} for o in outputs]
            arrays.extend([o.astype("<f8").ravel() for o in outputs])
            reply["runs"].append([name, specs])

        try:
            model = self._load(request)
            if request["samples"]:
                for name in ("reference", "exported"):
                    if name in self.names:
                        record(name, self._make("reference", name, model))
            times.append(time.monotonic())
            converted = self._make("convert", "convert", model)
            if request["samples"]:
                runner = self._make("compile", "compile_model", converted)
                self.stage.set("run")
                record("tvm", runner)
            elif "packed" in self.names:
                self._make("compile", "compile_model", converted)
                self.enlisted[self.source] = self.names, self.made
            else:
                reply.update(self._screen(converted, request))
        except Exception as error:
            reply["failure"] = self._failure(error)
            self.source = ""
        start, end, *_ = *times, time.monotonic(), time.monotonic()
        return {**reply, "compile_s": end - start}, arrays
