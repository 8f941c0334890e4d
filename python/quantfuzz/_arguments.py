"""Objects in memory as files, and keywords as flags. The command decides what they mean."""

from __future__ import annotations

import json
import os
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantfuzz._script import script_of

PATHS = (str, os.PathLike)


def is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the module: whoever has such an object has done that."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def saved_model(model: Any, stem: Path) -> str | None:
    if is_a(model, "onnx", "ModelProto"):
        Path(path := f"{stem}.onnx").write_bytes(model.SerializeToString())
    elif is_a(model, "torch.export", "ExportedProgram"):
        sys.modules["torch.export"].save(model, path := f"{stem}.pt2")
    elif is_a(model, "torch.jit", "ScriptModule"):
        sys.modules["torch.jit"].save(model, path := f"{stem}.pt")
    else:
        return None
    return path


def array(value: Any) -> Any:
    if is_a(value, "torch", "Tensor"):
        return value.detach().cpu().numpy()
    if hasattr(value, "numpy"):  # TVM's tensors, and TensorFlow's.
        return value.numpy()
    if hasattr(value, "__array__"):
        return value
    raise TypeError(f"an input is a NumPy array or a tensor, not {type(value).__name__}")


def saved_sample(sample: Any, path: Path) -> str:
    if isinstance(sample, PATHS):
        return os.fspath(sample)
    import numpy as np

    if not isinstance(sample, Mapping):
        values = sample if isinstance(sample, (list, tuple)) else [sample]
        sample = {f"arr_{at}": value for at, value in enumerate(values)}
    # `numpy.savez` takes some names for its own arguments.
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in sample.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array(value), allow_pickle=False)
    return str(path)


def samples(inputs: Any) -> list[Any]:
    is_list = isinstance(inputs, list) and bool(inputs)
    is_several = is_list and all(isinstance(item, (Mapping, tuple, *PATHS)) for item in inputs)
    return list(inputs) if is_several else [] if inputs is None else [inputs]


def flag(name: str, value: Any, folder: Path) -> list[str]:
    # `pass` is a keyword of Python's.
    option = "--pass" if name in ("passes", "pass_") else f"--{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [option] if value else []
    if isinstance(value, (list, tuple)):
        if value and all(isinstance(size, int) for size in value):
            return [f"{option}={','.join(map(str, value))}"]
        return [word for item in value for word in flag(name, item, folder)]
    if isinstance(value, Mapping):
        value = json.dumps(value)
    elif name == "build" and callable(value):
        (folder / "build.py").write_text(script_of(value), "utf-8")
        value = folder / "build.py"
    value = saved_model(value, folder / name) or value
    return [f"{option}={os.fspath(value) if isinstance(value, PATHS) else value}"]


def words(model: Any, inputs: Any, flags: dict[str, Any], folder: Path) -> list[str]:
    """The arguments of a command. What is in memory is written to `folder`."""
    name = model.graph.name if is_a(model, "onnx", "ModelProto") else ""
    stem = folder / (re.sub(r"[^\w-]", "_", name)[:50] or "model")
    path = os.fspath(model) if isinstance(model, PATHS) else saved_model(model, stem)
    if path is None:
        raise TypeError(
            "a model is a path, an onnx.ModelProto, a TorchScript module or what "
            f"torch.export.export returns, not {type(model).__name__}"
        )
    if is_a(model, "torch.export", "ExportedProgram"):
        flags = {"run_scripts": True, **flags}  # Its pickles are of the caller's own objects.
    files = [saved_sample(x, folder / f"inputs-{at}.npz") for at, x in enumerate(samples(inputs))]
    given = {"inputs": files, **flags}
    return [*(word for key in given for word in flag(key, given[key], folder)), "--", path]
