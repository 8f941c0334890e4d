"""Helpers that a program gets a copy of if it names them: `relay.quantize`."""

import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import tvm
from arrays import Runner, seeded
from tvm import relay
from tvm_runs import graph_runner


def calibration_data(inputs: list[Any], span: float = 4.0, suffix: str = "") -> list[Any]:
    return [
        {name + suffix: seeded(seed, -span, span, shape, dtype) for name, dtype, shape in inputs}
        for seed in range(8)
    ]


def auto_quantize(mod: Any, config: dict[str, Any], data: list[Any], simulate: bool) -> Any:
    with relay.quantize.qconfig(**config, do_simulation=simulate):
        return relay.quantize.quantize(tvm.IRModule.from_expr(mod["main"]), dataset=data)


def realized(mod: Any, config: dict[str, Any], data: list[Any]) -> tuple[Any, Any]:
    """The integer model, and the calibrated function that TVM made it from."""
    calibrated = []

    def keep(mod: Any, _: Any) -> Any:
        calibrated.append(mod["main"])
        return mod

    source = sys.modules[relay.quantize.quantize.__module__]
    passes = [tvm.transform.module_pass(keep, opt_level=0), source.realize()]
    with mock.patch.object(source, "realize", lambda: tvm.transform.Sequential(passes)):
        return auto_quantize(mod, config, data, False), calibrated[0]


def activation_steps(simulated: Any) -> list[float]:
    """The scales that TVM chose for all but the weights."""
    steps = []

    def visit(expr: Any) -> None:
        if isinstance(expr, relay.Call) and expr.op.name.endswith("simulated_quantize"):
            steps.append(float(expr.args[1].data.numpy()))

    relay.analysis.post_order_visit(simulated["main"], visit)
    return steps


def calibration_counts(mod: Any, config: dict[str, Any], inputs: list[Any], stray: bool) -> bool:
    """Whether the scales follow the calibration data."""

    def steps(**how: Any) -> list[float]:
        return activation_steps(auto_quantize(mod, config, calibration_data(inputs, **how), True))

    usual = steps()
    if not stray:
        return not usual or usual != steps(span=16.0)
    try:
        return usual == steps(suffix="_stray")
    except Exception:  # To refuse a key that names no input is right.
        return True


def plain_runner(function: Any, opt_level: int) -> Runner:
    plain = tvm.target.Target({"kind": "llvm", "opt-level": 0})
    with plain, tvm.transform.PassContext(opt_level=opt_level):
        names = [parameter.name_hint for parameter in function.params]
        return graph_runner(tvm.IRModule.from_expr(function), None, plain, names)


def op_name(expr: Any) -> str:
    return expr.op.name.rpartition(".")[2] if isinstance(expr, relay.Call) else ""


def operands_of(call: Any) -> list[Any]:
    if op_name(call) == "simulated_quantize":
        return [call.args[0]]
    return list(call.args[0].fields if op_name(call) == "concatenate" else call.args)


def exposed_steps(
    calibrated: Any, config: dict[str, Any]
) -> tuple[Any, list[Any], dict[Any, float]]:
    """An integer model that returns many tensors, those tensors, and their scales."""
    tensors: list[Any] = []

    def visit(expr: Any) -> None:
        is_tensor = isinstance(expr, relay.Call | relay.TupleGetItem)
        if is_tensor and isinstance(expr.checked_type, relay.TensorType):
            tensors.append(expr)

    relay.analysis.post_order_visit(calibrated.body, visit)
    function = relay.Function(calibrated.params, relay.Tuple(tensors))
    with relay.quantize.qconfig(**config):
        realize = sys.modules[relay.quantize.quantize.__module__].realize()
        main = realize(relay.transform.InferType()(tvm.IRModule.from_expr(function)))["main"]
    results, steps = dict(zip(tensors, main.body.fields, strict=True)), {}
    for tensor, result in results.items():
        # TVM returns quantized values as `multiply(cast(q), step)`.
        if op_name(result) == "multiply" and op_name(result.args[0]) == "cast":
            if op_name(tensor) == "multiply" and op_name(tensor.args[0]) == "cast":
                continue
            results[tensor] = result.args[0].args[0]
            steps[tensor] = float(result.args[1].data.numpy())
    used = {*steps, *(operand for tensor in steps for operand in operands_of(tensor))}
    kept = [tensor for tensor in tensors if tensor in used]
    return relay.Function(main.params, relay.Tuple([results[t] for t in kept])), kept, steps


def in_float64(calls: list[Any]) -> Callable[[dict[Any, Any]], dict[Any, Any]]:
    """Runs each call alone, on the given values of its operands."""
    operands = dict.fromkeys(operand for call in calls for operand in operands_of(call))
    free = {
        operand: relay.var(f"x{i}", shape=operand.checked_type.shape, dtype="float64")
        for i, operand in enumerate(operands)
    }

    def alone(call: Any) -> Any:
        args = [free[operand] for operand in operands_of(call)]
        is_tuple = op_name(call) == "concatenate"
        return relay.Call(call.op, [relay.Tuple(args)] if is_tuple else args, call.attrs)

    if not calls:
        return lambda values: {}
    run = plain_runner(relay.Function([*free.values()], relay.Tuple([*map(alone, calls)])), 1)
    return lambda values: dict(zip(calls, run(*(values[x] for x in free)), strict=True))


