"""The types that Relax infers for a model's outputs. They show a wrong shape without a compile."""

from __future__ import annotations

from typing import Any

from qf_channel import Message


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
