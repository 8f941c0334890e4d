"""What quantfuzz asks about a model file. Each task loads it anew, so any process can serve it."""

from __future__ import annotations

import os
import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import qf_inputs
from qf_store import Arrays, BadInput, Part, Stored, last_line, load, on_disk, save

SetStage = Callable[[str], None]
File = dict[str, Any]
Inputs = list[tuple[str, Stored]]
# The inputs of successive calls. Nodes and tensors are named as in the last of them.
Calls = list[Inputs]


def path_of(encoded: list[int]) -> str:
    """A path need not be UTF-8, so it comes as bytes."""
    return os.fsdecode(bytes(encoded))


def open_model(file: File, inputs: Arrays | None = None) -> Any:
    """The model, with the changes that the user asked for."""
    model = sys.modules[file["reader"]].Model(path_of(file["path"]), file["is_trusted"])
    if file["signature"] is not None:
        if not hasattr(model, "enter"):
            raise BadInput("--signature is for TFLite files")
        model.enter(file["signature"])
    if file["decomposes"] and hasattr(model, "decompose"):
        model.decompose()
    fixes_sizes = file["fixes_sizes"] or getattr(model, "is_imported_with_sizes", False)
    if fixes_sizes and inputs and has_symbolic_dims(model):
        model.fix_sizes(inputs)
    return model


def open_at(file: File, calls: Calls) -> Any:
    """The model at the last of these calls, with the nodes that this one runs."""
    *earlier, inputs = map(arrays, calls)
    model = open_model(file, inputs)
    model.reach(earlier, inputs)
    return model


def has_symbolic_dims(model: Any) -> bool:
    return any(spec.is_symbolic() for spec in model.specs())


def arrays(inputs: Inputs) -> Arrays:
    return {name: load(stored) for name, stored in inputs}


def saved(file: File, sample: Arrays) -> Inputs:
    return [(name, save(file["scratch"], array)) for name, array in sample.items()]


def samples(
    stage: SetStage, file: File, paths: list[list[int]], shapes: list[Any], seed: int
) -> list[Inputs]:
    """The samples in the user's files, or else a seeded one."""
    model = open_model(file)
    specs = model.specs()
    if not specs:
        raise BadInput("it has no inputs")
    read = [sample for path in paths for sample in qf_inputs.read(specs, path_of(path))]
    found = read or [qf_inputs.seeded(specs, shapes, seed)]
    model.validate([] if file["fixes_sizes"] else found)
    return [saved(file, sample) for sample in found]


def decoded(
    stage: SetStage, file: File, samples: list[Inputs], feeds: list[tuple[int, str]], steps: int
) -> list[Inputs]:
    """The inputs of each step, where `feeds` makes the framework's outputs inputs of the next."""
    model, calls = open_model(file), [arrays(samples[0])]
    stage("reference")
    run = model.runner()
    for step in range(1, steps):
        outputs = outputs_of(run, calls[-1])
        inputs = arrays(samples[min(step, len(samples) - 1)])
        inputs |= {name: qf_inputs.fed_back(outputs[at], inputs[name]) for at, name in feeds}
        for spec in model.specs():
            spec.check(list(inputs[spec.name].shape), inputs[spec.name].dtype.name)
        calls.append(inputs)
    model.validate([] if file["fixes_sizes"] else calls)
    return [saved(file, inputs) for inputs in calls]


def describe(stage: SetStage, file: File, calls: Calls) -> dict[str, Any]:
    """The model's nodes, and its tensors as the framework computes them."""
    stage("reference")
    try:
        model = open_at(file, calls)
        description: dict[str, Any] = model.describe(file["scratch"])
    except BadInput:
        raise
    except Exception:
        # The framework is at fault only if it fails by itself too.
        outputs_of(open_model(file).runner(), arrays(calls[0]))
        stage("build")
        raise
    for name in description["outputs"]:
        if name not in description["tensors"]:
            raise BadInput(f"its output {name} is not a tensor of real numbers")
    description["tensors"] = dict(calls[-1]) | description["tensors"]
    inputs = [name for name, _ in calls[-1]]
    return {**description, "inputs": inputs, "has_symbolic_dims": has_symbolic_dims(model)}


def outputs_of(run: Callable[[Arrays], list[Any]], inputs: Arrays) -> list[Any]:
    try:
        return run(inputs)
    except (BadInput, MemoryError, OSError):
        raise
    except Exception as error:
        raise BadInput(
            f"its framework cannot run it on these inputs: {last_line(error)}"
        ) from error


