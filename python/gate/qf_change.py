"""The lines of code in which one package differs from another. Only Python knows which can run."""

from __future__ import annotations

import ast
import difflib
import inspect
from collections.abc import Callable, Iterator
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any


def read(file: Path) -> str:
    return decode_source(file.read_bytes()) if file.exists() else ""


def code_lines(source: str) -> dict[int, str]:
    """By their numbers, without blank lines and comments."""
    lines = enumerate(source.split("\n"), start=1)
    return {number: line for number, line in lines if line.strip()[:1] not in ("", "#")}


def runnable(code: CodeType) -> Iterator[tuple[int, str | None]]:
    """Each line that can run, with its function. A line comes last with the outermost."""
    for inner in code.co_consts:
        yield from runnable(inner) if isinstance(inner, CodeType) else ()
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    name = getattr(code, "co_qualname", code.co_name) if is_function else None
    yield from ((line, name) for _, _, line in code.co_lines() if line)


def changed(before: str, after: str, file: str) -> list[dict[str, Any]] | None:
    """None if only comments and layout differ. The line after a removal counts as changed."""
    try:
        if ast.dump(ast.parse(before)) == ast.dump(ast.parse(after)):
            return None
        functions = dict(runnable(compile(after, file, "exec", dont_inherit=True)))
    except SyntaxError:
        return []
    old, new = code_lines(before), code_lines(after)
    numbers, found = list(new), set[int]()
    matcher = difflib.SequenceMatcher(None, list(old.values()), list(new.values()))
    for kind, _, _, start, end in matcher.get_opcodes():
        if kind == "delete":
            found.update([number for number in numbers[start:] if number in functions][:1])
        elif kind != "equal":
            found.update(number for number in numbers[start:end] if number in functions)
    return [
        {"file": file, "line": number, "function": functions[number], "source": new[number].strip()}
        for number in sorted(found)
    ]


def changes(_enter: Callable[[str], None], base: str, head: str, files: list[str]) -> Any:
    """For each of these files whose code differs, its changed lines."""
    each = {file: changed(read(Path(base, file)), read(Path(head, file)), file) for file in files}
    return {file: lines for file, lines in each.items() if lines is not None}
