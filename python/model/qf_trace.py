"""A PyTorch model as the list of operator calls that one run makes."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from qf_store import (
    DTYPES,
    NUDGES,
    Arrays,
    BadInput,
    Stored,
    Uncarriable,
    attribute,
    last_line,
    literal,
    load,
    save,
)
from torch.utils._pytree import tree_leaves, tree_map_only

QUANTIZED_TYPES = {torch.quint8: "uint8", torch.qint8: "int8", torch.qint32: "int32"}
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
    schema: Any = None
    outputs: list[str] = field(default_factory=list)
    # The results of earlier calls that wrote into an operand's memory through another tensor.
    after: list[str] = field(default_factory=list)

    def run(self, tensors: dict[str, Any]) -> Any:
        arguments = tree_map_only(Ref, lambda ref: tensors[ref.name], self.arguments)
        with torch.no_grad():
            return self.function(arguments)

    def written(self) -> list[str]:
        """The operands that it changes in place."""
        if self.schema is None:
            return refs(self.arguments)
        writes = (p for p in self.schema.arguments if p.alias_info and p.alias_info.is_write)
        return refs([self.arguments[parameter.name] for parameter in writes])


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
    quant: dict[str, Any] = {"dtype": QUANTIZED_TYPES[tensor.dtype]}
    if tensor.qscheme() == torch.per_tensor_affine:
        quant.update(scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    else:
        quant["scale"] = tensor.q_per_channel_scales().tolist()
        quant["zero_point"] = tensor.q_per_channel_zero_points().tolist()
        quant["axis"] = tensor.q_per_channel_axis()
    return save(folder, tensor.int_repr().numpy(), quant)


def load_tensor(stored: Stored, like: Any) -> Any:
    """A tensor from TVM, with the qparams of PyTorch's own if that one is quantized."""
    tensor = torch.from_numpy(load(stored))
    if not like.is_quantized:
        return tensor
    qparams = like.q_scale(), like.q_zero_point()
    if tensor.is_floating_point():
        return torch.quantize_per_tensor(tensor, *qparams, like.dtype)
    return torch._make_per_tensor_quantized_tensor(tensor, *qparams)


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


def memory(tensor: Any) -> int:
    """The same number for a tensor and for each of its views."""
    return int(tensor.untyped_storage()._cdata)


def is_stored(tensor: Any) -> bool:
    is_number = (
        tensor.dtype in QUANTIZED_TYPES or str(tensor.dtype).removeprefix("torch.") in DTYPES
    )
    # A subclass, such as a weight of torchao's, only stands for the tensors inside it.
    return is_number and type(tensor) in (torch.Tensor, torch.nn.Parameter)


def carried_value(value: Any) -> Any:
    if isinstance(value, Ref):
        return {"tensor": value.name}
    if isinstance(value, list | tuple):
        return [carried_value(item) for item in value]
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    return literal(str(value) if isinstance(value, torch.device) else value)


def opaque(call: Call) -> dict[str, Any] | None:
    """The call as `src/ir/ops/opaque` holds it: its first argument, and the others by name."""
    if call.schema is None:
        return None
    first, *others = call.schema.arguments
    given = {p.name: call.arguments[p.name] for p in others}
    defaults = {p.name: p.default_value for p in others if p.has_default_value()}
    chosen = {k: v for k, v in given.items() if k not in defaults or defaults[k] != v}
    try:
        return {
            "overload": call.schema.overload_name,
            "arguments": [carried_value(call.arguments[first.name])],
            "attributes": {key: carried_value(value) for key, value in chosen.items()},
        }
    except Uncarriable:
        return None


def is_same_run(traced: list[Any], real: list[Any]) -> bool:
    def is_same(a: Any, b: Any) -> bool:
        a, b = (x.dequantize() if x.is_quantized else x for x in (a, b))
        is_alike = a.shape == b.shape and a.dtype == b.dtype
        return is_alike and bool(torch.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True))

    return len(traced) == len(real) and all(map(is_same, traced, real))


