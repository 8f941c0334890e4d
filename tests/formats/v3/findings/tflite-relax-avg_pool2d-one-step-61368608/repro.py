# Prints "BUG: ..." and exits with 1 where this bug is present, or with 2 if it cannot tell:
#
#   avg_pool2d is one step high (with int8)
#
#   tflite-relax
#   v0 = input [-3, 1, 0] : [1, 1, 3, 1] int8(0.5, 0)
#   v1 = avg_pool2d(v0, kernel=[1,3]) : [1, 1, 1, 1] int8(0.5, 0)
#   return v1

import os

os.environ.update(TOPHUB_LOCATION="NONE", ORT_DISABLE_TELEMETRY="1", TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")

try:
    import flatbuffers
    import mmap
    import numpy as np
    import re
    import signal
    import sys
    import tflite
    import traceback
    import tvm
    from ai_edge_litert import interpreter as litert
    from ai_edge_litert import schema_py_generated as lite_schema
    from collections.abc import Callable
    from tvm import relax
    from tvm.relax.frontend.tflite import from_tflite
    from tvm.relax.frontend.tflite.tflite_frontend import get_tensor_name
    from typing import Any
except Exception as error:
    print(f"CANNOT TELL: {error!r} in set-up")
    raise SystemExit(2)

INPUTS = [("v0", "int8", [1, 1, 3, 1])]


def build():
    tensors = {
        "v0": lite_tensor([1, 1, 3, 1], "int8", 0.5, 0),
        "v1": lite_tensor([1, 1, 1, 1], "int8", 0.5, 0),
    }
    operators = [
        lite_operator("AVERAGE_POOL_2D", ["v0"], ["v1"], "Pool2D", padding="VALID", strideH=1, strideW=1, filterHeight=1, filterWidth=3),
    ]
    return tflite_model(operators, tensors, INPUTS, ["v1"])


def reference(model):
    return in_litert(model)


def convert(model):
    return import_tflite(model, INPUTS)


def compile_model(mod):
    target = tvm.target.Target("llvm")
    mod = relax.transform.DecomposeOpsForInference()(mod)
    return relax_runner(tvm.compile(mod, target))


def find_problem(enter):
    inputs = [np.array([[[[-3], [1], [0]]]], "int8")]
    model = build()
    expected = reference(model)(*inputs)
    enter("convert")
    converted = convert(model)
    enter("compile")
    run = compile_model(converted)
    enter("run")
    outputs = run(*inputs)
    low = np.array([[[[-1.0]]]])
    high = np.array([[[[-1.0]]]])
    problem = check_values(outputs[0], "int8", low, high)
    print("LiteRT:", expected[0].tolist())
    print("TVM:", outputs[0].tolist())
    return problem


Runner = Callable[..., list[Any]]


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
    reads = [tensor["index"] for tensor in session.get_input_details()]
    writes = [tensor["index"] for tensor in session.get_output_details()]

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


def import_tflite(model: bytes, inputs: list[Any]) -> Any:
    """TVM is told the shapes that are not the file's. A size that is a name becomes a symbol."""
    root = tflite.Model.GetRootAsModel(model, 0)
    graph, shapes = root.Subgraphs(0), {}
    symbols: dict[str, Any] = {}
    for at, (_, _, shape) in zip(graph.InputsAsNumpy(), inputs, strict=True):
        for name in filter(lambda size: isinstance(size, str), shape):
            symbols.setdefault(name, tvm.tirx.Var(name, "int64"))
        if list(shape) != [graph.Tensors(at).Shape(i) for i in range(len(shape))]:
            shapes[get_tensor_name(graph, at)] = tuple(symbols.get(size, size) for size in shape)
    return from_tflite(root, shapes)


def to_arrays(result: Any) -> list[Any]:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, int | float) or all(isinstance(part, int) for part in result):
        return [np.array(result)]  # Relax keeps a shape as plain numbers.
    return [array for part in result for array in to_arrays(part)]


def relax_runner(executable: Any) -> Runner:
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return lambda *inputs: to_arrays(main(*map(tvm.runtime.tensor, inputs)))


Test = Callable[[Callable[[str], None]], str | None]


SICK_MACHINE = "(?i)no space left|quota exceeded|file too large|bad_alloc|(allocate|out of) memory"


def check_values(actual: Any, dtype: str, low: Any, high: Any) -> str | None:
    """The first element that is not from `low` to `high`, if there is one."""
    if (actual.dtype, actual.shape) != (dtype, low.shape):
        raise TypeError(f"the output is {actual.dtype}{actual.shape}, not {dtype}{low.shape}")
    values = actual.astype("float64")
    for index in np.ndindex(low.shape):
        if np.isfinite(low[index]) and not low[index] <= values[index] <= high[index]:
            legal = f"{low[index]:.7g} to {high[index]:.7g}"
            return f"element {list(index)} is {values[index]:.7g}; legal is {legal}"
    return None


def attempt(test: Test, seconds: int, words: str) -> str:
    """Runs `test` in a child process, so that a signal or a hang has an answer too."""
    shared = mmap.mmap(-1, 1000)

    def note(text: str) -> None:
        shared[:] = text.encode()[:1000].ljust(1000)

    def noted() -> str:
        return shared[:].decode(errors="replace").strip()

    note("set-up")
    sys.stdout.flush()
    if os.fork() == 0:
        signal.setitimer(
            signal.ITIMER_PROF, seconds
        )  # CPU time, which a busy machine leaves alone.
        signal.alarm(5 * seconds)
        try:
            problem = test(note)
            note(f"BUG: {problem}" if problem else "OK: the bug is absent")
        except Exception as error:
            kind = ("" if words in str(error) else "another ") + type(error).__name__
            note(
                f"{'a lack of room' if re.search(SICK_MACHINE, str(error)) else kind} in {noted()}"
            )
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(77)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    if code in (-signal.SIGPROF, -signal.SIGALRM):
        return f"a timeout in {noted()}"
    death = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    return noted() if code == 77 else f"{death} in {noted()}"


def report(test: Test, seconds: int, crash: str = "", words: str = "", tries: int = 1) -> None:
    """Exits with 1 for this bug, with 0 without it, and with 2 if anything else goes wrong."""
    for _ in range(tries):
        try:
            ending = attempt(test, seconds, words)
        except OSError as error:
            ending = f"{error!r} in set-up"
        if not ending.startswith("OK:"):
            break
    if ending == crash:
        ending = f"BUG: TVM ends with {crash}"
    status = 0 if ending.startswith("OK:") else 1 if ending.startswith("BUG:") else 2
    print(ending if status < 2 else f"CANNOT TELL: {ending}, which is not this bug")
    sys.exit(status)


if __name__ == "__main__":
    report(find_problem, seconds=120)
