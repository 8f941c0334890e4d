"""Helpers that a program gets a copy of if it names them: running a GPU's kernels without one."""

import contextlib
import ctypes
import functools
import os
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np
import tvm
import tvm_ffi
from arrays import Runner
from devices import DeviceError
from kernel_faults import InvalidKernel, KernelFault, KernelOnHost, UnwrittenElement
from tvm import relax
from tvm.s_tir import dlight
from tvm_runs import link, to_arrays

FAST_HOST = {"kind": "llvm", "opt-level": 0}


def lowered(build: Any, mod: Any, target: Any, options: Any) -> tuple[Any, Any]:
    """The host's functions and the kernels, as `tvm.tirx.build` would generate code for them."""
    with mock.patch.object(sys.modules["tvm.tirx.build"], "tir_to_runtime", lambda *parts: parts):
        host, devices, _ = build(mod, target, **options)
    return host, next(iter(devices.values()), tvm.IRModule())


def generated(kernels: Any, target: Any) -> str:
    """Their source. The variable keeps TVM from calling a vendor's compiler."""
    with mock.patch.dict(os.environ, TVM_COMPILE_FORCE_FALLBACK="1"):
        generate = tvm.get_global_func(f"target.build.{target.kind.name}")
        return str(generate(kernels, target).inspect_source()) if kernels.functions else ""


def with_exact_floats(function: Any) -> Any:
    """TVM writes a float in OpenCL with seven digits, which is no fault of another GPU's."""

    def as_bits(number: Any) -> Any:
        value = np.float32(number.value)
        if (
            str(number.ty.dtype) != "float32"
            or np.float32(f"{value:e}") == value
            or np.isnan(value)
        ):
            return number
        return tvm.tirx.reinterpret("float32", tvm.tirx.const(int(value.view("uint32")), "uint32"))

    return function.with_body(tvm_ffi.structural_map(function.body, [(tvm.tirx.FloatImm, as_bits)]))


def stores_on_host(function: Any) -> bool:
    """Whether a lowered function writes the device's memory outside all of its kernels."""
    found = []

    def skip_kernel(node: Any) -> Any:
        return tvm_ffi.WalkResult.SKIP if node.attr_key == "thread_extent" else None

    def note(store: Any) -> None:
        found.append(store.buffer.scope() == "global")

    visitors = [(tvm.tirx.AttrStmt, skip_kernel), (tvm.tirx.BufferStore, note)]
    tvm_ffi.structural_walk(function.body, visitors, order="pre")
    return any(found) and "gpu" in function.attrs["target"].keys


def byte_size(tensor: Any) -> int:
    return int(np.prod(tensor.shape)) * int(tvm.DataType(tensor.dtype).itemsize)


def filled_with(outputs: list[Any], byte: int) -> set[tuple[int, int]]:
    """The elements that hold only this byte, each by its output and its offset."""
    rows = (np.ravel(x).view("uint8").reshape(-1, x.itemsize) for x in outputs)
    return {(at, int(i)) for at, x in enumerate(rows) for i in np.flatnonzero((x == byte).all(1))}


