"""Helpers that a program gets a copy of if it names them: ONNX models."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from arrays import Runner
from onnx.helper import make_node as node  # noqa: F401 - programs use it.


def onnx_model(
    nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: dict[str, Any], opset: int
) -> Any:
    def describe(name: str, dtype: str, shape: list[int]) -> Any:
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return onnx.helper.make_tensor_value_info(name, element, shape)

    graph = onnx.helper.make_graph(
        nodes,
        "graph",
        [describe(*spec) for spec in inputs],
        [describe(*spec) for spec in outputs],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    domains = sorted({"", *(n.domain for n in nodes)})
    opsets = [onnx.helper.make_opsetid(domain, 1 if domain else opset) for domain in domains]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def onnx_session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    # Its optimizations fuse operators, and move results by a step or two.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def in_onnxruntime(model: Any) -> Runner:
    session = onnx_session(model)
    names = [spec.name for spec in session.get_inputs()]

    def run(*inputs: Any) -> list[Any]:
        outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        return [output.copy() for output in outputs]  # A returned input only borrows its memory.

    return run


def in_onnx_reference(model: Any) -> Runner:
    from onnx.reference import ReferenceEvaluator

    evaluator, weights = ReferenceEvaluator(model), {w.name for w in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    return lambda *inputs: evaluator.run(None, dict(zip(names, inputs, strict=True)))


def onnx_frameworks(model: Any, is_narrow: bool = False) -> Callable[..., tuple[list[Any], bool]]:
    """Runs ONNX's own reference, and says so, where ONNX Runtime lacks a kernel or an opset."""
    ends = [value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]]
    try:
        if is_narrow or max(ends) >= onnx.TensorProto.BFLOAT16:
            raise TypeError("ONNX Runtime neither takes nor returns the types that NumPy lacks")
        session = onnx_session(model)
        names = [spec.name for spec in session.get_inputs()]
    except Exception as error:
        try:
            fallback = in_onnx_reference(model)
        except Exception:
            raise error from None
        return lambda *inputs: (fallback(*inputs), True)

    def run(*inputs: Any) -> tuple[list[Any], bool]:
        try:
            return session.run(None, dict(zip(names, inputs, strict=True))), False
        except Exception as error:
            # A kernel may take only some of what the specification allows.
            if type(error).__name__ in ("Fail", "NotImplemented"):
                with contextlib.suppress(Exception):
                    return in_onnx_reference(model)(*inputs), True
            raise

    return run


def tensors_of(value: Any) -> list[Any]:
    """Copies of the tensors in a list, a sequence or an optional."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_of(item)]
    return [] if value is None else [np.array(value)]


def in_onnx(model: Any) -> Runner:
    run = onnx_frameworks(model)
    return lambda *inputs: tensors_of(run(*inputs)[0])


def onnx_file(content: bytes) -> Any:
    model = onnx.load_from_string(content)
    if "data_location: EXTERNAL" in str(model) or '"EPContext"' in str(model):
        raise ValueError("the model names other files")
    return model
