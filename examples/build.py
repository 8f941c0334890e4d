"""A build script for Relax: `quantfuzz fuzz --route onnx-relax --build examples/build.py`.

It lowers ReLU with a kernel of its own, and fuses before it compiles.
"""

from typing import Any

import tvm
from tvm import relax, te


def relu(builder: Any, call: Any) -> Any:
    def kernel(x: Any) -> Any:
        return te.compute(x.shape, lambda *at: te.max(x[at], te.const(0, x.dtype)), name="relu")

    return builder.call_te(kernel, call.args[0])


def build(mod: Any, target: Any) -> Any:
    with target:
        mod = relax.transform.LegalizeOps({"relax.nn.relu": relu})(mod)
        mod = relax.get_pipeline("zero")(mod)
    return tvm.compile(mod, target)
