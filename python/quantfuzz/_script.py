"""A function of the caller's as a build script, with all that it names.

It has to be text: it runs in the worker, where a crash ends no test, and a finding keeps it.
"""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import io
import linecache
import marshal
import pickle
import sys
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any


def bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from bodies(constant)


def read_names(code: CodeType) -> list[str]:
    """The globals that it reads, but for those that pytest and Python put into it."""
    steps = (step for body in bodies(code) for step in dis.get_instructions(body))
    names = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [name for name in names if name.isidentifier() and name != "__name__"]


def file_of(function: FunctionType) -> ast.Module:
    """It is empty where Python has kept no source, as for `python -c`."""
    return ast.parse("".join(linecache.getlines(function.__code__.co_filename)))


def definition(function: FunctionType) -> Any:
    """Its syntax tree, unless that cannot be told or cannot stand by itself."""
    found = [
        node
        for node in ast.walk(file_of(function))
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
        and getattr(node, "name", "<lambda>") == function.__code__.co_name
        and [*getattr(node, "decorator_list", []), node][0].lineno
        == function.__code__.co_firstlineno
    ]
    is_usable = len(found) == 1 and hasattr(ast, "unparse")
    is_usable = is_usable and not any(isinstance(n, ast.Nonlocal) for n in ast.walk(found[0]))
    return found[0] if is_usable else None


def has_grown(value: Any, statement: Any) -> bool:
    """Whether a list or a dict is no longer as its statement wrote it."""
    written = getattr(statement, "value", None)
    items = getattr(written, "elts", getattr(written, "keys", None))
    return items is not None and len(items) != len(value)


def unsendable(what: str, why: Exception) -> TypeError:
    problem = f"build= runs in another process, and {what} cannot be sent there ({why})"
    return TypeError(f"{problem}; make it inside the function")


