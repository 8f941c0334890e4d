"""Writes the model of a case's program, and its inputs, as files that other tools open."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from qf_spell import spell_onnx, spell_tflite


def write_models(model: Any, inputs: list[Any], folder: str, formats: list[str]) -> None:
    """`model` is what `build` returned: one model, or the same one in two forms."""
    for form in model if isinstance(model, tuple) else [model]:
        if isinstance(form, bytes):
            if "tflite" in formats:
                with open(os.path.join(folder, "model.tflite"), "wb") as file:
                    file.write(form)
            continue
        if hasattr(form, "SerializeToString"):
            if "onnx" in formats:
                with open(os.path.join(folder, "model.onnx"), "wb") as file:
                    file.write(form.SerializeToString())
            continue
        import torch

        if isinstance(form, torch.export.ExportedProgram):
            if "pt2" in formats:
                torch.export.save(form, os.path.join(folder, "model.pt2"))
        elif "pt" in formats:
            if not isinstance(form, torch.jit.ScriptModule):
                form = torch.jit.trace(
                    form, tuple(map(torch.from_numpy, inputs)), check_trace=False
                )
            form.save(os.path.join(folder, "model.pt"))


def load(program: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": "program"}
    exec(compile(program, "<program>", "exec"), names)
    return names


def spell(_stage: Callable[[str], None], program: str, extension: str) -> Any:
    """As `Spelled` in `src/report/pytest.rs`. PyTorch's models are plain Python already."""
    speller = {"onnx": spell_onnx, "tflite": spell_tflite}.get(extension)
    model = load(program)["build"]()
    return [speller(model[-1] if isinstance(model, tuple) else model)] if speller else []


def export(
    stage: Callable[[str], None], program: str, folder: str, formats: list[str], is_file: bool
) -> bool:
    names = load(program)
    model, inputs = names["build"](), names["SAMPLE"]
    write_models(model, inputs, folder, formats)
    named = {name: value for (name, _, _), value in zip(names["INPUTS"], inputs, strict=True)}
    if is_file:  # It has names of its own, so its inputs go by position.
        named = {f"arr_{at}": x for at, x in enumerate(names.get("FILE_INPUTS", list)(inputs))}
    np.savez(os.path.join(folder, "inputs.npz"), **named, **names.get("RUNTIME_PARAMS", {}))
    if "so" in formats:
        stage("convert")
        converted = names["convert"](model)
        stage("compile")
        # The program hands its executable to these helpers, to be run.
        names["linked"] = names["relax_runner"] = lambda executable: executable
        names["compile_model"](converted).export_library(os.path.join(folder, "model.so"))
    return True
