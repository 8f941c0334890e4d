"""Compiles the kernels of several Relax graphs into one library, without their assertions.

Each graph keeps a virtual machine of its own. This is only a first look: a graph that fails here
is compiled again alone, as a user would compile it.
"""

from __future__ import annotations

import functools
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Runner = Callable[..., Sequence[Any]]


@dataclass
class Member:
    kernels: dict[str, Any]
    # The library that holds its kernels, or why there is none.
    library: Any = None


# The graphs whose kernels are not compiled yet, by their target.
WAITING: dict[str, list[Member]] = {}


def library_of(kernels: Any, target: Any) -> Any:
    import tvm

    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        module = tvm.tirx.build(kernels, target)
    with tempfile.TemporaryDirectory() as folder:
        code, library = f"{folder}/kernels.o", f"{folder}/kernels.so"
        module.write_to_file(code)
        subprocess.run(["ld", "-shared", "--eh-frame-hdr", "-o", library, code], check=True)
        return tvm.runtime.load_module(library)


def build(members: list[Member], target: Any) -> None:
    """Gives each member its library. A module that fails is split, to find whose error it is."""
    import tvm

    kernels = {name: kernel for member in members for name, kernel in member.kernels.items()}
    try:
        library = library_of(tvm.IRModule(kernels), target) if kernels else None
    except Exception as error:
        if len(members) > 1:
            build(members[: len(members) // 2], target)
            return build(members[len(members) // 2 :], target)
        library = error
    for member in members:
        member.library = library


def packed(mod: Any, target: Any, make_runner: Callable[[Any], Runner]) -> Runner:
    """Enlists a module that the Relax pipeline has lowered. Its first run compiles the pack."""
    import tvm
    from tvm import relax
    from tvm_ffi import structural_hash

    mod, member = mod.clone(), Member({})
    for variable, function in mod.functions_items():
        if not isinstance(function, relax.Function):
            name = f"kernel_{structural_hash(function) % 2**64:x}"
            member.kernels[name] = function.with_attr("global_symbol", name)
            mod[variable] = relax.ExternFunc(name)
    machine = tvm.compile(mod, target, relax_pipeline=None).mod
    WAITING.setdefault(str(target), []).append(member)

    @functools.cache
    def runner() -> Runner:
        if member.library is None:
            build(WAITING.pop(str(target), []), target)
        if isinstance(member.library, Exception):
            raise member.library
        if member.kernels:
            machine.import_module(member.library)
        return make_runner(machine)

    return lambda *inputs: runner()(*inputs)


def packing(compile_model: Callable[[Any], Runner]) -> Callable[[Any], Runner]:
    """Has `FoldConstant`, which runs LLVM for every constant, build as plainly as the pack does."""
    import tvm

    plain = tvm.target.Target({"kind": "llvm", "opt-level": 0})

    def fold(kernel: Any, _target: Any) -> Any:
        return library_of(kernel, plain)

    def compile_packed(mod: Any) -> Runner:
        stock = tvm.get_global_func("tirx.build")
        tvm.register_global_func("tirx.build", fold, override=True)
        try:
            return compile_model(mod)
        finally:
            tvm.register_global_func("tirx.build", stock, override=True)

    return compile_packed
