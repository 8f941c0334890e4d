"""Watches TVM convert and compile one program. `src/triage/locate` says what that means."""

from __future__ import annotations

import traceback
from operator import itemgetter
from typing import Any

import tvm
from qf_inferred import fingerprint
from qf_passes import Enter, Passes, first_wrong_pass, load
from qf_tracer import PACKAGE, Tracer

__all__ = ["first_wrong_pass", "trace"]


def inferred(value: Any) -> dict[str, Any]:
    """What Relax makes of an expression alone. Relay infers no type outside a module."""
    if not hasattr(tvm, "sym"):
        return {}
    builder = tvm.relax.BlockBuilder()
    builder._begin_binding_block()
    try:
        ty = builder.normalize(value).ty
    except Exception:
        return {"is_rejected": True}
    finally:
        builder._end_block()
    if not isinstance(ty, tvm.relax.TensorType):
        return {}
    return {"dtype": str(ty.dtype), "shape": str(ty.shape), "is_shapeless": ty.shape is None}


def op_name(value: Any) -> str | None:
    """The name under which TVMScript prints what a constructor gave, if that is an expression."""
    kind = type(value).__name__
    if kind == "Call":
        return str(getattr(value.op, "name", "call")).split(".", 1)[-1]
    return "const" if "Const" in kind else "call_tir" if "Var" in kind else None


def emitted(tracer: Tracer) -> list[dict[str, Any]]:
    made = [own for own in tracer.emitted if op_name(own[0])]
    positions = {hash(value): at for at, (value, _, _) in enumerate(made)}

    def position(operand: Any) -> int | None:
        while hash(operand) in tracer.bound and hash(operand) not in positions:
            operand = tracer.bound[hash(operand)][1]
        return positions.get(hash(operand))

    return [
        {
            **{"op": op_name(value), "stack": stack, "turn": turn, **inferred(value)},
            "operands": list(map(position, value.args if type(value).__name__ == "Call" else [])),
        }
        for value, stack, turn in made
    ]


def statements_on(error: Exception, tracer: Tracer) -> list[int]:
    """The statements through which an error came, outermost first. Its frames may have no names."""
    stack = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") in ("qf_tracer", "qf_statements"):
            raise error
        file = frame.f_code.co_filename.removeprefix(PACKAGE)
        above = [
            own for own in tracer.entries.values() if own["file"] == file and own["line"] <= line
        ]
        stack += [max(above, key=itemgetter("line", "time"))["at"]] if above else []
    return stack


def trace(enter: Enter, source: str, followed: str, until: str, notes_values: bool) -> Any:
    """As `Trace` in `src/triage/locate/trace.rs`."""
    program, passes = load(enter, source), Passes(stops_early=until != "end")
    model, tracer = program["build"](), Tracer(followed, notes_values, passes.outermost)
    failure, imported = None, {}
    enter("convert")
    try:
        with passes.watching():
            with tracer.tracing():
                converted = program["convert"](model)
            tracer.is_importing = False
            imported = {"fingerprint": fingerprint(converted)}
            if isinstance(converted, tvm.IRModule):
                imported["script"] = converted["main"].script()
            enter("compile")
            if until != "import":
                with tracer.tracing():
                    program.get("compile_model", program.get("screen", id))(converted)
    except Exception as error:
        failure = None if passes.is_low_level and passes.stops_early else error
    entries = tracer.entries.values()
    return {
        **imported,
        "statements": [
            {**own, "sources": [*own["sources"]], "next": [*own["next"]]} for own in entries
        ],
        "emitted": emitted(tracer),
        "stack": statements_on(failure, tracer) if failure else [],
        "pass": passes.outermost() if failure else None,
    }
