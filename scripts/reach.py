"""Prints the share of TVM's quantization-related Python that a Relax campaign has reached.

    python3.12 scripts/reach.py quantfuzz-out PATH/TO/site-packages/tvm

It counts the lines of every converter and legalizer that the campaign entered, and of every pass
that is written in Python. A converter is a class in the ONNX importer, and a function elsewhere.
"""

import json
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import CodeType

PASSES = ["fast_math", "fold_batch_norm", "fuse_transpose", "optimize_layout", "remove_redundant"]
PARTS = {
    "ONNX converters": ["frontend/onnx/onnx_frontend.py"],
    "PyTorch converters": ["frontend/torch/*_translator.py"],
    "TFLite converters": ["frontend/tflite/tflite_frontend.py"],
    "Legalizers": ["transform/legalize_ops/*.py"],
    "Passes": [f"transform/{name}*.py" for name in PASSES],
}


def functions(code: CodeType) -> Iterator[CodeType]:
    for inner in (value for value in code.co_consts if isinstance(value, CodeType)):
        if inner.co_flags & CO_OPTIMIZED:
            yield inner
        yield from functions(inner)


def lines(package: Path, path: Path, places: set[int]) -> Iterator[tuple[str, bool]]:
    """For each line of a function, its converter and whether it was reached."""
    file = path.relative_to(package)
    for code in functions(compile(path.read_text("utf-8"), path, "exec")):
        outer = code.co_qualname.partition(".<locals>")[0]
        unit = outer.partition(".")[0] if path.name == "onnx_frontend.py" else outer
        for line in {line for _, _, line in code.co_lines()} - {None, code.co_firstlineno}:
            place = zlib.crc32(f"{file}:{code.co_firstlineno}:{line}".encode())
            yield f"{path.name}: {unit}", place in places


def main(folder: Path, package: Path) -> None:
    seeds = [json.loads(path.read_text("utf-8")) for path in folder.glob("seeds/*.places")]
    places = {place for seed in seeds for place in seed}
    missed: Counter[str] = Counter()
    for part, patterns in PARTS.items():
        paths = [path for pattern in patterns for path in package.glob(f"relax/{pattern}")]
        found = [line for path in paths for line in lines(package, path, places)]
        entered = {unit for unit, is_reached in found if is_reached or part == "Passes"}
        counted = [(unit, is_reached) for unit, is_reached in found if unit in entered]
        missed.update(unit for unit, is_reached in counted if not is_reached)
        reached = sum(is_reached for _, is_reached in counted)
        print(f"{part}: {reached} of {len(counted)} lines ({reached / max(len(counted), 1):.0%})")
    print(
        "Most lines unreached:",
        *(f"{unit} ({n})" for unit, n in missed.most_common(12)),
        sep="\n  ",
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
