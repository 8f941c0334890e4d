"""The statements of a function, with the variables that each reads and writes."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType

# The methods by which a list or a dictionary is changed in place.
MUTATORS = ("append", "extend", "insert", "update")
COMPUTATIONS = (ast.Call, ast.BinOp, ast.Compare, ast.Slice, ast.comprehension, ast.Dict, ast.List)


@dataclass
class Statement:
    """A simple statement, or the head of a compound one."""

    line: int
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # For an `if`, what its branches write.
    may_write: list[str] = field(default_factory=list)
    # The line of the `if` or the loop around it.
    guard: int | None = None
    is_in_loop: bool = False
    is_condition: bool = False
    is_definition: bool = False
    # Whether it does more than copy variables, their items and their attributes.
    computes: bool = True


def within(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def read(nodes: Iterable[ast.AST]) -> list[str]:
    """From left to right."""
    names = (node for node in within(nodes) if isinstance(node, ast.Name))
    loaded = (node for node in names if isinstance(node.ctx, ast.Load))
    return [node.id for node in sorted(loaded, key=lambda node: (node.lineno, node.col_offset))]


def written(nodes: Iterable[ast.AST]) -> list[str]:
    names = []
    for node in within(nodes):
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        is_changed = isinstance(node, ast.Subscript) and is_stored
        is_changed |= isinstance(node, ast.Attribute) and node.attr in MUTATORS
        target = getattr(node, "value", None) if is_changed else node if is_stored else None
        names += [target.id] if isinstance(target, ast.Name) else []
    return names


def statements(code: CodeType) -> dict[int, Statement]:
    """By each line that they span. A lambda or a comprehension has none."""
    found: dict[int, Statement] = {}
    if code.co_name.startswith("<") or not code.co_flags & inspect.CO_OPTIMIZED:
        return found
    lines, first = inspect.getsourcelines(code)
    # A method is indented, and so needs something to stand in.
    head = "if 1:\n" if lines[0][0].isspace() else "\n"
    tree = ast.increment_lineno(ast.parse(head + "".join(lines)), first - 2)

    def visit(node: ast.stmt | ast.ExceptHandler, guard: int | None, is_in_loop: bool) -> None:
        children = list(ast.iter_child_nodes(node))
        inner = [child for child in children if isinstance(child, ast.stmt | ast.ExceptHandler)]
        own = [child for child in children if child not in inner]
        statement = Statement(node.lineno, read(own), written(own), [], guard, is_in_loop)
        is_simple = isinstance(node, ast.Assign | ast.Return)
        is_copy = is_simple and not any(isinstance(part, COMPUTATIONS) for part in within(own))
        statement.computes = not is_copy and not isinstance(node, ast.Assert)
        statement.is_definition = isinstance(node, ast.FunctionDef)
        if isinstance(node, ast.AugAssign):
            statement.reads += statement.writes
        if isinstance(node, ast.If):
            statement.may_write, statement.is_condition = written(inner), True
        end = inner[0].lineno if inner else (node.end_lineno or node.lineno) + 1
        found.update(dict.fromkeys(range(node.lineno, end), statement))
        is_loop = isinstance(node, ast.For | ast.While)
        for child in inner:
            governs = is_loop or statement.is_condition
            visit(child, node.lineno if governs else guard, is_in_loop or is_loop)

    function = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for node in function.body:
        visit(node, None, False)
    return found
