"""Remembers two constants that Relay would compute anew for every graph.

Together they take a quarter of the time of a small graph from PyTorch.
"""

from __future__ import annotations

import functools
import sys
from typing import Any


def remember_relay_constants() -> None:
    compiler = sys.modules.get("tvm.relay.backend.te_compiler")
    if compiler and hasattr(compiler, "libinfo"):
        vars(compiler)["libinfo"] = functools.cache(compiler.libinfo)
    if prelude := sys.modules.get("tvm.relay.prelude"):
        loaded = prelude.Prelude()

        def load_prelude(self: Any) -> None:
            self.mod.update(loaded.mod)
            vars(self).update(vars(loaded), mod=self.mod)

        prelude.Prelude.load_prelude = load_prelude
