"""Helpers that a program gets a copy of if it names them: running what TVM compiled."""

import tempfile
from typing import Any

import numpy as np
import tvm
from arrays import Runner
from tvm import relax, relay
from tvm.contrib import graph_executor
from tvm.relax.frontend.onnx import from_onnx  # noqa: F401 - programs use it.
from tvm.relax.frontend.torch import from_exported_program  # noqa: F401 - programs use it.


def to_arrays(result: Any) -> list[Any]:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, int | float) or all(isinstance(part, int) for part in result):
        return [np.array(result)]  # Relax keeps a shape as plain numbers.
    return [array for part in result for array in to_arrays(part)]


def linked(executable: Any) -> Any:
    """As a shared library. The JIT ignores `opt-level` 0, and takes twice as long as linking."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            executable.export_library(f"{folder}/model.so")
            return tvm.runtime.load_module(f"{folder}/model.so")
    except Exception:  # A machine that cannot link or load must not make a finding.
        return executable


def relax_runner(executable: Any) -> Runner:
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return lambda *inputs: to_arrays(main(*map(tvm.runtime.tensor, inputs)))


def graph_runner(mod: Any, params: Any, target: Any, names: list[str]) -> Runner:
    library = relay.build(mod, target=target, params=params)
    module = graph_executor.GraphModule(library["default"](tvm.cpu()))
    buffers = [module.get_input(name) for name in names]

    def run(*inputs: Any) -> list[Any]:
        for buffer, value in zip(buffers, inputs, strict=True):
            if buffer is not None:  # TVM drops an input that no output needs.
                buffer.copyfrom(value)
        module.run()
        return [module.get_output(i).numpy() for i in range(module.get_num_outputs())]

    return run


def vm_runner(mod: Any, params: Any, target: Any, names: list[str]) -> Runner:
    used = {parameter.name_hint for parameter in mod["main"].params}
    vm = tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, target, params=params), tvm.cpu())
    return lambda *inputs: to_arrays(
        vm.run(**{name: value for name, value in zip(names, inputs, strict=True) if name in used})
    )
