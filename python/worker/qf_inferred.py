"""What a module shows without a compile: the types of its outputs, and whether it has changed."""

from __future__ import annotations

import sys
import zlib
from typing import Any

from qf_channel import Message


def fingerprint(converted: Any) -> str | None:
    """The same for equal modules, in any process. Relay's come with their weights apart."""
    import tvm

    mod, weights = converted if isinstance(converted, tuple) else (converted, {})
    if not isinstance(mod, tvm.IRModule):
        return None
    values = [zlib.crc32(weight.numpy().tobytes()) for weight in weights.values()]
    return f"{sys.modules.get('tvm_ffi', tvm.ir).structural_hash(mod)} {values}"


def inferred_outputs(mod: Any, inputs: list[Message]) -> list[Message]:
    """Each output's `dtype` and `shape` for these inputs. What Relax leaves symbolic is `None`."""
    import tvm

    # Relay gives no module alone, and before 0.27 Relax had other names for its types.
    if not isinstance(mod, tvm.IRModule) or not hasattr(tvm, "sym"):
        return []

    def sizes(ty: Any) -> Any:
        return getattr(getattr(ty, "shape", None), "values", None)

    main, analyzer, bound = mod["main"], tvm.sym.Analyzer(), {}
    for parameter, given in zip(main.params, inputs, strict=False):
        for size, value in zip(sizes(parameter.ty) or [], given["shape"], strict=False):
            if isinstance(size, tvm.ir.Var):
                bound[size] = tvm.tirx.const(value, "int64")
    for size, value in bound.items():
        analyzer.bind(size, value)

    def describe(ty: Any) -> Message:
        if not isinstance(ty, tvm.relax.TensorType) or sizes(ty) is None:
            return {}
        simplified = [analyzer.simplify(size) for size in sizes(ty)]
        shape = [size.value if isinstance(size, tvm.tirx.IntImm) else None for size in simplified]
        return {"dtype": ty.dtype and str(ty.dtype), "shape": shape}

    result = main.body.body.ty
    return [describe(ty) for ty in getattr(result, "fields", [result])]
