"""Helpers that a program gets a copy of if it names them: TFLite models."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as lite_schema
from arrays import Runner


def lite_tensor(shape: Any, dtype: str, scale: Any = None, zero: Any = 0, axis: int = 0) -> Any:
    tensor = lite_schema.TensorT()
    tensor.shape, tensor.type = list(shape), getattr(lite_schema.TensorType, dtype.upper())
    tensor.hasRank, tensor.data = True, None
    if scale is not None:
        tensor.quantization = qparams = lite_schema.QuantizationParametersT()
        qparams.scale, qparams.zeroPoint = np.ravel(scale).tolist(), np.ravel(zero).tolist()
        qparams.quantizedDimension = axis
    return tensor


def lite_constant(array: Any, scale: Any = None, zero: Any = 0, axis: int = 0) -> Any:
    tensor = lite_tensor(array.shape, array.dtype.name, scale, zero, axis)
    tensor.data = np.frombuffer(array.tobytes(), np.uint8)
    return tensor


def lite_operator(name: str, inputs: Any, outputs: Any, table: str = "", **options: Any) -> Any:
    """An input is a tensor's name, numbers for a constant, or None if it is absent."""
    operator = lite_schema.OperatorT()
    operator.name, operator.inputs, operator.outputs = name, inputs, outputs
    if table:
        operator.builtinOptionsType = getattr(lite_schema.BuiltinOptions, f"{table}Options")
        operator.builtinOptions = getattr(lite_schema, f"{table}OptionsT")()
    enums = "Padding", "ActivationFunctionType", "MirrorPadMode", "TensorType"
    numbers = {word: n for enum in enums for word, n in vars(getattr(lite_schema, enum)).items()}
    for option, value in options.items():
        setattr(operator.builtinOptions, option, numbers[value] if type(value) is str else value)
    return operator


def lite_bytes(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def tflite_model(operators: list[Any], tensors: dict[str, Any], inputs: Any, outputs: Any) -> bytes:
    def index(operand: Any) -> int:
        if operand is None or isinstance(operand, str):
            return -1 if operand is None else list(tensors).index(operand)
        array = np.asarray(operand, getattr(operand, "dtype", "int32"))
        tensors[f"c{len(tensors)}"] = lite_constant(array)
        return len(tensors) - 1

    model, graph = lite_schema.ModelT(), lite_schema.SubGraphT()
    model.version, model.subgraphs = 3, [graph]
    model.operatorCodes, model.buffers = [], [lite_schema.BufferT()]
    for operator in operators:
        code = lite_schema.OperatorCodeT()
        code.builtinCode = getattr(lite_schema.BuiltinOperator, operator.name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(code)
        operator.inputs = [index(operand) for operand in operator.inputs]
        operator.outputs = [index(result) for result in operator.outputs]
    listed = list(tensors.values())
    for name, tensor in tensors.items():
        tensor.name, tensor.buffer = name, len(model.buffers)
        model.buffers.append(lite_schema.BufferT())
        model.buffers[-1].data = tensor.data
    for name, _, shape in inputs:
        tensors[name].shapeSignature = [-1 if isinstance(size, str) else size for size in shape]
    if any(-1 in tensors[name].shapeSignature for name, _, _ in inputs):
        for result in (listed[at] for operator in operators for at in operator.outputs):
            result.shapeSignature = [-1] * len(result.shape)
    graph.operators, graph.tensors = operators, listed
    graph.inputs = [index(name) for name, _, _ in inputs]
    graph.outputs = [index(name) for name in outputs]
    return lite_bytes(model)


def in_litert(model: bytes) -> Runner:
    # The default kernels are XNNPACK's, which round in other ways on other processors.
    kernels = litert.OpResolverType.BUILTIN_REF
    session = litert.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    graph = lite_schema.Model.GetRootAs(model).Subgraphs(0)
    reads = [graph.Inputs(at) for at in range(graph.InputsLength())]
    writes = [graph.Outputs(at) for at in range(graph.OutputsLength())]
    shapes: list[Any] = [None]

    def run(*inputs: Any) -> list[Any]:
        if shapes != [array.shape for array in inputs]:
            shapes[:] = [array.shape for array in inputs]
            for at, shape in zip(reads, shapes, strict=True):
                session.resize_tensor_input(at, np.array(shape, "int32"))
            session.allocate_tensors()
        for at, array in zip(reads, inputs, strict=True):
            session.set_tensor(at, array)
        session.invoke()
        return [np.asarray(session.get_tensor(at)) for at in writes]

    return run