def changed_by_annotation(mod: Any, calibrated: Any) -> Callable[..., int]:
    """How many outputs of the float model change with annotation, if nothing is rounded."""

    class Stripper(relay.ExprMutator):
        def visit_call(self, call: Any) -> Any:
            is_added = op_name(call) in ("simulated_quantize", "cast_hint", "stop_fusion")
            return self.visit(call.args[0]) if is_added else super().visit_call(call)

    stripped = relay.transform.InferType()(tvm.IRModule.from_expr(Stripper().visit(calibrated)))
    if tvm.ir.structural_equal(stripped["main"], mod["main"]):
        return lambda *inputs: 0
    # With no fusion, equal operators give equal bits.
    before, after = (plain_runner(each["main"], 0) for each in (mod, stripped))
    return lambda *inputs: sum(
        not np.array_equal(a, b, equal_nan=True)
        for a, b in zip(before(*inputs), after(*inputs), strict=True)
    )


def stepwise_runner(
    mod: Any, calibrated: Any, config: dict[str, Any], build: Callable[[Any], Runner]
) -> Callable[[Any, list[Any]], list[float]]:
    """From inputs and the integer model's outputs, the largest error of each kind, in steps."""
    kinds = ["quantize", "range", "unused", "exact", "rescale", "truncate", "output", "annotation"]
    rounds = {"add": "rescale", "concatenate": "rescale", "clip": "truncate"}
    rounds |= {"avg_pool2d": "truncate", "global_avg_pool2d": "truncate"}
    changed = changed_by_annotation(mod, calibrated)
    function, tensors, steps = exposed_steps(calibrated, config)
    quantizers = [call for call in steps if op_name(call) == "simulated_quantize"]
    hints = [call for call in steps if op_name(call) in ("cast_hint", "stop_fusion")]
    simulate = in_float64([call for call in steps if call not in {*quantizers, *hints}])
    expose = build(tvm.IRModule.from_expr(function)) if steps else lambda *inputs: []
    # Floats that were computed may differ between two builds, and then so may all that follows.
    is_repeatable = all(call.args[0] in steps or call.args[0] not in tensors for call in quantizers)
    body = calibrated.body
    returned = body.fields if isinstance(body, relay.Tuple) else [body]

    def run(inputs: Any, outputs: list[Any]) -> list[float]:
        errors = dict.fromkeys(kinds, 0.0) | {"annotation": changed(*inputs)}
        values = dict(zip(calibrated.params, inputs, strict=True))
        for tensor, value in zip(tensors, expose(*inputs), strict=True):
            values[tensor] = value.astype("float64") * steps.get(tensor, 1.0)
        results = simulate(values) | {hint: values[hint.args[0]] for hint in hints}

        def note(kind: str, call: Any, error: Any, size: Any) -> None:
            # Scales and their ratios are rounded to float32, four times at most.
            # The simulation's sums round too, in float64, which shows where their terms cancel.
            excess = (abs(error) - 2.0**-22 * abs(size)) / steps[call] - 2.0**-24
            errors[kind] = np.max(excess, initial=errors[kind], where=np.isfinite(excess))

        for call in quantizers:
            source, step, end = call.args[0], steps[call], float(call.args[3].data.numpy())
            real = source.data.numpy() if isinstance(source, relay.Constant) else values[source]
            clipped = np.clip(real.astype("float64"), -end * step, end * step)
            note("quantize", call, values[call] - clipped, clipped)
            if call.attrs.kind == relay.quantize.QAnnotateKind.WEIGHT and real.any():
                note("range", call, real - clipped, real)
                note("unused", call, max(128 * step - abs(real).max(), 0), 128 * step)
        for call, result in results.items():
            addends = [abs(values[x]) for x in call.args] if op_name(call) == "add" else []
            note(
                rounds.get(op_name(call), "exact"),
                call,
                values[call] - result,
                sum(addends, abs(result)),
            )
        for call, output in zip(returned, outputs, strict=True):
            if is_repeatable and call in steps:
                note("output", call, output - values[call], output)
        return list(errors.values())

    return run


def quantized_runner(
    mods: list[Any], config: dict[str, Any], inputs: list[Any], build: Callable[[Any], Runner]
) -> Runner:
    """Each frontend's outputs, simulated outputs and largest step; then the stepwise errors."""
    simulations: dict[tuple[float, ...], Runner] = {}
    runners: list[tuple[Runner, Runner, float]] = []
    functions = []
    for mod in mods:
        if runners and tvm.ir.structural_equal(mod["main"], mods[0]["main"]):
            runners.append(runners[0])
            continue
        data = calibration_data(inputs)
        real, calibrated = realized(mod, config, data)
        simulated = auto_quantize(mod, config, data, True)
        # Frontends that led to the same scales must agree with one simulation.
        steps = tuple(activation_steps(simulated))
        if steps not in simulations:
            plain = tvm.target.Target({"kind": "llvm", "opt-level": 0})
            with plain, tvm.transform.PassContext(opt_level=1):
                names = [name for name, _, _ in inputs]
                simulations[steps] = graph_runner(simulated, None, plain, names)
        runners.append((build(real), simulations[steps], max(steps, default=0.0)))
        functions.append(calibrated)
    stepwise = stepwise_runner(mods[0], functions[0], config, build)

    def run(*x: Any) -> list[Any]:
        each = [(real(*x), sim(*x), [np.array(step, "float32")]) for real, sim, step in runners]
        errors = np.array(stepwise(x, each[0][0]), "float32")
        return [output for parts in each for part in parts for output in part] + [errors]

    return run
