"""ClusterFuzz's own parser gives one bug one crash state, and two bugs two.

crash_states.py ONNX_RELAX_TARGET RELAX_PYTHON
"""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from clusterfuzz.stacktraces import StackParser

TARGET, PYTHON = sys.argv[1:]
PACKAGE = Path(PYTHON).parents[1] / "lib/python3.12/site-packages/tvm"
SEEDS = Path(__file__).parents[1] / "corpus/onnx_relax"


def crash_states(rounding):
    """The state of each seed that aborts where TVM's quantize calls `rounding` for `round`."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, f"{folder}/tvm", copy_function=os.symlink)
        file = Path(folder, "tvm/relax/transform/legalize_ops/qdq.py")
        source = file.read_text().replace("te.round(", f"te.{rounding}(")
        file.unlink()
        file.write_text(source)
        environment = {**os.environ, "QUANTFUZZ_TVM_PATH": folder}
        for seed in sorted(SEEDS.iterdir()):
            ran = subprocess.run([TARGET, seed], env=environment, capture_output=True, text=True)
            if ran.returncode != 0:
                yield StackParser().parse(ran.stderr).crash_state.strip()


low, low_again = islice(crash_states("floor"), 2)
crash = next(crash_states("absent"))
assert low.startswith("onnx-relax-quantize-one-step-") and low == low_again, (low, low_again)
assert crash.startswith("onnx-relax-crash-") and "NUMBER" not in crash, crash
print(low, crash)