class Script:
    def __init__(self, own_module: str) -> None:
        self.own = {own_module, "__main__"}
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.values: dict[str, Any] = {}

    def imported(self, module: str) -> str:
        self.imports.add(f"import {module}")
        return module

    def is_importable(self, value: Any) -> bool:
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
        home = sys.modules.get(module) if module and module not in self.own else None
        return hasattr(home, name) and getattr(home, name) is value

    def pickled(self, value: Any) -> str:
        own = self.own

        class Pickler(pickle.Pickler):
            def reducer_override(self, part: Any) -> Any:
                # TVM can die of pickling its objects, and the worker lacks the caller's classes.
                is_tvms = any(kind.__module__.startswith("tvm") for kind in type(part).__mro__)
                if is_tvms or getattr(part, "__module__", "") in own:
                    raise pickle.PicklingError(f"it holds a {type(part).__name__}")
                return NotImplemented

        Pickler(data := io.BytesIO()).dump(value)
        return f"{self.imported('pickle')}.loads({data.getvalue()!r})"

    def expression(self, value: Any) -> str:
        each, kind = self.expression, type(value)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if kind is float:
            return repr(value) if value - value == 0 else f'float("{value}")'
        if kind is dict:
            return f"{{{', '.join(f'{each(key)}: {each(value[key])}' for key in value)}}}"
        if kind in (list, tuple):
            items = "".join(f"{each(item)}, " for item in value)
            return f"[{items}]" if kind is list else f"({items})"
        if kind is functools.partial:
            arguments = f"{each(value.func)}, *{each(value.args)}, **{each(value.keywords)}"
            return f"{self.imported('functools')}.partial({arguments})"
        if kind in (FunctionType, ModuleType) or self.is_importable(value):
            name = f"{value.__name__.strip('<>').replace('.', '_')}_{len(self.values)}"
            self.bind(name, value, value)
            return name
        return self.pickled(value)

    def define(self, name: str, function: FunctionType) -> None:
        code, node = function.__code__, definition(function)
        cells = dict(zip(code.co_freevars, (c.cell_contents for c in function.__closure__ or ())))
        self.bind_all(code, {**function.__globals__, **cells}, function, *cells)
        defaults, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
        if node is None:
            types, marshalled = self.imported("types"), self.imported("marshal")
            version = sys.version_info[:2]  # Another Python may crash on this one's bytecode.
            closure = "".join(f"{types}.CellType({cell}), " for cell in cells)
            self.statements += [
                f"assert {self.imported('sys')}.version_info[:2] == {version}, "
                f"'the function came without source, as bytecode for Python {version}'",
                f"{name} = {types}.FunctionType({marshalled}.loads({marshal.dumps(code)!r}), "
                f"locals(), {name!r}, {self.expression(defaults)}, ({closure}))",
                f"{name}.__kwdefaults__ = {self.expression(keywords)}",
            ]
            return
        # Decorators, annotations and defaults were evaluated where the function was written.
        for argument in (part for part in ast.walk(node.args) if isinstance(part, ast.arg)):
            argument.annotation = None
        node.name, node.decorator_list, node.returns = name, [], None
        node.args.defaults = [ast.Name(self.expression(value)) for value in defaults]
        node.args.kw_defaults = [
            ast.Name(self.expression(keywords[key.arg])) if key.arg in keywords else None
            for key in node.args.kwonlyargs
        ]
        self.statements.append(f"{name} = " * isinstance(node, ast.Lambda) + ast.unparse(node))

    def copy_statement(self, name: str, user: FunctionType, why: Exception) -> None:
        """For a class, a pass or the like: the one statement of the user's file that makes it."""

        def names(node: Any) -> list[Any]:
            parts = getattr(node, "targets", [getattr(node, "target", node)])
            return [getattr(part, "id", getattr(part, "name", None)) for part in parts]

        found = [node for node in file_of(user).body if name in names(node)]
        value = self.values[name]
        if len(found) != 1 or user.__globals__.get(name) is not value or has_grown(value, found[0]):
            raise unsendable(name, why) from None
        source = ast.unparse(found[0])
        self.bind_all(compile(source, "", "exec"), user.__globals__, user)
        self.statements.append(source)

    def bind(self, name: str, value: Any, user: FunctionType) -> None:
        if name in self.values:
            if self.values[name] is not value:
                raise TypeError(f"build= uses two things that are named {name}; rename one")
            return
        self.values[name] = value
        if isinstance(value, ModuleType):
            self.imported(value.__name__ + f" as {name}" * (name != value.__name__))
        elif self.is_importable(value):
            alias = f" as {name}" * (name != value.__name__)
            self.imports.add(f"from {value.__module__} import {value.__name__}{alias}")
        elif isinstance(value, FunctionType):
            self.define(name, value)
        else:
            try:
                self.statements.append(f"{name} = {self.expression(value)}")
            except (pickle.PicklingError, AttributeError, TypeError) as why:
                self.copy_statement(name, user, why)

    def bind_all(
        self, code: CodeType, scope: dict[str, Any], user: FunctionType, *more: str
    ) -> None:
        attributes = {name for body in bodies(code) for name in body.co_names}
        for name in (name for name in dict.fromkeys([*read_names(code), *more]) if name in scope):
            self.bind(name, scope[name], user)
            if isinstance(scope[name], ModuleType):  # `import tvm.relax.backend` binds only `tvm`.
                parent = f"{scope[name].__name__}."
                for module in (module for module in list(sys.modules) if module.startswith(parent)):
                    if attributes.issuperset(module[len(parent) :].split(".")):
                        self.imported(module)


def script_of(build: Any) -> str:
    function = build
    while isinstance(function, functools.partial):
        function = function.func
    if not isinstance(function, FunctionType):
        raise TypeError(f"build= takes a path or a function, not {type(function).__name__}")
    module = str(function.__module__)
    script = Script("__main__" if module.startswith("tvm.") else module)
    try:
        entry = script.expression(build)
    except pickle.PicklingError as why:
        raise unsendable("one of its arguments", why) from None
    body = "\n\n".join(["\n".join(sorted(script.imports)), *script.statements])
    if "build" in script.values:  # It calls something else of that name.
        body, entry = f"def made():\n{textwrap.indent(body, '    ')}\n    return {entry}", "made()"
    is_lazy = function.__code__.co_flags & __future__.annotations.compiler_flag
    return "from __future__ import annotations\n" * bool(is_lazy) + f"{body}\n\nbuild = {entry}\n"
