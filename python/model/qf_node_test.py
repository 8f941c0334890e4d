"""One of ONNX's own node tests, on inputs that quantization leaves as they are.

It is described only if ONNX's shape inference takes it, and ONNX Runtime and ONNX's reference give
the same finite results. `src/generate/node_test.rs` makes a case of it.
"""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.test.case import node as cases
from onnx_models import in_onnx_reference, in_onnxruntime
from qf_onnx_nodes import is_random, opaque

SetStage = Callable[[str], None]
MOST_ELEMENTS = 400

# What may become of each `float32` input. They are the variants of `Form` in Rust.
FORMS: dict[str, Callable[[Any], Any]] = {
    "as_given": lambda x: x,
    "scalar": lambda x: x.ravel()[:1].reshape(()),
    "empty": lambda x: x[:0] if x.ndim > 1 else x,
    # Nothing bounds the roundings inside such an operator, so this tries only its types.
    "halves": lambda x: np.ones_like(x, "float16"),
    "integers": lambda x: np.round(4 * x).astype("int32"),
}


def operators(_stage: SetStage) -> list[str]:
    """ONNX's modules of tests, each of which is named for its operator."""
    return [module.name for module in pkgutil.iter_modules(cases.__path__) if not module.ispkg]


def tests_of(operator: str) -> list[Any]:
    importlib.import_module(f"{cases.__name__}.{operator}")  # That registers its tests.
    single = (test for test in cases._NodeTestCases if len(test.model.graph.node) == 1)
    name = operator.replace("_", "")
    return [test for test in single if test.model.graph.node[0].op_type.lower().startswith(name)]


def scale_of(x: Any) -> float | None:
    """A power of two, by which every implementation dequantizes `int8` values exactly."""
    largest = float(np.abs(x).max(initial=0)) if x.dtype == "float32" else 0
    return float(2 ** np.ceil(np.log2(largest / 127))) if largest > 0 else None


def results(node: Any, inputs: dict[str, Any], opset: int) -> list[Any]:
    def declared(name: str, x: Any) -> Any:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )

    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "test", [declared(*each) for each in inputs.items()], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    first, second = (run(model)(*inputs.values()) for run in (in_onnxruntime, in_onnx_reference))
    for ours, theirs in zip(first, map(np.asarray, second), strict=True):
        is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        rtol = 2e-3 if ours.dtype == "float16" else 1e-4 if ours.dtype.kind == "f" else 0
        if not (is_alike and np.isfinite(ours).all() and np.allclose(ours, theirs, rtol, 1e-6)):
            raise ValueError("it has no agreed answer")
    return first


def tensor(x: Any) -> dict[str, Any]:
    if x.size > MOST_ELEMENTS or not np.isfinite(x).all():
        raise ValueError("a case cannot hold it")
    values = x.astype("float64").ravel().tolist()
    return {"dtype": x.dtype.name, "shape": x.shape, "values": values, "scale": scale_of(x)}


def check_modes(node: Any, opset: int) -> None:
    """A test is written for the newest opset. ONNX Runtime takes its modes in older ones too."""
    schema, newest = (onnx.defs.get_schema(node.op_type, *own) for own in ([opset], []))
    for attribute in node.attribute if schema.since_version < newest.since_version else []:
        if attribute.s.decode() not in schema.attributes[attribute.name].description:
            raise ValueError("this opset has no such mode")


def described(test: Any, form: str, opset: int) -> dict[str, Any]:
    node, inputs = test.model.graph.node[0], {}
    check_modes(node, opset)
    trains = any(attribute.name == "training_mode" for attribute in node.attribute)
    if trains or is_random(node, lambda _: True):
        raise ValueError("it is no test of inference")
    for value, given in zip(test.model.graph.input, test.data_sets[0][0], strict=True):
        x = onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given
        if not value.type.HasField("tensor_type"):
            raise ValueError("it is no function of tensors")
        x = np.asarray(FORMS[form](np.asarray(x)) if x.dtype == "float32" else x)
        scale = scale_of(x)
        inputs[value.name] = np.asarray(np.round(x / scale) * scale, x.dtype) if scale else x
    return {
        "op": node.op_type,
        "opset": opset,
        "inputs": [tensor(inputs[name]) if name else None for name in node.input],
        "attributes": (opaque(node) or {})["attributes"],
        "omitted": [at for at, name in enumerate(node.output) if not name],
        "outputs": [tensor(y) for y in results(node, inputs, opset)],
    }


def node_test(
    stage: SetStage, operator: str, number: int, form: str, opsets: list[int]
) -> list[dict[str, Any]]:
    """The test in this form, for the first of the opsets in which it has an answer, if any."""
    stage("reference")
    tests = tests_of(operator)
    for opset in opsets if tests else []:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            return [described(tests[number % len(tests)], form, opset)]
    return []
