"""What a PyTorch file may hold if it is to be loaded as data, without `--run-scripts`.

`torch.export.load` unpickles, loads libraries, and evaluates the file's sizes, guards and names as
Python. TorchScript runs no Python, but it has operators and classes that open files and sockets.
"""

from __future__ import annotations

import ast
import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from qf_store import BadInput

NAMESPACES = (
    "aten|prims?|_?quantized|quantized_decomposed|pt2e_quant|torchao|torchvision|higher_order"
    "|profiler|prepacked|sparse"
)
# Parts of the names of operators that reach outside their tensors.
EFFECTS = "save$|load|_file|print|rpc|triton|torchbind"
OPERATOR = re.compile(
    rf"torch\.ops\.({NAMESPACES})\.(?!\w*({EFFECTS}|save\.))\w+(\.[a-zA-Z]\w*)?"
    r"|torch\.ops\.export\.access_subclass_inner_tensor\.default"
    r"|torch\._?sym_\w+|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|(true|floor)div|mod|pow|neg|pos|abs"
    r"|[lg][et]|eq|ne|and_|or_|not_|[lr]shift)"
)
# A name is pasted into generated code, where a quote or a parenthesis would let it call something.
NAME = re.compile(r"[\w .,:+*/<>@\[\]-]*")
# SymPy's classes, the symbols, and the functions of sizes.
TERM = re.compile(
    r"[A-Z]\w*|[a-z]+\d+|(int_)?oo|inf|true|false|torch|math|_?sym_\w+|size|stride|storage_offset"
    r"|floor|ceil(ing)?|trunc|round|abs|min|max|sqrt|pow|isnan"
)
ARITHMETIC = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Subscript, ast.Tuple, ast.IfExp, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
# The keys by which a description of inputs or outputs makes PyTorch import a module.
IMPORTS = ("__enum__", "default_factory_module")
PACKED_WEIGHTS = ("quantized", "rnn", "sparse", "xnnpack")
COMMENT_OR_TEXT = re.compile(
    r"#.*|\\\n|" + "|".join(rf"{end}(?:\\[\s\S]|[^\\])*?{end}" for end in ('"""', "'''", '"', "'"))
)
SCRIPT_NAME = re.compile(r"\b(?:torch|ops|aten)\b(?:\s*\.\s*\w+)*")


def refusal(what: str) -> BadInput:
    return BadInput(
        f"it holds {what}, so loading it could run any code; if you trust it, give --run-scripts"
    )


def is_arithmetic(text: str) -> bool:
    def is_allowed(node: ast.AST) -> Any:
        if isinstance(node, ast.Name | ast.Attribute):
            return TERM.fullmatch(node.id if isinstance(node, ast.Name) else node.attr)
        if isinstance(node, ast.Constant):
            # SymPy evaluates a string wherever it expects a number.
            return re.fullmatch(r"[\w .+-]*", str(node.value)) and "__" not in str(node.value)
        return isinstance(node, ARITHMETIC)

    try:
        return "#" not in text and all(map(is_allowed, ast.walk(ast.parse(text, mode="eval"))))
    except SyntaxError:
        return False


def strings(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each string in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*keys, ""), key
            yield from strings(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, keys)
    elif isinstance(value, str):
        is_json = keys[-1:] in [("in_spec",), ("out_spec",), ("context",)]
        if is_json and value.startswith(("[", "{")):
            yield from strings(json.loads(value), (*keys, ""))
        else:
            yield keys, value


def is_data(keys: tuple[str, ...], text: str) -> Any:
    key, in_node = keys[-1], "nodes" in keys
    if key in ("expr_str", "guards_code"):
        return is_arithmetic(text)
    if key in ("target", "as_operator"):
        return OPERATOR.fullmatch(text)
    if key == "path_name":  # The other kinds are pickles that `torch.load` does not read.
        return re.fullmatch(r"(weight|tensor)_\d+", text)
    if (in_node and key in ("as_string", "as_strings")) or keys[-2:-1] == ("metadata",):
        return True
    return NAME.fullmatch(text) and text not in IMPORTS


def contents(path: str, pattern: str) -> Iterator[tuple[str, bytes]]:
    """The members whose names match. PyTorch looks a name up in any case."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if re.search(pattern, member.filename, re.IGNORECASE):
                yield member.filename, archive.read(member)


def check_program(path: str) -> None:
    """Refuses a file of `torch.export.save` that is more than data. Its pickles are not read."""
    for name, _ in contents(path, "aotinductor/"):
        raise refusal(f"compiled code ({name})")
    for name, text in contents(
        path, r"(^|/)(models/.*|data/.*|serialized_exported_program)\.json$"
    ):
        for keys, string in strings(json.loads(text), (name,)):
            if not is_data(keys, string):
                raise refusal(f"{string[:80]!r} in {name}")


def is_computation(path: list[str]) -> bool:
    """Whether a dotted name in TorchScript is an operator on tensors, or a class of weights."""
    if path[:2] == ["torch", "classes"]:
        return path[2:3] != [] and path[2] in PACKED_WEIGHTS
    if path[0] == "ops" and not re.fullmatch(NAMESPACES, "".join(path[1:2])):
        return False
    # A module that is named alone could be given another name, and so hide its operators.
    operator = path[2:3] if path[0] == "ops" else path[1:2]
    return operator != [] and not re.search(EFFECTS, operator[0])


def check_script(path: str) -> None:
    """Refuses a TorchScript file that can do more than compute."""
    for _, source in contents(path, r"code/.*\.py$"):
        code = COMMENT_OR_TEXT.sub(" ", source.decode(errors="replace"))
        for found in SCRIPT_NAME.finditer(code):
            name = "".join(found[0].split())
            before = code[max(found.start() - 1, 0) : found.start()]
            # An attribute of the model's own may be called `ops`.
            is_own = before == "." or (name.isalpha() and code[found.end() :].startswith(" : "))
            if not is_computation(name.split(".")) and (not is_own or ".classes" in name):
                raise refusal(f"a call of {name}")
    for _, pickle in contents(path, r"\.pkl$"):
        for name in re.findall(rb"c__torch__\.torch\.classes\.?([\w.]*)\n", pickle):
            if name.decode() not in PACKED_WEIGHTS:
                raise refusal(f"an object of torch.classes.{name.decode()}")
