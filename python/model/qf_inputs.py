"""A model's inputs: read from the user's file, or seeded."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from qf_store import DTYPES, NARROW, Arrays, BadInput, is_plain

MOST_ELEMENTS = 1 << 27


@dataclass
class Spec:
    """What a model says of one input. A size that it leaves symbolic is a name."""

    name: str
    dtype: str | None = None
    shape: list[int | str] | None = None
    # Seeded indices stay below this. 0 and 1 are valid as token ids, masks and segments alike.
    indices: int = 2
    # The shape of a seeded input, where the file leaves sizes symbolic but suggests them.
    # TVM imports such a file for given sizes.
    usual: list[int] | None = None
    # Its name in `forward`, which PyTorch changes if Python has a builtin so named, as for `input`.
    alias: str | None = None

    def is_symbolic(self) -> bool:
        if self.shape is None:
            return (
                self.dtype is not None
            )  # TorchScript says neither, and is imported for given sizes.
        return not self.usual and any(isinstance(size, str) for size in self.shape)

    def takes(self, shape: list[int]) -> bool:
        if self.shape is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        is_alike = all(isinstance(own, str) or own == size for own, size in sizes)
        return len(self.shape) == len(shape) and is_alike

    def check(self, shape: list[int], dtype: str) -> None:
        if dtype not in DTYPES | NARROW:
            raise BadInput(f"the input {self.name} is {dtype}; only real numbers work")
        if self.dtype not in (None, dtype):
            raise BadInput(
                f"the input {self.name} has dtype {dtype}, but the model takes {self.dtype}; "
                f'convert it with astype("{self.dtype}")'
            )
        if not self.takes(shape):
            raise BadInput(
                f"the input {self.name} has shape {shape}, but the model takes {self.shape}"
            )
        if np.prod(shape, dtype=float) > MOST_ELEMENTS:
            raise BadInput(f"the input {self.name} is past the limit of {MOST_ELEMENTS} elements")

    def narrowed(self, array: Any) -> Any:
        """NumPy saves a type that it lacks as raw bytes. A wider one will do, if its values fit."""
        if self.dtype not in NARROW:
            return array
        if array.dtype.kind == "V" and array.itemsize == np.dtype(self.dtype).itemsize:
            return array.view(self.dtype)
        if not is_plain(array):
            return array
        narrow = array.astype("float32").astype(self.dtype)
        return narrow if np.array_equal(narrow.astype("float32"), array, equal_nan=True) else array


def names(specs: list[Spec]) -> str:
    return ", ".join(spec.name for spec in specs)


def named(specs: list[Spec], name: str) -> str:
    """The name of the input that the user means."""
    aliases = {spec.alias: spec.name for spec in specs if spec.alias}
    return name if any(spec.name == name for spec in specs) else aliases.get(name, name)


def unstacked(specs: list[Spec], arrays: Arrays) -> list[Arrays]:
    """The samples in arrays that have one more axis than the model takes, or a longer batch."""
    counts = {array.shape[0] if array.ndim else 0 for array in arrays.values()}
    if len(counts) > 1 or all(spec.takes(list(arrays[spec.name].shape)) for spec in specs):
        return [arrays]
    rows = range(max(counts))
    for picks in (rows, [slice(row, row + 1) for row in rows]):
        samples = [{name: x[pick] for name, x in arrays.items()} for pick in picks]
        if samples and all(spec.takes(list(samples[0][spec.name].shape)) for spec in specs):
            return samples
    return [arrays]


def parsed(content: bytes) -> Any:
    # NumPy writes this name for float8_e5m2, and cannot read it.
    content = content.replace(b"{'descr': '<f1'", b"{'descr': '|V1'", 1)
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def loaded(path: str) -> Any:
    """The array in a .npy file, or those of a .npz file by name."""
    with open(path, "rb") as file:
        if file.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(file) as packed:
                return {n.removesuffix(".npy"): parsed(packed.read(n)) for n in packed.namelist()}
        return parsed(file.read())


def read(specs: list[Spec], path: str) -> list[Arrays]:
    """The one sample in a file, or each of a stack."""
    try:
        arrays = loaded(path)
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
    if list(arrays) == [f"arr_{at}" for at in range(len(specs))]:  # Saved without names.
        arrays = dict(zip((spec.name for spec in specs), arrays.values(), strict=True))
    if sorted(named(specs, name) for name in arrays) != sorted(spec.name for spec in specs):
        raise BadInput(
            f"{path} holds {', '.join(arrays) or 'nothing'}, but the model's inputs are named "
            f"{names(specs)}; save them with numpy.savez(file, {specs[0].name}=...)"
        )
    arrays = {named(specs, name): array for name, array in arrays.items()}
    for spec in specs:
        arrays[spec.name] = spec.narrowed(arrays[spec.name])
        if not is_plain(arrays[spec.name]):
            raise BadInput(f"the input {spec.name} in {path} is not an array of real numbers")
    samples = unstacked(specs, arrays)
    for spec in specs:
        spec.check(list(samples[0][spec.name].shape), arrays[spec.name].dtype.name)
    # The frameworks and TVM take any array's bytes for this machine's order, row by row.
    return [
        {s.name: np.array(x := sample[s.name], x.dtype.name, order="C") for s in specs}
        for sample in samples
    ]


def seeded(specs: list[Spec], shapes: list[dict[str, Any]], seed: int) -> Arrays:
    """`shapes` holds the `--shape` flags. One without a name is for every input."""
    given = {shape["name"] and named(specs, shape["name"]): shape for shape in shapes}
    for name in given.keys() - {None, *(spec.name for spec in specs)}:
        raise BadInput(f"--shape names {name}, but the model's inputs are named {names(specs)}")
    random, arrays = np.random.RandomState(seed), {}
    for spec in specs:
        own: dict[str, Any] = {"sizes": spec.usual or spec.shape, "dtype": None}
        flag = given.get(spec.name) or given.get(None) or own
        shape, dtype = flag["sizes"], flag["dtype"] or spec.dtype or "float32"
        if shape is None or not all(isinstance(size, int) for size in shape):
            known = "is not in the file" if shape is None else f"is {shape}, which is not fixed"
            raise BadInput(
                f"the shape of the input {spec.name} {known}; "
                f"give --inputs FILE.npz, or --shape {spec.name}=SIZE,SIZE,..."
            )
        spec.check(shape, dtype)
        if "float" in dtype:
            values = random.standard_normal(shape)
        elif dtype.endswith(("int2", "int4", "int8", "int16")):
            bounds = ml_dtypes.iinfo(dtype)
            values = random.randint(bounds.min, bounds.max + 1, shape)
        else:
            values = random.randint(0, spec.indices, shape)
        arrays[spec.name] = np.asarray(values).astype(dtype)
    return arrays


def fed_back(output: Any, like: Any) -> Any:
    """An output as the next value of an input. Scores become tokens: the last position's top."""
    if "float" in output.dtype.name and like.dtype.name in ("int32", "int64"):
        scores = output[:, -1] if output.ndim == 3 else output
        tokens = np.argmax(scores.astype("float32"), -1).astype(like.dtype)
        return tokens.reshape([-1, *[1] * (like.ndim - 1)] if like.ndim else [])
    return np.array(output)
