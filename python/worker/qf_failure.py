"""Describes an exception: what it says, and who raised it. `src/oracle/crash` interprets it."""

from __future__ import annotations

import dis
from types import TracebackType
from typing import Any

LONGEST_MESSAGE = 20_000
EXPORT = "torch/export/exported_program.py"


def entries(error: BaseException) -> list[TracebackType]:
    found, entry = [], error.__traceback__
    while entry:
        found.append(entry)
        entry = entry.tb_next
    return found


def origin(innermost: TracebackType, package: str) -> str:
    """Who raised the error, as `Origin` in `src/runner/worker/protocol.rs` has it."""
    code = innermost.tb_frame.f_code
    # Today's TVM adds its C++ frames to the traceback. Relay raises again in its bindings.
    if code.co_filename.endswith((".cc", ".h")) or code.co_filename.startswith(f"{package}/_ffi/"):
        return "native"
    is_raising = code.co_code[innermost.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return "statement" if is_raising and code.co_filename.startswith(f"{package}/") else "elsewhere"


def is_pytorchs_own(trace: list[TracebackType]) -> bool:
    """Whether PyTorch fails to decompose a program also when it is not TVM that asks."""
    frames = (
        entry.tb_frame for entry in trace if entry.tb_frame.f_code.co_filename.endswith(EXPORT)
    )
    caller = next((frame for frame in frames if frame.f_code.co_name == "run_decompositions"), None)
    try:
        if caller:
            caller.f_locals["self"].run_decompositions()
    except Exception:
        return True
    return False


def describe(error: BaseException, stage: str, package: str) -> dict[str, Any]:
    trace = entries(error)
    # Every converter of an importer has the same method names, so the class must show.
    frames = [
        code.co_filename.removeprefix(package).lstrip("/")
        + f":{getattr(code, 'co_qualname', code.co_name)}"
        for code in (entry.tb_frame.f_code for entry in trace)
        if code.co_filename.startswith(package)
    ]
    message = str(error).replace(package, "tvm")
    if len(message) > LONGEST_MESSAGE:
        # The cause comes before or after a backtrace, and a line's tail could pass for it.
        half = LONGEST_MESSAGE // 2
        message = message[:half] + "\n" + message[-half:].partition("\n")[2]
    return {
        "stage": "reference" if stage == "convert" and is_pytorchs_own(trace) else stage,
        "kind": type(error).__name__,
        "message": message,
        "frames": frames,
        "origin": origin(trace[-1], package),
    }
