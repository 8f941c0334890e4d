"""What quantfuzz asks about a model file. Each task loads it anew, so any process can serve it."""

from __future__ import annotations

import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import qf_inputs
from qf_store import Arrays, BadInput, Stored, last_line, load, save

SetStage = Callable[[str], None]
File = dict[str, Any]
Inputs = list[tuple[str, Stored]]


def open_model(file: File, inputs: Arrays | None = None) -> Any:
    """The model, with the changes that the user asked for."""
    model = sys.modules[file["reader"]].Model(file["path"], file["is_trusted"])
    if file["decomposes"] and hasattr(model, "decompose"):
        model.decompose()
    fixes_sizes = file["fixes_sizes"] or getattr(model, "is_imported_with_sizes", False)
    if fixes_sizes and inputs and has_symbolic_dims(model):
        model.fix_sizes(inputs)
    return model


def has_symbolic_dims(model: Any) -> bool:
    return any(spec.is_symbolic() for spec in model.specs())


def arrays(inputs: Inputs) -> Arrays:
    return {name: load(stored) for name, stored in inputs}


def samples(
    stage: SetStage, file: File, paths: list[str], shapes: list[Any], seed: int
) -> list[Inputs]:
    """The samples in the user's files, or else a seeded one."""
    model = open_model(file)
    specs = model.specs()
    if not specs:
        raise BadInput("it has no inputs")
    read = [sample for path in paths for sample in qf_inputs.read(specs, path)]
    found = read or [qf_inputs.seeded(specs, shapes, seed)]
    model.validate([] if file["fixes_sizes"] else found)
    return [[(name, save(file["scratch"], x)) for name, x in sample.items()] for sample in found]


def describe(stage: SetStage, file: File, inputs: Inputs) -> dict[str, Any]:
    """The model's nodes, and its tensors as the framework computes them."""
    values = arrays(inputs)
    model = open_model(file, values)
    stage("reference")
    try:
        description: dict[str, Any] = model.describe(values, file["scratch"])
    except BadInput:
        raise
    except Exception:
        # The framework is at fault only if it fails by itself too.
        list(model.outputs([values]))
        stage("build")
        raise
    for name in description["outputs"]:
        if name not in description["tensors"]:
            raise BadInput(f"its output {name} is not a tensor of a NumPy number type")
    description["tensors"] = dict(inputs) | description["tensors"]
    description["left_out"] = getattr(model, "left_out", [])
    return {**description, "inputs": list(values), "has_symbolic_dims": has_symbolic_dims(model)}


def reference(stage: SetStage, file: File, samples: list[Inputs]) -> list[list[Stored]]:
    """The framework's outputs. Arrays that are not named as the inputs are taken in order."""
    model = open_model(file)
    specs, given = model.specs(), [arrays(inputs) for inputs in samples]
    if len(specs) != len(given[0]):
        raise BadInput(f"it takes {qf_inputs.names(specs)}, not {', '.join(given[0])}")
    order = [s.name for s in specs] if all(s.name in given[0] for s in specs) else list(given[0])
    named = [{s.name: x[name] for s, name in zip(specs, order, strict=True)} for x in given]
    stage("reference")
    try:
        return [[save(file["scratch"], x) for x in outputs] for outputs in model.outputs(named)]
    except (BadInput, MemoryError, OSError):
        raise
    except Exception as error:
        raise BadInput(
            f"its framework cannot run it on these inputs: {last_line(error)}"
        ) from error


def converted(
    stage: SetStage, model: Any, values: Arrays, outputs: list[str] | None, program: str
) -> tuple[dict[str, Any], Any]:
    """The program's functions, and what TVM imports of the model or of its part."""
    # The inputs' names reach the program as data, never as source.
    names: dict[str, Any] = {"INPUTS": [(n, x.dtype.name, x.shape) for n, x in values.items()]}
    subject = model.returning(values, outputs)
    exec(compile(program, "<program>", "exec"), names)
    stage("convert")
    return names, names["convert"](subject)


def run(
    stage: SetStage,
    file: File,
    samples: list[Inputs],
    outputs: list[str] | None,
    program: str,
    until: str,
) -> list[list[Stored]]:
    """For each sample, TVM's values of the model's outputs, or of the tensors `outputs`."""
    results, runners, is_symbolic = [], {}, False
    for values in map(arrays, samples):
        sizes = tuple(x.shape for x in values.values())
        if sizes not in runners and not is_symbolic:
            model = open_model(file, values)
            is_symbolic = has_symbolic_dims(model)
            names, module = converted(stage, model, values, outputs, program)
            if until == "convert":
                return []
            stage("compile")
            runners[sizes] = runner = names["compile_model"](module)
        stage("run")
        returned = runners.get(sizes, runner)(*values.values())
        stage("build")
        results.append([save(file["scratch"], array) for array in returned])
    return results


def is_dynamic(stage: SetStage, file: File, inputs: Inputs, program: str) -> bool:
    """Whether Relay's module has control flow, or a shape that is known only at run time."""
    from tvm import relay

    values = arrays(inputs)
    _, (module, _) = converted(stage, open_model(file, values), values, None, program)
    found = []

    def visit(node: Any) -> None:
        is_tensor = isinstance(node, relay.Call | relay.Var)
        if isinstance(node, relay.If) or (is_tensor and relay.ty.is_dynamic(node.checked_type)):
            found.append(node)

    relay.analysis.post_order_visit(relay.transform.InferType()(module)["main"], visit)
    return bool(found)


def replay(
    stage: SetStage, file: File, inputs: Inputs, steps: list[dict[str, Any]]
) -> list[list[Stored] | None]:
    """The framework's results of each step on given operands; none where it rejects them."""
    values = arrays(inputs)
    model = open_model(file, values)
    stage("reference")

    def attempt(step: dict[str, Any]) -> Any:
        try:
            return model.replay(values, step, file["scratch"])
        except (MemoryError, OSError):
            raise
        except Exception:  # An earlier step may have given TVM's operands any shape and type.
            return None

    return [attempt(step) for step in steps]


def nudged(stage: SetStage, file: File, inputs: Inputs, step: dict[str, Any]) -> list[Stored]:
    """The step's first result with each scale slightly moved. Where they differ there is a tie."""
    values = arrays(inputs)
    model = open_model(file, values)
    stage("reference")
    return list(model.nudged(values, step, file["scratch"]))


def archive(stage: SetStage, file: File, path: str, named: Inputs) -> bool:
    """Writes arrays as one .npz file."""
    # `numpy.savez` takes some names for its own arguments.
    with zipfile.ZipFile(path, "w") as packed:
        for name, array in arrays(named).items():
            with packed.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return True
