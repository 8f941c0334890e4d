"""The loop that quantfuzz's speed is held against: convert, compile, and run once.

It reads a JSON list of programs, and prints the seconds that all but the first took, and how
many failed. A graph that ran with its tensors exposed may crash TVM as it is.
"""

import json
import sys
import time
from typing import Any

seconds, failed = [], 0
for program in json.load(sys.stdin):
    names: dict[str, Any] = {"__name__": "program"}
    exec(program, names)
    names["linked"] = lambda executable: executable  # The plain way is TVM's JIT.
    model = names["build"]()
    start = time.perf_counter()
    try:
        names["compile_model"](names["convert"](model))(*names["SAMPLE"])
    except Exception:
        failed += 1
    seconds.append(time.perf_counter() - start)
print(f"\n{json.dumps([sum(seconds[1:]), failed])}")
