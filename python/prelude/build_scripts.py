"""Helpers that a program gets a copy of if it names them: compiling with the user's script."""

import linecache
import os
import sys
import traceback
import types
from typing import Any

import tvm


class BuildScriptError(Exception):
    """The script is at fault, not TVM."""


def script_error(error: BaseException, path: str) -> BuildScriptError:
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == path]
    place = f"line {lines[-1]}: " if lines else ""
    return BuildScriptError(f"{place}{type(error).__name__}: {error}")


def load_script(source: str, path: str) -> Any:
    """Once in a process, since what a script registers in TVM stays there."""
    if "build_script" not in sys.modules:
        sys.modules["build_script"] = script = types.ModuleType("build_script")
        script.__file__ = path
        sys.path.append(os.path.dirname(path))
        linecache.cache[path] = (len(source), None, source.splitlines(True), path)  # For TVMScript.
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(script))
        except (Exception, SystemExit) as error:
            del sys.modules["build_script"]
            raise script_error(error, path) from error
    return sys.modules["build_script"]


def scripted(source: str, *arguments: Any) -> Any:
    """What the script's `build` returns. QUANTFUZZ_BUILD says where its own files are."""
    path = os.path.abspath(os.environ.get("QUANTFUZZ_BUILD") or "build.py")
    names, like, method = ("mod, target", "tvm.compile", "jit")
    if len(arguments) == 3:
        names, like, method = ("mod, params, target", "tvm.relay.build", "get_graph_json")
    contract = f"it must define build({names}), and return what {like} does"
    build = getattr(load_script(source, path), "build", None)
    if not callable(build):
        raise BuildScriptError(contract)
    try:
        built = build(*arguments)
    except (Exception, SystemExit) as error:
        files = [at.filename for at in traceback.extract_tb(error.__traceback__)][1:]
        if not files:
            raise BuildScriptError(f"{error}; {contract}") from error
        # The error is TVM's if TVM was at work after the script last was.
        since = files[len(files) - files[::-1].index(path) :] if path in files else files
        package = os.path.dirname(str(tvm.__file__)) + os.sep
        if any(file.startswith(package) or file.endswith((".cc", ".h")) for file in since):
            raise
        raise script_error(error, path) from error
    if not hasattr(type(built), method):
        raise BuildScriptError(f"build returned {type(built).__name__}; {contract}")
    return built
