"""Remembers results that Relay and PyTorch work out anew for every graph, and that cannot differ.

They take up to half the time of a small graph. A repro runs without this module.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

REMEMBERED_KERNELS = 200


def remember_prelude(prelude: Any) -> None:
    """The PyTorch importer parses Relay's standard library for each model."""
    loaded = prelude.Prelude()

    def load_prelude(self: Any) -> None:
        self.mod.update(loaded.mod)
        vars(self).update(vars(loaded), mod=self.mod)

    prelude.Prelude.load_prelude = load_prelude


def remember_kernels(tvm: Any) -> None:
    """Folding a constant runs LLVM on a tiny kernel, and the same kernels come again and again."""
    name = "relay.backend.build"
    build = tvm.get_global_func(name)
    built: dict[tuple[int, str], tuple[Any, Any]] = {}

    def build_once(mod: Any, target: Any, target_host: Any = None) -> Any:
        key = tvm.ir.structural_hash(mod), f"{target} {target_host}"
        known = built.pop(key, None)
        if known is None or not tvm.ir.structural_equal(known[0], mod):
            known = mod, build(mod, target, target_host)
        built[key] = known  # The least recently used stays first.
        if len(built) > REMEMBERED_KERNELS:
            del built[next(iter(built))]
        return known[1]

    tvm.register_func(name, build_once, override=True)


def remember_relay_results() -> None:
    compiler = sys.modules.get("tvm.relay.backend.te_compiler")
    if not compiler:
        return
    if hasattr(compiler, "libinfo"):
        vars(compiler)["libinfo"] = functools.cache(compiler.libinfo)
    # A process's first C++ backtrace reads the library's symbols, and each `hasattr` makes one.
    hasattr(sys.modules["tvm.relay"].const(0), "no_such_field")
    remember_prelude(sys.modules["tvm.relay.prelude"])
    remember_kernels(sys.modules["tvm"])


class AnyCallable:
    def __class_getitem__(cls, _signature: object) -> type:
        return cls


def remember_torch_results() -> None:
    """Decomposing an exported program lists all of PyTorch's composite operators, twice."""
    export = sys.modules.get("torch._export.utils")
    collect = getattr(export, "_collect_all_valid_cia_ops_for_namespace", None)
    if not export or not collect:
        return
    known: dict[tuple[str, int], Any] = {}

    def collect_once(namespace: Any) -> Any:
        # An import may define more operators, but none of ATen's.
        key = namespace.name, 0 if namespace.name == "aten" else len(sys.modules)
        if key not in known:
            known[key] = collect(namespace)
        return known[key]

    vars(export)["_collect_all_valid_cia_ops_for_namespace"] = collect_once
    # It then overrides each, and evaluates one annotation every time.
    vars(sys.modules["torch._ops"])["Callable"] = AnyCallable


def list_composite_operators() -> None:
    """Has them listed now, for all the processes that are forked from this one."""
    getattr(sys.modules.get("torch._export.utils"), "_collect_all_valid_cia_ops", list)()
