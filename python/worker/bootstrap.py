"""Runs as `python -c`. The first line of input holds the worker's modules and its settings."""

import json
import sys
import types

del sys.path[0]  # The working directory must not shadow a package.
with open(0, "rb", buffering=0, closefd=False) as requests:
    start = json.loads(requests.readline())
for name, source in start["modules"]:
    sys.modules[name] = module = types.ModuleType(name)
    exec(compile(source, f"<{name}>", "exec"), module.__dict__)
module.main(**start["settings"])
