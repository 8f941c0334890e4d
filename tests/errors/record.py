"""Converts ONNX models with the TVM of this Python, and prints each distinct error as JSON.

    python tests/errors/record.py MODEL.onnx...

README.md says what to do with it.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import onnx
import tvm

sys.path.insert(0, str(Path(__file__).parents[2] / "python/worker"))
from qf_failure import describe

PACKAGE = os.path.dirname(tvm.__file__)
if os.path.isdir(f"{PACKAGE}/relay"):
    from tvm.relay.frontend import from_onnx
else:
    from tvm.relax.frontend.onnx import from_onnx


def failure_of(path):
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        try:
            from_onnx(onnx.load(path))
        except Exception as error:
            sys.stdout.flush()
            log.seek(0)
            printed = log.read().replace(PACKAGE, "tvm")
            return {**describe(error, "convert", PACKAGE), "log": printed}
    return None


seen = set()
with os.fdopen(os.dup(1), "w") as out:
    for path in sys.argv[1:]:
        if failure := failure_of(path):
            key = re.sub(r"\d+|ONNX: .*", "", failure["message"])
            if key not in seen:
                seen.add(key)
                print(json.dumps({"model": path, "failure": failure}), file=out, flush=True)
