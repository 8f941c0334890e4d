"""What quantfuzz asks about a model file. Each task loads it anew, so any process can serve it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import qf_inputs
from qf_store import Arrays, BadInput, Stored, load, save

SetStage = Callable[[str], None]
Inputs = list[tuple[str, Stored]]


def open_model(file: dict[str, str]) -> Any:
    return sys.modules[file["reader"]].Model(file["path"])


def arrays(inputs: Inputs) -> Arrays:
    return {name: load(stored) for name, stored in inputs}


def describe(
    stage: SetStage, file: dict[str, str], path: str | None, shapes: list[Any], seed: int
) -> dict[str, Any]:
    """The model's nodes, its inputs, and its tensors as the framework computes them."""
    model = open_model(file)
    specs = model.specs()
    if not specs:
        raise BadInput("it has no inputs")
    inputs = qf_inputs.read(specs, path) if path else qf_inputs.seeded(specs, shapes, seed)
    stage("reference")
    description: dict[str, Any] = model.describe(inputs, file["scratch"])
    for name in description["outputs"]:
        if name not in description["tensors"]:
            raise BadInput(f"its output {name} is not a tensor of a NumPy number type")
    description["tensors"].update({name: save(file["scratch"], x) for name, x in inputs.items()})
    return {**description, "inputs": list(inputs)}


def run(
    stage: SetStage,
    file: dict[str, str],
    inputs: Inputs,
    outputs: list[str] | None,
    program: str,
) -> list[Stored]:
    """TVM's values of the model's outputs, or of the tensors `outputs`."""
    model, values = open_model(file), arrays(inputs)
    subject = model.returning(values, outputs)
    # The inputs' names reach the program as data, never as source.
    names: dict[str, Any] = {"INPUTS": [(n, x.dtype.name, x.shape) for n, x in values.items()]}
    exec(compile(program, "<program>", "exec"), names)
    stage("convert")
    converted = names["convert"](subject)
    stage("compile")
    runner = names["compile_model"](converted)
    stage("run")
    results = runner(*values.values())
    stage("build")
    return [save(file["scratch"], array) for array in results]


def replay(
    stage: SetStage, file: dict[str, str], inputs: Inputs, steps: list[dict[str, Any]]
) -> list[list[Stored] | None]:
    """The framework's results of each step on given operands; none where it rejects them."""
    model, values = open_model(file), arrays(inputs)
    stage("reference")

    def attempt(step: dict[str, Any]) -> Any:
        try:
            return model.replay(values, step, file["scratch"])
        except Exception:  # An earlier step may have given TVM's operands any shape and type.
            return None

    return [attempt(step) for step in steps]
