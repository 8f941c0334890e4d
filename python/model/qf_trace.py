"""A PyTorch model as the list of operator calls that one run makes."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from qf_store import DTYPES, Arrays, BadInput, Stored, attribute, last_line, load, save
from torch.utils._pytree import tree_leaves, tree_map_only

CODES = {torch.quint8: "uint8", torch.qint8: "int8", torch.qint32: "int32"}
# Operators whose result is a number that depends on a tensor's shape or type, not on its values.
METADATA = ("size", "dim", "numel", "dtype", "device", "layout", "len", "stride")


class Untraceable(Exception):
    """The model's control flow or numbers depend on its data, so it has no fixed list of calls."""


@dataclass(frozen=True)
class Ref:
    """Stands for a tensor of the run."""

    name: str


@dataclass
class Call:
    op: str
    name: str
    function: Callable[..., Any]
    # By the names in the operator's schema.
    arguments: dict[str, Any]
    outputs: list[str]

    def run(self, tensors: dict[str, Any]) -> Any:
        # An operator may work in place.
        arguments = tree_map_only(Ref, lambda ref: tensors[ref.name].clone(), self.arguments)
        with torch.no_grad():
            return self.function(arguments)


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


def refs(value: Any) -> list[str]:
    return [leaf.name for leaf in tree_leaves(value) if isinstance(leaf, Ref)]


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def save_tensor(folder: str, tensor: Any) -> Stored:
    if not tensor.is_quantized:
        return save(folder, tensor.detach().numpy())
    quant: dict[str, Any] = {"dtype": CODES[tensor.dtype]}
    if tensor.qscheme() == torch.per_tensor_affine:
        quant.update(scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    else:
        quant["scale"] = tensor.q_per_channel_scales().tolist()
        quant["zero_point"] = tensor.q_per_channel_zero_points().tolist()
        quant["axis"] = tensor.q_per_channel_axis()
    return save(folder, tensor.int_repr().numpy(), quant)


def load_tensor(stored: Stored, like: Any) -> Any:
    """A tensor from TVM, on the grid of PyTorch's own if that one is quantized."""
    tensor = torch.from_numpy(load(stored))
    if not like.is_quantized:
        return tensor
    grid = like.q_scale(), like.q_zero_point()
    if tensor.is_floating_point():
        return torch.quantize_per_tensor(tensor, *grid, like.dtype)
    return torch._make_per_tensor_quantized_tensor(tensor, *grid)


def unpacked(op: str, packed: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The weight, the bias and the geometry inside a quantized layer's packed parameters."""
    weight, bias = packed.unpack()
    if "conv" not in op:
        return weight, bias, {}
    fields = ("stride", "padding", "output_padding", "dilation", "groups")
    geometry = {field: getattr(packed, field)() for field in fields}
    if "1d" in op:  # It is packed as a convolution of one row.
        weight, bias = torch.ops.quantized.conv1d_unpack(packed)
        geometry.update({field: geometry[field][1:] for field in fields[:-1]})
    return weight, bias, geometry


class Trace:
    def __init__(self, inputs: Arrays) -> None:
        self.tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        self.varying = set(inputs)
        self.calls: list[Call] = []
        self.outputs: list[str] = []
        # The results that cannot be made outputs of the model.
        self.hidden: set[str] = set()

    def hold(self, name: str, value: Any) -> Any:
        """`value`, with a reference in place of each tensor in it."""

        def hold_tensor(tensor: Any) -> Ref:
            numbered = (f"{name}#{number}" for number in itertools.count(2))
            own = next(own for own in itertools.chain([name], numbered) if own not in self.tensors)
            self.tensors[own] = tensor
            return Ref(own)

        return tree_map_only(torch.Tensor, hold_tensor, value)

    def record(self, call: Call) -> Any:
        result = self.hold(call.name, call.run(self.tensors))
        call.outputs = refs(result)
        if self.varying.intersection(refs(call.arguments)):
            self.varying.update(call.outputs)
            if not call.outputs and result is not None and not call.op.endswith(METADATA):
                raise Untraceable
        if call.outputs:
            self.calls.append(call)
        return result

    def call(self, name: str, operator: Any, values: list[Any], keywords: dict[str, Any]) -> Any:
        schema = operator._schema
        arguments = {
            parameter.name: values[i]
            if i < len(values)
            else keywords.get(parameter.name, parameter.default_value)
            for i, parameter in enumerate(schema.arguments)
        }

        def function(given: dict[str, Any]) -> Any:
            positional = [given[p.name] for p in schema.arguments if not p.kwarg_only]
            named = {p.name: given[p.name] for p in schema.arguments if p.kwarg_only}
            return operator(*positional, **named)

        return self.record(Call(schema.name, name, function, arguments, []))

    def node(self, call: Call) -> dict[str, Any]:
        inputs, attributes = [], {}
        for key, value in call.arguments.items():
            if isinstance(value, torch.ScriptObject) and hasattr(value, "unpack"):
                weight, bias, geometry = unpacked(call.op, value)
                inputs += refs(self.hold(f"{call.name}.weight", weight))
                inputs += refs(self.hold(f"{call.name}.bias", bias))
                attributes.update(geometry)
            elif refs(value):
                inputs += refs(value)
            else:
                attributes[key] = attribute(value)
        names = {"op": call.op, "name": call.outputs[0], "inputs": inputs, "outputs": call.outputs}
        return {**names, "attributes": attributes, "composite": "::" not in call.op}


class TorchModel:
    """What TorchScript and exported programs share."""

    module: Any
    traced: Trace | None = None

    def walk(self, trace: Trace, inputs: list[Ref]) -> Any:
        """Runs the model's graph call by call, and returns its result."""
        raise NotImplementedError

    def trace(self, inputs: Arrays) -> Trace:
        if self.traced is None:
            trace, arguments = Trace(inputs), {name: Ref(name) for name in inputs}
            whole = Call("forward", "output", lambda x: self.module(*x.values()), arguments, [])
            try:
                trace.outputs = refs(self.walk(trace, list(arguments.values())))
            except Untraceable:
                trace = Trace(inputs)
                trace.outputs = refs(trace.record(whole))
            self.traced = trace
        return self.traced

    def describe(self, inputs: Arrays, folder: str) -> dict[str, Any]:
        try:
            with torch.no_grad():
                self.module(*map(torch.tensor, inputs.values()))
        except Exception as error:
            given = ", ".join(f"{name} {x.dtype} {list(x.shape)}" for name, x in inputs.items())
            raise BadInput(f"PyTorch cannot run it on {given}: {last_line(error)}") from error
        trace = self.trace(inputs)
        nodes = [trace.node(call) for call in trace.calls]
        tensors = {
            name: save_tensor(folder, tensor)
            for name, tensor in trace.tensors.items()
            if tensor.dtype in CODES or str(tensor.dtype).removeprefix("torch.") in DTYPES
            if name not in trace.hidden or name in trace.outputs
        }
        return {"nodes": nodes, "outputs": trace.outputs, "tensors": tensors}

    def replay(self, inputs: Arrays, step: dict[str, Any], folder: str) -> list[Stored]:
        trace = self.trace(inputs)
        tensors = dict(trace.tensors)
        for name in step["from_tvm"]:
            tensors[name] = load_tensor(step["operands"][name], tensors[name])
        for call in (trace.calls[at] for at in step["nodes"]):
            tensors.update(zip(call.outputs, tensors_in(call.run(tensors)), strict=True))
        return [save_tensor(folder, tensors[name]) for name in step["results"]]
