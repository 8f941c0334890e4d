"""Helpers that a program gets a copy of if it names them: running WGSL through wgpu."""

import importlib
import os
import re
import sys
import tempfile
from typing import Any

import numpy as np
from devices import DeviceError, cached, kept
from kernel_faults import InvalidKernel


def software_gpu(folder: str) -> tuple[Any, Any]:
    """The package wgpu, which is in `folder` of quantfuzz's cache, and its device on lavapipe."""
    os.environ.update(WGPU_BACKEND_TYPE="Vulkan", LP_NUM_THREADS="0", MESA_SHADER_CACHE_DISABLE="1")
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # Else Mesa complains.
    sys.path.append(f"{cached(folder)}/{sys.implementation.cache_tag}")
    try:
        wgpu = importlib.import_module("wgpu")
    except ImportError as error:
        raise DeviceError("wgpu is missing; run `quantfuzz setup webgpu`") from error
    for adapter in wgpu.gpu.enumerate_adapters_sync():
        if (adapter.info["adapter_type"], adapter.info["backend_type"]) == ("CPU", "Vulkan"):
            return wgpu, adapter.request_device_sync(required_features=["shader-f16"])
    raise DeviceError("webgpu needs a software Vulkan; run `apt-get install mesa-vulkan-drivers`")


class Wgpu:
    """Runs the WGSL that TVM generates. WebGPU clamps each access, so only values are checked."""

    kind, language = "webgpu", "WGSL through wgpu"

    @staticmethod
    def programs(source: str, _names: list[str]) -> dict[str, str]:
        """Each kernel is a shader of its own, under a line with its name."""
        _, *parts = re.split(r"(?m)(?<!-\n)^// Function: (\w+)\n", source)
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def __init__(self, source: str, folder: str) -> None:
        engines = kept("engines")
        self.wgpu, self.gpu = engines.get(folder) or engines.setdefault(
            folder, software_gpu(folder)
        )
        self.source, self.compiled = source, tuple[Any, ...]()

    def pipeline(self, name: str, spaces: list[str]) -> tuple[Any, Any]:
        try:
            shader = self.gpu.create_shader_module(code=self.source)
        except self.wgpu.GPUValidationError as error:
            said, at = str(error).strip(), re.search(r":(\d+):\d+\n", str(error))
            first = re.search(r"error: (.*)", said)
            deed = f"is no valid WGSL: {first[1] if first else said.splitlines()[-1]}"
            raise InvalidKernel(deed, int(at[1]) if at else 0, said) from error
        kinds = {"uniform": "uniform", "read": "read-only-storage", "read_write": "storage"}
        entries = [
            {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kinds[space]}}
            for at, space in enumerate(spaces)
        ]
        layout = self.gpu.create_bind_group_layout(entries=entries)
        whole = self.gpu.create_pipeline_layout(bind_group_layouts=[layout])
        stage = {"module": shader, "entry_point": name}
        return layout, self.gpu.create_compute_pipeline(layout=whole, compute=stage)

    def launch(self, name: str, arguments: list[Any], groups: list[int], _: list[int]) -> None:
        """The buffers are bound in order, and then one with the numbers and the grid's width."""
        spaces = re.findall(r"@binding\(\d+\) var<(?:storage, )?(\w+)>", self.source)
        scalars = (x for x in (*arguments, np.uint32(groups[0])) if x.ndim == 0)
        numbers = [x.astype(f"{x.dtype.kind}4").tobytes() for x in scalars]  # WGSL's have 32 bits.
        views = [*(x for x in arguments if x.ndim), np.frombuffer(b"".join(numbers), "uint8")]
        try:
            layout, pipeline = self.compiled = self.compiled or self.pipeline(name, spaces)
            padded = [np.pad(view, (0, -view.size % 4 if view.size else 4)) for view in views]
            usage = "STORAGE|UNIFORM|COPY_SRC"
            buffers = [self.gpu.create_buffer_with_data(data=x, usage=usage) for x in padded]
            entries = [{"binding": at, "resource": {"buffer": x}} for at, x in enumerate(buffers)]
            encoder = self.gpu.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, self.gpu.create_bind_group(layout=layout, entries=entries))
            compute.dispatch_workgroups(*groups)
            compute.end()
            self.gpu.queue.submit([encoder.finish()])
            for view, buffer, space in zip(views, buffers, spaces, strict=True):
                if space == "read_write":
                    view[:] = np.frombuffer(self.gpu.queue.read_buffer(buffer), "uint8", view.size)
        except self.wgpu.GPUError as error:
            said = " ".join(str(error).split())
            raise DeviceError(f"wgpu cannot run the kernel: {said[:300]}") from error
