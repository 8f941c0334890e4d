"""What TorchScript files and exported programs share."""

from __future__ import annotations

import copy
import itertools
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from qf_store import NUDGES, Arrays, BadInput, Stored, last_line
from qf_trace import (
    UNINITIALIZED,
    Call,
    Ref,
    Trace,
    Untraceable,
    is_stored,
    load_tensor,
    refs,
    save_tensor,
)
from torch_files import as_array, as_tensor, tensors_in


def refusal(what: object) -> BadInput:
    return BadInput(
        f"it holds {what}, so loading it could run any code; if you trust it, give --run-scripts"
    )


def members(path: str) -> list[str]:
    """The files in a PyTorch archive, without the folder that holds them all."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.partition("/")[2] for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise BadInput(
            "it is truncated, or is not an archive from torch.jit.save or torch.export.save; "
            "copy or save it again"
        ) from error


def are_same(some: list[Any], others: list[Any]) -> bool:
    def is_same(a: Any, b: Any) -> bool:
        a, b = (x.dequantize() if x.is_quantized else x for x in (a, b))
        is_alike = a.shape == b.shape and a.dtype == b.dtype
        return is_alike and bool(torch.allclose(a.double(), b.double(), 1e-5, 0, equal_nan=True))

    return len(some) == len(others) and all(map(is_same, some, others))


def called(module: Any, inputs: Arrays) -> list[Any]:
    """The tensors that one call returns. Every process draws the same random numbers for it."""
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            return tensors_in(module(*map(as_tensor, inputs.values())))
    except Exception as error:
        given = ", ".join(f"{name} {x.dtype} {list(x.shape)}" for name, x in inputs.items())
        raise BadInput(f"PyTorch cannot run it on {given}: {last_line(error)}") from error


class TorchModel:
    # PyTorch only ever runs copies of it, so that it stays in the state that the file has.
    module: Any
    left_out: list[str]

    def walk(self, trace: Trace, root: Any, inputs: list[Ref]) -> list[str]:
        """Runs the graph call by call, on the attributes of `root`, and names its outputs."""
        raise NotImplementedError

    def symbolic_dims(self) -> dict[str, list[str | None]]:
        """For each tensor of the trace, the name of each size that the file leaves symbolic."""
        return {}

    def validate(self, samples: list[Arrays]) -> None:
        """Refuses a model or inputs that break the format's own rules."""

    def fix_sizes(self, inputs: Arrays) -> None:
        """Gives the symbolic sizes those of these inputs."""

    def runner(self) -> Callable[[Arrays], list[Any]]:
        module = copy.deepcopy(self.module)
        return lambda inputs: list(map(as_array, called(module, inputs)))

    def reach(self, earlier: list[Arrays], inputs: Arrays) -> None:
        self.earlier, self.inputs = earlier, inputs

    @cached_property
    def trace(self) -> Trace:
        """The model's calls, if they give what a real run gives, and else that run as one call."""
        root = copy.deepcopy(self.module)
        for inputs in self.earlier:
            called(root, inputs)
        self.afterwards = copy.deepcopy(root)
        real = called(self.afterwards, self.inputs)
        trace, arguments = Trace(self.inputs), {name: Ref(name) for name in self.inputs}
        torch.manual_seed(0)
        try:
            trace.outputs = self.walk(trace, root, list(arguments.values()))
            may_differ = any(call.op.startswith(UNINITIALIZED) for call in trace.calls)
            if may_differ or are_same([trace.tensors[name] for name in trace.outputs], real):
                return trace
        except (Untraceable, RuntimeError):  # Not every operator can be called from Python.
            pass
        trace = Trace(self.inputs)
        trace.outputs = refs(trace.record(Call("forward", "output", lambda _: real, arguments)))
        return trace

    def _is_changed(self) -> bool:
        """Whether the calls so far have changed a buffer of the model."""
        modules = self.module, self.afterwards
        return not are_same(*(list(filter(is_stored, module.buffers())) for module in modules))

    def describe(self, folder: str) -> dict[str, Any]:
        trace = self.trace
        nodes = [trace.node(call) for call in trace.calls]
        results = {name for call in trace.calls for name in call.outputs}
        return {
            "nodes": nodes,
            "outputs": trace.outputs,
            "tensors": {
                n: save_tensor(folder, x) for n, x in trace.tensors.items() if is_stored(x)
            },
            "hidden": list((trace.hidden & results).difference(trace.outputs)),
            "symbolic": self.symbolic_dims(),
            "state": trace.state(),
            "changes_itself": self._is_changed(),
            "left_out": self.left_out,
        }

    def _before_last(self, step: dict[str, Any]) -> tuple[Call, dict[str, Any]]:
        """The step's last call, and the tensors as the calls before it leave them."""
        tensors = dict(self.trace.tensors)
        for name in step["from_tvm"]:
            tensors[name] = load_tensor(step["operands"][name], tensors[name])
        calls = [self.trace.calls[at] for at in step["nodes"]]
        if any(call.written() for call in calls):
            tensors.update(
                {name: tensors[name].clone() for name in step["operands"] & tensors.keys()}
            )
        for call in calls[:-1]:
            tensors.update(zip(call.outputs, tensors_in(call.run(tensors)), strict=True))
        return calls[-1], tensors

    def replay(self, step: dict[str, Any], folder: str) -> list[Stored]:
        call, tensors = self._before_last(step)
        tensors.update(zip(call.outputs, tensors_in(call.run(tensors)), strict=True))
        return [save_tensor(folder, tensors[name]) for name in step["results"]]

    def nudged(self, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        call, tensors = self._before_last(step)
        scales = [key for key, x in call.arguments.items() if "scale" in key and type(x) is float]
        for key, factor in itertools.product(scales, NUDGES):
            arguments = {**call.arguments, key: call.arguments[key] * factor}
            yield save_tensor(folder, replace(call, arguments=arguments).run(tensors))
        # An operator without a scale of its own takes floats too.
        for factor in () if scales else NUDGES:
            own = tensors[call.outputs[0]]
            real = call.run({name: tensors[name].dequantize() for name in refs(call.arguments)})
            qparams = own.q_scale() * factor, own.q_zero_point(), own.dtype
            yield save_tensor(folder, torch.quantize_per_tensor(real, *qparams))
