"""Prints what an interpreter is and has, and imports none of it. Any Python 3 must run this.

The arguments are a folder to put first on the module path, and the packages to look for.
"""

import importlib.util
import json
import os
import platform
import runpy
import sys


def origin(package: str) -> object:
    """A bare folder of that name is no package, and has none."""
    spec = importlib.util.find_spec(package)
    return spec.origin if spec and spec.has_location else None


def torch_version() -> object:
    """From the file that `torch.__version__` comes from, which a source build has too."""
    file = os.path.join(os.path.dirname(str(origin("torch"))), "version.py")
    return runpy.run_path(file).get("__version__") if os.path.isfile(file) else None


if __name__ == "__main__":
    first, *packages = sys.argv[1:]
    sys.path[:0] = [first] if first else []
    libc, version = platform.libc_ver()
    survey = {
        "system": platform.system(),
        "machine": platform.machine(),
        "glibc": version if libc == "glibc" else None,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "packages": {name: origin(name) for name in packages if origin(name)},
        "torch": origin("torch") and torch_version(),
    }
    print(json.dumps(survey))
