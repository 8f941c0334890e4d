"""Helpers that a program gets a copy of if it names them: PyTorch's files, loaded as data."""

import ast
import copy
import importlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np
import torch
from arrays import Runner


def archived(file: Any, pattern: str) -> Iterator[tuple[str, bytes]]:
    """The members whose names match. PyTorch looks a name up in any case."""
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if re.search(pattern, member.filename, re.IGNORECASE):
                yield member.filename, archive.read(member)


NAMESPACES = (
    "aten|prims?|_?quantized|quantized_decomposed|pt2e_quant|torchao|torchvision|higher_order"
    "|profiler|prepacked|sparse"
)


EFFECTS = "save$|load|_file|print|rpc|triton|torchbind"  # Operators so named do more than compute.


OPERATOR = re.compile(
    rf"torch\.ops\.({NAMESPACES})\.(?!\w*({EFFECTS}|save\.))\w+(\.[a-zA-Z]\w*)?"
    r"|torch\.ops\.export\.access_subclass_inner_tensor\.default"
    r"|torch\._?sym_\w+|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|(true|floor)div|mod|pow|neg|pos|abs"
    r"|[lg][et]|eq|ne|and_|or_|not_|[lr]shift)"
)


PLAIN_NAME = re.compile(r"[\w .,:+*/<>@\[\]-]*")  # A quote or a parenthesis could call something.


TERM = re.compile(
    # SymPy's classes, the symbols, and the functions of sizes.
    r"[A-Z]\w*|[a-z]+\d+|(int_)?oo|inf|true|false|torch|math|_?sym_\w+|size|stride|storage_offset"
    r"|floor|ceil(ing)?|trunc|round|abs|min|max|sqrt|pow|isnan"
)


ARITHMETIC = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Subscript, ast.Tuple, ast.IfExp, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


IMPORTING_KEYS = ("__enum__", "default_factory_module")  # These make PyTorch import a module.


PACKED_WEIGHTS = ("quantized", "rnn", "sparse", "xnnpack")


COMMENT_OR_TEXT = re.compile(
    r"#.*|\\\n|" + "|".join(rf"{end}(?:\\[\s\S]|[^\\])*?{end}" for end in ('"""', "'''", '"', "'"))
)


SCRIPT_NAME = re.compile(r"\b(?:torch|ops|aten)\b(?:\s*\.\s*\w+)*")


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


def json_strings(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each string in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*keys, ""), key
            yield from json_strings(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from json_strings(item, keys)
    elif isinstance(value, str):
        is_json = keys[-1:] in [("in_spec",), ("out_spec",), ("context",)]
        if is_json and value.startswith(("[", "{")):
            yield from json_strings(json.loads(value), (*keys, ""))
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
    return PLAIN_NAME.fullmatch(text) and text not in IMPORTING_KEYS


def check_program(file: Any) -> None:
    """`torch.export.load` loads libraries, and evaluates sizes, guards and names as Python."""
    for name, _ in archived(file, "aotinductor/"):
        raise PermissionError(f"compiled code ({name})")
    for name, text in archived(
        file, r"(^|/)(models/.*|data/.*|serialized_exported_program)\.json$"
    ):
        for keys, string in json_strings(json.loads(text), (name,)):
            if not is_data(keys, string):
                raise PermissionError(f"{string[:80]!r} in {name}")


def is_computation(path: list[str]) -> bool:
    """Whether a dotted name in TorchScript is an operator on tensors, or a class of weights."""
    if path[:2] == ["torch", "classes"]:
        return path[2:3] != [] and path[2] in PACKED_WEIGHTS
    if path[0] == "ops" and not re.fullmatch(NAMESPACES, "".join(path[1:2])):
        return False
    # A module that is named alone could be given another name, and so hide its operators.
    operator = path[2:3] if path[0] == "ops" else path[1:2]
    return operator != [] and not re.search(EFFECTS, operator[0])


def check_script(file: Any) -> None:
    """TorchScript runs no Python, but it has operators and classes that open files and sockets."""
    for _, source in archived(file, r"code/.*\.py$"):
        code = COMMENT_OR_TEXT.sub(" ", source.decode(errors="replace"))
        for found in SCRIPT_NAME.finditer(code):
            name = "".join(found[0].split())
            before = code[max(found.start() - 1, 0) : found.start()]
            # An attribute of the model's own may be called `ops`.
            is_own = before == "." or (name.isalpha() and code[found.end() :].startswith(" : "))
            if not is_computation(name.split(".")) and (not is_own or ".classes" in name):
                raise PermissionError(f"a call of {name}")
    for _, pickle in archived(file, r"\.pkl$"):
        for name in re.findall(rb"c__torch__\.torch\.classes\.?([\w.]*)\n", pickle):
            if name.decode() not in PACKED_WEIGHTS:
                raise PermissionError(f"an object of torch.classes.{name.decode()}")


def load_exported(content: bytes, is_trusted: bool) -> Any:
    # These register operators and tensor types. Only a file that needs torchao waits for it.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    if b"torchao" in content and find_spec("torchao"):
        importlib.import_module("torchao.quantization")
    # This overrides the `weights_only=False` with which `torch.export.load` reads pickles.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = str(int(not is_trusted))
    if not is_trusted:
        check_program(io.BytesIO(content))
    return torch.export.load(io.BytesIO(content))


def exported_file(content: bytes) -> Any:
    program = load_exported(content, is_trusted=False)
    return program.module(), program


def script_file(content: bytes) -> Any:
    check_script(io.BytesIO(content))
    return torch.jit.load(io.BytesIO(content), map_location="cpu").eval()


def as_tensor(array: Any) -> Any:
    """A copy of an array, also of a float type that NumPy lacks."""
    if array.dtype.name.startswith(("bfloat", "float8")):
        return torch.tensor(array.astype("float32")).to(getattr(torch, array.dtype.name))
    return torch.tensor(array)


def as_array(tensor: Any) -> Any:
    """A copy of a tensor's values, or of its quantized values."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype.startswith(("bfloat", "float8")):
        return tensor.detach().float().numpy().astype(getattr(ml_dtypes, dtype))
    return np.array((tensor.int_repr() if tensor.is_quantized else tensor).detach().numpy())


def tensors_in(value: Any) -> list[Any]:
    return [x for x in torch.utils._pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def in_script(model: Any) -> Runner:
    module = copy.deepcopy(model)  # A call may change it.
    return lambda *inputs: list(map(as_array, tensors_in(module(*map(as_tensor, inputs)))))


def in_exported(models: Any) -> Runner:
    module = copy.deepcopy(models[0])  # A call may change it.

    def run(*inputs: Any) -> list[Any]:
        values, keywords = models[1].call_spec.in_spec.unflatten(map(as_tensor, inputs))
        return list(map(as_array, tensors_in(module(*values, **keywords))))

    return run
