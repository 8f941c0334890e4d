"""Helpers that a program gets a copy of if it names them: `relay.quantize`."""

from collections.abc import Callable
from typing import Any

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


def quantized_runner(
    mods: list[Any], config: dict[str, Any], inputs: list[Any], build: Callable[[Any], Runner]
) -> Runner:
    """For each frontend: the integer outputs, the simulated outputs and the largest step."""
    simulations: dict[tuple[float, ...], Runner] = {}
    runners: list[tuple[Runner, Runner, float]] = []
    for mod in mods:
        if runners and tvm.ir.structural_equal(mod["main"], mods[0]["main"]):
            runners.append(runners[0])
            continue
        data = calibration_data(inputs)
        real, simulated = (auto_quantize(mod, config, data, how) for how in (False, True))
        # Frontends that led to the same scales must agree with one simulation.
        steps = tuple(activation_steps(simulated))
        if steps not in simulations:
            plain = tvm.target.Target({"kind": "llvm", "opt-level": 0})
            with plain, tvm.transform.PassContext(opt_level=1):
                names = [name for name, _, _ in inputs]
                simulations[steps] = graph_runner(simulated, None, plain, names)
        runners.append((build(real), simulations[steps], max(steps, default=0.0)))
    return lambda *x: [
        output
        for real, simulated, step in runners
        for output in [*real(*x), *simulated(*x), np.array(step, "float32")]
    ]
