"""Hands the frameworks' modules that a server has imported on to the servers after it.

PyTorch imports much only when it is first used, which takes seconds, and a reduction uses up
several servers. TVM's own modules are left out, so that each server starts with the same TVM.
"""

from __future__ import annotations

import contextlib
import importlib
import mmap
import sys

FRAMEWORKS = ("torch", "torchao", "sympy", "onnx", "ai_edge_litert")
LONGEST_LIST = 1 << 20


class Imports:
    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, LONGEST_LIST)

    def leave(self) -> None:
        """Lists them in memory that outlives this server."""
        names = [name for name in sys.modules if name.partition(".")[0] in FRAMEWORKS]
        self.memory.seek(0)
        self.memory.write(" ".join(names).encode()[: LONGEST_LIST - 1] + b"\n")

    def adopt(self) -> None:
        self.memory.seek(0)
        for name in self.memory.readline().decode().split():
            if name not in sys.modules:
                # Some are no files, and exist only once their maker has run.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