def reference(stage: SetStage, file: File, samples: list[Inputs]) -> list[list[Stored]]:
    """The framework's outputs. Arrays that are not named as the inputs are taken in order."""
    model = open_model(file)
    specs, given = model.specs(), [arrays(inputs) for inputs in samples]
    if len(specs) != len(given[0]):
        raise BadInput(f"it takes {qf_inputs.names(specs)}, not {', '.join(given[0])}")
    order = [s.name for s in specs] if all(s.name in given[0] for s in specs) else list(given[0])
    named = [{s.name: x[name] for s, name in zip(specs, order, strict=True)} for x in given]
    stage("reference")
    run = model.runner()
    return [[save(file["scratch"], x) for x in outputs_of(run, inputs)] for inputs in named]


def converted(stage: SetStage, subject: Any, values: Arrays, program: str) -> tuple[Any, Any]:
    """The program's function that compiles, and what TVM imports of a model."""
    # The inputs' names reach the program as data, never as source.
    names: dict[str, Any] = {"INPUTS": [(n, x.dtype.name, x.shape) for n, x in values.items()]}
    exec(compile(program, "<program>", "exec"), names)
    stage("convert")
    return names["compile_model"], names["convert"](subject)


def part_of(part: dict[str, Any], inputs: Arrays) -> Part:
    return Part(part["nodes"], part["outputs"], inputs, arrays(part["constants"]), part["symbolic"])


def run(
    stage: SetStage,
    file: File,
    samples: list[Inputs],
    part: dict[str, Any] | None,
    rewrites: list[str],
    program: str,
    until: str,
) -> list[list[Stored]]:
    """For each sample, TVM's outputs of the model or of its part. `rewrites` try out advice."""
    results, runners, is_symbolic = [], {}, False
    for values in map(arrays, samples):
        sizes = tuple(x.shape for x in values.values())
        if sizes not in runners and not is_symbolic:
            model = open_at(file, part["calls"]) if part else open_model(file, values)
            is_symbolic = bool(part["symbolic"]) if part else has_symbolic_dims(model)
            subject = model.part(part_of(part, values)) if part else model.whole()
            for rewrite in rewrites:
                subject = getattr(model, rewrite)(subject)
            compile_model, module = converted(stage, subject, values, program)
            if until == "convert":
                return []
            stage("compile")
            runners[sizes] = runner = compile_model(module)
        stage("run")
        returned = runners.get(sizes, runner)(*values.values())
        stage("build")
        results.append([save(file["scratch"], array) for array in returned])
    return results


def excerpt(stage: SetStage, file: File, inputs: Inputs, part: dict[str, Any] | None) -> Stored:
    """The bytes of a file that holds the model, or only its part."""
    values = arrays(inputs)
    model = open_at(file, part["calls"]) if part else open_model(file, values)
    content = model.serialized(model.part(part_of(part, values)) if part else model.whole())
    return save(file["scratch"], np.frombuffer(content, "uint8"))


def is_dynamic(stage: SetStage, file: File, inputs: Inputs, program: str) -> bool:
    """Whether Relay's module has control flow, or a shape that is known only at run time."""
    from tvm import relay

    values = arrays(inputs)
    _, (module, _) = converted(stage, open_model(file, values).whole(), values, program)
    found = []

    def visit(node: Any) -> None:
        is_tensor = isinstance(node, relay.Call | relay.Var)
        if isinstance(node, relay.If) or (is_tensor and relay.ty.is_dynamic(node.checked_type)):
            found.append(node)

    relay.analysis.post_order_visit(relay.transform.InferType()(module)["main"], visit)
    return bool(found)


def replay(
    stage: SetStage, file: File, calls: Calls, steps: list[dict[str, Any]]
) -> list[list[Stored] | None]:
    """The framework's results of each step on given operands; none where it rejects them."""
    stage("reference")
    model = open_at(file, calls)

    def attempt(step: dict[str, Any]) -> Any:
        try:
            return model.replay(step, file["scratch"])
        except (MemoryError, OSError):
            raise
        except Exception:  # An earlier step may have given TVM's operands any shape and type.
            return None

    return [attempt(step) for step in steps]


def nudged(stage: SetStage, file: File, calls: Calls, step: dict[str, Any]) -> list[Stored]:
    """The step's first result with each scale slightly moved. Where they differ there is a tie."""
    stage("reference")
    return list(open_at(file, calls).nudged(step, file["scratch"]))


def archive(stage: SetStage, file: File, path: list[int], named: Inputs) -> bool:
    """Writes arrays as one .npz file."""
    # `numpy.savez` takes some names for its own arguments.
    with zipfile.ZipFile(path_of(path), "w") as packed:
        for name, array in arrays(named).items():
            with packed.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(on_disk(array.dtype.name)))
    return True
