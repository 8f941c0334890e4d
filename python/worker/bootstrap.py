"""Runs as `python -c`. The first line of input holds the worker's modules and its settings."""

import importlib.util
import json
import sys
from typing import Any

del sys.path[0]  # The working directory must not shadow a package.
with open(0, "rb", buffering=0, closefd=False) as requests:
    start = json.loads(requests.readline())
sources = dict(start["modules"])


class Sent:
    """Imports the modules that quantfuzz has sent, when they are first needed."""

    def find_spec(self, name: str, *_: Any) -> Any:
        return importlib.util.spec_from_loader(name, loader) if name in sources else None

    def create_module(self, _spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(sources[module.__name__], f"<{module.__name__}>", "exec"), module.__dict__)


loader: Any = Sent()
sys.meta_path.insert(0, loader)
importlib.import_module("qf_zygote").main(**start["settings"])
