"""A PyTorch model as the list of operator calls that one run makes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from qf_store import DTYPES, NARROW, Arrays, Stored, Uncarriable, attribute, literal, load, save
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_files import as_array, as_tensor

QUANTIZED_TYPES = {torch.quint8: "uint8", torch.qint8: "int8", torch.qint32: "int32"}
# Operators whose result is a number that depends on a tensor's shape or type, not on its values.
METADATA = ("size", "dim", "numel", "dtype", "device", "layout", "len", "stride")
UNINITIALIZED = ("aten::empty", "aten::new_empty")
# These write a whole tensor, and read none of it.
OVERWRITES = ("aten::copy_", "aten::fill_", "aten::zero_")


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
    # Its results are random or uninitialized.
    is_arbitrary: bool = False
    # For a branch: how many calls before it are a copy of what it runs, and their results.
    copy: dict[str, Any] = field(default_factory=dict)

    def run(self, tensors: dict[str, Any]) -> Any:
        arguments = tree_map_only(Ref, lambda ref: tensors[ref.name], self.arguments)
        with torch.no_grad():
            return self.function(arguments)

    def written(self) -> list[str]:
        """The operands that it changes in place."""
        if self.schema is None:
            return [] if self.op.startswith("higher_order::") else refs(self.arguments)
        writes = (p for p in self.schema.arguments if p.alias_info and p.alias_info.is_write)
        return refs([self.arguments[parameter.name] for parameter in writes])


def refs(value: Any) -> list[str]:
    return [leaf.name for leaf in tree_leaves(value) if isinstance(leaf, Ref)]


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def save_tensor(folder: str, tensor: Any) -> Stored:
    if not tensor.is_quantized:
        return save(folder, as_array(tensor))
    quant: dict[str, Any] = {"dtype": QUANTIZED_TYPES[tensor.dtype]}
    if tensor.qscheme() == torch.per_tensor_affine:
        quant.update(scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    else:
        quant["scale"] = tensor.q_per_channel_scales().tolist()
        quant["zero_point"] = tensor.q_per_channel_zero_points().tolist()
        quant["axis"] = tensor.q_per_channel_axis()
    return save(folder, as_array(tensor), quant)


def load_tensor(stored: Stored, like: Any) -> Any:
    """A tensor from TVM, with the qparams of PyTorch's own if that one is quantized."""
    tensor = as_tensor(load(stored))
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
    is_narrow = dtype_of(tensor) in NARROW and tensor.is_floating_point()
    is_number = tensor.dtype in QUANTIZED_TYPES or dtype_of(tensor) in DTYPES or is_narrow
    # A subclass, such as a weight of torchao's, only stands for the tensors inside it.
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_number and is_dense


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


class Trace:
    def __init__(self, inputs: Arrays) -> None:
        # The tensors that the calls work on, which share memory as those of a real run do.
        self.live = {name: as_tensor(array) for name, array in inputs.items()}
        # Each as it was when it was made.
        self.tensors = dict(self.live)
        # For each tensor, the results of the calls that have since written into its memory.
        self.writers: dict[str, list[str]] = {}
        self.varying = set(inputs)
        self.calls: list[Call] = []
        self.outputs: list[str] = []
        # The results that cannot be made outputs of the model.
        self.hidden: set[str] = set()
        # The model's own tensors, which outlast a call.
        self.attributes: list[str] = []

    def hold(self, name: str, value: Any) -> Any:
        """`value`, with a reference in place of each tensor in it."""

        def hold_tensor(tensor: Any) -> Ref:
            numbered = (f"{name}#{number}" for number in itertools.count(2))
            own = next(own for own in itertools.chain([name], numbered) if own not in self.tensors)
            self.live[own] = self.tensors[own] = tensor
            return Ref(own)

        return tree_map_only(torch.Tensor, hold_tensor, value)

    def attribute(self, name: str, value: Any) -> Any:
        held = self.hold(name, value)
        self.attributes += refs(held)
        return held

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
        generator = torch.get_rng_state()
        result = self.hold(call.name, call.run(self.live))
        call.outputs = refs(result)
        call.is_arbitrary = not torch.equal(generator, torch.get_rng_state())
        if call.op.startswith(UNINITIALIZED) and self.live[result.name].numel():
            call.is_arbitrary = True
            self.live[result.name].zero_()
        for name in changed:
            self.writers.setdefault(name, []).extend(call.outputs)
        if self.varying.intersection(refs(call.arguments) + call.after):
            self.varying.update(call.outputs)
            if not call.outputs and result is not None and not call.op.endswith(METADATA):
                raise Untraceable
        if call.outputs or (result is None and refs(call.arguments)):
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

    def state(self) -> list[dict[str, Any]]:
        """The model's own tensors that a call reads and then writes, each with its writers."""
        written = [name for name in self.attributes if self.writers.get(name)]
        positions = {name: at for at, call in enumerate(self.calls) for name in call.outputs}
        return [
            {"name": name, "writers": [positions[result] for result in self.writers[name]]}
            for name in {memory(self.live[name]): name for name in written[::-1]}.values()
            if not self._is_overwritten(name)
        ]

    def _is_overwritten(self, name: str) -> bool:
        """Whether all of a tensor is written before any of it is read."""
        same = set(self.sharing([name]))
        for call in self.calls:
            operands = refs(call.arguments)
            is_view = same.issuperset(call.outputs) and not call.written()
            if same.intersection(operands) and not is_view:
                is_whole = self.live[operands[0]].numel() == self.live[name].numel()
                return call.op in OVERWRITES and is_whole and same.isdisjoint(operands[1:])
        return False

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
        # A call without results, such as an assertion, gets a name for its effect.
        outputs = call.outputs or [f"{call.name}#effect"]
        names = {"op": call.op, "name": outputs[0], "inputs": inputs, "outputs": outputs}
        more = {"composite": call.schema is None, "after": call.after, "opaque": opaque(call)}
        return {
            **names,
            "attributes": attributes,
            "is_arbitrary": call.is_arbitrary,
            **more,
            **call.copy,
        }
