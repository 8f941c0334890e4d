"""Builds a model's kernels once for its two compiles.

The second, with every tensor exposed, has the very kernels of the first unless a pass fuses them.
They take nine tenths of a compile.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


class Kernels:
    def __init__(self) -> None:
        self.key: object = None
        self.module: Any = None
        self.library: Any = None

    @contextlib.contextmanager
    def shared(self, model: object) -> Iterator[None]:
        """Within this, the last build of the same `model` serves again if its module is equal."""
        tvm, tirx, ffi = map(sys.modules.get, ("tvm", "tvm.tirx", "tvm_ffi"))
        if not (model and tvm and tirx and ffi and hasattr(ffi, "structural_hash")):
            yield
            return
        build = tirx.build

        def build_once(mod: Any, target: Any = None, *more: Any, **named: Any) -> Any:
            # A build script or a device's code generator may have other effects than its result.
            is_plain = isinstance(target, tvm.target.Target) and target.kind.name == "llvm"
            if not is_plain or "build_script" in sys.modules:
                return build(mod, target, *more, **named)
            context = str(tvm.transform.PassContext.current())
            key = model, str(target), more, named, context, ffi.structural_hash(mod)
            if key != self.key or not ffi.structural_equal(mod, self.module):
                library = build(mod, target, *more, **named)
                self.key, self.module, self.library = key, mod, library
            return self.library

        vars(tirx)["build"] = build_once
        try:
            yield
        finally:
            vars(tirx)["build"] = build