class Emulator:
    """While it is entered, TVM schedules for a GPU as always, and builds the kernels for `engine`.

    TVM's own VM and host code then run, with the host's memory for the device's.
    """

    def __init__(self, engine: Any, *settings: Any) -> None:
        self.engine, self.settings, self.stack = engine, settings, contextlib.ExitStack()
        self.rules: dict[str, str] = {}  # The dlight rule that scheduled each function.
        self.kernels: dict[str, tuple[Any, str]] = {}  # Each one's PrimFunc and source.
        self.compiled: dict[str, Any] = {}  # The engine for each source.
        self.sizes: dict[int, int] = {}  # The bytes of the buffer at each address.
        self.workspaces: list[Any] = []
        self.on_host: list[str] = []
        self.error: Exception | None = None
        self.filling = 0xFF  # Of new memory. As a float it is NaN.

    def __enter__(self) -> "Emulator":
        rules, products = dlight.base.transform, dlight.gpu.matmul
        schedule = functools.partial(self.schedule, rules._apply_rules)
        for owner, name, stand_in in [
            (tvm.tirx, "build", functools.partial(self.build, tvm.tirx.build)),
            (rules, "_apply_rules", schedule),
            # No engine has matrix units. Matmul does without them when it gets these answers.
            (products.MetalMatmul, "apply", mock.Mock(side_effect=NotImplementedError)),
            (products.MatmulTensorization, "apply", mock.Mock(return_value=None)),
            (products.MatmulInt8Tensorization, "apply", mock.Mock(return_value=None)),
        ]:
            self.stack.enter_context(mock.patch.object(owner, name, stand_in))
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def schedule(self, apply: Any, function: Any, target: Any, rules: Any, tunable: bool) -> Any:
        for rule in rules:
            if (found := apply(function, target, [rule], tunable)) is not None:
                name = type(rule).__name__
                found[0].mod["main"] = found[0].mod["main"].with_attr("dlight_rule", name)
                return found
        return None

    def build(self, stock: Any, mod: Any, target: Any, **options: Any) -> Any:
        """Stands in for `tvm.tirx.build`, and gives the host's code alone."""
        target = tvm.target.Target(target)
        if "gpu" not in target.keys:
            return stock(mod, target, **options)
        self.target, kind = target, target.kind.name
        functions = dict(mod.functions_items())
        self.rules |= {x.name_hint: f.attrs.get("dlight_rule", "") for x, f in functions.items()}
        unbound = {x: f.without_attr("target") for x, f in functions.items()}
        mod = tvm.IRModule(unbound, attrs=mod.attrs)
        if kind == self.engine.kind:
            return self.build_for_engine(stock, mod, target, options)
        # What fails on the way to the target's own source would fail on that GPU too.
        _, kernels = lowered(stock, mod, target, options)
        if kind in ("cuda", "metal"):
            generated(kernels, target)
        try:
            opencl = tvm.target.Target({"kind": "opencl", "max_num_threads": 1024})
            return self.build_for_engine(stock, mod, opencl, options)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            said = str(error).strip().partition("\n")[0]
            raise DeviceError(f"{kind}'s schedule does not build as OpenCL: {said}") from error

    def build_for_engine(self, stock: Any, mod: Any, target: Any, options: Any) -> Any:
        split = tvm.tirx.transform.SplitHostDevice()

        def inspect_and_split(mod: Any, _: Any) -> Any:
            self.on_host += [x.name_hint for x, f in mod.functions_items() if stores_on_host(f)]
            return split(mod)

        step = tvm.transform.module_pass(inspect_and_split, opt_level=0, name="_split")
        with mock.patch.object(tvm.tirx.transform, "SplitHostDevice", lambda: step):
            target = tvm.target.Target({**target.export(), "host": FAST_HOST})
            host, kernels = lowered(stock, mod, target, options)
        functions = {x.name_hint: function for x, function in kernels.functions_items()}
        if self.target.kind.name != self.engine.kind:
            kernels = tvm.IRModule({x: with_exact_floats(f) for x, f in kernels.functions_items()})
        sources = self.engine.programs(generated(kernels, target), list(functions))
        self.kernels |= {name: (function, sources[name]) for name, function in functions.items()}
        return self.loaded(tvm.get_global_func("target.build.llvm")(host, target.host))

    def loaded(self, host: Any) -> Any:
        """The host's code as a library, which asks us for the buffers between its kernels."""
        with tempfile.TemporaryDirectory() as folder:
            host.write_to_file(f"{folder}/model.o")
            link(f"{folder}/model.so", [f"{folder}/model.o"])
            # It will hold our functions, and so must not outlive Python.
            loaded = tvm_ffi.load_module(f"{folder}/model.so", keep_module_alive=False)
            library = ctypes.CDLL(f"{folder}/model.so")
        number, address = ctypes.c_int, ctypes.c_void_p
        self.callbacks = {
            "Alloc": ctypes.CFUNCTYPE(address, number, number, ctypes.c_uint64)(self.allocate),
            "Free": ctypes.CFUNCTYPE(number)(lambda: 0),
        }
        for name, callback in self.callbacks.items():
            if hasattr(library, slot := f"__TVMBackend{name}Workspace"):
                address.in_dll(library, slot).value = ctypes.cast(callback, address).value
        return loaded

    def allocate(self, _type: int, _index: int, size: int) -> int:
        self.workspaces.append(tvm.runtime.empty([max(size, 1)], "uint8"))
        at: int = self.workspaces[-1].data_ptr()
        ctypes.memset(at, self.filling, size)
        self.sizes[at] = size
        return at

    def rule_of(self, kernel: str) -> str:
        return self.rules.get(kernel.rpartition("_kernel")[0] or kernel, "")

    def described(self, fault: KernelFault, name: str = "", source: str = "") -> Exception:
        """Says who made the kernel, and quotes its line."""
        kind, lines = self.target.kind.name, source.splitlines()[: fault.line]
        rule = self.rule_of(name)
        if isinstance(fault, InvalidKernel) and fault.line:
            if kind != self.engine.kind:
                return DeviceError(f"with {kind}'s schedule, the source {fault}")
            name = max(self.kernels, key=lambda name: "".join(lines).rfind(f" {name}("))
            rule = ""  # The generator wrote it.
        subject = f"a kernel from dlight's {rule} rule" if rule else "a kernel"
        more = [f"{name or 'It'} has {kind}'s schedule, and ran as {self.engine.language}."]
        more += [fault.particulars, *(f"Line {fault.line}: {x.strip()}" for x in lines[-1:])]
        fault.args = (f"{subject} {fault}\n" + textwrap.indent("\n".join(more), "  "),)
        fault.kernel = name
        return fault

    def argument(self, parameter: Any, value: Any) -> Any:
        if isinstance(value, int | float):
            return np.array(value, str(parameter.ty.dtype))
        at = value.value if value else 0
        memory = ctypes.c_uint8 * (self.sizes[at] if at else 0)
        return np.frombuffer(memory.from_address(at), "uint8")

    def launch(self, name: str, *given: Any) -> None:
        """The host's code passes a kernel's arguments, and then the extent of each axis."""
        function, source = self.kernels[name]
        try:
            arguments = list(map(self.argument, function.params, given))
            axes = function.attrs["tirx.kernel_launch_params"]
            extents = dict(zip(axes, given[len(arguments) :], strict=False))
            groups = [extents.get(f"blockIdx.{axis}", 1) for axis in "xyz"]
            threads = [extents.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
            if np.prod(threads) > (most := int(self.target.attrs["max_num_threads"])):
                deed = "has more threads than its target allows"
                raise InvalidKernel(deed, 0, f"{threads} are over {most}.")
            if source not in self.compiled:
                self.compiled[source] = self.engine(source, *self.settings)
            if 0 not in groups + threads:
                self.compiled[source].launch(name, arguments, groups, threads)
        except KernelFault as fault:
            self.error = self.described(fault, name, source)
        except Exception as error:
            is_said = isinstance(error, DeviceError)
            self.error = error if is_said else DeviceError(f"the emulator fails: {error!r}")
        if self.error:
            raise self.error

    def watch(self, _function: Any, name: str, is_before: bool, result: Any, *given: Any) -> None:
        """Sees each call of the VM's."""
        if is_before and name in self.on_host:
            self.error = self.described(KernelOnHost("is left on the host"), name)
            raise self.error
        if is_before and name in self.rules:
            tensors = sorted((x for x in given if isinstance(x, tvm.runtime.Tensor)), key=byte_size)
            self.sizes, self.workspaces = {x.data_ptr(): byte_size(x) for x in tensors}, []
        elif not is_before and name == "vm.builtin.alloc_tensor":
            ctypes.memset(result.data_ptr(), self.filling, byte_size(result))

    def run(self, vm: Any, inputs: Sequence[Any], filling: int) -> list[Any]:
        self.filling, self.error, device = filling, None, tvm.device(self.engine.kind)
        # The host's code looks for a kernel among the global functions last.
        for name in self.kernels:
            tvm.register_global_func(name, functools.partial(self.launch, name), override=True)
        try:
            return to_arrays(vm["main"](*(tvm.runtime.tensor(x, device) for x in inputs)))
        except Exception as error:
            raise self.error or error from None  # An error loses its class on its way through C++.
        finally:
            for name in self.kernels:
                tvm_ffi.remove_global_func(name)

    def runner(self, executable: Any, weights: Sequence[Any] = ()) -> Runner:
        memory = tvm.get_global_func("device_api.cpu")
        tvm.register_global_func(f"device_api.{self.engine.kind}", memory, override=True)
        vm = relax.VirtualMachine(executable, tvm.device(self.engine.kind), memory_cfg="naive")
        vm.set_instrument(self.watch)

        def run(*inputs: Any) -> list[Any]:
            """An element was never written if it holds what new memory held, for two fillings."""
            inputs += tuple(weight.numpy() for weight in weights)
            outputs = self.run(vm, inputs, 0xFF)
            suspects = filled_with(outputs, 0xFF)
            if suspects and (stale := suspects & filled_with(self.run(vm, inputs, 0xA5), 0xA5)):
                first = "The first is element {1} of output {0}.".format(*min(stale))
                fault = UnwrittenElement("never writes an element of an output", 0, first)
                raise self.described(fault)
            return outputs

        return run
