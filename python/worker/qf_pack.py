"""Compiles the kernels of several Relax graphs into one library, and those of Relay plainly.

Each graph keeps a virtual machine of its own. This is only a first look: a graph that fails here
is compiled again alone, as a user would compile it. Assertions are slow to compile, so of the
kernels with one name only the first, the second, the fourth and so on keep them.
"""

from __future__ import annotations

import collections
import functools
import itertools
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Runner = Callable[..., Sequence[Any]]
# Mutants share kernels with their parents, and the candidates of a reduction most of theirs.
REMEMBERED_KERNELS = 2000
# TVM always writes debug information. These keep LLVM from tracking its variables across blocks.
NO_TRACKING = [f"-livedebugvalues-input-{limit}-limit:uint=0" for limit in ("bb", "dbg-value")]


@dataclass
class Kernel:
    name: str
    function: Any
    # The library that holds it, or the error that its compile ended in.
    library: Any = None


NUMBERS = itertools.count()
# The newest kernels, by their target and their hash.
KNOWN: dict[tuple[str, int], Kernel] = {}
# Those that are not compiled yet, by their target and by whether they keep their assertions.
WAITING: dict[tuple[str, bool], list[Kernel]] = {}
# How many kernels each name has had. TVM names a kernel for its operators.
NAMED: collections.Counter[str] = collections.Counter()


def linked(save: Callable[[str], None]) -> Any:
    """The object code that `save` writes, as a library. TVM's JIT would optimize it anyway."""
    import tvm

    with tempfile.TemporaryDirectory() as folder:
        code, library = f"{folder}/kernels.o", f"{folder}/kernels.so"
        save(code)
        subprocess.run(["ld", "-shared", "-s", "--eh-frame-hdr", "-o", library, code], check=True)
        return tvm.runtime.load_module(library)


def library_of(functions: Any, target: Any, asserts: bool = False) -> Any:
    import tvm

    target = tvm.target.Target({**target.export(), "cl-opt": NO_TRACKING})
    with tvm.transform.PassContext(config={"tirx.disable_assert": not asserts}):
        return linked(tvm.tirx.build(functions, target).write_to_file)


def build(kernels: list[Kernel], target: Any, asserts: bool) -> None:
    """Gives each kernel its library. A module that fails is split, to find whose error it is."""
    import tvm

    named = {k.name: k.function.with_attr("global_symbol", k.name) for k in kernels}
    try:
        library = library_of(tvm.IRModule(named), target, asserts)
    except Exception as error:
        if len(kernels) > 1:
            build(kernels[: len(kernels) // 2], target, asserts)
            return build(kernels[len(kernels) // 2 :], target, asserts)
        library = error
    for kernel in kernels:
        kernel.library = library


def enlist(function: Any, name: str, target: str) -> Kernel:
    from tvm_ffi import structural_equal, structural_hash

    function = function.without_attr("global_symbol")
    key = target, structural_hash(function)
    kernel = KNOWN.pop(key, None)
    if kernel is None or not structural_equal(kernel.function, function):
        kernel = Kernel(f"kernel{next(NUMBERS)}", function)
        NAMED[name] += 1
        WAITING.setdefault((target, NAMED[name].bit_count() == 1), []).append(kernel)
    KNOWN[key] = kernel
    if len(KNOWN) > REMEMBERED_KERNELS:
        del KNOWN[next(iter(KNOWN))]
    return kernel


def quick_runner(machine: Any, to_arrays: Callable[[Any], list[Any]], weights: list[Any]) -> Runner:
    """Hands tensors over through views. TVM's own copies take longer than the kernels do."""
    import tvm

    main = machine["main"]

    @functools.cache
    def buffer(_position: int, shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
        tensor = tvm.runtime.empty(shape, str(dtype))
        return tensor, np.from_dlpack(tensor)

    def given(position: int, array: Any) -> Any:
        tensor, view = buffer(position, array.shape, array.dtype)
        view[...] = array
        return tensor

    def read(result: Any) -> list[Any]:
        if isinstance(result, tvm.runtime.Tensor):
            return [np.from_dlpack(result).copy()]
        return to_arrays(result)

    def run(*inputs: Any) -> list[Any]:
        result = main(*itertools.starmap(given, enumerate(inputs)), *weights)
        parts = result if isinstance(result, tvm.ir.Array) else [result]
        return [array for part in parts for array in read(part)]

    return run


def packed(mod: Any, target: Any, make_runner: Callable[[Any], Runner]) -> Runner:
    """Enlists a module that the Relax pipeline has lowered. Its first run compiles the pack."""
    import tvm
    from tvm import relax

    mod, kernels, name = mod.clone(), [], str(target)
    for variable, function in mod.functions_items():
        if not isinstance(function, relax.Function):
            kernels.append(enlist(function, variable.name_hint.rstrip("0123456789"), name))
            mod[variable] = relax.ExternFunc(kernels[-1].name)
    machine = tvm.compile(mod, target, relax_pipeline=None).mod

    @functools.cache
    def runner() -> Runner:
        if any(kernel.library is None for kernel in kernels):
            for asserts in (False, True):
                if (name, asserts) in WAITING:
                    build(WAITING.pop((name, asserts)), target, asserts)
        for library in {id(kernel.library): kernel.library for kernel in kernels}.values():
            if isinstance(library, Exception):
                raise library
            machine.import_module(library)
        return make_runner(relax.VirtualMachine(machine, tvm.cpu()))

    return lambda *inputs: runner()(*inputs)


def fold_on_relax(_stock: Any, kernel: Any, _target: Any) -> Any:
    import tvm

    return library_of(kernel, tvm.target.Target({"kind": "llvm", "opt-level": 0}))


def fold_on_relay(stock: Any, mod: Any, _target: Any, _host: Any = None) -> Any:
    import tvm

    return stock(mod, tvm.target.Target({"kind": "llvm", "opt-level": 0}, host="llvm -opt-level=0"))


def generate_on_relay(stock: Any, mod: Any, target: Any) -> Any:
    import tvm

    NAMED["relay"] += 1
    asserts = NAMED["relay"].bit_count() == 1
    return linked(stock(mod if asserts else tvm.tir.transform.SkipAssert()(mod), target).save)


def packing(stage: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Has all that TVM builds in a stage, such as each folded constant, built as a pack is."""
    import tvm

    replacements: dict[str, Callable[..., Any]]
    if hasattr(tvm, "relay"):
        register = tvm.register_func
        replacements = {
            "relay.backend.build": fold_on_relay,
            "target.build.llvm": generate_on_relay,
        }
    else:
        register, replacements = tvm.register_global_func, {"tirx.build": fold_on_relax}

    def in_pack(model: Any) -> Any:
        stocks = {name: tvm.get_global_func(name) for name in replacements}
        for name, stock in stocks.items():
            register(name, functools.partial(replacements[name], stock), override=True)
        try:
            return stage(model)
        finally:
            for name, stock in stocks.items():
                register(name, stock, override=True)

    return in_pack
