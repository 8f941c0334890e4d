"""ClusterFuzz's own parser gives one bug one crash state, and two bugs two.

Each input beside this file shows a live bug of Relax's, and is named after it.
"""

import os
import subprocess
import sys
from pathlib import Path

from clusterfuzz.stacktraces import StackParser


def crash_state(name):
    command = [sys.argv[1], Path(__file__).with_name(name)]
    nothing_known = {**os.environ, "QUANTFUZZ_KNOWN": ""}
    ran = subprocess.run(command, env=nothing_known, capture_output=True, text=True, check=False)
    assert ran.returncode != 0, f"{name} no longer shows a bug: has the generator changed?"
    return StackParser().parse(ran.stderr).crash_state.strip()


pool, pool_again, resize = map(crash_state, ["max-pool-1", "max-pool-2", "resize"])
assert pool.startswith("onnx-relax-max_pool2d-shape-") and pool == pool_again, (pool, pool_again)
assert resize.startswith("onnx-relax-crash-") and "NUMBER" not in resize, resize
print(pool, resize)
