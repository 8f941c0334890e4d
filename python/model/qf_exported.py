"""A file from `torch.export.save`."""

from __future__ import annotations

import io
import pickle
from typing import Any

import torch
from qf_flat import Flat
from qf_inputs import Spec
from qf_store import Arrays, BadInput, Part, last_line
from qf_torch import TorchModel, members, refusal
from qf_trace import Ref, Trace
from torch.ao.quantization.fx import _decomposed
from torch_files import as_tensor, load_exported


def pt2e_definitions() -> dict[Any, Any]:
    """For each quantize and dequantize of PT2E, the function in core operators that defines it."""
    table = {}
    for name in dir(_decomposed):
        operator_name, _, overload = name.replace("tensor_tensor", "tensor.tensor").partition(".")
        if operator_name.startswith(("quantize_per_", "dequantize_per_")) and "meta" not in name:
            overloads = getattr(torch.ops.quantized_decomposed, operator_name, None)
            if hasattr(overloads, overload or "default"):
                table[getattr(overloads, overload or "default")] = getattr(_decomposed, name)
    return table


def load(path: str, is_trusted: bool) -> Any:
    with open(path, "rb") as file:
        content = file.read()
    try:
        return load_exported(content, is_trusted)
    except PermissionError as error:
        raise refusal(error) from error
    except pickle.UnpicklingError as error:
        raise refusal("a pickle of more than tensors") from error
    except Exception as error:
        raise BadInput(f"PyTorch {torch.__version__} cannot load it: {last_line(error)}") from error


def symbols(node: Any) -> list[str | None]:
    sizes = getattr(node.meta.get("val"), "shape", [])
    return [None if isinstance(size, int) else str(size) for size in sizes]


def example(node: Any, array: Any) -> Any:
    """A tensor of the sizes that the file was exported on, since an export fixes sizes 0 and 1."""
    sizes = [x if isinstance(x, int) else x.node.hint or 2 for x in node.meta["val"].shape]
    return torch.zeros(sizes, dtype=as_tensor(array).dtype)


class Model(TorchModel):
    def __init__(self, path: str, is_trusted: bool) -> None:
        files = members(path)
        if "constants.pkl" in files:
            raise BadInput("it is TorchScript; give it the extension .pt")
        if "data.pkl" in files:
            raise BadInput(
                "it is a state_dict or another pickle from torch.save, which holds no graph; "
                "save the model with torch.export.save(torch.export.export(model, inputs), file)"
            )
        self._hold(load(path, is_trusted))
        programs = [name[7:-5] for name in files if name.startswith("models/")]
        self.left_out = [f"the program {name}" for name in programs if name != "model"]

    def _hold(self, program: Any) -> None:
        self.program = program
        source = self.program.module(check_guards=False)
        self.nodes = list(source.graph.nodes)
        # It takes and returns flat lists.
        graph = torch.fx.Graph()
        outputs = graph.graph_copy(source.graph, {})
        graph.output(tuple(torch.utils._pytree.tree_leaves(outputs)))
        self.module = torch.fx.GraphModule(source, graph)

    def validate(self, samples: list[Arrays]) -> None:
        """Runs the guards that `self.module` lacks. TVM may rely on them."""
        guarded = self.program.module()
        for inputs in samples:
            tensors = list(map(as_tensor, inputs.values()))
            try:
                if hasattr(guarded, "_guards_fn"):
                    guarded._guards_fn(*tensors)
                else:  # A program without example inputs has a hook instead.
                    given = torch.utils._pytree.tree_unflatten(tensors, guarded._in_spec)
                    for hook in guarded._forward_pre_hooks.values():
                        hook(guarded, *given)
            except (AssertionError, RuntimeError) as error:
                raise BadInput(f"the inputs break its guards: {last_line(error)}") from error

    def decompose(self) -> None:
        self._hold(self.decomposed(self.whole())[1])

    def decomposed(self, forms: Any) -> Any:
        return forms[0], forms[1].run_decompositions(pt2e_definitions())

    def fix_sizes(self, inputs: Arrays) -> None:
        if any(any(symbols(node)) for node in self.nodes if node.op == "placeholder"):
            self._hold(torch.export.export(self.module, tuple(map(as_tensor, inputs.values()))))

    def symbolic_dims(self) -> dict[str, list[str | None]]:
        found = {name: symbols(node) for name, node in self.flat.values.items()}
        return found if any(map(any, found.values())) else {}

    def specs(self) -> list[Spec]:
        specs = []
        for node in (node for node in self.nodes if node.op == "placeholder"):
            example = node.meta.get("val")
            if not isinstance(example, torch.Tensor):
                raise BadInput(f"its input {node.name} is not a tensor")
            shape = [size if isinstance(size, int) else str(size) for size in example.shape]
            dtype = str(example.dtype).removeprefix("torch.")
            specs.append(Spec(node.name, dtype, shape, alias=node.target))
        return specs

    def walk(self, trace: Trace, root: Any, inputs: list[Ref]) -> list[str]:
        self.flat = Flat(trace, root)
        return self.flat.walk(inputs)

    def whole(self) -> Any:
        return self.module, self.program

    def part(self, part: Part) -> Any:
        if self.trace is not self.flat.trace:
            return self.whole()
        module = self.flat.part(self.module, part)
        if not part.symbolic:
            return module, torch.export.export(module, tuple(map(as_tensor, part.inputs.values())))
        nodes = [self.flat.values[name] for name in part.inputs]
        axes = [[name and torch.export.Dim.AUTO for name in symbols(node)] for node in nodes]
        examples = tuple(map(example, nodes, part.inputs.values()))
        return module, torch.export.export(module, examples, dynamic_shapes=axes)

    def serialized(self, forms: Any) -> bytes:
        """Without the example inputs, and the paths in which the model's source lay."""
        program = forms[1]
        program.example_inputs = None
        for module in program.graph_module.modules():
            for node in module.graph.nodes:
                node.meta = {key: node.meta[key] for key in ("val",) if key in node.meta}
        torch.export.save(program, file := io.BytesIO())
        return file.getvalue()
