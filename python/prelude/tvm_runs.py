"""Helpers that a program gets a copy of if it names them: running what TVM compiled."""

import os
import shutil
import subprocess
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
    if result is None:
        return []
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, int | float) or all(isinstance(part, int) for part in result):
        return [np.array(result)]  # Relax keeps a shape as plain numbers.
    return [array for part in result for array in to_arrays(part)]


def link(library: str, objects: list[str]) -> None:
    subprocess.run(["ld", "-shared", "--eh-frame-hdr", "-o", library, *objects], check=True)


def linked(executable: Any) -> Any:
    """As a shared library. The JIT ignores `opt-level` 0, and takes twice as long as linking."""
    can_link = shutil.which("ld") and not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC
    if not can_link or [module.kind for module in executable.mod.imports] != ["llvm"]:
        return executable
    with tempfile.TemporaryDirectory() as folder:
        executable.export_library(f"{folder}/model.so", fcompile=link, workspace_dir=folder)
        return tvm.runtime.load_module(f"{folder}/model.so")


def relax_runner(executable: Any) -> Runner:
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return lambda *inputs: to_arrays(main(*map(tvm.runtime.tensor, inputs)))


def library_runner(library: Any, device: Any, names: list[str]) -> Runner:
    module = graph_executor.GraphModule(library["default"](device))
    buffers = [module.get_input(name) for name in names]

    def run(*inputs: Any) -> list[Any]:
        for buffer, value in zip(buffers, inputs, strict=True):
            if buffer is not None:  # TVM drops an input that no output needs.
                buffer.copyfrom(value)
        module.run()
        return [module.get_output(i).numpy() for i in range(module.get_num_outputs())]

    return run


def graph_runner(mod: Any, params: Any, target: Any, names: list[str]) -> Runner:
    return library_runner(relay.build(mod, target=target, params=params), tvm.cpu(), names)


def vm_runner(mod: Any, params: Any, target: Any, names: list[str]) -> Runner:
    used = {parameter.name_hint for parameter in mod["main"].params}
    vm = tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, target, params=params), tvm.cpu())
    return lambda *inputs: to_arrays(
        vm.run(**{name: value for name, value in zip(names, inputs, strict=True) if name in used})
    )
