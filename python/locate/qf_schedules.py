"""Runs a program for an emulated GPU with one step changed. `src/triage/kernels.rs` asks."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import tvm
from tvm_ffi import structural_hash, structural_map


def in_one_thread(function: Any) -> Any:
    """The function with no schedule: one thread runs all of its loops."""
    schedule = tvm.s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        first = next(iter(schedule.get_loops(block)), block)
        schedule.bind(schedule.add_unit_loop(first), "threadIdx.x")
    return schedule


def with_serial_threads(mod: Any, _context: Any) -> Any:
    """Each group's threads as plain loops, which use the same addresses. Their sums are lost."""
    tirx, found = tvm.tirx, []

    def loop(node: Any) -> Any:
        if node.thread_binding is None or "threadIdx" not in node.thread_binding.thread_tag:
            return node
        found.append(node)
        return tirx.For(node.loop_var, node.min, node.extent, tirx.ForKind.SERIAL, node.body)

    def call(node: Any) -> Any:
        return tirx.Evaluate(0) if "thread_allreduce" in str(node.value) else node

    rewrites = [(tirx.For, loop), (tirx.Evaluate, call)]
    functions = dict(mod.functions_items())
    for name, function in functions.items():
        if not function.attrs.get("tirx.is_host_func"):
            functions[name] = function.with_body(structural_map(function.body, rewrites))
    if not found:
        raise LookupError("the threads are no longer loops")
    return tvm.IRModule(functions, attrs=mod.attrs)


def serial_before(name: str) -> Any:
    """A context in which the threads become loops just before this TIR pass."""
    package, _, own = name.partition(".")
    passes = getattr(tvm, package).transform
    make, serialize = getattr(passes, own), tvm.transform.module_pass(with_serial_threads, 0)
    return mock.patch.object(
        passes, own, lambda *x: tvm.transform.Sequential([serialize, make(*x)])
    )


def describe(rule: Any) -> dict[str, Any]:
    lines, line = inspect.getsourcelines(type(rule).apply)
    file = os.path.relpath(inspect.getfile(type(rule)), os.path.dirname(tvm.__file__))
    return {"name": type(rule).__name__, "file": file, "line": line, "source": lines[0].strip()}


def observe(
    enter: Callable[[str], None], source: str, element: list[int], change: dict[str, str]
) -> dict[str, Any]:
    """As `Observation` there. `change` is a `Change`."""
    rule, tir_pass, serial = map(change.get, ("without_rule", "without_pass", "serial_before"))
    program: dict[str, Any] = {"__name__": "program"}
    exec(compile(source, "<program>", "exec"), program)
    seen: dict[str, Any] = {"rules": [], "passes": []}
    stock: Any = program["Emulator"]
    emulators, hashes = [], []

    class Watched(stock):
        def schedule(
            self, apply: Any, function: Any, target: Any, rules: Any, tunable: bool
        ) -> Any:
            emulators.append(self)
            if (found := super().schedule(apply, function, target, rules, tunable)) is None:
                return None
            name = found[0].mod["main"].attrs["dlight_rule"]
            seen["rules"] += [describe(own) for own in rules if type(own).__name__ == name]
            return [in_one_thread(function)] if name == rule else found

        def build_for_engine(self, *arguments: Any) -> Any:
            threads = serial_before(serial) if serial else contextlib.nullcontext()
            with tvm.transform.PassContext(instruments=[Instrument()]), threads:
                return super().build_for_engine(*arguments)

    @tvm.ir.instrument.pass_instrument
    class Instrument:
        def should_run(self, _mod: Any, info: Any) -> bool:
            return bool(info.name != tir_pass)

        def run_before_pass(self, mod: Any, _info: Any) -> None:
            hashes.append(structural_hash(mod))

        def run_after_pass(self, mod: Any, info: Any) -> None:
            if hashes.pop() != structural_hash(mod) and "tir" in info.name:
                seen["passes"].append(str(info.name))

    program["Emulator"], faulty, line = Watched, "", 0
    converted = program["convert"](program["build"]())
    enter("compile")
    try:
        outputs = program["compile_model"](converted)(*program["SAMPLE"])
        value = float(outputs[element[0]].flat[element[1]]) if element else 0.0
        seen["value"] = repr(value)
    except program["KernelFault"] as fault:
        seen["fault"], faulty, line = type(fault).__name__, fault.kernel, fault.line
    except Exception:  # Most passes cannot be left out.
        pass
    seen["kernels"] = [
        {
            "name": name,
            "rule": emulator.rule_of(name),
            "source": text,
            "line": line if name == faulty else 0,
        }
        for emulator in emulators[-1:]
        for name, (_, text) in emulator.kernels.items()
        if faulty not in emulator.kernels or name == faulty
    ]
    return seen
