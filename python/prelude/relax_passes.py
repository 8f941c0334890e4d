"""Helpers that a program gets a copy of if it names them: Relax's optional passes."""

import sys
import types
from typing import Any

import tvm
from arrays import Runner
from tvm import relax
from tvm.relax.transform.legalize_ops import adreno
from tvm.s_tir import dlight, meta_schedule
from tvm_ffi import structural_hash  # noqa: F401 - programs use it.
from tvm_runs import to_arrays


def convert_layout(mod: Any, data: str, kernel: str) -> Any:
    layouts = {"relax.nn.conv2d": [data, kernel]}
    layouts["relax.nn.conv2d_transpose"] = [data, "IOHW" if kernel == "OIHW" else kernel]
    return relax.transform.ConvertLayout(layouts)(mod)


def convert_to_blocks(mod: Any) -> Any:
    """As TVM's pipeline for Adreno does, which has the only legalizer of a blocked convolution."""
    plain = tvm.ir.Op.get("relax.nn.conv2d").get_attr("FLegalize")

    def legalize(builder: Any, call: Any) -> Any:
        is_blocked = len(call.attrs.data_layout) > 4
        return (adreno.conv2d_NCHWc_OIHWo if is_blocked else plain)(builder, call)

    mod = relax.transform.ConvertLayout({"relax.nn.conv2d": ["NCHW2c", "OIHW2o", "NCHW2c"]})(mod)
    return relax.transform.LegalizeOps({"relax.nn.conv2d": legalize})(mod)


def fuse_by_patterns(mod: Any) -> Any:
    """Groups each layer with the dequantizes before it and a bias and a quantize after it."""
    x, patterns = relax.dpl.wildcard, []
    for op in ("relax.nn.conv2d", "relax.matmul"):
        operands = [relax.dpl.is_op("relax.dequantize")(x(), x(), x()) | x() for _ in range(2)]
        layer = relax.dpl.is_op(op)(*operands)
        biased = relax.dpl.is_op("relax.add")(layer, x()) | layer
        patterns += [(f"{op}.quantized", relax.dpl.is_op("relax.quantize")(biased, x(), x()))]
        patterns += [(f"{op}.float", biased)]
    return relax.transform.FuseOpsByPattern(patterns, bind_constants=False)(mod)


def random_schedule(function: Any) -> Any:
    """One of the schedules that MetaSchedule would measure. With none, the function as it is."""
    space = meta_schedule.space_generator.PostOrderApply()
    cores = tvm.target.Target({"kind": "llvm", "num-cores": 1})
    seed = 1 + len(function.script())
    context = meta_schedule.TuneContext(
        function, target=cores, space_generator=space, rand_state=seed
    )
    schedules = context.generate_design_space()
    schedule = schedules[seed % len(schedules)]
    schedule.enter_postproc()
    if not all(step.apply(schedule) for step in context.space_generator.postprocs):
        return function
    return schedule.mod["main"].without_attr("global_symbol")


def random_schedules(mod: Any) -> Any:
    # No rule for a plain CPU uses an intrinsic, and defining them all takes 20 seconds.
    sys.modules.setdefault("tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    mod = mod.clone()
    for name, function in mod.functions_items():
        if not isinstance(function, relax.Function):
            mod[name] = random_schedule(function)
    return mod


def scheduled_by(rule: Any, mod: Any) -> Any:
    """Puts a rule before a GPU's default ones. It gets the fused kernels, which fuse no more."""
    mod = dlight.ApplyDefaultSchedule(rule)(relax.get_pipeline("zero")(mod))
    for name, function in mod.functions_items():
        if not isinstance(function, relax.Function):
            mod[name] = function.with_attr("op_pattern", 8)  # Opaque to FuseOps.
    return mod


def given_weights(vm: Any, weights: list[Any], lifted: bool, bundled: bool) -> list[Any]:
    """The last arguments of a model that takes its weights one by one or as a tuple."""
    if lifted:
        weights = list(vm["main_transform_params"]([weights] if bundled else weights))
    return [weights] if bundled else weights


def weights_runner(executable: Any, weights: list[Any], lifted: bool, bundled: bool) -> Runner:
    vm = relax.VirtualMachine(executable, tvm.cpu())
    given = given_weights(vm, weights, lifted, bundled)
    return lambda *inputs: to_arrays(vm["main"](*map(tvm.runtime.tensor, inputs), *given))
