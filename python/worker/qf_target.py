"""What quantfuzz asks about a target before it judges anything on it."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm.target import codegen

SetStage = Callable[[str], None]
# The extensions of x86 that LLVM uses for a kernel, as LLVM and as Linux call them.
EXTENSIONS = {
    **{name: name for name in ("avx", "avx2", "fma", "fma4", "f16c", "xop", "bmi2")},
    **{name: name for name in ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi")},
    **{"avx512vnni": "avx512_vnni", "avx512fp16": "avx512_fp16", "avxvnni": "avx_vnni"},
}


class Refusal(Exception):
    """The target cannot be used. The message says why, and what to do."""


def defined(program: str) -> dict[str, Any]:
    names: dict[str, Any] = {"INPUTS": [("x", "float32", [4])]}
    exec(compile(program, "<program>", "exec"), names)
    return names


def triple(target: Any) -> str:
    return str(target.attrs.get("mtriple", codegen.llvm_get_system_triple()))


def check_heeded(target: Any) -> None:
    """LLVM only warns of a processor or a feature that it does not know, and compiles without."""
    family = {"kind": "llvm", "mtriple": triple(target)}
    cpu = str(target.attrs.get("mcpu", "generic"))

    def knows(family: dict[str, str]) -> bool:
        if hasattr(codegen, "llvm_is_valid_cpu"):  # It knows the aliases too.
            return bool(codegen.llvm_is_valid_cpu(cpu, family["mtriple"]))
        return cpu in codegen.llvm_get_cpu_archlist(tvm.target.Target(family))

    if cpu != "generic" and not knows(family):
        is_arm = knows({"kind": "llvm", "mtriple": "aarch64-linux-gnu"})
        advice = (
            f'for Arm, write "aarch64 -mcpu={cpu}"' if is_arm else "correct it, or add -mtriple"
        )
        raise Refusal(f"{triple(target)} has no processor {cpu}, so TVM would ignore it; {advice}")
    for feature in (
        name for item in target.attrs.get("mattr", []) for name in str(item).split(",")
    ):
        if feature[:1] not in ("+", "-"):
            raise Refusal(f"LLVM takes a feature with its sign; write +{feature} or -{feature}")
        alone = tvm.target.Target({**family, "mattr": [f"+{feature[1:]}"]})
        if feature[1:] not in codegen.llvm_get_cpu_features(alone):
            raise Refusal(f"{triple(target)} has no feature {feature[1:]}, so TVM would ignore it")


def check_extensions(target: Any) -> None:
    with open("/proc/cpuinfo", encoding="utf-8") as info:
        own = set(info.read().split())
    wanted = codegen.llvm_get_cpu_features(target)
    if lacking := [name for name in EXTENSIONS if name in wanted and EXTENSIONS[name] not in own]:
        advice = "run it on a machine that has them with --rpc"
        raise Refusal(f"this processor lacks {', '.join(lacking)}; {advice}")


def name(_stage: SetStage, program: str) -> str:
    return str(defined(program)["target"])


def is_loadable(library: str) -> bool:
    try:
        return bool(ctypes.CDLL(library))
    except OSError:
        return False


def lacking_for_gpu(kind: str, device: int) -> list[str]:
    """What this machine and this TVM lack to run code on a real GPU."""
    runtime = tvm.get_global_func(f"device_api.{kind}", allow_missing=True)
    # An emulator has put the CPU's memory in the place of this device's.
    is_real = runtime is not None and not runtime.same_as(tvm.get_global_func("device_api.cpu"))
    has_device, lacking = is_real and tvm.device(device).exist, []
    if kind == "cuda" and not has_device:
        parts = {"libcuda.so.1": "NVIDIA's driver", "libcudart.so.13": "CUDA 13's runtime"}
        lacking = [f"{part} ({name})" for name, part in parts.items() if not is_loadable(name)]
    if not has_device and not lacking:
        lacking = [f"a {kind} device" if is_real else f"a TVM built with the {kind} runtime"]
    needs_bindings = kind == "cuda" and os.environ.get("TVM_CUDA_COMPILE_MODE") != "nvcc"
    if needs_bindings and not hasattr(tvm, "relay") and not importlib.util.find_spec("cuda"):
        lacking.append("the package cuda-bindings or TVM_CUDA_COMPILE_MODE=nvcc")
    return lacking


def check_emulable(target: Any) -> None:
    if "gpu" not in target.keys:
        raise Refusal("--emulate is for a GPU, and this is none")
    if special := {"texture", "clml"} & set(target.keys):
        raise Refusal(f"{' and '.join(sorted(special))} cannot be emulated; use qcom/adreno-opencl")


def examine(
    _stage: SetStage, program: str, is_remote: bool, is_emulated_gpu: bool, is_strict: bool
) -> bool:
    """Refuses a target that TVM would ignore or nothing would run, and says if it is emulated."""
    target = defined(program)["target"]
    if is_emulated_gpu:
        check_emulable(target)
        return True
    host = target if target.host is None else target.host
    for part in (target, host):
        if part.kind.name == "llvm":
            check_heeded(part)
    if is_remote:
        return False
    advice = "name an RPC server that has one with --rpc"
    kind = target.get_target_device_type()
    if kind != 1 and (lacking := lacking_for_gpu(target.kind.name, kind)):
        emulate = "; run its schedule here with --emulate" if "gpu" in target.keys else ""
        raise Refusal(f"running on it needs {', '.join(lacking)}{emulate}; or {advice}")
    if host.kind.name != "llvm":
        return False
    if triple(host).startswith(f"{platform.machine()}-") and "linux" in triple(host):
        if is_strict:
            check_extensions(host)
        return False
    if triple(host).startswith("aarch64-") and triple(host).endswith(("linux-gnu", "linux")):
        return True
    raise Refusal(
        f"this is no {triple(host)} machine, and only aarch64 Linux is emulated; {advice}"
    )


def simplest_model() -> Any:
    """As `convert` gives it."""
    if hasattr(tvm, "relay"):
        x = tvm.relay.var("x", shape=[4])
        return tvm.IRModule.from_expr(tvm.relay.negative(x)), {}
    builder = tvm.relax.BlockBuilder()
    x = tvm.relax.Var("x", tvm.script.relax.Tensor([4], "float32"))
    with builder.function("main", [x], {"num_input": 1}):
        with builder.dataflow():
            result = builder.emit_output(tvm.relax.op.negative(x))
        builder.emit_func_output(result)
    return builder.get()


def smoke_test(stage: SetStage, program: str) -> bool:
    """Takes the simplest model through the program. Whether the values are right is not asked."""
    compile_model, model = defined(program)["compile_model"], simplest_model()
    stage("compile")
    runner = compile_model(model)
    stage("run")
    runner(np.ones(4, "float32"))
    return True
