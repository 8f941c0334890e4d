"""Times a pytest file of `assert_legal` on 20 small models, beside a plain loop through TVM.

Run it with the Python of an environment that has quantfuzz's wheel, TVM, ONNX Runtime and pytest.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
PR_SET_CHILD_SUBREAPER = 36
MODELS = """
from qdq_models import BLOCKS, qdq_model
MODELS = [qdq_model(block, seed) for seed, block in enumerate([*BLOCKS] * 4)]
"""
PLAIN = """
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
for model, x in MODELS:
    executable = tvm.compile(from_onnx(model), "llvm")
    relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(x)).numpy()
"""
TESTS = """
import pytest
from quantfuzz.testing import assert_legal
@pytest.mark.parametrize("model, x", MODELS)
def test_model(model, x):
    assert_legal(model, x)
"""


def timed(arguments: list[str], folder: str) -> tuple[float, float]:
    """Wall and CPU seconds, the latter of all the processes that it started."""
    models = Path(__file__).resolve().parent.parent / "tests/python"
    environment = os.environ | {"PYTHONPATH": str(models)}
    before, start = os.times(), time.monotonic()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    wall = time.monotonic() - start
    try:
        while True:
            os.wait()
    except ChildProcessError:
        after = os.times()
    return wall, sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    # A worker's processes outlive their parents by a moment, and their time must count.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.py").write_text(MODELS + PLAIN)
        Path(folder, "test_models.py").write_text(MODELS + TESTS)
        commands = [["plain.py"], ["-m", "pytest", "test_models.py"]]
        rounds = [[timed(command, folder) for command in commands] for _ in range(ROUNDS)]
    for at, clock in enumerate(("wall", "CPU")):
        plain, tests = (statistics.median(pair[side][at] for pair in rounds) for side in (0, 1))
        print(f"{clock}: plain loop {plain:.1f} s, pytest {tests:.1f} s, {tests / plain:.2f} times")


if __name__ == "__main__":
    main()