class Trace:
    def __init__(self, inputs: Arrays) -> None:
        # The tensors that the calls work on, which share memory as those of a real run do.
        self.live = {name: torch.tensor(array) for name, array in inputs.items()}
        # Each as it was when it was made.
        self.tensors = dict(self.live)
        # For each tensor, the results of the calls that have since written into its memory.
        self.writers: dict[str, list[str]] = {}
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
            self.live[own] = self.tensors[own] = tensor
            return Ref(own)

        return tree_map_only(torch.Tensor, hold_tensor, value)

    def sharing(self, names: list[str]) -> list[str]:
        """These tensors, and all others in the same memory."""
        places = {memory(self.live[name]) for name in names}
        plain = (name for name, tensor in self.live.items() if places and is_stored(tensor))
        return [name for name in plain if memory(self.live[name]) in places]

    def record(self, call: Call) -> Any:
        stale = [name for name in refs(call.arguments) if name in self.writers]
        call.after = list(dict.fromkeys(w for name in stale for w in self.writers[name]))
        # The write, the views that lead to it and this call make one step.
        results = {name for earlier in self.calls if stale for name in earlier.outputs}
        self.hidden.update(results.intersection(self.sharing(stale)))
        changed = self.sharing(call.written())
        self.tensors.update({n: self.live[n].clone() for n in changed if n not in self.writers})
        result = self.hold(call.name, call.run(self.live))
        call.outputs = refs(result)
        for name in changed:
            self.writers.setdefault(name, []).extend(call.outputs)
        if self.varying.intersection(refs(call.arguments) + call.after):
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

        return self.record(Call(schema.name, name, function, arguments, schema))

    def returned(self, result: Any, values: dict[str, Any]) -> list[str]:
        """The names of the model's outputs. `values` has the graph's value for each tensor.

        An output that was written to after it was made gets a name for what it then holds.
        """
        names = refs(result)
        for at, name in enumerate(names):
            if name in self.writers:
                names[at] = self.call(
                    "returned", torch.ops.aten.clone.default, [Ref(name)], {}
                ).name
                values[names[at]] = values[name]
        self.hidden |= self.tensors.keys() - values.keys()
        return names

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
        more = {"composite": call.schema is None, "after": call.after, "opaque": opaque(call)}
        return {**names, "attributes": attributes, **more}


class TorchModel:
    """What TorchScript and exported programs share."""

    module: Any
    traced: Trace | None = None

    def walk(self, trace: Trace, inputs: list[Ref]) -> list[str]:
        """Runs the model's graph call by call, and returns the names of its outputs."""
        raise NotImplementedError

    def symbolic_dims(self) -> dict[str, list[str | None]]:
        """For each tensor of the trace, the name of each size that the file leaves symbolic."""
        return {}

    def validate(self, samples: list[Arrays]) -> None:
        """Refuses a model or inputs that break the format's own rules."""

    def fix_sizes(self, inputs: Arrays) -> None:
        """Gives the symbolic sizes those of these inputs."""

    def run(self, inputs: Arrays) -> list[Any]:
        try:
            with torch.no_grad():
                return tensors_in(self.module(*map(torch.tensor, inputs.values())))
        except Exception as error:
            given = ", ".join(f"{name} {x.dtype} {list(x.shape)}" for name, x in inputs.items())
            raise BadInput(f"PyTorch cannot run it on {given}: {last_line(error)}") from error

    def outputs(self, samples: list[Arrays]) -> Iterator[list[Any]]:
        for inputs in samples:
            yield [
                (x.int_repr() if x.is_quantized else x).detach().numpy() for x in self.run(inputs)
            ]

    def trace(self, inputs: Arrays) -> Trace:
        """The model's calls, if they give what a real run gives, and else that run as one call."""
        if self.traced is None:
            real = self.run(inputs)
            trace, arguments = Trace(inputs), {name: Ref(name) for name in inputs}
            try:
                trace.outputs = self.walk(trace, list(arguments.values()))
                if not is_same_run([trace.tensors[name] for name in trace.outputs], real):
                    raise Untraceable
            except (Untraceable, RuntimeError):  # Not every operator can be called from Python.
                trace = Trace(inputs)
                trace.outputs = refs(
                    trace.record(Call("forward", "output", lambda _: real, arguments))
                )
            self.traced = trace
        return self.traced

    def describe(self, inputs: Arrays, folder: str) -> dict[str, Any]:
        trace = self.trace(inputs)
        nodes = [trace.node(call) for call in trace.calls]
        results = {name for call in trace.calls for name in call.outputs}
        hidden = (trace.hidden & results).difference(trace.outputs)
        tensors = {
            name: save_tensor(folder, x) for name, x in trace.tensors.items() if is_stored(x)
        }
        described = {"nodes": nodes, "outputs": trace.outputs, "tensors": tensors}
        return {**described, "hidden": list(hidden), "symbolic": self.symbolic_dims()}

    def _before_last(self, inputs: Arrays, step: dict[str, Any]) -> tuple[Call, dict[str, Any]]:
        """The step's last call, and the tensors as the calls before it leave them."""
        trace = self.trace(inputs)
        tensors = dict(trace.tensors)
        for name in step["from_tvm"]:
            tensors[name] = load_tensor(step["operands"][name], tensors[name])
        calls = [trace.calls[at] for at in step["nodes"]]
        if any(call.written() for call in calls):
            tensors.update(
                {name: tensors[name].clone() for name in step["operands"] & tensors.keys()}
            )
        for call in calls[:-1]:
            tensors.update(zip(call.outputs, tensors_in(call.run(tensors)), strict=True))
        return calls[-1], tensors

    def replay(self, inputs: Arrays, step: dict[str, Any], folder: str) -> list[Stored]:
        call, tensors = self._before_last(inputs, step)
        tensors.update(zip(call.outputs, tensors_in(call.run(tensors)), strict=True))
        return [save_tensor(folder, tensors[name]) for name in step["results"]]

    def nudged(self, inputs: Arrays, step: dict[str, Any], folder: str) -> Iterator[Stored]:
        call, tensors = self._before_last(inputs, step)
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
