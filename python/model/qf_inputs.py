"""A model's inputs: read from the user's file, or seeded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from qf_store import DTYPES, Arrays, BadInput, is_plain

MOST_ELEMENTS = 1 << 27


@dataclass
class Spec:
    """What a model says of one input. A size that it leaves open is a name."""

    name: str
    dtype: str | None = None
    shape: list[int | str] | None = None
    # Seeded indices stay below this. 0 and 1 are valid as token ids, masks and segments alike.
    indices: int = 2

    def check(self, shape: list[int], dtype: str) -> None:
        if dtype not in DTYPES:
            raise BadInput(f"the input {self.name} is {dtype}; only NumPy's number types work")
        if self.dtype not in (None, dtype):
            raise BadInput(
                f"the input {self.name} has dtype {dtype}, but the model takes {self.dtype}; "
                f'convert it with astype("{self.dtype}")'
            )
        wanted = shape if self.shape is None else self.shape
        sizes = zip(wanted, shape, strict=False)
        if len(wanted) != len(shape) or any(isinstance(a, int) and a != b for a, b in sizes):
            raise BadInput(f"the input {self.name} has shape {shape}, but the model takes {wanted}")
        if not 0 < np.prod(shape, dtype=float) <= MOST_ELEMENTS:
            raise BadInput(f"the input {self.name} must have 1 to {MOST_ELEMENTS} elements")


def names(specs: list[Spec]) -> str:
    return ", ".join(spec.name for spec in specs)


def read(specs: list[Spec], path: str) -> Arrays:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError:
        raise
    except Exception as error:  # Each of NumPy, zipfile and zlib has errors of its own.
        raise BadInput(
            f"{path} is not a whole .npy or .npz file of numbers; write it with numpy.savez"
        ) from error
    if not isinstance(arrays, dict):
        if len(specs) > 1:
            raise BadInput(f"{path} holds one array, but the model takes {names(specs)}; use .npz")
        arrays = {specs[0].name: arrays}
    if set(arrays) != {spec.name for spec in specs}:
        raise BadInput(
            f"{path} holds {', '.join(arrays) or 'nothing'}, but the model's inputs are named "
            f"{names(specs)}; save them with numpy.savez(file, {specs[0].name}=...)"
        )
    for spec in specs:
        array = arrays[spec.name]
        if not is_plain(array):
            raise BadInput(f"the input {spec.name} in {path} is not an array of real numbers")
        spec.check(list(array.shape), array.dtype.name)
    # The frameworks and TVM take any array's bytes for this machine's order, row by row.
    return {s.name: np.array(x := arrays[s.name], x.dtype.name, order="C") for s in specs}


def seeded(specs: list[Spec], shapes: list[dict[str, Any]], seed: int) -> Arrays:
    """`shapes` holds the `--shape` flags. One without a name is for every input."""
    given = {shape["name"]: shape for shape in shapes}
    for name in given.keys() - {None, *(spec.name for spec in specs)}:
        raise BadInput(f"--shape names {name}, but the model's inputs are named {names(specs)}")
    random, arrays = np.random.RandomState(seed), {}
    for spec in specs:
        flag = given.get(spec.name) or given.get(None) or {"sizes": spec.shape, "dtype": None}
        shape, dtype = flag["sizes"], flag["dtype"] or spec.dtype or "float32"
        if shape is None or not all(isinstance(size, int) for size in shape):
            known = "is not in the file" if shape is None else f"is {shape}, which is not fixed"
            raise BadInput(
                f"the shape of the input {spec.name} {known}; "
                f"give --inputs FILE.npz, or --shape {spec.name}=SIZE,SIZE,..."
            )
        spec.check(shape, dtype)
        if dtype.startswith("float"):
            values = random.standard_normal(shape)
        elif dtype.endswith(("int8", "int16")):
            values = random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        else:
            values = random.randint(0, spec.indices, shape)
        arrays[spec.name] = np.asarray(values).astype(dtype)
    return arrays
