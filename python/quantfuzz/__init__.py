"""Says whether Apache TVM is right on a quantized model, and if not, in which layer.

Each keyword is a flag of the command of the same name: `fix_sizes=True` is `--fix-sizes`.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from quantfuzz import _arguments, _server, testing
from quantfuzz._result import Result
from quantfuzz._server import Error

__all__ = ["Error", "Result", "check", "minimize", "testing"]


def _run(command: str, model: Any, inputs: Any, flags: dict[str, Any]) -> Result:
    with tempfile.TemporaryDirectory(prefix="quantfuzz-") as folder:
        words = _arguments.words(model, inputs, flags, Path(folder))
        reply = _server.ask(["quantfuzz", command, *words], hidden=folder)
    return Result(reply["json"], reply["text"], reply["status"])


def check(model: Any, inputs: Any = None, **flags: Any) -> Result:
    """Compiles a model with TVM, and judges each layer, as `quantfuzz check` does.

    `model` is a path, an `onnx.ModelProto`, an `ExportedProgram` or a TorchScript module.
    `inputs` is an array or a tensor, several in order or by name, a path, or a list of samples
    that are each a dict, a tuple or a path. Without it they are seeded.
    `build=` is a path or a function, which runs in the worker's process.

    A bug in TVM is a result. Bad input raises `Error`.
    """
    return _run("check", model, inputs, flags)


def minimize(model: Any, inputs: Any = None, **flags: Any) -> Result:
    """Shrinks the bug that `check` finds to a finding, whose folder is the result's `dir`."""
    return _run("minimize", model, inputs, flags)
